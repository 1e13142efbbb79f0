"""The reader counts what a project is made of, and finds the faults that show without running it."""

import ast
import codecs
import os
import platform
import re
import stat
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, os.path.join(os.environ["HIVE_ROOT"], "lib"))

from agent import answer, counted, first_few, read_mail, remember
from files import Listing, list_files

SECONDS = 20
LARGEST_FILE = 2_000_000
MOST_NOTES = 5
MARKER = re.compile(r"(?:^|\s)(?:#|//|/\*|\*|--|;|<!--)\s*((?:TODO|FIXME)\b.*)")
CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class Survey:
    lines: Counter[str] = field(default_factory=Counter)
    """By the ending of the file's name."""
    unread: Counter[str] = field(default_factory=Counter)
    """Files, by the reason."""
    faults: list[str] = field(default_factory=list)
    markers: list[str] = field(default_factory=list)


def main() -> None:
    if not read_mail()["requires_reply"]:
        return
    listing, survey = list_files(), Survey()
    deadline = time.monotonic() + SECONDS
    for path in listing.paths:
        if reason := read(path, survey) if time.monotonic() < deadline else f"not reached in {SECONDS} s":
            survey.unread[reason] += 1
    lines = report(listing, survey)
    for note in [f"Files: {lines[0]}", *survey.faults[:MOST_NOTES], *survey.markers[:MOST_NOTES]]:
        remember(note)
    answer(lines)


def read(path: Path, survey: Survey) -> str | None:
    """Add a file to the survey, or give the reason why not."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode):
            return "linked or special"
        if status.st_size > LARGEST_FILE:
            return f"over {LARGEST_FILE // 1_000_000} MB"
        data = path.read_bytes()
    except OSError:
        return "unreadable"
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    if "\0" in text or text.count("\ufffd") > len(text) / 4:
        return "binary"
    lines = text.removesuffix("\n").split("\n") if text else []
    survey.lines[path.suffix.lower() or path.name] += len(lines)
    if (conflict := CONFLICT.search(text)) and "\n>>>>>>> " in text:
        line = text.count("\n", 0, conflict.start()) + 1
        survey.faults.append(f"{path}:{line}: the marks of a merge conflict")
    functions = read_python(path, data, survey) if path.suffix == ".py" else []
    survey.markers += markers(path, lines, functions)
    return None


def read_python(path: Path, source: bytes, survey: Survey) -> list[Function]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        survey.faults.append(f"{path}:{line}: Python {platform.python_version()} cannot parse it: {cause}")
        return []
    functions = [node for node in ast.walk(tree) if isinstance(node, Function)]
    for function in functions:
        for default in [*function.args.defaults, *function.args.kw_defaults]:
            if isinstance(default, ast.List | ast.Dict | ast.Set):
                fault = f"all calls of {function.name}() share one default {type(default).__name__.lower()}"
                survey.faults.append(f"{path}:{default.lineno}: {fault}")
    return functions


def markers(path: Path, lines: list[str], functions: list[Function]) -> Iterator[str]:
    """Each names the function that it is in, so that a search for the function finds it."""
    for number, line in enumerate(lines, 1):
        if ("TODO" in line or "FIXME" in line) and (found := MARKER.search(line[:1000])):
            around = [function.name for function in functions if function.lineno <= number <= function.end_lineno]
            place = f", in {around[-1]}()" if around else ""
            yield f"{path}:{number}{place}: {found[1].strip()[:120]}"


def report(listing: Listing, survey: Survey) -> list[str]:
    if not listing.paths:
        return ["no files to read", *first_few(listing.gaps)]
    size = f"{counted(len(listing.paths), 'file')}, {counted(survey.lines.total(), 'line')} read"
    lines = [f"{size}, {counted(len(survey.faults), 'likely fault')}", *first_few(survey.faults)]
    if survey.markers:
        noted = f"the first {MOST_NOTES} " if len(survey.markers) > MOST_NOTES else ""
        lines.append(f"{counted(len(survey.markers), 'TODO or FIXME comment')}, {noted}noted in memory.")
    if not survey.faults:
        lines.append("Looked for merge conflicts, and in Python for syntax errors and shared defaults.")
    if kinds := [f"{kind} {count:,}" for kind, count in survey.lines.most_common(4) if count]:
        lines.append(f"Most lines: {', '.join(kinds)}.")
    if survey.unread:
        lines.append(f"Not read: {', '.join(f'{count:,} {reason}' for reason, count in survey.unread.items())}.")
    if listing.from_git:
        lines.append("Files that git ignores are left out.")
    return lines + first_few(listing.gaps)


if __name__ == "__main__":
    main()
