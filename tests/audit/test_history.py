import time

import pytest

from hive_harness.base.times import read_time
from hive_harness.store import log
from tests.audit.conftest import commit_all


def summaries(team, *options):
    return [entry["summary"] for entry in team.json("history", *options)]


def test_each_event_has_the_commit_that_holds_it(night):
    entries = [entry for entry in night.json("history", "-n", 0) if entry["seq"]]
    assert [entry["seq"] for entry in entries] == [event["seq"] for event in night.events()]
    for entry in entries:
        if entry["kind"] == "message":
            assert f"Hive-Event: {entry['seq']}\n" in night.git("show", "-s", entry["commit"])
        elif entry["kind"] == "turn_started":
            assert f'+{{"seq":{entry["seq"]},' in night.git("show", entry["commit"])
    shown = night.run("history", "-n", 0).stdout
    assert f"{entries[0]['commit'][:8]}  Create the hive" in shown
    assert "\x1b" not in shown


def test_filters(night):
    assert summaries(night, "--kind", "message", "--grep", "SHIP") == ["human → lead: request: Ship the parser"]
    assert {entry["kind"] for entry in night.json("history", "--kind", "approval,usage", "--agent", "Model")} == {
        *("approval_asked", "approval_decided", "usage")
    }
    assert summaries(night, "--agent", "coder", "--kind", "usage") == []
    assert summaries(night, "-n", 3) == summaries(night, "--since", "8h")[-3:]
    assert summaries(night, "--until", "1h") == summaries(night, "--since", "2999-01-01") == []


def test_the_morning_report(night):
    report = night.json("history", "--since", "8h", "--summary")
    model, coder = report["agents"]["model"], report["agents"]["coder"]
    assert (report["usd"], model["usd"], model["tokens"], model["tool_calls"]) == (0.25, 0.25, 1200, 3)
    assert [item["text"].partition(" (")[0] for item in model["refused"]] == ["bash: sudo ls"]
    assert coder["refused"] == []
    assert "commit: Commit by itself" in [item["text"] for item in coder["changed"]]
    assert report["open"] == {"needs_you": [], "jobs": [], "tasks": []}
    assert list(night.json("history", "--summary", "--agent", "coder")["agents"]) == ["coder"]
    shown = night.run("history", "--summary").stdout
    assert "Ship the parser → All done" in shown
    assert "\x1b" not in shown


def test_the_report_says_what_is_open(team, hive):
    team.add("ada")
    hive.send("ada", "Review")
    hive.send("human", "Which branch?", sender="ada", act="query")
    team.run("task", "add", "Later")
    shown = team.run("history", "--summary").stdout
    assert all(part in shown for part in ("ada asks you: Which branch?", "ada owes human: Review", "Later (open"))


def test_hand_edits_and_own_commits_have_their_place(team, hive):
    team.add("ada")
    (team.root / "board.md").write_text("Ours\n")
    own = commit_all(team, "Rewrite the board")
    hive.send("ada", "Hello")
    (team.root / "agents/ada/memory.md").write_text("- a note\n")
    entries = team.json("history", "-n", 3)
    assert [entry["kind"] for entry in entries] == ["commit", "message", "edit"]
    assert (entries[0]["commit"], entries[2]["files"]) == (own, ["agents/ada/memory.md"])
    assert summaries(team, "--agent", "ada", "--kind", "edit") == ["ada: Edit agents/ada/memory.md"]


def test_a_log_of_many_files_with_broken_lines(team, hive, monkeypatch):
    monkeypatch.setattr(log, "ROLL_AT", 500)
    team.add("ada")
    for number in range(8):
        hive.send("ada", f"Number {number}")
    with open(team.root / "log/000002.jsonl", "a") as file:
        file.write('nonsense\n{"seq": 5, "ts": 1e3}\n{"seq":5,"ts":1,"kind":"message","actor":"ada","delivered":7}\n')
    assert len(summaries(team, "--kind", "message", "--since", "1h")) == 8
    assert [line.partition(":")[0] for line in summaries(team, "--kind", "damaged")] == ["log/000002.jsonl"] * 3
    team.run("history", "--summary")


def test_it_works_inside_an_agent_where_the_others_refuse(team):
    code = """
        reports = [("history",), ("history", "--summary"), ("trace", message["id"], "--mermaid")]
        others = [("verify",), ("restore", "ada", "--to", "HEAD"), ("doctor", "--fix"), ("import", ".")]
        print([hive(*words).returncode for words in reports], ["operator" in hive(*words).stderr for words in others])
    """
    team.script("ada", code)
    team.up()
    assert team.ask("ada", "Look") == "[0, 0, 0] [True, True, True, True]"


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--since", "soon"], 2, "is not a time"),
        (["--since", "1h", "--until", "2h"], 2, "later than"),
        (["--summary", "--grep", "x"], 2, "takes no"),
        (["--kind", "mesage"], 1, "nearest: message"),
        (["--grep", "("], 1, "not a regular expression"),
        (["--agent", "nobody"], 1, "there is no agent"),
    ],
)
def test_bad_input(night, options, status, cause):
    assert cause in night.run("history", *options, status=status).stderr.splitlines()[-1]


def test_times():
    for text, seconds in {"8h": 28_800, "90 minutes ago": 5400, "1h30m": 5400, "1.5D": 129_600, "now": 0}.items():
        assert read_time(text) == pytest.approx((time.time() - seconds) * 1000, abs=60_000)
    assert read_time("2025-03-01T00:00:00Z") == 1_740_787_200_000
    assert read_time("yesterday") < read_time("today") <= read_time("00:00") <= time.time() * 1000
    assert [read_time(text) for text in ("", "8", "-1h", "25:00", "2025-13-01", "1234567d", "12d345d")] == [None] * 7
