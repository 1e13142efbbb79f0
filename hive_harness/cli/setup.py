"""Make a hive, try one, check one, and connect to one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.sockets import WEB_PORT
from hive_harness.base.text import counted, one_line
from hive_harness.cli import output
from hive_harness.cli.arguments import Group, json_option
from hive_harness.cli.output import say, show, unless_json
from hive_harness.operations import HUMAN, Client

commands = Group()
_MARKS = {"ok": ("ok", "green"), "note": ("note", "yellow"), "problem": ("FAIL", "red"), "fixed": ("fixed", "cyan")}
_NOUNS = {"transcript": "transcript", "lock": "lock file", "index": "index file"}
_MOST_LINES = 40


@commands.command()
def init(client: Client) -> None:
    """Make a hive. One that is there is kept as it is.

    \b
    hive init                   # in ~/.hive-harness
    hive --home ~/team init
    """
    created = ops.setup.init(client)
    say(f"The hive is in {created['root']}.")
    if client.home:
        say(f"Commands find it from inside {created['home']}, and elsewhere by --home or $HIVE_HOME.")
    if not created["agents"]:
        say("Next: hive agent add ada --cwd . --provider claude")


@commands.command()
@click.option("--cwd", metavar="DIR", type=click.Path(), help="The project to examine. Its tests will be run.")
def demo(client: Client, cwd: str | None) -> None:
    """Watch scripts examine a project, and work on two goals.

    It needs no key and no model. The goals work on a bundled sample, never on --cwd. It runs in a new home:
    the one given by --home or $HIVE_HOME, else a temporary one.
    """
    from hive_harness.cli.demo import run_demo

    client.require_operator("hive demo")
    run_demo(client.home, cwd)


@commands.command()
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=WEB_PORT,
    help=f"Default: {WEB_PORT}. 0 is any free one.",
)
@click.option("--host", metavar="H", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
@click.option("--new-token", is_flag=True, help="Make a new token, which signs every browser out.")
def web(client: Client, port: int, host: str, new_token: bool) -> None:
    """Serve a web page to review goals and answer agents.

    It prints a link with the token. Whoever has that can run commands as you. It works with no supervisor up.
    """
    from hive_harness.web.server import serve

    def on_ready(link: str) -> None:
        print(link, flush=True)
        output.warn("Open that link, and keep it to yourself. Ctrl-C stops the page, and not the agents.")

    client.require_operator("hive web")
    serve(client, host, port, renew=new_token, on_ready=on_ready)


@commands.command()
@click.option("--fix", is_flag=True, help="Make the repairs that lose nothing and need no choice.")
@json_option
def doctor(client: Client, fix: bool) -> None:
    """Check the hive, and say how to fix what is wrong."""
    show(findings := ops.setup.doctor(client, fix), _print_findings)
    if problems := sum(finding["level"] == "problem" for finding in findings):
        raise HiveError(f"{counted(problems, 'problem')} found", fix="each is listed with its fix")


def _print_findings(findings: Sequence[Mapping[str, Any]]) -> None:
    for finding in findings:
        mark, colour = _MARKS[finding["level"]]
        say((f"{mark:<5}", colour), f" {finding['check']:<12}{one_line(finding['text'], 1000)}")
        if finding["fix"]:
            say((f"{'':18}→ {one_line(finding['fix'], 1000)}{', or hive doctor --fix' * finding['fixable']}", "dim"))


@commands.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def clean(client: Client, dry_run: bool) -> None:
    """Remove accepted branches, spent worktrees and old transcripts.

    It also removes old locks and indexes, and says what it kept and why. Work that you have not taken always stays.
    """
    report = unless_json(ops.setup.clean(client, dry_run=dry_run))
    removed = "Would remove" if dry_run else "Removed"
    say(f"{removed} {counted(len(report['removed']), 'item')}, {_size(report['bytes'])}.")
    _print_list(removed, _leftover_lines(report["removed"]))
    _print_list("Kept", _leftover_lines(report["kept"]))


def _size(size: int) -> str:
    units = [("GB", 10**9), ("MB", 10**6), ("kB", 10**3)]
    return next((f"{size / one:,.1f} {unit}" for unit, one in units if size >= one), counted(size, "byte"))


def _leftover_lines(items: Sequence[Mapping[str, Any]]) -> list[str]:
    """Branches and worktrees by name. The files of `run/` are many and alike, so they are counted."""
    lines, alike = [], Counter[tuple[str, str]]()
    for one in items:
        if one["kind"] in _NOUNS:
            alike[one["kind"], one["why"]] += 1
        else:
            place = f" in {one['repository'].removesuffix('/.git')}" if one["repository"] else ""
            lines.append(one_line(f"{one['kind']} {one['name']}{place}: {one['why']}", 1000))
    return lines + [f"{counted(number, _NOUNS[kind])}: {why}" for (kind, why), number in alike.items()]


@commands.group()
def service() -> None:
    """Run the supervisor under systemd or launchd.

    It then starts at each login and after a crash. `hive down` stops it until the next login.
    """


@service.command("install")
@json_option
def service_install(client: Client) -> None:
    """Install the service, and start it.

    It gets this shell's PATH and the CLIs' config folders, so install it again when those change. It gets no key: put
    keys into the private file that this command names.
    """
    done = unless_json(ops.setup.service_install(client))
    say(f"Installed {done['path']}.")
    if done["started"]:
        say(f"It is starting. `hive status` tells when it is up; if it is not, see `{done['log']}`.")
    else:
        say("A supervisor is up already. To switch now: hive down --keep-agents && hive service install")
    say(done["advice"])
    say(f"It takes keys and other variables from {done['env_file']}.")
    if names := done["left_behind"]:
        say((f"This shell has {', '.join(names)}, and the service does not.", "yellow"))
        say("Add what your agents need to that file, and then: hive down && hive service install")


@service.command("uninstall")
@json_option
def service_uninstall(client: Client) -> None:
    """Stop the service, and remove it. Its file of keys stays."""
    was_there = unless_json(ops.setup.service_uninstall(client), "removed")
    say(f"{'Removed the' if was_there else 'There is no'} service for {client.find_home()}.")


@service.command("print")
@click.option("--manager", type=click.Choice(["systemd", "launchd"]), help="Default: this system's.")
def service_print(client: Client, manager: str | None) -> None:
    """Print the unit or the property list, and install nothing."""
    click.echo(ops.setup.service_print(client, manager).encode(), nl=False)


@commands.command("import")
@click.argument("path", type=click.Path())
@json_option
def import_(client: Client, path: str) -> None:
    """Bring over a Munder Difflin hive.

    PATH is its home, or the hive folder in that. It is only read. The agents come paused, and a second run adds only
    what is new. If there is no hive here yet, one is made.
    """
    report = unless_json(ops.audit.import_hive(client, path))
    _print_report(report)
    imported = (agent for agent in ops.agents.agent_list(client) if agent["id"] in report["agents"])
    if paused := [agent["id"] for agent in imported if agent["status"] == "paused" and not agent["archived"]]:
        say(f"\nPaused: {', '.join(paused)}. Check them with `hive doctor`, then `hive resume ID`.")


def _print_report(report: Mapping[str, Any]) -> None:
    new = report["imported"]
    parts = [
        counted(new["agents"], "agent"),
        f"{new['unread']:,} unread and {counted(new['handled'], 'handled message')}",
    ]
    parts += [counted(new["tasks"], "task"), *["the board"] * new["board"]]
    say(f"Imported {', '.join(parts)}." if any(new.values()) else "Nothing is new.")
    say(f"The old log, the registry and the senders' own files are in {report['kept_in']}/ in the hive.")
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


@commands.command()
@click.option("--agent", "name", metavar="ID", help="Who the client is. It is added as `external` if it is new.")
def mcp(client: Client, name: str | None) -> None:
    """Serve the hive's tools over MCP, on stdio.

    Agents that the hive runs get them by themselves. This lets a CLI that you run join the team:

    \b
    claude mcp add hive -- hive --home ~/team mcp --agent me
    """
    from hive_harness.operations.tools import server_for

    if client.caller == HUMAN:
        if not name:
            raise click.UsageError("give --agent ID: the agent as which the client acts")
        client.caller = ops.agents.join(client, name)["id"]
    elif name and name.strip().lower() != client.caller:
        raise HiveError(f"this is agent {client.caller}, which cannot act as {name}", fix="leave out --agent")
    server_for(client).serve_stdio()


@commands.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(client: Client, shell: str) -> None:
    """Print the script that completes commands and agents' ids.

    \b
    eval "$(hive completion bash)"    # in ~/.bashrc; zsh is alike
    hive completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(click.get_current_context().find_root().command, {}, "hive", "_HIVE_COMPLETE", f"{shell}_source")
