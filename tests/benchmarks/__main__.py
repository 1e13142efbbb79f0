"""Run the benchmarks. Each `bench_NAME.py` has `run(scratch, options)`, which yields figures."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path


def main() -> int:
    names = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--data", type=Path, help="a folder of conversations, for the recall of memory search")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(names)}")
    missed = False
    for name in options.names or names:
        print(f"\n{name}")
        with tempfile.TemporaryDirectory() as scratch:
            for figure in importlib.import_module(f"{__package__}.bench_{name}").run(Path(scratch), options):
                print(f"  {figure}", flush=True)
                missed |= figure.missed
    return int(missed)


sys.exit(main())
