"""Find, install and update agents, skills and teams."""

import click


@click.group()
def library() -> None:
    """Find, install and update agents, skills and teams."""
