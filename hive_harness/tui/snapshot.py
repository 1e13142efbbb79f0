"""How the hive stands at one moment. Nothing here routes, logs or commits, so none of it uses `Hive.call`."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from hive_harness.agents.definition import Agent
from hive_harness.agents.transcript import read_transcript
from hive_harness.base.errors import HiveError
from hive_harness.base.jsonc import Json
from hive_harness.base.processes import ProcessId
from hive_harness.hive import Hive
from hive_harness.runtime.status import agent_status, alerts_of
from hive_harness.store.alerts import Alert
from hive_harness.store.journal import now_ms
from hive_harness.store.layout import HUMAN, Layout
from hive_harness.tui.background import attempt

T = TypeVar("T")


class AgentState(NamedTuple):
    id: str
    status: str
    role: str
    unread: int
    doing: str
    spent: Json | None
    runner: ProcessId | None
    is_paused: bool
    in_turn: bool
    has_conversation: bool
    is_backing_off: bool
    latest: str = ""
    """The last line of its transcript, while it works."""


class Snapshot(NamedTuple):
    supervisor: ProcessId | None = None
    alerts: tuple[Alert, ...] = ()
    agents: tuple[AgentState, ...] = ()
    unread: tuple[str, ...] = ()
    spent: Json | None = None
    edition: int = 0
    """Rises each time that the hive is read, but not when only transcripts are."""

    def agent(self, agent_id: str) -> AgentState | None:
        return next((agent for agent in self.agents if agent.id == agent_id), None)

    @property
    def processes(self) -> list[ProcessId]:
        return list(filter(None, [self.supervisor, *(agent.runner for agent in self.agents)]))


def take(hive: Hive, edition: int) -> Snapshot:
    """A part that cannot be read becomes an entry of *needs you*, and the rest still shows."""
    findings: dict[str, Alert] = {}

    def part(what: str, read: Callable[[], T]) -> T | None:
        if not isinstance(result := attempt(read), HiveError):
            return result
        findings.setdefault(str(result), Alert("unreadable", f"{what} cannot be read: {result}", "hive doctor"))
        return None

    if (alerts := part("what needs you", lambda: alerts_of(hive))) is None:
        # Agents are waiting for these, whatever else is broken.
        alerts = [*(part("approvals", hive.approvals.alerts) or []), *(part("stuck mail", hive.stuck.alerts) or [])]
    report: Json = dict(part("the spending", hive.spending.report) or {})

    def state_of(agent: Agent) -> AgentState | None:
        return part(agent.id, lambda: _state_of(hive, agent, report.get("agents", {}).get(agent.id)))

    agents = [state_of(agent) for agent in part("the agents", hive.roster.all) or [] if not agent.archived]
    unread = part("your inbox", lambda: hive.inboxes.unread(HUMAN)) or []
    supervisor = part("the supervisor's record", hive.supervisor)
    spent = {key: report[key] for key in ("usd", "tokens", "unpriced_tokens")} if report else None
    return Snapshot(
        supervisor, (*findings.values(), *alerts), tuple(filter(None, agents)), tuple(unread), spent, edition
    )


def _state_of(hive: Hive, agent: Agent, spent: Json | None) -> AgentState:
    # One hold of the lock for each agent, so that mail can pass in between.
    with hive.journal.locked():
        status, state = agent_status(hive, agent), hive.activity.of(agent.id)
        awaited = [_whom(hive, key) for key in state.turn.awaited] if state.turn and status["pid"] else []
    doing = str(status["doing"] or "")
    if awaited:
        doing = f"for {', '.join(dict.fromkeys(awaited))}: {doing}"
    elif status["status"] == "failed":
        doing = agent.error.text if agent.error else state.fault.text if state.fault else ""
    return AgentState(
        agent.id,
        status["status"],
        agent.role,
        status["unread"],
        doing,
        spent,
        runner=ProcessId.of(status["pid"]) if status["pid"] else None,
        is_paused=agent.paused,
        in_turn=bool(state.turn),
        has_conversation=bool(state.session),
        is_backing_off=status["status"] == "waiting" and not awaited and state.not_before > now_ms(),
    )


def _whom(hive: Hive, awaited: str) -> str:
    owners = [job.owner for job in hive.ledger.debts(awaited)]
    return ", ".join("you" if owner == HUMAN else owner for owner in owners) or "your approval"


def with_latest(snapshot: Snapshot, layout: Layout) -> Snapshot:
    """Takes no lock: an agent that prints fast must not slow the hive through us."""

    def latest(agent: AgentState) -> str:
        tail = attempt(lambda: read_transcript(layout, agent.id, 4096)) if agent.status == "working" else []
        if isinstance(tail, HiveError) or not (last := next((said for said in reversed(tail) if said.text), None)):
            return ""
        return "" if last.kind in ("mail", "turn") else last.text

    return snapshot._replace(agents=tuple(agent._replace(latest=latest(agent)) for agent in snapshot.agents))
