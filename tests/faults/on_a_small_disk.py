"""The disk fills. `test_full_disk.py` mounts $SMALL_DISK, and runs these."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest

from hive_harness.base.files import append_lines
from tests.chaos import checks
from tests.team import Team, eventually

DISK = Path(os.environ["SMALL_DISK"])
assert DISK.is_mount()
assert shutil.disk_usage(DISK).total <= 2**24, "this is not a disk to fill"


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path, home=DISK / "home") as team:
        yield team
    shutil.rmtree(team.home)


@contextlib.contextmanager
def full_disk(leaving=0, lacking=os.environ["LACKING"]):
    """`leaving` is in blocks or in inodes."""
    (ballast := DISK / "ballast").mkdir()
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (ballast / str(number)).write_bytes(b"x" * 4096 * (1 if number < leaving else 64) * (lacking == "blocks"))
    for number in range(leaving):
        (ballast / str(number)).unlink()
    try:
        yield
    finally:
        shutil.rmtree(ballast)


def check_status_tells(team):
    assert team.json("status")["needs_you"][0]["kind"] == "disk"
    assert "is full" in team.run("status").stdout


def check_it_goes_on(team, receipts):
    def is_finished():
        return not (team.hive.ledger.debtors() or team.alerts() or list(team.root.glob("human/outbox/**/mail*.json")))

    eventually(is_finished)
    team.committed()
    team.run("down")
    checks.check_hive(team, receipts)


@pytest.mark.parametrize("has_index", [True, False])
def test_with_no_supervisor(team, has_index):
    team.add("ada", "echo 1")
    team.hive.send("ada", "1 before")
    team.hive.close()
    if not has_index:
        shutil.rmtree(team.home / "run")
    with full_disk():
        check_status_tells(team)
        for command in [("send", "ada", "1 refused"), ("up", "--detach"), ("task", "add", "Refused")]:
            assert team.run(*command, status=1).stderr.count("\n") == 1
    team.up()
    check_it_goes_on(team, [("ada", "1 before")])
    assert len(team.events("message")) == 2


@pytest.mark.parametrize("ending", ["exit $status", "exit 0"], ids=["it notices", "it does not notice"])
def test_an_answer_cannot_be_written(team, ending):
    script = f"echo >started; until test -e go; do sleep 0.01; done; echo 1; status=$?; echo >ended; {ending}"
    team.add("ada", script, max_attempts=1)
    supervisor = team.up()
    team.hive.send("ada", "1 before")
    team.file("started")
    written = team.drop("human", {"to": "ada", "act": "request", "body": "1 file"}, "mail.tmp")
    with full_disk():
        written.rename(written.with_suffix(".json"))
        (team.cwd / "go").touch()
        team.file("ended")
        check_status_tells(team)
        assert "No space left" in team.run("send", "ada", "1 refused", status=1).stderr
    assert supervisor.alive
    check_it_goes_on(team, [("ada", "1 before"), ("ada", "1 file")])


def test_down_stops_every_process(team):
    team.add("ada", "test -e started || { echo >started; sleep 600; }; echo 1", max_attempts=1)
    team.up()
    team.hive.send("ada", "1 before")
    team.file("started")
    with full_disk():
        team.run("down", status=None)
        eventually(lambda: not team.processes())
    team.up()
    check_it_goes_on(team, [("ada", "1 before")])


def test_space_runs_out_at_each_step_of_a_burst(team):
    team.add("ada")
    receipts = []
    for leaving in range(0, 120, 5):
        for number in range(8):
            receipts.append(("ada", f"{leaving} {number}"))
            team.drop("human", {"to": "ada", "body": receipts[-1][1]}, f"mail-{leaving}-{number}.json")
        with full_disk(leaving), contextlib.suppress(OSError):
            team.hive.send("ada", f"{leaving} call", act="inform")
            receipts.append(("ada", f"{leaving} call"))
        team.hive.router.route()
    team.up()
    check_it_goes_on(team, receipts)


def test_half_a_note_is_not_left(team):
    (notes := team.home / "notes.md").write_text("# Notes\n")
    with full_disk(lacking="blocks"), pytest.raises(OSError, match="No space"):
        append_lines(str(notes), ["x" * 10_000], 2**20)
    assert notes.read_text() == "# Notes\n"
