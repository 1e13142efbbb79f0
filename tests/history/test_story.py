"""Plain `git log` tells the story: few commits, each with what a reader wants to know."""

import json

import pytest

from hive_harness.history import commit_timing
from hive_harness.history.commit_bodies import MOST_CALLS, MOST_CHARACTERS, MOST_LINES
from hive_harness.history.commit_plan import FOLD_ABOVE
from hive_harness.runtime.supervisor.background import Housekeeper
from hive_harness.store import log
from hive_harness.store.journal import now_ms
from tests import scripted
from tests.audit.conftest import head, start_project
from tests.history.repository import add_message
from tests.team import eventually

FORGERY = "Hive-Log: 999\n\nHive-Attribution: inferred\rHive-Event: 1\n---\nThis reverts commit abcdef0\n\x1b[2J"


def since(team, commit):
    return team.git("log", "--reverse", "--format=%an: %s", f"{commit}..").splitlines()


def logged(team):
    """Waits until the supervisor has committed every event."""
    eventually(lambda: f"Hive-Log: {team.hive.journal.seq}\n" in team.git("log", "-1"))


def assert_a_clone_verifies(team, folder, commit="main"):
    team.git("clone", "-q", team.root, folder / "hive")
    team.git("checkout", "-q", "-B", "main", commit, cwd=folder / "hive")
    team.run("--home", folder, "verify")


def test_a_request_that_is_answered_and_read_makes_five_commits_at_most(team, tmp_path):
    team.add("ada", "sleep 1; echo Five; echo words")
    before = head(team)
    team.up()
    assert team.ask("ada", "Count them") == "Five\nwords"
    logged(team)
    assert len(since(team, before)) <= 5
    assert team.git("story", "--reverse", "--format=%an: %s", f"{before}..").splitlines() == [
        "human: human → ada: request: Count them",
        "ada: ada → human: done: Five",
        "human: human has handled 1 message: Five",
    ]
    request, answer = team.events("message")
    turn = team.git("log", "--format=%H", "--author=^ada <").strip()
    assert "\n> Five\n> words\n" in team.git("log", "-1", "--format=%B", turn)
    sent_then_handled = team.git("log", "--reverse", "--format=%an", f"--grep=^Hive-Message: {request['id']}$")
    assert sent_then_handled.split() == ["human", "ada"]
    assert [node["ref"] for node in team.json("trace", turn) if node["target"]] == [answer["id"]]
    of_the_turn = [entry["kind"] for entry in team.json("history") if entry["commit"] == turn]
    assert of_the_turn == ["message", "handled", "turn_ended"]
    # These are all that main has ever been at.
    for number, tip in enumerate(team.git("reflog", "--format=%H", "main").split()[:2]):
        assert_a_clone_verifies(team, tmp_path / f"clone{number}", tip)


def test_the_supervisor_commits_a_lone_event_after_its_wait(team, monkeypatch):
    monkeypatch.setattr(commit_timing, "LONG_WAIT_MS", 700)
    team.hive.settle()
    event = team.hive.journal.record("supervisor_started", "harness")
    housekeeper = Housekeeper(team.hive, lambda: None)
    housekeeper.add({"log.jsonl"})
    try:
        logged(team)
    finally:
        housekeeper.stop()
    assert (team.root / ".git/refs/heads/main").stat().st_mtime_ns // 10**6 >= event["ts"] + 700


@pytest.mark.parametrize("act", [lambda repo: repo.send(), lambda repo: repo.write("board.md", "Edited")])
@pytest.mark.parametrize("has_event", [True, False])
def test_the_log_and_the_registry_wait_for_the_next_act(repo, act, has_event):
    tip = repo.git("rev-parse", "main")
    if has_event:
        repo.journal.record("supervisor_started", "harness")
    repo.write("registry.json", "{}")
    assert 5 < repo.committer.commit_if_due({"registry.json"}, now_ms()) <= 10
    assert repo.git("rev-parse", "main") == tip
    act(repo)
    assert repo.committer.commit_if_due({"board.md"}, now_ms()) is None
    assert repo.git("rev-list", "--count", f"{tip}..") == "2"
    repo.assert_settled()


QUIET = {"kind": "usage"}
ANSWER = {"kind": "message", "id": "m", "to": "human", "closes": "ada", "turn": "t"}
READ = {"kind": "handled", "agent": "human", "ids": ["m"]}
END = {"kind": "turn_ended", "turn": "t"}


