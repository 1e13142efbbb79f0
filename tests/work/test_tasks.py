import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_harness import HiveError
from tests.team import eventually


@pytest.fixture(autouse=True)
def _agents(team):
    team.add("ada")
    team.add("bob")


def statuses(hive):
    return {task["id"]: task["status"] for task in hive.tasks.all()}


# All start at one moment. Each takes the lock anew for each task, but commits once: 200 commits, one after another and
# of seven git commands each, would take minutes on a busy machine.
ADDER = """
import os, sys
from hive_harness.parts import Parts
hive = Parts(sys.argv[1])
os.write(1, b"ready\\n")
sys.stdin.read()
with hive.call():
    for _ in range(25):
        hive.tasks.add("x", "human")
"""


def test_eight_processes_add_tasks_and_one_claim_wins(team):
    command, pipe = [sys.executable, "-c", ADDER, team.home], subprocess.PIPE
    adders = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in range(8)]
    assert [adder.stdout.readline() for adder in adders] == [b"ready\n"] * 8
    for adder in adders:
        adder.stdin.close()
        adder.stdout.close()
    assert [adder.wait() for adder in adders] == [0] * 8
    assert len({task["id"] for task in team.json("task", "list")}) == 200
    claims = [team.start("task", "claim", "t7", "--agent", name) for name in ["ada", "bob"] * 4]
    assert sorted(claim.wait() for claim in claims) == [0] + [1] * 7
    assert not team.git("status", "--porcelain")


def test_finishing_the_last_dependency_wakes_the_owner_and_the_answer_finishes_the_task(team, hive):
    first = team.json("task", "add", "Write it", "--owner", "ada", "--body", "In CSV.")
    team.run("task", "add", "Document it", "--owner", "bob", "--after", first["id"])
    [request] = hive.inbox("ada")
    assert (request.act, request["task"], "In CSV." in request.body, hive.inbox("bob")) == ("request", "t1", True, [])
    assert team.run("task", "list").stdout == (
        "DOING (1)\n  t1  ada  Write it\n\nOPEN (1)\n  t2  bob  Document it  (waits for t1)\n"
    )
    hive.send("human", "written", sender="ada", in_reply_to=request.id)
    assert (statuses(hive), hive.inbox("bob")[0].subject) == ({"t1": "done", "t2": "doing"}, "Task t2: Document it")
    assert "ada: written" in team.run("task", "show", "1").stdout


def test_hand_edits_assign_reassign_and_finish_and_are_kept(team, hive):
    path = team.root / "tasks/Fix-Login.md"
    text = "---\n# mine\nOwner: Ada\ncolour: teal\n---\n# Fix the login\n"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert [task["title"] for task in team.json("task", "list")] == ["Fix the login"]
    assert len(hive.inbox("ada")) == 1
    path.write_text(path.read_text().replace("Ada", "bob"))
    hive.settle()
    assert (hive.inbox("ada"), len(hive.inbox("bob"))) == ([], 1)
    path.write_text(path.read_text().replace("doing", "Done"))
    hive.settle()
    assert (hive.inbox("bob"), [message.act for message in hive.inbox()]) == ([], ["refuse", "done"])
    assert ("# mine" in path.read_text(), "colour: teal" in path.read_text()) == (True, True)


def test_a_long_note_is_kept_whole_or_refused(hive):
    hive.tasks.add("Count", "human")
    hive.tasks.note("t1", "human", text := " ".join(map(str, range(5000))))
    assert text in hive.tasks.show("t1")["notes"]
    with pytest.raises(HiveError, match="200,000 characters"):
        hive.tasks.note("t1", "human", text * 10)


def test_titles_and_ids_that_look_like_numbers_are_read_as_written(team, hive):
    (team.root / "tasks/01.md").write_text("---\ntitle: 1.10\nstatus: done\n---\n")
    (team.root / "tasks/02.md").write_text("---\nafter: [01]\n---\n")
    assert (hive.tasks.show("01")["title"], hive.tasks.show("02")["waits_for"]) == ("1.10", [])


def test_a_broken_task_raises_an_alert_and_hides_no_other(team, hive):
    hive.tasks.add("Good", "human")
    (team.root / "tasks/t2.md").write_text("---\ntitle: x\nstatus: finnished\n---\n")
    assert len(team.json("task", "list")) == 2
    assert "t2.md:3" in team.alerts("task")[0].text
    assert "t2.md:3" in team.run("task", "done", "t2", status=1).stderr
    assert hive.tasks.add("Next", "human")["id"] == "t3"


