"""Mail that is written in an editor."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from hive_harness.base.platforms import IS_LINUX
from tests.team import Team, eventually

MAIL = "---\nto: ada\nact: request\n---\nReview Zoë's parser.\n\n---\nto: nobody\n---\n\n    code\n"
BODY = "Review Zoë's parser.\n\n---\nto: nobody\n---\n\n    code"


@pytest.fixture(autouse=True)
def _ada(team):
    team.add("ada")


def aged(path, seconds=10):
    os.utime(path, (time.time() - seconds,) * 2)
    return path


def save(team, content, name="mail.md", sender="human"):
    return aged(team.drop(sender, content if isinstance(content, bytes) else content.encode(), name))


def bodies(team):
    return [message.body for message in team.hive.inbox("ada")]


def test_it_is_read_however_it_was_saved(team):
    forms = [MAIL.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")]
    forms += [MAIL.replace("\n", "\r\n").encode("utf-16"), MAIL.replace("\n", "\r"), f"\n\n{MAIL}", MAIL.rstrip()]
    forms += [f"````markdown\n{MAIL}````\n", MAIL.replace("to: ada", "To: Ada").replace("---\nR", "--- \n\nR")]
    for number, form in enumerate(forms):
        save(team, form, f"Brief {number}.{'MD' if number % 2 else 'md'}")
    found = [(one.sender, one.act, one.subject, one.body) for one in team.hive.inbox("ada")]
    assert found == [("human", "request", "Review Zoë's parser.", BODY)] * len(forms)
    assert (team.git("status", "--porcelain"), list(team.root.glob("human/outbox/[!.]*"))) == ("", [])
    team.run("verify")


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        *((text, text) for text in ("Re: tests", "Fix #12", "1.10", "no", "[urgent] `x` \\n 🐝", "2025-03-01")),
        *((text, text) for text in ('"make test" fails', "'tis done", '"a" or "b"', "> 5 failures", "{name} is unset")),
        ('"Quoted: yes"', "Quoted: yes"),
        ("'It''s quoted' # a comment", "It's quoted"),
        (">-\n  folded\n  lines", "folded lines"),
        ("\tAfter a tab", "After a tab"),
        ("two\n  lines", "two lines"),
    ],
)
def test_a_subject_is_what_was_typed(team, written, subject):
    save(team, f"---\nsubject: {written}\nto: ada\n---\nsubject: a: b\n")
    assert [(one.subject, one.body) for one in team.hive.inbox("ada")] == [(subject, "subject: a: b")]


def test_keys_mean_what_they_do_in_json(team):
    team.add("007")
    job = team.hive.send("ada", "Count")
    save(team, f"---\nin_reply_to: {job.id}\n---\n42\n", sender="ada")
    assert (team.hive.inbox()[0].act, team.answer_to(job).body) == ("done", "42")
    save(team, "---\nto: [007]\nfrom: ada\ndue: 2025-03-01\nsize: {1: 1.5, big: true, n: 0x10}\n---\nHi")
    [got] = team.json("inbox", "007")
    assert (got["from"], got["due"], got["size"]) == ("human", "2025-03-01", {"1": 1.5, "big": True, "n": 16})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Just a note\n", "line 1: there is no front matter"),
        ("---\nto: ada\nHello\n", "line 1: the front matter has no closing `---` line"),
        ("---\nact: inform\nto: [ada\n---\nHello\n", "line 3: not valid YAML"),
        ("---\nto: ada\nto: bob\n---\nHello\n", "line 3: not valid YAML: found duplicate key"),
        ("---\nto: ada\nbody: One\n---\nTwo\n", "line 3: there is a `body` key, and text below too"),
        ("---\n---\nHello\n", "the message has no `to`"),
        ("---\nto: ada\n---\n", "the message has no `body`"),
        ("---\nto: adda\n---\nHello\n", "there is no agent 'adda'"),
        ("---\nto: ada\n---\nHalf\0\0\0", "line 4: the text holds a zero byte"),
        (MAIL.encode("cp1252"), "line 5: the text is not valid UTF-8"),
        ("", "the file is empty"),
    ],
)
def test_a_bad_one_comes_back_with_its_cause_and_is_kept(team, content, cause):
    saved = save(team, content).read_bytes()
    [refusal] = team.hive.inbox()
    assert refusal.body.startswith(f"mail.md was not sent: {cause}")
    assert [path.read_bytes() for path in team.root.glob("human/outbox/.failed/*/*-mail.md")] == [saved]
    assert bodies(team) == []


def test_an_editors_own_files_are_left_alone(team):
    names = [".mail.md", ".mail.md.swp", "mail.md~", "#mail.md#", ".#mail.md", "~$mail.md", "mail.md___jb_tmp___"]
    paths = [save(team, MAIL, name) for name in [*names, "mail.md.tmp", "mail.md.crswap", "mail.md.bak"]]
    assert (bodies(team), team.hive.inbox(), team.alerts()) == ([], [], [])
    assert {path.read_text() for path in paths} == {MAIL}


def test_half_a_file_is_not_sent_though_it_parses(team, hive):
    path = team.drop("human", b"---\nto: ada\nsubject: Hi\n---\nThe first", "mail.md")
    assert hive.router.route() == {"human"}
    path.write_text("---\nto: ada\nsubject: Hi\n---\n")
    aged(path, 2)
    assert hive.router.route() == {"human"}
    path.write_text(MAIL)
    assert bodies(team) == [BODY]  # With no supervisor up, a command waits for it.


@pytest.mark.skipif(not IS_LINUX, reason="only Linux can tell")
def test_it_waits_for_a_writer_that_has_it_open(team):
    with (path := team.root / "human/outbox/mail.md").open("wb", buffering=0) as file:
        file.write(b"---\nto: ada\n---\nThe first half, ")
        aged(path)
        assert bodies(team) == []
        file.write(b"and the second.")
    aged(path)
    assert bodies(team) == ["The first half, and the second."]


def test_an_agents_file_is_the_answer_of_its_turn(team):
    team.script("bob", """Path(os.environ["AGENT_DIR"], "outbox/a.md").write_text("---\\nto: human\\n---\\n# Done")""")
    team.up()
    assert team.answer_to(team.hive.send("bob", "Go")).body == "# Done"


@pytest.fixture
def old(tmp_path):
    """The home of a hive of the first release, with Markdown in two outboxes."""
    root = tmp_path / "old/hive"
    subprocess.run(["git", "clone", "-q", Path(__file__).parents[1] / "format-1.bundle", root], check=True)
    for path in (root / "human/outbox/old.md", root / "agents/bob/outbox/old.md"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(MAIL)
        aged(path)
    return root.parent


@pytest.mark.parametrize("first", ["status", "init", "cost", "verify", "doctor", "send cy Hi", "up --detach"])
def test_what_lay_there_before_the_upgrade_is_not_sent(team, tmp_path, old, first):
    team.run("--home", old, *first.split(), status=None)
    aged(Path(shutil.copy(old / "hive/human/outbox/old.md", old / "hive/human/outbox/new.md")))
    with Team(tmp_path, "old") as upgraded:
        eventually(lambda: upgraded.run("inbox") and upgraded.events("message", subject="Review Zoë's parser."))
        upgraded.run("down")
        assert len(upgraded.events("message", subject="Review Zoë's parser.")) == 1
        assert [path.read_text() for path in upgraded.root.glob("**/outbox/*.md")] == [MAIL] * 2


def test_that_outlasts_run_and_a_clone_and_renaming_sends_one(team, tmp_path, old):
    team.run("--home", old, "status")
    shutil.rmtree(old / "run")
    team.git("add", "human/outbox/old.md", cwd=old / "hive")
    team.git("commit", "-qm", "Keep my draft", cwd=old / "hive")
    team.git("clone", "-q", old / "hive", tmp_path / "clone/hive")
    aged(Path(shutil.copy(old / "hive/human/outbox/old.md", tmp_path / "clone/hive/human/outbox/new.md")))
    for home, sent in (("old", 0), ("clone", 1)):
        with Team(tmp_path, home) as one:
            path = aged(one.root / "human/outbox/old.md")
            assert bodies(one).count(BODY) == sent
            assert (one.alerts("outbox")[0].file, "rename it" in one.alerts("outbox")[0].fix) == (str(path), True)
            path.rename(path.with_name("now.md"))
            assert bodies(one).count(BODY) == sent + 1
            one.run("verify")


def test_while_the_list_is_broken_no_markdown_is_sent(team):
    (team.root / ".earlier-drafts.json").write_text("[]")
    save(team, MAIL)
    assert bodies(team) == []
    assert ".earlier-drafts.json:1" in team.alerts("outbox")[0].text
    (team.root / ".earlier-drafts.json").write_text(json.dumps({"files": {}}))
    assert bodies(team) == [BODY]