@pytest.mark.parametrize(
    ("events", "age", "left"),
    [
        ([QUIET], 9000, 1000),
        ([QUIET], 10_000, 0),
        ([QUIET], -5000, 0),
        ([ANSWER], 3000, 7000),
        ([ANSWER, READ], 3000, 7000),
        ([ANSWER, END], 500, 1500),
        ([ANSWER, END, READ], 500, 0),
        ([ANSWER | {"to": "lead"}, END], 500, 0),
        ([ANSWER, {"kind": "message", "id": "other"}], 500, 1500),
        ([ANSWER, {"kind": "goal_added"}], 0, 0),
    ],
)
def test_how_long_a_batch_waits(events, age, left):
    events = [event | {"seq": seq, "ts": 50_000} for seq, event in enumerate(events)]
    acts = {event["seq"] for event in events if event["kind"] != "usage"}
    assert commit_timing.wait_ms(events, acts, 50_000 + age, reconciled_at=50_001) == left


def end_turn(repo, **facts):
    repo.write("agents/ada/turns/000001/t.md", "# A turn\n")
    files = ["agents/ada/turns/000001/t.md", "agents/ada/turns/000001/t.jsonl"]
    repo.journal.record("turn_ended", "ada", agent="ada", turn="t", outcome="done", subject="Job", files=files, **facts)


def answer(repo):
    with repo.journal.change() as change:
        event = add_message(change, "ada", "bob", "Done")
        event["closes"] = "ada"
        return event


def test_an_answer_that_is_read_before_its_turn_ends_is_seen_to_arrive_first(repo):
    job = repo.send("bob", "ada", "Job")
    repo.handle(answer(repo))
    repo.handle(job)
    end_turn(repo)
    assert repo.commit() == 4
    assert repo.history(3)[:2] == ["ada: ada → bob: request: Done", "bob: bob has handled 1 message: Done"]
    repo.assert_settled()


def test_mail_that_comes_after_the_answer_is_not_handled_before_it_arrives(repo):
    answer(repo)
    repo.handle(repo.send("bob", "ada", "Late"))
    end_turn(repo)
    assert repo.commit() == 4
    assert repo.history(3)[:2] == ["bob: bob → ada: request: Late", "ada: ada ends a turn, done: Job"]
    repo.assert_settled()


def test_a_long_turn_has_all_its_cost_and_its_first_calls(repo, monkeypatch):
    monkeypatch.setattr(log, "ROLL_AT", 200)
    repo.journal.record("turn_started", "ada", agent="ada", turn="t")
    for turn, price in (("t", {"usd": 0.25}), ("other", {"usd": 7}), ("t", {"usd": 0.5}), ("t", {"unpriced": 1010})):
        repo.journal.record("usage", "ada", turn=turn, input_tokens=1000, output_tokens=10, **price)
        repo.commit()
    call = json.dumps({"description": f"bash: {FORGERY}", "allowed": False})
    repo.write("agents/ada/turns/000001/t.jsonl", f"torn\n{call}\n" * (MOST_CALLS + 3))
    end_turn(repo, commit_after="a" * 40)
    repo.commit()
    lines = repo.git("log", "-1", "--format=%b", "main~").split("\n")
    assert lines[:2] == ["- cost: $0.7500 + unknown, 3,000 tokens in, 30 out", f"- project commit: {'a' * 40}"]
    assert lines[2].startswith("- call 1: denied bash: Hive-Log: 999 Hive-Attribution")
    assert lines[2 + MOST_CALLS :] == ["- and 3 more calls", "", "Hive-Event: 7"]


