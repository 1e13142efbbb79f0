"""Budgets, rate limits, loops and takeover, with a scripted model."""

import signal

import pytest

from hive_harness import HiveError
from hive_harness.runtime.runner_pool import RunnerPool
from tests import scripted
from tests.team import eventually

CALL = {"use": {"input_tokens": 90, "output_tokens": 10, "usd": 0.25}}


@pytest.fixture(autouse=True)
def _provider(tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)


@pytest.fixture(autouse=True)
def _agent(_provider, team):
    team.add("ada", provider="scripted", max_attempts=1)


def append_settings(team, text):
    with open(team.root / "hive.toml", "a") as file:
        file.write(text)


@pytest.mark.parametrize(("key", "low", "high"), [("usd", 0.6, 9), ("tokens", 250, 9000), ("usd_per_day", 0.6, 9)])
def test_a_budget_stops_a_turn_within_one_call_and_raising_it_goes_on(team, hive, key, low, high):
    team.add("ada", budget={key: low})
    team.up()
    job = hive.send("ada", [CALL] * 6)
    assert f"budget.{key} of" in eventually(lambda: team.alerts("fault"))[0].text
    assert (team.json("cost")["usd"], hive.inbox("ada")) == (0.75, [job])
    team.run("agent", "add", "ada", "--set", f"budget.{key}={high}")
    assert team.answer_to(job).body == "finished"
    assert team.json("cost")["agents"]["ada"] == {"usd": 2.25, "tokens": 900, "turns": 2, "unpriced_tokens": 0}


def test_an_answer_whose_last_call_used_up_the_budget_is_kept(team, hive):
    team.add("ada", budget={"usd": 0.1})
    team.up()
    assert team.answer_to(hive.send("ada", [CALL])).body == "finished"


def test_the_hives_budget_stops_every_agent(team, hive):
    team.add("bob", "echo ok")
    append_settings(team, "[budget]\nturns = 1\n")
    team.up()
    team.ask("bob", "go")
    jobs = [hive.send("ada", []), hive.send("bob", "go")]
    eventually(lambda: len(team.alerts("fault")) == 2)
    assert "hive.toml" in team.alerts()[0].fix
    team.configure(turns=3)
    assert [team.answer_to(job).act for job in jobs] == ["done", "done"]


def test_a_mistyped_limit_is_never_taken_for_none(team):
    with pytest.raises(HiveError, match="did you mean `usd`"):
        team.add("ada", budget={"ussd": 5})
    append_settings(team, "[budget]\nusd = '5'\n")
    assert "`budget.usd` must be a number" in team.alerts("settings")[0].text


def test_an_unknown_price_is_not_zero_and_the_settings_give_one(team, hive):
    call = {"use": {"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 100, "model": "m-1"}}
    team.up()
    team.answer_to(hive.send("ada", [call]))
    assert (team.json("cost")["usd"], team.json("cost")["tokens"]) == (None, 1100)
    assert "$0" not in team.run("cost").stdout
    append_settings(team, '[prices]\n"m-*" = { input = 10, cached = 5, output = 100 }\n')
    job = hive.send("ada", [call], subject="Second")
    team.answer_to(job)
    assert team.json("cost")["conversations"][job.id]["usd"] == 0.018
    assert "$0.0180 + unknown" in team.run("cost").stdout


def test_a_limit_in_dollars_stops_an_agent_whose_price_is_unknown(team, hive):
    team.add("ada", budget={"usd": 5})
    team.up()
    job = hive.send("ada", [{"use": {"input_tokens": 1000, "model": "m-1"}}] * 4)
    assert "the price of m-1 is unknown" in eventually(lambda: team.alerts("fault"))[0].text
    assert team.json("cost")["tokens"] == 1000
    append_settings(team, '[prices]\n"m-1" = { input = 10, output = 10 }\n')
    assert (team.answer_to(job).body, team.json("cost")["usd"]) == ("finished", 0.04)


def test_spending_outlives_a_crash(team, hive):
    team.up()
    job = hive.send("ada", [CALL, {"hang": True}])
    eventually(lambda: team.events("usage"))
    RunnerPool(hive).signal("ada", signal.SIGKILL)
    assert (team.answer_to(job).act, team.json("cost")["usd"]) == ("refuse", 0.25)


@pytest.mark.shared
def test_a_rate_limit_makes_the_agent_wait_and_counts_no_attempt(team, hive):
    job = hive.send("ada", [{"limited": 0.5}])
    assert team.answer_to(job).body == "finished"
    limited, again = team.events("turn_ended")[0], team.events("turn_started")[1]
    [wait] = team.events("provider_unavailable")  # The account's wait decides. The turn ends a moment into it.
    assert (limited["outcome"], again["ts"] >= wait["retry_at"] > wait["ts"]) == ("rate_limited", True)


@pytest.mark.parametrize("step", [{"shell": "ls missing", "fails": True}, {"shell": "git push --force"}])
@pytest.mark.shared
def test_one_failing_call_made_again_and_again_is_stopped(team, hive, step):
    team.add("ada", max_attempts=3)
    refusal = team.answer_to(hive.send("ada", [step, {"shell": "ls"}] * 20))
    assert (refusal.act, "one call failed 10 times" in refusal.body) == ("refuse", True)
    assert (len(team.alerts("set_aside")), len(team.events("turn_started"))) == (1, 1)


@pytest.mark.shared
def test_long_varied_work_is_not_stopped(team, hive):
    steps = [step for n in range(40) for step in ({"shell": f"touch edit{n}"}, {"shell": "pytest", "fails": True})]
    assert team.answer_to(hive.send("ada", steps)).body == "finished"


def test_takeover_stops_the_turn_opens_the_session_and_hands_back(team, hive):
    assert "no session yet" in team.run("takeover", "ada", status=1).stderr
    team.up()
    job = hive.send("ada", [{"hang": True}])
    eventually(lambda: team.events("session_opened"))
    terminal = team.start("takeover", "ada")
    assert terminal.stdout.readline() == f"conversation-1 {team.cwd}\n"
    assert (team.status_of("ada")["status"], team.status_of("ada")["pid"], hive.inbox("ada")) == ("paused", None, [job])
    (team.cwd / "leave").touch()
    assert (terminal.wait(), team.answer_to(job).body) == (0, "finished")
    kinds = [event["kind"] for event in team.events() if event["kind"].startswith(("takeover", "turn_started"))]
    assert kinds == ["turn_started", "takeover_started", "takeover_ended", "turn_started"]
