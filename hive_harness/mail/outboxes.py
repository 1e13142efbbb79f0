"""The files that lie in outboxes: which are mail, in what order, and whether their writers have finished."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from hive_harness.agents.roster import Roster
from hive_harness.base.errors import FileError, ParseError
from hive_harness.base.files import UnreadableError, list_names, move, read_regular
from hive_harness.base.platforms import is_open_for_writing
from hive_harness.mail.drafts import parse_file
from hive_harness.mail.earlier_drafts import EarlierDrafts, is_markdown
from hive_harness.mail.message import ID_LENGTH, SIZE_LIMIT, is_message_id
from hive_harness.store.alerts import MOST_OF_A_KIND, Alert
from hive_harness.store.layout import HUMAN, Layout, outbox_of

SETTLE_TIME = 4.0
"""Seconds for which a file that does not parse must lie unchanged before it counts as broken, not half-written."""
QUIET_TIME = 1.0
"""The same, before Markdown is sent. Half of a JSON file never parses, but half of a Markdown file may."""
# A program may keep a file open that it has finished, and NFS calls every file open.
_LONGEST_OPEN = 60.0
_CLAIMED = ".claimed"
_SCRATCH_ENDINGS = (".tmp", ".temp", ".part", ".swp", ".crswap", ".kate-swp", ".bak", "_jb_tmp___", "_jb_old___", "~")
_RENAME = "end its name in .md or .json, or remove it"
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9._-]")

_Stamp = tuple[int, int, int]


@dataclass(slots=True)
class OutboxFile:
    """A file on its way through the router, which fills in the fields as it goes."""

    owner: str
    outbox: str
    path: str
    name: str  # As its sender gave it.
    stamp: _Stamp
    id: str = ""  # Its message's, once it is claimed.
    data: bytes | None = None
    values: object = None
    error: str | None = None
    kept_at: str | None = None  # Where it goes in the hive, if it is refused.

    @property
    def is_markdown(self) -> bool:
        return self.name[-3:].lower() == ".md"

    def read(self) -> bool:
        """False if it is gone, as when another process has routed it."""
        try:
            self.data, self.error = read_regular(self.path, SIZE_LIMIT), None
        except UnreadableError as error:
            self.data, self.error = None, f"the file {error}"
        except FileNotFoundError:
            return False
        return True

    def parse(self) -> bool:
        """False if what was read may be only the start of it."""
        if self.data is not None:
            try:
                self.values = parse_file(self.data, is_markdown=self.is_markdown)
            except ParseError as error:
                self.error = str(error) if self.data.strip() else "the file is empty"
                return False
        return True

    def claim(self, message_id: str, mask: Callable[[str], str] = str) -> bool:
        """Take it out of its writer's reach, under the id that it will have. False if it is gone."""
        ending = ".md" if self.is_markdown else ".json"
        name = _UNSAFE_IN_NAME.sub("_", mask(self.name[: -len(ending)]))[:60] + ending
        path = f"{self.outbox}/{_CLAIMED}/{message_id}-{name}"
        if not move(self.path, path):
            return False
        self.id, self.name, self.path = message_id, name, path
        return True

    def has_changed(self) -> bool:
        return _stamp(self.path) != self.stamp


