"""All that a script needs to be an agent: its mail is on stdin, `hive` is on its PATH, and what it prints answers."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def read_mail() -> Json:
    message: Json = json.load(sys.stdin)
    return message


def hive(*arguments: str) -> str:
    """Run a `hive` command as this agent. If it fails, so does the turn, and the harness tries the mail again."""
    return subprocess.run(["hive", *arguments], stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def remember(note: str) -> None:
    """Add a note to this agent's memory.md, unless an earlier turn has."""
    note = plain(note)
    if note not in Path(os.environ["AGENT_DIR"], "memory.md").read_text("utf-8", "replace"):
        hive("memory", "add", note)


def answer(lines: list[str]) -> None:
    print("\n".join(map(plain, lines)))


def plain(text: str, width: int = 400) -> str:
    """One printable line: a file's name may hold a newline, or bytes that are not text."""
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text[:width])
    return line + ("…" if len(text) > width else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(lines: list[str], most: int = 5) -> list[str]:
    return lines[:most] + ([f"… and {len(lines) - most:,} more"] if len(lines) > most else [])
