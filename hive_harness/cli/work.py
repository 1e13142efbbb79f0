"""A team's run, tasks, the board, and the agents' branches."""

from __future__ import annotations

import select
import shlex
import sys
import termios
from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import cost_and_usage
from hive_harness.cli import output
from hive_harness.cli.arguments import (
    TAKES_TEXT,
    Group,
    agent_argument,
    by_member,
    complete_agent,
    json_option,
    listed,
    text_argument,
)
from hive_harness.cli.output import say, styled, unless_json
from hive_harness.operations import Client

commands = Group()
_COLOURS = {"doing": "green", "blocked": "red", "open": "yellow", "done": "dim", "cancelled": "dim"}
_DONE_SHOWN = 10
_HIDDEN_EVENTS = (
    "usage",
    "handled",
    "session_opened",
    "turn_resumed",
    "supervisor_started",
    "goal_added",
    "goal_ended",
)
_task_argument = click.argument("task_id", metavar="TASK")
_priority_option = click.option("--priority", metavar="P", help="high, normal or low.")


@commands.command(context_settings=TAKES_TEXT)
@click.argument("goal", required=False)
@click.option("--team", metavar="NAME", help="A team of the library. Default: dev.")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="The git repository. Default: here.")
@click.option("--check", metavar="CMD", help="What must pass before a branch is merged, such as the tests.")
@click.option("--provider", "providers", metavar="[ID=]P", multiple=True, help="For all members, or for one.")
@click.option("--model", "models", metavar="[ID=]M", multiple=True, help="For all members, or for one.")
@click.option("--budget", metavar="USD", type=float, help="The most that this run may spend.")
@click.option("--dirty", is_flag=True, help="Start although there are uncommitted changes; the team will not see them.")
@click.option("--abandon", is_flag=True, help="Give up the unfinished run. Its work is kept on side branches.")
@click.option("--yes", is_flag=True, help="Accept the commands and permissions that the team's templates set.")
def run(client: Client, /, goal: str | None, **options: Any) -> None:
    """Give a team a goal, and come back to a checked branch.

    The work lands on hive/main; your own branch and files are not touched. Exits 0 if the lead reports success and
    every task is done. With no GOAL, or the same one, an unfinished run is resumed. For several goals at once, each
    with a branch of its own, use `hive goal add`.

    \b
    hive run 'add CSV export' --cwd ~/src/app --check 'pytest -q'
    hive run 'fix the flaky test' --team pair --provider coder=codex
    """
    client.require_operator("hive run")
    text = None if goal is None else text_argument(goal).strip()
    if text == "" or (text and text.startswith("--") and " " not in text):
        raise click.UsageError(f"{goal!r} is neither a goal nor an option")
    if options["abandon"] and not text:
        ops.work.abandon_run(client)
        return
    options |= {key: by_member(options[key]) for key in ("providers", "models")}
    report = ops.work.run(client, text, watch=(screen := _RunScreen(client)).update, **options)
    screen.print_events()
    _print_report(report)
    if report["shortfall"]:
        raise HiveError(report["shortfall"], fix=f"`hive trace {report['job']}` shows what happened")


def _print_report(report: ops.work.RunReport) -> None:
    answer = report["answer"]
    say((f"\n{report['lead']} answers" if answer["act"] == "done" else "\nRefused", "bold"))
    say(answer["body"].strip(), "\n")
    if report["tasks"]:
        print(_format_board(report["tasks"], show_all=True) + "\n")
    say(("Change  ", "bold"), report["change"] or f"none on {report['branch']}")
    say(("Cost    ", "bold"), cost_and_usage(report["cost"]))
    for agent_id in report["unmerged"]:
        say(("Left    ", "yellow"), f"{agent_id} has work that is not merged: hive diff {agent_id}")
    for agent_id, names in report["left_out"].items():
        say(("Not in  ", "yellow"), f"{agent_id}'s worktree has files that look like secrets: {', '.join(names)}")
    if report["change"]:
        say(("Take it ", "bold"), f"git -C {shlex.quote(report['cwd'])} merge {report['branch']}")


