"""Start and stop the hive, and add, watch and control its agents."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError, ParseError
from hive_harness.base.text import context_size, counted
from hive_harness.cli.arguments import Group, agent_argument, json_option, text_argument
from hive_harness.cli.goals import print_board
from hive_harness.cli.output import ago, print_alerts, print_event, print_table, say, unless_json
from hive_harness.operations import HUMAN, Client

commands = Group()


@commands.command()
@click.option("--detach", "-d", is_flag=True, help="Run in the background, and return once it is ready.")
def up(client: Client, detach: bool) -> None:
    """Start the supervisor, which routes mail and wakes agents.

    In the foreground it shows events as they happen, and Ctrl-C stops it and every agent.
    Agents inherit its environment.
    """
    if detach:
        say(f"The supervisor is up (pid {ops.setup.up(client)}) on {client.find_home()}.")
        return

    def show(entry: ops.status.LogEntry) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not hold up mail, or the stop.
            if entry["kind"] == "supervisor_started":
                say(f"Supervising {client.find_home()}. Ctrl-C stops it and every agent.")
            print_event(entry)

    ops.setup.supervise(client, show)


@commands.command()
@click.option("--keep-agents", is_flag=True, help="Let turns in progress go on, as for an upgrade.")
def down(client: Client, keep_agents: bool) -> None:
    """Stop the supervisor and every agent. Mail stays."""
    was_up = ops.setup.down(client, keep_agents)
    agents = "agents finish their turns" if keep_agents else "no agent is running"
    say(f"{'The supervisor has stopped' if was_up else 'No supervisor was up'}; {agents}.")


@commands.command()
@json_option
def status(client: Client) -> None:
    """Show the alerts, the goals, and what each agent is doing."""
    facts = unless_json(ops.status.status(client))
    supervisor = facts["supervisor"]
    state = (f"up (pid {supervisor['pid']})", "green") if supervisor else ("down; `hive up` starts it", "yellow")
    say((facts["home"], "bold"), ": the supervisor is ", state)
    if facts["needs_you"]:
        say(("\nAlerts", "bold"))
        print_alerts(facts["needs_you"])
    say()
    if goals := facts.get("goals"):
        print_board(goals)
        more = sum(facts["goal_counts"].get(one, 0) for one in ("queued", "working", "waiting", "ready", "failed"))
        say(f"And {more - len(goals):,} more: hive goal list\n" if more > len(goals) else "")
    if facts["agents"]:
        _print_agents(facts["agents"])
    elif not goals:
        say("No agents yet. Add a goal with `hive goal add TEXT`, or an agent with `hive agent add ID`.")
    if facts["unread"] and client.caller == HUMAN:
        say(f"\nYou have {counted(facts['unread'], 'unread message')}: hive inbox")


def _print_agents(agents: Sequence[Mapping[str, Any]]) -> None:
    columns: dict[str, list[object]] = {
        "AGENT": [one["id"] for one in agents],
        "STATUS": [one["status"] for one in agents],
        "PROVIDER": [f"{one['fallback']} (fallback)" if one.get("fallback") else one["provider"] for one in agents],
        "NODE": [one.get("node") for one in agents],
        "CONTEXT": [context_size(one.get("context_tokens"), one.get("compactions", 0)) for one in agents],
        "UNREAD": [one["unread"] for one in agents],
        "LAST SEEN": [ago(one["lastSeen"]) for one in agents],
        "DOING": [one["doing"] for one in agents],
    }
    for name in ("NODE", "CONTEXT"):
        if not any(columns[name]):
            del columns[name]
    print_table(list(columns), list(zip(*columns.values(), strict=True)))


@commands.command()
def top(client: Client) -> None:
    """Watch and steer the hive on one live screen.

    It shows the alerts, the agents and their transcripts, mail, tasks and memory. ? lists its keys, and q quits.
    """
    client.require_operator("hive top")
    # Textual draws on stderr.
    is_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    if not is_terminal or os.environ.get("TERM") == "dumb":
        raise HiveError("`hive top` needs a terminal", fix="`hive status` prints how things stand")
    from hive_harness.tui.app import Top

    app = Top(Client(client.home, passive=True))
    app.run()
    sys.exit(app.return_code)


@commands.group()
def agent() -> None:
    """Add, list, show, edit, archive or remove agents."""


def _assignment(text: str) -> tuple[str, Any]:
    from hive_harness.base.frontmatter import load_yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"--set takes KEY=VALUE, not {text!r}")
    try:
        return key, load_yaml(value)
    except ParseError as error:
        raise HiveError(f"--set {key}: {error.problem}", fix="put the value in quotes") from None


@agent.command()
@click.argument("agent_id", metavar="ID")
@click.option("--cwd", metavar="DIR", type=click.Path(), help="Where it works. Default for a new agent: here.")
@click.option("--provider", metavar="P", help="claude, codex, gemini, opencode, acp, command, process or external.")
@click.option("--command", metavar="CMD", help="What to run. With no provider, it runs once for each message.")
@click.option("--template", metavar="NAME", help="Start from this agent or instruction template of the library.")
@click.option("--name", metavar="N", help="A display name, which mail may use too.")
@click.option("--role", metavar="R", help="One line that tells the team what it is for.")
@click.option("--model", metavar="M")
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="A dotted key and a YAML value.")
@click.option("--yes", is_flag=True, help="Accept the commands and permissions that the template sets.")
@click.option("--force", is_flag=True, help="Let the template replace your edits.")
def add(client: Client, /, agent_id: str, assignments: tuple[str, ...], **options: Any) -> None:
    """Add an agent, or change just the given keys of one.

    \b
    hive agent add ada --cwd ~/src/app --provider claude --role "Reviews changes"
    hive agent add rev --template reviewer
    hive agent add lint --command "ruff check ." --set max_attempts=1
    hive agent add ada --set 'env.GH_TOKEN=${GH_TOKEN}'
    """
    template, yes, force = options.pop("template"), options.pop("yes"), options.pop("force")
    keys = {key: value for key, value in options.items() if value is not None} | dict(map(_assignment, assignments))
    saved = ops.agents.agent_add(client, agent_id, keys, template=template, yes=yes, force=force)
    say(f"{'Added' if saved['is_new'] else 'Updated'} {saved['id']} ({saved['provider']}): {saved['file']}")


@agent.command("list")
@json_option
def list_agents(client: Client) -> None:
    """List the agents, archived ones too."""
    if not (entries := unless_json(ops.agents.agent_list(client))):
        say("No agents yet. Add one with `hive agent add ID`.")
    else:
        rows = [
            [e["id"], e["name"], "archived" if e["archived"] else e["status"], e["provider"], e["role"], e["cwd"]]
            for e in entries
        ]
        print_table(["ID", "NAME", "STATUS", "PROVIDER", "ROLE", "CWD"], rows)


@agent.command()
@agent_argument
@json_option
def show(client: Client, name: str) -> None:
    """Show an agent's definition and state."""
    facts: dict[str, Any] = dict(unless_json(ops.agents.agent_show(client, name)))
    instructions = facts.pop("instructions")
    facts["lastSeen"] = ago(facts["lastSeen"])
    facts["gated"] = "every tool call passes the policy" if facts["gated"] else "no: the policy does not apply"
    width = max(map(len, facts)) + 1
    for key, value in facts.items():
        if text := _in_words(value):
            say((f"{key:<{width}}", "dim"), text)
    say("\n", instructions.strip())


