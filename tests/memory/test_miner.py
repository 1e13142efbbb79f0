import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import pytest

from hive_harness.base.processes import ProcessId, wait_until
from hive_harness.store.alerts import Problems
from tests.memory.team import Team, count_in_index, many_notes, start_miner

Miner = subprocess.Popen[bytes]
Start = Callable[..., Miner]
_PATIENCE = 100


@pytest.fixture
def start(team: Team) -> Iterator[Start]:
    with contextlib.ExitStack() as miners:

        def start(*arguments: str) -> Miner:
            miner = miners.enter_context(start_miner(team, *arguments))
            miners.callback(miner.kill)
            return miner

        yield start


def holds(team: Team, table: str, count: int) -> bool:
    return wait_until(lambda: count_in_index(team, table) == count, _PATIENCE)


def test_the_miner_follows_the_files_and_holds_no_model_when_idle(with_model: Team, start: Start) -> None:
    team = with_model
    team.write("ada", "- one\n")
    process = psutil.Process(start().pid)
    assert holds(team, "vectors", 1)
    team.append("ada", "- two\n")
    team.write("bob", "- three\n")
    assert holds(team, "vectors", 3)
    team.write("ada", "")
    assert holds(team, "vectors", 1)
    assert wait_until(lambda: not process.children(), _PATIENCE)
    assert process.nice() >= 10
    assert not [region.path for region in process.memory_maps() if "onnx" in region.path or "numpy" in region.path]


def test_a_sweep_finds_what_no_event_tells_of(team: Team, start: Start, tmp_path: Path) -> None:
    team.configure(mine_interval=0.1)
    os.link(team.write("ada", "- one\n"), tmp_path / "unwatched")
    start()
    assert holds(team, "notes", 1)
    (tmp_path / "unwatched").write_text("- one\n- two\n")
    assert holds(team, "notes", 2)


@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL", "end of input"])
def test_the_miner_ends_in_the_middle_of_its_work_and_leaves_nothing(with_model: Team, start: Start, how: str) -> None:
    with_model.write("ada", "".join(f"- {number}\n" for number in range(5000)))
    miner = start()
    assert wait_until(lambda: count_in_index(with_model, "vectors"), _PATIENCE)
    [worker] = [ProcessId.of(child.pid) for child in psutil.Process(miner.pid).children()]
    miner.stdin.close() if how == "end of input" else miner.send_signal(getattr(signal, how))
    assert miner.wait(_PATIENCE) == (-signal.SIGKILL if how == "SIGKILL" else 0)
    assert wait_until(lambda: not worker.alive, _PATIENCE)
    assert count_in_index(with_model, "vectors") < 5000


_SIGNALLED_IN_A_FINALISER = """
import signal, sys
from hive_harness.memory import miner
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def run(_):
    Garbage()
    print("went on")
miner.Miner.run = run
miner.main(sys.argv[1:])
"""


def test_the_miner_ends_even_where_python_would_swallow_an_exception(team: Team) -> None:
    command = [sys.executable, "-c", _SIGNALLED_IN_A_FINALISER, team.home]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_failure_is_an_alert_until_it_is_fixed(team: Team, start: Start) -> None:
    (folder := team.home / "model").mkdir()
    for name in ("tokenizer.json", "model.onnx"):
        (folder / name).write_text("junk")
    team.configure(embedding_model="model")
    team.write("ada", "- one\n")
    problems, miner = Problems(team.layout), start()
    assert wait_until(problems.all, _PATIENCE)
    assert "does not load" in problems.all()[0].text
    team.configure(embedding_model="")
    assert wait_until(lambda: not problems.all(), _PATIENCE)
    assert miner.poll() is None


def test_no_hive_is_one_line(tmp_path: Path) -> None:
    command = [sys.executable, "-m", "hive_harness.memory.miner", tmp_path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "there is no hive" in done.stderr


_DIES_WRITING = """
import os, pathlib, sys
from hive_harness.memory.index import Index
with Index(pathlib.Path(sys.argv[1])).open() as db:
    db.execute("PRAGMA cache_size = 1")
    db.execute("DELETE FROM words")
    db.execute("UPDATE notes SET text = 'half written'")
    os.kill(os.getpid(), 9)
"""


def results(team: Team) -> list[object]:
    return [team.memory.search(query) for query in ("cache times out", "lost records", "task 7 importer")]


def test_four_miners_one_killed_and_then_a_truncated_index(with_model: Team, start: Start) -> None:
    team = with_model
    # Together more than SMALL_BACKLOG, so that they are embedded as a large backlog is.
    team.write("ada", many_notes(70))
    team.write("bob", many_notes(70, "task"))
    miners = [start("--once") for _ in range(4)]
    assert wait_until(lambda: count_in_index(team, "vectors"), _PATIENCE)
    miners.pop().kill()
    assert [miner.wait(_PATIENCE) for miner in miners] == [0, 0, 0]
    assert count_in_index(team, "vectors") == 140
    expected = results(team)
    # A kill seldom lands inside a transaction by chance.
    subprocess.run([sys.executable, "-c", _DIES_WRITING, team.index.parent])
    assert Path(f"{team.index}-journal").exists()
    assert results(team) == expected
    os.truncate(team.index, team.index.stat().st_size // 2)
    assert results(team) == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-100],
        lambda data: data[:8192],
        lambda data: b"not a database" * 1000,
        lambda data: data[:16384] + b"\xa5" * (len(data) - 16384),
    ],
    ids=["empty", "last page cut", "one page", "other file", "overwritten"],
)
def test_a_damaged_index_is_rebuilt(team: Team, damage: Callable[[bytes], bytes]) -> None:
    team.write("ada", many_notes(200))
    expected = results(team)
    team.index.write_bytes(damage(team.index.read_bytes()))
    assert results(team) == expected
