"""`hive run`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line
from hive_harness.cli.context import TAKES_TEXT, Context, text_argument
from hive_harness.cli.output import say, warn

if TYPE_CHECKING:
    from hive_harness.hive import Hive
    from hive_harness.work.runs import Run


@click.command(context_settings=TAKES_TEXT)
@click.argument("goal", required=False)
@click.option("--team", metavar="NAME", help="A team of the library. Default: dev.")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="The git repository. Default: here.")
@click.option("--check", metavar="CMD", help="What must pass before a branch is merged, such as the tests.")
@click.option("--provider", "providers", metavar="[ID=]P", multiple=True, help="For all members, or for one.")
@click.option("--dirty", is_flag=True, help="Start although there are uncommitted changes; the team will not see them.")
@click.option("--abandon", is_flag=True, help="Give up the unfinished run. Its work is kept on side branches.")
@click.option("--yes", is_flag=True, help="Accept the commands and permissions that the team's templates set.")
@click.pass_obj
def run(context: Context, /, goal: str | None, abandon: bool, **options: Any) -> None:
    """Give a team a goal, and come back to a checked branch.

    The work lands on hive/main; your own branch and files are not touched. Exits 0 if the lead reports success and
    every task is done. With no GOAL, or the same one, an unfinished run is carried on.

    \b
    hive run "add CSV export" --cwd ~/src/app --check "pytest -q"
    hive run "fix the flaky test" --team pair --provider coder=codex
    """
    from hive_harness.cli.progress import follow
    from hive_harness.hive import Hive
    from hive_harness.runtime import team_run as runs
    from hive_harness.store.layout import SETTINGS, Layout, find_home

    context.require_operator()
    text = None if goal is None else text_argument(goal).strip()
    if text == "" or (text and text.startswith("--") and " " not in text):
        raise click.UsageError(f"{goal!r} is no goal and no option")
    cwd = Path(os.path.abspath(os.path.expanduser(options["cwd"] or ".")))
    has_hive = os.path.exists(Layout(find_home(context.home)).path(SETTINGS))
    hive = context.operator() if has_hive or not text else None
    if hive and (unfinished := _to_carry_on(hive, text, cwd if options["cwd"] else None, abandon=abandon)):
        if any(options[name] for name in ("team", "cwd", "check", "providers")):
            warn("it keeps the team, providers, folder and check that it began with; add --abandon to begin anew")
        follow(hive, unfinished)
    elif text:
        runs.check_project(cwd, find_home(context.home), dirty=options["dirty"])
        hive = hive or Hive.init(context.home)
        follow(hive, _start(hive, text, cwd, options))
    elif hive and not abandon:
        follow(hive, runs.current(hive))


def _to_carry_on(hive: "Hive", goal: str | None, cwd: Path | None, *, abandon: bool) -> "Run | None":
    """The unfinished run, if that is what is asked for. Raises if it stands in the way of another."""
    from hive_harness.runtime import team_run as runs
    from hive_harness.work.runs import last_run

    if not (last := last_run(hive.journal)) or last.is_over:
        if abandon:
            say("No run is unfinished.")
        return None
    subject = one_line(hive.inboxes.subject(last.job))
    if abandon:
        runs.abandon(hive, last)
        say(f"Abandoned: {subject}")
    elif not goal or _is_same(hive, last, goal, cwd or last.cwd):
        say(f"Carrying on: {subject}")
        return last
    elif not runs.answer_of(hive, last):
        raise HiveError(f"a run is unfinished ({subject})", fix="`hive run` carries it on, and --abandon gives it up")
    return None


def _is_same(hive: "Hive", last: "Run", goal: str, cwd: Path) -> bool:
    entry = hive.ledger.entry(last.job)
    return bool(entry and hive.inboxes.archived(entry).body == goal and last.cwd == cwd)


def _start(hive: "Hive", goal: str, cwd: Path, options: dict[str, Any]) -> "Run":
    from hive_harness.cli.library import agent_maker
    from hive_harness.runtime.team_run import start

    providers = {member or "*": name for member, _, name in (entry.rpartition("=") for entry in options["providers"])}
    with hive.call():
        team = agent_maker(hive, cwd, yes=options["yes"]).add_team(options["team"] or "dev", providers)
    started = start(hive, goal, cwd, team.lead, team.members, options["check"], warn)
    say(f"{', '.join(team.members)} work on {cwd}. The hive is in {hive.home}.")
    return started
