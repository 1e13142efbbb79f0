"""Lay a template over an agent. What the user has changed since the template last gave it stays as it is."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hive_harness.agents.definition import parse_document
from hive_harness.agents.roster import identity_of
from hive_harness.base.files import bundled, read_text
from hive_harness.base.text import normal_key
from hive_harness.library.consent import risks_of
from hive_harness.library.elements import Element, File, Warn, content_of, digest
from hive_harness.library.ledger import Derived
from hive_harness.library.lenient_yaml import normal_keys, plain
from hive_harness.library.recipes import Recipe
from hive_harness.library.rules import PolicyBelow, dropped_limits
from hive_harness.store.layout import Layout
from hive_harness.store.settings import Settings

INSTRUCTIONS = "instructions"


def text_hash(text: str) -> str:
    return digest({"": File(text.strip().encode())})


def recipe_hash(template: Element, team: Element | None) -> str:
    return digest({element.type: content_of(element)[""] for element in (template, team) if element})


@dataclass
class Present:
    """An agent as it stands."""

    exists: bool
    fields: dict[str, Any]
    instructions: str
    record: Derived | None
    is_blank: bool
    """Its instructions are none, or those that every new agent gets."""

    @classmethod
    def read(cls, layout: Layout, agent_id: str, record: Derived | None) -> "Present":
        if not os.path.lexists(path := layout.path(identity_of(agent_id))):
            return cls(False, {}, "", None, True)
        document = parse_document(path, read_text(path))
        usual = parse_document(path, read_text(bundled("templates", "agent", "identity.md"))).body
        fields = {key: value for key, value in normal_keys(plain(document.fields)).items() if value is not None}
        return cls(True, fields, document.body, record, document.body.strip() in ("", usual.strip()))

    @property
    def given(self) -> Mapping[str, Any]:
        return self.record.given if self.record else {}

    def is_edited(self, key: str) -> bool:
        if key == INSTRUCTIONS:
            return text_hash(self.instructions) != self.record.instructions if self.record else not self.is_blank
        return bool(self.fields.get(key) != self.given.get(key))

    def users(self, key: str, chosen: Mapping[str, Any]) -> Any:
        """The value that the user chooses now, or has chosen."""
        return chosen[key] if key in chosen else self.fields.get(key) if self.is_edited(key) else None


@dataclass
class AgentPlan:
    agent_id: str
    recipe: Recipe
    present: Present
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
        written = self.present.fields.get("cwd", "." if self.present.exists else os.getcwd())
        return home / os.path.expanduser(str(written))

    def take_keys(self, settings: Settings, below: PolicyBelow, warn: Warn) -> None:
        provider = self.present.users("provider", self.chosen)
        if not provider and self.present.users("command", self.chosen) and not self.recipe.fields.get("provider"):
            provider = "command"
        self.keys = self.recipe.keys(
            str(provider).strip().lower() if provider else None,
            settings.default_provider.lower(),
            below,
            lambda text: warn(f"{self.agent_id}: {text}"),
            has_own_model=self.present.users("model", self.chosen) is not None,
        )

    def compare(self, *, force: bool) -> None:
        present, overridden = self.present, {normal_key(key) for key in self.chosen}
        for key in dict.fromkeys([*self.keys, *present.given]):
            new = self.keys.get(key)
            if key in overridden or new == present.fields.get(key):
                continue
            if force or not present.is_edited(key):
                self.changes[key] = new
            elif new != present.given.get(key):
                self.kept.append(key)
        if self.recipe.instructions.strip() != present.instructions.strip():
            if force or not present.is_edited(INSTRUCTIONS):
                self.instructions = self.recipe.instructions
            elif not present.record or present.record.instructions != text_hash(self.recipe.instructions):
                self.kept.append(INSTRUCTIONS)
                # The switch belongs to the text that stays.
                self.changes.pop("template", None)

    def find_risks(self, settings: Settings, below: PolicyBelow) -> list[str]:
        doubted = {key: value for key, value in self.changes.items() if key in self.recipe.doubted}
        others = {key: value for key, value in doubted.items() if key != "permission"}
        risks = list(risks_of(others, self.present.fields, settings))
        if "permission" in doubted:
            risks += below.loosened_by(written) if (written := self.recipe.fields.get("permission")) else ()
            if surfaces := dropped_limits(self.present.fields.get("permission"), doubted["permission"]):
                risks.append(f"loosens {self.agent_id}'s limits on {', '.join(surfaces)}")
        return risks

    def record(self, template: Element, team: Element | None) -> Derived:
        """What was kept is remembered as before, so that it still shows as outdated."""
        before = self.present.record
        kept = self.kept if before else []
        given = {key: value for key, value in self.keys.items() if key not in kept}
        given |= {key: self.present.given[key] for key in kept if key in self.present.given}
        return Derived(
            template.origin,
            team.origin if team else None,
            before.hash if before and kept else recipe_hash(template, team),
            given,
            before.instructions if before and INSTRUCTIONS in kept else text_hash(self.recipe.instructions),
        )
