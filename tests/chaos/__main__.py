"""`make chaos`. The seed fixes the choices, but not the moment at which the system runs each process."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from tests.chaos import goal_storm, merge_storm, storm

parser = argparse.ArgumentParser(prog="make chaos")
parser.add_argument("--kills", type=int, default=1000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--merge-kills", type=int, default=200)
parser.add_argument("--goals", type=int, default=50)
options = parser.parse_args()

for title, run, size in [
    ("Mail", storm.run, options.kills),
    ("Merges", merge_storm.run, options.merge_kills),
    ("Goals", goal_storm.run, options.goals),
]:
    if not size:
        continue
    folder, started = Path(tempfile.mkdtemp(prefix="hive-chaos-")), time.monotonic()
    print(f"{title}: seed {options.seed}, in {folder}, which is kept if a check fails.", flush=True)
    figures = run(folder, size, options.seed, lambda line: print(line, flush=True))
    shutil.rmtree(folder)
    print(f"Every check passed, after {time.monotonic() - started:.0f} s.")
    for name, count in figures.items():
        print(f"{count:>8,}  {name}")
