"""Make programs in a worktree use its files, where the user's environment would lead them to the user's checkout."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.work import editable_installs, node_modules

_SEARCH_PATHS = ("PATH", "NODE_PATH")


def environment(env: Mapping[str, str], checkout: Path, tree: Path) -> dict[str, str]:
    """The whole environment of a program that works in `tree`, which need not exist yet."""
    startup = str(editable_installs.STARTUP)
    inherited = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    searched = {name: _tree_first(env[name], checkout, tree) for name in _SEARCH_PATHS if name in env}
    return {
        **env,
        **{name: os.pathsep.join(dict.fromkeys(entries)) for name, entries in searched.items()},
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([startup, *inherited])),
        "HIVE_CHECKOUT": str(checkout),
        # For `sitecustomize`. A project's tests may well clear the variables that start with HIVE_.
        "OWN_TREE_FROM": str(checkout),
        "OWN_TREE_TO": str(tree),
    }


def _tree_first(search_path: str, checkout: Path, tree: Path) -> Iterator[str]:
    """The checkout's folder stays behind the tree's, as it may hold tools that git ignores."""
    checkout, home = Path(os.path.realpath(checkout)), Path(os.path.realpath(tree.parent.parent))
    for entry in search_path.split(os.pathsep):
        folder = Path(os.path.realpath(entry))
        is_hives = any(folder.is_relative_to(home / name) for name in ("run", tree.parent.name))
        is_projects = os.path.isabs(entry) and folder.is_relative_to(checkout) and not is_hives
        if is_projects and not os.path.exists(folder.parent / "pyvenv.cfg") and os.pathsep not in str(tree):
            yield str(tree / folder.relative_to(checkout))
        yield entry


def adapt(checkout: Path, tree: Path, workdir: Path, env: Mapping[str, str]) -> None:
    """Get a tree that is set up ready for a turn or a check. Raises HiveError if it cannot be made to see itself.

    It only reads files and makes links, so it needs no sandbox.
    """
    checkout, tree = checkout.resolve(), tree.resolve()
    try:
        editable_installs.require_movable(checkout, tree, workdir, env)
        node_modules.relink(checkout, tree, env)
    except OSError as error:
        text = f"the worktree cannot be made to use its own packages: {cause_of(error)}"
        raise HiveError(text, fix="have `worktree_setup` install them in the worktree") from None


def check_command(command: str, checkout: Path, tree: Path, workdir: Path, env: Mapping[str, str]) -> str:
    """The check to run in place of one that may undo `environment`. Raises HiveError if it would test the checkout."""
    return editable_installs.guarded(command, checkout.resolve(), tree.resolve(), workdir, env)
