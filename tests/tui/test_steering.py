"""What the keys do."""

import json

import pytest

from tests import scripted
from tests.tui.driving import piloted, top


@pytest.fixture
def gated(team, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    team.add("ada", provider="scripted")
    team.up()
    return lambda *commands: team.hive.send("ada", json.dumps([{"shell": command} for command in commands]))


def ask(team, command):
    return team.hive.approvals.ask("ada", f"bash: {command[:20]}", {"tool": "bash", "input": {"command": command}})


@piloted
async def test_approve_once_always_and_deny_with_a_reason(team, gated):
    job = gated("deploy one", "publish two", "publish two", "launch three")
    async with top(team) as user:
        for command, keys in [("deploy one", ["y"]), ("publish two", ["A"]), ("launch three", ["d", *"Not quite yet"])]:
            await user.sees(f"wants to run bash: {command}", "for your approval")
            await user.press("g", "up", "enter")
            await user.sees(f"$ {command}", "y approve")
            await user.press(*keys)
        await user.press("enter")
        await user.sees("No alerts", "○ idle")
    assert team.answer_to(job).act == "done"
    decided = [(e["decision"], e["reason"], e["actor"]) for e in team.events("approval_decided")]
    assert decided == [("allow", "", "human"), ("always", "", "human"), ("deny", "Not quite yet", "human")]


@piloted
async def test_a_call_is_not_approved_before_its_end_was_shown(team, hive):
    team.add("ada")
    approval = ask(team, "echo harmless" + "\n" * 30 + "rm -r the-end")
    async with top(team) as user:
        await user.press("y", "enter")
        await user.sees("y approve", "echo harmless", "more lines")
        await user.press("y")
        await user.sees("Not approved yet", "rm -r the-end")
        assert hive.approvals.pending()
        await user.press("y")
        await user.sees(f"Approved {approval}")
    assert team.history("approvals")[-1].startswith("human: ada is allowed")


@piloted
async def test_a_review_stays_on_its_call_when_that_is_decided_elsewhere(team, hive):
    team.add("ada")
    first, second = ask(team, "first"), ask(team, "second")
    async with top(team) as user:
        await user.press("enter")
        await user.sees("$ first", "y approve")
        team.run("deny", first)
        await user.sees("no longer waits")
        await user.press("y", "escape")
        await user.sees("$ second")
    assert [approval["id"] for approval in hive.approvals.pending()] == [second]


@piloted
async def test_a_failed_action_is_one_line(team, hive):
    team.add("ada")
    async with top(team) as user:
        await user.press("i", "y")
        await user.sees("ada is not in a turn")
        await user.press("e")
        await user.sees("not supported in this environment")
        assert user.app.is_running


@piloted
async def test_sending_keeps_the_text_until_it_is_delivered(team, hive):
    team.add("ada")
    team.add("bob")
    async with top(team) as user:
        await user.press("s", *"quit", "enter", *"please", "ctrl+c", "s", "tab", *"eve", "ctrl+s")
        await user.sees("there is no agent 'eve'", "please")
        await user.press("ctrl+u", *"bo", "enter", "ctrl+t", "ctrl+s")
        await user.sees("Sent to bob. No supervisor is up")
        await user.press("s")
        await user.sees("your message")
    assert [(m.sender, m.act, m.body) for m in hive.inbox("bob")] == [("human", "query", "quit\nplease")]


@pytest.mark.parametrize("page", "12")
@piloted
async def test_an_answer_closes_the_question(team, hive, page):
    team.add("ada")
    question = hive.send("human", "Which port?", sender="ada", act="request")
    async with top(team) as user:
        await user.press(page)
        await user.sees("a answer")
        await user.press("a", *"9090")
        await user.sees("Which port?", "ctrl+s send")
        await user.press("ctrl+s")
        await user.sees("Sent to ada", "1 Hive   2 Mail   3")
    assert (team.answer_to(question).act, team.answer_to(question).body, team.alerts()) == ("done", "9090", [])


@piloted
async def test_mail_is_marked_as_read(team, hive):
    team.add("ada")
    hive.send("human", "Plain news", sender="ada", act="inform")
    hive.send("human", "Look at this", sender="ada", act="inform", needs_human=True)
    async with top(team) as user:
        await user.press("x")
        await user.sees("No alerts", "Mail (1)")
        await user.press("2")
        await user.sees("Plain news")
        await user.press("down", "x")
        await user.sees_no("Mail (1)")
    assert hive.inbox() == []


@piloted
async def test_held_mail_is_released_or_dropped(team, hive):
    team.configure(max_hops=1)
    team.add("ada")
    team.add("bob")
    for subject in ("first", "second"):
        message = hive.send("ada", "go")
        for sender, to in [("ada", "bob"), ("bob", "ada")]:
            message = hive.send(to, subject, sender=sender, act="inform", in_reply_to=message.id, subject=subject)
    first, _ = hive.ledger.held()
    async with top(team) as user:
        await user.sees("Alerts · 2", "r release")
        await user.press("r")
        await user.sees("Alerts · 1")
        await user.press("x", "n", "x")
        await user.sees("Drop it?")
        assert len(hive.ledger.held()) == 1
        await user.press("y")
        await user.sees("No alerts")
    assert [message.id for message in hive.inbox("ada") if message.sender == "bob"] == [first.id]


@piloted
async def test_an_agent_at_work_is_corrected(team, hive):
    team.add("ada", "sleep 600")
    team.up()
    hive.send("ada", "Build it")
    async with top(team) as user:
        await user.sees("● working", "c correct")
        await user.press("c", *"Use tabs", "enter")
        await user.sees("Sent the correction to ada")
    assert [event["subject"] for event in team.events("message", corrects="ada")] == ["Correction: Use tabs"]


@piloted
async def test_pause_resume_interrupt_and_release(team, hive):
    team.script("ada", "until('go'); print('finished')")
    team.up()
    job = hive.send("ada", "Work")
    async with top(team) as user:
        await user.sees("● working")
        await user.press("p")
        await user.sees("‖ paused", "r resume", "Paused ada")
        await user.press("r")
        await user.sees("● working")
        await user.press("i", "y")
        await user.sees("set aside", "Interrupted ada")
        assert team.answer_to(job).act == "refuse"
        (team.cwd / "go").touch()
        await user.press("tab", "r")
        await user.sees("No alerts", "finished")


@piloted
async def test_a_job_that_is_overdue_is_withdrawn(team, hive):
    team.add("ada", turn_timeout=0.001)
    job = hive.send("ada", "Work")
    async with top(team) as user:
        await user.sees("▌overdue")
        await user.press("x", "y")
        await user.sees("No alerts")
    assert team.answer_to(job).act == "refuse"
