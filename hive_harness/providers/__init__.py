"""Providers drive an agent's program. Each enters through an entry point, the built-in ones too."""

import functools
from typing import TYPE_CHECKING

from hive_harness.providers.protocol import (
    Cause,
    FaultError,
    HasTerminal,
    Host,
    Launch,
    McpServer,
    Outcome,
    Provider,
    Result,
    Steerable,
    Style,
    ToolCall,
    Traits,
    Turn,
    Usage,
    Verdict,
    WatchesContext,
)

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

__all__ = ["FaultError", "HasTerminal", "Host", "Launch", "McpServer", "Outcome", "Provider", "Result"]
__all__ += ["Style", "ToolCall", "Traits", "Turn", "Usage", "Verdict", "load_provider", "provider_names"]
__all__ += ["Cause", "Steerable", "WatchesContext"]

ENTRY_POINT_GROUP = "hive_harness.providers"
_MEMBERS = ("traits", "check", "run", "interrupt", "close")


@functools.cache
def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def provider_names() -> list[str]:
    return sorted(_entry_points().names)


@functools.cache
def load_provider(name: str) -> type[Provider]:
    """The provider of that name. Raises FaultError, which lists the known ones."""
    if name not in _entry_points().names:
        raise FaultError(f"there is no provider named {name!r}", f"choose one of {', '.join(provider_names())}")
    try:
        provider: type[Provider] = _entry_points()[name].load()
    except Exception as error:
        text = f"the provider {name!r} does not load: {type(error).__name__}: {error}"
        raise FaultError(text, "fix its package, or install it again") from error
    if missing := [member for member in _MEMBERS if not hasattr(provider, member)]:
        raise FaultError(f"the provider {name!r} has no `{missing[0]}`", f"add it to {_entry_points()[name].value}")
    return provider
