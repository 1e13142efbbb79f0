"""`hive run`."""

import click


@click.command()
def run() -> None:
    """Give a team a goal, and come back to a checked branch."""
