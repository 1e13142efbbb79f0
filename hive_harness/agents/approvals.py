"""Tool calls that need the operator: one file each, answered by a command or by editing the file."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, hint
from hive_harness.base.files import dump_json, read_cache, read_text, remove, write_atomic
from hive_harness.base.text import one_line, well_formed
from hive_harness.store.alerts import Alert
from hive_harness.store.events import ApprovalAsked, ApprovalDecided, Event
from hive_harness.store.journal import Journal
from hive_harness.store.layout import APPROVALS, HARNESS, HUMAN

ALLOW, ALWAYS, DENY = "allow", "always", "deny"
ON_ASK, TIMEOUT = "on_ask", "timeout"
"""Why the harness denied a call that nobody had answered."""
NO_ANSWER = "no answer came within"
_WORDS = {
    **dict.fromkeys([ALLOW, "allowed", "approve", "approved", "yes", "true"], ALLOW),
    **dict.fromkeys([DENY, "denied", "reject", "rejected", "no", "false"], DENY),
    ALWAYS: ALWAYS,
}
_OUTCOMES = {ALLOW: "allowed", ALWAYS: "allowed from now on", DENY: "denied"}
_HOW = f'Set "decision" to "{ALLOW}", "{ALWAYS}" or "{DENY}", and save. The agent is told the "reason".'


class Approval(TypedDict):
    """A tool call that waits, as its file has it. A person may have edited that."""

    id: str
    agent: str
    subject: str
    tool: str | None
    input: Any
    cwd: NotRequired[str]
    node: NotRequired[str]  # Of the cluster, if the call would run there.
    workdir: NotRequired[str]  # The agent's working folder on that node.
    subagent: NotRequired[str | None]
    why: NotRequired[str]
    always_grants: NotRequired[list[Any]]
    truncated: NotRequired[bool]  # Set if the middle of a text was left out, as it was too long to keep.
    decision: NotRequired[str | None]
    reason: NotRequired[str]
    error: NotRequired[str]  # Why the file cannot be read.


class DeniedCall(TypedDict):
    """A call that `on_ask` denied. Equal calls of one agent are listed once, as the last of them."""

    id: str
    agent: str
    subject: str
    tool: str | None
    input: Any
    cwd: str | None
    why: str | None
    ts: int
    times: int


class PastCall(NamedTuple):
    id: str
    agent: str
    subject: str
    decision: str
    actor: str
    unanswered: str | None
    """ON_ASK or TIMEOUT."""
    ts: int
    details: dict[str, Any]
    """What its file holds. Empty if that cannot be read."""


class _Decided(ApprovalDecided):
    unanswered: NotRequired[str | None]


class Decision(NamedTuple):
    word: str
    reason: str
    actor: str


class ApprovalsView:
    schema = """
        CREATE TABLE approvals (
            id TEXT PRIMARY KEY, agent, subject, decision, reason, actor, unanswered, file, seq, ts
        );
        CREATE INDEX approvals_open ON approvals (agent) WHERE decision IS NULL;
        CREATE INDEX approvals_unanswered ON approvals (unanswered, seq) WHERE unanswered IS NOT NULL;
    """

    def apply(self, index: sqlite3.Connection, event: Event) -> None:
        if event["kind"] == "approval_asked":
            values = event["id"], event["agent"], event["subject"]
            index.execute("REPLACE INTO approvals (id, agent, subject) VALUES (?, ?, ?)", values)
        elif event["kind"] == "approval_decided":
            reason, actor, file = event.get("reason", ""), event["actor"], event.get("files", [""])[-1:]
            # The first release logged a time-out only in words.
            in_words = TIMEOUT if actor == HARNESS and str(reason).startswith(NO_ANSWER) else None
            unanswered = cast(_Decided, event).get("unanswered", in_words)
            answer = event["decision"], reason, actor, unanswered, "".join(file), event["seq"], event["ts"]
            columns = "decision = ?, reason = ?, actor = ?, unanswered = ?, file = ?, seq = ?, ts = ?"
            index.execute(f"UPDATE approvals SET {columns} WHERE id = ?", (*answer, event["id"]))


def _file_of(approval_id: str) -> str:
    return f"{APPROVALS}/{approval_id}.json"


class Approvals:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._layout = journal, journal.layout
        self._cleared = self._layout.run / "denied-calls-cleared.json"

    def ask(self, agent_id: str, subject: str, details: Mapping[str, Any]) -> str:
        """`details` holds `tool`, `input` and whatever else helps to decide. Gives the approval's id."""
        with self._journal.change() as change:
            approval_id = f"{agent_id}-{self._journal.seq + 1}"
            content = {"decision": None, "reason": "", "how": _HOW, "id": approval_id, "agent": agent_id, **details}
            path = _file_of(approval_id)
            change.append(
                ApprovalAsked(
                    kind="approval_asked", actor=agent_id, agent=agent_id, id=approval_id, subject=subject, files=[path]
                ),
                {path: dump_json(content)},
            )
        return approval_id

    def deny_at_once(self, agent_id: str, subject: str, details: Mapping[str, Any]) -> None:
        """Log a call as asked and denied. Under one lock, so that nobody is told of it as one that waits."""
        with self._journal.action():
            self.decide(self.ask(agent_id, subject, details), DENY, 'on_ask is "deny"', HARNESS, unanswered=ON_ASK)

    def denied_calls(self) -> list[DeniedCall]:
        """Those that `on_ask` has denied since the list was cleared, oldest first."""
        found: dict[bytes, DeniedCall] = {}
        for call in self._past("unanswered = ? AND seq > ?", ON_ASK, self._cleared_at()):
            tool, fields, cwd, why = map(call.details.get, ("tool", "input", "cwd", "why"))
            earlier = found.pop(key := dump_json([call.agent, call.subject, cwd, why]), None)
            times = earlier["times"] + 1 if earlier else 1
            found[key] = DeniedCall(
                id=call.id,
                agent=call.agent,
                subject=call.subject,
                tool=tool,
                input=fields,
                cwd=cwd,
                why=why,
                ts=call.ts,
                times=times,
            )
        return list(found.values())

    def clear_denied_calls(self) -> list[DeniedCall]:
        """Gives them for the last time. The log and their files keep them."""
        with self._journal.locked():
            calls = self.denied_calls()
            write_atomic(self._cleared, dump_json(self._journal.seq), sync=False)
        return calls

    def decided(self) -> list[PastCall]:
        """Oldest first."""
        return list(self._past("decision IS NOT NULL"))

    def decided_for(self, agent_ids: Sequence[str], after: int) -> list[PastCall]:
        """Those of these agents, since the event `after`."""
        return list(self._past("seq > ? AND agent IN (SELECT value FROM json_each(?))", after, json.dumps(agent_ids)))

    def pending(self) -> list[Approval]:
        """Oldest first. One whose file is broken is listed with `error`."""
        found = []
        for approval_id, agent_id, subject in self._open():
            try:
                content = self._read(approval_id)
            except FileError as error:
                content = {"tool": None, "input": None, "error": str(error)}
            content.pop("how", None)
            found.append(cast(Approval, content | {"id": approval_id, "agent": agent_id, "subject": subject}))
        return found

    def decision(self, approval_id: str) -> Decision | None:
        """The answer, once there is one. An answer written into the file is logged here."""
        with self._journal.locked():
            if not self._logged(approval_id):
                try:
                    content = self._read(approval_id)
                except FileError:
                    return None
                if word := _word(content):
                    self.decide(approval_id, word, str(content.get("reason") or ""), HUMAN, inferred=True)
            return self._logged(approval_id)

    def decide(
        self,
        approval_id: str,
        word: str,
        reason: str,
        actor: str,
        *,
        inferred: bool = False,
        unanswered: str | None = None,
    ) -> None:
        with self._journal.action():
            rows = self._journal.query("SELECT agent, subject FROM approvals WHERE id = ?", approval_id)
            if not rows:
                raise HiveError(f"there is no approval {approval_id!r:.80}", fix="`hive approvals` lists the ids")
            if earlier := self._logged(approval_id):
                why = f" ({earlier.reason})" if earlier.reason else ""
                raise HiveError(f"{approval_id} was {_OUTCOMES[earlier.word]} already, by {earlier.actor}{why}")
            path = _file_of(approval_id)
            with self._journal.change() as change:
                kept_at = change.shards.place(f"{APPROVALS}/.decided", os.path.basename(path))
                reason = change.secrets.hide(well_formed(reason), f"the answer to {approval_id}", kept_at)[:2000]
                data = dump_json(
                    {**self._content_to_keep(approval_id), "decision": word, "reason": reason, "decided_by": actor}
                )
                change.append(
                    _Decided(
                        kind="approval_decided",
                        actor=actor,
                        id=approval_id,
                        agent=rows[0]["agent"],
                        subject=rows[0]["subject"],
                        decision=word,
                        reason=reason,
                        outcome=_OUTCOMES[word],
                        files=[path, kept_at],
                        attribution="inferred" if inferred else None,
                        unanswered=unanswered,
                    ),
                    {kept_at: data},
                )
            remove(self._layout.path(path))

    def withdraw(self, agent_id: str, reason: str) -> None:
        """Deny all that an agent still waits for."""
        with self._journal.locked():
            for approval_id, owner, _ in self._open():
                if owner == agent_id:
                    self.decide(approval_id, DENY, reason, HARNESS)

    def alerts(self) -> list[Alert]:
        alerts = []
        for approval in self.pending():
            fix = f"hive approve {approval['id']} (or hive deny {approval['id']})"
            file = self._layout.path(_file_of(approval["id"]))
            text = f"{approval['agent']} wants to run {one_line(approval['subject'])}"
            alerts.append(alert := Alert("approval", text, fix, approval["agent"], approval=approval["id"], file=file))
            if "error" in approval:
                alerts.append(
                    alert._replace(kind="approval_file", text=approval["error"], fix=f"fix the file, or {fix}")
                )
        sql = "SELECT 1 FROM approvals WHERE unanswered = ? AND seq > ? LIMIT 1"
        if self._journal.query(sql, ON_ASK, self._cleared_at()):
            # It has no count: a text that changed with each call would be a new alert, and run `notify` each time.
            text = 'calls that needed approval were denied at once, as on_ask is "deny"'
            alerts.append(Alert("denied", text, "hive approvals (and then: hive approvals --clear)"))
        return alerts

    needs = alerts  # Its released name.

    def _cleared_at(self) -> int:
        seq = read_cache(self._cleared)
        return seq if isinstance(seq, int) and seq <= self._journal.seq else 0

    def _past(self, condition: str, *values: object) -> Iterator[PastCall]:
        columns = "id, agent, subject, decision, actor, unanswered, ts, file"
        for row in self._journal.query(f"SELECT {columns} FROM approvals WHERE {condition} ORDER BY seq", *values):
            details = None
            with contextlib.suppress(FileError, FileNotFoundError):  # `hive verify` tells of those.
                details = jsonc.read_file(self._layout.path(row["file"]))
            yield PastCall._make([*row[:-1], details if isinstance(details, dict) else {}])

    def _open(self) -> list[sqlite3.Row]:
        rows = self._journal.query("SELECT id, agent, subject FROM approvals WHERE decision IS NULL")
        return sorted(rows, key=lambda row: int(row[0].rpartition("-")[2]))

    def _logged(self, approval_id: str) -> Decision | None:
        sql = "SELECT decision, reason, actor FROM approvals WHERE id = ? AND decision IS NOT NULL"
        return next((Decision(*row) for row in self._journal.query(sql, approval_id)), None)

    def _read(self, approval_id: str) -> dict[str, Any]:
        """Raises FileError."""
        path = self._layout.path(_file_of(approval_id))
        try:
            content, text = jsonc.read_file(path), read_text(path)
        except FileNotFoundError:
            raise FileError(path, "the file is missing") from None
        if not isinstance(content, dict):
            raise FileError(path, "the file must hold one object")
        return _checked(content, path, text)

    def _content_to_keep(self, approval_id: str) -> dict[str, Any]:
        """What the file holds, for the record: even text that does not parse is kept."""
        try:
            return {key: value for key, value in self._read(approval_id).items() if key != "how"}
        except FileError as error:
            try:
                return {"id": approval_id, "text": read_text(error.path)}
            except (FileError, FileNotFoundError):
                return {"id": approval_id}


def _checked(written: Mapping[str, Any], path: str, text: str) -> dict[str, Any]:
    """With its keys in lower case. Raises FileError."""

    def line_of(key: str) -> int:
        return text.count("\n", 0, max(text.lower().find(key), 0)) + 1

    content: dict[str, Any] = {}
    for spelling, value in written.items():
        key = spelling.strip().lower()
        if isinstance(value, str) and key == "decision":
            value = value.strip()
        if content.get(key) in (None, ""):
            content[key] = value
        elif value not in (None, "", content[key]):
            raise FileError(path, f"`{key:.40}` is given twice, with different values", line_of(key), fix="keep one")
    if content.get("decision") in (None, ""):
        for key in content.keys() - {"decision"}:
            if close := hint(key, ["decision"], cutoff=0.75):
                raise FileError(path, f"`{key:.40}` decides nothing", line_of(key), fix=close)
    elif not _word(content):
        raise FileError(path, f'"decision" must be "{ALLOW}", "{ALWAYS}" or "{DENY}"', line_of("decision"))
    return content


def _word(content: Mapping[str, Any]) -> str | None:
    return _WORDS.get(str(content.get("decision")).strip().lower())
