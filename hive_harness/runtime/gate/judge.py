"""Every tool call of a gated agent ends here, as allowed or denied. What the policy asks about goes to the operator."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hive_harness.agents.approvals import ALWAYS, DENY, NO_ANSWER, TIMEOUT, Decision
from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.audit.records import describe_call
from hive_harness.base.files import dump_json, read_cache, write_atomic
from hive_harness.base.secrets import Masker
from hive_harness.base.text import clip, one_line, well_formed
from hive_harness.parts import Parts
from hive_harness.providers import ToolCall, Verdict
from hive_harness.runtime.waiting import changes, slot_released
from hive_harness.store.layout import APPROVALS, HARNESS

if TYPE_CHECKING:
    from hive_harness.permissions import PermissionResult
    from hive_harness.runtime.cluster.agent import RemoteAgent
    from hive_harness.runtime.gate.builtin_rules import CommandRules
    from hive_harness.runtime.gate.policy import Policy

_SHOWN_LENGTH = 100_000
_NOBODY_THERE = (
    "nobody is there to approve this, so it was not run: {why}. Do not retry it, wait for it or work around the rule. "
    "It is listed for the operator. Go on with what you can do without it, and say in your answer what is left to do"
)


class Gate:
    def __init__(self, hive: Parts, agent_id: str, commands: "Callable[[], CommandRules]") -> None:
        self._hive, self._id, self._commands = hive, agent_id, commands
        self._agent: Agent | None = None
        self._policy: Policy | None = None
        self._remote: RemoteAgent | None = None
        self._mask = Masker()
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def open_for(self, agent: Agent, mask: Masker, remote: "RemoteAgent | None" = None) -> None:
        """The calls of an agent on a node are judged there, where their paths are."""
        with self._lock:
            self._remote = remote
            last = self._agent
            if not last or (last.cwd, last.worktree, last.env) != (agent.cwd, agent.worktree, agent.env):
                self._policy = None
            self._agent, self._mask, self._closed = agent, mask, threading.Event()

    def close(self) -> None:
        """Deny what waits, and all that comes."""
        self._closed.set()

    def judge(self, call: ToolCall) -> Verdict:
        try:
            return self._judge(call, self._closed)
        except Exception as error:  # noqa: BLE001 - Whatever goes wrong, the call must not run.
            return Verdict(False, f"the permission check failed: {type(error).__name__}: {error}")

    def _judge(self, call: ToolCall, closed: threading.Event) -> Verdict:
        agent = self._agent
        if not agent or closed.is_set():
            return Verdict(False, "the turn is ending")
        result = self._check(agent, call)
        if result.state != "ask":
            return Verdict(result.state == "allow", result.reason)
        if agent.settings.on_ask == "deny":
            self._hive.approvals.deny_at_once(self._id, *self._request(agent, call, result))
            return Verdict(False, _NOBODY_THERE.format(why=result.reason))
        decision = self._ask(agent, call, result, closed)
        if decision.word == DENY:
            who = "the operator denied this" if decision.actor != HARNESS else "this needed the operator's approval"
            return Verdict(False, f"{who}: {decision.reason}" if decision.reason else who)
        # The answer may have taken hours, in which the policy may have come to forbid the call.
        if (now := self._check(agent, call)).state == "deny":
            return Verdict(False, now.reason)
        if decision.word == ALWAYS:
            self._grant(result)
        return Verdict(True, "approved by the operator")

    def _check(self, agent: Agent, call: ToolCall) -> "PermissionResult":
        from hive_harness.runtime.gate.policy import policy_of  # The runner of a plain program never needs it.

        with self._lock:
            self._policy = self._policy or policy_of(self._hive.layout, agent, self._commands)
            return self._remote.check(call, self._policy.to_send()) if self._remote else self._policy.check(call)

    def _grant(self, result: "PermissionResult") -> None:
        path = self._hive.layout.grants(self._id)
        with self._lock:
            write_atomic(path, dump_json([*(read_cache(path) or []), *map(list, result.grants)]), sync=False)
            self._policy = None

    def _request(self, agent: Agent, call: ToolCall, result: "PermissionResult") -> tuple[str, dict[str, Any]]:
        """The subject and the details of an approval."""
        cwd = call.cwd or (self._remote.workdir if self._remote else str(workdir_of(self._hive.layout, agent)))
        details: dict[str, Any] = {"tool": call.tool, "input": call.input, "cwd": cwd, "subagent": call.subagent}
        details |= {"why": result.reason, "always_grants": result.grants}
        details |= {"node": self._remote.node.name, "workdir": self._remote.workdir} if self._remote else {}
        return one_line(self._mask(describe_call(call))), self._shown(details)

    def _ask(self, agent: Agent, call: ToolCall, result: "PermissionResult", closed: threading.Event) -> Decision:
        approvals, timeout = self._hive.approvals, agent.settings.approval_timeout
        approval_id = approvals.ask(self._id, *self._request(agent, call, result))
        with slot_released(self._hive, self._id, approval_id, "your approval", closed.is_set):
            deadline = time.monotonic() + timeout
            for _ in changes(self._hive, APPROVALS):
                with self._hive.journal.locked():
                    if decision := approvals.decision(approval_id):
                        return decision
                    if closed.is_set():
                        approvals.decide(approval_id, DENY, "the turn ended", HARNESS)
                    elif time.monotonic() >= deadline:
                        approvals.decide(approval_id, DENY, f"{NO_ANSWER} {timeout:g} s", HARNESS, unanswered=TIMEOUT)
        raise AssertionError("changes() has no end")

    def _shown(self, details: dict[str, Any]) -> Any:
        """As an approval's file may hold them: that is committed."""
        whole = map_texts(details, lambda text: self._mask(well_formed(text)))
        shown = map_texts(whole, lambda text: clip(text, _SHOWN_LENGTH))
        return shown if shown == whole else shown | {"truncated": True}


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {well_formed(str(key)): map_texts(entry, change) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(entry, change) for entry in value]
    return change(value) if isinstance(value, str) else value
