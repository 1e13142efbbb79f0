"""What must hold of a hive that is down, whatever it has been through. Read from the files, not from its index."""

import json
from collections import Counter

from hive_harness.base.locks import FileLock
from tests.team import eventually


def check_hive(team, receipts):
    """`receipts` has the (recipient, body) of all mail that was acknowledged. No two messages have the same."""
    mail, events = mail_of(team), events_of(team)
    check_delivery(mail, events, receipts)
    check_answers(mail)
    check_log(events)
    check_nothing_is_left(team)
    team.git("fsck", "--strict", "--no-dangling", "--no-progress")
    assert team.git("status", "--porcelain") == ""
    team.run("verify")


def mail_of(team):
    """(owner, message) for each file in or below an inbox."""
    inboxes = [team.root / "human/inbox", *team.root.glob("agents/*/inbox")]
    return [(inbox.parent.name, json.loads(path.read_text())) for inbox in inboxes for path in inbox.rglob("*.json")]


def events_of(team):
    files = [*sorted(team.root.glob("log/*.jsonl")), team.root / "log.jsonl"]
    return [json.loads(line) for path in files for line in path.read_text().splitlines()]


def check_delivery(mail, events, receipts):
    bodies = Counter((owner, message["body"]) for owner, message in mail if not message["in_reply_to"])
    assert [receipt for receipt in receipts if receipt not in bodies] == [], "mail is lost"
    assert [key for key, count in bodies.items() if count > 1] == [], "mail is doubled"
    logged = [(owner, event["id"]) for event in events if event["kind"] == "message" for owner in event["delivered"]]
    assert sorted(logged) == sorted((owner, message["id"]) for owner, message in mail), "the log and inboxes differ"


def check_answers(mail):
    """Agents answer with the number that the request starts with."""
    asked = [(m["id"], m["from"], owner, "done", m["body"].split()[0]) for owner, m in mail if m["act"] == "request"]
    answered = [
        (m["in_reply_to"], owner, m["from"], m["act"], m["body"].split(" ")[0])
        for owner, m in mail
        if m["act"] in ("done", "refuse")
    ]
    assert Counter(asked) - Counter(answered) == {}, "a request has no answer"
    assert Counter(answered) - Counter(asked) == {}, "a request has two answers, or a wrong one"


def check_log(events):
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), "the log has a gap"


def check_nothing_is_left(team):
    eventually(lambda: not team.processes())
    for path in [*team.home.glob("run/**/*.lock"), *team.home.glob("palace/**/*.lock")]:
        with FileLock(path, 0):
            pass
    patterns = [".git/**/*.lock", ".staged/*", "agents/*/outbox/.claimed/*", "**/*.hive-tmp"]
    assert (left := [path for pattern in patterns for path in team.root.glob(pattern)]) == [], left


def figures(team):
    events = events_of(team)
    messages = [event for event in events if event["kind"] == "message"]
    turns = [event for event in events if event["kind"] == "turn_ended"]
    return {
        "messages": len(messages),
        "requests": sum(event["act"] == "request" for event in messages),
        "turns": len(turns),
        "turns cut short": sum(event["outcome"] != "done" for event in turns),
        "events": len(events),
        "commits": int(team.git("rev-list", "--count", "main")),
    }
