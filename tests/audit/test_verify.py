import json
import shutil
import signal

import pytest

from hive_harness.mail.turns import Ending
from hive_harness.store import log
from tests.audit.conftest import commit_all, copy_of, head
from tests.team import Team, eventually


def check(team, **options):
    return team.hive.verify(**options)


def passes(team):
    result = check(team)
    assert result["faults"] == []
    return [note["text"] for note in result["notes"]]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("used")) as team:
        use(team, team.hive)
    return team


@pytest.fixture
def used(prepared, tmp_path):
    """With one handled message, one unread, a decided approval and a turn's record."""
    with copy_of(prepared, tmp_path) as team:
        team.unread = prepared.unread
        yield team


def use(team, hive):
    team.add("ada")
    team.add("bob")
    handled = hive.send("ada", "First", act="inform")
    hive.turns.begin("ada", [handled], "")
    record = team.root / hive.activity.of("ada").turn.record
    record.parent.mkdir(parents=True)
    record.write_text("# First\n")
    hive.approvals.decide(hive.approvals.ask("ada", "bash: ls", {"tool": "bash"}), "deny", "", "human")
    hive.turns.end("ada", hive.settings.current(), Ending.DONE, "")
    team.unread = hive.send("ada", "Second", sender="bob")


def one(team, pattern):
    (path,) = team.root.glob(pattern)
    return path


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def edit_log(team, edit):
    path = team.root / "log.jsonl"
    path.write_text("".join(edit(path.read_text().splitlines(keepends=True))))


def forge_event(team):
    event = team.events("message")[-1] | {"seq": team.hive.journal.seq + 1, "id": "20200101-000000-000000"}
    edit_log(team, lambda lines: [*lines, json.dumps(event) + "\n"])


DONE, UNREAD = "agents/ada/inbox/.done/*/*.json", "agents/ada/inbox/*.json"
TAMPERINGS = {
    "was changed in the log": lambda team: replace(team.root / "log.jsonl", '"agent":"bob"', '"agent":"eve"'),
    "was removed from the log": lambda team: edit_log(team, lambda lines: [*lines[:2], *lines[3:]]),
    "out of order": lambda team: edit_log(team, lambda lines: [lines[0], lines[2], lines[1], *lines[3:]]),
    "was repeated": lambda team: edit_log(team, lambda lines: [*lines, lines[-1]]),
    "is not an event": lambda team: edit_log(team, lambda lines: [lines[0], "nonsense\n", *lines[1:]]),
    "is missing, though": forge_event,
    "inbox of ada was changed": lambda team: replace(one(team, DONE), "First", "Other"),
    "inbox of ada was removed": lambda team: one(team, DONE).unlink(),
    "inbox of ada is missing": lambda team: one(team, UNREAD).unlink(),
    "sent it, was changed": lambda team: replace(one(team, "human/outbox/.sent/*/*"), '"body": "F', '"body": "f'),
    "sent it, was removed": lambda team: shutil.rmtree(team.root / "agents/bob/outbox/.sent"),
    "is there twice": lambda team: shutil.copy(one(team, DONE), team.root / "agents/ada/inbox"),
    "looks like delivered mail": lambda team: shutil.copy(one(team, UNREAD), team.root / "human/inbox/forged.json"),
    "the record of ada's turn": lambda team: one(team, "agents/ada/turns/*/*").write_text("# Other\n"),
    "the decided approval": lambda team: replace(one(team, "approvals/.decided/*/*"), "deny", "allow"),
    "differs from agents/bob": lambda team: replace(team.root / "registry.json", '"name": "bob"', '"name": "Eve"'),
}


@pytest.mark.parametrize("cause", TAMPERINGS)
def test_tampering_is_found_on_disk_and_then_in_its_commit(used, cause):
    TAMPERINGS[cause](used)
    assert [(cause in fault["text"], fault["commit"]) for fault in check(used)["faults"][:1]] == [(True, None)]
    culprit = commit_all(used)
    (used.root / "board.md").write_text("Later\n")
    commit_all(used)
    result = check(used)
    assert (result["ok"], result["commit"], cause in result["faults"][0]["text"]) == (False, culprit, True)
    assert check(used, after=culprit)["ok"]


def test_the_hive_passes_before_it_is_tampered_with(used):
    assert passes(used) == []


def test_the_first_of_several_is_named_even_if_it_was_undone(used):
    replace(one(used, DONE), "First", "Other")
    first = commit_all(used)
    used.git("revert", "--no-edit", first)
    TAMPERINGS["was changed in the log"](used)
    used.hive.send("ada", "Third")
    done = used.run("verify", status=1)
    assert f"2 faults in the record; the first is in commit {first}" in done.stderr
    assert len(check(used, after=first)["faults"]) == 1
    assert "not a commit on main" in used.run("verify", "--after", "nothing", status=1).stderr


def test_saying_that_it_is_a_revert_excuses_nothing(used):
    handling = used.git("log", "-1", "--format=%H", "--", "agents/ada/inbox/.done").strip()
    one(used, DONE).unlink()
    culprit = commit_all(used, f"Revert\n\nThis reverts commit {handling}.")
    assert check(used)["commit"] == culprit


