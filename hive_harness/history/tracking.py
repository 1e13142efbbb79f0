"""The hive's working tree: which files belong in history, and which of them have changed."""

import contextlib
import errno
import json
import os
import re
import shlex
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from hive_harness.base import files
from hive_harness.base.errors import HiveError
from hive_harness.base.files import MEGABYTE, TEMPORARY_SUFFIX
from hive_harness.base.git import split_paths
from hive_harness.base.secrets import Masker
from hive_harness.history.git import BRANCH_REF, Blob, Git
from hive_harness.history.git_locks import waiting
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.layout import HELD, LOG, LOG_SEGMENTS, REGISTRY, STAGED, Layout, owner_of
from hive_harness.store.secrets import Secrets

HOLDS_A_SECRET = "holds a secret"
INBOX_DONE = "inbox/.done/"
STAGED_GRACE = 120.0
"""Seconds for which a path that the user has staged is left for the user to commit."""

# Git matches each file against each argument, so past this many it is cheaper to look at whole folders.
_MOST_PLACES = 100
_MEMORY_LIMIT = 16 * MEGABYTE
# A message of 1 MB grows by its envelope and its indentation.
_MAIL_LIMIT = MEGABYTE + MEGABYTE // 4
_SNIFFED = 8000
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
_CONTROL = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_SEGMENT = re.compile(rf"{LOG_SEGMENTS}/[0-9]{{6,}}\.jsonl")
_TRANSIENT = re.compile(rf"^{re.escape(STAGED)}(/|$)|/outbox/\.claimed(/|$)|{re.escape(TEMPORARY_SUFFIX)}$")
# Git refuses whatever Windows or macOS would take for `.git`, and a link that they would take for `.gitmodules`.
# These are compiled on first use, which a command with nothing to commit never makes.
_INVISIBLE = "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
_GIT_NAME = r"(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])"
_MODULES_NAME = r"(?i)(^|[/\\])(\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*($|[/\\:])"

_EXCLUDE = "info/exclude"
_BEGIN, _END = "# Files that hive-harness leaves out. It rewrites this block.\n", "# End of hive-harness's block.\n"


class LeftOutError(Exception):
    """Why a file is not for history."""


def is_inside(path: object) -> bool:
    """Whether a path from a watcher or an event names a place in the working tree."""
    return isinstance(path, str) and "\0" not in path and {"", ".", "..", ".git"}.isdisjoint(path.split("/"))


def is_transient(path: str) -> bool:
    """Whether a path is the harness's work in progress."""
    return bool(_TRANSIENT.search(path))


def is_bookkeeping(path: str) -> bool:
    """Whether a path goes only into the harness's own commits."""
    return path in (LOG, REGISTRY) or bool(_SEGMENT.fullmatch(path))


def spelled(path: str) -> str:
    """A path as its bytes read in UTF-8, so that what is written about it does not depend on the locale."""
    return os.fsencode(path).decode(errors="surrogateescape")


def _limit(path: str) -> int | None:
    if is_bookkeeping(path):
        return None
    rest = (owner_of(path) or ("", ""))[1]
    if rest == "memory.md":
        return _MEMORY_LIMIT
    return _MAIL_LIMIT if rest.startswith(("inbox/", "outbox/")) or path.startswith(f"{HELD}/") else MEGABYTE


def _is_binary(start: bytes) -> bool:
    encoding = files.encoding_of(start)
    text = start.decode(encoding, "replace")
    # Valid UTF-8 is text whatever it holds. Old code pages and UTF-16 must also look like text.
    uncertain = not encoding.startswith("utf-8") or "\ufffd" in text[:-1]
    return "\0" in text or (uncertain and bool(_CONTROL.search(text)))


