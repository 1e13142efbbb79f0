"""From an element, as its author wrote it, to the keys and instructions of an `identity.md`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from hive_harness.agents.definition import KEYS, require_id
from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.text import one_line, printable
from hive_harness.library.elements import TEMPLATE, Element, Warn
from hive_harness.library.lenient_yaml import Definition, names_in, normal_keys, read_definition
from hive_harness.library.rules import PolicyBelow, as_layer, combined, permission_from_tools
from hive_harness.providers import FaultError, load_provider, provider_names
from hive_harness.store.settings import PER_AGENT, Settings

# What Claude Code would run or allow by these is not taken over.
_NOT_TAKEN = ("hooks", "mcpServers", "permissionMode")
_MOST_MEMBERS = 50
# A key that is not here needs consent, so a new one is safe before anybody thinks of it.
_HARMLESS = {"name", "role", "model", "skills", "template", "paused", "archived", "session"}
_SAFEGUARDS = {"worktree", "sandbox", "budget"}


def definition_of(element: Element) -> Definition:
    if not (definition := read_definition(element.path)):
        raise FileError(element.path, "the file has no front matter")
    return definition


class TeamDefinition(NamedTuple):
    lead: str
    members: dict[str, dict[str, Any]]
    """For each id: `template`, and the keys that override it."""
    instructions: str
    """The team's text, which every member gets below its own instructions."""
    reviewer: str | None = None
    """The member whom the harness asks for a goal's review."""


def team_of(team: Element) -> TeamDefinition:
    fields, body = definition_of(team)
    try:
        members = _members(fields.get("members"))
    except HiveError as error:
        raise FileError(team.path, error.text, fix=error.fix) from None
    if (lead := lowered(fields.get("lead") or next(iter(members)))) not in members:
        raise FileError(team.path, f"`lead` is {lead!r:.80}, which is not one of {', '.join(members)}")
    if (reviewer := lowered(fields.get("reviewer"))) and (reviewer not in members or reviewer == lead):
        others = ", ".join(name for name in members if name != lead) or "it has none"
        raise FileError(
            team.path, f"`reviewer` is {reviewer!r:.80}, and must be a member other than the lead: {others}"
        )
    return TeamDefinition(lead, members, body.strip(), reviewer or None)


def _members(written: Any) -> dict[str, dict[str, Any]]:
    if isinstance(written, str):
        written = names_in(written)
    if isinstance(written, list):
        entries = [normal_keys(entry) if isinstance(entry, dict) else {"template": entry} for entry in written]
        pairs = [(entry.pop("id", None) or entry.get("template"), entry) for entry in entries]
    else:
        pairs = list(written.items()) if isinstance(written, dict) else []
    if not 0 < len(pairs) <= _MOST_MEMBERS:
        raise HiveError(f"`members` must give 1 to {_MOST_MEMBERS} agents, each as `ID: TEMPLATE`")
    members: dict[str, dict[str, Any]] = {}
    for name, entry in pairs:
        require_id(agent_id := lowered(name))
        if agent_id in members:
            raise HiveError(f"`members` has {agent_id} twice", fix="give each an `id` of its own")
        keys = normal_keys(entry) if isinstance(entry, dict) else {"template": entry}
        members[agent_id] = keys | {"template": str(keys.get("template") or agent_id)}
    return members


