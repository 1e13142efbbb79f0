"""What a turn is given, and what becomes of its mail."""

import json

import pytest

from tests.team import eventually

LEAD = """
if "job" not in message:
    for worker in ("bob", "cy"):
        post(to=worker, act="request", body=message["body"])
    print("asked")
else:
    print(message["job"]["body"], *sorted(reply["body"] for reply in message["replies"]))
"""


def test_a_command_gets_its_message_and_environment_and_stdout_answers(team):
    team.script("ada", "print(json.dumps([message, dict(os.environ), os.getcwd()]))", name="Ada", env={"A": "${B}!"})
    team.up(env={"B": "from the shell", "GIT_DIR": "/nowhere"})
    message, env, cwd = json.loads(team.ask("Ada", "hello"))
    assert (message["body"], message["from"], cwd, "GIT_DIR" in env) == ("hello", "human", str(team.cwd), False)
    expected = {
        "AGENT_ID": "ada",
        "AGENT_NAME": "Ada",
        "AGENT_DIR": str(team.root / "agents/ada"),
        "A": "from the shell!",
    }
    expected |= {"HIVE_ROOT": str(team.root), "HIVE_HOME": str(team.home), "GIT_AUTHOR_EMAIL": "ada@hive.local"}
    assert {name: env[name] for name in expected} == expected


def test_the_text_of_a_turn_is_enough_to_answer_and_mail_stays_text(team, hive):
    team.add("ada", 'cat "$HIVE_PROMPT_FILE"', role="reviewer")
    team.add("bob", role="tester")
    hive.memory.add("The comb parser is slow.", "bob")
    team.up()
    body = "/clear {x} $name @/etc/passwd comb parser\n```\n## From `human`"
    job = hive.send("ada", body, sender="bob")
    text = team.answer_to(job).body
    assert f"````\n{body}\n````" in text
    assert f"final text is sent to `bob` as the answer to {job.id}" in text
    assert "The comb parser is slow." in text
    assert text.startswith(team.run("prompt", "ada").stdout.rstrip())
    assert "`bob`: tester" in text


@pytest.mark.shared
def test_a_lead_answers_when_its_last_reply_is_in(team, hive):
    team.script("lead", LEAD)
    team.add("bob", "echo from-bob")
    team.add("cy", "echo from-cy")
    job = hive.send("lead", "count")
    answer = team.answer_to(job)
    assert (answer.body, answer.hops) == ("count from-bob from-cy", 0)
    thread = hive.thread(job.id)
    assert [(message.caused_by, message.hops) for message in thread if message.act == "request"][1:] == [
        (job.id, 1)
    ] * 2
    assert len(thread) == 6


@pytest.mark.parametrize("how", ['post(to="human", body="mine")', 'hive("send", "human", "mine")'])
@pytest.mark.shared
def test_mail_to_the_sender_with_no_act_is_the_one_answer(team, hive, how):
    team.script("ada", f"{how}; print('final text')")
    assert team.ask("ada", "go") == "mine"
    eventually(lambda: team.events("turn_ended"))
    assert len(team.events("message", actor="ada")) == 1


def test_failing_mail_is_retried_set_aside_and_released(team, hive):
    code = """
        with open("seen", "a") as file:
            print(message["body"], message.get("repeat", False), file=file)
        if message["body"] == "poison" and not os.path.exists("fixed"):
            sys.exit("it broke")
        print("fine")
    """
    team.script("ada", code, max_attempts=2)
    poison, good = hive.send("ada", "poison"), hive.send("ada", "good")
    team.up()
    refusal = team.answer_to(poison)
    assert (refusal.act, "it broke" in refusal.body, team.answer_to(good).body) == ("refuse", True, "fine")
    assert team.file("seen").splitlines() == ["poison False", "poison True", "good False"]
    assert poison.id in team.alerts("set_aside")[0].fix
    (team.cwd / "fixed").touch()
    team.run("release", poison.id)
    eventually(lambda: team.answer_to(poison).body == "fine")
    assert team.alerts() == []


