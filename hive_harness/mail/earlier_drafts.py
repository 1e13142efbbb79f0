"""The `.md` files that lay in outboxes before Markdown was mail. Nobody meant those to be sent.

Whatever first opens a hive lists them, in a file that is committed: times and caches survive neither a clone nor the
loss of `run/`. Each is known by its path and its content, so to rename or change one makes it new mail.
"""

import os

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError
from hive_harness.base.files import MEGABYTE, UnreadableError, dump_json, list_names, read_regular, write_if_missing
from hive_harness.mail.message import SIZE_LIMIT
from hive_harness.store.layout import AGENTS, EARLIER_DRAFTS, HUMAN, SETTINGS, Layout, outbox_of

_ABOUT = "Markdown files that lay in outboxes before such files were mail. They are not sent while they stay the same."


def is_markdown(name: str) -> bool:
    """Editors give their locks and autosaves the document's name, behind one of these marks."""
    return name.lower().endswith(".md") and not name.startswith((".", "~", "#"))


def _key(path: str) -> str:
    """JSON cannot hold a name that is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


class EarlierDrafts:
    def __init__(self, layout: Layout) -> None:
        self._layout, self.path = layout, layout.path(EARLIER_DRAFTS)

    def are_listed(self) -> bool:
        return os.path.lexists(self.path)

    def write_list(self) -> None:
        """Unless there is one. Not while the hive is frozen: an old commit that is checked out has none."""
        if self.are_listed() or not os.path.lexists(self._layout.path(SETTINGS)):
            return
        outboxes = map(outbox_of, [HUMAN, *list_names(self._layout.path(AGENTS))])
        paths = [f"{box}/{name}" for box in outboxes for name in self._names(box) if is_markdown(name)]
        content = {"about": _ABOUT, "files": {_key(path): self._digest(path) for path in paths}}
        write_if_missing(self._layout.root / EARLIER_DRAFTS, dump_json(content))

    def among(self, owner: str, names: list[str]) -> set[str]:
        """Those of these Markdown files that are from before; with no list yet, all. Raises FileError."""
        try:
            content = jsonc.read_file(self.path, 16 * MEGABYTE)
        except FileNotFoundError:
            return set(names)
        if not isinstance(listed := content.get("files") if isinstance(content, dict) else None, dict):
            raise FileError(self.path, 'it must hold {"files": {...}}')
        paths = {name: path for name in names if _key(path := f"{outbox_of(owner)}/{name}") in listed}
        return {name for name, path in paths.items() if self._is_unchanged(path, listed[_key(path)])}

    def _is_unchanged(self, path: str, digest: object) -> bool:
        """In doubt it is: what could not be read, then or now, must not be sent or moved."""
        return digest is None or self._digest(path) in (digest, None)

    def _names(self, outbox: str) -> list[str]:
        try:
            return list_names(self._layout.path(outbox))
        except PermissionError:
            return []

    def _digest(self, path: str) -> str | None:
        """None if it is gone, or is nothing that could be sent."""
        import hashlib

        try:
            return hashlib.sha256(read_regular(self._layout.path(path), SIZE_LIMIT)).hexdigest()
        except (UnreadableError, FileNotFoundError):
            return None
