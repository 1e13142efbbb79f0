"""Cut a text into simple commands, keywords and operators.

tree-sitter-bash is not given the text itself, because its lexer loses commands and reports no error: it reads
`git >log push` as `git`, joins the line after `a | b | c` to `c` when that line has a redirect, and skips backticks and
indented substitutions in here-documents. It also rejects common forms such as `cmd <<END 2>&1 | tail`.
"""

import contextlib
import re
from dataclasses import dataclass, field

from hive_harness.permissions.shell.words import Budget, Redirect, Token, UnclearError, Word, WordReader

COMMAND = "c"
LOOP = "for v in w"
CASE = "case w in"
PATTERN = "p )"
FUNCTION = "f ( )"

_GAP = re.compile(r"(?:[ \t]++|\\\n)*+(?:#[^\n]*+)?")
_OPERATOR = re.compile(r"&&|\|\||;;&|;;|;&|\|&|[|;]|&(?!>)")
_REDIRECT = re.compile(r"(?:[0-9]++|\{\w++\})?(<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|(&>>?)")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|\{|\}|!|\[\[)(?=[ \t\n;&|()<>]|\Z)"
)
_PREFIX = re.compile(r"(?:time(?:[ \t]+-p)?|coproc)[ \t]+(?=\(|(?:[{!]|\[\[|if|for|while|until|case)\s)")
_EMPTY_PARENTHESES = re.compile(r"\([ \t]*\)")
_TEST_OPERATOR = re.compile(r"[<>](?!\()|[&|()]")
_IN = re.compile(r"in(?=[ \t\n;]|\Z)")
_ESAC = re.compile(r"esac(?=[ \t\n;&|()<>]|\Z)")
_LINE = re.compile(r"[^\n]*+\n?")
_CONTINUED_LINE = re.compile(r"(?:[^\n\\]++|\\.?)*+\n?", re.DOTALL)
_BOUNDARY = re.compile(r"[;&|\n]")
_MOST_ERRORS = 20
_CLOSERS = {"fi": ("if",), "done": ("while", "until", LOOP), "esac": (CASE,), "}": ("{",), ")": ("(",)}
_ENDS_STATEMENT = {COMMAND, *_CLOSERS}


@dataclass
class _Script:
    tokens: list[Token] = field(default_factory=list)
    open_blocks: list[Token] = field(default_factory=list)
    just_closed: Token | None = None
    negate_next: bool = False

    @property
    def last(self) -> str:
        return self.tokens[-1].shape if self.tokens else ""


