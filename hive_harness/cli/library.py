"""Find, install and update agents, skills and teams."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line, printable
from hive_harness.cli.context import Context, json_option
from hive_harness.cli.output import print_json, print_table, say, warn

if TYPE_CHECKING:
    from hive_harness.agents.definition import Agent
    from hive_harness.hive import Hive
    from hive_harness.library import AgentMaker, Element, Hit, UnifiedIndex
    from hive_harness.library.consent import Confirm

_TYPES = click.Choice(["agent", "skill", "team", "template", "identity", "policy"], case_sensitive=False)
_type_option = click.option("--type", "kind", metavar="T", type=_TYPES, help=f"One of {', '.join(_TYPES.choices)}.")
_cwd_option = click.option(
    "--cwd",
    metavar="DIR",
    default=".",
    type=click.Path(exists=True, file_okay=False),
    help="The project. Default: here.",
)
_yes_option = click.option("--yes", is_flag=True, help="Accept the commands and permissions that it sets.")


@click.group()
def library() -> None:
    """Find, install and update agents, skills and teams."""


def confirmer(yes: bool) -> "Confirm":
    """Shows what an element would do, and asks on a terminal. Without one, only `yes` accepts."""

    def confirm(what: str, risks: Sequence[str]) -> bool:
        if not yes and not (sys.stdin.isatty() and sys.stderr.isatty()):
            return False
        lines = [one_line(what, 1000), *(f"  {line}" for risk in risks for line in printable(risk).splitlines())]
        click.echo("\n".join(lines), err=True)
        if not yes and not click.confirm("Accept that?", err=True):
            raise HiveError("not accepted, so that is not changed")
        return True

    return confirm


def agent_maker(hive: "Hive", cwd: str | os.PathLike[str], *, yes: bool = False) -> "AgentMaker":
    """Use it inside `hive.call()`."""
    from hive_harness.library.agents import AgentMaker

    return AgentMaker(hive.journal, cwd, confirmer(yes), warn)


def ensure_agent(
    hive: "Hive", agent_id: str, template: str | None, keys: dict[str, Any], *, yes: bool, force: bool
) -> "Agent":
    if template is None and not (hive.root / "library").exists() and "skills" not in keys:
        return hive.ensure_agent(agent_id, **keys)
    present = hive.roster.find(agent_id)
    with hive.call():
        maker = agent_maker(hive, str(keys.get("cwd") or (present.cwd if present else ".")), yes=yes)
        if template is None:
            agent = maker.change(agent_id, keys)
        else:
            agent, element, kept = maker.add(agent_id, template, keys, force=force)
            say(f"Using {element}.")
            if kept:
                warn(f"{agent_id} keeps its own {', '.join(kept)}; --force takes the template's")
        hive.reconcile()
    return agent


def _index(context: Context, cwd: str = ".") -> "UnifiedIndex":
    """Looking needs no hive, and opens none."""
    from hive_harness.library.index import UnifiedIndex
    from hive_harness.store.layout import SETTINGS, Layout, find_home
    from hive_harness.store.settings import SettingsFile

    layout = Layout(find_home(context.home))
    if not os.path.lexists(layout.root / SETTINGS) and not (layout.root / ".git").exists():
        return UnifiedIndex(cwd, warn=warn)
    SettingsFile(layout).require_known_format()
    return UnifiedIndex(cwd, layout.root, warn=warn)


@library.command()
@click.argument("query", nargs=-1)
@_type_option
@click.option("--all", "include_all", is_flag=True, help="Ask every source, not just up to the first with a hit.")
@click.option("--limit", metavar="N", type=click.IntRange(0), help="Show only the best N.")
@click.option("--source", "only", metavar="S", multiple=True, help="Ask only this source.")
@click.option("--refresh", is_flag=True, help="Fetch the git sources first.")
@click.option("--timings", is_flag=True, help="Tell on stderr how long each source took.")
@_cwd_option
@json_option
@click.pass_obj
def search(
    context: Context, /, query: tuple[str, ...], kind: str | None, only: tuple[str, ...], cwd: str, **options: Any
) -> None:
    """Search names and descriptions. Each word must occur."""
    as_json, timings = options.pop("as_json"), options.pop("timings")
    result = _index(context, cwd).search(" ".join(query), kind, priority=list(dict.fromkeys(only)) or None, **options)
    for source, seconds in result.timings.items() if timings else ():
        warn(f"{source}: {seconds * 1000:.1f} ms")
    if as_json:
        print_json([hit.to_dict() for hit in result.hits])
        return
    if not result.total:
        say("Nothing matches. `hive library search --all` lists everything; `hive library sources add URL` adds more.")
    _print_hits(result.hits)
    if result.total > len(result.hits):
        warn(f"{result.total - len(result.hits):,} more match; raise --limit")
    if result.not_asked:
        warn(f"--all also asks {', '.join(result.not_asked)}")


def _where(element: "Element") -> str:
    here = os.path.join(os.getcwd(), "")
    return element.source + (f" ({element.place.removeprefix(here)})" if element.place else "")


def _print_hits(hits: Sequence["Hit"]) -> None:
    """Not a table: laying out a thousand rows would take longer than finding them."""
    width = min(max((len(hit.element.name) for hit in hits), default=0), 32)
    for hit in hits:
        element, differing = hit.element, hit.differing()
        shadows = ", ".join(_where(copy) + (", which differs" if copy in differing else "") for copy in hit.shadows)
        origin = _where(element) + (f"; shadows {shadows}" if shadows else "")
        description = f"\n    {one_line(element.description, 116)}" if element.description else ""
        say(
            (f"{element.name:<{width}}", "bold"), f"  {element.type:<8}  ", (one_line(origin, 1000), "dim"), description
        )


@library.command()
@click.argument("name")
@_type_option
@click.option("--source", metavar="S", help="Prefer this source.")
@click.option("--force", is_flag=True, help="Replace what is there, edits included.")
@_yes_option
@_cwd_option
@click.pass_obj
def install(context: Context, /, name: str, kind: str | None, cwd: str, yes: bool, **options: Any) -> None:
    """Copy an element into the hive, with the members and skills that it needs."""
    hive = context.operator()
    with hive.call():
        installed = agent_maker(hive, cwd, yes=yes).installer.install(name, kind, **options)
    for element, path in installed:
        say(f"Installed {element}: {path}")


@library.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@json_option
@click.pass_obj
def outdated(context: Context, names: tuple[str, ...], as_json: bool) -> None:
    """List the elements and agents whose origin has changed."""
    from hive_harness.hive import Hive

    entries = agent_maker(Hive(context.home), ".").outdated(names)
    if as_json:
        print_json([entry.to_dict() for entry in entries])
    elif entries:
        rows = [
            [element.name, element.type, _where(element), target, "yes" if edited else "no"]
            for element, target, edited, _ in entries
        ]
        print_table(["NAME", "TYPE", "CHANGED IN", "COPY", "EDITED"], rows)
    else:
        say("No changes were found.")


@library.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--force", is_flag=True, help="Replace local edits too.")
@_yes_option
@click.pass_obj
def update(context: Context, names: tuple[str, ...], force: bool, yes: bool) -> None:
    """Update elements, and the agents made from them. Local edits stay."""
    hive = context.operator()
    with hive.call():
        outcomes = agent_maker(hive, ".", yes=yes).update(names, force=force)
    failures = []
    for entry, result, reason in outcomes:
        what = f"{entry.agent}, made from {entry.element.name}" if entry.agent else str(entry.element)
        if result == "failed":
            failures.append(f"{entry.agent or entry.element.name} is not updated: {reason}")
        else:
            say(f"Updated {what}." if result == "updated" else f"Kept {what}: {reason}.")
    if failures:
        raise HiveError("; ".join(failures))
    if not outcomes:
        say("Nothing to update.")


@library.group(invoke_without_command=True)
@json_option
@click.pass_context
def sources(ctx: click.Context, as_json: bool) -> None:
    """List the sources in their order, or change them."""
    from hive_harness.library.sources import source_names

    if ctx.invoked_subcommand:
        return
    index = _index(ctx.obj)
    entries = [_describe(index, name) for name in dict.fromkeys([*index.config.priority, *source_names()])]
    if as_json:
        print_json(entries)
        return
    rows = [
        [entry["priority"] or "off", entry["name"], entry["display_name"], place]
        for entry in entries
        for place in entry["places"] or [""]
    ]
    print_table(["ORDER", "SOURCE", "NAME", "PLACE"], rows)


def _describe(index: "UnifiedIndex", name: str) -> dict[str, Any]:
    try:
        source = index.source(name)
        display_name, places = source.display_name, list(getattr(source, "places", ()))
    except HiveError as error:
        warn(f"source {name}: {error}")
        display_name, places = "", []
    priority = index.config.priority.index(name) + 1 if name in index.config.priority else None
    return {"name": name, "display_name": display_name, "priority": priority, "places": places}


@sources.command()
@click.argument("url")
@click.pass_obj
def add(context: Context, url: str) -> None:
    """Add a git repository, by URL or path. URL#BRANCH names a branch or tag."""
    from hive_harness.library.subscriptions import add_source

    hive, index = context.operator(), _index(context)
    with hive.call():
        address, elements = add_source(hive.journal, index.places, url)
    say(f"Added {address}: {counted(len(elements), 'element')}.")
    if "github" not in index.config.priority:
        warn("git sources are not asked; name github in `hive library sources order`")


@sources.command()
@click.argument("url")
@click.pass_obj
def remove(context: Context, url: str) -> None:
    """Remove a git repository. What was installed from it stays."""
    from hive_harness.library.subscriptions import remove_source

    hive = context.operator()
    with hive.call():
        say(f"Removed {remove_source(hive.journal, _index(context).places, url)}.")


@sources.command()
@click.argument("names", metavar="SOURCE...", nargs=-1, required=True)
@click.pass_obj
def order(context: Context, names: tuple[str, ...]) -> None:
    """Set which sources are asked, first to last."""
    from hive_harness.library.subscriptions import save_priority

    hive, config = context.operator(), replace(_index(context).config, priority=names)
    with hive.call():
        save_priority(hive.journal, config)
    say(f"The order is {', '.join(config.priority)}.")
