"""A node's folder for one hive, and the copies of projects in it.

The folder is laid out like a hive's home, so worktrees, the sandbox and the gate work there unchanged. Each agent has a
repository of its own in `projects/`, with no file checked out. All of them borrow their objects from one in `objects/`.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.files import dump_json, list_names, read_cache, write_atomic
from hive_harness.base.git import GitRunner
from hive_harness.base.locks import FileLock
from hive_harness.runtime.cluster import commits
from hive_harness.runtime.cluster.origin import Origin
from hive_harness.store.layout import Layout
from hive_harness.work.repository import Repository

_TIPS_KEPT, _MOST_PACKS = 200, 50


def layout_for(origin: Origin) -> Layout:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    layout = Layout(
        os.path.realpath(os.path.join(state, "hive-harness", origin.hive)), Layout(origin.home), origin.checkout
    )
    layout.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for folder in (layout.root, layout.run, layout.worktree(""), layout.home / "objects"):
        folder.mkdir(exist_ok=True)
    return layout


def projects_of(layout: Layout, owner: str = "") -> Path:
    return layout.home / "projects" / owner


class Clone:
    def __init__(self, layout: Layout, origin: Origin, owner: str, home: commits.Source) -> None:
        self._origin, self._home = origin, home
        self._cache = layout.home / "objects" / origin.repository
        self._lock = FileLock(self._cache.with_suffix(".lock"))
        self.folder = projects_of(layout, owner) / origin.repository
        self.repository, self._sent = Repository(self.folder), self.folder / "sent-refs.json"
        if not self._cache.exists():
            with self._lock:
                if not self._cache.exists():
                    self._new_repository(self._cache).rename(self._cache)
        if not self.folder.exists():
            new = Repository(self._new_repository(self.folder))
            (new.folder / ".git/objects/info/alternates").write_bytes(os.fsencode(self._cache / ".git/objects"))
            new.git("update-ref", "--no-deref", "HEAD", new.git("commit-tree", "-m", "No files", new.git("mktree")))
            new.folder.rename(self.folder)
        write_atomic(self.folder / ".git/info/exclude", origin.exclude, sync=False)

    def _new_repository(self, folder: Path) -> Path:
        """Beside that folder, to be renamed when it is whole."""
        shutil.rmtree(new := folder.with_suffix(".new"), ignore_errors=True)
        (new / ".git/hooks").mkdir(parents=True)  # A sandbox can only guard what exists.
        GitRunner(new).run("init", "--template=", f"--object-format={self._origin.object_format}")
        if self._origin.shallow:
            (new / ".git/shallow").write_bytes(self._origin.shallow)
        return new

    def place(self, agent: Agent) -> Agent:
        """An agent from `for_node`, with its cwd in here."""
        (cwd := self.folder / agent.cwd).mkdir(parents=True, exist_ok=True)
        return replace(agent, cwd=cwd)

    def fetch(self, wanted: Sequence[str]) -> None:
        if not self._missing(wanted):
            return
        with self._lock:  # Agents that start together get the project once.
            if missing := self._missing(wanted):
                record = self._cache / "tips"
                had = record.read_text().split() if record.exists() else []
                commits.fetch(self._home, self._cache, missing, had, may_unpack=False)
                write_atomic(record, "\n".join([*had, *reversed(missing)][-_TIPS_KEPT:]))
                if len(list_names(self._cache / ".git/objects/pack")) > 2 * _MOST_PACKS:
                    GitRunner(self._cache).run("repack", "-dq", "--geometric=2")  # This kind drops no object.

    def _missing(self, wanted: Sequence[str]) -> list[str]:
        found = commits.present(self.folder, wanted)
        return [name for name in dict.fromkeys(wanted) if name not in found]

    def set_refs(self, refs: Mapping[str, str], keep: str = "") -> None:
        """Make these the hive's only branches and tags, apart from the one to `keep`. The agent's own stay."""
        now = commits.refs_of(self.folder, "refs/heads", "refs/tags")
        gone = [f"delete {ref}\n" for ref in now.keys() - self._made_here(now).keys() - refs.keys() - {keep}]
        moved = [f"update {ref} {tip}\n" for ref, tip in refs.items() if ref != keep and now.get(ref) != tip]
        for lines in filter(None, (gone, moved)):  # Apart, as `a` may make way for `a/b`.
            self.repository.git("update-ref", "--stdin", stdin="".join(lines))
        write_atomic(self._sent, dump_json(list(refs)), sync=False)

    def side_branches(self, branch: str) -> list[str]:
        """The tips of those that the agent has made here, if they have commits which that branch lacks."""
        return list(self._made_here(commits.refs_of(self.folder, f"--no-merged={branch}", "refs/heads")).values())

    def _made_here(self, refs: Mapping[str, str]) -> dict[str, str]:
        sent = set(read_cache(self._sent) or ())
        return {ref: tip for ref, tip in refs.items() if ref not in sent and not ref.startswith("refs/heads/hive/")}
