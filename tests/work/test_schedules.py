import time
from datetime import datetime

import pytest

from hive_harness.agents.definition import read_schedule
from tests.team import eventually


@pytest.mark.parametrize(
    ("value", "seconds"), [("30m", 1800), (90, 90), ("every 1h 30m", 5400), ({"Every": "2 days"}, 172800)]
)
def test_intervals(value, seconds):
    assert read_schedule(value).next_after(0) == seconds


def test_a_cron_line_is_in_local_time():
    friday_noon = datetime(2027, 1, 1, 12).timestamp()
    assert datetime.fromtimestamp(read_schedule("0 9 * * MON-FRI").next_after(friday_noon)) == datetime(2027, 1, 4, 9)


@pytest.mark.parametrize("value", ["soon", "0s", "61 * * * *", "0 0 30 2 *", {"every": "1h", "reqest": "x"}, [1], True])
def test_what_is_no_schedule_is_refused(value):
    with pytest.raises(ValueError, match=r"must be|did you mean `request`"):
        read_schedule(value)


def test_a_standing_request_comes_again_and_never_piles_up(team, hive):
    team.script("ada", 'until("go"); print(message["body"])', schedule={"every": "1s", "request": "Check the build"})
    team.add("clock", "true", schedule="1s")
    team.up()
    eventually(lambda: len(team.events("turn_ended", agent="clock")) >= 3)
    assert len(team.events("message", to="ada")) == 1
    (team.cwd / "go").touch()
    eventually(lambda: [message.body for message in hive.inbox()].count("Check the build") >= 2)


def test_after_downtime_one_runs(team, hive, monkeypatch):
    agent = team.add("ada", schedule="1h")
    assert hive.schedules.tend(agent, always_answers=False) == 3600
    next_week = time.time() + 7 * 86400
    monkeypatch.setattr(time, "time", lambda: next_week)
    monkeypatch.setattr(time, "time_ns", lambda: int(next_week * 1e9))
    hive.schedules.tend(agent, always_answers=False)
    [request] = hive.inboxes.unread("ada")
    hive.inboxes.mark_handled("ada", [request], "ada")
    assert hive.schedules.tend(agent, always_answers=False) == pytest.approx(3600, abs=1)
    assert hive.inboxes.unread("ada") == []
