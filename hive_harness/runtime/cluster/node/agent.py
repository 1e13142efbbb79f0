"""One agent on a node: its worktree, its provider and its gate, as a runner has them at home."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.base.errors import HiveError
from hive_harness.base.files import list_names, remove
from hive_harness.base.git import GitError
from hive_harness.base.locks import FileLock
from hive_harness.base.processes import ProcessId
from hive_harness.base.sockets import Listener
from hive_harness.providers import Launch, ToolCall, load_provider
from hive_harness.runtime.cluster import commits, tunnel
from hive_harness.runtime.cluster.files import Copies
from hive_harness.runtime.cluster.node.clone import Clone, layout_for, projects_of
from hive_harness.runtime.cluster.node.own_files import OwnFiles
from hive_harness.runtime.cluster.origin import Origin
from hive_harness.runtime.cluster.peer import Peer
from hive_harness.runtime.cluster.provider import NodeHost, ServedProvider
from hive_harness.runtime.folder_state import describe_folder
from hive_harness.runtime.launch import confinement, environment_in, install_hive_command, launch_in, without_tokens
from hive_harness.runtime.process_tree import ProcessTree
from hive_harness.runtime.runner_pool import new_socket, remove_socket, stop_all
from hive_harness.runtime.sandbox import Sandbox
from hive_harness.store.events import Event
from hive_harness.store.layout import AGENTS, branch_of, folder_of
from hive_harness.store.pid_file import PidFile
from hive_harness.work.repository import environment_for
from hive_harness.work.worktrees import Saved, Worktree

if TYPE_CHECKING:
    from hive_harness.permissions import PermissionResult
    from hive_harness.runtime.gate.policy import Policy, SentPolicy

_AGREED = "refs/hive/agreed"
"""Where the agent's branch was at home when this node last knew."""

Tips = dict[str, str]
"""By ref: the agent's branch, and those that hold what it did off that."""
_UNSAVED = "unsaved"
"""A mark beside the agent's pid file: its worktree has files that are in no commit, so it is never removed."""


class NodeSave(NamedTuple):
    saved: Saved
    tips: Tips
    to_keep: list[str]  # Commits with the work that is on none of those branches.