def _in_words(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return f"{value:,.0f}"
        case list() | tuple():
            return ", ".join(map(_in_words, value))
        case dict():
            return "; ".join(f"{key}: {text}" for key, part in value.items() if (text := _in_words(part)))
    return str(value)


@agent.command()
@agent_argument
def edit(client: Client, name: str) -> None:
    """Open an agent's identity.md in $EDITOR."""
    ops.agents.agent_edit(client, name, lambda path: click.edit(filename=path))


@agent.command()
@agent_argument
def archive(client: Client, name: str) -> None:
    """Retire an agent. Its open jobs are refused, and its files stay."""
    say(f"Archived {ops.agents.archive(client, name)['id']}.")


@agent.command()
@agent_argument
def unarchive(client: Client, name: str) -> None:
    """Bring an archived agent back."""
    say(f"Unarchived {ops.agents.unarchive(client, name)['id']}.")


@agent.command()
@agent_argument
@json_option
def remove(client: Client, name: str) -> None:
    """Stop an agent, and remove its worktree, branch and folder.

    It is refused while the agent has unmerged or uncommitted work, or its goal is on the board. Its open jobs are
    refused, and its tasks lose their owner. Its notes and mail stay only in the hive's git history.
    """
    done = unless_json(ops.agents.agent_remove(client, name))
    branch = f" and {done['branch']}" if done["branch"] else ""
    say(f"Removed {done['id']}{branch}. The hive's history keeps its notes and mail.")
    if done["tasks"]:
        say(f"Now without an owner: {', '.join(done['tasks'])}. Give one with `hive task assign TASK ID`.")


@commands.command()
@agent_argument
def prompt(client: Client, name: str) -> None:
    """Print an agent's system prompt, as it would be sent."""
    say(ops.agents.prompt(client, name).rstrip("\n"))


@commands.command()
@agent_argument
def pause(client: Client, name: str) -> None:
    """Stop an agent until `resume`. Its mail stays."""
    say(f"Paused {ops.agents.pause(client, name)['id']}.")


@commands.command()
@agent_argument
def resume(client: Client, name: str) -> None:
    """Let a paused or failed agent work again."""
    say(f"Resumed {ops.agents.resume(client, name)['id']}.")


@commands.command()
@agent_argument
@click.option("--fresh", is_flag=True, help="Also start a new session, in which the model has forgotten earlier turns.")
def restart(client: Client, name: str, fresh: bool) -> None:
    """End an agent's processes, and let it try its mail again at once."""
    done = ops.agents.restart(client, name, fresh)
    say(f"Restarted {done['id']}." + f" It is still paused: hive resume {done['id']}" * done["paused"])


@commands.command()
@agent_argument
@click.argument("text")
@json_option
def steer(client: Client, name: str, text: str) -> None:
    """Correct an agent at work, without ending its turn. TEXT may be - for stdin.

    The correction is mail. If the agent is not in a turn, it is woken for it.
    """
    done = unless_json(ops.agents.steer(client, name, text_argument(text)))
    when = "gets it within its turn" if done["in_turn"] else "gets it as mail"
    say(f"Sent {done['message']['id']}; {done['id']} {when}.")


@commands.command()
@agent_argument
def interrupt(client: Client, name: str) -> None:
    """End an agent's turn: its mail is set aside, and its job refused."""
    say(f"Interrupted {ops.agents.interrupt(client, name)['id']}. `hive status` shows how to try its mail again.")


@commands.command()
@agent_argument
def takeover(client: Client, name: str) -> None:
    """Pause an agent, and open its session in its CLI's own terminal UI.

    When you leave that, the agent continues that session. Meanwhile the CLI's own prompts apply, not the policy.
    """
    say(f"{ops.agents.takeover(client, name)['id']} is back at work.")
