"""Lend the terminal to another program."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable

from textual.app import App

from hive_harness.base.errors import HiveError
from hive_harness.tui.background import attempt

_TAKE_A_LINE = {"vi", "vim", "nvim", "nano", "pico", "emacs", "emacsclient", "micro", "kak", "joe", "mg"}


def lend(app: App[None], work: Callable[[], object]) -> HiveError | None:
    """Blocks the thread that draws, as nothing may be drawn meanwhile; `take_over` also needs the main thread."""

    def suspended() -> object:
        # Ctrl-C is the other program's. A handler, as its child would inherit SIG_IGN.
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with app.suspend():
                return attempt(work)  # Textual takes the terminal back only if nothing is raised.
        finally:
            signal.signal(signal.SIGINT, before)

    return outcome if isinstance(outcome := attempt(suspended), HiveError) else None


def edit(path: str, line: int) -> None:
    editor = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip() or "vi"
    place = [f"+{line}"] if line and os.path.basename(editor.split()[0]) in _TAKE_A_LINE else []
    # By the shell, as git does: the variable may hold options.
    status = subprocess.run(f"{editor} {shlex.join([*place, path])}", shell=True).returncode
    if status == 127:
        raise HiveError(f"the editor `{editor}` was not found", fix="set $EDITOR")
    if status:
        raise HiveError(f"the editor `{editor}` exited with status {status}")
