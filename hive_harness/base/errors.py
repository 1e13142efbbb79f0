"""The errors that a user is meant to see: each is one line that says what, where and how to fix it."""

import contextlib
import os
from collections.abc import Iterable, Iterator


class HiveError(Exception):
    """Bad input or misuse. `text` says what is wrong and `fix` what to do; `str()` gives both on one line."""

    def __init__(self, *args: object, fix: str = "") -> None:
        super().__init__(*args)
        self.text, self.fix = super().__str__(), fix
        if fix:
            self.args = (f"{self.text}; {fix}",)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle must not call `__init__`, whose arguments differ from class to class."""
        return _without_init, (type(self), self.args), self.__dict__


def _without_init(kind: type[HiveError], args: tuple[object, ...]) -> HiveError:
    return kind.__new__(kind, *args)


class ParseError(HiveError):
    """Text that cannot be read. The caller knows which file it came from."""

    def __init__(self, cause: str, line: int = 1, *, fix: str = "") -> None:
        super().__init__(f"line {line}: {cause}", fix=fix)
        self.problem, self.line = cause, line
        self.cause = f"{cause}; {fix}" if fix else cause
        """The problem and its fix, without the place."""


class FileError(HiveError):
    """A file that cannot be used as it stands, as `path:line: cause`, so that an editor can jump there."""

    def __init__(self, path: str | os.PathLike[str], cause: str, line: int = 1, *, fix: str = "") -> None:
        super().__init__(f"{os.fspath(path)}:{line}: {cause} (line {line})", fix=fix)
        self.path, self.problem, self.line = os.fspath(path), cause, line
        self.cause = f"{cause}; {fix}" if fix else cause
        """The problem and its fix, without the place."""


@contextlib.contextmanager
def located_in(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns a ParseError into a FileError."""
    try:
        yield
    except ParseError as error:
        raise FileError(path, error.problem, error.line, fix=error.fix) from None


def nearest(word: str, known: Iterable[str], limit: int = 3, cutoff: float = 0.0) -> list[str]:
    """The known words that look most like `word`, best first."""
    import difflib

    return difflib.get_close_matches(word.lower()[:100], list(known), limit, cutoff)


def hint(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The fix for a typo: it names the known word that `word` looks like. Empty if there is none."""
    return "".join(f"did you mean `{close}`?" for close in nearest(word.strip(), known, 1, cutoff))


def cause_of(error: Exception) -> str:
    """An error's words. Those of an OSError are `path: No space left on device`, not Python's `[Errno 28] ...`."""
    if not isinstance(error, OSError):
        return str(error)
    cause = error.strerror or str(error)
    return f"{os.fsdecode(error.filename)}: {cause}" if isinstance(error.filename, str | bytes | os.PathLike) else cause
