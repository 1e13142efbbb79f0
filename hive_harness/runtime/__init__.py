"""The processes that run agents: the supervisor, the runners, and what an agent reaches through its runner."""

import gc
import sys

# Run as one of those processes, we are about to import a lot and make no garbage. This file is the first to run.
if any(word.startswith(f"{__name__}.") for word in sys.orig_argv[:4]):
    gc.set_threshold(50_000)


def end_start_up() -> None:
    """Collect garbage as usual from now on, but never search what is loaded, which would also slow the exit."""
    gc.freeze()
    gc.set_threshold(700)
