"""Make a hive's agents from templates and teams, and let them follow their templates."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from hive_harness.agents import editing
from hive_harness.agents.definition import Agent, parse_agent, parse_document, require_id
from hive_harness.agents.roster import Roster
from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import MEGABYTE, StrPath, bundled, read_text, write_atomic
from hive_harness.base.frontmatter import Document
from hive_harness.base.text import normal_key
from hive_harness.library import elements
from hive_harness.library.elements import LIBRARY, LOCAL, TEMPLATES, Element, File, Warn, content_of, digest
from hive_harness.library.index import UnifiedIndex
from hive_harness.library.installer import AgentRecord, Confirm, ElementInstaller, Outdated, UpdateOutcome, target_of
from hive_harness.library.lenient_yaml import normal_keys, plain
from hive_harness.library.rules import PolicyBelow, dropped_limits
from hive_harness.library.skills import available_skills
from hive_harness.library.sources import log_warning
from hive_harness.library.templates import AgentTemplate, TeamDefinition, lowered, risks_of, team_of
from hive_harness.providers import load_provider
from hive_harness.store.journal import Journal
from hive_harness.store.layout import Layout, identity_of
from hive_harness.store.settings import Settings, SettingsFile

INSTRUCTIONS = "instructions"


def text_hash(text: str) -> str:
    return digest({"": File(text.strip().encode())})


def template_hash(template: Element, team: Element | None) -> str:
    return digest({element.type: content_of(element)[""] for element in (template, team) if element})


class AgentFile(NamedTuple):
    """An agent's `identity.md` as it stands, and what a template last gave it."""

    exists: bool
    fields: dict[str, Any]
    instructions: str
    record: AgentRecord | None

    @classmethod
    def read(cls, layout: Layout, agent_id: str, record: AgentRecord | None) -> "AgentFile":
        if not os.path.lexists(path := layout.path(identity_of(agent_id))):
            return cls(False, {}, "", None)
        document = parse_document(path, read_text(path))
        fields = {key: value for key, value in normal_keys(plain(document.fields)).items() if value is not None}
        return cls(True, fields, document.body, record)

    @property
    def given(self) -> Mapping[str, Any]:
        return self.record.given if self.record else {}

    def is_edited(self, key: str) -> bool:
        if key != INSTRUCTIONS:
            return bool(self.fields.get(key) != self.given.get(key))
        if self.record:
            return text_hash(self.instructions) != self.record.instructions
        usual = Document.parse(read_text(bundled("templates", "agent", "identity.md"))).body
        return self.instructions.strip() not in ("", usual.strip())

    def users_value(self, key: str, chosen: Mapping[str, Any]) -> Any:
        """The value that the user chooses now, or has chosen."""
        return chosen[key] if key in chosen else self.fields.get(key) if self.is_edited(key) else None


@dataclass
class AgentPlan:
    """A template laid over an agent. What the user has changed since the template last gave it stays as it is."""

    agent_id: str
    wanted: AgentTemplate
    current: AgentFile
    chosen: dict[str, Any]
    """The user's keys, which may be dotted. They override the template's."""
    keys: dict[str, Any] = field(default_factory=dict)
    """All that the template gives."""
    changes: dict[str, Any] = field(default_factory=dict)
    instructions: str | None = None
    """None leaves them."""
    kept: list[str] = field(default_factory=list)
    """Local edits of what the template would have changed."""
    skills: list[Element] = field(default_factory=list)
    risks: list[str] = field(default_factory=list)

    def cwd(self, home: Path) -> Path:
        if chosen := self.chosen.get("cwd"):
            return Path(os.path.abspath(os.path.expanduser(str(chosen))))
        written = self.current.fields.get("cwd", "." if self.current.exists else os.getcwd())
        return home / os.path.expanduser(str(written))

    def take_keys(self, settings: Settings, below: PolicyBelow, warn: Warn) -> None:
        provider = self.current.users_value("provider", self.chosen)
        if not provider and self.current.users_value("command", self.chosen) and not self.wanted.fields.get("provider"):
            provider = "command"
        has_own_model = self.current.users_value("model", self.chosen) is not None
        default = settings.default_provider.lower()
        self.keys = self.wanted.keys(lowered(provider), default, below, warn, has_own_model=has_own_model)

    def compare(self, *, force: bool) -> None:
        current, overridden = self.current, {normal_key(key) for key in self.chosen}
        for key in dict.fromkeys([*self.keys, *current.given]):
            new = self.keys.get(key)
            if key in overridden or new == current.fields.get(key):
                continue
            if force or not current.is_edited(key):
                self.changes[key] = new
            elif new != current.given.get(key):
                self.kept.append(key)
        if self.wanted.instructions.strip() != current.instructions.strip():
            if force or not current.is_edited(INSTRUCTIONS):
                self.instructions = self.wanted.instructions
            elif not current.record or current.record.instructions != text_hash(self.wanted.instructions):
                self.kept.append(INSTRUCTIONS)
                # The switch belongs to the text that stays.
                self.changes.pop("template", None)

    def find_risks(self, settings: Settings, below: PolicyBelow) -> None:
        untrusted = {key: value for key, value in self.changes.items() if key in self.wanted.untrusted}
        others = {key: value for key, value in untrusted.items() if key != "permission"}
        self.risks += risks_of(others, self.current.fields, settings)
        if "permission" in untrusted:
            self.risks += below.loosened_by(written) if (written := self.wanted.fields.get("permission")) else ()
            if surfaces := dropped_limits(self.current.fields.get("permission"), untrusted["permission"]):
                self.risks.append(f"loosens {self.agent_id}'s limits on {', '.join(surfaces)}")

    def record(self, template: Element, team: Element | None) -> AgentRecord:
        """What was kept is remembered as before, so that it still shows as outdated."""
        before = self.current.record
        kept = self.kept if before else []
        given = {key: value for key, value in self.keys.items() if key not in kept}
        given |= {key: self.current.given[key] for key in kept if key in self.current.given}
        return AgentRecord(
            template.origin,
            team.origin if team else None,
            before.hash if before and kept else template_hash(template, team),
            given,
            before.instructions if before and INSTRUCTIONS in kept else text_hash(self.wanted.instructions),
        )


