"""The team's tasks."""

from collections.abc import Mapping
from typing import Any

import click

from hive_harness.cli.context import TAKES_TEXT, Context, complete_agent, json_option, text_argument
from hive_harness.cli.output import print_json, say, styled

_COLOURS = {"doing": "green", "blocked": "red", "open": "yellow", "done": "dim"}
_DONE_SHOWN = 10
_task_argument = click.argument("task_id", metavar="TASK")
_priority_option = click.option("--priority", metavar="P", help="high, normal or low.")


@click.group()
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
    context: Context,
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
    keys = {"owner": owner, "after": _ids(after), "priority": priority or "normal", "body": text_argument(body)}
    _report(context.desk().task_add(title, **keys), as_json)


@task.command("list")
@click.option("--all", "show_all", is_flag=True, help=f"Show every finished task, not only the last {_DONE_SHOWN}.")
@json_option
@click.pass_obj
def list_tasks(context: Context, show_all: bool, as_json: bool) -> None:
    """Show the tasks as a board."""
    entries = context.desk().tasks()
    if as_json:
        print_json(entries)
    else:
        print(format_board(entries, show_all=show_all) or "No tasks yet. Add one with `hive task add TITLE`.")


def format_board(entries: list[dict[str, Any]], *, show_all: bool = False) -> str:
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
def show(context: Context, task_id: str, as_json: bool) -> None:
    """Show a task with its notes."""
    entry = context.desk().task(task_id)
    _report(entry, as_json)
    if not as_json:
        say((entry["file"], "dim"), f"\n\n{entry['notes'].strip()}".rstrip())


@task.command()
@_task_argument
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="For whom. Default: yourself.")
@json_option
@click.pass_obj
def claim(context: Context, task_id: str, name: str | None, as_json: bool) -> None:
    """Take a task that has no owner. Of several claims, one wins."""
    _report(context.desk().task_claim(task_id, name), as_json)


@task.command()
@_task_argument
@click.argument("name", metavar="ID", shell_complete=complete_agent)
@json_option
@click.pass_obj
def assign(context: Context, task_id: str, name: str, as_json: bool) -> None:
    """Give a task to an agent, whoever had it. A blocked one is opened again."""
    _report(context.desk().task_assign(task_id, name), as_json)


@task.command()
@_task_argument
@click.option("--note", metavar="TEXT", default="", help="What was done.")
@json_option
@click.pass_obj
def done(context: Context, task_id: str, note: str, as_json: bool) -> None:
    """Finish a task. Its owner's answer does that too."""
    _report(context.desk().task_done(task_id, text_argument(note)), as_json)


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("reason", default="")
@json_option
@click.pass_obj
def block(context: Context, task_id: str, reason: str, as_json: bool) -> None:
    """Say that a task cannot go on. Whoever assigned it is told."""
    _report(context.desk().task_block(task_id, text_argument(reason)), as_json)


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("text")
@json_option
@click.pass_obj
def note(context: Context, task_id: str, text: str, as_json: bool) -> None:
    """Add a note to a task."""
    _report(context.desk().task_note(task_id, text_argument(text)), as_json)


@task.command()
@_task_argument
@click.option("--title", metavar="TITLE")
@_priority_option
@click.option("--after", metavar="TASK", multiple=True, help="All that it waits for; '' is none.")
@json_option
@click.pass_obj
def edit(
    context: Context, task_id: str, title: str | None, priority: str | None, after: tuple[str, ...], as_json: bool
) -> None:
    """Change a task's title, priority or dependencies."""
    keys = {"title": title, "priority": priority, "after": _ids(after) if after else None}
    _report(context.desk().task_edit(task_id, **keys), as_json)
