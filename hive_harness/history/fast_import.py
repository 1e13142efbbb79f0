"""Write a batch of commits with one `git fast-import`, whose cost does not grow with the number of tracked files."""

import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from hive_harness.base.text import one_line
from hive_harness.history.git import Blob, Git
from hive_harness.store.layout import AT_HIVE, HARNESS, has_id_shape

Files = Mapping[str, Blob | None]
"""What is at each path; None for nothing."""

_REF = b"refs/hive/batch"
_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\]')


class NewCommit(NamedTuple):
    author: str
    subject: str
    files: Files
    trailers: Sequence[tuple[str, object]] = ()
    details: Sequence[str] = ()
    """A list for the body."""
    time_ms: int | None = None

    def message(self) -> str:
        # Every piece is one line that starts with words of ours, so no text of an agent's can pass for a trailer.
        paragraphs = [
            one_line(self.subject, 120),
            "\n".join(f"- {one_line(line)}" for line in self.details),
            "\n".join(f"{key}: {one_line(str(value))}" for key, value in self.trailers),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"


class Import:
    """A stream for fast-import, gathered in a file so that a batch's size is not bounded by memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._written: set[str] = set()
        self._folders: set[str] = set()

    def add_blob(self, data: bytes) -> str:
        """Gives the id that git will know these bytes by."""
        blob_id = hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
        if blob_id not in self._written:
            self._written.add(blob_id)
            self._spool.write(b"blob\n" + _data(data))
        return blob_id

    def run(self, git: Git, parent: str | None, commits: Sequence[NewCommit]) -> str:
        """Store the commits, one upon the other, and give the id of the last. No branch moves."""
        self._spool.write(b"reset %b\nfrom %b\n" % (_REF, parent.encode()) if parent else b"")
        for commit in commits:
            self._write(commit)
        # A branch that ends the stream empty is not written, so there is no ref to lock or to clean up.
        self._spool.write(b"get-mark :1\nreset %b\n\ndone\n" % _REF)
        self._spool.flush()
        self._spool.seek(0)
        return git.run("fast-import", "--quiet", "--done", stdin=self._spool).decode().strip()

    def _write(self, commit: NewCommit) -> None:
        lines = [
            b"commit %b\nmark :1\n" % _REF,
            b"author %b\n" % _signature(commit.author, commit.time_ms),
            b"committer %b\n" % _signature(HARNESS, None),
            _data(commit.message().encode()),
        ]
        # A file that gave way to a folder is gone already, and deleting its path would take the folder too.
        gone = [path for path, blob in commit.files.items() if not blob and path not in self._folders]
        lines += [b"D %b\n" % _quoted(path) for path in gone]
        for path, blob in commit.files.items():
            if blob:
                lines.append(b"M %b %b %b\n" % (blob.mode.encode(), blob.id.encode(), _quoted(path)))
                while (path := path.rpartition("/")[0]) and path not in self._folders:
                    self._folders.add(path)
        self._spool.write(b"".join(lines) + b"\n")


def _data(data: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(data), data)


def _quoted(path: str) -> bytes:
    return b'"%b"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], os.fsencode(path))


def _signature(name: str, time_ms: int | None) -> bytes:
    # A line of the log that was edited by hand may hold any actor and any time.
    name = name if has_id_shape(name) else HARNESS
    seconds = time_ms // 1000 if time_ms and 0 < time_ms < 10**13 else int(time.time())
    return f"{name} <{name}{AT_HIVE}> {seconds} {time.strftime('%z', time.localtime(seconds))}".encode()
