"""Memory: recall, cost beside MemPalace, and growth. `--data` has folders with a memory.md and a questions.jsonl."""

import argparse
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from hive_harness import Hive
from hive_harness.memory.index import Index
from hive_harness.memory.mempalace import results_in
from hive_harness.memory.model import Model
from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.memory import real_mempalace
from tests.memory.recall import ENGINEERING, ENGINEERING_BUDGET, recall
from tests.memory.team import MODEL, Team

_PEER = "MemPalace"
_QUERY = "what was decided about the release"
# A child starts with its parent's peak, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    output: str


def _cost(*command: object, env: dict[str, str] | None = None) -> Cost:
    argv = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    return Cost(*map(float, figures.split()), output)


def _hive(team: Team, *arguments: str) -> Cost:
    # An installed package has its bytecode, as MemPalace does.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return _cost(Path(sys.executable).with_name("hive"), "--home", team.home, "memory", *arguments, env=env)


def _team(home: Path, folders: list[Path]) -> Team:
    Hive.init(home).close()
    team = Team(home, embedding_model=MODEL)
    for folder in folders:
        team.write(folder.name, (folder / "memory.md").read_bytes())
    return team


class Peer:
    """MemPalace's own commands, with none of our code around them."""

    def __init__(self, home: Path, folders: list[Path]) -> None:
        self._home, self._names = real_mempalace.make_home(home), [folder.name for folder in folders]
        self._env = {"HOME": str(home), "PATH": os.defpath, "MEMPALACE_PALACE_PATH": str(home / "palace")}
        self._env |= {"ANONYMIZED_TELEMETRY": "False", "ORT_DISABLE_TELEMETRY": "1"}
        for folder in folders:
            (home / folder.name).mkdir()
            shutil.copyfile(folder / "memory.md", self.path(folder.name))

    def path(self, name: str) -> Path:
        return self._home / name / "memory.md"

    def run(self, *arguments: object) -> Cost:
        return _cost(real_mempalace.PROGRAM, *arguments, env=self._env)

    def mine(self, name: str) -> Cost:
        return self.run("mine", self._home / name, "--wing", name, "--agent", name)

    def recall(self, folders: list[Path]) -> float:
        """Through its library, as a process for each question would take a quarter of an hour."""
        asked = [
            (json.loads(line)["q"], folder.name)
            for folder in folders
            for line in (folder / "questions.jsonl").read_text("utf-8").splitlines()
        ]
        (self._home / "asked.json").write_text(json.dumps(asked))
        script = Path(__file__).with_name("mempalace_answers.py")
        output = _cost(real_mempalace.PROGRAM.with_name("python"), script, self._home / "asked.json", env=self._env)
        outputs = dict(zip(asked, json.loads(output.output.rpartition("\n")[2]), strict=True))
        texts = {name: self.path(name).read_text("utf-8") for name in self._names}
        return recall(folders, lambda query, name: _notes_in(outputs[query, name], texts[name]))


def _notes_in(output: str, text: str) -> Iterator[tuple[int, str]]:
    """Each list item that a chunk touches, whole and once."""
    lines, seen = text.split("\n"), set()
    for _, _, chunk in results_in(output):
        first = text.count("\n", 0, text.index(chunk))
        for number in range(first, first + chunk.count("\n") + 1):
            if lines[number].startswith("- ") and number not in seen:
                seen.add(number)
                yield number + 1, lines[number][2:]


def _recalls(team: Team, folders: list[Path], budget: int) -> tuple[float, float]:
    """With the model, and without."""
    with_model = recall(folders, team.lines, budget)
    team.configure(embedding_model="")
    without = recall(folders, team.lines, budget)
    team.configure(embedding_model=MODEL)
    return with_model, without


def _side_by_side(scratch: Path, folders: list[Path]) -> Iterator[Figure]:
    team, name = _team(scratch / "data", folders), folders[0].name
    ours = _hive(team, "mine")
    with_model, without = _recalls(team, folders, 2000)
    yield Figure("recall", with_model, "%", target=78, at_least=True)
    yield Figure("recall, keywords alone", without, "%", target=74, at_least=True)
    if not real_mempalace.is_installed():
        sys.exit("MemPalace is not installed, so there is nothing to compare with; run `make test-clis` once")
    peer = Peer(scratch / "peer", folders)
    theirs = [peer.mine(folder.name) for folder in folders]
    yield Figure(f"recall of {_PEER}", peer.recall(folders), "%")
    yield Figure("CPU to index the notes", ours.cpu, "s", sum(cost.cpu for cost in theirs), _PEER, 1 / 4)
    yield Figure("peak memory to index them", ours.megabytes, "MB", max(cost.megabytes for cost in theirs), _PEER)
    for path in (team.path(name), peer.path(name)):
        with path.open("a") as file:
            file.write("- The zebra printer on the third floor needs wider labels.\n")
    found, mining, found_too = (
        _hive(team, "search", "zebra labels"),
        peer.mine(name),
        peer.run("search", "zebra labels"),
    )
    assert "wider labels" in found.output
    floor = mining.seconds + found_too.seconds
    yield Figure("an appended line, until search finds it", found.seconds, "s", floor, _PEER, 1 / 10)
    cold, floor = in_turns(
        lambda: _hive(team, "search", _QUERY).seconds, lambda: peer.run("search", _QUERY).seconds, runs=7
    )
    yield Figure("a cold search", cold, "s", floor, _PEER, 1 / 3)


