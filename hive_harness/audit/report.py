"""The morning report: what each agent did, changed, was refused and spent in a span of time."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field

from hive_harness.audit.commits import SHORT, Projects
from hive_harness.audit.history import COMMIT, EDIT
from hive_harness.audit.records import read_record
from hive_harness.base.jsonc import Json
from hive_harness.base.text import one_line
from hive_harness.mail.ledger import Ledger
from hive_harness.store.layout import HARNESS, Layout

_CHANGES = (
    *("agent_added", "agent_changed", "state_changed", "memory_added", "board_added", "library_changed", "trusted"),
    *("restored", "imported"),
)


@dataclass
class Account:
    """One agent's part. An item has `text`, and a `ref` to trace or to show."""

    turns: dict[str, int] = field(default_factory=dict)
    """By outcome."""
    sent: int = 0
    tool_calls: int = 0
    usd: float | None = 0
    tokens: int = 0
    unpriced_tokens: int = 0
    did: list[Json] = field(default_factory=list)
    changed: list[Json] = field(default_factory=list)
    refused: list[Json] = field(default_factory=list)
    trouble: list[Json] = field(default_factory=list)


def _item(text: str, ref: str | None) -> Json:
    return {"text": one_line(text, 300), "ref": ref}


def _spent(accounts: list[Account]) -> Json:
    """An unknown price is never a zero."""
    usd, unpriced = sum(one.usd or 0 for one in accounts), max(sum(one.unpriced_tokens for one in accounts), 0)
    tokens = sum(one.tokens for one in accounts)
    return {"usd": round(usd, 6) if usd or not unpriced else None, "tokens": tokens, "unpriced_tokens": unpriced}


class Report:
    def __init__(self, layout: Layout, ledger: Ledger, projects: Projects) -> None:
        self._layout, self._ledger, self._projects = layout, ledger, projects
        self._accounts: dict[str, Account] = defaultdict(Account)

    def of(self, entries: list[Json], only: str | None) -> Json:
        """`entries` is a timeline."""
        for entry in entries:
            self._add(entry)
        accounts = {key: one for key, one in sorted(self._accounts.items()) if only in (None, key) and one != Account()}
        if not only:
            accounts.pop(HARNESS, None)
        turns = sum(sum(one.turns.values()) for one in accounts.values())
        agents = {key: asdict(one) | _spent([one]) for key, one in accounts.items()}
        return {"turns": turns, **_spent(list(accounts.values())), "agents": agents}

    def _add(self, entry: Json) -> None:
        kind, own = entry["kind"], self._accounts[entry["actor"]]
        commit = entry["commit"] and entry["commit"][:SHORT]
        if kind == "message" and "origin" not in entry:
            self._add_mail(entry)
        elif kind == "turn_ended":
            self._add_turn(entry, own)
        elif kind == "usage":
            own.usd = (own.usd or 0) + entry.get("usd", 0)
            own.tokens += entry.get("input_tokens", 0) + entry.get("output_tokens", 0)
            own.unpriced_tokens += entry.get("unpriced", 0)
        elif kind == "task_added" or (kind == "task_changed" and entry.get("change") in ("is done", "is blocked")):
            own.did.append(_item(entry["summary"], entry["task"]))
        elif kind == "merged":
            own.changed.append(_item(entry["summary"], entry["project_commit"][:SHORT]))
        elif kind in (EDIT, COMMIT, *_CHANGES):
            own.changed.append(_item(entry["summary"].removeprefix(f"{entry['actor']}: "), commit))
        else:
            self._add_setback(entry)

    def _add_setback(self, entry: Json) -> None:
        kind, account = entry["kind"], self._accounts[entry.get("agent") or entry["actor"]]
        if kind in ("held", "merge_rejected"):
            account.refused.append(_item(entry["summary"], entry.get("id") or entry.get("turn")))
        elif kind in ("set_aside", "agent_failed", "process_ended"):
            account.trouble.append(_item(entry["summary"], entry.get("id")))

    def _add_mail(self, entry: Json) -> None:
        self._accounts[entry["from"]].sent += 1
        if owner := entry.get("closes"):
            job = self._ledger.entry(entry.get("in_reply_to"))
            asked, is_refusal = f"{job.subject} → " if job else "", entry["act"] == "refuse"
            answer = _item(f"{asked}{'refused: ' * is_refusal}{entry['subject']}", entry["id"])
            (self._accounts[owner].trouble if is_refusal else self._accounts[owner].did).append(answer)
        elif "refused_file" in entry:
            for owner in entry.get("delivered", ()):
                self._accounts[owner].refused.append(_item(entry["subject"], entry["id"]))

    def _add_turn(self, entry: Json, account: Account) -> None:
        outcome = entry.get("outcome", "unknown")
        account.turns[outcome] = account.turns.get(outcome, 0) + 1
        record = read_record(self._layout, next(iter(entry.get("files", ())), None))
        account.tool_calls += len(record.calls)
        denied = [call for call in record.calls if not call.allowed]
        account.refused += [
            _item(f"{one_line(call.description, 120)} ({call.reason})", entry["turn"]) for call in denied
        ]
        for commit in self._projects.made_in(entry, record.cwd):
            account.changed.append(_item(f"commit: {commit.subject}", commit.id[:SHORT]))
        if outcome != "done":
            text = f"a turn ended as {outcome}: {entry['subject']} ({entry.get('text', '')})"
            account.trouble.append(_item(text, entry["turn"]))
        elif record.trouble:
            account.trouble.append(
                _item(f"{'' if record.calls else 'its tool calls are unknown: '}{record.trouble}", entry["turn"])
            )
