"""The board, and the agents' branches."""

import click

from hive_harness.cli.context import TAKES_TEXT, Context, agent_argument, json_option, text_argument
from hive_harness.cli.output import print_json, say, styled

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def board(ctx: click.Context, as_json: bool) -> None:
    """Show the team's shared page, or add to it.

    \b
    hive board
    hive board add "We release on Friday"
    """
    if not ctx.invoked_subcommand:
        text = ctx.obj.desk().board()
        if as_json:
            print_json({"text": text})
        else:
            say(text.rstrip("\n"))


@board.command(context_settings=TAKES_TEXT)
@click.argument("text")
@click.pass_obj
def add(context: Context, text: str) -> None:
    """Append a dated line. A TEXT of - reads stdin."""
    context.desk().board_add(text_argument(text))


@click.command()
@agent_argument
@click.option("--stat", is_flag=True, help="Only the files, and the size of each change.")
@json_option
@click.pass_obj
def diff(context: Context, name: str, stat: bool, as_json: bool) -> None:
    """Show what an agent's branch would bring to hive/main."""
    text = context.desk().diff(name, stat)
    if as_json:
        print_json({"diff": text})
    elif text:
        print("\n".join(styled(line, _DIFF_COLOURS.get(line[:1])) for line in text.split("\n")))
    else:
        say("Nothing that is not merged.")


@click.command()
@agent_argument
@json_option
@click.pass_obj
def merge(context: Context, name: str, as_json: bool) -> None:
    """Merge an agent's branch into hive/main, if `merge_check` passes.

    A conflict or a failed check changes nothing, exits 1, and goes to the agent as a request.
    """
    result = context.desk().merge(name)
    if as_json:
        print_json(result)
    elif result["commit"]:
        say(f"Merged hive/{result['agent']} into hive/main ({result['commit'][:10]}).")
    else:
        say(f"hive/main has all of hive/{result['agent']} already.")
