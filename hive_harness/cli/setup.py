"""Make a hive, try one, and connect to one."""

import click

from hive_harness.base.errors import HiveError
from hive_harness.cli.context import Context
from hive_harness.cli.output import say


@click.command()
@click.pass_obj
def init(context: Context) -> None:
    """Make a hive. One that is there is kept as it is.

    \b
    hive init                   # in ~/.hive-harness
    hive --home ~/team init
    """
    from hive_harness.hive import Hive

    context.require_operator()
    hive = Hive.init(context.home)
    say(f"The hive is in {hive.root}.")
    if context.home:
        say(f"Commands find it from inside {hive.home}, and elsewhere by --home or $HIVE_HOME.")
    if not hive.roster.folders():
        say("Next: hive agent add ada --cwd . --provider claude")


@click.command()
@click.option("--cwd", metavar="DIR", type=click.Path(), help="The project to examine. Its tests will be run.")
@click.pass_obj
def demo(context: Context, cwd: str | None) -> None:
    """Watch a team of scripts examine a project. No key, no model.

    It runs in a new home: the one given by --home or $HIVE_HOME, else a temporary one.
    """
    from hive_harness.cli.demo import run_demo

    context.require_operator()
    run_demo(context.home, cwd)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and agents' ids.

    \b
    eval "$(hive completion bash)"    # in ~/.bashrc; zsh is alike
    hive completion fish | source
    """
    from click.shell_completion import shell_complete

    shell_complete(ctx.find_root().command, {}, "hive", "_HIVE_COMPLETE", f"{shell}_source")


@click.command()
@click.option("--agent", "name", metavar="ID", help="Who the client is. It is added as `external` if it is new.")
@click.pass_obj
def mcp(context: Context, name: str | None) -> None:
    """Serve the hive's tools over MCP, on stdio.

    Agents that the hive runs get them by themselves. This lets a CLI that you run join the team:

    \b
    claude mcp add hive -- hive --home ~/team mcp --agent me
    """
    from hive_harness.mcp_server import serve

    if not context.agent_id:
        if not name:
            raise click.UsageError("give --agent ID: the agent as which the client acts")
        context.agent_id = context.operator().join(name).id
    elif name and name.strip().lower() != context.agent_id:
        raise HiveError(f"this is agent {context.agent_id}, which cannot act as {name}", fix="leave out --agent")
    serve(context.desk())