def _made_up(count: int) -> str:
    """Notes of 16 words, with the frequencies of a natural language, under a heading for each 25."""
    words = list(dict.fromkeys(re.findall("[a-z]{3,}", _QUERY + (ENGINEERING / "memory.md").read_text("utf-8"))))
    chance = random.Random(0)
    chance.shuffle(words)
    words += [f"term{number}" for number in range(20_000)]
    weights = list(itertools.accumulate(1 / place for place in range(10, len(words) + 10)))
    return "".join(
        (f"\n## Part {number // 25}\n\n" if number % 25 == 0 else "")
        + f"- {' '.join(chance.choices(words, cum_weights=weights, k=16))}\n"
        for number in range(count)
    )


def _grown(home: Path, count: int) -> tuple[Team, Cost]:
    """All in one file, which is the worst case. The vectors are random: real ones would take ten minutes."""
    import numpy as np

    from hive_harness.memory.embedder import pack

    team = _team(home, [])
    team.write("ada", _made_up(count))
    team.configure(embedding_model="")
    indexing = _hive(team, "mine")
    team.configure(embedding_model=MODEL)
    vectors = np.random.default_rng(0).standard_normal((count, 384), dtype=np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    with Index(home / "palace").open() as db:
        ids = [row[0] for row in db.execute("SELECT id FROM notes ORDER BY id")]
        db.executemany("INSERT INTO vectors VALUES (?, ?)", zip(ids, map(pack, vectors), strict=True))
        db.execute("UPDATE notes SET embedded = 1")
        db.execute("INSERT INTO model VALUES (?)", [Model(MODEL, home).files().fingerprint()])
    return team, indexing


def _add_and_mine(team: Team) -> None:
    team.memory.add(f"A note of {time.time_ns()}", "ada")
    team.memory.mine()


def _growth(scratch: Path) -> Iterator[Figure]:
    (small, _), (large, indexing) = _grown(scratch / "small", 10_000), _grown(scratch / "large", 100_000)

    def compare(name: str, action: Callable[[Team], object], target: float | None) -> Figure:
        def once_ms(team: Team) -> float:
            return median_ms(lambda: action(team), 1)

        value, floor = in_turns(lambda: once_ms(large), lambda: once_ms(small), runs=11)
        return Figure(f"100,000 notes: {name}", value, "ms", floor, "10,000", target)

    yield compare("add a note and index it", _add_and_mine, 2)
    yield compare("a cold search", lambda team: _hive(team, "search", _QUERY), 10)
    yield compare("a search with the model loaded", lambda team: team.memory.search(_QUERY), 10)
    yield compare("a wake-up digest", lambda team: team.memory.wake_up("ada", _QUERY), None)
    peak = max(indexing.megabytes, _hive(large, "search", _QUERY).megabytes)
    for team in (small, large):
        team.configure(embedding_model="")
    yield compare("add and index, keywords alone", _add_and_mine, 2)
    yield Figure("100,000 notes: peak memory", peak, "MB", target=500)
    yield Figure("100,000 notes: the index on disk", large.index.stat().st_size / 2**20, "MB", target=500)


def run(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    folders = sorted(path.parent for path in options.data.glob("*/questions.jsonl")) if options.data else []
    if options.data and not folders:
        sys.exit(f"{options.data} has no folder with a memory.md and a questions.jsonl")
    team = _team(scratch / "engineering", [ENGINEERING])
    team.memory.mine()
    if lacking := team.memory.findings():
        sys.exit(lacking[0].text)
    with_model, without = _recalls(team, [ENGINEERING], ENGINEERING_BUDGET)
    yield Figure("recall on an engineer's notes (model-labelled)", with_model, "%")
    yield Figure("the same, keywords alone", without, "%")
    if folders:
        yield from _side_by_side(scratch, folders)
    yield from _growth(scratch)
