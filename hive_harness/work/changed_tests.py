"""Name the tests that a change alters or removes. A check that passes says little if it was made easier."""

import re

from hive_harness.base.text import one_line
from hive_harness.work.repository import GITLINK, DiffEntry, Repository

_TEST_FILE = re.compile(
    r"(?:^|/)(?:tests?|specs?|__tests__|__snapshots__|testdata|e2e)/|(?:^|/)(?:tests?|spec|conftest)[._-][^/]*$"
    r"|[._-](?:tests?|spec)\.\w+$|[A-Za-z0-9](?:Tests?|Spec)\.\w+$"
)
_START = re.compile(
    r"""\s*(?:
        (?:async\s+)?def\s+(test\w*)                                  # Python, Ruby
      | func\s+(?:\([^)]*\)\s*)?((?:[Tt]est|Fuzz|Example)\w*)         # Go, Swift
      | x?(?:it|test)(?:\.\w+)*[\s(]+["'`](.+?)["'`]                  # JavaScript, RSpec
      | (?:function\s+)?(test\w*)\s*\(\)\s*\{                         # Shell
    )""",
    re.VERBOSE,
)
# In Rust, Java, Kotlin and C#, a mark above a function makes it a test.
_MARK = re.compile(r"\s*(?:#\[[\w:]*test\b|@\w*Test\b|\[(?:Test|Fact|Theory|TestMethod)\b)")
_DECORATION = re.compile(r"\s*(?:@|#\[|\[[A-Z])")
_FUNCTION = re.compile(r"(\w+)\s*\(")
_IMPORT = re.compile(r"""\s*(?:import|from|use|using|require)\b|\s*"[\w./-]+"$""")
_REST = ""
"""Stands for all of a file that is in no test: imports, helpers, fixtures."""
_MOST_FILES, _LONGEST_LINE = 200, 500


def changed_tests(project: Repository, changes: list[DiffEntry]) -> list[str]:
    """A line for each test, or for its file where the tests in it cannot be told apart. New tests are left out."""
    edits = [
        one
        for one in changes
        if one.status != "A" and GITLINK not in (one.mode, one.old_mode) and one.before != one.after
    ]
    # Rust keeps its tests beside the code.
    edits = [one for one in edits if _TEST_FILE.search(one.name) or one.name.endswith(".rs")]
    lines = [line for change in edits[:_MOST_FILES] for line in _of_file(project, change)]
    return lines + ([f"and {len(edits) - _MOST_FILES} more files"] if len(edits) > _MOST_FILES else [])


def _of_file(project: Repository, change: DiffEntry) -> list[str]:
    before = _tests_in(project.blob(change.before))
    after = _tests_in(project.blob(change.after)) if change.status != "D" else {}
    file, lines = one_line(change.name), []
    for name, body in before.items():
        if name != _REST and body != after.get(name):
            lines.append(f"{'changed' if name in after else 'removed'}: {file}: {one_line(name)}")
    if _TEST_FILE.search(change.name) and change.status == "D":
        return lines or [f"removed: {file}"]
    if _TEST_FILE.search(change.name) and _differs(
        before.get(_REST, []), after.get(_REST, []), len(after) > len(before)
    ):
        lines.append(f"changed: {file}" + (", outside its tests" if len(before) > 1 else ""))
    return lines


def _differs(before: list[str], after: list[str], has_new_tests: bool) -> bool:
    """New tests bring imports, which are no news. Any other new line may be one that skips the whole file."""
    if has_new_tests:
        before, after = ([line for line in lines if not _IMPORT.match(line)] for lines in (before, after))
    return before != after


def _tests_in(content: bytes) -> dict[str, list[str]]:
    """The lines of each test, with what decorates it. A test ends where the indent returns to that of its start."""
    tests: dict[str, list[str]] = {_REST: []}
    current, indent, above = _REST, 0, list[str]()
    for line in filter(None, (line.rstrip() for line in content.decode(errors="replace").split("\n"))):
        start, depth = line[:_LONGEST_LINE], len(line) - len(line.lstrip())
        if current != _REST and (
            depth > indent or (depth == indent and line.lstrip().startswith((")", "}", "end", "{")))
        ):
            tests[current].append(line)
        elif _DECORATION.match(start) or (above and (depth > indent or line.lstrip().startswith((")", "]")))):
            current, indent = _REST, indent if above else depth
            above.append(line)
        else:
            found = _START.match(start) or (any(map(_MARK.match, above)) and _FUNCTION.search(start))
            current, indent = next(filter(None, found.groups())) if found else _REST, depth
            tests.setdefault(current, []).extend([*above, line])
            above = []
    tests[_REST] += above
    return tests
