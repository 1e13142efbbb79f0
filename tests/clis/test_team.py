"""The real Claude Code in a real hive, against the mock model."""

import signal

import pytest

from hive_harness.runtime.runner_pool import RunnerPool
from tests.team import Team, eventually

pytestmark = pytest.mark.clis


@pytest.fixture
def team(tmp_path, claude_env):
    with Team(tmp_path, env=claude_env) as team:
        team.add("ada", provider="claude", name="Ada", role="leads the work")
        yield team


def test_a_lead_delegates_a_change_and_answers_the_human(team, hive, mock_model):
    team.add("bob", provider="claude", role="writes code")
    write = {"tool": "Write", "input": {"file_path": str(team.cwd / "hello.txt"), "content": "hello\n"}}
    report = mock_model.play({"text": "bob wrote the greeting"})
    work = mock_model.play(write, {"shell": "hive memory add 'The greeting is in hello.txt'"}, {"text": report})
    lead = mock_model.play({"shell": f"hive send bob {work} --subject Greet"}, {"text": "asked bob"})
    team.up()
    job = hive.send("ada", lead, subject="Add a greeting")
    assert team.answer_to(job).body == "bob wrote the greeting"
    assert (team.cwd / "hello.txt").read_text() == "hello\n"
    assert all(part in mock_model.requests[0].system for part in ["You are Ada", "`bob`: writes code", "hive send"])
    team.run("down")
    steps = [line for line in team.history() if "→" in line or "notes" in line]
    assert [line for line in steps if not line.startswith("harness")] == [
        "human: human → ada: request: Add a greeting",
        "ada: ada → bob: request: Greet",
        "bob: bob notes: The greeting is in hello.txt",
        f"bob: bob → ada: done: {report}",
        "ada: ada → human: done: bob wrote the greeting",
    ]
    assert all(part in team.records("bob")[0] for part in ["1. allowed", "write: ", "tokens in"])
    assert team.processes() == []


@pytest.mark.parametrize("how", ["idle", "crash", "down"])
def test_the_conversation_is_resumed_with_the_edited_prompt(team, hive, mock_model, how):
    hive.memory.add("The comb is hexagonal.", "ada")
    team.add("ada", idle_timeout=0 if how == "idle" else 600)
    team.up()
    team.ask("ada", "first words")
    eventually(lambda: team.events("turn_ended"))
    if how == "crash":
        RunnerPool(hive).signal("ada", signal.SIGKILL)
    elif how == "down":
        team.run("down")
        team.up()
    eventually(lambda: not team.status_of("ada")["pid"])
    team.add("ada", role="now reviews")
    team.ask("ada", "second words")
    last = mock_model.requests[-1]
    assert ("first words" in last.conversation, "now reviews" in last.system) == (True, True)
    assert (last.conversation.count("The comb is hexagonal."), len(team.events("session_opened"))) == (1, 1)


def test_an_edit_reaches_a_live_conversation_and_fresh_starts_a_new_one(team, mock_model):
    team.up()
    team.ask("ada", "first words")
    (team.root / "identity/SOUL.md").write_text("Speak plainly.")
    team.ask("ada", "second words")
    last = mock_model.requests[-1]
    assert ("first words" in last.conversation, "Speak plainly." in last.system) == (True, True)
    team.run("restart", "ada", "--fresh")
    team.ask("ada", "third words")
    assert "first words" not in mock_model.requests[-1].conversation


def test_allow_deny_approve_and_time_out(team, hive, mock_model):
    rules = {"touch allowed": "allow", "touch denied": {"action": "deny", "reason": "use another name"}}
    team.add("ada", permission={"bash": rules | {"touch approved": "ask", "touch late": "ask"}})
    steps = [{"shell": f"touch {name}"} for name in ("allowed", "denied", "approved")]
    supervisor = team.up()
    job = hive.send("ada", mock_model.play(*steps, {"text": "went on"}))
    [approval] = eventually(hive.approvals.pending)
    eventually(lambda: team.status_of("ada")["status"] == "waiting")
    supervisor.signal(signal.SIGKILL)
    eventually(lambda: not supervisor.alive)
    team.up()
    team.run("approve", approval["id"])
    assert team.answer_to(job).body == "went on"
    assert "use another name" in mock_model.requests[-1].conversation
    team.add("ada", approval_timeout=0.2)
    assert team.ask("ada", mock_model.play({"shell": "touch late"}, {"text": "gave up"})) == "gave up"
    assert sorted(path.name for path in team.cwd.iterdir()) == ["allowed", "approved"]
    assert all(part in team.records("ada")[0] for part in ["1. allowed", "2. denied", "3. allowed: approved by"])
    assert "no answer came" in team.records("ada")[1]


def test_a_subagents_calls_pass_the_gate_and_are_recorded(team, mock_model):
    inner = mock_model.play({"shell": "git push --force"}, {"text": "could not"})
    task = {"tool": "Agent", "input": {"description": "push", "prompt": inner, "subagent_type": "general-purpose"}}
    team.up()
    team.ask("ada", mock_model.play(task, {"text": "done"}))
    assert "denied, by subagent general-purpose" in team.records("ada")[0]


def test_down_withdraws_a_waiting_approval_and_keeps_the_mail(team, hive, mock_model):
    team.up()
    job = hive.send("ada", mock_model.play({"shell": "deploy"}))
    eventually(hive.approvals.pending)
    team.run("down")
    assert (hive.inbox("ada"), team.alerts(), team.processes()) == ([job], [], [])


def test_no_login_keeps_the_mail_and_needs_you(team, hive):
    team.up(env={"ANTHROPIC_API_KEY": ""})
    job = hive.send("ada", "hello")
    assert "claude auth login" in eventually(lambda: team.alerts("fault"))[0].fix
    assert hive.inbox("ada") == [job]
    team.run("down")
    team.up()
    assert team.answer_to(job).body == "ok"