class BlobReader:
    """Reads files as git would store them. It remembers which folders are links, so use one for a batch."""

    def __init__(self, layout: Layout, store: Callable[[bytes], str]) -> None:
        self._layout, self._store = layout, store
        self._real_folders = {"": True}
        self._mask = Secrets(layout).masker()

    def read(self, path: str) -> Blob | None:
        """None if there is no file at `path`. Raises LeftOutError."""
        found = self._look(path) if self._is_real(path.rpartition("/")[0]) else None
        return Blob(found[0], self._store(found[1])) if found else None

    def why_left_out(self, path: str) -> str | None:
        try:
            self._look(path)
        except LeftOutError as error:
            return str(error)
        return None

    def _is_real(self, folder: str) -> bool:
        if folder not in self._real_folders:
            above = folder.rpartition("/")[0]
            self._real_folders[folder] = self._is_real(above) and not os.path.islink(self._layout.path(folder))
        return self._real_folders[folder]

    def _look(self, path: str) -> tuple[str, bytes] | None:
        place, name = self._layout.path(path), re.sub(_INVISIBLE, "", path)
        try:
            mode = os.lstat(place).st_mode
            if re.search(_GIT_NAME, name) or (stat.S_ISLNK(mode) and re.search(_MODULES_NAME, name)):
                raise LeftOutError("has a name that git reserves")
            if stat.S_ISLNK(mode):
                return "120000", os.fsencode(os.readlink(place))
            if stat.S_ISREG(mode):
                data = _text_of(place, _limit(path))
                if not is_bookkeeping(path) and _lines_with_secrets(self._layout, path, data, self._mask):
                    raise LeftOutError(HOLDS_A_SECRET)
                return "100755" if mode & stat.S_IXUSR else "100644", data
        except PermissionError:
            raise LeftOutError("is unreadable") from None
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise
        if not stat.S_ISDIR(mode):
            raise LeftOutError("is not a regular file")
        if os.path.lexists(f"{place}/.git"):
            raise LeftOutError("is a git repository of its own")
        return None


def _text_of(place: str, limit: int | None) -> bytes:
    # The flags are for a file that is swapped for a link or a FIFO after we looked at it.
    descriptor = os.open(place, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        size = os.fstat(descriptor).st_size
        if limit and size > limit:
            raise LeftOutError(f"is larger than {limit // MEGABYTE} MB")
        start = os.read(descriptor, min(size, _SNIFFED))
        if limit and _is_binary(start):
            raise LeftOutError("is binary")
        return start + os.read(descriptor, size - len(start)) if size > len(start) else start
    finally:
        os.close(descriptor)


def _lines_with_secrets(layout: Layout, path: str, data: bytes, mask: Masker) -> list[int]:
    """Only new ones count. One that the file's last commit has is in git already, or the user holds it harmless."""
    if not (places := mask.places(text := data.decode(files.encoding_of(data), "replace"))):
        return []
    inbox, _, filed = path.partition("/inbox/")
    names = [path, *([f"{inbox}/inbox/{os.path.basename(filed)}"] if filed else [])]
    asked = b"".join(os.fsencode(f"{BRANCH_REF}:{name}\n") for name in names if "\n" not in name)
    git = Git(layout)
    committed = git.run("cat-file", "--batch", stdin=asked) if git.exists() else b""
    new = {one for one in {text[start:end] for start, end in places} if one.encode() not in committed}
    starts = [start for start, end in places if text[start:end] in new][:MOST_OF_A_KIND]
    return list(dict.fromkeys(text.count("\n", 0, start) + 1 for start in starts))


def secret_alerts(layout: Layout) -> Iterator[Alert]:
    """For the files that stay uncommitted for that reason."""
    paths = [path for path, why in read_exclusions(Git(layout)).items() if why == HOLDS_A_SECRET]
    for path in paths[:MOST_OF_A_KIND]:
        with contextlib.suppress(OSError, LeftOutError, HiveError):
            data = _text_of(place := layout.path(path), _limit(path))
            if lines := _lines_with_secrets(layout, path, data, Secrets(layout).masker()):
                where = f"{spelled(place)}:{', '.join(map(str, lines))}"
                fix = "take it out; a setting can name a variable in its place, as ${TOKEN}"
                yield Alert(
                    "secret", f"{where} holds a secret, so the file is not committed", fix, file=place, line=lines[0]
                )


def read_exclusions(git: Git) -> dict[str, str]:
    """The files that were left out, each with its reason."""
    found = {}
    for line in git.read(_EXCLUDE).partition(_BEGIN)[2].partition(_END)[0].split("\n"):
        with contextlib.suppress(ValueError, TypeError):
            path, why = json.loads(line.removeprefix("# "))
            if is_inside(path):
                found[os.fsdecode(path.encode(errors="surrogateescape"))] = why
    return found


def write_exclusions(git: Git, exclusions: Mapping[str, str]) -> None:
    """Replace our block, and keep the user's lines."""
    before, _, rest = git.read(_EXCLUDE).partition(_BEGIN)
    if before and not before.endswith("\n"):
        before += "\n"
    # The comment holds the exact path, since a pattern cannot spell a line break.
    lines = [f"# {json.dumps([spelled(path), why])}\n/{_pattern(path)}\n" for path, why in sorted(exclusions.items())]
    block = "".join([_BEGIN, *lines, _END]) if lines else ""
    files.write_atomic(git.path(_EXCLUDE), os.fsencode(before + block + rest.partition(_END)[2]))


def _pattern(path: str) -> str:
    return re.sub(r"[\r\n]", "[[:cntrl:]]", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path))