class _RunScreen:
    """Shows a run's events. On a terminal, it also asks for each approval and answer that the team waits for."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._can_ask = sys.stdin.isatty() and sys.stdout.isatty()
        self._asking: Mapping[str, Any] | None = None
        self._events: list[ops.status.LogEntry] = []
        self._shown: set[str] = set()

    def update(self, progress: ops.work.RunProgress) -> None:
        self._events += [event for event in progress["events"] if event["kind"] not in _HIDDEN_EVENTS]
        if not self._asking:  # Nothing scrolls a question away.
            self.print_events()
        if self._can_ask:
            self._ask(progress["approvals"], progress["questions"])
        else:
            self._show(progress["questions"])
        asked_here = ("approval", "question") if self._can_ask else ()
        output.print_alerts([alert for alert in progress["alerts"] if alert["kind"] not in asked_here])

    def _show(self, questions: Sequence[Mapping[str, Any]]) -> None:
        """Whole: the alert, which says how to answer, has only a question's first line."""
        for question in questions:
            if question["id"] not in self._shown:
                self._shown.add(question["id"])
                output.print_message(question)

    def print_events(self) -> None:
        for event in self._events:
            output.print_event(event)
        self._events.clear()

    def _ask(self, approvals: Sequence[Mapping[str, Any]], questions: Sequence[Mapping[str, Any]]) -> None:
        waiting = {one["id"]: one for one in (*approvals, *questions)}
        if self._asking and self._asking["id"] not in waiting:
            self._asking = None
            say("(answered elsewhere, or withdrawn)")
        if not self._asking and waiting:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier answers nothing.
            self._asking = next(iter(waiting.values()))
            (output.print_approval if approvals else output.print_message)(self._asking)
            prompt = "Allow? y, a (always, for this run), or n [REASON]" if approvals else "Your answer"
            print(f"{prompt}: ", end="", flush=True)
        if self._asking and select.select([sys.stdin], [], [], 0)[0]:
            asked, self._asking, line = waiting[self._asking["id"]], None, sys.stdin.readline()
            self._can_ask = bool(line)
            try:
                (self._decide if asked in approvals else self._reply)(asked, line.strip())
            except HiveError as error:
                output.warn(str(error))

    def _decide(self, approval: Mapping[str, Any], line: str) -> None:
        word, _, reason = line.partition(" ")
        if (word := word.lower()) in ("n", "no"):
            ops.approvals.deny(self._client, approval["id"], reason)
        elif word in ("y", "yes", "a", "always"):
            ops.approvals.approve(self._client, approval["id"], always=word in ("a", "always"))

    def _reply(self, question: Mapping[str, Any], line: str) -> None:
        if line:
            ops.mail.send(self._client, question["from"], line, in_reply_to=question["id"])
            ops.mail.mark_read(self._client, question["id"])


@commands.group()
def task() -> None:
    """Add, claim and finish tasks."""


def _line(entry: Mapping[str, Any], id_width: int = 0, owner_width: int = 0) -> str:
    remarks = [f"{entry['priority']} priority"] if entry["priority"] != "normal" else []
    remarks += [f"waits for {', '.join(entry['waits_for'])}"] if entry["waits_for"] else []
    remarks += [entry["error"]] if entry["error"] else []
    line = f"{entry['id']:<{id_width}}  {entry['owner'] or '-':<{owner_width}}  {entry['title']}"
    return line + (f"  ({'; '.join(remarks)})" if remarks else "")


def _print_task(entry: Mapping[str, Any]) -> None:
    say((unless_json(entry)["status"], _COLOURS[entry["status"]]), "  ", _line(entry))
    if "notes" in entry:
        say((entry["file"], "dim"), f"\n\n{entry['notes'].strip()}".rstrip())


@task.command(context_settings=TAKES_TEXT)
@click.argument("title")
@click.option("--owner", metavar="ID", shell_complete=complete_agent, help="Who is woken for it, once it is ready.")
@click.option("--after", metavar="TASK", multiple=True, help="A task that must be done first.")
@_priority_option
@click.option("--body", metavar="TEXT", default="", help="All that the owner needs to know; - reads stdin.")
@json_option
def add(client: Client, after: tuple[str, ...], body: str, **keys: Any) -> None:
    """Add a task.

    \b
    hive task add 'Write the exporter' --owner ada --body - <<'EOF'
    Add `to_csv()`, with a header row.
    EOF
    hive task add 'Document it' --owner bob --after t1
    """
    keys["priority"] = keys["priority"] or "normal"
    _print_task(ops.work.task_add(client, body=text_argument(body), after=listed(after), **keys))


@task.command("list")
@click.option("--all", "show_all", is_flag=True, help=f"Show every finished task, not only the last {_DONE_SHOWN}.")
@json_option
def list_tasks(client: Client, show_all: bool) -> None:
    """Show the tasks as a board."""
    entries = unless_json(ops.work.task_list(client))
    print(_format_board(entries, show_all=show_all) or "No tasks yet. Add one with `hive task add TITLE`.")


