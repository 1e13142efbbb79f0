"""Delivery and commands, through a real supervisor."""

import json
import os
import statistics
import subprocess
import sys
import time

from watchdog.events import FileSystemEventHandler
from watchdog.observers import Observer

from hive_harness.base.watch import watch
from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.team import Team, eventually

MAIL = b'{"to": "a1", "body": "ping"}'
BURST, AGENTS = 2000, 10


def put(path, data):
    with open(f"{path}.tmp", "wb") as file:
        file.write(data)
    os.rename(f"{path}.tmp", path)


def latencies(outbox, inbox, count=300):
    """Milliseconds from a file's rename into `outbox` until a .json file is seen in `inbox`."""
    watcher, times = watch(inbox), []
    for number in range(count):
        start = time.perf_counter()
        put(outbox / f"{number}.json", MAIL)
        while not any(name.endswith(".json") for name in watcher.wait(10)):
            pass
        times.append((time.perf_counter() - start) * 1000)
        time.sleep(0.01)  # Messages come one by one; a burst is measured apart.
    watcher.close()
    return times


def delivery_floor(scratch):
    outbox, inbox = scratch / "floor-out", scratch / "floor-in"
    outbox.mkdir()
    inbox.mkdir()

    class PassOn(FileSystemEventHandler):
        def on_moved(self, event):
            target = inbox / os.path.basename(event.dest_path)
            with open(event.dest_path, "rb") as source, open(f"{target}.tmp", "wb") as file:
                file.write(source.read())
                file.flush()
                os.fsync(file.fileno())
            os.rename(f"{target}.tmp", target)

    observer = Observer()
    observer.schedule(PassOn(), str(outbox))
    observer.start()
    times = latencies(outbox, inbox)
    observer.stop()
    return statistics.median(times)


def burst_floor(folder):
    folder.mkdir()
    start = time.perf_counter()
    for number in range(BURST):
        put(folder / f"{number}.json", MAIL)
        if number % 100 == 99:
            descriptor = os.open(folder / f"{number}.json", os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
    return time.perf_counter() - start


def send_burst(team, count=BURST):
    """Seconds from the first file until all are delivered, and until all are committed."""
    last = team.hive.journal.seq + count
    inboxes = [team.root / f"agents/a{number}/inbox" for number in range(AGENTS)]
    expected = count + sum(len(os.listdir(inbox)) for inbox in inboxes)
    start = time.perf_counter()
    for number in range(count):
        mail = json.dumps({"to": f"a{(number + 1) % AGENTS}", "body": f"message {number}"})
        put(f"{team.root}/agents/a{number % AGENTS}/outbox/{number}.json", mail.encode())
    eventually(lambda: sum(len(os.listdir(inbox)) for inbox in inboxes) >= expected)
    delivered = time.perf_counter() - start
    eventually(lambda: str(last) in team.git("log", "-1", "--format=%s"))
    return delivered, time.perf_counter() - start


def bursts(scratch, runs=5):
    """Each in a new hive, just after its floor: one run of either says more about the disk's mood than the code."""
    for number in range(runs):
        with mailboxes(scratch, f"burst-{number}") as team:
            os.sync()
            yield burst_floor(scratch / f"floor-{number}"), *send_burst(team)


def timer(*argv):
    """A function that runs the command, and returns its milliseconds."""
    return lambda: median_ms(lambda: subprocess.run(argv, check=True, stdout=subprocess.DEVNULL), 1)


def mailboxes(scratch, name):
    team = Team(scratch, name)
    for number in range(AGENTS):
        team.add(f"a{number}")
    team.up()
    team.committed()
    time.sleep(1)  # The miner's start is no part of any figure.
    return team


def run(scratch, options):
    floor = delivery_floor(scratch)
    with mailboxes(scratch, "one-by-one") as team:
        times = latencies(team.root / "agents/a0/outbox", team.root / "agents/a1/inbox")
    yield Figure("outbox to inbox, p50", statistics.median(times), "ms", floor, "watchdog and a synced write", 4)
    yield Figure("outbox to inbox, p99", statistics.quantiles(times, n=100)[98], "ms", floor, "the same", 40)

    floor, delivered, committed = map(statistics.median, zip(*bursts(scratch), strict=True))
    yield Figure("2,000 messages among 10 agents, delivered", delivered, "s", floor, "writing 2,000 files", 4)
    yield Figure("2,000 messages among 10 agents, committed", committed, "s", floor, "the same", 15)

    hive = os.path.join(os.path.dirname(sys.executable), "hive")
    import_click = timer(sys.executable, "-c", "import click")
    floor, took = in_turns(import_click, timer(hive, "--help"), runs=25)
    yield Figure("hive --help", took, "ms", floor, "import click", 2)
    with mailboxes(scratch, "commands") as team:
        floor, took = in_turns(import_click, timer(hive, "--home", team.home, "send", "a0", "hello"), runs=25)
    yield Figure("hive send, with the supervisor up", took, "ms", floor, "import click", 4)
