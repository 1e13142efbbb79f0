"""Find agents, skills and teams in any source, install them and keep them up to date. Needs no hive."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hive_harness.library.agents import AgentMaker, Made, Team
    from hive_harness.library.elements import Element
    from hive_harness.library.index import Hit, NotFoundError, SearchResult, UnifiedIndex
    from hive_harness.library.installer import ElementInstaller, UnconfirmedError
    from hive_harness.library.scanning import scan_folder
    from hive_harness.library.sources import Places, Source, SourcePriorityConfig

__all__ = ["AgentMaker", "Element", "ElementInstaller", "Hit", "Made", "NotFoundError", "Places"]
__all__ += ["SearchResult", "Source", "SourcePriorityConfig", "Team", "UnconfirmedError", "UnifiedIndex", "scan_folder"]
_MODULES = ("elements", "scanning", "sources", "index", "installer", "agents")


def __getattr__(name: str) -> object:
    # Imported on first use, so that a search, or a prompt's list of skills, does not pay for installing.
    for module in _MODULES if name in __all__ else ():
        if found := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
