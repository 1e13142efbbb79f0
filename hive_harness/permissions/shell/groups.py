"""Kinds of commands that no pattern can describe. A policy names them as groups."""

import os
import re
from collections.abc import Callable, Iterator

from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.places import Places
from hive_harness.permissions.shell.http import is_github_get, is_loopback_request
from hive_harness.permissions.steps import (
    GITHUB_GET,
    HELP,
    LOOPBACK,
    OWN_PROCESS,
    OWN_PROGRAM,
    PROJECT_INSTALL,
    VARIANT,
    Step,
)

_OWN_JOB = re.compile(rf"%[0-9%+-]?|{UNKNOWN}\$(?:!|\{{!\}})")
_SIGNAL = re.compile(r"-(?:[0-9]+|[A-Z][A-Z0-9]+)")
_PUBLISHES = re.compile(r"(?i)(?!-)[\w:.-]*(?:deploy|publish|release)")
_REACHES_OUT = re.compile(r"gh|git|docker|curl|wget|ssh|aws|gcloud|kubectl|terraform|cargo|go|npm|pnpm|yarn|uv|poetry")
_PIP_INSTALL = re.compile(r"(?:pip[\d.]*|python[\d.]* -m pip|uv pip) install (.*)")
_QUIET = re.compile(r"-q+|--(?:quiet|no-deps|no-cache-dir|no-build-isolation|no-input|disable-pip-version-check)")
_LISTED = re.compile(r"(?:(?:-e|--editable) \.(?:\[[\w,-]+\])? |-r (?:\w[\w-]*/)*[\w-]*requirements[\w/-]*\.txt )+")
_MARKS_OF_VENV = ("pyvenv.cfg", "conda-meta")
_COMPOSE = "-f= -p= --file= --project-name= --profile= --project-directory="
_WORKSPACE_OPTIONS = {
    # They choose the project or the amount of output, and leave the command what it is. `=` marks a value.
    "git": "-C= -P --no-pager --no-optional-locks",
    "gh": "-R= --repo=",
    "go": "-C=",
    "cargo": "-q --quiet --locked --offline --frozen",
    "npm": "-s -w= --silent --prefix= --workspace= --workspaces",
    "pnpm": "-r -s -w -C= -F= --recursive --silent --workspace-root --parallel --dir= --filter=",
    "npx": "--no --no-install",
    "yarn": "-s --silent --cwd= workspace=",
    "bun": "--cwd= --filter=",
    "uv": "-q --quiet --offline --directory= --project=",
    "poetry": "-q -C= --directory=",
    "mise": "-q -C= --quiet --cd=",
    "docker compose": _COMPOSE,
    "docker-compose": _COMPOSE,
}


def groups_of(step: Step, places: Places, is_allowed: Callable[[str], bool]) -> Iterator[str]:
    """A command is in a group if it is so in every way that it may run. `is_allowed` judges another spelling."""
    if not step.invocations:
        return
    plain = [_by_name(invocation, places) for invocation in step.invocations]
    for group, holds in _TESTS.items():
        if all(map(holds, plain)):
            yield group
    if all(_is_own_program(invocation, places) for invocation in step.invocations):
        yield OWN_PROGRAM
    spellings = [_without_workspace_options(invocation.words) for invocation in plain]
    differs = all(words != one.words for words, one in zip(spellings, step.invocations, strict=True))
    if differs and all(is_allowed(" ".join(words)) for words in spellings):
        yield VARIANT


def _folder_of_program(invocation: Invocation) -> str:
    """UNKNOWN for a program that is found on the PATH."""
    folder = os.path.dirname(invocation.words[0])
    is_known = folder and (os.path.isabs(folder) or not invocation.detour)
    return invocation.path(folder) if is_known else UNKNOWN


def _by_name(invocation: Invocation, places: Places) -> Invocation:
    """`go` for `/usr/local/go/bin/go`."""
    folder = _folder_of_program(invocation)
    if os.path.basename(folder) not in ("bin", "shims"):
        return invocation
    is_installed = places.is_library(folder) or any(os.path.exists(f"{folder}/../{name}") for name in _MARKS_OF_VENV)
    return invocation._replace(words=(invocation.program, *invocation.words[1:])) if is_installed else invocation


def _without_workspace_options(words: tuple[str, ...]) -> tuple[str, ...]:
    start = index = 2 if words[:2] == ("docker", "compose") else 1
    options = _WORKSPACE_OPTIONS.get(" ".join(words[:start]), "").split()
    while index < len(words):
        name, attached, _ = words[index].partition("=")
        if f"{name}=" in options:
            index += 1 if attached else 2
        elif name in options or (words[0] in ("cargo", "rustc") and name.startswith("+")):
            index += 1
        else:
            break
    return words if index >= len(words) else (*words[:start], *words[index:])


def _is_own_program(invocation: Invocation, places: Places) -> bool:
    folder = _folder_of_program(invocation)
    words = (invocation.program, *invocation.words[1:])
    if folder == UNKNOWN or UNKNOWN in invocation.program or any(map(_PUBLISHES.match, words)):
        return False
    if _REACHES_OUT.fullmatch(invocation.program):  # A copy of a known tool is still that tool.
        return False
    return places.is_in_repository(folder) or places.is_temporary(f"{folder}/{invocation.program}")


def _signals_own_job(invocation: Invocation) -> bool:
    program, *arguments = invocation.words
    targets = arguments[1:] if arguments and _SIGNAL.fullmatch(arguments[0]) else arguments
    return program == "kill" and bool(targets) and all(map(_OWN_JOB.fullmatch, targets))


def _asks_for_help(invocation: Invocation) -> bool:
    """A script may take no notice of its arguments, so it must be a program from the PATH."""
    return invocation.words[1:] in (("--version",), ("--help",)) and "/" not in invocation.words[0]


def _installs_the_project(invocation: Invocation) -> bool:
    words = [word for word in (invocation.program, *invocation.words[1:]) if not _QUIET.fullmatch(word)]
    found = _PIP_INSTALL.fullmatch(" ".join(words))
    is_pips_own = os.path.dirname(invocation.words[0]) in ("", ".venv/bin", "venv/bin", "./.venv/bin", "./venv/bin")
    return bool(is_pips_own and found and _LISTED.fullmatch(f"{found[1]} "))


_TESTS = {
    LOOPBACK: is_loopback_request,
    GITHUB_GET: is_github_get,
    OWN_PROCESS: _signals_own_job,
    HELP: _asks_for_help,
    PROJECT_INSTALL: _installs_the_project,
}
