"""The backlog: add goals in the evening, and review and accept them in the morning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import change_size, cost_and_usage, cost_of, counted, printable
from hive_harness.cli import output
from hive_harness.cli.arguments import TAKES_TEXT, Group, by_member, json_option, listed, text_argument
from hive_harness.cli.output import STATUS_COLOURS, say, unless_json
from hive_harness.operations import Client

commands = Group()
_goal_argument = click.argument("name", metavar="GOAL")
_yes_option = click.option("--yes", is_flag=True, help="Accept the commands and permissions that the templates set.")


def _issue_number(text: str) -> int:
    if not (digits := text.strip().removeprefix("#")).isdecimal():
        raise click.BadParameter("give the issue's number, such as 42")
    return int(digits)


@commands.group()
def goal() -> None:
    """Queue goals, and review and accept the branch that each one makes."""


@goal.command(context_settings=TAKES_TEXT)
@click.argument("text", required=False)
@click.option("--cwd", metavar="DIR", type=click.Path(), help="The git repository. Default: here.")
@click.option("--project", metavar="NAME", help="A table [projects.NAME] of hive.toml, in place of --cwd.")
@click.option("--team", metavar="NAME", help="A team of the library, such as solo or pair. Default: dev.")
@click.option("--check", metavar="CMD", help="What must pass on the result, such as the tests.")
@click.option("--base", metavar="REF", help="Where it starts. Default: the branch that is checked out by then.")
@click.option("--provider", metavar="[ID=]P", multiple=True, help="For all members, or for one.")
@click.option("--model", metavar="[ID=]M", multiple=True, help="For all members, or for one.")
@click.option("--budget", metavar="USD", type=float, help="The most that its team may spend.")
@click.option("--priority", metavar="P", help="high, normal or low.")
@click.option("--after", metavar="GOAL", multiple=True, help="A goal whose result it starts from.")
@click.option("--try", "tries", metavar="P,P", multiple=True, help="Run it once on each provider, as P or P:MODEL.")
@click.option("--runs-on", metavar="WHERE", help="cluster, home, or Ray resources such as CPU=2,GPU=1.")
@click.option("--issue", metavar="N", type=_issue_number, help="Make it of this issue. TEXT is then optional.")
@_yes_option
@json_option
def add(client: Client, text: str | None, **options: Any) -> None:
    """Queue a goal. Its first line is the title; a TEXT of - reads stdin.

    \b
    hive goal add 'Add CSV export' --check 'pytest -q'
    hive goal add 'Fix the flaky test' --team solo --try claude,codex
    hive goal add --issue 42 --project app
    """
    client.require_operator("hive goal add")
    if text is None and options["issue"] is None:
        raise click.UsageError("give the goal as TEXT, or --issue N")
    options |= {key: by_member(options[key]) for key in ("provider", "model")}
    options |= {key: listed(options[key]) for key in ("after", "tries")}
    client.say = output.warn  # Stdout is for the result alone.
    added = unless_json(ops.goals.goal_add(client, _words(text or ""), **options))
    for one in (added, *added["rivals"]):
        _print_line(one)
    if not ops.setup.is_up(client):
        output.warn("No supervisor is up: `hive up --detach` starts the work.")


def _words(argument: str) -> str:
    if (text := text_argument(argument)).startswith("--") and len(text.split()) == 1:
        raise click.UsageError(f"{text!r} is neither a text nor an option")
    return text


def _title(entry: Mapping[str, Any]) -> str:
    return (
        f"[{':'.join(filter(None, [entry['provider'], entry['model']]))}] {entry['title']}"
        if entry["tries"]
        else entry["title"]
    )


def _print_line(entry: Mapping[str, Any]) -> None:
    say((entry["id"], "bold"), "  ", (entry["status"], STATUS_COLOURS.get(entry["status"])), "  ", _title(entry))
    if entry["reason"]:
        say(("  " + entry["reason"], "dim"))


def print_board(entries: Sequence[Mapping[str, Any]]) -> None:
    columns: dict[str, list[object]] = {
        "GOAL": [one["id"] for one in entries],
        "STATUS": [one["status"] for one in entries],
        "CHECK": [one["check"] for one in entries],
        "REVIEW": [one["review"] for one in entries],
        "SIZE": [change_size(one["size"]) for one in entries],
        "COST": [cost_of(one["cost"]) if one["cost"]["turns"] else None for one in entries],
        "NEXT": [one["next"] for one in entries],
        "TITLE": list(map(_title, entries)),
    }
    output.print_table(list(columns), list(zip(*columns.values(), strict=True)))
    reasons = [f"{one['id']}: {one['reason']}" for one in entries if one["reason"] and one["status"] != "cancelled"]
    reasons += [f"{one['id']}: {one['pull_request']}" for one in entries if one["pull_request"] and not one["reason"]]
    if reasons:
        say(("\n" + "\n".join(reasons), "dim"))


@goal.command("list")
@click.option("--all", "show_all", is_flag=True, help="Also the accepted and the cancelled.")
@json_option
def list_goals(client: Client, show_all: bool) -> None:
    """Show the board: each goal's verdict, size and cost, and the next command."""
    if entries := unless_json(ops.goals.goal_list(client, show_all=show_all)):
        print_board(entries)
    else:
        say("No goals are on the board. Add one with `hive goal add TEXT`.")


