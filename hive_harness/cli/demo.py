"""`hive demo`: copy the example to a new home, give its lead a job and two teams a goal, and show what happens."""

import contextlib
import functools
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.files import StrPath, bundled, write_atomic
from hive_harness.base.text import one_line, well_formed
from hive_harness.cli.demo_goals import run_goals
from hive_harness.cli.goals import print_board
from hive_harness.cli.output import print_event, say
from hive_harness.operations import Client

_LEAD = "lead"
_JOB = "Examine the project"
_SAMPLE = "project"
_FOR_GOALS = "bill"
"""A second copy of the sample, in a git repository. The goals never work on a project of the user's."""
_MADE_BY_A_RUN = ("run", "palace", "worktrees", _FOR_GOALS)
# By ending, since an installer leaves compiled files beside the scripts.
_EXAMPLE_FILES = (".md", ".py", ".toml")
_SHOWN_EVENTS = ("message", "memory_added", "held", "set_aside")
_COMMITS_SHOWN = 10


def run_demo(given_home: StrPath | None, cwd: str | None) -> None:
    project = _project(cwd)
    home = _new_home(given_home, project)
    _copy_example(home, project)
    with contextlib.closing(Client(home)) as client:
        for agent_id in ops.setup.init(client)["agents"]:
            if project:
                ops.agents.agent_set(client, agent_id, {"cwd": project})
        say(("A lead and two workers examine ", "bold"), (str(project or home / _SAMPLE), "bold"))
        say("The agents are `command` scripts: no key, no model, no network.")
        say(f"Their home is {home}")
        if project:
            say("The project's tests get a minute, or $DEMO_TEST_SECONDS. Ctrl-C stops everything.")
        answer_id = _examine(client, home)
        _heading(f"Two goals, each with a team and a branch, for a failing test in {home / _FOR_GOALS}")
        with _supervised(client) as check_for_stop:
            run_goals(client, home / _FOR_GOALS, check_for_stop)
        _show_files(home)
        _heading("The board: both teams claimed success, and the harness ran the check itself")
        print_board(ops.goals.goal_list(client))
    _show_next_steps(home, answer_id, is_sample=not project)


def _copy_example(home: Path, project: Path | None) -> None:
    """The bytes alone: an installed package may be read-only, and the copy is there to be edited."""
    sources = {path: path for path in _example_files(project)}
    sources |= {Path(_FOR_GOALS, *path.parts[1:]): path for path in _example_files(None) if path.parts[0] == _SAMPLE}
    for target, source in sources.items():
        write_atomic(home / target, bundled("hive-example", *source.parts).read_bytes(), sync=False)


def _examine(client: Client, home: Path) -> str:
    """Gives the id of the lead's answer."""
    _heading("The mail, as it goes by")
    with _supervised(client) as check_for_stop:  # Its stop commits the rest, for the log below.
        watch = functools.partial(_show_events, home, check_for_stop)
        answer = ops.mail.ask(client, _LEAD, _JOB, watch=watch)["answers"][0]
    if answer["act"] == "refuse":
        raise HiveError(one_line(answer["body"], 500), fix=f"see {_hive_command('--home', home)} logs {_LEAD}")
    _heading("The lead's answer")
    say("\n".join(f"  {line}".rstrip() for line in answer["body"].split("\n")))
    _heading("git log: the mail and the notes, each committed under its author's name")
    for one in ops.status.recent_commits(client, _COMMITS_SHOWN):
        say((f"  {one['id']:.7} ", "yellow"), (f"{one['author']:<7}", "cyan"), one_line(one["subject"], 100))
    return answer["id"]


def _project(cwd: str | None) -> Path | None:
    if cwd is None:
        return None
    project = Path(os.path.abspath(os.path.expanduser(cwd)))
    if not os.path.isdir(project) or not os.access(project, os.R_OK | os.X_OK):
        raise HiveError(f"{project} is not a folder that can be read", fix="give --cwd the project to examine")
    if well_formed(str(project)) != str(project):
        raise HiveError(f"the path {project} is not UTF-8, as an agent's cwd must be", fix="give --cwd a link to it")
    return project


