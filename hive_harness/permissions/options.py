"""Read a program's options as git and pip do: bundled, abbreviated, negated, and before or after the operands."""

import functools
from collections.abc import Iterator, Sequence


@functools.cache
def _read_syntax(syntax: str) -> tuple[dict[str, str], dict[str, bool]]:
    """The name for each letter, and for each name whether it takes a value."""
    letters, names = {}, {}
    for entry in syntax.split():
        letter, _, name = entry.removesuffix("=").rpartition("/")
        letters[letter], names[name] = name, entry.endswith("=")
    return letters, names


class Options:
    """`syntax` lists the options that matter, such as `f/force m/message= all`, where `=` says that one takes a value.

    It must have every option whose value can be the next word, and every one whose name begins another's.
    """

    def __init__(self, arguments: Sequence[str], syntax: str = "") -> None:
        self._letters, self._names = _read_syntax(syntax)
        self._given: dict[str, list[str]] = {}
        self.before_dashes: list[str] = []
        self.after_dashes: list[str] = []
        words = iter(arguments)
        for word in words:
            if word == "--":
                self.after_dashes += words
            elif word.startswith("--"):
                self._read_long(word[2:], words)
            elif word.startswith("-") and word != "-":
                self._read_letters(word[1:], words)
            else:
                self.before_dashes.append(word)
        self.operands = self.before_dashes + self.after_dashes

    def has(self, names: str) -> bool:
        """Whether any of these was given."""
        return any(name in self._given for name in names.split())

    def values(self, names: str) -> list[str]:
        return [value for name in names.split() for value in self._given.get(name, ())]

    def _complete(self, typed: str) -> str | None:
        return typed if typed in self._names else next((name for name in self._names if name.startswith(typed)), None)

    def _read_long(self, word: str, following: Iterator[str]) -> None:
        typed, attached, value = word.partition("=")
        if name := self._complete(typed):
            takes_next = self._names[name] and not attached
            self._given.setdefault(name, []).append(next(following, "") if takes_next else value)
        elif typed.startswith("no-") and (name := self._complete(typed[3:])):
            self._given.pop(name, None)

    def _read_letters(self, word: str, following: Iterator[str]) -> None:
        for end, letter in enumerate(word, 1):
            if name := self._letters.get(letter):
                values = self._given.setdefault(name, [])
                if self._names[name]:
                    values.append(word[end:] or next(following, ""))
                    return