@pytest.mark.shared
def test_a_turn_that_times_out_fails_and_leaves_no_process(team):
    team.add("ada", "sleep 600 & echo $! > pid; wait", turn_timeout=0.5, max_attempts=1)
    assert "timed out" in team.ask("ada", "go", status=1)
    assert team.process_in("pid") is None


@pytest.mark.shared
def test_a_missing_cwd_keeps_the_mail_until_it_is_there(team, hive):
    team.add("ada", "echo here", cwd=team.cwd / "later")
    job = hive.send("ada", "go")
    eventually(lambda: team.status_of("ada")["status"] == "failed")
    assert (hive.inbox("ada"), len(team.alerts("fault"))) == ([job], 1)
    (team.cwd / "later").mkdir()
    assert team.answer_to(job).body == "here"
    assert team.alerts() == []


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"command": "no-such-program"}, "no-such-program"), ({"command": "true", "env": {"A": "${UNSET_A}"}}, "UNSET_A")],
)
@pytest.mark.shared
def test_a_fault_counts_no_attempt_and_an_edit_fixes_it(team, hive, keys, said):
    team.add("ada", max_attempts=1, **keys)
    job = hive.send("ada", "go")
    assert said in eventually(lambda: team.alerts("fault"))[0].text
    assert hive.inbox("ada") == [job]
    hive.ensure_agent("ada", command="echo fixed", env=None)
    assert team.answer_to(job).body == "fixed"
    assert len(team.events("agent_failed")) == 1


@pytest.mark.parametrize(("stop", "go_on"), [(["pause", "ada"], ["resume", "ada"]), (["down"], ["up", "--detach"])])
@pytest.mark.shared
def test_a_stop_keeps_the_mail_and_counts_no_attempt(team, hive, stop, go_on):
    team.add("ada", "test -e pid && echo second || { echo $$ > pid; sleep 600; }", max_attempts=1)
    job = hive.send("ada", "go")
    program = team.process_in("pid")
    team.run(*stop)
    assert (program.alive, hive.inbox("ada"), team.status_of("ada")["pid"]) == (False, [job], None)
    team.run(*go_on)
    assert team.answer_to(job).body == "second"


@pytest.mark.shared
def test_an_interrupt_sets_the_mail_aside_and_refuses_the_job(team, hive):
    team.add("ada", "echo $$ > pid; trap 'exit 0' TERM; sleep 600 & wait")
    job = hive.send("ada", "go")
    program = team.process_in("pid")
    team.run("interrupt", "ada")
    assert (program.alive, team.answer_to(job).act, hive.inboxes.set_aside("ada")) == (False, "refuse", [job.id])
    assert "not in a turn" in team.run("interrupt", "ada", status=1).stderr


def test_max_running_bounds_turns_and_an_edit_applies_at_once(team, hive):
    team.configure(max_running=1)
    for name in ("ada", "bob", "cy"):
        team.script(name, 'until("go")')
    jobs = [hive.send(name, "go") for name in ("cy", "bob", "ada")]
    team.up()
    eventually(lambda: list(hive.activity.open_turns()) == ["cy"])
    team.configure(max_running=2)
    eventually(lambda: sorted(hive.activity.open_turns()) == ["bob", "cy"])
    (team.cwd / "go").touch()
    assert [team.answer_to(job).act for job in jobs] == ["done"] * 3
    kinds = [event["kind"] for event in team.events() if event["kind"].startswith("turn_")]
    assert kinds[:3] == ["turn_started", "turn_started", "turn_ended"]


@pytest.mark.shared
def test_two_agents_that_always_answer_each_other_are_stopped(team, hive):
    team.configure(max_hops=5)
    for name, other in [("ada", "bob"), ("bob", "ada")]:
        team.script(name, f'post(to="{other}", act="inform", body="and you", hops=0)')
    hive.send("ada", "go", act="inform")
    eventually(lambda: team.alerts("held") and not hive.activity.open_turns())
    assert len(team.events("turn_started")) == 6


