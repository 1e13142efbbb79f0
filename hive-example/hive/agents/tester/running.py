"""Run a suite as its owner would, but offline, for a limited time, and with its caches outside the project."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from suites import Suite, above

DEFAULT_SECONDS = 60
GRACE = 5
LARGEST_COPY = 500_000_000
LONGEST_OUTPUT = 20_000_000
# The folders whose tests are running above us. A project's tests may run this very demo.
UNDER_TEST = "DEMO_FOLDERS_UNDER_TEST"
# What the harness gave this agent, and what `make demo` gave the harness.
NOT_FOR_TESTS = ("HIVE_", "AGENT_", "GIT_AUTHOR_", "GIT_COMMITTER_", "MAKEFLAGS", "MAKELEVEL", "MFLAGS")
OFFLINE = {
    "CARGO_NET_OFFLINE": "true",
    "COREPACK_ENABLE_NETWORK": "0",
    "GOPROXY": "off",
    "GOTOOLCHAIN": "local",
    "PIP_NO_INDEX": "1",
    "RUSTUP_AUTO_INSTALL": "0",
    "UV_OFFLINE": "1",
    "npm_config_offline": "true",
    "npm_config_update_notifier": "false",
}


class Run(NamedTuple):
    status: int | None
    """None if the time ran out."""
    output: str
    seconds: float


def time_allowed() -> float:
    """Seconds, for all suites together."""
    given = os.environ.get("DEMO_TEST_SECONDS", "")
    return float(given) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", given) else DEFAULT_SECONDS


def is_under_test() -> bool:
    return f"\n{os.getcwd()}\n" in os.environ.get(UNDER_TEST, "")


def run(suite: Suite, paths: list[Path], scratch: Path, seconds: float) -> Run:
    folder = copy_project(paths, scratch / suite.tool / Path.cwd().name) if suite.in_copy else Path.cwd()
    log, started = scratch / f"{suite.tool}.log", time.monotonic()
    # Into a file: a pipe would stay open for as long as any child of the tests lived.
    with log.open("wb") as output:
        process = subprocess.Popen(
            suite.command,
            cwd=folder,
            env=environment(suite, folder, scratch),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while process.poll() is None and time.monotonic() - started < seconds:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
            if log.stat().st_size > LONGEST_OUTPUT:
                raise OSError(f"the tests were stopped, as they printed over {LONGEST_OUTPUT // 1_000_000} MB")
        status, took = process.returncode, time.monotonic() - started
    finally:
        stop(process)
    return Run(status, re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", log.read_text("utf-8", "replace")), took)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Ctrl-C first, at which pytest tidies up and says how far it got. The harness ends whatever left the group."""
    for number in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(GRACE)


def environment(suite: Suite, folder: Path, scratch: Path) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_FOR_TESTS)}
    agents_bin = os.path.join(os.environ["HIVE_HOME"], "run", "bin")
    path = [entry for entry in os.get_exec_path() if entry != agents_bin]
    if suite.tool in ("pytest", "unittest"):
        path.insert(0, os.path.dirname(suite.command[0]))
        if os.path.isdir("src") and not os.path.exists("src/__init__.py"):  # In place of installing the project.
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.abspath("src"), env.get("PYTHONPATH")]))
    caches = {
        name: str(scratch / name) for name in ("CARGO_TARGET_DIR", "COVERAGE_FILE", "HYPOTHESIS_STORAGE_DIRECTORY")
    }
    return {
        **env,
        **OFFLINE,
        **caches,
        "PATH": os.pathsep.join(path),
        "PWD": str(folder),
        "CI": "1",  # Or some tools watch for changes for ever.
        "COLUMNS": "200",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        UNDER_TEST: f"{env.get(UNDER_TEST, '')}\n{os.getcwd()}\n{folder.resolve()}\n",
    }


def copy_project(paths: list[Path], copy: Path) -> Path:
    if sum(path.lstat().st_size for path in paths) > LARGEST_COPY:
        raise OSError(
            f"the tests would build in the project, and at over {LARGEST_COPY // 1_000_000} MB it is not copied"
        )
    copy.mkdir(parents=True)
    for path in paths:
        if path.is_file() or path.is_symlink():
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy / path, follow_symlinks=False)
    installed = {
        path.parent: path.absolute().with_name("node_modules") for path in paths if path.name == "package.json"
    }
    for folder, modules in (installed | {Path(): above("node_modules")}).items():
        if modules and modules.is_dir():
            link_packages(modules, copy / folder / "node_modules")
    return copy


def link_packages(modules: Path, target: Path) -> None:
    """One by one, as tools keep their caches in hidden folders beside them."""
    target.mkdir()
    for package in modules.iterdir():
        if package.name == ".bin" or not package.name.startswith("."):
            (target / package.name).symlink_to(package)
