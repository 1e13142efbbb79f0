"""The cost of a task command does not grow much with the number of tasks."""

import itertools
import subprocess

from tests.benchmarks.figures import Figure, median_ms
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


def run(scratch, options):
    few, many = measure(scratch, 10), measure(scratch, 1000)
    for name, floor, value in zip(["hive task list", "hive task claim"], few, many, strict=True):
        yield Figure(f"{name}, with 1,000 tasks", value, "ms", floor, "with 10", 2)