class Scanner(WordReader):
    """`found` gets every token as it is read, so that what comes before an error can still be judged."""

    def __init__(self, text: str, budget: Budget, found: list[Token]) -> None:
        super().__init__(text, budget)
        self._found = found
        self._script = _Script()
        self._documents: list[Redirect] = []

    def read_all(self) -> list[Token]:
        while self.take(_GAP) and self.at < len(self.text):
            self._read_token()
        if self._documents:
            raise UnclearError("a here-document has no end")
        if self._script.open_blocks:
            raise UnclearError("a block is not closed")
        return self._script.tokens

    def read_past_errors(self) -> None:
        """After an error: read on from each next command, for the sake of `found`."""
        for _ in range(_MOST_ERRORS):
            if not (boundary := _BOUNDARY.search(self.text, self.at)):
                return
            self.at, self._script, self._documents = boundary.end(), _Script(), []
            with contextlib.suppress(UnclearError):
                self.read_all()

    def read_apart(self, text: str) -> list[Token]:
        with self.budget.nested(1 + len(self._script.open_blocks)):
            return Scanner(text, self.budget, self._found).read_all()

    def read_enclosed(self) -> list[Token]:
        outer, waiting = self._script, self._documents
        inner = self._script = _Script()
        self._documents = []
        with self.budget.nested(1 + len(outer.open_blocks)):
            while self.take(_GAP) and (inner.open_blocks or not self.skip(")")):
                if self.at >= len(self.text):
                    raise UnclearError("a `)` is missing")
                self._read_token()
        self._script, self._documents = outer, waiting + self._documents
        return inner.tokens

    def _add(self, shape: str, *, opens: bool = False) -> Token:
        script, token = self._script, Token(shape)
        script.tokens.append(token)
        script.just_closed = None
        self._found.append(token)
        if shape == COMMAND:
            token.negated, script.negate_next = script.negate_next, False
        if opens:
            script.open_blocks.append(token)
            self.budget.check_depth(len(script.open_blocks))
        return token

    def _read_token(self) -> None:
        self.budget.spend()
        script = self._script
        if self.skip("\n"):
            self._read_documents()
            if script.last in _ENDS_STATEMENT or script.last == LOOP:
                self._add(";")
        elif script.last in (CASE, ";;") and not _ESAC.match(self.text, self.at):
            self._read_pattern()
        elif operator := self.take(_OPERATOR):
            self._add({";&": ";;", ";;&": ";;", "|&": "|"}.get(operator[0], operator[0]))
        elif script.just_closed and self._read_redirect(script.just_closed):
            pass
        elif keyword := self.take(_KEYWORD):
            self._read_keyword(keyword[0])
        elif self.text[self.at] in "()":
            self._read_parenthesis()
        elif not self.take(_PREFIX):
            self._read_command()

    def _read_parenthesis(self) -> None:
        start, sums = self.at, Word()
        if self.read_arithmetic(sums):
            sums.typed = sums.text = self.text[start : self.at]
            self._script.just_closed = self._add_test("((", [sums])
        elif self.skip("("):
            self._add("(", opens=True)
        elif self.skip(")"):
            self._close(")")

    def _read_keyword(self, keyword: str) -> None:
        if keyword in _CLOSERS:
            self._close(keyword)
        elif keyword in ("for", "select"):
            self._read_loop()
        elif keyword == "case":
            self._add(CASE, opens=True).words.append(self._require_word())
            self._skip_lines()
            if not self.take(_IN):
                raise UnclearError("a `case` has no `in`")
        elif keyword == "function":
            self._require_word()
            self.take(_GAP)
            self.take(_EMPTY_PARENTHESES)
            self._add(FUNCTION)
        elif keyword == "[[":
            self._read_test()
        elif keyword == "!":
            self._script.negate_next = True
        else:
            self._add(keyword, opens=keyword in ("if", "while", "until", "{"))

    def _close(self, closer: str) -> None:
        blocks = self._script.open_blocks
        if not blocks or blocks[-1].shape not in _CLOSERS[closer]:
            raise UnclearError(f"a `{closer}` closes nothing")
        self._add(closer)
        self._script.just_closed = blocks.pop()

    def _read_command(self) -> None:
        token = self._add(COMMAND)
        while self.take(_GAP):
            if self._read_redirect(token):
                continue
            if not (word := self.read_word()):
                break
            token.words.append(word)
        if len(token.words) == 1 and self.take(_EMPTY_PARENTHESES):
            token.shape, token.words = FUNCTION, []
        elif self.text.startswith("(", self.at):
            raise UnclearError("a `(` stands where none can")

    def _read_loop(self) -> None:
        token, sums = self._add(LOOP, opens=True), Word()
        self.take(_GAP)
        token.words.append(sums if self.read_arithmetic(sums) else self._require_word())
        self._skip_lines()
        if self.take(_IN):
            while self.take(_GAP) and (word := self.read_word()):
                token.words.append(word)
        elif not self.text.startswith(";", self.at):
            self._add(";")

    def _read_pattern(self) -> None:
        token = self._add(PATTERN)
        self.skip("(")
        while not token.words or self.skip("|"):
            token.words.append(self._require_word())
            self.take(_GAP)
        if not self.skip(")"):
            raise UnclearError("a pattern of a `case` has no `)`")

    def _read_test(self) -> None:
        token = self._add_test("[[", [])
        while token.words[-1].typed != "]]":
            self._skip_lines()
            operator = self.take(_TEST_OPERATOR)
            token.words.append(Word.literal(operator[0]) if operator else self._require_word())
        self._script.just_closed = token

    def _add_test(self, opening: str, words: list[Word]) -> Token:
        token = self._add(COMMAND)
        token.words += [Word.literal(opening), *words]
        return token

    def _require_word(self) -> Word:
        self.take(_GAP)
        if not (word := self.read_word()):
            raise UnclearError("a word is missing")
        return word

    def _skip_lines(self) -> None:
        self.budget.spend()
        while self.take(_GAP) and self.skip("\n"):
            self.budget.spend()
            self._read_documents()

    def _read_redirect(self, token: Token) -> bool:
        if not (operator := self.take(_REDIRECT)):
            return False
        redirect = Redirect(operator[1] or operator[2], self._require_word())
        token.redirects.append(redirect)
        if redirect.operator in ("<<", "<<-"):
            self._documents.append(redirect)
        return True

    def _read_documents(self) -> None:
        """Read the bodies that the line just ended has asked for. Each takes the place of its end marker."""
        waiting, self._documents = self._documents, []
        for redirect in waiting:
            expands = set(redirect.target.typed).isdisjoint("'\"\\")
            body = self._read_body(redirect.target.text, expands=expands, strips_tabs=redirect.operator == "<<-")
            redirect.target = Word() if expands else Word.literal(body)
            if expands:
                with self.budget.nested(1 + len(self._script.open_blocks)):
                    Scanner(body, self.budget, self._found).read_document(redirect.target)

    def _read_body(self, marker: str, *, expands: bool, strips_tabs: bool) -> str:
        start = self.at
        for line in (_CONTINUED_LINE if expands else _LINE).finditer(self.text, start):
            text = (line[0].replace("\\\n", "") if expands else line[0]).removesuffix("\n")
            if (text.lstrip("\t") if strips_tabs else text) == marker:
                self.at = line.end()
                return self.text[start : line.start()]
        self.at = len(self.text)
        raise UnclearError("a here-document has no end")
