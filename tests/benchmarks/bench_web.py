"""`hive web`: the home page of an old hive, how soon a change shows, a long diff, and an idle page.

Chromium runs in a network namespace with only loopback, so this starts itself again in one.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.benchmarks.bench_goals import backlog_in, multiply
from tests.benchmarks.bench_scale import processor_seconds
from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.team import Team
from tests.web.served import Served, chromium

EVENTS, IDLE_SECONDS = 100_000, 40


def run(scratch, options):
    command = [Path(__file__).parents[1] / "clis/isolate.sh", sys.executable, "-m", __name__, scratch]
    yield from (Figure(*json.loads(line)) for line in subprocess.check_output(command, text=True).splitlines())


def home_pages(scratch, new):
    for kind in ("accepted", "ready"):
        (scratch / kind).mkdir()
        with Team(scratch / kind) as old:
            multiply(backlog_in(old), accept=kind == "accepted")
            with old.hive.journal.change() as change:
                for _ in range(EVENTS - old.hive.journal.seq):
                    change.append({"kind": "usage", "actor": "g1-solo", "agent": "g1-solo", "engine": "x"} | _USAGE)
            with contextlib.closing(Served(old)) as served:
                floor, took = in_turns(
                    *(lambda one=one: median_ms(lambda: one.page("/"), 20) for one in (new, served)), runs=9
                )
                yield Figure(f"home page, {EVENTS:,} events, 1,000 {kind}", took, "ms", floor, "a new hive", 2)


_USAGE = {"input_tokens": 100, "output_tokens": 10, "usd": 0.001}


def in_a_browser(backlog, served):
    backlog.ready("Long", "seq 20000 | sed 's/.*/def f&(x): return x + &  # a line/' > long.py")
    with chromium() as browser:
        page = browser.new_page()
        page.goto(served.link)
        times = []
        for number in range(10):
            started = time.perf_counter()
            backlog.hive.send("human", f"Number {number}.", sender="ada", act="inform")
            page.get_by_text(f"Number {number}.").wait_for()
            times.append((time.perf_counter() - started) * 1000)
            time.sleep(0.13 * number)
        yield Figure("a change shows, median", statistics.median(times), "ms")
        yield Figure("a change shows, slowest of 10", max(times), "ms", target=1000)

        time.sleep(5)
        server, own = psutil.Process(served.process.pid), psutil.Process().children(recursive=True)
        sides = {
            "the server": [server],
            "its tab": [one for one in own if "--type=renderer" in " ".join(one.cmdline())],
        }
        before = {name: processor_seconds(side) for name, side in sides.items()}
        time.sleep(IDLE_SECONDS)
        for name, side in sides.items():
            yield Figure(
                f"an idle page: {name}", (processor_seconds(side) - before[name]) / IDLE_SECONDS * 100, "%", target=1
            )

        yield Figure("a diff of 20,000 lines: opening", median_ms(lambda: page.goto(f"{served.url}/goals/g1"), 3), "ms")
        started = time.perf_counter()
        while page.evaluate("(more => (more?.click(), !!more))(document.querySelector('.more'))"):
            time.sleep(0.02)
        yield Figure("the same: loading all 50 pieces", (time.perf_counter() - started) * 1000, "ms")
        page.locator(".lines").last.locator("button").last.click()
        yield Figure("the same: a key typed into a comment", median_ms(lambda: page.keyboard.press("x"), 20), "ms")


def figures(scratch):
    with Team(scratch) as team, contextlib.closing(Served(team)) as served:
        yield from home_pages(scratch, served)
        team.add("ada")
        yield from in_a_browser(backlog_in(team), served)


if __name__ == "__main__":
    for figure in figures(Path(sys.argv[1])):
        print(json.dumps(figure), flush=True)
