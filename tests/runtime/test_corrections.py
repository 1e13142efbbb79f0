"""`hive steer`."""

import threading

from hive_harness.mail.turns import Ending
from tests.runtime.models import vendors
from tests.team import eventually

__all__ = ["vendors"]


def test_a_correction_joins_the_turn_and_is_mail_in_git(team, hive, vendors):
    vendor = vendors[0]
    vendor.add(team, "ada")
    team.up()
    job = hive.send("ada", vendor.model.play({"shell": "echo > begun; exec sleep 600"}, {"text": "wrong"}))
    team.file("begun")
    text = f"Use `tabs` and $HOME {vendor.model.play({'text': 'corrected'})}"
    assert "within its turn" in team.run("steer", "ada", "-", stdin=text).stdout
    assert (team.answer_to(job).body, text in vendor.heard()) == ("corrected", True)
    eventually(lambda: team.events("turn_ended"))
    assert (len(team.events("turn_started")), hive.inbox("ada"), text in team.records("ada")[0]) == (1, [], True)
    team.committed()
    assert any(line.startswith("human: human → ada: inform: Correction: Use") for line in team.history())
    assert [message.body for message in hive.inboxes.thread(job.id)][1:] == [text, "corrected"]


def test_a_correction_outlasts_a_turn_that_fails_and_a_session_that_is_lost(team, hive, vendors):
    vendor, release = vendors[0], threading.Event()
    vendor.add(team, "ada")
    team.add("bob")
    vendor.model.troubles = [{"status": 529, "until": release}, {"shell": "hive send bob help"}, {"text": "asked"}]
    team.up()
    job = hive.send("ada", "go")
    eventually(lambda: vendor.model.requests)
    hive.steer("ada", "use tabs")
    eventually(lambda: team.events("turn_steered"))
    release.set()
    eventually(lambda: team.events("turn_ended", outcome="done"))
    assert "use tabs" in vendor.heard()
    team.run("restart", "ada", "--fresh")
    hive.send("ada", "here", sender="bob", in_reply_to=hive.inbox("bob")[0].id)
    team.answer_to(job)
    assert ("use tabs" in vendor.heard(), len(team.events("session_opened"))) == (True, 2)


def test_a_turn_that_is_just_ending_does_not_answer_without_the_correction(team, hive, vendors):
    vendors[0].add(team, "ada")
    job = hive.send("ada", "go")
    hive.turns.begin("ada", [job], "")
    hive.steer("ada", "use tabs")
    hive.turns.end("ada", hive.settings.current(), Ending.DONE, "too early")
    assert hive.ledger.open_job(job.id, "ada")
    team.up()
    assert (team.answer_to(job).body, "use tabs" in vendors[0].heard()) == ("ok", True)


def test_a_correction_is_set_aside_with_its_job(team, hive, vendors):
    vendors[0].add(team, "ada")
    job = hive.send("ada", "go")
    hive.turns.begin("ada", [job], "")
    correction = hive.steer("ada", "use tabs")["message"]
    hive.turns.end("ada", hive.settings.current(), Ending.INTERRUPTED, "")
    assert (hive.inbox("ada"), hive.inboxes.set_aside("ada")) == ([], [job.id, correction["id"]])


def test_an_idle_agent_and_a_program_get_it_as_mail(team, hive):
    team.add("ada", "cat >> heard")
    team.add("old", archived=True)
    assert "gets it as mail" in team.run("steer", "ada", "use tabs").stdout
    assert "is empty" in team.run("steer", "ada", " ", status=1).stderr
    assert "archived" in team.run("steer", "old", "x", status=1).stderr
    assert "for the operator" in team.run("steer", "ada", "x", status=1, env={"AGENT_ID": "ada"}).stderr
    team.up()
    assert "use tabs" in team.file("heard")
