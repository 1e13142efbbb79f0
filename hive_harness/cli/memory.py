"""Add to the team's memory, and search it."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line, printable
from hive_harness.cli.context import TAKES_TEXT, Context, complete_agent, json_option, text_argument
from hive_harness.cli.output import print_json, say, warn

if TYPE_CHECKING:
    from hive_harness.memory import Progress
    from hive_harness.memory.records import OnProgress


@click.group()
def memory() -> None:
    """Add to the agents' notes, and search them."""
    # numpy would start a thread for each core, which costs a short command more than its sums do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@memory.command(context_settings=TAKES_TEXT)
@click.argument("text")
@click.option("--agent", metavar="ID", shell_complete=complete_agent, help="Whose note it is. Default: your own.")
@json_option
@click.pass_obj
def add(context: Context, text: str, agent: str | None, as_json: bool) -> None:
    """Append a dated note to an agent's memory.md. A TEXT of - reads stdin.

    \b
    hive memory add "The API pages from 1, not 0" --agent ada
    """
    path = context.desk().memory_add(text_argument(text), agent)
    if as_json:
        print_json({"path": path})
    else:
        say(f"Noted in {path}")


@memory.command(context_settings=TAKES_TEXT)
@click.argument("query")
@click.option("--agent", metavar="ID", shell_complete=complete_agent, help="Search this agent's notes alone.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="The most hits.")
@json_option
@click.pass_obj
def search(context: Context, query: str, agent: str | None, limit: int, as_json: bool) -> None:
    """Find notes by keywords and by meaning, best first. Any text is a query; - reads stdin.

    \b
    hive memory search "why does the last page go missing"
    hive memory search parse_config --agent ada --limit 3
    """
    hits = context.desk().memory_search(text_argument(query), agent, limit)
    if as_json:
        print_json(hits)
    elif not hits:
        say("No note matches.")
    else:
        for hit in hits:
            _print_hit(hit)


def _print_hit(hit: Mapping[str, Any]) -> None:
    from hive_harness.memory.dates import without_dates, without_leading_date

    about = [hit["date"], one_line(without_dates(hit["heading"]), 60)]
    say(
        (f"{hit['path']}:{hit['line']}", "cyan"),
        "  ",
        (one_line(hit["agent"]), "bold"),
        ("".join(f"  {part}" for part in about if part), "dim"),
    )
    # Indented, so that no line of a note can pass for the start of another hit.
    say("\n".join(f"  {line}" for line in printable(without_leading_date(hit["text"])).split("\n")))


@memory.command("wake-up")
@click.argument("agent", metavar="[ID]", required=False, shell_complete=complete_agent)
@json_option
@click.pass_obj
def wake_up(context: Context, agent: str | None, as_json: bool) -> None:
    """Print the digest that opens an agent's new conversation."""
    digest = context.desk().memory_wake_up(agent)
    if as_json:
        print_json({"text": digest})
    else:
        say(digest or "No notes yet.")


@memory.command()
@json_option
@click.pass_obj
def mine(context: Context, as_json: bool) -> None:
    """Index every memory.md now, and fetch the model if it is missing. A running supervisor does this by itself."""
    from hive_harness.hive import Hive

    # Not through the desk, even inside an agent: only the cache changes, and the model stays out of its runner.
    try:
        with _progress_bar() as progress:
            mined = Hive(context.home).memory.mine(progress, warn)
    except OSError as error:
        if context.agent_id and error.errno == errno.EROFS:
            raise HiveError("a sandboxed agent cannot mine, and need not: a search finds every saved note") from None
        raise
    for alert in mined.skipped:
        warn(str(alert))
    if as_json:
        print_json(mined.to_dict())
    elif mined.notes is None:
        say(f"Mined {counted(mined.files, 'changed file')}.")
    else:
        changes = f"{counted(mined.files, 'file')} changed, {mined.embedded:,} embedded"
        say(f"The index holds {counted(mined.notes, 'note')}: {changes}.")


@contextlib.contextmanager
def _progress_bar() -> Iterator["OnProgress | None"]:
    """On a terminal alone: in a log, a bar is noise."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        tasks: dict[str, bars.TaskID] = {}

        def show(progress: "Progress") -> None:
            if progress.step not in tasks:
                tasks[progress.step] = bar.add_task(progress.step)
            bar.update(tasks[progress.step], completed=progress.done, total=progress.total)

        yield show