def _format_board(entries: Sequence[Mapping[str, Any]], *, show_all: bool = False) -> str:
    widths = [max((len(entry[key] or "") for entry in entries), default=0) for key in ("id", "owner")]
    columns = []
    for status, colour in _COLOURS.items():
        if found := [entry for entry in entries if entry["status"] == status]:
            shown = found if show_all or status not in ("done", "cancelled") else found[-_DONE_SHOWN:]
            lines = styled("\n".join(f"  {_line(entry, *widths)}" for entry in shown), None)
            columns.append(f"{styled(f'{status.upper()} ({len(found)})', colour)}\n{lines}")
    return "\n\n".join(columns)


@task.command()
@_task_argument
@json_option
def show(client: Client, task_id: str) -> None:
    """Show a task with its notes."""
    _print_task(ops.work.task_show(client, task_id))


@task.command()
@_task_argument
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="For whom. Default: yourself.")
@json_option
def claim(client: Client, task_id: str, name: str | None) -> None:
    """Take a task that has no owner. Of several claims, one wins."""
    _print_task(ops.work.task_claim(client, task_id, name))


@task.command()
@_task_argument
@click.argument("name", metavar="ID", shell_complete=complete_agent)
@json_option
def assign(client: Client, task_id: str, name: str) -> None:
    """Give a task to an agent, whoever had it. A blocked one is opened again."""
    _print_task(ops.work.task_assign(client, task_id, name))


@task.command()
@_task_argument
@click.option("--note", metavar="TEXT", default="", help="What was done; - reads stdin.")
@json_option
def done(client: Client, task_id: str, note: str) -> None:
    """Finish a task. Its owner's answer does that too."""
    _print_task(ops.work.task_done(client, task_id, text_argument(note)))


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("reason", default="")
@json_option
def block(client: Client, task_id: str, reason: str) -> None:
    """Say that a task cannot go on. Whoever assigned it is told. A REASON of - reads stdin."""
    _print_task(ops.work.task_block(client, task_id, text_argument(reason)))


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("reason", default="")
@json_option
def cancel(client: Client, task_id: str, reason: str) -> None:
    """Drop a task. Its file stays, and so does what its owner has done. A REASON of - reads stdin."""
    _print_task(ops.work.task_cancel(client, task_id, text_argument(reason)))


@task.command(context_settings=TAKES_TEXT)
@_task_argument
@click.argument("text")
@json_option
def note(client: Client, task_id: str, text: str) -> None:
    """Add a note to a task. A TEXT of - reads stdin."""
    _print_task(ops.work.task_note(client, task_id, text_argument(text)))


@task.command()
@_task_argument
@click.option("--title", metavar="TITLE")
@_priority_option
@click.option("--after", metavar="TASK", multiple=True, help="All that it waits for; '' is none.")
@json_option
def edit(client: Client, task_id: str, after: tuple[str, ...], **keys: str | None) -> None:
    """Change a task's title, priority or dependencies."""
    _print_task(ops.work.task_edit(client, task_id, after=listed(after) if after else None, **keys))


@commands.group(invoke_without_command=True)
@json_option
@click.pass_context
def board(ctx: click.Context) -> None:
    """Show the team's shared page, or add to it.

    \b
    hive board
    hive board add 'We release on Friday'
    """
    if not ctx.invoked_subcommand:
        say(unless_json(ops.work.board_read(ctx.obj), "text").rstrip("\n"))


@board.command("add", context_settings=TAKES_TEXT)
@click.argument("text")
def add_to_board(client: Client, text: str) -> None:
    """Append a dated line. A TEXT of - reads stdin."""
    ops.work.board_add(client, text_argument(text))


@commands.command()
@agent_argument
@click.option("--stat", is_flag=True, help="Only the files, and the size of each change.")
@json_option
def diff(client: Client, name: str, stat: bool) -> None:
    """Show what an agent's branch would bring to hive/main, or to its goal's branch."""
    output.print_diff(unless_json(ops.work.diff(client, name, stat), "diff"), "There is nothing to merge.")


@commands.command()
@agent_argument
@json_option
def merge(client: Client, name: str) -> None:
    """Merge an agent's branch into hive/main or its goal's branch, if the check passes.

    A conflict or a failed check changes nothing, exits 1, and goes to the agent as a request. The merge waits in a
    queue, and goes on if this command is ended; its result then comes as mail.
    """
    result = unless_json(ops.work.merge(client, name))
    into = result.get("into", "hive/main")
    if result["commit"]:
        say(f"Merged hive/{result['agent']} into {into} ({result['commit'][:10]}).")
    elif result.get("queued"):
        say(f"hive/{result['agent']} is not merged yet: it is in the queue, or its check is running.")
        say("The result comes as mail, and wakes you. Do not wait or ask again: do other work, or end your turn.")
    else:
        say(f"{into} already has all of hive/{result['agent']}.")
