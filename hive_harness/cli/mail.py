"""Send and read mail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import click

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.cli.arguments import TAKES_TEXT, Group, complete_agent, json_option, text_argument
from hive_harness.cli.output import print_message, say, show, unless_json, warn
from hive_harness.operations import Client

commands = Group()
_message_argument = click.argument("message_id", metavar="MESSAGE")


@commands.command(context_settings=TAKES_TEXT)
@click.argument("to", shell_complete=complete_agent)
@click.argument("body")
@click.option("--subject", metavar="S", help="Default: the first line of the body.")
@click.option("--act", metavar="A", help="request, query, propose (these want a reply), inform, agree, refuse or done.")
@click.option("--reply-to", "in_reply_to", metavar="ID", help="The message that this answers.")
@click.option("--needs-human", is_flag=True, help="Send the human a copy, and raise an alert.")
@click.option("--wait", is_flag=True, help="Print the answer. Exits 1 on a refusal, a time-out, or with no supervisor.")
@click.option("--timeout", metavar="SECONDS", type=click.FloatRange(0), help="How long to --wait. Default: no limit.")
@json_option
def send(client: Client, /, to: str, body: str, wait: bool, timeout: float | None, **keys: Any) -> None:
    """Send a message: a request, or `done` if it answers a job.

    TO is an id, a name, several with commas between, `broadcast` or `human`. A BODY of - reads stdin.
    A model must give --act for mail to the sender of its job. What was done is told on stderr.

    \b
    hive send ada 'Review the parser' --wait
    git diff | hive send ada,bob - --subject 'Review this'
    hive send broadcast - --act inform <<'EOF'
    Don't use `parse()` any more.
    EOF
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout needs --wait")
    if body.startswith("--") and body[2:].replace("-", "").isalpha():
        raise click.UsageError(f"BODY is missing, and {body} is no option; to send that text, pipe it to a BODY of -")
    if not wait:
        say(unless_json(ops.mail.send(client, to, text_argument(body), receipt=True, **keys))["id"])
        return
    result = ops.mail.ask(client, to, text_argument(body), receipt=True, timeout=timeout, **keys)
    show(result, _print_answers)
    if refusals := [answer for answer in result["answers"] if answer["act"] == "refuse"]:
        raise HiveError("refused: " + "; ".join(f"{answer['from']}: {answer['body'][:700]}" for answer in refusals))


def _print_answers(result: ops.mail.Answers) -> None:
    for remark in result["remarks"]:
        warn(f"{remark['from']} ({remark['act']}): {remark['body']}")
    for answer in result["answers"]:
        if len(result["answers"]) > 1:
            say((f"{answer['from']}:", "bold"))
        say(answer["body"].rstrip("\n"))
    if question := result["question"]:
        say(f"No answer yet: {question['from']} asks you first.\n\n{question['body']}\n")
        command = f"hive send {question['from']} - --act done --reply-to {question['id']} --wait"
        say(f"To answer, and wait on:\n{command} <<'EOF'\nYOUR ANSWER\nEOF")


def _print_messages(messages: Sequence[Mapping[str, Any]]) -> None:
    for message in unless_json(messages):
        print_message(message)
    if not messages:
        say("No unread mail.")


@commands.command()
@click.argument("owner", metavar="[ID]", required=False, shell_complete=complete_agent)
@json_option
def inbox(client: Client, owner: str | None) -> None:
    """Show unread mail: your own, or an agent's."""
    _print_messages(ops.mail.inbox(client, owner))


@commands.command()
@click.argument("message_ids", metavar="MESSAGE...", nargs=-1, required=True)
@click.option("--agent", "name", metavar="ID", shell_complete=complete_agent, help="Take it from this agent instead.")
def ack(client: Client, message_ids: tuple[str, ...], name: str | None) -> None:
    """Mark mail as handled.

    The operator can also drop mail that is held or set aside. Its file is kept, and whoever waits for it is refused.
    """
    for message_id in message_ids:
        ops.mail.dismiss(client, message_id, name)


@commands.command()
@_message_argument
@json_option
def thread(client: Client, message_id: str) -> None:
    """Show the whole thread that a message is part of."""
    _print_messages(ops.mail.thread(client, message_id))


@commands.command()
@_message_argument
def release(client: Client, message_id: str) -> None:
    """Deliver held mail, or give set-aside mail another try."""
    ops.mail.release(client, message_id)
    say(f"Released {message_id}.")
