import signal
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.base.processes import ProcessId, wait_until
from tests.memory import real_mempalace
from tests.memory.team import Team, many_notes, repository, start_miner


def stand_in(team: Team, script: str) -> Path:
    """A program in MemPalace's place. Gives the file that lists its calls."""
    program = team.home / "program"
    program.write_text(f'#!/bin/sh\necho "$*" >> "$MEMPALACE_PALACE_PATH/../calls"\n{script}\n')
    program.chmod(0o755)
    team.configure(backend="mempalace", program="./program")
    return team.home / "calls"


def test_what_mempalace_has_started_ends_with_the_miner(team: Team) -> None:
    record = team.home / "palace" / "pid"
    stand_in(team, 'cd "$MEMPALACE_PALACE_PATH"; trap "" TERM; sleep 600 & echo $! > new; mv new pid; wait')
    team.write("ada", "- one\n")
    with start_miner(team) as miner:
        assert wait_until(record.exists, 90)
        helper = ProcessId.of(int(record.read_text()))
        miner.terminate()
    try:
        assert wait_until(lambda: not helper.alive, 30)
    finally:
        helper.signal(signal.SIGKILL)


def test_only_changed_files_are_mined_each_alone_and_in_utf8(team: Team) -> None:
    calls, folder = stand_in(team, ""), team.home / "palace" / "sources" / "ada"
    team.write("ada", "- café\r\n".encode("utf-16"))
    team.write("bob", "- one\n")
    assert team.memory.mine().files == 2
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"memory.md": "- café\n".encode()}
    calls.unlink()
    team.memory.add("more", "ada")
    team.memory.mine()
    assert calls.read_text() == f"mine {folder} --wing ada --agent ada\n"


def test_projects_and_retired_notes_hold_though_mempalace_knows_neither(team: Team, tmp_path: Path) -> None:
    shop, source = repository(tmp_path / "shop"), '"$MEMPALACE_PALACE_PATH/sources/ada/memory.md"'
    chunk = f"printf '  [1] ada / x\\n      Source: memory.md\\n\\n'; sed 's/^/      /' {source}"
    stand_in(team, f'case $1 in search) {chunk};; wake-up) echo "its own:"; cat {source};; esac')
    team.write("ada", "- Lunch is at noon.\n", cwd=shop)
    team.memory.add("The port is 80.", "ada")
    team.memory.mine()
    digest = team.memory.digest("ada")
    assert (digest.text[:8], "<!--" in digest.text, [note.line for note in digest.notes]) == ("its own:", False, [1, 2])
    team.memory.add("The port is 81.", "ada", replaces="ada:2")
    team.memory.mine()
    assert [(hit.line, hit.project) for hit in team.memory.search("port", cwd=shop)] == [(3, str(shop)), (1, None)]
    assert [hit.retired for hit in team.memory.search("port", include_retired=True)] == [False, True, False]
    assert [port in team.memory.wake_up("ada") for port in ("is 80", "is 81")] == [False, True]
    assert [hit.line for hit in team.memory.matching("ada", "Open the port")] == [3]


def test_agents_learn_where_the_palace_is(team: Team) -> None:
    assert team.memory.environment() == {}
    team.configure(backend="mempalace")
    assert team.memory.environment() == {"MEMPALACE_PALACE_PATH": str(team.home / "palace")}


def test_a_missing_program_is_an_alert(team: Team) -> None:
    team.configure(backend="mempalace", program="no-such-program")
    team.write("ada", "- one\n")
    assert "'no-such-program' is not found" in team.memory.alerts()[0].text
    assert "is not found" in team.memory.wake_up("ada")
    for call in (team.memory.mine, lambda: team.memory.search("one")):
        with pytest.raises(HiveError, match="pipx install mempalace"):
            call()


def test_a_failure_is_one_line_and_is_tried_again(team: Team) -> None:
    stand_in(team, 'if [ "$4" = ada ]; then echo "Traceback\nno room" >&2; exit 1; fi')
    team.write("ada", "- one\n")
    team.write("bob", "- two\n")
    with pytest.raises(HiveError, match=r"^`mempalace mine` failed with status 1: no room$"):
        team.memory.mine()
    stand_in(team, "echo something new")
    assert team.memory.mine().files == 1
    with pytest.raises(HiveError, match="unknown form"):
        team.memory.search("one")


@pytest.mark.clis
def test_the_real_package(team: Team, isolated: None, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    assert real_mempalace.is_installed(), "run this test with `make test-clis`"
    monkeypatch.setenv("HOME", str(real_mempalace.make_home(tmp_path / "user")))
    team.configure(backend="mempalace", program=str(real_mempalace.PROGRAM))
    team.write("bob", many_notes(5))
    note = "- The café's thumbnails come out sideways unless the EXIF orientation is applied.\n"
    path = team.write("ada", f"{many_notes(40)}\n## 2025-03-04\n\n{note}".encode("utf-16"))
    assert team.memory.search("rotated photos") == []
    assert team.memory.mine().files == 2

    hit = team.memory.search("-rotated thumbnails")[0]
    assert (hit.agent, hit.path) == ("ada", str(path))
    assert note.strip() in hit.text
    assert hit.text.split("\n")[0] in path.read_text("utf-16").split("\n")[hit.line - 1]
    assert {hit.agent for hit in team.memory.search("cache", "bob")} == {"bob"}
    assert "In job 0 the parser" in team.memory.wake_up("bob")

    record = (team.home / "palace" / "mined.json").read_bytes
    before = record()
    team.write("ada", "- The zebra printer on the third floor needs wider labels than the others.\n")
    assert team.memory.search("thumbnails", "ada") == []
    with start_miner(team):
        assert wait_until(lambda: record() != before, 90)
    assert [(hit.line, "zebra" in hit.text) for hit in team.memory.search("labels", "ada")] == [(1, True)]
