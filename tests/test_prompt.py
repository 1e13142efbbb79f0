"""What a model is told, and what it is not told twice."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

import hive_harness
from hive_harness import cli
from hive_harness.base.files import bundled
from hive_harness.mail.turns import Ending
from hive_harness.operations import command_rules, table
from hive_harness.prompt import system_prompt
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.policy import Policy
from tests.mail.turns import begin, end, open_session

GOAL = "Export as CSV.\n```\nKeep `$HOME` out of it."
BASE = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture
def goal(team, hive):
    """That of a run, in the lead's first turn."""
    for name in ("lead", "coder"):
        team.add(name, provider="claude")
    goal = hive.send("lead", GOAL)
    run = {"job": goal.id, "subject": "", "lead": "lead", "members": [], "cwd": str(team.cwd), "base": BASE}
    hive.journal.append({"kind": "run_started", "actor": "human", **run})
    assert begin(hive, "lead").text.count(GOAL) == 1
    open_session(hive, "lead")
    return goal


def test_a_teammate_gets_the_users_words_and_the_base_once_a_session(hive, goal):
    for title in ("First", "Second"):
        hive.tasks.add(title, "lead", "coder", body=f"Do the {title.lower()} half.")
    first = begin(hive, "coder").text
    assert (f"````\n{GOAL}\n````" in first, BASE[:12] in first) == (True, True)
    assert (first.count("Task t1: First"), '"task"' in first, "task block" in first) == (1, False, False)
    open_session(hive, "coder")
    end(hive, "coder")
    second = begin(hive, "coder")
    for part in (GOAL, f"commit is {BASE[:12]}", "Task t1: First"):
        assert (second.text.count(part), second.text_for(is_new=True).count(part)) == (0, 1)


def test_a_teammate_gets_what_the_user_says_later_once(hive, goal):
    def next_turn():
        hive.tasks.add("Write it", "lead", "coder")
        turn = begin(hive, "coder")
        if not hive.activity.of("coder").session:
            open_session(hive, "coder")
        end(hive, "coder")
        assert turn.text_for(is_new=True).count("Tabs") == 1
        return [words for words in ("Which separator?", "Tabs", "No header") if words in turn.text]

    question = hive.send("human", "Which separator?", sender="lead", act="query")
    hive.send("lead", "Tabs", in_reply_to=question.id)
    assert next_turn() == ["Which separator?", "Tabs"]
    hive.send("lead", "No header", act="inform", in_reply_to=goal.id)
    assert [next_turn(), next_turn()] == [["No header"], []]


def test_a_thread_that_an_agent_began_has_no_words_of_the_user(team, hive):
    for name in ("ada", "bob", "cy"):
        team.add(name, provider="claude")
    hive.send("bob", "My own idea", sender="ada")
    begin(hive, "bob")
    hive.send("cy", "A part of it", sender="bob")
    assert "My own idea" not in begin(hive, "cy").text_for(is_new=True)


def wake_lead(hive, reply):
    begin(hive, "coder")
    end(hive, "coder", reply)
    return begin(hive, "lead")


def test_a_wake_up_has_the_news_and_its_opening_has_the_rest(hive, goal):
    replies = [f"reply {number}: ".ljust(1000, "x") for number in range(10)]
    for number in range(10):
        hive.tasks.add(f"Part {number}", "lead", "coder")
    sizes = []
    for number, reply in enumerate(replies):
        end(hive, "lead")
        turn = wake_lead(hive, reply)
        assert [one for one in (GOAL, *replies) if one in turn.text] == [reply]
        assert (f"in reply to task t{number + 1}\n" in turn.text, f"hive thread {goal.id}" in turn.text) == (True, True)
        whole = turn.text_for(is_new=True)
        assert (BASE[:12] in whole, "Part 9" in whole) == (True, True)
        assert [whole.count(one) for one in (GOAL, *replies[: number + 1])] == [1] * (number + 2)
        sizes.append(len(turn.text.encode()))
    assert sum(sizes) < 17_000


