"""What an element from git or a project may set only once the user has seen it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import orjson

from hive_harness.base.errors import HiveError
from hive_harness.base.text import printable
from hive_harness.providers import load_provider
from hive_harness.store.settings import PER_AGENT, Settings

Confirm = Callable[[str, Sequence[str]], bool]
"""Is given what an element is, and a line for each thing that it would do."""

# A key that is not here needs consent, so a new one is safe before anybody thinks of it.
_HARMLESS = {"name", "role", "model", "skills", "template", "paused", "archived"}
_GUARDS = {"worktree", "sandbox", "budget"}


class UnconfirmedError(HiveError):
    def __init__(self, what: str, risks: Sequence[str]) -> None:
        super().__init__(
            f"nothing is changed without your consent, so read this and pass --yes: {what} {'; '.join(risks)}"
        )
        self.what, self.risks = what, risks


def require_consent(what: str, risks: Sequence[str], confirm: Confirm | None) -> None:
    if risks and not (confirm and confirm(what, risks)):
        raise UnconfirmedError(what, risks)


def risks_of(changes: Mapping[str, Any], current: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    """A line for each change of an agent's keys that runs something or lifts a limit. None removes a key."""
    for key, value in changes.items():
        if key in _GUARDS:
            is_safe = (
                value is True or (not current.get(key) and key != "sandbox") or (value is None and not current[key])
            )
        elif key in PER_AGENT:
            hives = getattr(settings, key)
            is_safe = _is_no_more(hives if value is None else value, current.get(key, hives), key)
        elif key == "provider":
            is_safe = value is None or load_provider(str(value).strip().lower()).traits.gated
        else:
            is_safe = key in _HARMLESS or value is None
        if not is_safe:
            yield f"removes `{key}`" if value is None else f"sets `{key}` to {printable(orjson.dumps(value).decode())}"


def _is_no_more(value: object, limit: object, key: str) -> bool:
    if isinstance(value, int | float) and isinstance(limit, int | float):
        is_unlimited = key == "turn_timeout" and limit == 0
        return value == limit or key == "retry_delay" or (value > 0 and (value < limit or is_unlimited))
    return value == limit
