"""Add, show and change agents."""

from typing import Any

import click

from hive_harness.base.errors import HiveError, ParseError
from hive_harness.cli.context import Context, agent_argument, json_option
from hive_harness.cli.output import ago, print_json, print_table, say, warn


@click.group()
def agent() -> None:
    """Add, list, show, edit or archive agents."""


def _assignment(text: str) -> tuple[str, Any]:
    from hive_harness.base.frontmatter import load_yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"--set takes KEY=VALUE, not {text!r}")
    try:
        return key, load_yaml(value)
    except ParseError as error:
        raise HiveError(f"--set {key}: {error.cause}", fix="put the value in quotes") from None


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
@click.pass_obj
def add(context: Context, /, agent_id: str, assignments: tuple[str, ...], **options: Any) -> None:
    """Add an agent, or change just the given keys of one.

    \b
    hive agent add ada --cwd ~/src/app --provider claude --role "Reviews changes"
    hive agent add rev --template reviewer
    hive agent add lint --command "ruff check ." --set max_attempts=1
    hive agent add ada --set 'env.GH_TOKEN=${GH_TOKEN}'
    """
    from hive_harness.agents.roster import identity_of
    from hive_harness.cli.library import ensure_agent

    template, yes, force = options.pop("template"), options.pop("yes"), options.pop("force")
    keys = {key: value for key, value in options.items() if value is not None} | dict(map(_assignment, assignments))
    hive = context.operator()
    is_new = not hive.roster.find(agent_id)
    added = ensure_agent(hive, agent_id, template, keys, yes=yes, force=force)
    say(f"{'Added' if is_new else 'Updated'} {added.id} ({added.provider}): {hive.layout.path(identity_of(added.id))}")
    if not added.cwd.is_dir():
        warn(f"{added.cwd} is not a folder; {added.id} cannot work until it is")
    for warning in added.warnings:
        warn(str(warning))


@agent.command("list")
@json_option
@click.pass_obj
def list_agents(context: Context, as_json: bool) -> None:
    """List the agents, archived ones too."""
    entries = context.desk().agents()
    if as_json:
        print_json(entries)
    elif not entries:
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
@click.pass_obj
def show(context: Context, name: str, as_json: bool) -> None:
    """Show an agent's definition and state."""
    facts = context.desk().agent(name)
    if as_json:
        print_json(facts)
        return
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
@click.pass_obj
def edit(context: Context, name: str) -> None:
    """Open an agent's identity.md in $EDITOR."""
    from hive_harness.agents.roster import identity_of

    hive = context.operator()
    agent_id = hive.roster.named(name).id
    with hive.call():
        click.edit(filename=hive.layout.path(identity_of(agent_id)))
    if error := hive.roster.named(agent_id).error:
        raise HiveError(error.text, fix=f"the text is saved, and {agent_id} waits until you fix it")


@agent.command()
@agent_argument
@click.pass_obj
def archive(context: Context, name: str) -> None:
    """Retire an agent. What it owes is refused; its files stay."""
    from hive_harness.runtime.control import switch

    say(f"Archived {switch(context.operator(), name, 'archived', True).id}.")


@agent.command()
@agent_argument
@click.pass_obj
def unarchive(context: Context, name: str) -> None:
    """Bring an archived agent back."""
    from hive_harness.runtime.control import switch

    say(f"Unarchived {switch(context.operator(), name, 'archived', False).id}.")
