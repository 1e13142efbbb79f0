"""A hive that is old, wide or busy. `BENCH_SOAK_SECONDS` shortens the last, which takes ten minutes."""

import os
import statistics
import time
from itertools import pairwise

import psutil

from tests.benchmarks.bench_mail import AGENTS, latencies, mailboxes, put, timer
from tests.benchmarks.figures import Figure, in_turns
from tests.team import HIVE, Team, eventually

MEGABYTE = 1024 * 1024


def settle(team):
    """Until the supervisor has committed and repacked."""
    supervisor = psutil.Process(team.hive.supervisor().pid)
    while supervisor.cpu_percent(6) > 1 or len(supervisor.children()) > 1:
        pass


def age(team, count):
    """Send mail, and handle it as its recipients would."""
    for _ in range(count // 2000):
        for number in range(2000):
            mail = b'{"to": "a%d", "body": "message"}' % ((number + 1) % AGENTS)
            put(f"{team.root}/agents/a{number % AGENTS}/outbox/old-{number}.json", mail)
        team.hive.router.route()
        handle_all(team)


def handle_all(team):
    for owner in team.hive.roster.folders():
        team.hive.inboxes.mark_handled(owner, team.hive.inboxes.unread(owner), owner)


def delivery_ms(team):
    times = latencies(team.root / "agents/a0/outbox", team.root / "agents/a1/inbox", 40)
    handle_all(team)
    settle(team)
    return statistics.median(times)


def old_hive(scratch):
    with mailboxes(scratch, "new") as new, mailboxes(scratch, "old") as old:
        for before, count in pairwise((0, 20_000, 100_000)):
            age(old, count - before)
            settle(old)
            floor, took = in_turns(lambda: delivery_ms(new), lambda: delivery_ms(old), runs=5)
            yield Figure(f"delivery after {count:,} messages", took, "ms", floor, "a new hive", 1.5)
            floor, took = in_turns(*(timer(*HIVE, "--home", team.home, "status") for team in (new, old)), runs=25)
            yield Figure(f"hive status after {count:,} messages", took, "ms", floor, "a new hive", 1.5)


def add_agents(team, count, front_matter):
    for number in range(count):
        (team.root / f"agents/a{number}").mkdir()
        (team.root / f"agents/a{number}/identity.md").write_text(f"---\n{front_matter}\n---\n")
    team.up()


def processor_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def idle_hive(scratch, seconds=120):
    with Team(scratch, "idle") as team:
        add_agents(team, 200, "command: 'true'")
        team.committed()  # The supervisor's start would wait for an act, and be taken for an idle commit.
        settle(team)
        processes, commit = team.processes(), team.git("rev-parse", "HEAD")
        before = processor_seconds(processes)
        time.sleep(seconds)
        yield Figure(
            "200 idle agents: share of a core", (processor_seconds(processes) - before) / seconds * 100, "%", target=0.5
        )
        yield Figure(
            "200 idle agents: memory", sum(p.memory_info().rss for p in processes) / MEGABYTE, "MB", target=100
        )
        yield Figure("200 idle agents: processes beside the supervisor", len(team.processes()) - 1, "", target=0)
        yield Figure(
            "200 idle agents: commits", int(team.git("rev-list", "--count", f"{commit.strip()}..")), "", target=0
        )


def footprint(team):
    """Memory, threads and open files of the harness's own long-lived processes."""
    totals = [0, 0, 0]
    for process in team.processes():
        try:
            if any(word.startswith("hive_harness.runtime") for word in process.cmdline()):
                own = process.memory_info().rss / MEGABYTE, process.num_threads(), process.num_fds()
                totals = [total + value for total, value in zip(totals, own, strict=True)]
        except psutil.Error:
            continue
    return totals


def busy_hive(scratch):
    seconds, samples = float(os.environ.get("BENCH_SOAK_SECONDS", "600")), []
    with Team(scratch, "busy") as team:
        add_agents(team, 50, "command: echo ok")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            job = team.hive.send("broadcast", "go")
            eventually(lambda job=job: all(debt.answer for debt in team.hive.ledger.debts(job.id)))
            handle = team.hive.inboxes
            handle.mark_handled("human", handle.unread("human"), "human")
            samples.append(footprint(team))
    quarter = len(samples) // 4
    for column, (name, unit) in enumerate([("memory", "MB"), ("threads", ""), ("open files", "")]):
        third, last = (
            statistics.median(row[column] for row in part)
            for part in (samples[-2 * quarter : -quarter], samples[-quarter:])
        )
        yield Figure(
            f"50 busy agents, {len(samples) * 50:,} turns: {name}", last, unit, third, "the quarter before", 1.05
        )


def run(scratch, options):
    yield from old_hive(scratch)
    yield from idle_hive(scratch)
    yield from busy_hive(scratch)
