"""`STATUS.md`."""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from hive_harness.base.markdown import inline
from hive_harness.runtime.status_page import refresh
from hive_harness.store.alerts import Alert
from tests.team import Team, eventually

HOSTILE = "<img src=x> ![a](//b) [c](d) | `e` *f* _g_ ~~h~~ &amp; \\[i\\](j) <http://k.com> $l$ snake_case\n\n# m \\"


def page(team, name="STATUS.md"):
    return (team.root / name).read_text()


def parts_of(text):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [part for block in blocks for part in block.children or [block]]


def links(team):
    return {unquote(part.attrs["href"]) for part in parts_of(page(team)) if part.type == "link_open"}


@pytest.fixture
def project(team):
    team.git("init", "-q", cwd=team.cwd)
    team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)
    return team.cwd


def test_with_no_supervisor_each_change_shows_and_links_to_its_file(team, hive, project):
    team.add("ada", role="Reviews changes")
    assert "| [ada](agents/ada/identity.md) | Reviews changes | idle | external | 0 |" in page(team)
    question = hive.send("human", "CSV or JSON?", sender="ada", act="query")
    assert "CSV or JSON?" in page(team)
    (team.root / "goals/my goal (1).md").write_text(f"---\ncwd: {project}\n---\nAdd CSV export\n")
    (team.root / "hive.toml").write_text("format = 1\nmax_running = 0\n")
    team.run("agent", "list")
    [goal] = team.json("goal", "list")
    assert "| Add CSV export | queued" in page(team)
    assert links(team) >= {os.path.relpath(goal["file"], team.root), "hive.toml", hive.ledger.entry(question.id).file}
    assert [path for path in links(team) if not (team.root / path).exists()] == []
    assert (team.git("status", "--porcelain"), team.history("STATUS.md")) == ("", [])
    assert "STATUS.md" not in team.run("doctor", status=None).stdout


def test_the_supervisor_keeps_it_current(team, hive):
    team.script("ada", 'until("go")')
    team.up()
    hive.send("ada", "Count the bees")
    eventually(lambda: "| working | command | 1 | Count the bees |" in page(team))
    assert "The supervisor is up." in page(team)
    (team.cwd / "go").touch()
    eventually(lambda: "| idle | command | 0 |  |" in page(team) and "1 unread message" in page(team))
    (team.root / "STATUS.md").unlink()
    eventually((team.root / "STATUS.md").exists)
    team.run("down")
    assert ("The supervisor is down" in page(team), team.history("STATUS.md")) == (True, [])


def test_it_is_not_written_again_as_time_passes(team, hive, monkeypatch):
    team.add("ada", "exit 1", retry_delay=300)
    team.up()
    hive.send("ada", "Fail")
    eventually(lambda: "tries again at 20" in page(team))
    team.run("down")
    before = os.stat(team.root / "STATUS.md")
    later = team.events()[-1]["ts"] + 20_000
    monkeypatch.setattr("hive_harness.runtime.status.now_ms", lambda: later)
    assert "tries again in" in team.run("status").stdout
    refresh(hive)
    after = os.stat(team.root / "STATUS.md")
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_text_stays_text(team, hive, project):
    def shape(text):
        team.add("ada", role=text)
        (team.root / "goals/one.md").write_text(f"---\ncwd: {project}\n---\n{text}\n")
        hive.problems.report("test", Alert("test", text, text))
        team.run("status")
        return [part.type for part in parts_of(page(team))]

    assert shape("plain") == shape(HOSTILE)
    shown = " ".join(HOSTILE.split())
    assert sum(part.content.endswith(shown) for part in parts_of(page(team))) == 3
    assert inline("see https://a.com, www.b.com") == r"see https\://a.com, www\.b.com"


@pytest.mark.parametrize("is_there_first", [True, False])
def test_a_file_of_yours_keeps_the_name_and_is_committed(team, tmp_path, is_there_first):
    root = tmp_path / "old/hive"
    subprocess.run(["git", "clone", "-q", Path(__file__).parents[1] / "format-1.bundle", root], check=True)
    with Team(tmp_path, "old") as old:
        if not is_there_first:
            old.run("status")
            assert ("[ada]" in page(old), old.git("status", "--porcelain")) == (True, "")
        (root / "STATUS.md").write_text("Mine\n")
        old.run("status")
        assert (page(old), old.git("show", "HEAD:STATUS.md")) == ("Mine\n", "Mine\n")
        assert ("[ada]" in page(old, "HIVE-STATUS.md"), old.git("status", "--porcelain")) == (True, "")
        assert old.history("HIVE-STATUS.md") == []


def test_with_both_names_taken_you_are_told(team, hive):
    for name in ("STATUS.md", "HIVE-STATUS.md"):
        (team.root / name).write_text("Mine\n")
    hive.commit()
    assert "STATUS.md and HIVE-STATUS.md are both files of yours" in team.run("status").stdout
    (team.root / "STATUS.md").unlink()
    hive.commit()
    assert (team.alerts(), "## Alerts\n\nNone." in page(team)) == ([], True)


def test_it_stays_out_of_git_when_it_is_saved_or_the_exclusions_are_lost(team, hive):
    (team.root / "STATUS.md").write_bytes(f"{page(team)}A note".replace("\n", "\r\n").encode("utf-16"))
    (team.root / ".git/info/exclude").unlink()
    hive.commit()
    assert ("A note" in page(team), team.history("STATUS.md"), team.git("status", "--porcelain")) == (False, [], "")
