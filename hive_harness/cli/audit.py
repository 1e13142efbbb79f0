import click


@click.command("history")
def history() -> None:
    """."""


@click.command("trace")
def trace() -> None:
    """."""


@click.command("verify")
def verify() -> None:
    """."""


@click.command("restore")
def restore() -> None:
    """."""
