"""Forges hold a repository's issues and pull requests. Each enters through an entry point, the built-in ones too."""

from importlib.metadata import entry_points

from hive_harness.forges.protocol import (
    CiResult,
    Comment,
    Forge,
    ForgeError,
    Issue,
    Labelling,
    NotFoundError,
    Pull,
    Review,
    UnavailableError,
)

__all__ = ["CiResult", "Comment", "Forge", "ForgeError", "Issue", "Labelling", "NotFoundError", "Pull", "Review"]
__all__ += ["UnavailableError", "forge_names", "load_forge"]

ENTRY_POINT_GROUP = "hive_harness.forges"


def forge_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def load_forge(name: str) -> type[Forge]:
    """The forge of that name. Raises ForgeError, which lists the known ones."""
    if name not in (known := entry_points(group=ENTRY_POINT_GROUP)).names:
        raise ForgeError(f"there is no forge named {name!r:.40}", fix=f"choose one of {', '.join(forge_names())}")
    try:
        forge: type[Forge] = known[name].load()
    except Exception as error:
        text = f"the forge {name!r} does not load: {type(error).__name__}: {error}"
        raise ForgeError(text, fix="fix its package, or install it again") from error
    return forge
