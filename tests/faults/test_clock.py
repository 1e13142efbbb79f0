"""The time of day jumps, for all of a hive's processes at once."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import scripted
from tests.chaos import checks
from tests.team import eventually

YEAR = 365 * 86400
both_ways = pytest.mark.parametrize("seconds", [YEAR, -YEAR], ids=["forward", "back"])


@pytest.fixture
def set_clock(tmp_path, monkeypatch):
    """Sets how far the clock of the processes that we start is from the true time."""
    scripted.install(tmp_path, monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("jumping")), prepend=os.pathsep)
    monkeypatch.setenv("CLOCK_OFFSET", str(tmp_path / "offset"))

    def set_clock(seconds):
        (tmp_path / "next").symlink_to(str(seconds))
        (tmp_path / "next").rename(tmp_path / "offset")

    set_clock(0)
    return set_clock


def answers(team, count):
    return eventually(lambda: len(found := team.hive.inboxes.messages("human")) >= count and found)


def test_ids_stay_sorted_and_unique_and_the_record_sound(team, set_clock):
    team.script("ada", "print(message['body']); sys.exit(message['body'][0] == '2' and not message.get('repeat'))")
    team.hive.up()
    for number, seconds in enumerate([0, YEAR, 0, -YEAR]):
        set_clock(seconds)
        assert team.ask("ada", f"{number} jumps") == f"{number} jumps"
    team.hive.down()
    ids = [
        e["id" if e["kind"] == "message" else "turn"] for e in team.events() if e["kind"] in ("message", "turn_started")
    ]
    assert ids == sorted(set(ids))
    assert len(team.records("ada")) == 5
    checks.check_hive(team, [])


_KILLED_WHILE_ROUTING = """
import os
from hive_harness import Hive
hive = Hive(os.environ["HIVE_HOME"])
hive.journal.log.append = lambda events: os._exit(0)
hive.router.route()
"""


def test_claims_that_a_crash_left_keep_their_ids_to_themselves(team, set_clock):
    team.add("ada")
    set_clock(YEAR)
    team.run("send", "ada", "first", "--act", "inform")
    set_clock(0)
    for number in range(3):
        team.drop("ada", {"to": "human", "body": f"claimed {number}"}, f"{number}.json")
    subprocess.run([sys.executable, "-c", _KILLED_WHILE_ROUTING], env={**os.environ, "HIVE_HOME": str(team.home)})
    assert len(list(team.root.glob("agents/ada/outbox/.claimed/*"))) == 3
    team.drop("human", {"to": "ada", "body": "between"})
    team.drop("ada", {"to": "human", "body": "last"})
    assert [message.body for message in team.hive.inbox()] == ["claimed 0", "claimed 1", "claimed 2", "last"]


@both_ways
def test_a_back_off_ends(team, set_clock, seconds):
    team.add("ada", provider="scripted")
    team.hive.up()
    team.hive.send("ada", json.dumps([{"limited": 1}]))
    eventually(lambda: team.events("turn_ended"))
    set_clock(seconds)
    assert answers(team, 1)[0].body == "finished"


@both_ways
def test_no_time_out_fires_on_a_turn_an_approval_or_a_wait(team, set_clock, seconds):
    team.add("ada", provider="scripted", turn_timeout=600, approval_timeout=600)
    team.hive.up()
    waiting = team.start("send", "ada", json.dumps([{"shell": "deploy"}]), "--wait", "--timeout", "600")
    [approval] = eventually(team.hive.approvals.pending)
    set_clock(seconds)
    assert [alert["kind"] for alert in team.json("status")["needs_you"]] == ["approval"]
    team.run("approve", approval["id"])
    assert waiting.communicate()[0] == "finished\n"
    assert [event["outcome"] for event in team.events("turn_ended")] == ["done"]


def test_time_outs_still_fire_after_the_clock_is_set_back(team, set_clock):
    team.add("ada", provider="scripted", approval_timeout=1)
    team.add("bob", "sleep 600", turn_timeout=1, max_attempts=1)
    team.hive.up()
    team.hive.send(["ada", "bob"], json.dumps([{"shell": "deploy"}]))
    eventually(lambda: team.events("approval_asked"))
    set_clock(-YEAR)
    assert sorted(answer.act for answer in answers(team, 2)) == ["done", "refuse"]
    assert team.events("approval_decided", decision="deny")


def test_a_schedule_neither_catches_up_nor_stops(team, set_clock):
    def runs():
        return [event for event in team.events("message") if "scheduled" in event]

    team.add("ada", "true", schedule="1h")
    team.hive.up()
    eventually(lambda: team.events("schedule_set"))
    set_clock(YEAR)
    team.run("send", "ada", "look at the clock")
    answers(team, 2)
    set_clock(0)
    team.answer_to(team.hive.send("ada", "look again"))
    eventually(lambda: len(team.events("schedule_set")) == 2)
    assert len(runs()) == 1
    set_clock(3700)
    team.ask("ada", "and again")
    eventually(lambda: len(runs()) == 2)


def test_a_job_is_overdue_by_the_clock_and_not_by_its_id(team, set_clock):
    team.add("ada", turn_timeout=600)
    set_clock(YEAR)
    team.run("send", "ada", "Its id is far ahead.", "--act", "inform")
    set_clock(0)
    team.hive.send("ada", "So is this one's.")
    set_clock(700)
    assert [alert["kind"] for alert in team.json("status")["needs_you"]] == ["overdue"]


@both_ways
def test_a_half_written_file_is_waited_for_just_as_long(team, hive, monkeypatch, seconds):
    team.add("ada")
    now, ticks = time.time(), time.monotonic()
    os.utime(team.drop("human", b'{"to": "ada", '), (now, now))
    monkeypatch.setattr(time, "time", lambda: now)
    monkeypatch.setattr(time, "monotonic", lambda: ticks)
    assert hive.router.route() == {"human"}
    now += seconds
    assert hive.router.route() == {"human"}
    ticks += 5
    assert (hive.router.route(), hive.inboxes.messages("human")[0].act) == (set(), "refuse")
