"""What the hive does about each class of failure, and how a fallback takes over."""

import time

import pytest

from hive_harness import HiveError
from hive_harness.store.fallbacks import Fallback
from tests.clis import troubles as t
from tests.runtime.models import vendors
from tests.team import eventually

__all__ = ["vendors"]

DOWN = {"status": 529}


def quota(span):
    return {"status": 429, "message": f"You have reached your usage limit. Try again in {span}"}


def switches(team):
    return [event["is_fallback"] for event in team.events("provider_switched")]


def test_an_outage_costs_no_attempt_and_no_turn_and_alerts_once_it_is_long(team, hive, vendors):
    vendor = vendors[0]
    vendor.add(team, "ada", max_attempts=1, fallback_after=0.5, budget={"turns": 1})
    team.configure(notify="cat >> told")
    vendor.model.trouble = DOWN
    team.up()
    job = hive.send("ada", vendor.model.play({"text": "at last"}))
    [alert] = eventually(lambda: team.alerts("vendor"))
    assert "acp is down since" in alert.text
    tries = len(vendor.model.requests)
    eventually(lambda: len(vendor.model.requests) > tries + 1)
    vendor.model.trouble = None
    assert team.answer_to(job).body == "at last"
    assert (team.alerts(), hive.ledger.turns_in(job.id), team.json("cost")["turns"]) == ([], 1, 1)
    assert (team.home / "told").read_text().count("is down") == 1
    [trouble] = team.json("history", "--summary")["agents"]["ada"]["trouble"]
    assert f"the vendor ended {len(vendor.model.requests) - 1} turns, outage" in trouble["text"]


def test_a_quota_holds_its_whole_account_and_no_other_until_the_operator_tries_again(team, hive, vendors):
    first, second = vendors
    first.add(team, "ada"), first.add(team, "bob"), second.add(team, "eve")
    first.model.trouble, lifts = quota("5d"), time.localtime(time.time() + 5 * 86400 + 60)
    team.up()
    jobs = [hive.send("ada", "one")]
    [alert] = eventually(lambda: team.alerts("vendor"))
    assert f"out of quota until {time.strftime('%a %Y-%m-%d', lifts)}" in alert.text or lifts.tm_hour == 0
    jobs.append(hive.send("bob", "two"))
    eventually(lambda: team.status_of("bob")["status"] == "waiting")
    assert (team.ask("eve", "three"), len(first.model.requests), team.alerts()) == ("ok", 1, [alert])
    first.model.trouble = None
    team.run("restart", "ada")
    assert [team.answer_to(job).body for job in jobs] == ["ok", "ok"]


def test_no_credit_keeps_the_mail_and_a_new_fallback_takes_it(team, hive, vendors):
    first, second = vendors
    first.add(team, "ada")
    first.model.trouble = t.NO_CREDIT
    team.up()
    job = hive.send("ada", "go")
    assert "add credit" in eventually(lambda: team.alerts("fault"))[0].fix
    assert (hive.inbox("ada"), team.status_of("ada")["status"]) == ([job], "failed")
    team.add("ada", fallback=[second.as_fallback])
    assert team.answer_to(job).body == "ok"
    assert ["out of credit" in alert.text for alert in team.alerts()] == [True]


def test_a_fallback_gets_a_handover_and_the_agent_goes_back(team, hive, vendors):
    first, second = vendors
    for arguments in (["init", "-q"], ["commit", "-qm", "Start", "--allow-empty"]):
        team.git(*arguments, cwd=team.cwd)
    unusable = [{"provider": "command", "command": "touch never"}, "no-such-provider"]
    first.add(team, "ada", model="mine", worktree=True, fallback=[*unusable, second.as_fallback])
    hive.memory_add("The parser lives in grammar.py", agent="ada")
    first.model.troubles = [{"shell": "echo half > parser.txt"}, {"shell": "git push --force"}, quota("1d")]
    team.up()
    assert team.ask("ada", "Fix the parser") == "ok"
    for words in ("Fix the parser", "bash: echo half > parser.txt", "(denied) bash: git push", "parser.txt | 1 +"):
        assert words in second.heard()
    assert ("grammar.py" in second.heard(), second.model.requests[-1].model) == (True, "plain")
    assert (team.ask("ada", "More"), len(first.model.requests), team.alerts()) == ("ok", 3, [])
    assert "acp (fallback)" in team.run("status").stdout
    [switch] = team.json("cost")["switches"]
    assert (switch["before"], switch["after"], switch["usd"], switch["turns"]) == ("acp mine", "acp", 0.5, 2)
    assert "acp mine → acp" in team.run("cost").stdout
    assert "switches from acp mine to acp" in team.run("history", "--summary").stdout
    team.run("restart", "ada")
    first.model.troubles = [quota("2s")]
    team.ask("ada", "Again")
    until = team.events("provider_unavailable")[-1]["retry_at"]
    eventually(lambda: time.time() * 1000 > until)
    team.ask("ada", "Last")
    assert (switches(team), "Last" in first.heard()) == ([True, False, True, False], True)