def test_a_session_that_another_job_opened_is_told_all_until_it_has_had_a_whole_turn(hive, goal):
    question = hive.send("human", "Tabs or commas?", sender="lead", act="query")
    hive.tasks.add("Write it", "lead", "coder")
    end(hive, "lead")
    hive.send("lead", "Something else")
    begin(hive, "lead")
    open_session(hive, "lead")
    end(hive, "lead")
    hive.send("lead", "The first", in_reply_to=question.id)
    for ending in (Ending.RATE_LIMITED, Ending.DONE):
        text = begin(hive, "lead").text
        assert all(part in text for part in (GOAL, "Tabs or commas?", "The first", "Write it"))
        end(hive, "lead", ending=ending)
    assert GOAL not in wake_lead(hive, "Written").text


def test_a_provider_with_no_sessions_is_told_all_in_each_turn(team, hive):
    for name in ("lead", "coder"):
        team.add(name, provider="claude")
    hive.send("lead", GOAL)
    begin(hive, "lead")
    hive.send("coder", "Write it", sender="lead")
    end(hive, "lead")
    assert GOAL in wake_lead(hive, "Written").text


def test_a_program_gets_a_task_as_it_was_released(team, hive):
    team.add("tool", "cat")
    hive.task_add("Count", owner="tool", body="The rows.")
    turn = begin(hive, "tool")
    body = (
        'Task t1: Count\n\nThe rows.\n\nYour answer finishes the task. If you cannot, run `hive task block t1 "WHY"`.'
    )
    assert (turn.message["body"], turn.message["subject"], turn.message["task"]) == (body, "Task t1: Count", "t1")
    assert f'Subject: Task t1: Count\n```\n{body}\n\n{{"task":"t1"}}\n```' in turn.text_for(is_new=True)


def test_a_model_sees_a_senders_own_keys_and_subject(team, hive):
    team.add("ada", provider="claude")
    team.drop("human", {"to": "ada", "subject": "Nightly", "body": "Run it", "task": "deploy"})
    hive.router.route()
    assert 'Subject: Nightly\n```\nRun it\n\n{"task":"deploy"}' in begin(hive, "ada").text


def help_texts(command, context=None):
    yield command.help or ""
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from help_texts(command.get_command(context, name))


def test_nothing_teaches_free_text_in_double_quotes():
    files = [*(Path(hive_harness.__file__).parent / "prompts").iterdir(), *bundled("templates").rglob("*.md")]
    texts = [*(path.read_text() for path in files), *help_texts(cli.hive)]
    taught = r'hive (?:send|task|memory|board|state) [^`\n]*"\w.*'
    assert [found for text in texts for found in re.findall(taught, text)] == []


def test_the_taught_commands_pass_the_gate_and_keep_text_as_text_in_a_real_shell(team, hive):
    team.add("ada", provider="claude")
    team.add("bob", provider="claude")
    hive.task_add("Spare")
    prompt = system_prompt(hive, hive.roster.named("ada"))
    tools = {operation.tool for operation in table().values()} | {"send_mail", "list_team", "state_get"}
    assert set(re.findall(r"`([a-z]+_[a-z]+)`", prompt)) <= tools
    text = '- Don\'t `touch ran` $(touch ran) "$HOME" \\n, or read .env'
    forms = re.findall(r"`(hive [^`]* -)`", prompt)
    values = {"ID": "bob", "KEY": "focus", "TASK": "t1", "TITLE": "Fix `touch ran`"}
    commands = [f"{re.sub('[A-Z]+', lambda word: values[word[0]], form)} <<'EOF'\n{text}\nEOF\n" for form in forms]
    commands += re.findall(r"(?s)```sh\n(.*?)```", prompt)
    policy = Policy(hive.layout, "ada", team.cwd, commands=command_rules)
    assert [policy.check(ToolCall("bash", {"command": command})).state for command in commands] == ["allow"] * 10
    env = {**os.environ, "AGENT_ID": "ada", "HIVE_ROOT": str(team.root)}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
    subprocess.run(["sh", "-ec", "".join(commands)], cwd=team.cwd, env=env, check=True, capture_output=True)
    sent = [hive.inbox(owner)[0].body.strip() for owner in ("bob", "human")]
    assert sent == [text, "Should `export()` overwrite $HOME/out.csv? I'd say no."]
    assert (hive.task_show("t1")["notes"].count(text), hive.task_show("t2")["notes"].strip()) == (3, text)
    assert (text in hive.board_read(), text[2:] in (team.root / "agents/ada/memory.md").read_text()) == (True, True)
    assert (hive.state_get("focus", "ada").strip(), list(team.cwd.iterdir())) == (text, [])
