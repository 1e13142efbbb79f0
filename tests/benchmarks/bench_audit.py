"""Whole commands, on a short history and on a long one. Every message is a real file, and is committed.

The times are processor time, git's included: none of these commands waits, and minutes lie between two figures.
"""

import os
import random
import re
import resource
import statistics
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act
from tests.benchmarks.figures import Figure
from tests.team import HIVE, Team

AGENTS = [f"a{number}" for number in range(10)]
BURST, CALM = 2000, 45
"""Events in a batch: one that is folded into few commits, and one with a commit for each act."""
BODY_BYTES = 280
WORDS = re.findall("[a-z]+", (Path(__file__).parents[2] / "README.md").read_text())
# From a small parent, since a child's peak starts at the size of the process that forked it.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1024**2 if sys.platform == "darwin" else 1024))
"""


def text():
    """No two are alike, or git would store next to nothing."""
    return " ".join(random.choices(WORDS, k=BODY_BYTES // 2))[:BODY_BYTES]


def grow(team, events, batch_size):
    """Requests and their answers, all handled."""
    hive = team.hive
    while (left := events - hive.journal.seq) > 0:
        agent = AGENTS[hive.journal.seq // 7 % len(AGENTS)]
        with hive.post.batch() as batch:
            asks = [
                batch.send("human", Draft([agent], text(), "Review the parser", act=Act.REQUEST))
                for _ in range(max(min(left, batch_size) // 2 - 1, 1))
            ]
            answers = [batch.send(agent, Draft(["human"], text(), "Reviewed", in_reply_to=ask.id)) for ask in asks]
        hive.inboxes.mark_handled(agent, [ask.id for ask in asks], agent)
        hive.inboxes.mark_handled("human", [answer.id for answer in answers], "human")
        hive.committer.commit(set())
    hive.committer.tidy()


def seconds(team, *words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*HIVE, "--home", team.home, *words], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_megabytes(team, *words):
    """Of the command, or of a git that it starts if that is larger."""
    return float(subprocess.check_output([sys.executable, "-c", PEAK, *HIVE, "--home", team.home, *words]))


def disk_use(team):
    """Bytes in whole blocks, as `du` counts them, by part."""
    team.hive.close()
    used = {"mail": 0, "the log": 0, "git": 0, "run/": 0}
    for top, folders, files in os.walk(team.home):
        for path in (Path(top, name) for name in (*folders, *files)):
            place = path.relative_to(team.home).as_posix()
            starts = {"run": "run/", "hive/.git": "git", "hive/log": "the log"}
            part = next((part for start, part in starts.items() if place.startswith(start)), "mail")
            used[part] += path.lstat().st_blocks * 512
    return used


def growth(team, before, how):
    messages = len(team.events("message"))
    parts = {part: (size - before[part]) / messages * 100_000 / 1024**2 for part, size in disk_use(team).items()}
    yield Figure(f"disk for 100,000 handled messages, {how}", sum(parts.values()), "MB")
    yield from (Figure(f"  {part}", size, "MB") for part, size in parts.items())


def measure(team, events, batch_size, runs):
    """Milliseconds of each question, and seconds of `verify`.

    The span that `history` is asked for always holds the same 40 events.
    """
    grow(team, events - 40, batch_size)
    time.sleep(1.1)
    since = datetime.now().isoformat(timespec="seconds")
    grow(team, events, CALM)
    first = next(event["id"] for event in team.hive.journal.log.oldest_first() if event["kind"] == "message")
    commands = {
        "history --since": ["history", "--since", since],
        "history --since --summary": ["history", "--since", since, "--summary"],
        "trace, the oldest message": ["trace", first],
        "trace, the newest message": ["trace", team.hive.ledger.newest_id()],
    }
    times = {
        name: statistics.median(seconds(team, *words) * 1000 for _ in range(runs))
        for name, words in commands.items()
        if runs
    }
    return times, seconds(team, "verify")


def staffed(folder):
    folder.mkdir()
    team = Team(folder)
    for agent in AGENTS:
        team.add(agent)
    return team


def run(scratch, options):
    with staffed(scratch / "bursts") as team:
        empty = disk_use(team)
        short, _ = measure(team, 1000, BURST, runs=5)
        _, tenth = measure(team, 10_000, BURST, runs=0)
        long, whole = measure(team, 100_000, BURST, runs=5)
        yield Figure("verify, 100,000 events: peak memory", peak_megabytes(team, "verify"), "MB", target=150)
        yield from growth(team, empty, "in bursts")
    for name in long:
        yield Figure(f"{name}, 100,000 events", long[name], "ms", short[name], "1,000", target=2)
    yield Figure("verify, 100,000 events in bursts", whole, "s", tenth, "10,000", target=12)
    with staffed(scratch / "calm") as team:
        empty = disk_use(team)
        _, tenth = measure(team, 1000, CALM, runs=0)
        _, whole = measure(team, 10_000, CALM, runs=0)
        yield Figure("verify, 10,000 commits: peak memory", peak_megabytes(team, "verify"), "MB", target=150)
        yield from growth(team, empty, "a commit each")
    yield Figure("verify, 10,000 events, a commit each", whole, "s", tenth, "1,000", target=12)