def test_a_short_wait_causes_no_switch_and_a_long_outage_does(team, hive, vendors):
    first, second = vendors
    first.add(team, "ada", fallback=[second.as_fallback])
    first.model.troubles = [{"status": 429, "message": "Rate limit; retry in 0.2s"}, DOWN]
    team.up()
    assert (team.ask("ada", "one"), switches(team)) == ("ok", [])
    team.add("ada", fallback_after=0.5)
    first.model.trouble = DOWN
    assert (team.ask("ada", "two"), switches(team), len(first.model.requests) > 4) == ("ok", [True], True)


def test_a_vendor_that_answers_one_call_of_each_try_is_still_down(team, hive, vendors):
    first, second = vendors
    first.add(team, "ada", fallback_after=1, fallback=[second.as_fallback])
    first.model.troubles = [{"shell": "true"}, DOWN] * 100
    team.up()
    assert (team.ask("ada", "go"), switches(team)) == ("ok", [True])
    assert len({event["since"] for event in team.events("provider_unavailable")}) == 1


def test_a_fallback_that_cannot_work_or_has_no_price_is_passed_over(team, hive, vendors):
    first, second = vendors
    broken, unpriced = {"provider": "acp", "model": "priced", "command": "false"}, second.as_fallback | {"model": "x"}
    first.add(team, "ada", budget={"usd": 9}, fallback=[broken, unpriced, second.as_fallback | {"model": "priced"}])
    with open(team.root / "hive.toml", "a") as file:
        file.write("[prices]\npriced = { input = 1, output = 1 }\n")
    first.model.trouble = quota("1d")
    team.up()
    assert (team.ask("ada", "go"), [request.model for request in second.model.requests]) == ("ok", ["priced"])
    assert ["ada's fallback acp cannot work" in alert.text for alert in team.alerts()] == [True]


def test_a_bad_session_is_replaced_and_an_empty_reply_is_no_answer(team, hive, vendors):
    vendor = vendors[0]
    vendor.add(team, "ada", max_attempts=1)
    team.up()
    team.ask("ada", "the first job")
    vendor.model.troubles = [t.TOO_LONG]
    assert (team.ask("ada", "the second job"), "the first job" in vendor.heard()) == ("ok", False)
    # Mail that is too long for a new session too is refused, and spoils no later job.
    vendor.model.troubles = [t.TOO_LONG] * 2
    assert "too long" in team.ask("ada", "the huge job", status=1)
    assert (team.ask("ada", "the next job"), "the huge job" in vendor.heard()) == ("ok", False)
    vendor.model.trouble = t.EMPTY
    assert "reply was empty" in team.ask("ada", "say something", status=1)
    hive.send("ada", "no answer is needed", act="inform")
    eventually(lambda: not hive.inbox("ada"))
    assert len(team.alerts("set_aside")) == 2


def test_a_session_for_each_job(team, hive, vendors):
    vendor = vendors[0]
    vendor.add(team, "ada", session="per_job")
    team.add("bob", "echo the-reply")
    team.up()
    team.ask("ada", "the first job")
    vendor.model.troubles = [{"shell": "hive send bob help"}, {"text": "I-have-asked"}]
    team.ask("ada", "the second job")
    assert [words in vendor.heard() for words in ("first job", "I-have-asked", "the-reply")] == [False, True, True]
    assert (len(team.events("session_opened")), team.status_of("ada")["context_tokens"]) == (2, 1)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Codex, gemini", [("codex",), ("gemini",)]),
        (["codex", {"Provider": "opencode", "model": "a/b"}], [("codex",), ("opencode", "a/b")]),
        ({"provider": "codex"}, [("codex",)]),
        ([], []),
        ([{"provider": "codex", "modle": "x"}], "did you mean `model`"),
        ([{"model": "x"}], "must list providers"),
        ([["codex"]], "must list providers"),
        (True, "must list providers"),
    ],
)
def test_an_agents_fallbacks_replace_the_hives(team, hive, written, read):
    team.configure(fallback=["claude"])
    assert team.add("ada").settings.fallback == (Fallback("claude"),)
    if isinstance(read, str):
        with pytest.raises(HiveError, match=read):
            team.add("ada", fallback=written)
    else:
        team.add("ada", fallback=written)
        assert hive.roster.named("ada").settings.fallback == tuple(Fallback(*entry) for entry in read)
