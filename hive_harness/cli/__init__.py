"""The `hive` command: parse, call one operation, print."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from hive_harness import __version__
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.cli.arguments import client_for
from hive_harness.cli.output import warn

# Each module's `commands` are one section of the help.
_SECTIONS = {
    "setup": "Set up",
    "goals": "Goals",
    "agents": "Agents",
    "mail": "Mail",
    "work": "Work",
    "approvals": "Permissions",
    "memory": "Memory and state",
    "library": "Library",
    "audit": "History",
}


def _sections() -> Iterator[tuple[str, dict[str, click.Command]]]:
    for module, title in _SECTIONS.items():
        yield title, importlib.import_module(f"{__name__}.{module}").commands.commands


@contextlib.contextmanager
def _explaining_sqlite() -> Iterator[None]:
    """A statement that fails because SQLite is too old says so. Checking beforehand would slow every command."""
    try:
        yield
    except Exception as error:
        if type(error).__module__ == "sqlite3":
            from hive_harness.base.sqlite import require_sqlite

            require_sqlite()
        raise


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for _, commands in _sections() for name in commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for _, commands in _sections():
            self.commands.update(commands)  # Click suggests the nearest of these for a typo.
            if cmd_name in commands:
                return commands[cmd_name]
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _sections():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<11}", one.get_short_help_str(70)) for name, one in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where an error becomes a line."""
        try:
            with _explaining_sqlite():
                return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except (HiveError, OSError) as error:
            warn(f"hive: {cause_of(error)}")
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--home",
    metavar="DIR",
    type=click.Path(),
    help="The folder that holds the hive. Default: $HIVE_HOME, else the nearest one above here, else ~/.hive-harness.",
)
@click.version_option(__version__, message="hive-harness %(version)s")
@click.pass_context
def hive(ctx: click.Context, home: str | None) -> None:
    """Run a team of local agents out of one folder of plain files, with every change in git.

    \b
    hive demo
    hive goal add 'Add CSV export' --check 'pytest -q' && hive up --detach
    hive goal list
    """
    ctx.obj = client_for(home)
    ctx.call_on_close(ctx.obj.close)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    # Most commands are over in a tenth of a second, of which collecting garbage, on the way and at exit, took a fifth.
    gc.set_threshold(100_000)
    try:
        hive(prog_name="hive")
    finally:
        gc.freeze()
