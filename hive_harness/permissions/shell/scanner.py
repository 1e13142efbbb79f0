"""Cut a text into simple commands, keywords and operators, and read their words as bash does.

tree-sitter-bash is not given the text itself, because its lexer loses commands and reports no error: it reads
`git >log push` as `git`, joins the line after `a | b | c` to `c` when that line has a redirect, and skips backticks and
indented substitutions in here-documents. It also rejects common forms such as `cmd <<END 2>&1 | tail`.
"""

import contextlib
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_DEEPEST = 40
_MOST_WORK = 12_000
_MOST_ERRORS = 20

_PLAIN = re.compile(r"""[^ \t\n|&;()<>'"\\$`]+""")
_IN_QUOTES = re.compile(r'[^"\\$`]+')
_IN_DOCUMENT = re.compile(r"[^\\$`]+")
_IN_BRACKETS = re.compile(r"""[^(){}\[\]'"\\$`<>]+|[<>]""")
_VARIABLE = re.compile(r"\$(?:([A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-])|\{([A-Za-z_][A-Za-z0-9_]*)\})")
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.DOTALL)
_ANSI_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U(000[0-9a-fA-F]{5})|(.))")
_ANSI_LETTERS = dict(zip("abefnrtv\\'\"?", "\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
_BACKTICKED = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.DOTALL)
_ARRAY_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
_ARRAY_GAP = re.compile(r"(?:[ \t\n]++|\\\n|#[^\n]*+)*+")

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
_CLOSERS = {"fi": ("if",), "done": ("while", "until", LOOP), "esac": (CASE,), "}": ("{",), ")": ("(",)}
_ENDS_STATEMENT = {COMMAND, *_CLOSERS}


class UnclearError(Exception):
    """The text is not valid bash, or is too much to follow. The message says which."""


class Kind(enum.Enum):
    PLAIN = enum.auto()
    QUOTED = enum.auto()
    VARIABLE = enum.auto()
    COMPUTED = enum.auto()


class Part(NamedTuple):
    kind: Kind
    text: str
    """Without quotes. An expansion stays as it was typed."""


@dataclass(slots=True)
class Word:
    typed: str = ""
    text: str = ""
    parts: list[Part] = field(default_factory=list)
    scripts: list[list["Token"]] = field(default_factory=list)
    """The substitutions in it."""

    @classmethod
    def literal(cls, text: str) -> "Word":
        return cls(text, text, [Part(Kind.QUOTED, text)])

    @property
    def is_fixed(self) -> bool:
        return all(part.kind in (Kind.PLAIN, Kind.QUOTED) for part in self.parts)


@dataclass(slots=True)
class Redirect:
    operator: str
    target: Word
    """A file or a descriptor; for `<<` and `<<<`, the text that is fed in."""


@dataclass(slots=True)
class Token:
    """A simple command, a keyword or an operator. The keyword that opens a block holds that block's redirects."""

    shape: str
    """What stands for it in the outline that the grammar parses."""
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    negated: bool = False
    guards: bool = False
    """`&&` follows, so the next command runs only if this one succeeds."""
    defines: str = ""
    """The name of the function whose definition it starts."""


class WorkLimit:
    """Bounds the work on one call, over all the texts nested in it."""

    def __init__(self) -> None:
        self._left, self._depth = _MOST_WORK, 0

    def renew_if_outermost(self) -> None:
        if not self._depth:
            self._left = _MOST_WORK

    def spend(self, amount: int = 1) -> None:
        self._left -= amount
        if self._left < 0:
            raise UnclearError("it is too long to check")

    def check_depth(self, extra: int) -> None:
        if self._depth + extra > _DEEPEST:
            raise UnclearError("it is nested too deeply to check")

    @contextlib.contextmanager
    def nested(self, levels: int = 1) -> Iterator[None]:
        self.check_depth(levels)
        self._depth += levels
        try:
            yield
        finally:
            self._depth -= levels


def _unescape(match: re.Match[str]) -> str:
    if match[5]:
        return _ANSI_LETTERS.get(match[5], match[0])
    return chr(int(match[1], 8) & 0xFF if match[1] else int(match[2] or match[3] or match[4], 16))


@dataclass
class _Script:
    tokens: list[Token] = field(default_factory=list)
    open_blocks: list[Token] = field(default_factory=list)
    just_closed: Token | None = None
    negate_next: bool = False

    @property
    def last(self) -> str:
        return self.tokens[-1].shape if self.tokens else ""


class Scanner:
    """`found` gets every token as it is read, so that what comes before an error can still be judged."""

    def __init__(self, text: str, limit: WorkLimit, found: list[Token]) -> None:
        self.text, self.at, self.limit, self._found = text, 0, limit, found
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

    def _read_enclosed(self) -> list[Token]:
        """Read commands up to and including a `)` that closes none of them."""
        outer, waiting = self._script, self._documents
        inner = self._script = _Script()
        self._documents = []
        with self.limit.nested(1 + len(outer.open_blocks)):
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
            self.limit.check_depth(len(script.open_blocks))
        return token

    def _read_token(self) -> None:
        self.limit.spend()
        script = self._script
        if self.skip("\n"):
            self._read_documents()
            if script.last in _ENDS_STATEMENT or script.last == LOOP:
                self._add(";")
        elif script.last in (CASE, ";;") and not _ESAC.match(self.text, self.at):
            self._read_pattern()
        elif operator := self.take(_OPERATOR):
            if script.tokens and operator[0] == "&&":
                script.tokens[-1].guards = True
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
        if self._read_arithmetic(sums):
            sums.typed = sums.text = self.text[start : self.at]
            token = self._script.just_closed = self._add(COMMAND)
            token.words += [Word.literal("(("), sums]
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
            name = self._require_word()
            self.take(_GAP)
            self.take(_EMPTY_PARENTHESES)
            self._add(FUNCTION).defines = name.text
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
            if not (word := self._read_word()):
                break
            token.words.append(word)
        if len(token.words) == 1 and self.take(_EMPTY_PARENTHESES):
            token.shape, token.defines, token.words = FUNCTION, token.words[0].text, []
        elif self.text.startswith("(", self.at):
            raise UnclearError("a `(` stands where none can")

    def _read_loop(self) -> None:
        token, sums = self._add(LOOP, opens=True), Word()
        self.take(_GAP)
        token.words.append(sums if self._read_arithmetic(sums) else self._require_word())
        self._skip_lines()
        if self.take(_IN):
            while self.take(_GAP) and (word := self._read_word()):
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
        token = self._add(COMMAND)
        token.words.append(Word.literal("[["))
        while token.words[-1].typed != "]]":
            self._skip_lines()
            operator = self.take(_TEST_OPERATOR)
            token.words.append(Word.literal(operator[0]) if operator else self._require_word())
        self._script.just_closed = token

    def _require_word(self) -> Word:
        self.take(_GAP)
        if not (word := self._read_word()):
            raise UnclearError("a word is missing")
        return word

    def _skip_lines(self) -> None:
        self.limit.spend()
        while self.take(_GAP) and self.skip("\n"):
            self.limit.spend()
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
                with self.limit.nested(1 + len(self._script.open_blocks)):
                    Scanner(body, self.limit, self._found).read_document(redirect.target)

    def _read_body(self, marker: str, *, expands: bool, strips_tabs: bool) -> str:
        start = self.at
        for line in (_CONTINUED_LINE if expands else _LINE).finditer(self.text, start):
            text = (line[0].replace("\\\n", "") if expands else line[0]).removesuffix("\n")
            if (text.lstrip("\t") if strips_tabs else text) == marker:
                self.at = line.end()
                return self.text[start : line.start()]
        self.at = len(self.text)
        raise UnclearError("a here-document has no end")

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def skip(self, prefix: str) -> bool:
        if found := self.text.startswith(prefix, self.at):
            self.at += len(prefix)
        return found

    def _read_word(self) -> Word | None:
        word, start = Word(), self.at
        while self._read_part(word):
            self.limit.spend()
        if self.at == start:
            return None
        word.typed = self.text[start : self.at].replace("\\\n", "")
        word.text = "".join([part.text for part in word.parts])
        return word

    def read_document(self, word: Word) -> None:
        """Read all the text as an unquoted here-document."""
        while self.at < len(self.text):
            self._read_expanding(word, _IN_DOCUMENT, "$`\\")
        word.text = "".join([part.text for part in word.parts])

    def _read_arithmetic(self, word: Word) -> bool:
        """Read `((...))`. False, with nothing read, if the parentheses turn out to be subshells."""
        start, inner = self.at, Word()
        if self.skip("(("):
            self._read_bracketed(inner, "(", ")", quoted=True)
            if self.skip(")"):
                word.scripts += inner.scripts
                return True
        self.at = start
        return False

    def _read_part(self, word: Word) -> bool:
        if plain := self.take(_PLAIN):
            word.parts.append(Part(Kind.PLAIN, plain[0]))
            return True
        start, character = self.at, self.text[self.at : self.at + 1]
        if character in ("'", '"', "\\"):
            self._read_quoted(word)
        elif character in ("$", "`"):
            self._read_expansion(word, quoted=False)
        elif self.skip("<(") or self.skip(">("):
            word.scripts.append(self._read_enclosed())
            word.parts.append(Part(Kind.COMPUTED, self.text[start : self.at]))
        elif character == "(" and len(word.parts) == 1 and _ARRAY_NAME.fullmatch(word.parts[0].text):
            self._read_array(word)
        return self.at > start

    def _read_quoted(self, word: Word) -> None:
        if self.skip("\\\n"):
            return
        if self.skip("\\"):
            word.parts.append(Part(Kind.QUOTED, self.text[self.at : self.at + 1] or "\\"))
            self.at = min(self.at + 1, len(self.text))
        elif self.skip("'"):
            if (end := self.text.find("'", self.at)) < 0:
                raise UnclearError("a quote is not closed")
            word.parts.append(Part(Kind.QUOTED, self.text[self.at : end]))
            self.at = end + 1
        elif self.skip('"'):
            word.parts.append(Part(Kind.QUOTED, ""))
            while not self.skip('"'):
                if self.at >= len(self.text):
                    raise UnclearError("a quote is not closed")
                self._read_expanding(word, _IN_QUOTES, '$`\\"')

    def _read_expanding(self, word: Word, run: re.Pattern[str], escapable: str) -> None:
        self.limit.spend()
        if text := self.take(run):
            word.parts.append(Part(Kind.QUOTED, text[0]))
        elif self.skip("\\\n"):
            pass
        elif self.skip("\\"):
            escaped = next((character for character in escapable if self.skip(character)), "\\")
            word.parts.append(Part(Kind.QUOTED, escaped))
        else:
            self._read_expansion(word, quoted=True)

    def _read_expansion(self, word: Word, *, quoted: bool) -> None:
        start = self.at
        if self.text.startswith("$\\\n", start):
            raise UnclearError("a line break splits an expansion")
        if variable := self.take(_VARIABLE):
            word.parts.append(Part(Kind.VARIABLE, variable[0]))
        elif not quoted and (ansi := self.take(_ANSI_QUOTED)):
            word.parts.append(Part(Kind.QUOTED, _ANSI_ESCAPE.sub(_unescape, ansi[1]).partition("\0")[0]))
        elif self._read_computed(word, quoted=quoted):
            word.parts.append(Part(Kind.COMPUTED, self.text[start : self.at]))
        elif quoted or not self.text.startswith('"', self.at):
            word.parts.append(Part(Kind.QUOTED, "$"))

    def _read_computed(self, word: Word, *, quoted: bool) -> bool:
        """Read a substitution. False after a `$` that starts none."""
        if not self.skip("$"):
            if not (inner := self.take(_BACKTICKED)):
                raise UnclearError("a backtick is not closed")
            text = re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", inner[1])
            with self.limit.nested(1 + len(self._script.open_blocks)):
                word.scripts.append(Scanner(text, self.limit, self._found).read_all())
        elif self._read_arithmetic(word):
            pass
        elif self.skip("("):
            word.scripts.append(self._read_enclosed())
        elif self.skip("{"):
            if self.text[self.at : self.at + 1] in " \t\n|":
                raise UnclearError("it has a form of `${` that only some shells know")
            self._read_bracketed(word, "", "}", quoted=quoted)
        elif self.skip("["):
            self._read_bracketed(word, "[", "]", quoted=True)
        else:
            return False
        return True

    def _read_bracketed(self, word: Word, opening: str, closing: str, *, quoted: bool) -> None:
        """Read past the closing bracket, and keep only the substitutions on the way."""
        inner, level = Word(scripts=word.scripts), 1
        with self.limit.nested():
            while level:
                self.limit.spend()
                character = self.text[self.at : self.at + 1]
                if not character:
                    raise UnclearError(f"a `{closing}` is missing")
                if character in "()[]{}":
                    level += (character == opening) - (character == closing)
                    self.at += 1
                else:
                    self._read_in_brackets(inner, quoted=quoted)

    def _read_in_brackets(self, word: Word, *, quoted: bool) -> None:
        character = self.text[self.at]
        if not quoted and (self.skip("<(") or self.skip(">(")):
            word.scripts.append(self._read_enclosed())
        elif character in "$`":
            self._read_expansion(word, quoted=quoted)
        elif not self.take(_IN_BRACKETS):
            self._read_quoted(word)
            # Within double quotes, these single quotes hide a bracket but do not stop a substitution.
            if quoted and character == "'" and re.search(r"\$\(|`", word.parts[-1].text):
                raise UnclearError("it has a substitution in single quotes that bash would run")

    def _read_array(self, word: Word) -> None:
        start = self.at
        self.skip("(")
        with self.limit.nested():
            while self.take(_ARRAY_GAP) and not self.skip(")"):
                if not (element := self._read_word()):
                    raise UnclearError("an array is not closed")
                word.scripts += element.scripts
        word.parts.append(Part(Kind.COMPUTED, self.text[start : self.at]))