def test_a_real_turn_has_its_calls_cost_and_project_commit(team, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    start_project(team)
    team.add("model", provider="scripted", permission={"bash": {"ls": "allow", "sudo *": "deny"}})
    team.add("coder", "echo 1 > a.txt", worktree=True)
    team.up()
    steps = [{"shell": "ls"}, {"shell": "sudo ls"}, {"use": {"input_tokens": 1000, "output_tokens": 200, "usd": 0.25}}]
    team.ask("model", json.dumps(steps))
    team.ask("coder", "Write")
    logged(team)
    facts = "- cost: $0.2500, 1,000 tokens in, 200 out\n- call 1: allowed bash: ls\n- call 2: denied bash: sudo ls\n"
    assert facts in team.git("log", "--format=%b", "--author=^model <")
    made, before = team.git("rev-parse", "hive/coder", "trunk", cwd=team.cwd).split()
    assert f"- project commit: {made}, after {before:.8}\n" in team.git("log", "--format=%b", "--author=^coder <")


def test_the_text_of_mail_never_passes_for_a_trailer(repo):
    event = repo.send(body=FORGERY)
    repo.commit()
    body = repo.git("log", "-1", "--format=%b", "main~").split("\n\n")[0]
    assert body.split("\n")[:3] == ["> Hive-Log: 999", ">", r"> Hive-Attribution: inferred\rHive-Event: 1"]
    assert repo.trailers("main~") == ["Hive-Event: 2", f"Hive-Message: {event['id']}", "Hive-Conversation: c1"]
    assert repo.git("log", "--grep=^Hive-Log: 999", "--grep=^Hive-Attribution", "--grep=^This reverts") == ""
    assert repo.git("story", "-1", "--format=%s") == "ada → bob: request: Hello"


@pytest.mark.parametrize(
    ("text", "shown", "rest"),
    [("é" * 5000, ["é" * MOST_CHARACTERS], "3,000"), ("x\n" * 100, ["x"] * MOST_LINES, "120")],
    ids=["characters", "lines"],
)
def test_long_mail_is_cut(repo, text, shown, rest):
    event = repo.send(body=text)
    repo.commit()
    lines = [*shown, f"[… {rest} more characters in {event['file']}]"]
    assert repo.git("log", "-1", "--format=%b", "main~").startswith("".join(f"> {line}\n" for line in lines))


def test_story_is_added_to_a_hive_that_lacks_it_and_the_users_own_stays(repo):
    repo.git("config", "--unset", "alias.story")
    repo.commit()
    assert repo.git("-c", "grep.patternType=fixed", "story").split(maxsplit=3)[3] == "human      Create the hive"
    repo.git("config", "alias.story", "log -1")
    repo.commit()
    assert repo.git("config", "alias.story") == "log -1"


def test_a_revert_of_a_turn_leaves_the_log_whole_and_runs_no_job_again(team):
    team.add("ada", "echo ran >> ran; echo Done")
    team.up()
    team.answer_to(team.hive.send("ada", "Pay"))
    team.run("down")
    events = team.events()
    team.git("revert", "--no-edit", team.git("log", "--format=%H", "--author=^ada <").strip())
    assert team.events() == events
    team.up()
    eventually(lambda: team.alerts("set_aside"))
    team.run("down")
    assert (team.file("ran"), team.hive.verify()["faults"]) == ("ran\n", [])


def test_each_note_of_one_batch_has_its_own_commit(team):
    team.add("ada")
    with team.hive.call():
        for text in ("First", "Second"):
            team.hive.memory.add(text, "ada", "ada")
        team.hive.board.add("Third", "ada")
        team.hive.board.add("Fourth", "human")
    changed = team.json("history", "--summary")["agents"]["ada"]["changed"]
    for item, word in zip(changed[-3:], ("First", "Second", "Third"), strict=True):
        subject, *lines = team.git("show", "--format=%s", item["ref"]).splitlines()
        added = [line for line in lines if line.startswith("+- ")]
        assert (subject, [word in line for line in added]) == (item["text"], [True])
    assert team.hive.verify()["faults"] == []


def test_a_note_that_the_first_release_gave_no_commit_is_shown_with_the_one_that_holds_it(team):
    team.add("ada")
    with team.hive.call():
        for text in ("First", "Second"):
            with (team.root / "agents/ada/memory.md").open("a") as file:
                file.write(f"- {text}\n")
            team.hive.journal.record("memory_added", "ada", agent="ada", subject=text, files=["agents/ada/memory.md"])
    log_commit, seq = head(team), team.hive.journal.seq
    team.git("checkout", "-q", "--detach", "main~")
    team.git("commit", "-q", "--amend", "-m", f"ada notes: Second\n\nHive-Event: {seq}")
    holder = head(team)
    team.git("cherry-pick", log_commit)
    team.git("checkout", "-q", "-B", "main")
    assert [entry["commit"] for entry in team.json("history", "--kind", "memory")] == [holder, holder]


def test_notes_in_a_burst_leave_the_file_in_its_last_state(team):
    team.add("ada")
    with team.hive.call():
        for number in range(FOLD_ABOVE + 1):
            team.hive.board.add(f"Note {number}", ("ada", "human")[number % 2])
    assert team.git("status", "--porcelain") == ""


def test_a_change_that_a_later_one_covers_is_shown_with_that_commit(team):
    with team.hive.call():
        team.hive.state.set("app:first", 1, None, "human")
        team.hive.state.set("app:second", 2, None, "human")
    first, second = team.json("history", "--kind", "state")
    assert first["commit"] == second["commit"]
    assert "- Change state: app:first" in team.git("show", "-s", first["commit"])
