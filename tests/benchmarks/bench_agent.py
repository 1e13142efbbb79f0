"""What the harness adds to Claude Code: time to wake an idle agent, memory for a busy one, and memory when all is idle.

The mock model answers at once, so that it hides nothing. The notes are indexed with the real embedding model.
"""

import functools
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from hive_harness.memory.model import Model
from hive_harness.parts import Parts
from hive_harness.store.pid_file import PidFile
from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.clis.fixtures import PROGRAMS, environment, isolation_problem
from tests.clis.mock_model import serve
from tests.memory.team import MODEL, count_in_index, many_notes
from tests.team import Team, eventually

RUNS, NOTES = 15, 200
MEGABYTE = 1024 * 1024


def megabytes(processes):
    return sum(process.memory_info().rss for process in processes) / MEGABYTE


def runner_of(team):
    return PidFile.of_runner(team.hive.layout, "ada").live()


def wait_until_quiet(team):
    """Until the supervisor is alone, and has committed."""
    eventually(lambda: len(team.processes()) == 1)
    team.committed()


def waking(team, model):
    """From the send until the answer is in the sender's hands. The agent resumes its session, with no runner alive."""
    text = model.play({"text": "ok"})

    def straight():
        argv = [PROGRAMS / "claude", "-p", text]
        assert subprocess.check_output(argv, env=team.env, cwd=team.cwd, stdin=subprocess.DEVNULL) == b"ok\n"

    def through():
        assert not runner_of(team)
        assert team.hive.ask("ada", text, timeout=60)["answers"][0]["body"] == "ok"

    def timed(turn, notes=4000):
        team.configure(wake_up_size=notes)
        time.sleep(0.5)  # A changed setting starts the miner after a quarter of a second.
        wait_until_quiet(team)
        return median_ms(turn, 1)

    team.add("ada", idle_timeout=0)
    measures = lambda: timed(through, notes=0), lambda: timed(through), lambda: timed(straight)
    in_turns(*measures, runs=1)
    unsearched, woken, floor = in_turns(*measures, runs=RUNS)
    search = functools.partial(Parts(team.home, loads_model=False).memory.matching, "ada", "The cache is slow")
    return [
        Figure("waking an idle agent", woken, "ms", floor, "`claude -p`", 2.5),
        Figure("the same, with no search for notes", unsearched, "ms", floor, "`claude -p`", 2.5),
        Figure("a new job's search for notes", median_ms(search, RUNS), "ms"),
    ]


def busy(team, model, python):
    """In a new session, which has had its digest, and has used the gate, the MCP tools and `hive`."""
    wait_until_quiet(team)
    team.add("ada", idle_timeout=120)
    team.hive.restart("ada", fresh=True)
    last = {"text": "ok", "until": threading.Event()}
    steps = [
        {"shell": "hive memory search 'slow cache' && hive status && hive task add Count"},
        {"mcp": "hive:memory_search", "input": {"query": "lost records"}},
        {"mcp": "hive:send_mail", "input": {"to": "human", "body": "Half-way.", "act": "inform"}},
    ]
    job = team.hive.send("ada", model.play(*steps, last))
    seen = eventually(lambda: [request for request in model.requests if request.step is last])[0].conversation
    assert "Your newest notes" in seen
    assert not any(sign in seen for sign in ('"is_error": true', "keywords only"))
    runner = psutil.Process(runner_of(team).pid)
    [cli] = runner.children()
    added = megabytes([runner, *cli.children(recursive=True)])
    figures = [
        Figure("a busy agent: memory that the harness adds", added, "MB", target=55),
        Figure("the same", added, "MB", python, "an idle Python"),
        Figure("the same", added, "MB", megabytes([cli]), "Claude Code itself"),
    ]
    last["until"].set()
    team.answer_to(job)
    return figures


def idle(team, python):
    team.add("ada", idle_timeout=0)
    wait_until_quiet(team)
    time.sleep(6)  # The supervisor repacks when all has been quiet for five seconds.
    used = megabytes(team.processes())
    return [
        Figure(f"an idle hive with {NOTES} notes indexed: memory", used, "MB", target=100),
        Figure("the same", used, "MB", python, "an idle Python"),
    ]


def idle_python():
    argv = [sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        used = megabytes([psutil.Process(process.pid)])
        process.communicate(b"\n")
    return used


def measure(scratch, model_folder):
    if problem := isolation_problem():
        sys.exit(problem)
    with serve() as model, Team(scratch, env=environment(scratch, model.url)) as team:
        team.configure(embedding_model=model_folder)
        team.add("ada", provider="claude")
        (team.root / "agents/ada/memory.md").write_text(many_notes(NOTES))
        team.up()
        eventually(lambda: count_in_index(team, "vectors") == NOTES)
        python = idle_python()
        return [*waking(team, model), *busy(team, model, python), *idle(team, python)]


def run(scratch, options):
    if not (PROGRAMS / "claude").exists():
        sys.exit("this benchmark needs the pinned Claude Code; `make test-clis` installs it")
    if (model := Model(MODEL, scratch)).may_download():
        model.download(print)
    if not (files := model.files()):
        sys.exit(str(model.why_missing()))
    isolated = [Path(__file__).parents[1] / "clis/isolate.sh", sys.executable, "-m", __name__, files.tokenizer.parent]
    yield from (Figure(*values) for values in json.loads(subprocess.check_output(isolated)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(Path(folder), sys.argv[1])))
