"""The keys of a table `[projects.NAME]` that are about its forge. Reading them needs none of the forge's code."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from hive_harness.base.errors import HiveError, hint
from hive_harness.base.text import normal_key, one_line
from hive_harness.store.layout import SETTINGS

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_GITHUB_VARIABLES = ["GH_TOKEN", "GITHUB_TOKEN"]
_ENTERPRISE_VARIABLES = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]


class ForgeSettings(NamedTuple):
    forge: str = ""
    forge_url: str = ""
    token: str = ""  # The name of its variable.
    label: str = ""
    pull_requests: bool = False
    poll_interval: float = 60
    trusted: tuple[str, ...] = ()  # In lower case.


MEANINGS = {
    "forge": "github or gitea. By default, that of the remote `origin`.",
    "forge_url": "The address of the forge, or of the repository on it. By default, from the remote `origin`.",
    "token": "The variable with the forge's token, as ${NAME}.",
    "label": "Each open issue with this label becomes a goal, once.",
    "pull_requests": "Open a pull request for each ready goal.",
    "poll_interval": "Seconds between looks at the forge.",
    "trusted": "Accounts whose text counts, beside those with write access.",
}


def tables_in(projects: object) -> dict[str, dict[str, Any]]:
    """The projects by name, with their keys as the code spells them."""
    tables = projects.items() if isinstance(projects, Mapping) else ()
    return {
        name: {normal_key(key): value for key, value in table.items()}
        for name, table in tables
        if isinstance(table, Mapping)
    }


def names_forge(table: Mapping[str, Any]) -> bool:
    return any(key in MEANINGS or _typo(key) for key in table)


def _typo(key: str) -> str:
    return "" if key in MEANINGS else hint(key, MEANINGS, cutoff=0.8)


def read(name: str, table: Mapping[str, Any]) -> ForgeSettings:
    """Raises HiveError."""
    try:
        if wrong := next(filter(_typo, table), None):
            raise HiveError(f"`{one_line(wrong, 60)}` is not a known key", fix=_typo(wrong))
        return ForgeSettings(**{key: _value(key, table[key]) for key in MEANINGS.keys() & table.keys()})
    except HiveError as error:
        raise HiveError(f"in [projects.{name}] of {SETTINGS}, {error.text}", fix=error.fix) from None


def _value(key: str, value: object) -> Any:
    match key, value:
        case "pull_requests", bool():
            return value
        case "pull_requests", _:
            raise HiveError("`pull_requests` must be true or false", fix="write it without quotes")
        case "poll_interval", int() | float() as seconds if not isinstance(seconds, bool) and 0 < seconds < 1e6:
            return seconds
        case "poll_interval", _:
            raise HiveError("`poll_interval` must be a number of seconds, above 0", fix="write one such as 60")
        case "trusted", _:
            return _accounts(value.replace(",", " ").split() if isinstance(value, str) else value)
        case "token", str() as text if found := _VARIABLE.fullmatch(text.strip()):
            return found[1]
        case "token", _:
            raise HiveError("`token` must name a variable", fix='export the token, and write token = "${ITS_NAME}"')
        case _, str() as text:
            return text.strip().lower() if key == "forge" else text.strip()
    raise HiveError(f"`{key}` must be text", fix="put it in quotes")


def _accounts(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(one, str) for one in value):
        raise HiveError("`trusted` must be a list of accounts", fix='write one such as ["ada", "renovate[bot]"]')
    return tuple(one.strip().removeprefix("@").lower() for one in value)


def usual_variables(forge: str, *, is_own_server: bool = True) -> list[str]:
    """Where a forge's token is looked for. With no name, those of both built-in forges."""
    github = [*(_ENTERPRISE_VARIABLES if is_own_server else []), *_GITHUB_VARIABLES]
    return {"github": github, "": [*github, "GITEA_TOKEN"]}.get(forge) or [f"{normal_key(forge).upper()}_TOKEN"]


def token_variables(projects: object, *, has_linked_goals: bool) -> set[str]:
    """The variables that the harness may take a token from. None while no forge is used, as in the first release."""
    names = set(usual_variables("") if has_linked_goals else ())
    for table in filter(names_forge, tables_in(projects).values()):
        # From the raw table: a mistake in another key must not hand the token to agents.
        named = re.findall(r"\$\{?(\w+)", str(table.get("token", "")))
        names.update(named, usual_variables(str(table.get("forge", "")).strip().lower()))
    return names


def tokens(projects: object) -> Iterator[str]:
    """To keep out of git: the variables' values, and a token that was pasted into the file itself."""
    yield from (os.environ.get(name, "") for name in token_variables(projects, has_linked_goals=False))
    for table in tables_in(projects).values():
        with contextlib.suppress(KeyError):
            if "$" not in (text := str(table["token"])):
                yield text
