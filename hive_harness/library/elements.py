"""What a source offers, and the files that it consists of."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from hive_harness.base import files
from hive_harness.base.errors import HiveError, cause_of

AGENT, SKILL, TEAM, TEMPLATE, IDENTITY, POLICY = TYPES = ("agent", "skill", "team", "template", "identity", "policy")
TEMPLATES = (AGENT, TEMPLATE)
"""The types that an agent can start from."""
LOCAL, GITHUB, COLLECTION = "local", "github", "collection"
LIBRARY = "library"
"""The hive's own folder of elements, and the `place` of those in it."""
SIZE_LIMIT = 2 * files.MEGABYTE

_IGNORED = {".git", "__pycache__", ".DS_Store"}
_MOST_FILES = 2000
_UNSAFE_NAME = re.compile(r"[/\\\x00-\x1f\x7f]|\.\.|\A[.~-]")
_NOT_FOR_A_FILE = re.compile(r"[^\w .+@&,()-]|[. ]\Z")
_WINDOWS_NAME = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?=\.|\Z)")

Warn = Callable[[str], None]


class Origin(NamedTuple):
    """Enough to find an element again."""

    type: str
    name: str
    source: str
    place: str
    file: str


class Element(NamedTuple):
    type: str
    name: str
    description: str
    path: str
    """The file on this disk; for a skill, its SKILL.md."""
    source: str = ""
    place: str = ""
    """Which part of the source: a folder, or a repository's URL."""
    file: str = ""
    """The path within that place."""
    trusted: bool = False
    """Whether it may set commands and loosen permissions unasked."""
    tags: str = ""

    @property
    def key(self) -> str:
        """Copies with the same key are the same element."""
        return f"{self.type}/{self.name.lower()}"

    @property
    def origin(self) -> Origin:
        return Origin(self.type, self.name, self.source, self.place, self.file)

    @property
    def in_library(self) -> bool:
        return (self.source, self.place) == (LOCAL, LIBRARY)

    def __str__(self) -> str:
        return f"{self.type} {self.name} from {self.source}" + (f" ({self.place})" if self.place else "")


class File(NamedTuple):
    data: bytes
    executable: bool = False


Content = Mapping[str, File]
"""A folder's files by their paths in it; a single file has the path ""."""


def check_type(name: str) -> str:
    """The type that a name means, in any letter case and in the plural too."""
    if (kind := re.sub(r"ies\Z", "y", name.lower()).removesuffix("s")) not in TYPES:
        raise HiveError(f"there is no type {name!r:.80}", fix=f"choose one of {', '.join(TYPES)}")
    return kind


def file_name(name: str) -> str:
    """What an element is installed as. Raises HiveError for a name that could be taken for a path."""
    if not name or len(name.encode(errors="replace")) > 128 or _UNSAFE_NAME.search(name):
        raise HiveError(f"{name!r:.80} is not a safe name", fix="its `name` must be short, and not look like a path")
    plain = _NOT_FOR_A_FILE.sub("-", name.lower())
    return f"_{plain}" if _WINDOWS_NAME.match(plain) else plain


def content_of(element: Element) -> Content:
    return read_content(os.path.dirname(element.path) if element.type == SKILL else element.path)


def read_content(path: str) -> Content:
    """Raises HiveError for what is unreadable, too large, or holds a link out of its folder."""
    content, size = {}, 0
    try:
        for name, real in _walk(os.path.realpath(path), "", ()) if os.path.isdir(path) else [("", path)]:
            data = files.read_regular(real, SIZE_LIMIT, follow_links=True)
            content[name] = File(data, bool(name and os.stat(real).st_mode & 0o100))
            if (size := size + len(data)) > SIZE_LIMIT or len(content) > _MOST_FILES:
                raise HiveError(f"{path} is over the limit of 2 MB or {_MOST_FILES:,} files")
    except files.UnreadableError as error:
        raise HiveError(f"{real} {error}") from None
    except OSError as error:
        raise HiveError(cause_of(error)) from None
    return content


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """A link within the folder is copied as what it leads to."""
    above = (*above, folder)
    for name in sorted(set(os.listdir(folder)) - _IGNORED):
        path = os.path.join(folder, name)
        real = os.path.realpath(path)
        if not files.is_within(real, above[0]):
            raise HiveError(f"{path} is a link out of its folder", fix="replace it with a file")
        if real in above or len(above) > 32:
            raise HiveError(f"{path} is a loop of links, or is nested too deeply", fix="remove it")
        if os.path.isdir(real):
            yield from _walk(real, f"{prefix}{name}/", above)
        else:
            yield prefix + name, real


def write_content(path: Path, content: Content) -> None:
    """Replace a file or a folder whole."""
    if "" in content:
        files.write_atomic(path, content[""].data)
        return
    staging = path.with_name(f".{os.urandom(4).hex()}{files.TEMPORARY_SUFFIX}")
    new, old = staging / "new", staging / "old"
    try:
        for name, file in content.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            files.write_new(new / name, file.data)
            if file.executable:
                (new / name).chmod(0o755)
        files.sync_files([new / name for name in content])
        if os.path.lexists(path):
            path.rename(old)
        new.rename(path)
    finally:
        if os.path.lexists(old) and not os.path.lexists(path):
            old.rename(path)
        shutil.rmtree(staging, ignore_errors=True)


def digest(content: Content) -> str:
    total = hashlib.sha256()
    for name, file in sorted(content.items()):
        total.update(b"%b\0%d\0%b" % (os.fsencode(name), len(file.data), file.data) if name else file.data)
    return f"sha256:{total.hexdigest()}"