class Made(NamedTuple):
    agent: Agent
    template: Element
    kept: Sequence[str]
    """The keys, and `instructions`, whose local edits stand against the template."""


class Team(NamedTuple):
    lead: str
    members: list[str]
    """The lead too."""


class MemberDraft(NamedTuple):
    keys: dict[str, Any]
    instructions: str


class TeamDraft(NamedTuple):
    origin: str
    lead: str
    reviewer: str | None
    members: dict[str, MemberDraft]
    risks: list[str]
    """What needs the user's consent."""
    skills: list[Element]


class AgentMaker:
    """`cwd` is the project whose folders are searched, and in which a team works."""

    def __init__(
        self, journal: Journal, cwd: StrPath, confirm: Confirm | None = None, warn: Warn = log_warning
    ) -> None:
        self._journal, self._layout, self._settings = journal, journal.layout, SettingsFile(journal.layout)
        self._roster = Roster(self._layout, self._settings)
        self.index = UnifiedIndex(cwd, journal.layout.root, warn=warn)
        self.installer = ElementInstaller(self.index, journal, confirm)

    def add(self, agent_id: str, template: str, keys: Mapping[str, Any] | None = None, *, force: bool = False) -> Made:
        """Add an agent, or lay the template over one. `keys` are the user's own, and may be dotted."""
        require_id(agent_id)
        element = self.index.resolve(template, TEMPLATES, refresh=True)
        return self._apply([self._plan(agent_id, element, None, keys or {}, force=force)])[0]

    def add_team(
        self, name: str, providers: str | Mapping[str, str] | None = None, models: Mapping[str, str] | None = None
    ) -> Team:
        """Add a team's agents, or point them at this cwd. Nothing is written unless all of them can be.

        `providers` is one for all members, or a map from a member's id, its template's name or `*`. So is `models`.
        """
        definition, plans = self._plan_team(name, providers, models, is_new=False)
        archived = [key for key in definition.members if (agent := self._roster.find(key)) and agent.archived]
        if definition.lead in archived:
            raise HiveError("the team's lead is archived", fix=f"run `hive agent unarchive {definition.lead}`")
        made = self._apply([plan for plan in plans if plan.agent_id not in archived])
        return Team(definition.lead, [each.agent.id for each in made])

    def draft_team(self, name: str, providers: Mapping[str, str] | None, models: Mapping[str, str] | None) -> TeamDraft:
        """What a team's members would be in a hive that had no agents. Nothing is written."""
        definition, plans = self._plan_team(name, providers, models, is_new=True)
        members = {plan.agent_id: MemberDraft(plan.keys | plan.chosen, plan.wanted.instructions) for plan in plans}
        risks = [f"for {plan.agent_id} {risk}" for plan in plans for risk in plan.risks]
        skills = list(dict.fromkeys(skill for plan in plans for skill in plan.skills))
        return TeamDraft(str(plans[0].wanted.team), definition.lead, definition.reviewer, members, risks, skills)

    def install_skills(self, draft: TeamDraft) -> None:
        with self._journal.locked():
            for skill in draft.skills:
                if not self.installer.is_installed(skill):
                    self.installer.put(skill)

    def _plan_team(
        self, name: str, providers: str | Mapping[str, str] | None, models: Mapping[str, str] | None, *, is_new: bool
    ) -> tuple[TeamDefinition, list[AgentPlan]]:
        team = self.index.resolve(name, elements.TEAM, refresh=True)
        definition = team_of(team)
        choices = {
            "provider": {"*": providers} if isinstance(providers, str) else providers or {},
            "model": models or {},
        }
        known = {"*", *definition.members, *(member["template"] for member in definition.members.values())}
        for unknown in sorted({key for chosen in choices.values() for key in chosen} - known):
            members = ", ".join(definition.members)
            raise HiveError(f"team {team.name} has no member {unknown!r:.80}", fix=f"choose from {members}")
        plans = []
        for agent_id, member in definition.members.items():
            keys: dict[str, Any] = {"cwd": self.index.places.cwd}
            for key, chosen in choices.items():
                if value := chosen.get(agent_id) or chosen.get(member["template"]) or chosen.get("*"):
                    keys[key] = value
            template = self.installer.part_of(team, member["template"], TEMPLATES)
            plans.append(self._plan(agent_id, template, team, keys, force=False, is_new=is_new))
        return definition, plans

    def change(self, agent_id: str, keys: Mapping[str, Any]) -> Agent:
        """Set the user's keys, install any new skill, and drop a model alias that belongs to another provider."""
        record = self.installer.manifest.read().agents.get(agent_id)
        current = AgentFile.read(self._layout, agent_id, record)
        if record and keys.get("provider") and "model" not in keys and not current.is_edited("model"):
            aliases, old = load_provider(lowered(keys["provider"])).traits.model_aliases, self._roster.find(agent_id)
            if keys["provider"] != (old and old.provider) and current.fields.get("model") not in (None, *aliases):
                self.index.warn(f"{agent_id}: its template's model, {current.fields['model']!r}, is left out")
                keys = {**keys, "model": None}
        agent = editing.ensure_agent(self._journal, self._settings.current(), agent_id, keys)
        self._install_named_skills(agent)
        return agent

    def _install_named_skills(self, agent: Agent) -> None:
        available = available_skills(agent.cwd, self._layout) if agent.skills else {}
        for name in [name for name in agent.skills or () if name.lower() not in available]:
            try:
                self.installer.put(self.index.resolve(name, elements.SKILL))
            except HiveError as error:
                self.index.warn(f"{agent.id} cannot work until it has its skills: {error}")

    def _plan(
        self,
        agent_id: str,
        template: Element,
        team: Element | None,
        chosen: Mapping[str, Any],
        *,
        force: bool,
        is_new: bool = False,
    ) -> AgentPlan:
        installer, settings, current = self.installer, self._settings.current(), AgentFile(False, {}, "", None)
        if not is_new:
            current = AgentFile.read(self._layout, agent_id, installer.manifest.read().agents.get(agent_id))
        wanted = AgentTemplate.of(agent_id, installer.with_trust(template), team and installer.with_trust(team))
        plan = AgentPlan(agent_id, wanted, current, dict(chosen))
        if provider := chosen.get("provider"):
            load_provider(lowered(provider))
        below = PolicyBelow(self._layout.root, plan.cwd(self._layout.home))
        try:
            plan.take_keys(settings, below, lambda text: self.index.warn(f"{agent_id}: {text}"))
            if "skills" in plan.keys:
                found = [installer.skill_for(wanted.template, name) for name in plan.keys["skills"]]
                plan.skills = [skill for skill in found if skill]
                plan.keys["skills"] = [skill.name for skill in plan.skills]
            self._check(plan)
            plan.compare(force=force)
            plan.find_risks(settings, below)
        except HiveError as error:
            raise HiveError(f"{wanted} cannot be used: {error.text}", fix=error.fix) from None
        return plan

    def _check(self, plan: AgentPlan) -> None:
        document = Document.parse(f"---\n---\n{plan.wanted.instructions}")
        document.fields.update(plan.keys)
        if len((text := document.render()).encode()) > MEGABYTE:
            raise HiveError("an identity.md may have at most 1 MB")
        try:
            agent = parse_agent(plan.agent_id, "", text, self._layout.home, self._settings.current())
        except FileError as error:
            raise HiveError(error.problem, fix=error.fix) from None
        if "provider" in plan.keys:
            load_provider(agent.provider)
        for element in self._to_install(plan):
            self.installer.check(element)

    def _to_install(self, plan: AgentPlan) -> list[Element]:
        """A project's template is used where it lies. Its skills are copied, so that they outlast a change of cwd."""
        used = [element for element in (plan.wanted.template, plan.wanted.team) if element and element.source != LOCAL]
        return [element for element in (*used, *plan.skills) if not self.installer.is_installed(element)]

    def _apply(self, plans: Sequence[AgentPlan]) -> list[Made]:
        team = plans[0].wanted.team
        risks = [f"for {plan.agent_id} {risk}" if team else risk for plan in plans for risk in plan.risks]
        self.installer.require_consent(str(team or plans[0].wanted.template), risks)
        with self._journal.locked():
            for plan in plans:
                if AgentFile.read(self._layout, plan.agent_id, plan.current.record) != plan.current:
                    raise HiveError(f"{plan.agent_id} was changed meanwhile", fix="run the command again")
            copied = {element for plan in plans for element in self._to_install(plan)}
            return [self._write(plan, copied) for plan in plans]

    def _write(self, plan: AgentPlan, copied: set[Element]) -> Made:
        agent_id, template, team = plan.agent_id, plan.wanted.template, plan.wanted.team
        path, settings = self._layout.path(identity_of(agent_id)), self._settings.current()
        agent = editing.ensure_agent(self._journal, settings, agent_id, plan.changes | plan.chosen)
        if plan.instructions is not None:
            text = replace(parse_document(path, read_text(path)), body=plan.instructions).render()
            write_atomic(os.path.realpath(path), text)
            agent = parse_agent(agent_id, path, text, self._layout.home, settings)
        for element in self._to_install(plan):
            self.installer.put(element)
        with self.installer.manifest.locked() as entries:
            record = plan.record(_followed(template, copied), team and _followed(team, copied))
            if entries.agents.get(agent_id) != record or plan.instructions is not None:
                entries.agents[agent_id] = record
                self.installer.manifest.write(entries)
                rewritten = [identity_of(agent_id)] if plan.current.exists and plan.instructions is not None else []
                self.installer.manifest.log(f"{agent_id} follows {template}", rewritten)
        self._install_named_skills(agent)
        return Made(agent, template, plan.kept)

    def _behind(self, names: Sequence[str]) -> Iterator[tuple[Outdated, Element | None]]:
        """Each agent whose template or team has changed, with its team."""
        asked: dict[str, list[Element]] = {}
        for agent_id, record in self.installer.manifest.read().agents.items():
            own = {agent_id, *(origin.name.lower() for origin in record.origins)}
            is_meant = not names or any(name.lower() in own for name in names)
            if not is_meant or not os.path.exists(self._layout.path(identity_of(agent_id))):
                continue
            template = self.installer.find_again(record.template, asked)
            team = record.team and self.installer.find_again(record.team, asked)
            try:
                if template and (team or not record.team) and template_hash(template, team) != record.hash:
                    current = AgentFile.read(self._layout, agent_id, record)
                    edited = any(map(current.is_edited, [INSTRUCTIONS, *record.given]))
                    yield Outdated(template, identity_of(agent_id), edited, agent_id), team
            except HiveError as error:
                self.index.warn(f"{agent_id} is skipped: {error}")

    def _with_templates(self, names: Sequence[str]) -> list[str]:
        """An agent's id also stands for the installed elements that it follows."""
        entries = self.installer.manifest.read()
        records = [record for name in names if (record := entries.agents.get(name.lower()))]
        origins = [origin for record in records for origin in record.origins]
        return [*names, *(origin.name for origin in origins if target_of(origin) in entries.elements)]

    def outdated(self, names: Sequence[str] = ()) -> list[Outdated]:
        """Installed elements whose origin has changed, then agents whose template has."""
        return self.installer.outdated(self._with_templates(names)) + [entry for entry, _ in self._behind(names)]

    def update(self, names: Sequence[str] = (), *, force: bool = False) -> list[UpdateOutcome]:
        outcomes = self.installer.update(self._with_templates(names), force=force)
        for outdated, team in list(self._behind(names)):
            try:
                plan = self._plan(outdated.agent or "", outdated.element, team, {}, force=force)
                kept = ", ".join(self._apply([plan])[0].kept)
                reason = kept and f"you have edited its {kept}; --force replaces your edits"
                outcomes.append(UpdateOutcome(outdated, "kept" if kept else "updated", reason))
            except HiveError as error:
                outcomes.append(UpdateOutcome(outdated, "failed", str(error)))
        return outcomes


def _followed(element: Element, copied: set[Element]) -> Element:
    """An agent follows the copy that was installed for it."""
    if element not in copied:
        return element
    return element._replace(source=LOCAL, place=LIBRARY, file=target_of(element).removeprefix(f"{LIBRARY}/"))
