"""Look at what happened, and at what an agent is told."""

import click

from hive_harness.base.errors import HiveError
from hive_harness.base.text import counted
from hive_harness.cli.context import Context, agent_argument, complete_agent, json_option
from hive_harness.cli.output import cost_of, print_event, print_json, print_table, say

_NEWEST_SHOWN = 10
_lines_option = click.option(
    "--limit", "-n", metavar="N", type=click.IntRange(0), default=50, help="The newest N; 0 is all. Default: 50."
)


@click.command()
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="Only this agent's story.")
@_lines_option
@json_option
@click.pass_obj
def log(context: Context, name: str | None, limit: int, as_json: bool) -> None:
    """Show the newest events."""
    events = context.desk().log(name, limit)
    if as_json:
        print_json(events)
        return
    for event in events:
        print_event(event, event["summary"], with_date=True)


@click.command()
@agent_argument
@click.option("--follow", "-f", is_flag=True, help="Go on showing new lines.")
@_lines_option
@json_option
@click.pass_obj
def logs(context: Context, name: str, follow: bool, limit: int, as_json: bool) -> None:
    """Show an agent's transcript: its mail, output and tool calls."""
    from hive_harness.agents.transcript import follow_transcript, format_line, read_transcript

    if follow and as_json:
        raise click.UsageError("--json prints one value, so it cannot --follow")
    hive = context.operator()
    agent_id = hive.roster.named(name).id
    if follow:
        for line in follow_transcript(hive.layout, agent_id, limit):
            say(format_line(line))
    lines = [format_line(line) for line in read_transcript(hive.layout, agent_id, limit=limit)]
    if as_json:
        print_json(lines)
    else:
        say("\n".join(lines) or f"{agent_id} has not run yet.")


@click.command()
@agent_argument
@click.pass_obj
def prompt(context: Context, name: str) -> None:
    """Print an agent's system prompt, as it would be sent."""
    from hive_harness.prompt import system_prompt

    hive = context.operator()
    agent = hive.roster.named(name)
    if agent.error:
        raise HiveError(str(agent.error))
    say(system_prompt(hive, agent).rstrip("\n"))


@click.command()
@json_option
@click.pass_obj
def cost(context: Context, as_json: bool) -> None:
    """Show what was spent, by agent, day and conversation."""
    report = context.desk().cost()
    if as_json:
        print_json(report)
        return
    say(("In all: ", "bold"), f"{cost_of(report)}, {report['tokens']:,} tokens, {counted(report['turns'], 'turn')}")
    for key, heading in [("agents", "AGENT"), ("days", "DAY"), ("conversations", "CONVERSATION")]:
        shown = list(report[key].items())[0 if key == "agents" else -_NEWEST_SHOWN :]
        rows = [
            [name, cost_of(row), f"{row['tokens']:,}", row["turns"], row.get("subject", " ")] for name, row in shown
        ]
        if rows:
            say()
            print_table([heading, "COST", "TOKENS", "TURNS", ""], rows)
    if report["unpriced_tokens"]:
        say(f"\n{report['unpriced_tokens']:,} tokens have no price. For those to come, set [prices] in hive.toml.")
