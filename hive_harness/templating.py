"""Fill `{key}` and `{artifact.NAME}` in a text. Usable with no hive."""

import datetime
import errno
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Literal

from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import MEGABYTE, StrPath, read_text
from hive_harness.base.text import one_line

__all__ = ["ArtifactFolders", "TemplateError", "inject_session_state", "is_state_key"]

Fault = Literal["missing_key", "missing_artifact", "no_artifact_store", "bad_value"]

# A match starts only at the first brace of a run, and never gives back what it took. That keeps the scan linear, and
# lets `$` protect all of `${{ x }}`. The look-behind comes second so that `re` can skip ahead to the next brace.
_CANDIDATE = re.compile(r"\{(?<![$\\{]\{)\{*+([^{}]*+)\}++")
_PREFIXES = ("app", "user", "temp")
_Match = re.Match[str]
_ARTIFACT = "artifact."
_ARTIFACT_LIMIT = 16 * MEGABYTE
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


class TemplateError(ParseError):
    """A placeholder that cannot be filled."""

    def __init__(self, kind: Fault, placeholder: str, name: str, problem: str, line: int) -> None:
        shown = one_line(placeholder)
        fix = f"for a literal brace put a backslash first: \\{shown}"
        super().__init__(f"cannot fill {shown}: {problem}", line, fix=fix)
        self.kind = kind
        self.placeholder = placeholder
        """As typed, with its braces."""
        self.name = name
        """The key, or the artifact's name."""


def is_state_key(name: str) -> bool:
    """Whether `{name}` stands for a key: an identifier, optionally after `app:`, `user:` or `temp:`."""
    prefix, colon, rest = name.partition(":")
    return prefix in _PREFIXES and rest.isidentifier() if colon else name.isidentifier()


def inject_session_state(template: str, state: Mapping[str, object], artifacts: Mapping[str, str] | None = None) -> str:
    """Fill the placeholders in one pass; what is inserted is not scanned. Raises TemplateError at the first fault."""
    # An artifact that is named twice is read once, and so cannot differ between the two places.
    filled: dict[str, str | None] = {}

    def replace(match: _Match) -> str:
        if (inside := match[1].strip()) not in filled:
            filled[inside] = _fill(inside, match, state, artifacts)
        text = filled[inside]
        return match[0] if text is None else text

    return _CANDIDATE.sub(replace, template)


def _fill(inside: str, at: _Match, state: Mapping[str, object], artifacts: Mapping[str, str] | None) -> str | None:
    """None for braces that hold no placeholder."""
    name, is_required = inside.removesuffix("?"), not inside.endswith("?")
    value: object = None
    if name.startswith(_ARTIFACT):
        name = name.removeprefix(_ARTIFACT)
        if artifacts is None:
            raise _error("no_artifact_store", at, name, "there is no artifact store")
        if (value := artifacts.get(name)) is None and is_required:
            where = f" inside {' or '.join(artifacts.folders)}" if isinstance(artifacts, ArtifactFolders) else ""
            raise _error("missing_artifact", at, name, f"there is no artifact `{one_line(name)}`{where}")
    elif not is_state_key(name):
        return None
    elif name in state:
        value = state[name]
    elif is_required:
        raise _error("missing_key", at, name, f"the state has no key `{one_line(name)}`")
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)
    except (TypeError, ValueError, RecursionError) as cause:
        raise _error("bad_value", at, name, f"its value cannot be written as JSON ({cause})") from None


def _error(kind: Fault, at: _Match, name: str, problem: str) -> TemplateError:
    return TemplateError(kind, at[0], name, problem, at.string.count("\n", 0, at.start()) + 1)


def _plain(value: object) -> object:
    """What JSON can hold, for the types that have one obvious form in it."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


class ArtifactFolders(Mapping[str, str]):
    """The text files in some folders, by relative path; the first folder that has a name wins. Nothing is cached.

    A name that is absolute or holds `..` is missing. A file that is there but cannot be used, such as a link that leads
    out of its folder, raises FileError: taking the next folder's file instead would hide the fault.
    """

    def __init__(self, *folders: StrPath) -> None:
        self.folders = tuple(os.path.abspath(os.path.expanduser(folder)) for folder in folders)

    def __getitem__(self, name: str) -> str:
        if path := self._find(name):
            try:
                return read_text(path, _ARTIFACT_LIMIT)
            except OSError as error:
                _raise_unless_missing(path, error)
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        try:
            return isinstance(name, str) and self._find(name) is not None
        except FileError:
            return False

    def __iter__(self) -> Iterator[str]:
        names = {
            os.path.relpath(os.path.join(parent, name), folder)
            for folder in self.folders
            for parent, _, files in os.walk(folder)
            for name in files
        }
        return (name for name in sorted(names) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _find(self, name: str) -> str | None:
        """The real path of the file that a name means."""
        if os.path.isabs(name) or ".." in name.split("/"):
            return None
        for folder in self.folders:
            path = os.path.join(folder, name)
            if not _is_file(path):
                continue
            real, real_folder = os.path.realpath(path), os.path.realpath(folder)
            if os.path.commonpath([real, real_folder]) != real_folder:
                raise FileError(path, f"a link leads out of {folder}", fix="put a copy of the file there instead")
            return real
        return None


def _is_file(path: str) -> bool:
    """True for a FIFO and the like too, so that reading reports them."""
    try:
        return not stat.S_ISDIR(os.stat(path).st_mode)
    except ValueError:  # A zero byte or half a surrogate pair: no file has such a name.
        return False
    except OSError as error:
        _raise_unless_missing(path, error)
        return False


def _raise_unless_missing(path: str, error: OSError) -> None:
    if error.errno not in _NOT_THERE:
        raise FileError(path, f"the file cannot be read: {error.strerror}") from None