@dataclass
class AgentTemplate:
    """A template, with what its team adds for this member."""

    template: Element
    team: Element | None
    fields: dict[str, Any]
    instructions: str
    untrusted: set[str]
    """The keys that an untrusted element decides."""

    @classmethod
    def of(cls, agent_id: str, template: Element, team: Element | None) -> "AgentTemplate":
        fields, body = definition_of(template)
        # An element's name is not the agent's: two agents with one display name could not be told apart in mail.
        fields = {key: value for key, value in fields.items() if key != "name"}
        fields.setdefault("template", template.type == TEMPLATE)
        untrusted = set() if template.trusted else set(KEYS)
        if team:
            definition = team_of(team)
            own = {key: value for key, value in definition.members.get(agent_id, {}).items() if key != "template"}
            if "provider" in own:
                fields = _for_provider(fields, lowered(own["provider"]))
            fields |= own
            untrusted = untrusted - own.keys() if team.trusted else set(KEYS) - (fields.keys() - own.keys() - untrusted)
            body = f"{body.strip()}\n\n{definition.instructions}"
        return cls(template, team, fields, body.strip() + "\n", untrusted)

    def keys(
        self, chosen_provider: str, default_provider: str, below: PolicyBelow, warn: Warn, *, has_own_model: bool
    ) -> dict[str, Any]:
        """`chosen_provider` is the user's, if any. One who has chosen a model too need not hear of the template's."""
        fields = _for_provider(self.fields, chosen_provider) if chosen_provider else self.fields
        keys = {key: value for key, value in fields.items() if key in KEYS and value not in (None, "")}
        keys.pop("member_of", None)
        keys.setdefault("role", _first_sentences(self.template.description))
        if "skills" in keys:
            keys["skills"] = names_in(keys["skills"])
        if lowered(fields.get("isolation")) == "worktree":
            keys.setdefault("worktree", True)
        provider = chosen_provider or _own_provider(fields) or default_provider
        keys["model"] = _model_for(provider, str(keys.get("model", "")).strip(), None if has_own_model else warn)
        as_layer(written := keys.get("permission", {}))
        by_shell = load_provider(provider).traits.reads_by_shell
        permission = combined(written, permission_from_tools(fields, below, warn, reads_by_shell=by_shell))
        keys["permission"] = below.beside_single_verdicts(permission)
        if ignored := [name for name in _NOT_TAKEN if fields.get(name.lower()) not in (None, "default", "plan")]:
            warn(f"these keys work only in Claude Code's own subagents, and are left out: {', '.join(ignored)}")
        return {key: value for key, value in keys.items() if value not in (None, "", {})}

    def __str__(self) -> str:
        return f"{self.template}, in {self.team}," if self.team else str(self.template)


def lowered(value: object) -> str:
    return str(value or "").strip().lower()


def _own_provider(fields: Mapping[str, Any]) -> str:
    return lowered(fields.get("provider")) or ("command" if fields.get("command") else "")


def _for_provider(fields: dict[str, Any], provider: str) -> dict[str, Any]:
    """A model or a program that was written for one provider is of no use to another."""
    if _own_provider(fields) in ("", provider) or not (fields.get("provider") or load_provider(provider).traits.gated):
        return fields
    return {key: value for key, value in fields.items() if key not in ("provider", "model", "command")}


def _first_sentences(description: str) -> str:
    """A role is in every teammate's prompt, and public descriptions run to pages."""
    whole = re.match(r".{20,200}[.!?。](?= |\Z)", description) if len(description) > 200 else None
    return whole[0] if whole else one_line(description, 200)


def _model_for(provider: str, model: str, warn: Warn | None) -> str:
    alias = model.lower().partition("[")[0]
    if alias in ("", "inherit", "default"):
        return ""
    if alias in load_provider(provider).traits.model_aliases:
        return model.lower()
    for other in set(provider_names()) - {provider}:
        try:
            aliases = load_provider(other).traits.model_aliases
        except FaultError:
            continue
        if alias.startswith(f"{other}-") or alias.removesuffix("plan") in aliases:
            if warn:
                warn(f"the model {model!r} is left out, as it is not one of {provider}'s; choose one with --model")
            return ""
    return model


def risks_of(changes: Mapping[str, Any], current: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    """A line for each change of an agent's keys that runs something or lifts a limit. None removes a key."""
    for key, value in changes.items():
        if key in _SAFEGUARDS:
            is_safe = value is True or (not current.get(key) and (key != "sandbox" or value is None))
        elif key in PER_AGENT and key not in _HARMLESS:
            default = getattr(settings, key)
            is_safe = _is_no_more(default if value is None else value, current.get(key, default), key)
        elif key == "provider":
            is_safe = value is None or load_provider(lowered(value)).traits.gated
        else:
            is_safe = key in _HARMLESS or value is None
        if not is_safe:
            yield f"removes `{key}`" if value is None else f"sets `{key}` to {printable(orjson.dumps(value).decode())}"


def _is_no_more(value: object, limit: object, key: str) -> bool:
    if isinstance(value, int | float) and isinstance(limit, int | float):
        is_unlimited = key == "turn_timeout" and limit == 0
        return value == limit or key == "retry_delay" or (value > 0 and (value < limit or is_unlimited))
    return value == limit
