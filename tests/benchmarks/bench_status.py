"""`hive status` and `hive doctor` cost little more with many agents, most of them archived, than with a few."""

import os
import sys
import time

from tests.benchmarks.bench_mail import timer
from tests.benchmarks.figures import Figure, in_turns
from tests.team import Team

HIVE = os.path.join(os.path.dirname(sys.executable), "hive")


def hive_of(scratch, count, archived):
    team = Team(scratch, f"agents-{count}")
    for number in range(count):
        (folder := team.root / f"agents/a{number}").mkdir()
        keys = f"cwd: {team.cwd}\ncommand: cat\nrole: Worker {number}\narchived: {str(number < archived).lower()}"
        (folder / "identity.md").write_text(f"---\n{keys}\n---\nDo what the mail says.\n")
    team.hive.commit()
    return team


def run(scratch, options):
    import_click = timer(sys.executable, "-c", "import click")
    with hive_of(scratch, 5, 0) as few, hive_of(scratch, 500, 450) as many:
        for state in ("down", "up"):
            commands = (timer(HIVE, "--home", team.home, "status") for team in (few, many))
            floor, small, large = in_turns(import_click, *commands, runs=25)
            yield Figure(f"hive status, 5 agents, supervisor {state}", small, "ms", floor, "import click", 3)
            yield Figure(f"hive status, 500 (450 archived), supervisor {state}", large, "ms", floor, "import click", 4)
            small, large = in_turns(*(timer(HIVE, "--home", team.home, "doctor") for team in (few, many)), runs=9)
            yield Figure(f"hive doctor, 500 (450 archived), supervisor {state}", large, "ms", small, "with 5", 2)
            if state == "down":
                few.up(), many.up()
                time.sleep(3)  # The start of the supervisors and their miners is no part of any figure.
