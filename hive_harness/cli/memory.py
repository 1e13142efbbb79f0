"""Add to the team's notes and search them, and set the keys that fill templates."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import click

from hive_harness import operations as ops
from hive_harness.base.dates import without_dates, without_leading_date
from hive_harness.base.jsonc import as_text
from hive_harness.base.text import counted, one_line, printable
from hive_harness.cli.arguments import TAKES_TEXT, Group, complete_agent, json_option, text_argument
from hive_harness.cli.output import print_table, say, unless_json, wants_json
from hive_harness.operations import Client

if TYPE_CHECKING:
    from hive_harness.memory.records import HitJson, Kind, OnProgress

commands = Group()
_agent_option = click.option(
    "--agent", "name", metavar="ID", shell_complete=complete_agent, help="Use this agent's own keys."
)


@commands.group()
def memory() -> None:
    """Add to the agents' notes, and search them."""
    # numpy would start a thread for each core, which costs a short command more than its sums do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@memory.command(context_settings=TAKES_TEXT)
@click.argument("text")
@click.option("--agent", metavar="ID", shell_complete=complete_agent, help="Whose note it is. Default: your own.")
@click.option("--general", is_flag=True, help="It holds in every project, not only in the agent's repository.")
@click.option("--replaces", metavar="AGENT:LINE", help="Retire the note that this one corrects.")
@json_option
def add(client: Client, text: str, agent: str | None, general: bool, replaces: str | None) -> None:
    """Append a dated note to an agent's memory.md, and show any that is nearly the same. A TEXT of - reads stdin.

    \b
    hive memory add 'The API pages from 1, not 0' --agent ada
    hive memory add 'The API now pages from 0' --replaces ada:2
    hive memory add - --agent ada <<'EOF'
    `make test` needs $DATABASE_URL.
    EOF
    """
    added = unless_json(ops.memory.memory_add(client, text_argument(text), agent, general=general, replaces=replaces))
    say("Noted in ", added["path"])
    if added["project"]:
        say(f"It belongs to {one_line(added['project'], 1000)}")
    if added["replaced"]:
        say("It replaces:")
        _print_hit(added["replaced"])
    for hit in added["similar"]:
        say(f"It is nearly the same as {hit['agent']}:{hit['line']} (`hive memory forget` retires a needless note):")
        _print_hit(hit)


@memory.command()
@click.argument("note", metavar="AGENT:LINE")
@json_option
def forget(client: Client, note: str) -> None:
    """Retire a note that is no longer true. Its text stays in the file, and `search --all` still finds it.

    \b
    hive memory forget ada:12
    """
    hit = unless_json(ops.memory.memory_forget(client, note))
    say("Forgotten:")
    _print_hit(hit)


def _print_hit(hit: HitJson) -> None:
    facts = hit["date"], one_line(without_dates(hit["heading"]), 60), one_line(hit["project"] or "", 1000)
    about = "".join(f"  {part}" for part in facts if part)
    warnings = "  retired" if hit["retired"] else ""
    if hit["missing_files"]:
        warnings += f"  names a file that is gone: {one_line(', '.join(hit['missing_files']))}"
    place = printable(f"{hit['path']}:{hit['line']}")
    say((place, "cyan"), "  ", (one_line(hit["agent"]), "bold"), (about, "dim"), (warnings, "yellow"))
    # Indented, so that no line of a note can pass for the start of another hit.
    say("\n".join(f"  {line}" for line in printable(without_leading_date(hit["text"])).split("\n")))


@memory.command(context_settings=TAKES_TEXT)
@click.argument("query")
@click.option("--agent", metavar="ID", shell_complete=complete_agent, help="Search this agent's notes alone.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="Show N at most.")
@click.option(
    "--kind",
    type=click.Choice(["note", "task", "goal", "board", "all"]),
    default="note",
    show_default=True,
    help="Search notes, the results of tasks or of goals, the board, or all of them.",
)
@click.option("--all", "include_retired", is_flag=True, help="Also find notes that were replaced or forgotten.")
@json_option
def search(
    client: Client, query: str, agent: str | None, limit: int, kind: Kind | Literal["all"], include_retired: bool
) -> None:
    """Find notes by keywords and by meaning, this repository's first. Any text is a query; - reads stdin.

    \b
    hive memory search 'why does the last page go missing'
    hive memory search parse_config --agent ada --limit 3
    hive memory search 'CSV export' --kind task
    """
    query = text_argument(query)
    hits = ops.memory.memory_search(client, query, agent, limit, kind=kind, include_retired=include_retired)
    if not unless_json(hits):
        say("No note matches." if kind == "note" else "Nothing matches.")
    for hit in hits:
        _print_hit(hit)


@memory.command("wake-up")
@click.argument("agent", metavar="[ID]", required=False, shell_complete=complete_agent)
@json_option
def wake_up(client: Client, agent: str | None) -> None:
    """Print the digest that opens an agent's new session."""
    say(unless_json(ops.memory.memory_wake_up(client, agent), "text") or "No notes yet.")


@memory.command()
@json_option
def mine(client: Client) -> None:
    """Index notes, results and the board now, and fetch the model if it is missing. A supervisor does so by itself."""
    with _progress_bar() as progress:
        mined = ops.memory.memory_mine(client, progress)
    if (notes := unless_json(mined)["notes"]) is None:
        say(f"Mined {counted(mined['files'], 'changed file')}.")
    else:
        changes = f"{counted(mined['files'], 'file')} changed, {mined['embedded']:,} embedded"
        say(f"The index holds {counted(notes, 'note')}: {changes}.")
        if mined["results"]:
            say(f"It also holds {counted(mined['results'], 'passage')} of tasks, goals and the board.")


@contextlib.contextmanager
def _progress_bar() -> Iterator[OnProgress | None]:
    """On a terminal alone: in a log, a bar is noise."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("")
        yield lambda now: bar.update(task, description=now.step, completed=now.done, total=now.total)


@commands.group(invoke_without_command=True)
@_agent_option
@json_option
@click.pass_context
def state(ctx: click.Context, name: str | None) -> None:
    """Read and set the keys that instructions use as {key}.

    \b
    hive state set app:repo comb
    hive state set focus 'the parser' --agent ada
    hive state --agent ada
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(list_keys, ctx.obj, name=name)
    elif name or wants_json():
        raise click.UsageError(f"put the options after `{ctx.invoked_subcommand}`")


@state.command("list")
@_agent_option
@json_option
def list_keys(client: Client, name: str | None) -> None:
    """List the shared keys, and an agent's own."""
    if values := unless_json(ops.memory.state_list(client, name)):
        print_table(["KEY", "VALUE"], [[key, as_text(value)] for key, value in values.items()])
    else:
        say("No key is set.")


@state.command()
@click.argument("key")
@_agent_option
@json_option
def get(client: Client, key: str, name: str | None) -> None:
    """Print one value."""
    say(as_text(unless_json(ops.memory.state_get(client, key, name))))


@state.command("set", context_settings=TAKES_TEXT)
@click.argument("key")
@click.argument("value")
@_agent_option
def set_key(client: Client, key: str, value: str, name: str | None) -> None:
    """Set a key. VALUE is JSON if it parses, else text; - reads stdin."""
    ops.memory.state_set(client, key, text_argument(value), name)


@state.command()
@click.argument("key")
@_agent_option
def unset(client: Client, key: str, name: str | None) -> None:
    """Remove a key."""
    if not ops.memory.state_unset(client, key, name):
        say(f"{key} was not set.")
