"""Work out how a project is tested, and whether that can be done with what is installed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agent import counted
from files import text_of
from results import Reading, read_cargo, read_go, read_npm, read_pytest, read_unittest, read_unknown

_TOP_LEVEL_TEST = re.compile(r"^(?:async +)?def test|^(?:import|from) pytest\b", re.MULTILINE)
_TEST_METHOD = re.compile(r"^\s+(?:async +)?def test", re.MULTILINE)
_SUBCLASS = re.compile(r"^\s*class \w+\((?!object\)|\))", re.MULTILINE)
_PYTEST_SECTIONS = {"pyproject.toml": "[tool.pytest", "setup.cfg": "[tool:pytest]", "tox.ini": "[pytest]"}
_MANIFESTS = {"package.json": "npm", "Cargo.toml": "cargo", "go.mod": "go"}


class Suite(NamedTuple):
    tool: str
    command: list[str]
    shown: str
    """The command, without the options that only shape its output."""
    read: Callable[[str], Reading]
    in_copy: bool = False
    """For a tool that cannot be kept from writing where it runs."""


class NotRun(NamedTuple):
    tool: str
    reason: str


def find_suites(paths: list[Path], scratch: Path) -> list[Suite | NotRun]:
    found = [*python_suites(paths, scratch), *filter(None, [npm_suite(), cargo_suite(), go_suite()])]
    # Beside any of those, `make test` mostly runs the same tests again, often after installing something.
    if all(suite.tool == "python" for suite in found) and (make := make_suite()):
        found = [make]
    return [*map(if_installed, found), *nested_projects(paths, {suite.tool for suite in found})]


def if_installed(suite: Suite | NotRun) -> Suite | NotRun:
    if isinstance(suite, Suite) and not shutil.which(suite.command[0]):
        return NotRun(suite.tool, f"{suite.command[0]} is not installed")
    return suite


def nested_projects(paths: list[Path], tools: set[str]) -> list[NotRun]:
    nested = {_MANIFESTS[path.name]: path.parent for path in paths[::-1] if path.name in _MANIFESTS and path.parts[1:]}
    return [
        NotRun(tool, f"{folder} is a project of its own; examine that folder")
        for tool, folder in nested.items()
        if tool not in tools
    ]


def python_suites(paths: list[Path], scratch: Path) -> list[Suite | NotRun]:
    styles = {path: style_of(path) for path in paths if re.fullmatch(r"(test.*|.*_test)\.py", path.name, re.DOTALL)}
    for_pytest = [path for path, style in styles.items() if style == "pytest"]
    for_unittest = [path for path, style in styles.items() if style == "unittest"]
    is_configured = names_pytest() and any(path.suffix == ".py" for path in paths)
    candidates = pythons()
    if (for_pytest or is_configured) and (python := next((p for p in candidates if has(p, "pytest")), None)):
        return [pytest_suite(python, scratch)]
    python, suites = candidates[0], list[Suite | NotRun]()
    if for_unittest:
        command = [python, str(Path(__file__).with_name("run_unittest.py")), *map(str, for_unittest)]
        files = str(for_unittest[0]) + (" …" if for_unittest[1:] else "")
        suites.append(Suite("unittest", command, f"{short_name(python)} -m unittest {files}", read_unittest))
    if for_pytest or (is_configured and not for_unittest):
        files = f", and is needed for {counted(len(for_pytest), 'test file')}" if for_pytest else ""
        suites.append(NotRun("pytest", f"pytest is not installed for {short_name(python)}{files}"))
    if not suites and (scripts := [path for path in styles if path.name.startswith("test_") and text_of(path)]):
        return [NotRun("python", f"{scripts[0]} is named like a test, but has none for pytest or unittest")]
    return suites


def pytest_suite(python: str, scratch: Path) -> Suite:
    options = ["--verbosity=1", "--color=no", "-rfE", "--continue-on-collection-errors"]
    options += ["-o", f"cache_dir={scratch / 'pytest'}"]
    if has(python, "pytest_benchmark"):  # It makes its folder even in a project that does not use it.
        options.append(f"--benchmark-storage={scratch / 'benchmarks'}")
    return Suite("pytest", [python, "-m", "pytest", *options], f"{short_name(python)} -m pytest", read_pytest)


def style_of(path: Path) -> str | None:
    """unittest passes over plain functions and classes in silence, so their files must not be given to it."""
    text = text_of(path)
    has_methods = _TEST_METHOD.search(text)
    is_named_for_pytest = path.name.startswith("test_") or path.name.endswith("_test.py")
    if is_named_for_pytest and (_TOP_LEVEL_TEST.search(text) or (has_methods and not _SUBCLASS.search(text))):
        return "pytest"
    return "unittest" if _SUBCLASS.search(text) and (has_methods or "TestCase" in text) else None


def names_pytest() -> bool:
    has_section = any(section in text_of(Path(name)) for name, section in _PYTEST_SECTIONS.items())
    return has_section or any(map(os.path.isfile, ["pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py"]))


def pythons() -> list[str]:
    """A project's own environment has its dependencies, so no other may stand in for it."""
    own = [os.path.abspath(path) for path in (".venv/bin/python", "venv/bin/python") if shutil.which(path)]
    return own[:1] or [*filter(None, [shutil.which("python3")]), sys.executable]


def has(python: str, module: str) -> bool:
    probe = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    try:
        return subprocess.run([python, "-B", "-c", probe], capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def short_name(python: str) -> str:
    if Path(python).is_relative_to(Path.cwd()):
        return os.path.relpath(python)
    return "python3" if python == shutil.which("python3") else python


def npm_suite() -> Suite | NotRun | None:
    try:
        package = json.loads(text_of(Path("package.json")) or "{}")
        script = str(package.get("scripts", {}).get("test") or "")
    except (ValueError, AttributeError):
        return NotRun("npm", "package.json is not valid")
    if not script or "no test specified" in script:
        return None
    if (package.get("dependencies") or package.get("devDependencies")) and not above("node_modules"):
        return NotRun("npm", "the project's dependencies are not installed, as there is no node_modules")
    return Suite("npm", ["npm", "test"], "npm test", read_npm, in_copy=True)


def cargo_suite() -> Suite | None:
    if not os.path.isfile("Cargo.toml"):
        return None
    # Cargo writes a lock file where there is none, and changes one that is out of date unless it is `--locked`.
    command = ["cargo", "test", "--offline", "--no-fail-fast", *(["--locked"] if above("Cargo.lock") else [])]
    return Suite("cargo", command, " ".join(command), read_cargo, in_copy="--locked" not in command)


def go_suite() -> Suite | None:
    return Suite("go", ["go", "test", "-v", "./..."], "go test ./...", read_go) if os.path.isfile("go.mod") else None


def make_suite() -> Suite | None:
    rules = "\n".join(text_of(Path(name)) for name in ("GNUmakefile", "makefile", "Makefile"))
    for target in ("test", "tests", "check"):
        if re.search(rf"^(?:[\w.-]+ +)*{target}(?: +[\w.-]+)* *:(?!:?=)", rules, re.MULTILINE):
            return Suite("make", ["make", target], f"make {target}", read_unknown, in_copy=True)
    return None


def above(name: str) -> Path | None:
    """The nearest such file, here or in the workspace that this project is part of."""
    return next((folder / name for folder in (Path.cwd(), *Path.cwd().parents) if os.path.exists(folder / name)), None)
