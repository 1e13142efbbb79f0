"""Jobs, answers and loop limits, among agents that handle their own mail."""

import pytest

from hive_harness import HiveError


@pytest.fixture(autouse=True)
def _agents(team):
    team.add("ada")
    team.add("bob")


@pytest.mark.parametrize(
    ("asked", "reply", "closes"),
    [("request", "agree", False), ("request", "done", True), ("request", "refuse", True), ("query", "inform", True)],
)
def test_what_closes_a_job(hive, asked, reply, closes):
    job = hive.send("ada", "?", act=asked)
    answer = hive.send("human", "!", sender="ada", act=reply, in_reply_to=job.id)
    assert (answer.conversation, not hive.ledger.owed_by("ada")) == (job.conversation, closes)


def test_a_file_with_no_act_informs_or_answers(team, hive):
    job = hive.send("ada", "?")
    team.drop("ada", {"to": "bob", "body": "x"}, "1.json")
    team.drop("ada", {"in_reply_to": job.id, "body": "x"}, "2.json")
    assert [hive.inbox(owner)[0].act for owner in ("bob", "human")] == ["inform", "done"]


def test_each_recipient_owes_its_own_answer(hive):
    job = hive.send("broadcast", "?")
    hive.send("human", "!", sender="ada", in_reply_to=job.id)
    assert [len(hive.ledger.owed_by(owner)) for owner in ("ada", "bob")] == [0, 1]


def test_archiving_refuses_what_is_owed(hive):
    job = hive.send("ada", "?")
    hive.ensure_agent("ada", archived=True)
    [refusal] = hive.inbox("human")
    assert (refusal.act, refusal.in_reply_to, "archived" in refusal.body) == ("refuse", job.id, True)
    with pytest.raises(HiveError, match="unarchive"):
        hive.send("ada", "?")
    assert hive.send("broadcast", "!", act="inform")
    assert hive.inbox("ada") == []


def test_a_question_to_the_human_needs_you_until_it_is_answered(team, hive):
    question = hive.send("human", "Which port?", sender="ada", act="query")
    assert question.id in team.alerts("question")[0].fix
    hive.send("ada", "8080", in_reply_to=question.id)
    assert team.alerts() == []


def volley(hive):
    message = hive.send("bob", "ping", sender="ada", act="inform")
    while not hive.ledger.held():
        message = hive.send(message.sender, "ping", sender=message.to, act="inform", in_reply_to=message.id)
    return message


def test_mail_past_max_hops_is_held_and_released(team, hive):
    team.configure(max_hops=3)
    held = volley(hive)
    assert (held.hops, hive.inboxes.is_unread(held.to, held.id)) == (4, False)
    assert team.alerts("held")[0].fix.startswith(f"hive release {held.id}")
    hive.release(held.id)
    assert (hive.inbox(held.to)[-1].id, hive.inbox(held.to)[-1].hops, team.alerts()) == (held.id, 0, [])
    with pytest.raises(HiveError, match="is held or set aside"):
        hive.release(held.id)


def test_held_mail_can_be_dropped_and_its_file_is_kept(team, hive):
    team.configure(max_turns=2)
    held = volley(hive)
    team.run("ack", held.id)
    assert team.alerts() == []
    assert hive.thread(held.id)[-1] == held


def test_the_operator_takes_mail_from_an_agent_only_by_naming_it(team, hive):
    job = hive.send("ada", "?", sender="bob", needs_human=True)
    team.run("ack", job.id)
    team.run("ack", job.id)
    other = hive.send("ada", "?")
    assert "--agent ada" in team.run("ack", other.id, status=1).stderr
    assert hive.inbox("ada") == [job, other]
    team.run("ack", job.id, "--agent", "ada")
    assert (hive.inbox("ada"), hive.inbox("bob")[0].act) == ([other], "refuse")


def test_an_answer_that_an_external_agent_owes_for_long_needs_you(team, hive):
    job = hive.send("ada", "?")
    hive.ack("ada", job.id)
    assert team.alerts() == []
    team.add("ada", turn_timeout=0.001)
    assert job.id in team.alerts("overdue")[0].fix


def test_an_archived_agents_question_no_longer_needs_you(team, hive):
    hive.send("human", "Which?", sender="ada", act="query")
    team.add("ada", archived=True)
    assert team.alerts() == []


def test_requires_reply_makes_a_request_and_commas_part_names(team, hive):
    team.add("jane", name="Doe, Jane")
    team.drop("ada", {"to": "bob, human", "body": "?", "requires_reply": True})
    assert (hive.inbox("bob")[0].act, hive.inbox("bob")[0].to) == ("request", ["bob", "human"])
    assert hive.send("doe, jane", "?").to == "jane"
