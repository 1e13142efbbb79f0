"""The live dashboard."""

import os
import sys

import click

from hive_harness.base.errors import HiveError
from hive_harness.cli.context import Context


@click.command()
@click.pass_obj
def top(context: Context) -> None:
    """Watch and steer the hive on one live screen.

    It shows what needs you, the agents and their transcripts, mail, tasks and memory. ? lists its keys, and q quits.
    """
    hive = context.operator()
    # Textual draws on stderr.
    is_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
    if not is_terminal or os.environ.get("TERM") == "dumb":
        raise HiveError("`hive top` needs a terminal", fix="`hive status` prints how things stand")
    from hive_harness.tui.app import Top

    app = Top(hive)
    app.run()
    sys.exit(app.return_code)
