"""Why a call would change what is the user's, in words that tell the agent what to do instead."""

from typing import NamedTuple

from hive_harness.permissions.invocations import UNKNOWN
from hive_harness.runtime.gate.ownership import is_integration_branch
from hive_harness.store.layout import MAIN


class Objection(NamedTuple):
    rule: str
    why: str
    liftable: bool = True
    """By an allow in the agent's identity.md."""


_ASK = "ask with `hive send human`"

INTEGRATION = Objection(
    "integration branches",
    f"only `hive merge` moves {MAIN} or a goal's branch; commit on your own branch, and get that merged",
    liftable=False,
)
UNNAMED_BRANCH = Objection(
    "integration branches",
    f"it could move or check out any branch, even {MAIN}; name your own branch, and put `--` before files",
    liftable=False,
)
CARRIED_BRANCHES = Objection(
    "integration branches", "it would also move other branches; add --no-update-refs", liftable=False
)
UNCLEAR = Objection("integration branches", "it is not clear which git command runs; write it out", liftable=False)
BRANCHES = Objection(
    "branches", "all worktrees share the branches, and they are the user's; commit on the one that is checked out"
)
SWITCH = Objection(
    "branches", "stay on the branch that is checked out; read another with `git show BRANCH:FILE` or `git diff BRANCH`"
)
REWRITE = Objection(
    "branches",
    "it could drop the user's commits; add a commit or use `git revert`, and unstage with `git restore --staged`",
)
OTHER_REFS = Objection("shared refs", f"all worktrees share tags, notes and other refs; name the commit, or {_ASK}")
STASH = Objection(
    "stash", "all worktrees share the user's stash; commit instead, and read an old file with `git show HEAD:FILE`"
)
SETTINGS = Objection(
    "git settings", f"git's settings and hooks are the user's; use `git -c NAME=VALUE` for one command, or {_ASK}"
)
WORKTREES = Objection(
    "worktrees", "the worktrees are the hive's and the user's; for a copy, use `git clone` or `git archive`"
)
OBJECTS = Objection("git objects", "it can delete what lost work is recovered from; leave that upkeep to the user")
GIT_FOLDER = Objection("git folder", "that is git's own data, which the user shares; use git commands on your branch")
WHOLE_CHECKOUT = Objection(
    "git folder",
    "it would delete a checkout's `.git`; name what to delete, as in `find . -name '*.pyc' -delete`",
)
OTHER_CHECKOUT = Objection("other checkouts", "that is not known to be your checkout; run it in your own folder")
DISCARD = Objection(
    "uncommitted work",
    f"outside a worktree of your own, it could discard the user's work; undo your own edits file by file, or {_ASK}",
)
PYTHON_ENVIRONMENT = Objection(
    "environments",
    "it would point the user's environment at your files; make one in your worktree with `python3 -m venv .venv`, "
    "and install with `.venv/bin/pip`, or with VIRTUAL_ENV=.venv for another tool",
)
OTHER_ENVIRONMENT = Objection(
    "environments",
    "it would point what the user has installed at your files; run the project from your worktree, "
    "and if node_modules is a link, remove the link before you install",
)


def protecting(branch: str | None) -> Objection | None:
    """The objection that no allow lifts, if this is an integration branch or may be one."""
    if branch and UNKNOWN in branch:
        return UNNAMED_BRANCH
    return INTEGRATION if branch and is_integration_branch(branch) else None