def _new_home(given: StrPath | None, project: Path | None) -> Path:
    if not (given or os.environ.get("HIVE_HOME")):
        return Path(tempfile.mkdtemp(prefix="hive-demo-"))
    home = Client(given).find_home()
    fix = "give --home a new folder" if given else "give --home a new folder, or unset HIVE_HOME"
    if os.path.lexists(home / "hive" / "hive.toml"):
        raise HiveError(f"{home} already holds a hive, and the demo needs a new home", fix=fix)
    if os.path.lexists(home) and not os.path.isdir(home):
        raise HiveError(f"{home} is not a folder", fix=fix)
    if project and os.path.realpath(home) == os.path.realpath(project):
        raise HiveError(f"{home} is the folder to examine, which the demo leaves as it is", fix=fix)
    for name in sorted({path.parts[0] for path in _example_files(project)}.union(_MADE_BY_A_RUN)):
        if os.path.lexists(home / name):
            raise HiveError(f"the demo would write over {home / name}", fix=fix)
    return home


def _example_files(project: Path | None) -> list[Path]:
    example, left_out = bundled("hive-example"), (*_MADE_BY_A_RUN, project and _SAMPLE)
    paths = (path.relative_to(example) for path in example.rglob("*") if path.suffix in _EXAMPLE_FILES)
    return [path for path in paths if path.parts[0] not in left_out and not any(p[0] == "." for p in path.parts)]


@contextlib.contextmanager
def _supervised(client: Client) -> Iterator[Callable[[], None]]:
    """Gives a function that raises once we were told to stop.

    A signal is only noted: raised while the supervisor starts or stops, it would leave processes behind.
    """
    received: list[int] = []

    def check_for_stop() -> None:
        if received:
            raise SystemExit(128 + received[0])

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        ops.setup.up(client)
        yield check_for_stop
    finally:
        ops.setup.down(client)
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            with contextlib.suppress(OSError):  # The terminal may be gone.
                say(f"\nStopped, and no agent is running. The files are in {client.home}")
    check_for_stop()


def _show_events(home: Path, check_for_stop: Callable[[], None], events: list[ops.status.LogEntry]) -> None:
    check_for_stop()
    for event in events:
        if event["kind"] == "agent_failed":  # Its mail would wait for ever.
            raise HiveError(event["summary"], fix=f"see {_hive_command('--home', home, 'status')}")
        if event["kind"] in _SHOWN_EVENTS or event.get("outcome") == "failed":
            print_event(event)


def _heading(text: str) -> None:
    say("\n", (text, "bold"))


def _show_files(home: Path) -> None:
    _heading(f"The files, in {home}")
    for path, meaning in [
        ("README.md", "how this team works"),
        ("hive/agents/*/identity.md", "each agent's definition, beside its script"),
        ("hive/agents/*/memory.md", "what it noted"),
        ("hive/agents/*/turns/", "a record of each turn"),
        ("hive/goals/*.md", "each goal, with the harness's report"),
        ("hive/hive.toml", "the settings; memory search is by keywords until you turn the model on here"),
    ]:
        say(f"  {path:<27}", (meaning, "dim"))


def _show_next_steps(home: Path, answer_id: str, *, is_sample: bool) -> None:
    here = _hive_command("--home", home)
    again = f"Fix {home / _SAMPLE / 'bill.py'}" if is_sample else "Change the project"
    unset = "env -u HIVE_HOME " if os.environ.get("HIVE_HOME") else ""
    steps = {
        "See all of it in a browser, at the link that this prints:": [f"{here} web"],
        "Read why one goal failed, review and take the other, and clean up:": [
            f"{here} goal show g2",
            f"{here} goal diff g1",
            f"{here} goal accept g1",
            f"{here} clean",
        ],
        "Read the whole thread, the team's notes, and one agent's history:": [
            f"{here} thread {answer_id}",
            f"{here} memory search 'tests FIXME'",
            shlex.join(["git", "-C", str(home / "hive"), "log", "--oneline", "--", "agents/tester"]),
        ],
        f"{again}, and ask again:": [
            f"{here} up --detach",
            f"{here} send {_LEAD} 'Examine it again' --wait",
            f"{here} down",
        ],
        "Examine a project of your own, from its folder:": [unset + _hive_command("demo", "--cwd", ".")],
    }
    _heading("What to try next (the hive has stopped; nothing is left running)")
    for purpose, commands in steps.items():
        say((f"  {purpose}", "dim"))
        for command in commands:
            say(f"    {command}")


def _hive_command(*arguments: object) -> str:
    """Spelled so that it runs this installation when pasted, from any folder, whether or not that is on the PATH."""
    script, on_path = os.path.abspath(sys.argv[0]), shutil.which("hive")
    if os.path.basename(script) != "hive":
        program = [sys.executable, "-P", "-m", "hive_harness"]
    else:
        program = ["hive" if on_path and os.path.samefile(on_path, script) else script]
    return shlex.join([*program, *map(str, arguments)])
