"""Writes the reference pages from the code: `make docs`."""

from pathlib import Path

import click

from hive_harness.cli import hive
from hive_harness.store.settings import default_text

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written from the code by `make docs`. -->"


def _sections(command, context):
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            child = command.get_command(context, name)
            yield from _sections(child, click.Context(child, context, name, **child.context_settings))


def pages():
    context = click.Context(hive, info_name="hive", terminal_width=100, **hive.context_settings)
    commands = (
        f"# Commands\n\n{NOTICE}\n\n"
        "Exit status 0 means done, 1 failed (with one line on stderr) and 2 wrong usage. `--json` prints one JSON\n"
        "value. Colour is used only on a terminal, and never with `NO_COLOR` set.\n\n"
        + "\n".join(_sections(hive, context))
    )
    settings = (
        f"# Settings\n\n{NOTICE}\n\n"
        "`hive/hive.toml`, as `hive init` writes it. A setting that is left out has the value shown here. While the\n"
        "file does not parse, its last good text applies, and it is on *needs you* with the line.\n\n"
        f"```toml\n{default_text()}```\n"
    )
    return {DOCS / "commands.md": commands, DOCS / "settings.md": settings}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
