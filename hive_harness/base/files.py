"""The one careful way to write a file, and the one tolerant way to read one."""

import codecs
import contextlib
import errno
import json
import os
import re
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson

from hive_harness.base import platforms
from hive_harness.base.errors import FileError, HiveError, ParseError, located_in

StrPath = str | os.PathLike[str]

MEGABYTE = 1024 * 1024
DEEPEST = 64
"""Levels of nesting in JSON, YAML and TOML."""
LONGEST_SETTINGS = 100_000
"""Characters of YAML or TOML, whose parsers are slow."""
TEMPORARY_SUFFIX = ".hive-tmp"
# Up to this many files, syncing each costs less than flushing what other programs wrote to the same disk.
_SYNC_ONE_BY_ONE = 8
_LONGEST_SOCKET_FOLDER = 70
# How long file times can stand still: a tick of the kernel, or two seconds where they are whole seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_CODE_PAGE = "cp1252"
_SAMPLE_SIZE = 4096
_UNREADABLE = {errno.ELOOP: "is a symbolic link", errno.ENXIO: "is not a regular file", errno.EACCES: "is unreadable"}


class UnreadableError(Exception):
    """The path is a link, a special file or too large: waiting or trying again will not help."""


def write_atomic(path: StrPath, data: bytes | str, *, sync: bool = True) -> None:
    """Replace a file whole: a reader, or a crash, sees the old text or the new. `sync=False` is for caches."""
    folder, name = os.path.split(path)
    temporary = os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}{TEMPORARY_SUFFIX}")
    os.makedirs(folder or ".", exist_ok=True)
    try:
        write_new(temporary, data.encode() if isinstance(data, str) else data)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
        if sync:
            sync_files([temporary])
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise


def write_new(path: StrPath, data: bytes) -> None:
    """Create a file that must not exist yet. The caller syncs it and renames it into view."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        write_all(descriptor, data)
    except OSError:
        remove(path)
        raise
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def write_if_missing(path: Path, data: bytes | str) -> bool:
    """Create a file, and leave one that is there alone. Tells whether it wrote."""
    if os.path.lexists(path):
        return False
    write_atomic(path, data)
    return True


def sync_files(paths: Sequence[StrPath]) -> None:
    """Make files, or folders' entries, durable. They are all on one file system."""
    if len(paths) > _SYNC_ONE_BY_ONE and platforms.sync_file_system(paths[0]):
        return
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move(source: str, target: str) -> bool:
    """Rename, making the target's folder if need be. False if the source is gone."""
    try:
        os.rename(source, target)
    except FileNotFoundError:
        if not os.path.lexists(source):
            return False
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(source, target)
    return True


def move_below(folder: str, source: str, target: str) -> bool:
    """As `move`, for paths relative to a folder that someone else can write: no link below it is followed."""
    with contextlib.ExitStack() as stack:

        def opened(path: str, *, make: bool) -> int:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for name in path.split("/")[:-1]:
                with contextlib.suppress(FileExistsError):
                    if make:
                        os.mkdir(name, dir_fd=descriptor)
                descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                stack.callback(os.close, descriptor)
            return descriptor

        try:
            folders = {"src_dir_fd": opened(source, make=False), "dst_dir_fd": opened(target, make=True)}
            os.rename(os.path.basename(source), os.path.basename(target), **folders)
        except FileNotFoundError:
            return False
        except NotADirectoryError:
            raise OSError(errno.ENOTDIR, "it must be a real folder", f"{folder}/{os.path.dirname(target)}") from None
    return True


def remove(path: StrPath) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def list_names(folder: StrPath) -> list[str]:
    """The sorted names in a folder; none if there is no such folder."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def top_of(folder: Path) -> Path | None:
    """Of the git working tree that holds a folder."""
    return next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)


def size_of(path: StrPath) -> int:
    """0 if there is no such file."""
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def stamp_of(path: StrPath | int) -> str:
    """Changes whenever anyone writes the file."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return "missing"
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def settled_stamp(status: os.stat_result) -> str | None:
    """The key for a cache of what a file holds. Take it before reading the file.

    None for a file so fresh that a second write, in the same tick of the clock, could leave its times as they are.
    """
    tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    if abs(time.time_ns() - status.st_ctime_ns) < tick:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def read_own(path: StrPath) -> bytes:
    """A file of the harness's, or of git's; empty if there is no such file."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""


def read_regular(path: StrPath, limit: int = MEGABYTE, *, follow_links: bool = False) -> bytes:
    """Read a file that someone else made, without hanging on a FIFO or swallowing a gigabyte."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow_links else os.O_NOFOLLOW))
    except OSError as error:
        if error.errno in _UNREADABLE:
            raise UnreadableError(_UNREADABLE[error.errno]) from None
        raise
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("is not a regular file")
        if status.st_size > limit:
            raise UnreadableError(f"has {status.st_size:,} bytes, over the limit of {limit // MEGABYTE} MB")
        return os.read(descriptor, status.st_size)
    finally:
        os.close(descriptor)