class NodeAgent:
    """The hive calls `prepare` before each turn, and before any other method."""

    _agent: Agent

    def __init__(self, peer: Peer, origin: Origin, agent_id: str) -> None:
        self._peer, self._origin, self._id = peer, origin, agent_id
        self.layout, self._ref = layout_for(origin), f"refs/heads/{branch_of(agent_id)}"
        self._tree, self._home = ProcessTree(), peer.calls("home")
        self._policy: Policy | None = None
        self._refs: Mapping[str, str] = {}
        self._is_in_turn, self._posting = False, threading.Lock()
        self._replace_earlier_process()
        self._clone = Clone(self.layout, origin, agent_id, peer.calls("commits"))
        self._files = OwnFiles(self.layout, agent_id)
        peer.served["commits"] = commits.Source(self._clone.folder)
        install_hive_command(self.layout)
        remove_socket(self.layout, agent_id)
        self._socket = new_socket(self.layout, agent_id)
        self._listener = Listener(self._socket, self._pass_home)
        threading.Thread(target=self._remove_ended_agents, daemon=True).start()

    def _pass_home(self, connection: socket.socket) -> None:
        with contextlib.suppress(HiveError, OSError):
            self._post_mail()  # What the agent wrote earlier arrives earlier.
        tunnel.pass_home(self._peer.calls("socket"), connection)

    def _replace_earlier_process(self) -> None:
        """One that was cut off from the hive may not know yet."""
        pid_file = PidFile.of_runner(self.layout, self._id)
        stop_all([pid_file.live()])
        with FileLock(self.layout.run / "agents.lock"):
            pid_file.announce(ProcessId.own())

    def _remove_ended_agents(self) -> None:
        layout, trash = self.layout, self.layout.home / "trash"
        with contextlib.suppress(HiveError, OSError):
            trash.mkdir(exist_ok=True)
            for key in self._home.ended(list_names(layout.run / AGENTS)):
                own = [layout.worktree(key), projects_of(layout, key), layout.root / folder_of(key)]
                with FileLock(layout.run / "agents.lock"):
                    if not PidFile.of_runner(layout, key).live() and not (layout.agent_run(key) / _UNSAVED).exists():
                        for folder in filter(os.path.exists, [*own, layout.agent_run(key)]):
                            folder.rename(trash / os.urandom(8).hex())
            for name in list_names(trash):
                shutil.rmtree(trash / name, ignore_errors=True)

    def append(self, event: Event) -> None:
        """With `layout`, all that a worktree needs of a journal."""
        if event["kind"] == "worktree_changed":
            self._home.log(event["change"].replace(str(self._agent.cwd), "the project"))

    def _worktree(self) -> Worktree:
        return Worktree(self, self._agent, confinement(self.layout, self._agent))

    def _environment(self, socket_path: str | None = None) -> dict[str, str]:
        inherited = without_tokens(environment_for(self._id), self._origin.token_variables)
        return environment_in(self.layout, self._agent, inherited, socket_path)

    def prepare(
        self, agent: Agent, refs: Mapping[str, str], others: Sequence[str], copies: Copies, has_moved: bool
    ) -> tuple[str, str, Tips]:
        """Gives the working folder and `hive/` as they are here. `others` are commits to have besides the `refs`."""
        self._agent, self._policy = self._clone.place(agent), None
        self._files.store(copies)
        self._clone.fetch(others)
        if has_moved or refs != self._refs:
            self.take_refs(refs)
            self._follow_home(refs[self._ref], has_moved)
        self._worktree().prepare(self._environment(), self._peer.closed.is_set, catch_up=True)
        self._is_in_turn = True
        return str(workdir_of(self.layout, self._agent)), str(self.layout.root), self.tips()

    def take_refs(self, refs: Mapping[str, str]) -> None:
        self._clone.fetch(list(refs.values()))
        self._clone.set_refs(refs, keep=self._ref)
        self._refs = refs

    def _follow_home(self, tip: str, has_moved: bool) -> None:
        """What a broken turn has left here is gone on with, unless the agent or its branch has moved on since."""
        known = commits.refs_of(self._clone.folder, self._ref, _AGREED)
        if has_moved or tip not in known.values():
            self.end_processes()
            self._worktree().retire()
            self._clone.repository.git("update-ref", self._ref, tip)
        if tip != known.get(_AGREED):
            self.agree_on(tip)

    def agree_on(self, tip: str) -> None:
        self._clone.repository.git("update-ref", _AGREED, tip)
        self._refs = {**self._refs, self._ref: tip}

    def tips(self) -> Tips:
        return commits.refs_of(self._clone.folder, self._ref, f"{self._ref}-rescued-*")

    def save(self, subject: str, turn_id: str | None, alone: bool) -> NodeSave:
        worktree = self._worktree()
        try:
            saved = worktree.save(subject, turn_id, alone=alone)
        except HiveError as error:
            saved = Saved([], error)
        mark = self.layout.agent_run(self._id) / _UNSAVED
        mark.touch() if saved.left_out or saved.trouble else remove(mark)
        tips, to_keep = self.tips(), self._clone.side_branches(self._ref)
        with contextlib.suppress(GitError):  # Then the files have only the mark, and the alert.
            if saved.trouble and (snapshot := worktree.snapshot()) and snapshot not in tips.values():
                to_keep.append(snapshot)
        return NodeSave(saved, tips, to_keep)

    def catch_up(self) -> tuple[str | None, Tips]:
        return self._worktree().catch_up(), self.tips()

    def uncommitted(self) -> list[str]:
        return self._worktree().uncommitted()

    def describe_folder(self) -> str:
        return describe_folder(self.layout, self._agent)

    def open_provider(self, prompt: str, session_id: str | None) -> None:
        """Raises FaultError."""
        agent, kind = self._agent, load_provider(self._agent.provider)
        kind.check(launch := launch_in(self.layout, agent, prompt, self._environment(self._socket), self._socket))
        if agent.sandbox:
            Sandbox(self.layout, agent, kind.traits).prove(launch.env)
        provider = kind(launch, NodeHost(self._peer, self._spawn), session_id)
        self._peer.served["provider"] = ServedProvider(self._peer, provider)

    def _spawn(self, argv: Sequence[str], launch: Launch, **streams: Any) -> subprocess.Popen[bytes]:
        if self._peer.closed.is_set():
            raise HiveError("the hive is out of reach")
        return self._tree.spawn(confinement(self.layout, self._agent)(argv, launch.cwd, launch.env), launch, **streams)

    def check(self, call: ToolCall, sent: "SentPolicy") -> "PermissionResult":
        from hive_harness.runtime.gate.policy import policy_of

        policy = self._policy = self._policy or policy_of(self.layout, self._agent, lambda: sent.commands)
        policy.adopt(sent)
        return policy.check(call)

    def finish_turn(self) -> None:
        """Send what is left in the outbox, and the changes to the agent's own files. It may be called again."""
        with self._posting:
            self._is_in_turn = False
            self._files.empty_outbox(self._home.put_in_outbox, is_turn_over=True)
            self._files.hand_over_changes(self._home.take_back)

    def tick(self) -> None:
        self._tree.reap_orphans()
        self._post_mail()

    def _post_mail(self) -> None:
        with self._posting:
            if self._is_in_turn:
                self._files.empty_outbox(self._home.post, is_turn_over=False)

    def end_processes(self) -> None:
        self._tree.end()

    def close(self) -> None:
        self._tree.end()
        self._listener.close()
