"""A team's run, tasks, the board, and the agents' branches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.cli.arguments import TAKES_TEXT, agent_argument, complete_agent, json_option, text_argument
from hive_harness.cli.output import (
    print_json,
    say,
    styled,
)
from hive_harness.operations import Client

commands = click.Group()
_COLOURS = {"doing": "green", "blocked": "red", "open": "yellow", "done": "dim"}
_DONE_SHOWN = 10
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_task_argument = click.argument("task_id", metavar="TASK")
_priority_option = click.option("--priority", metavar="P", help="high, normal or low.")


@commands.command(context_settings=TAKES_TEXT)
@click.argument("goal", required=False)
@click.option("--team", metavar="NAME", help="A team of the library. Default: dev.")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="The git repository. Default: here.")
@click.option("--check", metavar="CMD", help="What must pass before a branch is merged, such as the tests.")
@click.option("--provider", "providers", metavar="[ID=]P", multiple=True, help="For all members, or for one.")
@click.option("--dirty", is_flag=True, help="Start although there are uncommitted changes; the team will not see them.")
@click.option("--abandon", is_flag=True, help="Give up the unfinished run. Its work is kept on side branches.")
@click.option("--yes", is_flag=True, help="Accept the commands and permissions that the team's templates set.")
@click.pass_obj
def run(client: Client, /, goal: str | None, providers: tuple[str, ...], **options: Any) -> None:
    """Give a team a goal, and come back to a checked branch.

    The work lands on hive/main; your own branch and files are not touched. Exits 0 if the lead reports success and
    every task is done. With no GOAL, or the same one, an unfinished run is carried on.

    \b
    hive run "add CSV export" --cwd ~/src/app --check "pytest -q"
    hive run "fix the flaky test" --team pair --provider coder=codex
    """
    from hive_harness.cli.run import RunScreen, print_report

    client.require_operator("hive run")
    text = None if goal is None else text_argument(goal).strip()
    if text == "" or (text and text.startswith("--") and " " not in text):
        raise click.UsageError(f"{goal!r} is no goal and no option")
    if options["abandon"] and not text:
        ops.work.abandon_run(client)
        return
    chosen = {member or "*": name for member, _, name in (entry.rpartition("=") for entry in providers)}
    report = ops.work.run(client, text, providers=chosen, watch=(screen := RunScreen(client)).update, **options)
    screen.print_events()
    print_report(report)
    if report["shortfall"]:
        raise HiveError(report["shortfall"], fix=f"`hive trace {report['job']}` shows what happened")


@commands.group()
def task() -> None:
    """Add, claim and finish tasks."""


def _line(entry: Mapping[str, Any], id_width: int = 0, owner_width: int = 0) -> str:
    remarks = [f"{entry['priority']} priority"] if entry["priority"] != "normal" else []
    remarks += [f"waits for {', '.join(entry['waits_for'])}"] if entry["waits_for"] else []
    remarks += [entry["error"]] if entry["error"] else []
    line = f"{entry['id']:<{id_width}}  {entry['owner'] or '-':<{owner_width}}  {entry['title']}"
    return line + (f"  ({'; '.join(remarks)})" if remarks else "")


def _report(entry: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(entry)
    else:
        say((entry["status"], _COLOURS[entry["status"]]), "  ", _line(entry))


def _ids(values: tuple[str, ...]) -> list[str]:
    return [key.strip() for value in values for key in value.split(",") if key.strip()]


@task.command(context_settings=TAKES_TEXT)
@click.argument("title")
@click.option("--owner", metavar="ID", shell_complete=complete_agent, help="Who is woken for it, once it is ready.")
@click.option("--after", metavar="TASK", multiple=True, help="A task that must be done first.")
@_priority_option
@click.option("--body", metavar="TEXT", default="", help="All that the owner needs to know; - reads stdin.")
@json_option
@click.pass_obj
def add(
    client: Client,
    title: str,
    owner: str | None,
    after: tuple[str, ...],
    priority: str | None,
    body: str,
    as_json: bool,
) -> None:
    """Add a task.

    \b
    hive task add "Write the exporter" --owner ada
    hive task add "Document it" --owner bob --after t1
    """
    keys: dict[str, Any] = {"owner": owner, "after": _ids(after), "priority": priority or "normal"}
    _report(ops.work.task_add(client, title, body=text_argument(body), **keys), as_json)


@task.command("list")
@click.option("--all", "show_all", is_flag=True, help=f"Show every finished task, not only the last {_DONE_SHOWN}.")
@json_option
@click.pass_obj
def list_tasks(client: Client, show_all: bool, as_json: bool) -> None:
    """Show the tasks as a board."""
    entries = ops.work.task_list(client)
    if as_json:
        print_json(entries)
    else:
        print(format_board(entries, show_all=show_all) or "No tasks yet. Add one with `hive task add TITLE`.")


def format_board(entries: Sequence[Mapping[str, Any]], *, show_all: bool = False) -> str:
    widths = [max((len(entry[key] or "") for entry in entries), default=0) for key in ("id", "owner")]
    columns = []
    for status, colour in _COLOURS.items():
        if found := [entry for entry in entries if entry["status"] == status]:
            shown = found if show_all or status != "done" else found[-_DONE_SHOWN:]
            lines = styled("\n".join(f"  {_line(entry, *widths)}" for entry in shown), None)
            columns.append(f"{styled(f'{status.upper()} ({len(found)})', colour)}\n{lines}")
    return "\n\n".join(columns)


@task.command()
@_task_argument
@json_option
@click.pass_obj
def show(client: Client, task_id: str, as_json: bool) -> None:
    """Show a task with its notes."""
    entry = ops.work.task_show(client, task_id)
    _report(entry, as_json)
    if not as_json:
        say((entry["file"], "dim"), f"\n\n{entry['notes'].strip()}".rstrip())


@task.command()
@_task_argument
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="For whom. Default: yourself.")
@json_option
@click.pass_obj
def claim(client: Client, task_id: str, name: str | None, as_json: bool) -> None:
    """Take a task that has no owner. Of several claims, one wins."""
    _report(ops.work.task_claim(client, task_id, name), as_json)


@task.command()
@_task_argument
@click.argument("name", metavar="ID", shell_complete=complete_agent)
@json_option
@click.pass_obj
def assign(client: Client, task_id: str, name: str, as_json: bool) -> None:
    """Give a task to an agent, whoever had it. A blocked one is opened again."""
    _report(ops.work.task_assign(client, task_id, name), as_json)


@task.command()
@_task_argument
@click.option("--note", metavar="TEXT", default="", help="What was done.")
@json_option
@click.pass_obj
def done(client: Client, task_id: str, note: str, as_json: bool) -> None:
    """Finish a task. Its owner's answer does that too."""
    _report(ops.work.task_done(client, task_id, text_argument(note)), as_json)


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("reason", default="")
@json_option
@click.pass_obj
def block(client: Client, task_id: str, reason: str, as_json: bool) -> None:
    """Say that a task cannot go on. Whoever assigned it is told."""
    _report(ops.work.task_block(client, task_id, text_argument(reason)), as_json)


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("text")
@json_option
@click.pass_obj
def note(client: Client, task_id: str, text: str, as_json: bool) -> None:
    """Add a note to a task."""
    _report(ops.work.task_note(client, task_id, text_argument(text)), as_json)