def encoding_of(data: bytes) -> str:
    """The Unicode encoding that an editor saved in. Statistical detectors misread short files; this rule does not."""
    encoding = json.detect_encoding(data)
    # With no BOM, it goes by zero bytes. Binary files and the holes left by a crash have those too, but no text.
    if encoding.endswith(("-le", "-be")) and not re.fullmatch("[\x01-\xff]{2}", data[:4].decode(encoding, "replace")):
        return "utf-8"
    return encoding


def decode(data: bytes) -> str:
    """Text from bytes in any Unicode encoding, with CRLF, or CR throughout, as LF."""
    encoding = encoding_of(data)
    try:
        # A program that takes the mark for text, and saves with one, leaves two.
        text = data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ParseError(f"the text is not valid {encoding.upper()}", line, fix="save it as UTF-8") from None
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def read_text(path: StrPath, limit: int = MEGABYTE) -> str:
    """The text of a file that a person edits. Raises FileError, or FileNotFoundError if it is not there."""
    try:
        data = read_regular(path, limit, follow_links=True)
    except UnreadableError as error:
        raise FileError(path, f"the file {error}") from None
    with located_in(path):
        return decode(data)


def decode_line(raw: bytes) -> str:
    """A line of a file to which several programs may have appended, each in its own encoding. Never raises."""
    # PowerShell's `>>` appends UTF-16 to any file. Without its zeros, most of that is readable.
    raw = raw.replace(b"\0", b"")
    try:
        return raw.decode().lstrip("\ufeff")
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF16_LE).decode(_CODE_PAGE, "replace")


def append_lines(path: str, lines: list[str], limit: int) -> None:
    """Add to a file that a person also edits, in its own encoding and line ending. The caller keeps other writers out.

    Raises HiveError if the file would pass `limit` bytes.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        size = os.fstat(descriptor).st_size
        data = _encoded_to_append(path, descriptor, size, lines)
        if size + len(data) > limit:
            raise HiveError(f"{path} would pass the limit of {limit // MEGABYTE} MB", fix="move old notes out of it")
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
        except OSError:
            if written:  # Half a note would pass for a whole one.
                os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - written)
            raise
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _encoded_to_append(path: str, descriptor: int, size: int, lines: list[str]) -> bytes:
    start = os.pread(descriptor, _SAMPLE_SIZE, 0)
    encoding = encoding_of(start).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # Under these names, Python would write another BOM.
        encoding += "-le" if start.startswith(codecs.BOM_UTF16_LE) else "-be"
    elif encoding == "utf-8" and not all(map(str.isascii, lines)):
        whole = os.pread(descriptor, size, 0)
        if not whole.isascii() and whole.decode("utf-8", "ignore").isascii():
            encoding = _CODE_PAGE
    line_feed = "\n".encode(encoding)
    if size % len(line_feed):
        raise HiveError(f"{path} is not valid {encoding.upper()}", fix="save it as UTF-8")
    ending = "\r\n" if "\r\n".encode(encoding) in start else "\n"
    is_ended = not size or os.pread(descriptor, len(line_feed), size - len(line_feed)) == line_feed
    try:
        return (("" if is_ended else ending) + ending.join(lines) + ending).encode(encoding)
    except UnicodeEncodeError as error:
        cause = f"{path} is in a Windows code page, which has no {error.object[error.start]!r}"
        raise HiveError(cause, fix="save it as UTF-8") from None


def dump_json(value: object) -> bytes:
    """JSON as every file of a hive holds it: indented, so that it reads and diffs well."""
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def read_cache(path: StrPath) -> Any:
    """JSON that the harness wrote and can do without: None if it is missing or damaged."""
    try:
        return orjson.loads(read_own(path) or b"null")
    except orjson.JSONDecodeError:
        return None


def new_socket_path(prefix: str, link: Path | None = None) -> str:
    """In a new private folder. A socket's whole path has about 100 bytes, so it cannot lie just anywhere."""
    import tempfile

    fits = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_SOCKET_FOLDER
    folder = os.path.join(tempfile.gettempdir() if fits else "/tmp", prefix + os.urandom(6).hex())
    if link:  # First, so that whenever we are killed, the folder can be found and removed.
        remove(link)
        link.symlink_to(f"{folder}/socket")
    os.mkdir(folder, 0o700)
    return f"{folder}/socket"


def remove_socket_at(link: Path) -> None:
    """Undo `new_socket_path("hive-", link)`."""
    with contextlib.suppress(OSError):
        # By its name: its process may have been killed before it made the socket, or after it removed it.
        folder = link.readlink().parent
        if re.fullmatch("hive-[0-9a-f]{12}", folder.name) and not folder.is_symlink():
            for name in ("socket", "hive"):
                remove(folder / name)
            folder.rmdir()
    remove(link)


def bundled(*parts: str) -> Path:
    """A path in `templates/` or `hive-example/`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent).joinpath(*parts)