def test_the_record_tells_the_turn_with_secrets_masked(team):
    team.git("init", "-q", cwd=team.cwd)
    command = "git commit -q --allow-empty -m work; echo $TOKEN sk-ant-abcdefghijklmnopqrstuv"
    team.add("ada", command, env={"TOKEN": "${SECRET}"})
    team.up(env={"SECRET": "hunter2hunter2"})
    team.ask("ada", "do the work")
    eventually(lambda: team.events("turn_ended"))
    [record] = team.records("ada")
    commit, author = team.git("log", "--format=%H %an", cwd=team.cwd).split()
    assert all(part in record for part in ["do the work", "[masked] [masked]", "before: none", f"after: {commit}"])
    assert (author, "hunter2" in team.run("logs", "ada").stdout) == ("ada", False)
    team.committed()
    assert team.history("agents/ada/turns") == ["ada: ada → human: done: [masked] [masked]"]


def test_an_unfilled_placeholder_stops_the_turn_before_anything_runs(team, hive):
    team.add("ada", 'touch ran; cat "$HIVE_PROMPT_FILE"')
    (team.cwd / ".hive").mkdir()
    (team.cwd / ".hive/SOUL.md").write_text("Be {brief}.")
    path = team.root / "agents/ada/identity.md"
    path.write_text(path.read_text() + "Work on {app:repo}. {temp:hint?}\n")
    job = hive.send("ada", "go")
    team.up()
    [alert] = eventually(lambda: team.alerts("fault"))
    assert f"identity.md:{len(path.read_text().splitlines())}" in alert.text
    assert not (team.cwd / "ran").exists()
    team.run("state", "set", "temp:hint", "Hurry.", "--agent", "ada")
    team.run("state", "set", "app:repo", "comb")
    first = team.answer_to(job).body
    assert first.startswith("## SOUL.md\n\nBe {brief}.")
    assert "Work on comb. Hurry." in first
    assert "Hurry" not in team.ask("ada", "again")


@pytest.mark.shared
def test_a_job_that_was_answered_is_not_done_again_when_the_turn_then_fails(team, hive):
    team.add("ada", "hive send human result; exit 1")
    assert team.ask("ada", "go") == "result"
    eventually(lambda: team.events("turn_ended"))
    assert (hive.inbox("ada"), team.alerts()) == ([], [])


@pytest.mark.shared
def test_taking_its_own_mail_away_does_not_give_an_agent_endless_attempts(team, hive):
    team.script("ada", 'hive("ack", message["id"]); sys.exit("broken")', max_attempts=2)
    assert "broken" in team.ask("ada", "go", status=1)
    assert len(team.events("turn_started")) == 2


@pytest.mark.shared
def test_a_request_that_could_not_be_sent_keeps_the_job_open(team):
    code = """
        if "job" in message:
            print("failed:", message["body"])
        else:
            post(to="wroker", act="request", body="go")
            print("delegated")
    """
    team.script("lead", code)
    team.add("worker")
    assert "nearest: worker" in team.ask("lead", "go")


def test_a_turn_that_cannot_be_closed_raises_an_alert_and_is_not_repeated(team, hive):
    team.add("ada", 'rmdir "$AGENT_DIR/inbox/.done"; touch "$AGENT_DIR/inbox/.done"; echo ok')
    team.up()
    hive.send("ada", "go")
    assert "ada's answer and mail are held up" in eventually(team.alerts)[0].text
    (team.root / "agents/ada/inbox/.done").unlink()
    eventually(lambda: not (hive.inbox("ada") or team.alerts()))
    assert len(team.events("turn_started")) == 1


def test_a_request_saved_straight_into_an_inbox_is_answered(team, hive):
    team.add("ada", "echo ok")
    (team.root / "agents/ada/inbox/mine.json").write_text('{"from": "human", "act": "request", "body": "go"}')
    team.up()
    assert eventually(hive.inbox)[0].body == "ok"


@pytest.mark.shared
def test_an_answer_over_the_limit_is_cut_at_the_limit(team):
    team.script("ada", 'print("é" * 600_000)')
    assert 1_040_000 < len(team.ask("ada", "go").encode()) <= 1024 * 1024
