"""The status page's file. Git never sees it, and it never takes the place of a file of the user's.

It is excluded in `.git/info/exclude`, and only while it is ours. `.gitignore` is the user's, and a line there would
also hide a `STATUS.md` of their own.
"""

import os

from hive_harness.base.errors import ParseError
from hive_harness.base.files import MEGABYTE, UnreadableError, decode, read_regular, remove, write_atomic
from hive_harness.history.git import Git, commit_lock
from hive_harness.store.layout import STATUS_PAGES, Layout

MARK = "<!-- hive-harness rewrites this page, so edits are lost. Git ignores it. -->"
_EXCLUDE = "info/exclude"
_LIMIT, _LOCK_TIMEOUT = 16 * MEGABYTE, 5


def _lines_for(name: str) -> str:
    return f"# The status page of hive-harness\n/{name}\n"


class PageFile:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def names(self) -> list[str]:
        """Of the files that hold a page of ours."""
        return list(self._pages())

    def keep_from_git(self) -> bool:
        """Before a commit, as either file may have been edited. Tells whether there is a page."""
        if self._exclusions(names := self.names()) is not None:
            with commit_lock(self._layout, _LOCK_TIMEOUT):
                self._exclude(names := self.names())
        return bool(names)

    def write(self, text: str) -> bool:
        """Only if it differs, so that an idle hive writes nothing. False if the user has taken every name."""
        pages, text = self._pages(), f"{MARK}\n{text}"
        if not (name := next(iter(pages), None) or next(filter(self._is_free, STATUS_PAGES), None)):
            return False
        for other in pages.keys() - {name}:
            remove(self._layout.path(other))
        if name not in pages:
            # As one step, or a commit in between would take the exclusion for a stale one.
            with commit_lock(self._layout, _LOCK_TIMEOUT):
                self._exclude([name])
                write_atomic(self._layout.path(name), text, sync=False)
        elif pages[name] != text:
            write_atomic(self._layout.path(name), text, sync=False)
        return True

    def _pages(self) -> dict[str, str]:
        pages = {}
        for name in STATUS_PAGES:
            try:
                text = decode(read_regular(self._layout.path(name), _LIMIT))
            except (FileNotFoundError, UnreadableError, ParseError):
                continue
            # A power cut, or an editor in the middle of a save, leaves ours empty.
            if MARK in text or (not text.strip("\0") and _lines_for(name) in Git(self._layout).read(_EXCLUDE)):
                pages[name] = text
        return pages

    def _is_free(self, name: str) -> bool:
        """No exclusion holds for a file that git tracks, even while that is deleted."""
        if os.path.lexists(self._layout.path(name)):
            return False
        git = Git(self._layout)
        return not (git.exists() and git.run("ls-files", "--", name))

    def _exclusions(self, names: list[str]) -> bytes | None:
        """Git's list with just these pages in it. None if it is right as it is."""
        git = Git(self._layout)
        before = text = git.read(_EXCLUDE)
        for name in STATUS_PAGES:
            if name not in names:
                text = text.replace(_lines_for(name), "")
            elif _lines_for(name) not in text:
                text = _lines_for(name) + text
        return os.fsencode(text) if text != before and git.exists() else None

    def _exclude(self, names: list[str]) -> None:
        """Hold the commit lock: the committer keeps a block in the same file."""
        if (data := self._exclusions(names)) is not None:
            write_atomic(Git(self._layout).path(_EXCLUDE), data)