@task.command()
@_task_argument
@click.option("--title", metavar="TITLE")
@_priority_option
@click.option("--after", metavar="TASK", multiple=True, help="All that it waits for; '' is none.")
@json_option
@click.pass_obj
def edit(
    client: Client, task_id: str, title: str | None, priority: str | None, after: tuple[str, ...], as_json: bool
) -> None:
    """Change a task's title, priority or dependencies."""
    _report(
        ops.work.task_edit(client, task_id, title=title, priority=priority, after=_ids(after) if after else None),
        as_json,
    )


@commands.group(invoke_without_command=True)
@json_option
@click.pass_context
def board(ctx: click.Context, as_json: bool) -> None:
    """Show the team's shared page, or add to it.

    \b
    hive board
    hive board add "We release on Friday"
    """
    if not ctx.invoked_subcommand:
        text = ops.work.board_read(ctx.obj)
        if as_json:
            print_json({"text": text})
        else:
            say(text.rstrip("\n"))


@board.command("add", context_settings=TAKES_TEXT)
@click.argument("text")
@click.pass_obj
def add_to_board(client: Client, text: str) -> None:
    """Append a dated line. A TEXT of - reads stdin."""
    ops.work.board_add(client, text_argument(text))


@commands.command()
@agent_argument
@click.option("--stat", is_flag=True, help="Only the files, and the size of each change.")
@json_option
@click.pass_obj
def diff(client: Client, name: str, stat: bool, as_json: bool) -> None:
    """Show what an agent's branch would bring to hive/main."""
    text = ops.work.diff(client, name, stat)
    if as_json:
        print_json({"diff": text})
    elif text:
        print("\n".join(styled(line, _DIFF_COLOURS.get(line[:1])) for line in text.split("\n")))
    else:
        say("Nothing that is not merged.")


@commands.command()
@agent_argument
@json_option
@click.pass_obj
def merge(client: Client, name: str, as_json: bool) -> None:
    """Merge an agent's branch into hive/main, if `merge_check` passes.

    A conflict or a failed check changes nothing, exits 1, and goes to the agent as a request.
    """
    result = ops.work.merge(client, name)
    if as_json:
        print_json(result)
    elif result["commit"]:
        say(f"Merged hive/{result['agent']} into hive/main ({result['commit'][:10]}).")
    else:
        say(f"hive/main has all of hive/{result['agent']} already.")
