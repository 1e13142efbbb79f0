"""Read and set the keys that fill templates."""

import click

from hive_harness.cli.context import TAKES_TEXT, Context, complete_agent, json_option, text_argument
from hive_harness.cli.output import print_json, print_table, say

_agent_option = click.option(
    "--agent", "name", metavar="ID", shell_complete=complete_agent, help="Whose bare and temp: keys."
)


@click.group(invoke_without_command=True)
@_agent_option
@json_option
@click.pass_context
def state(ctx: click.Context, name: str | None, as_json: bool) -> None:
    """Read and set the keys that instructions use as {key}.

    \b
    hive state set app:repo comb
    hive state set focus "the parser" --agent ada
    hive state --agent ada
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(list_keys, name=name, as_json=as_json)
    elif name or as_json:
        raise click.UsageError(f"put the options after `{ctx.invoked_subcommand}`")


@state.command("list")
@_agent_option
@json_option
@click.pass_obj
def list_keys(context: Context, name: str | None, as_json: bool) -> None:
    """List the shared keys, and an agent's own."""
    from hive_harness.base.jsonc import as_text

    values = context.desk().state(name)
    if as_json:
        print_json(values)
    elif values:
        print_table(["KEY", "VALUE"], [[key, as_text(value)] for key, value in values.items()])
    else:
        say("No key is set.")


@state.command()
@click.argument("key")
@_agent_option
@json_option
@click.pass_obj
def get(context: Context, key: str, name: str | None, as_json: bool) -> None:
    """Print one value."""
    from hive_harness.base.jsonc import as_text

    value = context.desk().state_get(key, name)
    if as_json:
        print_json(value)
    else:
        say(as_text(value))


@state.command("set", context_settings=TAKES_TEXT)
@click.argument("key")
@click.argument("value")
@_agent_option
@click.pass_obj
def set_key(context: Context, key: str, value: str, name: str | None) -> None:
    """Set a key. VALUE is JSON if it parses, else text; - reads stdin."""
    context.desk().state_set(key, text_argument(value), name)


@state.command()
@click.argument("key")
@_agent_option
@click.pass_obj
def unset(context: Context, key: str, name: str | None) -> None:
    """Remove a key."""
    if not context.desk().state_unset(key, name):
        say(f"{key} was not set.")
