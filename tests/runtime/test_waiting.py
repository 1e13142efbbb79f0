"""`hive send --wait`."""

import pytest

from tests.team import eventually


def test_every_recipients_answer_is_printed(team):
    team.add("ada", "echo one")
    team.add("bob", "echo two")
    team.up()
    assert team.ask("broadcast", "?") == "ada:\none\nbob:\ntwo"


def test_no_supervisor_and_a_time_out_fail_and_keep_the_mail(team, hive):
    team.add("ada", "true", paused=True)
    assert "hive up" in team.run("send", "ada", "one", "--wait", status=1).stderr
    team.up()
    said = team.run("send", "ada", "two", "--wait", "--timeout", "1", status=1).stderr
    assert "hive resume ada" in said
    assert "timed out" in said
    assert [message.body for message in hive.inbox("ada")] == ["one", "two"]


@pytest.mark.shared
def test_a_refusal_is_printed_and_fails(team):
    team.add("ada", "hive send human 'not today' --act refuse")
    assert team.ask("ada", "?", status=1) == "not today"


@pytest.mark.shared
def test_a_waiting_turn_holds_no_slot_and_uses_no_time(team, hive):
    team.configure(max_running=1)
    team.add("lead", "hive send bob go --wait", turn_timeout=3, max_attempts=1)
    team.add("bob", "hive send lead 'on it' --act agree > /dev/null; sleep 3.2; echo built")
    job = hive.send("lead", "go")
    eventually(lambda: team.status_of("lead")["status"] == "waiting")
    assert team.answer_to(job).body == "built"
    eventually(lambda: not hive.inbox("lead"))
    assert len(team.events("turn_started", agent="lead")) == 1


@pytest.mark.parametrize(
    "worker",
    [
        'print("port", hive("send", "lead", "Which port?", "--wait").stdout)',
        'print("port", message["body"]) if "job" in message else hive("send", "lead", "Which port?", "--act", "query")',
    ],
    ids=["waits", "ends-its-turn"],
)
@pytest.mark.shared
def test_a_question_ends_the_wait_early_and_it_can_go_on(team, worker):
    lead = """
        question = json.loads(hive("send", "bob", "Deploy", "--wait", "--json").stdout)["question"]
        print(question["body"], hive("send", "bob", "8080", "--reply-to", question["id"], "--wait").stdout)
    """
    team.configure(max_running=1)
    team.script("lead", lead)
    team.script("bob", worker)
    assert team.ask("lead", "go") == "Which port? port 8080"


@pytest.mark.shared
def test_a_cycle_of_waits_is_refused(team):
    for name, other in [("ada", "bob"), ("bob", "cy"), ("cy", "ada")]:
        team.add(name, f"hive send {other} go --wait 2>&1; true")
    assert "wait for each other: cy → ada → bob → cy" in team.ask("ada", "go")
    assert team.events("message", actor="cy", to="ada") == []


@pytest.mark.shared
def test_a_caller_that_gives_up_gets_the_answer_as_mail(team, hive):
    lead = """
        if "job" in message:
            print("late:", message["body"])
        else:
            waiter = subprocess.Popen(["hive", "send", "bob", "go", "--wait"])
            until("asked")
            waiter.kill()
    """
    team.script("lead", lead)
    team.script("bob", 'Path("asked").touch(); until("go"); print("built")')
    job = hive.send("lead", "go")
    eventually(lambda: team.events("turn_ended", agent="lead"))
    (team.cwd / "go").touch()
    assert team.answer_to(job).body == "late: built"


@pytest.mark.shared
def test_a_deadlock_through_a_delegation_ends_with_a_question(team, hive):
    team.script("ada", 'until("go"); print(hive("send", "bob", "sub", "--wait").stdout)')
    team.script("bob", 'hive("send", "cy", "subsub") if "job" not in message else print("ok")')
    team.script("cy", 'print(hive("send", "ada", "help", "--wait").stdout if message["body"] == "two" else "ok")')
    jobs = [hive.send("ada", "one"), hive.send("cy", "two")]
    eventually(lambda: team.events("turn_waiting"))
    (team.cwd / "go").touch()
    assert [team.answer_to(job).act for job in jobs] == ["done", "done"]
