"""Add to a file that a person also edits, in its own encoding, without touching a byte that is there."""

import codecs
import os

from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, encoding_of

CODE_PAGE = "cp1252"
_SNIFFED = 4096


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32 with its byte order, if a file starts as one."""
    encoding = encoding_of(start)
    if encoding in ("utf-16", "utf-32"):
        return f"{encoding}-{'le' if start.startswith(codecs.BOM_UTF16_LE) else 'be'}"
    return None if encoding.startswith("utf-8") else encoding


def append_lines(path: str, lines: list[str], limit: int) -> None:
    """The caller keeps other writers out. Raises HiveError if the file would pass `limit` bytes."""
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        size = os.fstat(descriptor).st_size
        data = _in_kind(path, descriptor, size, lines)
        if size + len(data) > limit:
            raise HiveError(f"{path} would pass the limit of {limit // MEGABYTE} MB", fix="move old notes out of it")
        _write_whole(descriptor, data)
    finally:
        os.close(descriptor)


def _write_whole(descriptor: int, data: bytes) -> None:
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, data[written:])
    except OSError:
        if written:  # Half a note would pass for a whole one.
            os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - written)
        raise
    os.fsync(descriptor)


def _in_kind(path: str, descriptor: int, size: int, lines: list[str]) -> bytes:
    start = os.pread(descriptor, _SNIFFED, 0)
    encoding = wide_encoding(start) or "utf-8"
    if encoding == "utf-8" and not all(map(str.isascii, lines)):
        whole = os.pread(descriptor, size, 0)
        if not whole.isascii() and whole.decode("utf-8", "ignore").isascii():
            encoding = CODE_PAGE
    line_feed = "\n".encode(encoding)
    if size % len(line_feed):
        raise HiveError(f"{path} is not valid {encoding.upper()}", fix="save it as UTF-8")
    ending = "\r\n" if "\r\n".encode(encoding) in start else "\n"
    is_ended = not size or os.pread(descriptor, len(line_feed), size - len(line_feed)) == line_feed
    try:
        return (("" if is_ended else ending) + ending.join(lines) + ending).encode(encoding)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise HiveError(
            f"{path} is in a Windows code page, which has no {character!r}", fix="save it as UTF-8"
        ) from None
