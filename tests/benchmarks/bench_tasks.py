"""The cost of a task command does not grow much with the number of tasks."""

import itertools
import subprocess
import time

from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.team import HIVE, Team


def measure(scratch, count):
    with Team(scratch, f"tasks-{count}") as team:
        team.add("ada")
        for number in range(1, count + 1):
            (team.root / f"tasks/t{number}.md").write_text(f"---\ntitle: Task {number}\nstatus: open\n---\nNotes.\n")
        team.run("task", "list")
        numbers = itertools.count(1)

        def hive(*arguments):
            subprocess.run([*HIVE, "--home", team.home, "task", *arguments], check=True, stdout=subprocess.DEVNULL)

        return median_ms(lambda: hive("list"), 9), median_ms(
            lambda: hive("claim", f"t{next(numbers)}", "--agent", "ada"), 9
        )


def take_in_ms(scratch, count):
    """For each of these hand-written tasks, from reading its file until its owner has been asked."""
    with Team(scratch, f"owned-{count}-{time.monotonic_ns()}") as team:
        team.add("ada")
        for number in range(1, count + 1):
            (team.root / f"tasks/t{number}.md").write_text(f"---\ntitle: Task {number}\nowner: ada\n---\nNotes.\n")
        took = median_ms(team.hive.commit, 1)
        assert len(team.hive.inboxes.unread("ada")) == count
        return took / count


def run(scratch, options):
    floor, value = in_turns(lambda: take_in_ms(scratch, 200), lambda: take_in_ms(scratch, 2000), runs=3)
    yield Figure("taking in 2,000 task files with owners, each", value, "ms", floor, "with 200", 1.3)
    few, many = measure(scratch, 10), measure(scratch, 1000)
    for name, floor, value in zip(["hive task list", "hive task claim"], few, many, strict=True):
        yield Figure(f"{name}, with 1,000 tasks", value, "ms", floor, "with 10", 2)
