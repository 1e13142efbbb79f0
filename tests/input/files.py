"""Each kind of file that a user edits: a sample, and what the hive makes of it."""

import os
from collections.abc import Callable
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.permissions.layers import digest_of
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.policy import policy_of

PROJECT_POLICY = '{"permission": {"bash": {"deploy *": "allow"}}}'


class Sample(NamedTuple):
    path: str
    text: str
    meaning: object
    read: Callable
    keys: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    """Values from a fixed set."""


def _agent(team):
    agent = team.hive.roster.find("ada")
    return agent.role, agent.provider, agent.paused, agent.budget and agent.budget[0].amount, agent.instructions.split()


def _settings(team):
    settings = team.hive.settings.current()
    return settings.max_hops, settings.notify, settings.memory_backend, settings.budget and settings.budget[0].amount


def _verdict(command):
    def read(team):
        return (
            policy_of(team.hive.layout, team.hive.roster.find("ada"))
            .check(ToolCall("bash", {"command": command}))
            .state
        )

    return read


def _task(team):
    [task] = team.hive.tasks.all()
    return task["title"], task["status"], task["priority"], task["owner"]


def _approval(team):
    decision = team.hive.approvals.decision(team.approval_id)
    return decision and decision[:2]


def _mail(team):
    team.hive.router.route()
    return [(message.act, message.subject, message.body) for message in team.hive.inboxes.messages("ada")]


def _notes(team):
    return [(hit.line, hit.text.strip()) for hit in team.hive.memory.search("pagination")]


SAMPLES = {
    "identity.md": Sample(
        "agents/ada/identity.md",
        "---\nrole: Zoë's tests\nprovider: external\npaused: true\nbudget:\n  turns: 5\nschedule:\n  every: 2h\n"
        "---\nBe brief.\n",
        ("Zoë's tests", "external", True, 5, ["Be", "brief."]),
        _agent,
        ("provider", "paused", "budget", "turns", "schedule", "every"),
        ("external", "true", "2h"),
    ),
    "hive.toml": Sample(
        "hive.toml",
        'format = 1\nmax_hops = 7\nnotify = "echo Zoë"\n[memory]\nbackend = "builtin"\n[budget]\nturns = 5\n',
        (7, "echo Zoë", "builtin", 5),
        _settings,
        ("format", "max_hops", "notify", "memory", "backend", "budget", "turns"),
        ("builtin",),
    ),
    "permissions.json": Sample(
        "permissions.json",
        '{\n"permission": {\n"bash": {\n"greet Zoë": "deny"\n}\n}\n}\n',
        "deny",
        _verdict("greet Zoë"),
        ("permission", "bash"),
        ("deny",),
    ),
    "a policy in identity.md": Sample(
        "agents/ada/identity.md",
        "---\nprovider: external\npermission:\n  bash:\n    greet Zoë: deny\n---\n",
        "deny",
        _verdict("greet Zoë"),
        ("permission", "bash"),
        ("deny",),
    ),
    "trust.json": Sample(
        "trust.json",
        f'{{\n"files": {{\n"PROJECT/.hive/permissions.json": "sha256:{digest_of(PROJECT_POLICY)}"\n}}\n}}\n',
        "allow",
        _verdict("deploy now"),
        ("files",),
        (f"sha256:{digest_of(PROJECT_POLICY)}",),
    ),
    "state.json": Sample(
        "state.json", '{\n"app:owner": "Zoë"\n}\n', {"app:owner": "Zoë"}, lambda team: team.hive.state.values()
    ),
    "a task": Sample(
        "tasks/t1.md",
        "---\ntitle: Ask Zoë\nstatus: done\npriority: high\nowner: ada\n---\nNotes.\n",
        ("Ask Zoë", "done", "high", "ada"),
        _task,
        ("title", "status", "priority", "owner"),
        ("done", "high", "ada"),
    ),
    "an approval": Sample(
        "approvals/APPROVAL.json",
        '{\n"decision": "deny",\n"reason": "Ask Zoë"\n}\n',
        ("deny", "Ask Zoë"),
        _approval,
        ("decision",),
        ("deny",),
    ),
    "outbox mail": Sample(
        "human/outbox/mail.json",
        '{\n"to": "ada",\n"act": "query",\n"subject": "Names",\n"body": "Ask Zoë"\n}\n',
        [("query", "Names", "Ask Zoë")],
        _mail,
        ("to", "act", "subject", "body"),
        ("ada", "query"),
    ),
    "board.md": Sample(
        "board.md", "# Board\n- Ask Zoë\n", ["#", "Board", "-", "Ask", "Zoë"], lambda t: t.hive.board.read().split()
    ),
    "memory.md": Sample(
        "agents/ada/memory.md", "# Memory\n\nZoë fixed pagination.\n", [(3, "Zoë fixed pagination.")], _notes
    ),
}


def prepare(team):
    team.add("ada")
    team.approval_id = team.hive.approvals.ask("ada", "bash: ls", {"tool": "bash", "input": {}})
    (team.cwd / ".hive").mkdir()
    (team.cwd / ".hive/permissions.json").write_text(PROJECT_POLICY)


def save(team, sample, text, encode=str.encode):
    """Gives what the hive makes of the file, and all that it then has to say."""
    path = team.root / sample.path.replace("APPROVAL", team.approval_id)
    path.write_bytes(encode(text.replace("PROJECT", str(team.cwd))))
    os.utime(path, (1, 1))  # Not half-written.
    try:
        meaning, said = sample.read(team), []
    except HiveError as error:
        meaning, said = None, [str(error)]
    said += [f"{alert.text} {alert.fix}" for alert in team.alerts() if alert.kind != "approval"]
    return meaning, "\n".join([*said, *(message.body for message in team.hive.inboxes.messages("human"))])
