"""A warm turn through the hive, beside the same turn sent straight to Claude Code. The model takes 0.5 s."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.figures import Figure, median_ms
from tests.clis.fixtures import PROGRAMS, isolation_problem
from tests.clis.mock_model import serve
from tests.team import Team

RUNS = 15


def straight(env, cwd, text):
    argv = [PROGRAMS / "claude", "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    with subprocess.Popen(argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cli:

        def turn():
            print(
                json.dumps({"type": "user", "message": {"role": "user", "content": text}}), file=cli.stdin, flush=True
            )
            next(line for line in cli.stdout if json.loads(line)["type"] == "result")

        turn()
        return median_ms(turn, RUNS)


def measure(scratch):
    """From the send until the answer is in the sender's hands."""
    if problem := isolation_problem():
        sys.exit(problem)
    with serve() as model:
        env = {"PATH": f"{PROGRAMS}:/usr/bin:/bin", "HOME": str(scratch), "ANTHROPIC_BASE_URL": model.url}
        env |= {
            "ANTHROPIC_API_KEY": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        text = model.play({"text": "ok", "delay": 0.5})
        with Team(scratch, env=env) as team:
            floor = straight(env, team.cwd, text)
            team.add("ada", provider="claude")
            team.up()

            def turn():
                assert team.hive.ask("ada", text, timeout=60)["answers"][0]["body"] == "ok"

            turn()
            return median_ms(turn, RUNS), floor


def run(scratch, options):
    if not (PROGRAMS / "claude").exists():
        sys.exit("this benchmark needs the pinned Claude Code; `make test-clis` installs it")
    isolated = [Path(__file__).parents[1] / "clis/isolate.sh", sys.executable, "-m", __name__]
    through, floor = json.loads(subprocess.check_output(isolated))
    yield Figure("a warm turn through the hive", through, "ms", floor, "straight to Claude Code", 1.25)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder))))
