"""Run a team of local agents out of one folder of plain files."""

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    # An ImportError for a program that catches it, and one line with no traceback for a person.
    _refusal = ImportError("hive-harness does not run on Windows itself; install it inside WSL (`wsl --install`)")
    _show = sys.excepthook
    sys.excepthook = lambda *error: print(_refusal, file=sys.stderr) if error[1] is _refusal else _show(*error)
    raise _refusal

from hive_harness.base.errors import HiveError
from hive_harness.base.version import __version__

if TYPE_CHECKING:
    from hive_harness.hive import Hive

__all__ = ["Hive", "HiveError", "__version__"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `hive --help` and the stand-alone modules do not pay for the whole hive.
    if name == "Hive":
        from hive_harness.hive import Hive

        return Hive
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
