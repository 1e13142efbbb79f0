"""The policy, and the tool calls that wait for the operator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hive_harness.base.files import StrPath
from hive_harness.operations import Call, Effect, Who, command_rules, operation
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.agents.approvals import Approval, DeniedCall
    from hive_harness.permissions import PermissionResultJson
    from hive_harness.runtime.gate.suggestions import Suggestions


@operation("approvals", Who.BOTH_BY_POLICY, Effect.READS)
def approval_list(call: Call) -> list[Approval]:
    """The tool calls that wait for an answer, oldest first."""
    return call.hive.approvals.pending()


@operation(None, Who.BOTH_BY_POLICY, Effect.READS)
def denied_calls(call: Call) -> list[DeniedCall]:
    """The tool calls that `on_ask = "deny"` has denied since the list was cleared, oldest first."""
    return call.hive.approvals.denied_calls()


@operation(None, Who.OPERATOR, Effect.WRITES)
def clear_denied_calls(call: Call) -> list[DeniedCall]:
    """Take the denied calls off the list, and their alert with them. Returns them."""
    return call.hive.approvals.clear_denied_calls()


@operation("approve", Who.OPERATOR, Effect.WRITES)
def approve(call: Call, approval_id: str, always: bool = False) -> None:
    """Let a waiting tool call run. `always` allows calls like it too, until the hive or the agent is restarted."""
    call.hive.approvals.decide(approval_id, "always" if always else "allow", "", HUMAN)


@operation("deny", Who.OPERATOR, Effect.WRITES)
def deny(call: Call, approval_id: str, reason: str = "") -> None:
    """Refuse a waiting tool call. The agent is told the reason, and goes on."""
    call.hive.approvals.decide(approval_id, "deny", reason, HUMAN)


@operation("permissions check", Who.OPERATOR, Effect.READS)
def permissions_check(call: Call, agent: str, tool: str, input: Mapping[str, Any]) -> PermissionResultJson:
    """What the gate would decide about a tool call, and by which rule in which file."""
    from hive_harness.providers import ToolCall
    from hive_harness.runtime.gate.policy import policy_of

    policy = policy_of(call.hive.layout, call.hive.roster.named(agent), command_rules)
    result = policy.check(ToolCall(tool.strip().lower(), dict(input)))
    for alert in policy.alerts():
        call.warn(str(alert))
    return result.to_dict()


@operation("permissions suggest", Who.OPERATOR, Effect.READS)
def permissions_suggest(call: Call) -> Suggestions:
    """Rules that would allow the calls that you approved, or that nobody answered. Nothing is changed."""
    from hive_harness.runtime.gate.suggestions import suggest

    return suggest(call.hive, command_rules)


@operation("trust", Who.OPERATOR, Effect.WRITES, http=False)
def trust(call: Call, folder: StrPath = ".") -> list[str]:
    """Let a project's policy files, as they are now, loosen the policy. Returns their paths."""
    from hive_harness.runtime.gate.policy import trust_project

    return trust_project(call.hive.journal, folder)
