"""The `hive` command: parse, call, print. Modules here import the hive inside their commands, so help stays quick."""

import importlib
import keyword
import os
import sys
from typing import Any

import click

from hive_harness import __version__
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.cli.context import Context
from hive_harness.cli.output import warn

_SECTIONS = {
    "Set up": {
        "init": "setup",
        "demo": "setup",
        "agent": "agents",
        "library": "library",
        "import": "importing",
        "doctor": "doctor",
        "mcp": "setup",
        "completion": "setup",
    },
    "Run": dict.fromkeys(["up", "down", "status", "pause", "resume", "restart", "interrupt", "takeover"], "control"),
    "Mail": dict.fromkeys(["send", "inbox", "ack", "thread", "release"], "mail"),
    "Work": {"run": "goal", "task": "tasks", "board": "work", "diff": "work", "merge": "work"},
    "Permit": dict.fromkeys(["approvals", "approve", "deny", "permissions", "trust"], "permit"),
    "Know": {"memory": "memory", "state": "state"},
    "Look": {"top": "top", **dict.fromkeys(["log", "logs", "prompt", "cost"], "look")},
    "Audit": dict.fromkeys(["history", "trace", "verify", "restore"], "audit"),
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name + "_" * keyword.iskeyword(cmd_name))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            self.commands = {name: command for name in _MODULES if (command := self.get_command(ctx, name))}
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = [(name, command) for name in names if (command := self.get_command(ctx, name))]
            with formatter.section(title):
                formatter.write_dl([(f"{name:<11}", command.get_short_help_str(70)) for name, command in commands])

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where an error becomes a line."""
        try:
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
    hive init && hive agent add ada --cwd . --provider claude
    hive up --detach && hive send ada "Explain this project" --wait
    """
    ctx.obj = Context(home)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    hive(prog_name="hive")
