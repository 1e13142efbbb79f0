"""All that a model is told: the system prompt, and the text of a turn. The words are in `prompts/`."""

import functools
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import orjson

from hive_harness.agents.definition import Agent
from hive_harness.agents.roster import workdir_of
from hive_harness.agents.state import render_instructions
from hive_harness.base.text import clip, fenced, one_line
from hive_harness.identity import IdentityManager
from hive_harness.library.skills import skills_of
from hive_harness.mail.message import Message
from hive_harness.mail.turns import Work
from hive_harness.parts import Parts
from hive_harness.providers import Turn

_PROMPTS = Path(__file__).parent / "prompts"
# What an earlier turn has shown in full is only a reminder.
_REMINDER_LENGTH = 8000


@functools.cache
def _templates() -> dict[str, Template]:
    texts = {path.stem: path.read_text("utf-8") for path in _PROMPTS.glob("*.md")}
    for path in _PROMPTS.glob("*.toml"):
        texts |= tomllib.loads(path.read_text("utf-8"))
    return {name: Template(text) for name, text in texts.items()}


def fill(template: str, /, **values: object) -> str:
    return _templates()[template].substitute(values)


def system_prompt(hive: Parts, agent: Agent, *, with_team: bool = True) -> str:
    """Raises FileError for an identity file that cannot be read, or a placeholder or skill that is missing."""
    identity = IdentityManager(hive.root / "identity")
    identity.load(agent.cwd)
    if identity.errors:
        raise identity.errors[0]
    everyone = hive.roster.all() if with_team else []
    team = [_teammate(other) for other in everyone if other.id != agent.id and not other.archived]
    own = fill(
        "system",
        name=agent.name,
        id=agent.id,
        role=f"\nYour role: {agent.role}" if agent.role else "",
        cwd=workdir_of(hive.layout, agent),
        worktree=fill("worktree", id=agent.id) if agent.worktree else "",
        check=fill("check", command=fenced(agent.settings.merge_check)) if agent.settings.merge_check else "",
        instructions=render_instructions(agent, hive.state).strip(),
        team="\n".join(["- `human`: the operator, who may be away for hours", *team]),
    )
    return "\n\n---\n\n".join(filter(None, [identity.get_prompt_injection(), own, _skills(hive, agent)]))


def _skills(hive: Parts, agent: Agent) -> str:
    def within_reach(path: Path) -> Path:
        """A project's skill is read from the agent's own worktree, if it is there."""
        own = workdir_of(hive.layout, agent) / os.path.relpath(path, agent.cwd)
        return own if agent.cwd in path.parents and own.exists() else path

    skills = skills_of(agent, hive.layout)
    lines = [f"- `{skill.name}`: {skill.description} ({within_reach(Path(skill.path))})" for skill in skills]
    return fill("skills", skills="\n".join(lines)) if lines else ""


def _teammate(agent: Agent) -> str:
    name = f" ({agent.name})" if agent.name != agent.id else ""
    return f"- `{agent.id}`{name}" + (f": {agent.role}" if agent.role else "")


def turn_of(hive: Parts, agent: Agent, work: Work) -> Turn:
    """A turn's mail, written for a model and for a program."""
    first = work.messages[0]
    message: dict[str, Any] = dict(first.to_dict())
    asked = hive.ledger.entry(first.in_reply_to)
    if work.job and work.job.id != first.id:
        message |= {"job": work.job.to_dict(), "replies": [reply.to_dict() for reply in work.replies]}
    elif asked and asked.sender == agent.id and hive.ledger.debts(asked.id):
        job = hive.ledger.entry(asked.caused_by)
        replies = hive.ledger.replies_for(job.id, agent.id) if job else hive.ledger.replies_to(asked.id)
        message["job"] = job and hive.inboxes.archived(job).to_dict()
        message["replies"] = [hive.inboxes.archived(reply).to_dict() for reply in replies if reply.id <= first.id]
    if first.id in work.repeats:
        message["repeat"] = True
    return Turn(_turn_text(agent, work), message, lambda: _digest(hive, agent, work))


def _digest(hive: Parts, agent: Agent, work: Work) -> str:
    at_hand = "\n".join(f"{message.subject}\n{message.body[:2000]}" for message in work.messages)
    notes = hive.memory.wake_up(agent.id, at_hand)
    return fill("digest", notes=fenced(notes.strip())) if notes else ""


def _turn_text(agent: Agent, work: Work) -> str:
    shown = {message.id for message in work.messages}
    parts = [fill("opening", name=agent.name, id=agent.id)]
    parts += [message_text(message, repeat=message.id in work.repeats) for message in work.messages]
    if not work.job:
        return "\n\n".join([*parts, fill("no_job")])
    if work.job.id not in shown:
        parts.append(fill("job", message=_reminders([work.job])))
    if earlier := [reply for reply in work.replies if reply.id not in shown]:
        parts.append(fill("earlier_replies", messages=_reminders(earlier)))
    awaited = ", ".join(f"`{job.owner}` ({job.id})" for job in work.awaited)
    closing = fill("still_open" if awaited else "answer", asker=work.job.sender, job=work.job.id, awaited=awaited)
    return "\n\n".join([*parts, closing])


def _reminders(messages: Sequence[Message]) -> str:
    return "\n\n".join(message_text(message, limit=_REMINDER_LENGTH) for message in messages)


def message_text(message: Message, *, repeat: bool = False, limit: int | None = None) -> str:
    body = message.body
    if message.extra:
        body += "\n\n" + orjson.dumps(message.extra).decode()
    return fill(
        "message",
        sender=one_line(message.sender),
        act=one_line(message.act),
        id=message.id,
        reply=fill("reply", parent=one_line(message.in_reply_to)) if message.in_reply_to else "",
        subject=one_line(message.subject, 1000),
        repeat=fill("repeat") if repeat else "",
        body=fenced(clip(body, limit) if limit else body),
    )
