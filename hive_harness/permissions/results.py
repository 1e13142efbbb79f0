"""Verdicts and grants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypedDict, cast

from hive_harness.base.errors import HiveError
from hive_harness.base.text import printable

State = Literal["allow", "ask", "deny"]
STRICTNESS: dict[str, int] = {"allow": 0, "ask": 1, "deny": 2}

BUILTIN = "builtin"
SESSION = "session"


class Grant(NamedTuple):
    """An approval that lasts: it allows what would otherwise be asked."""

    surface: str
    pattern: str
    exact: bool = False
    """The pattern is plain text, so that approving `rm *.pyc` does not approve `rm -r src x.pyc`."""

    @classmethod
    def of(cls, value: object) -> "Grant":
        """A grant from `[surface, pattern]` or `[surface, pattern, exact]`, or from an object with those keys."""
        match value:
            case [str(surface), str(pattern)]:
                return cls(surface, pattern)
            case [str(surface), str(pattern), bool(exact)]:
                return cls(surface, pattern, exact)
            case {"surface": surface, "pattern": pattern, **rest} if rest.get("action", "allow") == "allow":
                return cls.of([surface, pattern, rest.get("exact", False)])
        raise HiveError(f"{value!r:.80} is not a grant", fix="give [surface, pattern] or [surface, pattern, exact]")


class PermissionResultJson(TypedDict):
    state: State
    rule: str | None
    origin: str
    surface: str
    subject: str
    file: str | None
    line: int | None
    reason: str
    grants: list[list[str | bool]]


@dataclass(frozen=True)
class PermissionResult:
    state: State
    reason: str
    """One line, fit for the agent and for the operator."""
    origin: str = BUILTIN
    """The layer that decided (`global`, `project`, `agent`, `project-agent`), or `session`, `builtin` or `hive`."""
    rule: str | None = None
    """The pattern that decided."""
    surface: str = ""
    subject: str = ""
    """The part of the call that decided: one command, path or name."""
    file: str | None = None
    line: int | None = None
    grants: tuple[tuple[str, str, bool], ...] = ()
    """For an ask: what would allow this call from now on; none if no grant can. Plain tuples, which orjson takes."""

    def to_dict(self) -> PermissionResultJson:
        values = {key: getattr(self, key) for key in PermissionResultJson.__annotations__}
        values |= {"file": self.file and printable(self.file), "grants": [list(grant) for grant in self.grants]}
        return cast(PermissionResultJson, values)


def strictest(results: Sequence[PermissionResult]) -> PermissionResult:
    """The first of the strictest. An ask carries the grants of all the asks; an allow names a grant that it needed."""
    chosen = max(results, key=lambda result: (STRICTNESS[result.state], result.origin == SESSION))
    asks = [result for result in results if result.state == "ask"]
    if chosen.state != "ask" or len(asks) == 1:
        return chosen
    grants = dict.fromkeys(grant for ask in asks for grant in ask.grants)
    return replace(chosen, grants=tuple(grants) if all(ask.grants for ask in asks) else ())
