"""The `Hive` class, with no supervisor."""

import json
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from hive_harness import Hive, HiveError
from hive_harness.store.settings import FIELDS, Settings


def snapshot(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def test_a_new_hive_is_committed_and_explains_every_setting(tmp_path):
    hive = Hive.init(tmp_path)
    tracked = subprocess.check_output(["git", "ls-files"], cwd=hive.root, text=True).split()
    assert {"hive.toml", "registry.json", "log.jsonl", "board.md", "permissions.json", ".gitignore"} <= set(tracked)
    text = (hive.root / "hive.toml").read_text()
    assert tomllib.loads(text)["format"] == 1
    assert all(setting.metadata["meaning"] in text for setting in FIELDS.values())
    assert (hive.settings.current(), hive.settings.alerts()) == (Settings(), [])
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700


def test_init_again_changes_nothing(team):
    (team.root / "board.md").write_text("ours\n")
    team.hive.agents()
    before = team.history()
    Hive.init(team.home)
    assert ((team.root / "board.md").read_text(), team.history()) == ("ours\n", before)


@pytest.mark.parametrize("opener", [Hive, Hive.init])
def test_a_newer_format_is_refused_untouched(team, opener):
    team.configure(format=2)
    shutil.rmtree(team.home / "run")
    before = snapshot(team.home)
    with pytest.raises(HiveError, match=r"format 2.*upgrade"):
        opener(team.home)
    assert snapshot(team.home) == before
    team.configure(format=1)


def test_another_repository_is_not_taken_for_a_hive(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "hive"], check=True)
    with pytest.raises(HiveError, match="no hive"):
        Hive.init(tmp_path)
    assert [path.name for path in (tmp_path / "hive").iterdir()] == [".git"]


def test_the_documented_calls(team, hive):
    hive.ensure_agent("ada", role="reviewer", cwd=team.cwd, provider="command", command="./review.sh")
    message = hive.send("ada", "Review the parser", sender="human", subject="Review", act="request")
    assert hive.inbox("ada") == [message]
    stored = json.loads((team.root / f"agents/ada/inbox/{message.id}.json").read_text())
    assert stored | {"id": 0, "conversation": 0, "created_at": 0} == {
        "id": 0,
        "conversation": 0,
        "created_at": 0,
        "in_reply_to": None,
        "caused_by": None,
        "from": "human",
        "to": "ada",
        "act": "request",
        "subject": "Review",
        "body": "Review the parser",
        "hops": 0,
        "requires_reply": True,
        "needs_human": False,
    }
    hive.ack("ada", message.id)
    hive.ack("ada", message.id)
    assert hive.inbox("ada") == []
    assert team.history("agents/ada") == [
        "human: Add agent ada",
        "human: human → ada: request: Review",
        "ada: ada has handled 1 message: Review",
    ]
    assert not team.git("status", "--porcelain")


@pytest.mark.parametrize("message_id", ["nothing", "../identity", ""])
def test_ack_of_unknown_mail_is_an_error(team, hive, message_id):
    team.add("ada")
    with pytest.raises(HiveError, match="has no message"):
        hive.ack("ada", message_id)


def test_a_note_added_by_the_api_is_committed(team, hive):
    team.add("ada")
    hive.memory.add("The parser is slow.", "ada")
    assert team.history("agents/ada/memory.md")[-1] == "human: ada notes: The parser is slow."


def test_senders_in_many_processes_and_threads_leave_no_gap(team, hive):
    team.add("ada")
    code = "import sys; from hive_harness import Hive; h = Hive(sys.argv[1]); [h.send('ada', n) for n in range(5)]"
    others = [subprocess.Popen([sys.executable, "-c", code, team.home]) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: hive.send("ada", number), range(9)))
    assert [process.wait() for process in others] == [0, 0, 0]
    assert len(hive.inbox("ada")) == 24
    assert [event["seq"] for event in team.events()] == list(range(1, hive.journal.seq + 1))
    assert not team.git("status", "--porcelain")


def test_run_can_be_deleted_and_a_clone_is_a_hive(team, hive, tmp_path):
    team.add("ada")
    job = hive.send("ada", "Count the cells")
    team.git("clone", "-q", team.root, tmp_path / "copy/hive")
    shutil.rmtree(team.home / "run")
    for opened in (hive, Hive(tmp_path / "copy")):
        assert opened.send("human", "42", sender="ada", in_reply_to=job.id).act == "done"
        assert [message.body for message in opened.thread(job.id)] == ["Count the cells", "42"]
