"""The skills that an agent's prompt lists."""

from collections.abc import Mapping
from pathlib import Path

from hive_harness.agents.definition import Agent
from hive_harness.base.errors import FileError
from hive_harness.library.elements import LIBRARY, SKILL, Element
from hive_harness.library.scanning import scan_folder
from hive_harness.store.layout import Layout, identity_of

MOST_BY_DEFAULT = 100


def available_skills(cwd: Path, layout: Layout) -> Mapping[str, Element]:
    """By lower-cased name. The hive's copy counts first, as it is the one that every policy lets an agent read."""
    layout.make_run()
    found: dict[str, Element] = {}
    for folder in (layout.root / LIBRARY, cwd / ".hive" / LIBRARY, cwd / ".claude" / "skills"):
        bound = "/" if folder == layout.root / LIBRARY else str(cwd)
        # A prompt is no place for warnings; `hive library search` gives them.
        for element in scan_folder(folder, lambda _: None, cache=layout.run / LIBRARY, links_within=bound):
            if element.type == SKILL:
                found.setdefault(element.name.lower(), element)
    return found


def skills_of(agent: Agent, layout: Layout) -> list[Element]:
    """Raises FileError if the agent names one that is not there."""
    if agent.skills == ():
        return []
    found = available_skills(agent.cwd, layout)
    if agent.skills is None:
        return list(found.values())[:MOST_BY_DEFAULT]
    if missing := [name for name in agent.skills if name.lower() not in found]:
        path, fix = layout.path(identity_of(agent.id)), "run `hive library install`, or take it out of `skills`"
        raise FileError(path, f"the skill {missing[0]!r:.80} is not installed", fix=fix)
    return [found[name.lower()] for name in agent.skills]