@goal.command()
@_goal_argument
@json_option
def show(client: Client, name: str) -> None:
    """Show a goal with its report."""
    facts = unless_json(ops.goals.goal_show(client, name))
    _print_line(facts)
    at = f" at {facts['commit'][:10]}" if facts["commit"] else ""
    rows = {
        "Branch": facts["branch"] and f"{facts['branch']}{at}, in {facts['cwd']}",
        "Issue": facts["issue"],
        "Pull request": facts["pull_request"],
        "Team": ", ".join(facts["members"]) or facts["team"],
        "Check": ": ".join(filter(None, [facts["check"] or "not run yet", facts["check_command"]])),
        "Review": facts["review"],
        "Size": change_size(facts["size"]),
        "Cost": cost_and_usage(facts["cost"]),
        "Sent back": facts["send_backs"] and counted(facts["send_backs"], "time"),
        "File": facts["file"],
        "Next": None if facts["next"] == f"hive goal show {facts['id']}" else facts["next"],
    }
    say()
    for label, value in rows.items():
        if value:
            say((f"{label:<{14 if facts['pull_request'] else 11}}", "bold"), str(value))
    quotes = {
        "The goal": facts["text"] if facts["text"] != facts["title"] else None,
        "The lead's answer": facts["answer"],
        "The review": facts["review_text"],
        "The check's last lines": facts["check_output"],
        "Tests changed or removed": "\n".join(facts["tests"]),
        "Work that is not on the branch": "\n".join(facts["left"]),
    }
    for heading, text in quotes.items():
        if text:  # Indented, so that no line of it can pass for the harness's.
            say((f"\n{heading}\n", "bold"), "\n".join(f"  {line}" for line in printable(text).split("\n")))
    if facts["rivals"]:
        say(("\nSide by side", "bold"))
        print_board([facts, *facts["rivals"]])


@goal.command()
@_goal_argument
@click.option("--stat", is_flag=True, help="Only the files, and the size of each change.")
@json_option
def diff(client: Client, name: str, stat: bool) -> None:
    """Show what a goal has changed."""
    output.print_diff(unless_json(ops.goals.goal_diff(client, name, stat), "diff"), "It has changed nothing so far.")


@goal.command()
@click.argument("names", metavar="[GOAL]...", nargs=-1)
@click.option("--timeout", metavar="S", type=click.FloatRange(0), help="The most seconds to wait.")
@json_option
def wait(client: Client, names: tuple[str, ...], timeout: float | None) -> None:
    """Wait until goals have ended, by default all on the board. Exits 0 if all are ready."""
    entries = ops.goals.goal_wait(client, listed(names), timeout)
    output.show(entries, lambda found: print_board(found) if found else say("No goals are on the board."))
    if others := [one for one in entries if one["status"] not in ("ready", "accepted")]:
        text = ", ".join(f"{one['id']} is {one['status']}" for one in others[:10])
        raise HiveError(f"{counted(len(others), 'goal')} not ready: {text}", fix=f"hive goal show {others[0]['id']}")


@goal.command(context_settings=TAKES_TEXT)
@_goal_argument
@click.argument("text")
@json_option
def revise(client: Client, name: str, text: str) -> None:
    """Ask for more work on a goal's branch, whatever its status. A TEXT of - reads stdin."""
    client.require_operator("hive goal revise")
    _print_line(unless_json(ops.goals.goal_revise(client, name, _words(text))))
    if not ops.setup.is_up(client):
        output.warn("No supervisor is up: `hive up --detach` starts the work.")


@goal.command()
@_goal_argument
@click.option("--squash", is_flag=True, help="As one commit of your own, in place of a merge.")
@click.option("--commit", metavar="ID", help="The commit that you reviewed. It is refused if the goal has another.")
@json_option
def accept(client: Client, name: str, squash: bool, commit: str | None) -> None:
    """Take a ready goal into your branch.

    If your branch has moved, the merged result is checked first, and a conflict or a failure goes back to the team.
    Your uncommitted files are never touched.
    """
    facts = unless_json(ops.goals.goal_accept(client, name, squash=squash, commit=commit))
    unchecked = "" if facts["check"] == "passed" else ", unchecked"
    say(f"Goal {facts['id']} is {'squashed' if squash else 'merged'} into {facts['into']}{unchecked}: {facts['title']}")


@goal.command()
@_goal_argument
@json_option
def pr(client: Client, name: str) -> None:
    """Push a ready goal, and open or update its pull request. Prints the URL.

    While a supervisor is up, failed CI, reviews and conflicts then go back to the team, and a merge accepts the goal.
    """
    say(unless_json(ops.goals.goal_pr(client, name))["pull_request"] or "")


@goal.command()
@_goal_argument
@json_option
def cancel(client: Client, name: str) -> None:
    """Stop or drop a goal. Its work stays on its branch."""
    facts = unless_json(ops.goals.goal_cancel(client, name))
    say(f"Goal {facts['id']} is cancelled." + (f" Its work stays on {facts['branch']}." if facts["size"] else ""))


@goal.command()
@_goal_argument
@_yes_option
@json_option
def retry(client: Client, name: str, yes: bool) -> None:
    """Let a waiting goal try again now, as after a login."""
    _print_line(unless_json(ops.goals.goal_retry(client, name, yes=yes)))


@goal.command(context_settings=TAKES_TEXT)
@click.argument("verdict", type=click.Choice(["approve", "changes"], case_sensitive=False))
@click.argument("text", default="")
def review(client: Client, verdict: Any, text: str) -> None:
    """For a goal's reviewer: give the verdict that the harness has asked for. A TEXT of - reads stdin."""
    say(ops.goals.goal_review(client, verdict, text_argument(text)))
