import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import pytest

from hive_harness.base.processes import wait_until
from hive_harness.store.alerts import Problems
from tests.memory.team import Team, count_in_index, many_notes, start_miner

Miner = subprocess.Popen[bytes]
Start = Callable[[], Miner]
_PATIENCE = 100


@pytest.fixture
def start(team: Team) -> Iterator[Start]:
    with contextlib.ExitStack() as miners:

        def start() -> Miner:
            miner = miners.enter_context(start_miner(team))
            miners.callback(miner.kill)
            return miner

        yield start


def test_the_miner_brings_the_index_up_to_date_and_exits(with_model: Team, start: Start) -> None:
    with_model.write("ada", "- one\n- two\n")
    with_model.write("bob", "- three\n")
    assert (start().wait(_PATIENCE), count_in_index(with_model, "vectors")) == (0, 3)
    with_model.write("ada", "")
    assert (start().wait(_PATIENCE), count_in_index(with_model, "vectors")) == (0, 1)


@pytest.mark.parametrize("how", ["SIGTERM", "end of input"])
def test_the_miner_is_nice_and_ends_in_the_middle_of_its_work(with_model: Team, start: Start, how: str) -> None:
    with_model.write("ada", "".join(f"- {number}\n" for number in range(5000)))
    miner = start()
    assert wait_until(lambda: count_in_index(with_model, "vectors"), _PATIENCE)
    assert psutil.Process(miner.pid).nice() >= 10
    miner.stdin.close() if how == "end of input" else miner.terminate()
    assert miner.wait(_PATIENCE) == 0
    assert count_in_index(with_model, "vectors") < 5000


_SIGNALLED_IN_A_FINALISER = """
import signal, sys
from hive_harness.memory import miner
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def mine(*_):
    Garbage()
    print("went on")
miner.mine = mine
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
    problems = Problems(team.layout)
    assert start().wait(_PATIENCE) == 0
    assert "does not load" in problems.all()[0].text
    team.configure(embedding_model="")
    assert (start().wait(_PATIENCE), problems.all()) == (0, [])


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
    miners = [start() for _ in range(4)]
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


_SEARCHES_AS_A_RUNNER = """
import json, sys
from hive_harness.parts import Parts
memory, warnings = Parts(sys.argv[1], loads_model=False).memory, []
hits = memory.search("customer billed twice", tell=warnings.append)
assert memory.wake_up("ada", "card")
print(json.dumps([hits, warnings, [name for name in ("numpy", "onnxruntime", "tokenizers") if name in sys.modules]]))
"""


def test_a_runner_searches_by_meaning_and_never_loads_the_model(with_model: Team) -> None:
    def search() -> list[list[object]]:
        return json.loads(subprocess.check_output([sys.executable, "-c", _SEARCHES_AS_A_RUNNER, with_model.home]))

    with_model.write("ada", "- A retry charges Zoë's card again.\n- The logo is green.\n")
    hits, warnings, loaded = search()
    assert (hits[0][2], warnings, loaded) == ("A retry charges Zoë's card again.", [], [])
    assert hits == json.loads(json.dumps(with_model.memory.search("customer billed twice")))
    (folder := with_model.home / "model").mkdir()
    for name in ("tokenizer.json", "model.onnx"):
        (folder / name).write_text("junk")
    with_model.configure(embedding_model="model")
    assert "does not load" in search()[1][0]