class Outboxes:
    def __init__(self, layout: Layout, roster: Roster) -> None:
        self._layout, self._roster = layout, roster
        self._earlier = EarlierDrafts(layout)
        self.routed: set[str] = set()
        """The claims that this process has routed, and has yet to delete."""
        self._settling: dict[str, tuple[float, float]] = {}
        """Files that may be half-written: the time of each, and that moment by a clock that cannot jump."""

    def owners(self) -> list[str]:
        return [HUMAN, *self._roster.folders()]

    def waiting(self, owner: str) -> list[OutboxFile]:
        """The claims that a crash has left, and then the new files as they were written."""
        outbox = self._layout.path(outbox_of(owner))
        names = list_names(outbox)
        try:
            unsent = self._from_before(owner, names)
        except FileError:  # An alert tells of it.
            unsent = set(filter(is_markdown, names))
        mail = (name for name in names if is_mail(name) and name not in unsent)
        new = [_found(owner, outbox, f"{outbox}/{name}", name) for name in mail]
        files = [*(self.claims(owner) if _CLAIMED in names else ()), *sorted(new, key=lambda file: file.stamp[0])]
        return files if files and not _is_linked(outbox, names) and (owner == HUMAN or self._roster.find(owner)) else []

    def _from_before(self, owner: str, names: list[str]) -> set[str]:
        markdown = list(filter(is_markdown, names))
        return self._earlier.among(owner, markdown) if markdown else set()

    def claims(self, owner: str) -> list[OutboxFile]:
        outbox = self._layout.path(outbox_of(owner))
        return [
            _found(owner, outbox, path, name[ID_LENGTH + 1 :], name[:ID_LENGTH])
            for name in list_names(f"{outbox}/{_CLAIMED}")
            if (path := f"{outbox}/{_CLAIMED}/{name}") not in self.routed and is_message_id(name[:ID_LENGTH])
        ]

    def pin(self, owner: str) -> None:
        """Git removes a folder that a checkout has emptied, and an agent in a turn must still find its outbox."""
        with contextlib.suppress(OSError):
            os.mkdir(self._layout.path(f"{outbox_of(owner)}/{_CLAIMED}"))

    def is_whole(self, file: OutboxFile) -> bool:
        """Parse a file. Tells whether its writer has finished, so that it is sent or refused. Hold the lock."""
        if not file.is_markdown or file.data is None:
            return file.parse() or not self.is_settling(file.path)
        still = self._unchanged_for(file.path)
        if still < QUIET_TIME or (still < _LONGEST_OPEN and is_open_for_writing(file.path)):
            return False
        has_body = file.parse() and isinstance(file.values, dict) and "body" in file.values
        return has_body or still >= SETTLE_TIME

    def is_settling(self, path: str) -> bool:
        """Whether a file has changed too recently to count as broken. Hold the journal's lock."""
        return self._unchanged_for(path) < SETTLE_TIME

    def _unchanged_for(self, path: str) -> float:
        modified, now = modified_at(path), time.monotonic()
        known = self._settling.get(path)
        if not known or known[0] != modified:
            age = time.time() - modified
            # A time far ahead was copied from elsewhere, and says that nobody has written the file here.
            known = self._settling[path] = modified, now - (max(age, 0) if is_fresh(path) else abs(age))
        return now - known[1]

    def forget_the_gone(self) -> None:
        """Hold the journal's lock."""
        self._settling = {path: known for path, known in self._settling.items() if os.path.lexists(path)}

    def alerts(self) -> list[Alert]:
        """What lies in an outbox and will never be sent."""
        alerts = []
        for owner in self.owners():
            outbox = self._layout.path(outbox_of(owner))
            if _is_linked(outbox, names := list_names(outbox)):
                alerts.append(Alert("outbox", f"{outbox} is not read: it has a symbolic link", "make it a real folder"))
                continue
            strays = (name for name in names if is_stray(name) and not is_fresh(f"{outbox}/{name}"))
            for name in itertools.islice(strays, MOST_OF_A_KIND):
                alerts.append(Alert("outbox", f"{outbox}/{name} is not sent", _RENAME, file=f"{outbox}/{name}"))
            alerts += self._alerts_of_earlier(owner, outbox, names)
        return alerts

    needs = alerts  # Its released name.

    def _alerts_of_earlier(self, owner: str, outbox: str, names: list[str]) -> Iterator[Alert]:
        try:
            earlier = sorted(self._from_before(owner, names))
        except FileError as error:
            yield Alert.of_file("outbox", error, "no Markdown mail is sent until you fix or delete that file")
            return
        for name in earlier[:MOST_OF_A_KIND]:
            text = f"{outbox}/{name} is not sent: it is from before Markdown files were mail"
            fix = "to send it, give it front matter with `to:` and rename it to another .md name; or move it away"
            yield Alert("outbox", text, fix, file=f"{outbox}/{name}")


def time_until_quiet(files: Iterable[OutboxFile]) -> float:
    """Seconds until the newest Markdown among these could be sent."""
    ages = (time.time() - file.stamp[0] / 1e9 for file in files if file.is_markdown)
    return max((min(QUIET_TIME - age, QUIET_TIME) for age in ages if abs(age) < QUIET_TIME), default=0)


def _found(owner: str, outbox: str, path: str, name: str, message_id: str = "") -> OutboxFile:
    return OutboxFile(owner, outbox, path, name, _stamp(path), message_id)


def is_stray(name: str) -> bool:
    return not (is_mail(name) or name.startswith((".", "#", "~")) or name.endswith(_SCRATCH_ENDINGS))


def is_mail(name: str) -> bool:
    return (name.lower().endswith(".json") and not name.startswith(".")) or is_markdown(name)


def _is_linked(outbox: str, names: list[str]) -> bool:
    """Through a link, the router would take, or put, files outside the hive."""
    inside = [f"{outbox}/{name}" for name in (_CLAIMED, ".sent", ".failed") if name in names]
    return any(map(os.path.islink, [outbox, *inside]))


def _stamp(path: str) -> _Stamp:
    """Changes when the file is written or replaced, but not when it is renamed. Its time comes first."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return 0, 0, 0
    return status.st_mtime_ns, status.st_ino, status.st_size


def modified_at(path: str) -> float:
    return _stamp(path)[0] / 1e9


def is_fresh(path: str) -> bool:
    return abs(time.time() - modified_at(path)) < SETTLE_TIME