def is_unrouted(path: str) -> bool:
    """Whether a path is directly in an outbox, where it is the router's to move."""
    folder, _, name = (owner_of(path) or ("", ""))[1].rpartition("/")
    return folder == "outbox" and name not in (".sent", ".failed")


def moved_to_done(layout: Layout, paths: Iterable[str]) -> set[str]:
    """Where agents have moved these inbox files themselves. No watcher looks there, and a move is one commit."""
    inboxes = (path.rpartition("/inbox/") for path in paths)
    places = (f"{folder}/{INBOX_DONE}{name}" for folder, _, name in inboxes if folder and "/" not in name)
    return {place for place in places if os.path.lexists(layout.path(place))}


def status(git: Git, *arguments: str) -> list[str]:
    """The records of `git status`, in its second porcelain format."""
    # Deleting `.gitignore` must not put the secrets that it named into history.
    shipped = ["-c", f"core.excludesFile={files.bundled('templates', 'hive', 'gitignore')}"]
    options = ["--porcelain=v2", "-z", "-uall", "--no-renames", "--ignore-submodules=all", *arguments]
    return split_paths(git.run(*([] if os.path.isfile(f"{git.root}/.gitignore") else shipped), "status", *options))


def scan(git: Git, layout: Layout, places: Collection[str] | None) -> tuple[set[str], set[str]]:
    """What differs from main at or below `places`, or anywhere: what to commit, and what the user is about to."""
    while places and len(places) > _MOST_PLACES:
        places = {place.rpartition("/")[0] for place in places}
        places = None if "" in places else places
    changed, staged = set(), {}
    for record in status(git, "--", *(places or ())):
        if record.startswith("u "):
            path = record.split(" ", 10)[10]
            # The harness has put its own files right already.
            fix = f"{{git}} add -- {shlex.quote(path)}"
            raise waiting(git, f"{path} has a conflict", fix if is_bookkeeping(path) else f"resolve it, then {fix}")
        if record.startswith("? ") and not is_unrouted(path := record[2:].rstrip("/")):
            changed.add(path)
        elif record.startswith("1 "):
            _, state, *_, staged_id, path = record.split(" ", 8)
            changed.add(path)
            if state[0] != ".":
                staged[path] = staged_id
    recent = _recently_staged(layout, staged, forget=places is None)
    return {path for path in changed - recent if not is_transient(path)}, recent


def _recently_staged(layout: Layout, staged: dict[str, str], forget: bool) -> set[str]:
    # The index does not say when an entry was staged, so go by when we first saw it.
    cache, now = layout.run / "staged.json", time.time()
    known = files.read_cache(cache) or {}
    keys = {path: f"{blob_id} {path!a}" for path, blob_id in staged.items()}
    seen = ({} if forget else known) | {key: known.get(key, now) for key in keys.values()}
    if not seen:
        files.remove(cache)
    elif seen != known:
        files.write_atomic(cache, files.dump_json(seen), sync=False)
    return {path for path, key in keys.items() if abs(now - seen[key]) < STAGED_GRACE}
