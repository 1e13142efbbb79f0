"""Find, install and update agents, skills and teams."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted, one_line
from hive_harness.cli.arguments import Group, json_option
from hive_harness.cli.output import print_table, say, unless_json, warn
from hive_harness.operations import Client

commands = Group()
_TYPES = click.Choice(["agent", "skill", "team", "template", "identity", "policy"], case_sensitive=False)
_type_option = click.option("--type", "kind", metavar="T", type=_TYPES, help=f"One of {', '.join(_TYPES.choices)}.")
_FOLDER = click.Path(exists=True, file_okay=False)
_cwd_option = click.option("--cwd", metavar="DIR", default=".", type=_FOLDER, help="The project. Default: here.")
_yes_option = click.option("--yes", is_flag=True, help="Accept the commands and permissions that it sets.")


@commands.group()
def library() -> None:
    """Find, install and update agents, skills and teams."""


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
def search(
    client: Client, /, query: tuple[str, ...], kind: str | None, only: tuple[str, ...], cwd: str, **options: Any
) -> None:
    """Search names and descriptions. Each word must occur."""
    timings = options.pop("timings")
    result = ops.library.library_search(client, " ".join(query), kind, sources=only, cwd=cwd, **options)
    for source, seconds in result["timings"].items() if timings else ():
        warn(f"{source}: {seconds * 1000:.1f} ms")
    _print_hits(unless_json(result["hits"]))
    if not result["total"]:
        say("Nothing matches. `hive library search --all` lists everything; `hive library sources add URL` adds more.")
    if more := result["total"] - len(result["hits"]):
        warn(f"{more:,} more match; raise --limit")
    if result["not_asked"]:
        warn(f"Not searched: {', '.join(result['not_asked'])}. Pass --all to search every source.")


def _where(element: Mapping[str, Any]) -> str:
    place = element["place"].removeprefix(os.path.join(os.getcwd(), ""))
    return f"{element['source']} ({place})" if place else str(element["source"])


def _print_hits(hits: Sequence[Mapping[str, Any]]) -> None:
    """Not a table: laying out a thousand rows would take longer than finding them."""
    width = min(max((len(hit["name"]) for hit in hits), default=0), 32)
    for hit in hits:
        shadows = ", ".join(_where(copy) + ", which differs" * copy["differs"] for copy in hit["shadows"])
        origin = _where(hit) + (f"; shadows {shadows}" if shadows else "")
        description = f"\n    {one_line(hit['description'], 116)}" if hit["description"] else ""
        say((f"{hit['name']:<{width}}", "bold"), f"  {hit['type']:<8}  ", (one_line(origin, 1000), "dim"), description)


@library.command()
@click.argument("name")
@_type_option
@click.option("--source", metavar="S", help="Prefer this source.")
@click.option("--force", is_flag=True, help="Replace what is there, edits included.")
@_yes_option
@_cwd_option
def install(client: Client, /, name: str, kind: str | None, **options: Any) -> None:
    """Copy an element into the hive, with the members and skills that it needs."""
    for installed in ops.library.library_install(client, name, kind, **options):
        say(f"Installed {installed['element']}: {installed['path']}")


@library.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@json_option
def outdated(client: Client, names: tuple[str, ...]) -> None:
    """List the elements and agents whose origin has changed."""
    if entries := unless_json(ops.library.library_outdated(client, names)):
        rows = [[e["name"], e["type"], _where(e), e["file"], "yes" if e["edited"] else "no"] for e in entries]
        print_table(["NAME", "TYPE", "CHANGED IN", "COPY", "EDITED"], rows)
    else:
        say("No changes were found.")


@library.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--force", is_flag=True, help="Replace local edits too.")
@_yes_option
def update(client: Client, names: tuple[str, ...], force: bool, yes: bool) -> None:
    """Update elements, and the agents made from them. Local edits stay."""
    updates = ops.library.library_update(client, names, force=force, yes=yes)
    for one in updates:
        if one["result"] != "failed":
            say(f"Updated {one['what']}." if one["result"] == "updated" else f"Kept {one['what']}: {one['reason']}.")
    if failures := [f"{one['name']} is not updated: {one['reason']}" for one in updates if one["result"] == "failed"]:
        raise HiveError("; ".join(failures))
    if not updates:
        say("Nothing to update.")


@library.group(invoke_without_command=True)
@json_option
@click.pass_context
def sources(ctx: click.Context) -> None:
    """List the sources in their order, or change them."""
    if ctx.invoked_subcommand:
        return
    entries = unless_json(ops.library.source_list(ctx.obj))
    rows = [
        [entry["priority"] or "off", entry["name"], entry["display_name"], place]
        for entry in entries
        for place in entry["places"] or [""]
    ]
    print_table(["ORDER", "SOURCE", "NAME", "PLACE"], rows)


@sources.command()
@click.argument("url")
def add(client: Client, url: str) -> None:
    """Add a git repository, by URL or path. URL#BRANCH names a branch or tag."""
    added = ops.library.source_add(client, url)
    say(f"Added {added['address']}: {counted(added['elements'], 'element')}.")


@sources.command()
@click.argument("url")
def remove(client: Client, url: str) -> None:
    """Remove a git repository. What was installed from it stays."""
    say(f"Removed {ops.library.source_remove(client, url)}.")


@sources.command()
@click.argument("names", metavar="SOURCE...", nargs=-1, required=True)
def order(client: Client, names: tuple[str, ...]) -> None:
    """Set which sources are asked, first to last."""
    say(f"The order is {', '.join(ops.library.source_order(client, names))}.")
