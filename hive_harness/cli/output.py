"""All that `hive` prints goes through here, so that no text from an agent can steer a terminal."""

import contextlib
import functools
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TextIO, TypeVar

import click

from hive_harness.base.text import one_line, printable

T = TypeVar("T")
JSON = "--json"
STATUS_COLOURS = {"working": "green", "waiting": "yellow", "paused": "blue", "failed": "red", "ready": "cyan"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str | None) -> str:
    """Printable text. `style` is a colour, `bold` or `dim`."""
    text = printable(text)
    if not style or not _has_colour(sys.stdout):
        return text
    if style in ("bold", "dim"):
        return click.style(text, bold=style == "bold" or None, dim=style == "dim" or None)
    return click.style(text, fg=style)


def say(*parts: str | tuple[str, str | None]) -> None:
    """One line, of texts and (text, style) pairs."""
    print("".join(styled(*part) if isinstance(part, tuple) else printable(part) for part in parts), flush=True)


def warn(text: str) -> None:
    print(one_line(text, 2000), file=sys.stderr, flush=True)


def wants_json() -> bool:
    return JSON in click.get_current_context().meta


def unless_json(result: T, key: str = "") -> T:
    """With --json, print the result, under `key` if there is one, and end the command. Otherwise give it back."""
    if wants_json():
        print(json.dumps({key: result} if key else result, indent=2))
        raise click.exceptions.Exit
    return result


def show(result: T, print_text: Callable[[T], None]) -> None:
    """As JSON or as text, for a command that then goes on, perhaps to fail."""
    with contextlib.suppress(click.exceptions.Exit):
        print_text(unless_json(result))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """On a terminal, cells wrap to fit; in a pipe, each row is one whole line."""
    shown = functools.cache(lambda text: one_line(text, 300))  # Most cells repeat.
    cells = [["-" if value in (None, "") else shown(str(value)) for value in row] for row in rows]
    lines: list[list[tuple[str, str | None]]] = [[(heading, "bold") for heading in headings]]
    colours = [STATUS_COLOURS if heading == "STATUS" else {} for heading in headings]
    lines += [[(cell, colour.get(cell)) for colour, cell in zip(colours, row, strict=True)] for row in cells]
    widths = [max(map(len, column)) + 2 for column in zip(headings, *cells, strict=True)]
    available = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    # Importing rich takes as long as starting Python, so it is left for what needs wrapping or has wide characters.
    if sum(widths) - 2 > available or not all(cell.isascii() for row in cells for cell in row[:-1]):
        _print_wrapped(lines, available)
        return
    has_colour = _has_colour(sys.stdout)

    def padded(cell: tuple[str, str | None], width: int) -> str:
        return (styled(*cell) if has_colour and cell[1] else cell[0]) + " " * (width - len(cell[0]))

    print("\n".join("".join(map(padded, line, widths)).rstrip() for line in lines), flush=True)


def _print_wrapped(lines: list[list[tuple[str, str | None]]], width: int) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for number, (heading, _) in enumerate(lines[0]):
        table.add_column(heading, overflow="fold", no_wrap=number == 0)
    for line in lines[1:]:
        table.add_row(*(Text(text, style or "") for text, style in line))
    console = Console(width=width, color_system="standard" if _has_colour(sys.stdout) else None)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def print_diff(text: str, if_empty: str) -> None:
    print("\n".join(styled(line, _DIFF_COLOURS.get(line[:1])) for line in (text or if_empty).split("\n")))


def print_alerts(alerts: Sequence[Mapping[str, Any]]) -> None:
    for alert in alerts:
        say(("  ! ", "red"), one_line(alert["text"], 1000))
        say(("    → " + one_line(alert["fix"], 1000), "dim"))


def print_message(message: Mapping[str, Any]) -> None:
    to = ", ".join(map(str, message["to"])) if isinstance(message["to"], list) else str(message["to"])
    act = message["act"]
    say(
        (one_line(f"{message['from']} → {to}"), "bold"),
        (f"  {one_line(act)}  ", "red" if act == "refuse" else "cyan"),
        (message["id"], "dim"),
    )
    body = message["body"].strip("\n")
    if not body.lstrip().startswith(message["subject"].rstrip("…")):
        say(("  " + one_line(message["subject"], 1000), "bold"))
    # Indented, so that no line of a body can pass for the start of another message.
    say("\n".join(f"  {line}" for line in printable(body).split("\n")), "\n")


def print_approval(approval: Mapping[str, Any]) -> None:
    """All of the input: what is left out cannot be judged."""
    say((approval["id"], "bold"), f"  {approval['agent']}: {approval['tool']}, in {approval.get('cwd')}")
    fields = approval["input"] if isinstance(approval["input"], dict) else {}
    for key, value in fields.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        say((f"  {key}: ", "dim"), text.replace("\n", "\n    "))
    say((f"  {approval.get('error') or approval.get('why')}\n", "dim"))


def is_failed_goal(event: Mapping[str, Any]) -> bool:
    return event["kind"] == "goal_ended" and event.get("status") == "failed"


def print_event(event: Mapping[str, Any], *, with_date: bool = False) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S" if with_date else "%H:%M:%S", time.localtime(event["ts"] / 1000))
    is_trouble = event["kind"] in ("agent_failed", "held", "set_aside", "approval_asked")
    is_trouble |= event.get("act") == "refuse" or event.get("outcome") == "failed" or is_failed_goal(event)
    is_news = event["kind"] in ("message", "goal_ended")
    say((when, "dim"), "  ", (event["summary"], "red" if is_trouble else None if is_news else "dim"))


def ago(epoch_ms: int | None) -> str:
    if not epoch_ms:
        return "never"
    seconds = max(time.time() - epoch_ms / 1000, 0)
    units = [("d", 86400), ("h", 3600), ("min", 60)]
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in units if seconds >= size), "just now")
