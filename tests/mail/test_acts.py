"""A model names the act of mail to the sender of its job, and `hive send` tells what it did."""

import pytest

from hive_harness import HiveError
from hive_harness import operations as ops
from hive_harness.mail.drafts import read_draft
from tests import scripted
from tests.mail.turns import begin, end


@pytest.fixture
def job(team, hive):
    """The human's, which a model is working on."""
    team.add("lead", provider="claude")
    team.add("bob")
    job = hive.send("lead", "Export it")
    begin(hive, "lead")
    return job


def send(team, sender, *arguments, status=0):
    return team.run("send", *arguments, status=status, env={"AGENT_ID": sender, "HIVE_ROOT": str(team.root)})


def test_with_no_act_nothing_is_sent_or_closed(team, hive, job):
    ways = [["human"], ["Human", "--wait"], ["bob,human"], ["human", "--reply-to", job.id], ["human", "--json"]]
    for to, *options in ways:
        done = send(team, "lead", to, "CSV?", *options, status=1)
        [line] = done.stderr.splitlines()
        assert all(word in line for word in (job.id, "--act", "`query`", "`inform`", "`done`", "`refuse`"))
        assert done.stdout == ""
    with pytest.raises(HiveError, match="must name its act"):  # As the MCP tool calls it.
        ops.mail.send(ops.Client(hive, "lead"), "human", "CSV?", subject="", act=None, in_reply_to="")
    assert (hive.thread(job.id), [one.id for one in hive.ledger.owed_by("lead")]) == ([job], [job.id])
    assert hive.send("bob", "Count the rows", sender="lead").act == "request"


@pytest.mark.parametrize("to", [{"to": "human"}, {"to": ["bob", "human"]}, {}], ids=["one", "several", "reply"])
def test_a_file_with_no_act_comes_back_and_the_job_waits_for_another_try(team, hive, job, to):
    team.drop("lead", {"body": "CSV?", **(to or {"in_reply_to": job.id})})
    end(hive, "lead", "I have asked.")
    [kept] = (team.root / "agents/lead/outbox/.failed").rglob("*.json")
    assert (hive.inbox("human"), hive.inbox("bob"), "CSV?" in kept.read_text()) == ([], [], True)
    assert all(part in begin(hive, "lead").text for part in ("must name its act", kept.name))
    end(hive, "lead", "It is CSV.")
    assert [(mail.act, mail.body) for mail in hive.inbox("human")] == [("done", "It is CSV.")]


def test_who_counts_as_a_model(team, hive, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    acts = {}
    for provider in ("scripted", "codex", "command", "process", "external"):
        team.add(provider, provider=provider)
        job = hive.send(provider, "?")
        try:
            acts[provider] = hive.post.send(provider, read_draft({"in_reply_to": job.id, "body": "!"})).act
        except HiveError:
            acts[provider] = None
    assert acts == {"scripted": None, "codex": None, "command": "done", "process": "done", "external": "done"}


@pytest.mark.parametrize("names_the_job", [False, True])
def test_a_question_keeps_the_job_open_and_its_answer_wakes_the_asker(team, hive, job, names_the_job):
    asked = send(team, "lead", "human", "CSV?", "--act", "query", *(["--reply-to", job.id] * names_the_job))
    question = asked.stdout.strip()
    assert asked.stderr == f"Sent `query` to human. Your job {job.id} from human stays open.\n"
    end(hive, "lead", "I have asked.")
    hive.turns.follow_up(hive.roster.named("lead"))
    assert ([mail.id for mail in hive.inbox("human")], hive.inbox("lead")) == ([question], [])
    answered = team.run("send", "lead", "Yes, CSV", "--reply-to", question)
    assert answered.stderr == f"Sent `done` to lead. It answers {question}, which is now closed.\n"
    assert "Yes, CSV" in begin(hive, "lead").text
    end(hive, "lead", "It is CSV.")
    assert team.answer_to(job).body == "It is CSV."


def test_the_receipt_tells_of_a_question_that_is_not_answered_and_of_held_mail(team, hive, job):
    question = hive.send("human", "CSV?", sender="lead", act="query")
    assert f"query stays open: answer it with --reply-to {question.id}" in team.run("send", "lead", "Yes").stderr
    assert team.run("send", "bob", "Hello", "--act", "inform").stderr == "Sent `inform` to bob.\n"
    team.configure(max_turns=1)
    assert "It is held, past max_turns" in send(team, "lead", "bob", "Count").stderr
    assert f"It answers {job.id}" in send(team, "lead", "human", "No", "--act", "refuse").stderr
