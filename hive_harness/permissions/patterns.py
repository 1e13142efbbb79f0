"""Patterns as regular expressions that never backtrack far: `*` is any run, `?` one character, the rest literal."""

import functools
import os
import re
from collections.abc import Iterable, Sequence

_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_FIXED_FOLDERS = re.compile(r"[^*?]*(?:/|\Z)")


def is_catch_all(pattern: str) -> bool:
    return bool(pattern) and not pattern.strip("*")


def _wildcards(pattern: str) -> str:
    first, *rest = (re.escape(piece).replace(r"\?", ".") for piece in pattern.split("*"))
    if not rest:
        return first
    # The leftmost place for a middle piece is always as good as any, so there is no need to try the others.
    return first + "".join(f"(?>.*?{piece})" for piece in rest[:-1] if piece) + f".*{rest[-1]}"


def _with_optional_tail(pattern: str) -> str:
    if not pattern.endswith(" *"):
        return _wildcards(pattern)
    if "*" not in pattern[:-2]:
        return f"{_wildcards(pattern[:-2])}(?: .*)?"
    return f"(?:{_wildcards(pattern)}|{_wildcards(pattern[:-2])})"


def text_expression(pattern: str) -> str:
    """For a command or a name. A leading `~/` matches both itself and the home folder."""
    if home := _HOME.match(pattern):
        spellings = "|".join(map(re.escape, ("~", "$HOME", "${HOME}", os.path.expanduser("~"))))
        return f"(?:{spellings}){_with_optional_tail(pattern[home.end() :])}"
    return _with_optional_tail(pattern)


def path_expression(pattern: str, cwd: str, *, allows: bool) -> str:
    """For absolute paths. `cwd` has no links in it, and a relative pattern starts there."""
    if pattern.startswith("*"):
        inside = re.escape(cwd.rstrip("/"))
        # An allow of `*/src/*` must not open a whole project that happens to lie below /usr/src.
        start = f"(?:{inside}(?=/)|(?!{inside}/))" if allows and not is_catch_all(pattern) else ""
        return start + _with_optional_tail(pattern)
    if home := _HOME.match(pattern):
        cwd, pattern = os.path.expanduser("~"), "." + pattern[home.end() :]
    fixed = match[0] if (match := _FIXED_FOLDERS.match(pattern)) else ""
    rest = pattern[len(fixed) :]
    named = os.path.normpath(os.path.join(cwd, fixed))
    places = {named}
    # A link inside a project is its author's doing, and must not widen what the user allowed.
    if not allows or home or os.path.isabs(pattern):
        places.add(os.path.realpath(named))
    either = "|".join(re.escape(place.rstrip("/") + "/" if rest else place) for place in sorted(places))
    return f"(?:{either}){_with_optional_tail(rest)}"


class LastMatch:
    """Finds the last of many expressions that matches, in one pass of the regular expression engine."""

    def __init__(self, expressions: Sequence[str]) -> None:
        self._count = len(expressions)
        either = "|".join(rf"{expression}\Z()" for expression in reversed(expressions))
        self._match = re.compile(either or "(?!)", re.DOTALL).match

    def index(self, texts: Iterable[str]) -> int:
        """The highest index that matches any of the texts, or -1."""
        best = -1
        for text in texts:
            if found := self._match(text):
                best = max(best, self._count - (found.lastindex or 0))
        return best


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(_with_optional_tail(pattern), re.DOTALL)


def matches(pattern: str, text: str) -> bool:
    return _compiled(pattern).fullmatch(text) is not None


def covers(wide: str, narrow: str) -> bool:
    """Whether `wide` matches all that `narrow` does. It may miss a case, but never claims a false one."""
    if "?" in wide and "*" in narrow:
        return wide == narrow
    # No literal in `wide` is a `*` or a `?`, so only its wildcards can match those of `narrow`.
    return matches(wide, narrow) and (not narrow.endswith(" *") or matches(wide, narrow[:-2]))
