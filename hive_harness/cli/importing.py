"""Bring a hive of another harness over."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness.base.text import counted
from hive_harness.cli.context import Context, json_option
from hive_harness.cli.output import print_json, say

_MOST_LINES = 40


@click.command("import")
@click.argument("path", type=click.Path())
@json_option
@click.pass_obj
def import_(context: Context, path: str, as_json: bool) -> None:
    """Bring over a Munder Difflin hive.

    PATH is its home, or the hive folder in that. It is only read. The agents come paused, and a second run adds only
    what is new. If there is no hive here yet, one is made.
    """
    from filelock import FileLock

    from hive_harness.hive import Hive
    from hive_harness.importer import Source, bring_over
    from hive_harness.store.layout import SETTINGS, find_home

    context.require_operator()
    source, home = Source(path), find_home(context.home)
    source.require_apart_from(home)
    hive = context.operator() if (home / "hive" / SETTINGS).exists() else Hive.init(home)
    hive.layout.make_run()
    # Two at once would each find that nothing has come yet.
    with FileLock(hive.layout.run / "import.lock"), hive.call():
        report = bring_over(source, hive.journal, hive.roster, hive.ledger)
    if as_json:
        print_json(report)
        return
    _print_report(report, str(hive.root))
    agents = filter(None, map(hive.roster.find, report["agents"]))
    if paused := [agent.id for agent in agents if agent.paused and not agent.archived]:
        say(f"\nPaused: {', '.join(paused)}. Check them with `hive doctor`, then `hive resume ID`.")


def _print_report(report: Mapping[str, Any], root: str) -> None:
    new = report["imported"]
    parts = [
        counted(new["agents"], "agent"),
        f"{new['unread']:,} unread and {counted(new['handled'], 'handled message')}",
    ]
    parts += [counted(new["tasks"], "task"), *["the board"] * new["board"]]
    say(f"Imported into {root}: {', '.join(parts)}." if any(new.values()) else f"Nothing is new for {root}.")
    say(f"The old log, the registry and the senders' own files are in {report['kept_in']}/ there.")
    renamed = [f"{one['kind']} {one['from']} → {one['to']}" for one in report["renamed"] if one["kind"] != "message"]
    if messages := len(report["renamed"]) - len(renamed):
        renamed.append(f"{counted(messages, 'message')}, each with its old id under `original`")
    _print_list("Renamed", renamed)
    for heading, key in (("Not carried", "not_carried"), ("Notes", "notes")):
        _print_list(heading, [f"{entry['what']}: {entry['why']}" for entry in report[key]])


def _print_list(heading: str, lines: Sequence[str]) -> None:
    if lines:
        say((f"\n{heading}", "bold"))
        say("\n".join(f"  {line}" for line in lines[:_MOST_LINES]))
    if len(lines) > _MOST_LINES:
        say(f"  and {len(lines) - _MOST_LINES:,} more, which --json lists")