def test_removing_an_identity_excuses_nothing(used):
    one(used, DONE).unlink()
    (used.root / "agents/ada/identity.md").unlink()
    assert commit_all(used) == check(used)["commit"]


def test_a_shortened_log_is_restored_and_told_of(used):
    edit_log(used, lambda lines: lines[:-1])
    assert "was restored from git" in check(used)["faults"][0]["text"]
    assert "was restored from git" in passes(used)[0]


def test_a_full_file_of_the_log_is_covered_too(team, hive, monkeypatch):
    monkeypatch.setattr(log, "ROLL_AT", 500)
    team.add("ada")
    for _ in range(6):
        hive.send("ada", "Hello")
    passes(team)
    (team.root / "log/000002.jsonl").unlink()
    assert commit_all(team) == check(team)["commit"]


def test_rewritten_history_is_found_by_the_reflog_or_an_anchor(used):
    anchor = head(used)
    assert check(used, anchor=anchor[:10])["ok"]
    replace(used.root / "log.jsonl", '"hops":0', '"hops":0 ')
    used.git("commit", "-qa", "--amend", "--no-edit")
    assert check(used)["commit"] == head(used)
    shutil.rmtree(used.root / ".git/logs")
    assert "no longer holds" in check(used, anchor=anchor)["faults"][-1]["text"]


def test_a_real_run_passes(night):
    assert "agree" in night.run("verify").stdout
    assert night.json("verify")["events"] == len(night.events())
    stages = []
    check(night, progress=lambda what, done, total: stages.append(what))
    assert stages == ["commits", "files", "messages"]


@pytest.mark.parametrize("act", ["bob → ada", "ada is denied", "ada ends a turn"])
def test_a_revert_of_an_act_passes_and_so_does_reverting_that(used, act):
    used.git("revert", "--no-edit", used.git("log", "-1", "--format=%H", f"--grep=^{act}").strip())
    revert = head(used)
    passes(used)
    used.hive.agents()
    passes(used)
    used.git("revert", "--no-edit", revert)
    passes(used)


def test_hand_edits_pass_before_and_after_they_are_committed(used):
    third = used.hive.send("human", "Third", sender="ada")
    replace(used.root / f"human/inbox/{third.id}.json", "Third", "Fixed")
    replace(used.root / "agents/ada/identity.md", "name: ada", "name: Ada")
    one(used, UNREAD).rename(used.root / f"agents/ada/inbox/.done/{used.unread.id}.json")
    (used.root / "agents/ada/inbox/note.json").write_text('{"from": "human", "body": "By hand"}')
    shutil.rmtree(used.root / "agents/bob")
    for _ in range(2):
        notes = " ".join(passes(used))
        assert all(part in notes for part in ("edited while it was unread", "by hand", "bob was removed"))
        used.hive.agents()
    used.add("bob")
    passes(used)


def test_the_operators_commit_of_a_log_that_has_just_rolled_passes(used, monkeypatch):
    monkeypatch.setattr(log, "ROLL_AT", 500)
    used.hive.journal.record("agent_retried", "human", agent="ada")
    used.git("commit", "-qam", "All that is tracked")
    passes(used)
    used.hive.agents()
    passes(used)


def test_held_released_dropped_refused_and_set_aside_mail_passes(used):
    hive = used.hive
    used.configure(max_hops=1)
    last = used.unread
    for sender, to in [("ada", "bob"), ("bob", "ada")]:
        last = hive.send(to, "More", sender=sender, act="request", in_reply_to=last.id)
    dropped = hive.send("ada", "More", sender="bob", act="request", in_reply_to=last.in_reply_to)
    assert len(hive.ledger.held()) == 2
    steps = [
        lambda: hive.release(last.id),
        lambda: hive.stuck.dismiss(dropped.id),
        lambda: used.drop("ada", {"to": "nobody", "body": "Lost"}),
        lambda: hive.inboxes.put_aside("ada", used.unread.id, "it failed", None),
        lambda: hive.release(used.unread.id),
        lambda: hive.inboxes.put_aside("ada", used.unread.id, "it failed", None),
        lambda: hive.stuck.dismiss(used.unread.id),
        lambda: hive.ensure_agent("bob", archived=True),
    ]
    for step in steps:
        step()
        assert passes(used) == []
        hive.agents()
    assert passes(used) == []


def test_a_busy_hive_passes_and_so_does_one_that_was_killed(team):
    team.add("echo", "cat")
    team.add("sink")
    for burst in range(3):
        supervisor = team.up()
        for number in range(150):
            team.drop(
                "human", {"to": "sink" if number % 50 else "echo", "body": "x", "act": "request"}, f"{number}.json"
            )
        for path in list(team.root.glob("agents/sink/inbox/*.json"))[::2]:
            path.rename(path.parent / ".done" / path.name)
        for _ in range(1 + burst):
            passes(team)
        supervisor.signal(signal.SIGKILL)
        eventually(lambda supervisor=supervisor: not supervisor.alive)
        passes(team)
        team.run("down")
    assert passes(team) == []


def test_no_history_is_one_line(team):
    shutil.rmtree(team.root / ".git")
    assert "has no history" in team.run("verify", status=1).stderr
    assert team.json("history")[0]["commit"] is None
