"""Words as bash reads them: quotes, escapes, expansions and the commands inside those."""

import contextlib
import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_DEEPEST = 40
_MOST_WORK = 12_000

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


class Budget:
    """Bounds the work on one call, over all the texts nested in it."""

    def __init__(self) -> None:
        self._left, self._depth = _MOST_WORK, 0

    @property
    def is_outermost(self) -> bool:
        return not self._depth

    def renew(self) -> None:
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


class WordReader:
    def __init__(self, text: str, budget: Budget) -> None:
        self.text, self.at, self.budget = text, 0, budget

    def read_enclosed(self) -> list[Token]:
        """Read commands up to and including a `)` that closes none of them."""
        raise NotImplementedError

    def read_apart(self, text: str) -> list[Token]:
        """Read the commands of another text."""
        raise NotImplementedError

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def skip(self, prefix: str) -> bool:
        if found := self.text.startswith(prefix, self.at):
            self.at += len(prefix)
        return found

    def read_word(self) -> Word | None:
        word, start = Word(), self.at
        while self._read_part(word):
            self.budget.spend()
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

    def read_arithmetic(self, word: Word) -> bool:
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
            word.scripts.append(self.read_enclosed())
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
        self.budget.spend()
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
            word.scripts.append(self.read_apart(re.sub(r'\\([$`\\"])' if quoted else r"\\([$`\\])", r"\1", inner[1])))
        elif self.read_arithmetic(word):
            pass
        elif self.skip("("):
            word.scripts.append(self.read_enclosed())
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
        with self.budget.nested():
            while level:
                self.budget.spend()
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
            word.scripts.append(self.read_enclosed())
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
        with self.budget.nested():
            while self.take(_ARRAY_GAP) and not self.skip(")"):
                if not (element := self.read_word()):
                    raise UnclearError("an array is not closed")
                word.scripts += element.scripts
        word.parts.append(Part(Kind.COMPUTED, self.text[start : self.at]))
