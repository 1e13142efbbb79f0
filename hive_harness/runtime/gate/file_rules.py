"""Writes that go around git: into its folders and settings, and deletions that sweep a checkout."""

import fnmatch
import itertools
import os
from collections.abc import Iterator, Sequence

from hive_harness.permissions.git.command import HEADS, is_git
from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.letter_case import lies_in
from hive_harness.permissions.steps import Access, PathUse, Step
from hive_harness.runtime.gate import objections
from hive_harness.runtime.gate.objections import Objection, protecting
from hive_harness.runtime.gate.ownership import Ownership

_TIES_TO_THE_REPOSITORY = ("HEAD", "commondir", "gitdir", "config.worktree")
_HOLD_BRANCHES = (".", "packed-refs", "refs", "refs/heads", "reftable")
_NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename")


def against_paths(whose: Ownership, step: Step) -> Iterator[Objection]:
    for use in step.paths:
        if use.access in (Access.READ, Access.UNKNOWN) or _is_only_nominal(use, step):
            continue
        if use.access is not Access.REMOVE:
            yield from against_write(whose, use.real)
            continue
        # Removing a link leaves what it leads to.
        is_link = os.path.islink(use.named) and not use.typed.endswith(("/", "/."))
        folder, name = os.path.split(use.named)
        path = os.path.join(os.path.realpath(folder), name) if is_link else use.real
        yield from against_write(whose, path)
        yield from _against_removal(whose, path, of_all=step.words[0] == "rm" and bool({"*", "./*"} & {*step.words}))


def _is_only_nominal(use: PathUse, step: Step) -> bool:
    """The folder that git runs in, or a path that starts from a folder that the analysis could not enter."""
    if not step.invocations:
        return False
    first = step.invocations[0]
    return (use.is_folder and is_git(first.program)) or bool(first.detour and not os.path.isabs(use.typed))


def against_write(whose: Ownership, path: str) -> Iterator[Objection]:
    if lies_in(path, whose.project.common_dir):
        if not _is_own_git_data(whose, path):
            yield protecting(_branch_in(path, whose.project.common_dir)) or objections.GIT_FOLDER
    elif any(lies_in(path, f"{checkout.work_tree}/.git") for checkout in (whose.own, whose.project)):
        yield objections.GIT_FOLDER
    elif any(lies_in(path, place) for place in whose.git_settings):
        yield objections.SETTINGS


def _is_own_git_data(whose: Ownership, path: str) -> bool:
    """Such as the lock of its own index, or its submodules."""
    folder = f"{whose.own.git_dir}/"
    return whose.has_worktree and path.startswith(folder) and path[len(folder) :] not in _TIES_TO_THE_REPOSITORY


def _branch_in(path: str, common_dir: str) -> str | None:
    """The branch that a file of git's holds. UNKNOWN for one that holds many."""
    name = os.path.relpath(path, common_dir)
    if name in _HOLD_BRANCHES or (name.startswith(HEADS) and os.path.isdir(path)):
        return UNKNOWN
    return name.removeprefix(HEADS) if name.startswith(HEADS) else None


def _against_removal(whose: Ownership, path: str, *, of_all: bool = False) -> Iterator[Objection]:
    """`of_all` says that all that is beside it goes too."""
    users = whose.project.work_tree
    if lies_in(whose.own.work_tree, path) or lies_in(users, path):
        yield objections.WHOLE_CHECKOUT
    elif whose.is_users(path) and not _is_own_git_data(whose, path):
        yield objections.OTHER_CHECKOUT
    elif of_all and os.path.dirname(path) == users:
        yield objections.DISCARD


def against_find(whose: Ownership, invocation: Invocation) -> Iterator[Objection]:
    """A `find` that deletes by name is like `rm`. One that deletes whatever it meets is like `git clean`."""
    arguments = list(itertools.dropwhile(("-H", "-L", "-P").__contains__, invocation.words[1:]))
    programs = [os.path.basename(word) for action, word in itertools.pairwise(arguments) if action.startswith("-exec")]
    if "-delete" not in arguments and "rm" not in programs:
        return
    wanted, spared = _name_patterns(arguments)
    is_selective = "-empty" in arguments or (wanted and not _match_git(wanted))
    starts = list(itertools.takewhile(lambda word: not word.startswith(("-", "(", "!")), arguments))
    for start in map(invocation.path, starts or ["."]):
        if whose.is_users(start):
            yield objections.OTHER_CHECKOUT
        elif is_selective or start == UNKNOWN:
            continue
        elif not whose.may_discard_in(start):
            yield objections.DISCARD
        elif not _match_git(spared):
            yield from _against_removal(whose, start)


def _name_patterns(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those that choose files, and those that leave files out."""
    wanted: list[str] = []
    spared: list[str] = []
    words = ["", *arguments, ""]
    for before, test, pattern, after in zip(words, words[1:], words[2:], words[3:], strict=False):
        if test in (*_NAME_TESTS, "-regex", "-iregex"):
            glob = pattern if test in _NAME_TESTS else pattern.replace(".*", "*")
            (spared if before in ("!", "-not") or after == "-prune" else wanted).append(glob)
    return wanted, spared


def _match_git(patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns for name in (".git", "./.git"))