def test_a_cycle_is_refused_and_named(team, hive):
    for after in ([], ["t1"], ["t2"]):
        hive.tasks.add("x", "human", after=after)
    with pytest.raises(HiveError, match=r"t1 → t3 → t2 → t1"):
        hive.tasks.edit("t1", "human", after=["t3"])
    path = team.root / "tasks/t1.md"
    path.write_text(path.read_text().replace("[]", "[t2]"))
    assert "wait for each other" in team.alerts("task")[0].text


def test_the_tasks_of_an_archived_agent_raise_an_alert(team, hive):
    hive.tasks.add("Write it", "human", owner="ada")
    team.add("ada", archived=True)
    assert "ada, who is archived" in team.alerts("task")[0].text
    team.run("task", "assign", "t1", "bob")
    assert (team.alerts(), len(hive.inbox("bob"))) == ([], 1)


LEAD = """
if "job" in message:
    print(*(reply["act"] for reply in message["replies"]))
elif message["from"] == "human":
    hive("task", "add", "First", "--owner", "one")
    hive("task", "add", "Second", "--owner", "two", "--after", "t1")
"""


@pytest.mark.parametrize(
    ("first", "answer", "outcome"),
    [
        ("echo ok", "done done", ["done", "done"]),
        ("hive task done t1", "done done", ["done", "done"]),
        ("hive task block t1 'no access'", "refuse", ["blocked", "open"]),
    ],
)
def test_assigned_tasks_count_toward_the_assigners_job(team, hive, first, answer, outcome):
    team.script("lead", LEAD)
    team.add("one", first)
    team.add("two", "echo ok")
    team.up()
    job = hive.send("lead", "go")
    assert team.answer_to(job).body == answer
    assert list(statuses(hive).values()) == outcome
    assert {event["caused_by"] for event in team.events("message", actor="lead", act="request")} == {job.id}


def test_a_hand_edit_wakes_the_owner_under_a_supervisor(team, hive):
    team.add("cy", "echo ok")
    team.up()
    path = team.root / "tasks/t1.md"
    path.write_text("---\ntitle: Count\nowner: cy\n---\n")
    eventually(lambda: "status: done" in path.read_text())


def test_concurrent_additions_to_the_board_are_all_kept(team):
    before = (team.root / "board.md").read_text()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: team.run("board", "add", f"- line {number}"), range(8)))
    shown = team.run("board").stdout
    assert (shown.startswith(before), [f"line {number}" in shown for number in range(8)]) == (True, [True] * 8)


def test_releasing_a_tasks_request_takes_the_task_up_again(team, hive):
    team.add("cy", "test -e fixed", max_attempts=1)
    hive.tasks.add("Count", "human", owner="cy")
    team.up()
    eventually(lambda: statuses(hive) == {"t1": "blocked"})
    (team.cwd / "fixed").touch()
    hive.release(hive.inboxes.set_aside("cy")[0])
    eventually(lambda: statuses(hive) == {"t1": "done"})


def test_a_claim_that_is_left_lying_raises_an_alert_and_holds_no_job_open(team, hive):
    lead = """
        if "job" not in message:
            hive("task", "add", "First")
            hive("task", "add", "Second", "--owner", "ada", "--after", "t1")
            hive("send", "cy", "Take t1")
    """
    team.script("lead", lead)
    team.add("cy", "hive task claim t1")
    team.up()
    assert team.answer_to(hive.send("lead", "go")).act == "done"
    assert "cy claimed task t1" in team.alerts("task")[0].text


def test_a_file_that_is_gone_while_an_editor_saves_it_withdraws_nothing(team, hive):
    hive.tasks.add("Count", "human", owner="ada")
    (team.root / "tasks/t1.md").rename(team.root / "tasks/t1.md~")
    hive.reconcile()
    assert len(hive.inbox("ada")) == 1
    os.utime(team.root / "tasks", (0, 0))
    hive.reconcile()
    assert (hive.inbox("ada"), "was deleted" in hive.inbox()[0].body) == ([], True)


def test_two_files_with_one_id_raise_an_alert(team):
    for name in ("t1.md", "T1.md"):
        (team.root / "tasks" / name).write_text("Count")
    assert "have the same id" in team.alerts("task")[0].text


def test_a_cancelled_task_is_withdrawn_from_its_owner_and_a_done_one_cannot_be(team, hive):
    team.run("task", "add", "Write it", "--owner", "ada")
    team.run("task", "add", "Document it", "--owner", "bob", "--after", "t1")
    team.run("task", "cancel", "t1", "Not needed.")
    assert (statuses(hive), hive.inbox("ada"), hive.inbox("bob")) == ({"t1": "cancelled", "t2": "open"}, [], [])
    assert "Not needed." in team.run("task", "show", "t1").stdout
    assert [alert.text for alert in team.alerts()] == ["task t2 waits for t1, which is cancelled"]
    team.run("task", "done", "t2")
    assert "t2 is done" in team.run("task", "cancel", "t2", status=1).stderr
