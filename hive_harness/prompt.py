"""All that a model is told: the system prompt, and the text of a turn. The words are in `prompts/`."""

import functools
import os
import re
import tomllib
from dataclasses import replace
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
from hive_harness.mail.ledger import Job
from hive_harness.mail.message import ASKING, BASE_KEY, REJECTED_KEY, REVIEW_KEY, SENT_BACK_KEY, TASK_KEY, Message
from hive_harness.mail.post import is_model
from hive_harness.mail.turns import Work
from hive_harness.parts import Parts
from hive_harness.providers import Turn
from hive_harness.store.goal_records import MOST_SEND_BACKS
from hive_harness.store.layout import HARNESS, HUMAN, MAIN
from hive_harness.work.runs import run_of

_PROMPTS = Path(__file__).parent / "prompts"
# Characters shown of mail that is not new. The job and the user's words are cut only where they would fill a session.
_REMINDER_LENGTH, _JOB_LENGTH = 8000, 100_000
_EARLIER_JOBS = 10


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
    team = map(_teammate, hive.roster.teammates(agent.id) if with_team else [])
    branch, check = agent.integration_branch, agent.settings.merge_check
    own = fill(
        "system",
        name=agent.name,
        id=agent.id,
        role=f"\nYour role: {agent.role}" if agent.role else "",
        cwd=workdir_of(hive.layout, agent),
        worktree=fill("worktree", id=agent.id, branch=branch) if agent.worktree else "",
        branch=branch,
        check=fill("check", command=fenced(check), branch=branch) if check else "",
        goal=_goal(hive, agent),
        # Templates name the branch as it is for the standing agents.
        instructions=re.sub(rf"\b{MAIN}\b(?![-/])", branch, render_instructions(agent, hive.state).strip()),
        team="\n".join(["- `human`: the operator, who may be away for hours", *team]),
    )
    return "\n\n---\n\n".join(filter(None, [identity.get_prompt_injection(), own, _skills(hive, agent)]))


def _goal(hive: Parts, agent: Agent) -> str:
    if not agent.member_of:
        return ""
    text, goal = fill("goal_member", goal=agent.goal, branch=agent.member_of.branch), hive.goals.of_member(agent.id)
    if goal and goal.lead == agent.id:
        check = fill("goal_lead_check") if goal.check else ""
        review = fill("goal_lead_review", reviewer=goal.reviewer) if goal.reviewer else ""
        text += fill("goal_lead", check=check, review=review, most=MOST_SEND_BACKS)
    return text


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
    """A turn's mail, written for a model and for a program.

    What the agent's session has had goes into the opening, which is used only if that session turns out to be lost.
    """
    text, message = _TurnText(hive, agent, work), _for_program(hive, agent, work)
    if not (job := work.job):
        return Turn(_joined(text.news(), fill("no_job")), message)
    known = hive.ledger.session_jobs(agent.id, job.conversation)
    last_turn = max(known.values(), default="")  # Turns and messages get their ids from one sequence.
    earlier = text.earlier_mail(job)
    sections = [
        (text.origin(job), bool(known)),
        *((words, key < last_turn) for key, words in text.later_words(job).items() if key not in earlier),
        (text.history(job, earlier), job.id in known),
    ]
    had = [section for section, is_known in sections if is_known]
    unseen = [section for section, is_known in sections if not is_known]
    pointer = fill("job_pointer", job=job.id, asker=job.sender) if known else ""
    whole = _joined(*unseen, text.news(), pointer, text.closing(job, in_short=job.id in known))
    return Turn(whole, message, lambda: _joined(*had))


def _for_program(hive: Parts, agent: Agent, work: Work) -> dict[str, Any]:
    first = work.messages[0]
    message: dict[str, Any] = dict(first.to_dict())
    asked = hive.ledger.entry(first.in_reply_to)
    if work.job and work.job.id != first.id:
        message |= {"job": work.job.to_dict(), "replies": [reply.to_dict() for reply in work.replies]}
    elif asked and asked.sender == agent.id and hive.ledger.debts(asked.id):
        job = hive.ledger.entry(asked.caused_by)
        replies = hive.ledger.replies_for(job.id, agent.id) if job else hive.ledger.replies_to(asked.id)
        message["job"] = job and hive.inboxes.as_sent(job).to_dict()
        message["replies"] = [hive.inboxes.as_sent(reply).to_dict() for reply in replies if reply.id <= first.id]
    if first.id in work.repeats:
        message["repeat"] = True
    return message


class _TurnText:
    """The sections of one turn's text."""

    def __init__(self, hive: Parts, agent: Agent, work: Work) -> None:
        self._hive, self._ledger, self._agent, self._work = hive, hive.ledger, agent, work
        self._new, self._is_model = {message.id for message in work.messages}, is_model(agent)

    def news(self) -> str:
        texts = [self._message(message, repeat=message.id in self._work.repeats) for message in self._work.messages]
        return _joined(fill("opening", name=self._agent.name, id=self._agent.id), *texts)

    def origin(self, job: Message) -> str:
        """What the user asked for, and where the work started: a teammate's summary may leave out either."""
        first, words = self._ledger.entry(job.conversation), ""
        if first and first.sender == HUMAN and first.id not in {job.id, *self._new} and not _is_review(job):
            goal = self._hive.inboxes.as_sent(first)
            text = goal.body if _repeats_body(goal) else f"{goal.subject}\n\n{goal.body}"
            words = fill("users_words", words=fenced(clip(text, _JOB_LENGTH)))
        earlier = [f"- {one_line(one.subject)}" for one in self._ledger.finished_in(job.conversation, self._agent.id)]
        return _joined(
            words,
            "" if _is_review(job) else self._base(job),
            fill("earlier_jobs", jobs="\n".join(earlier[-_EARLIER_JOBS:]), job=job.id) if earlier else "",
        )

    def _base(self, job: Message) -> str:
        if place := self._agent.member_of:
            return fill("goal_base", commit=place.base[:12], branch=place.branch)
        run = run_of(self._hive.journal, job.conversation)
        return fill("base", commit=run.base[:12]) if run else ""

    def later_words(self, job: Message) -> dict[str, str]:
        """By id, what the user has said in the thread since, to anyone. An answer comes with its question."""
        inboxes, sections = self._hive.inboxes, {}
        for entry in self._ledger.conversation(job.conversation):
            is_shown = entry.id in (job.conversation, job.id) or entry.id in self._new
            if entry.sender != HUMAN or is_shown or inboxes.is_unread(self._agent.id, entry.id):
                continue
            message, parent = inboxes.as_sent(entry), self._ledger.entry(entry.in_reply_to)
            words = fenced(clip(message.body, _REMINDER_LENGTH))
            if parent and parent.sender != HUMAN and parent.act in ASKING:
                question = fenced(clip(inboxes.as_sent(parent).body, _REMINDER_LENGTH))
                sections[entry.id] = fill("users_answer", asker=parent.sender, question=question, words=words)
            else:
                sections[entry.id] = fill("users_addition", to=_recipients(message), words=words)
        return sections

    def earlier_mail(self, job: Message) -> dict[str, Message]:
        """By id, what earlier turns had or sent about the job: a reply means little without its request."""
        own, inboxes = self._agent.id, self._hive.inboxes
        asked = filter(None, (self._ledger.entry(ask.id) for ask in self._ledger.asked_for(job.id, own)))
        follow_ups = [one for one in self._ledger.replies_to(job.id) if one.sender in (own, job.sender, HUMAN, HARNESS)]
        mail = {one.id: inboxes.as_sent(one) for one in (*asked, *follow_ups) if not inboxes.is_unread(own, one.id)}
        mail |= {reply.id: reply for reply in self._work.replies}
        return {key: mail[key] for key in sorted(mail.keys() - self._new)}

    def history(self, job: Message, earlier: dict[str, Message]) -> str:
        texts = [self._message(message, limit=_REMINDER_LENGTH) for message in earlier.values()]
        return _joined(
            fill("job", message=self._message(job, limit=_JOB_LENGTH)) if job.id not in self._new else "",
            fill("earlier_mail", messages=_joined(*texts)) if texts else "",
        )

    def closing(self, job: Message, *, in_short: bool) -> str:
        awaited = ", ".join(map(self._awaited, self._work.awaited))
        template = "still_open" if awaited else "answer_in_short" if in_short else "answer"
        if job.sender == HARNESS and not awaited:
            return "" if _is_review(job) else fill("answer_to_harness")
        return fill(template, asker=job.sender, job=job.id, awaited=awaited)

    def _awaited(self, job: Job) -> str:
        return "a merge" if job.owner == HARNESS else f"`{job.owner}` ({self._task_asked_in(job.id) or job.id})"

    def _task_asked_in(self, message_id: str | None) -> str | None:
        """The agent knows a task that it has added by the task's id, and has never seen that of its request."""
        entry = self._ledger.entry(message_id)
        return _task_of(self._hive.inboxes.archived(entry)) if entry and entry.sender == self._agent.id else None

    def _message(self, message: Message, *, repeat: bool = False, limit: int | None = None) -> str:
        if self._is_model:
            task = self._task_asked_in(message.in_reply_to)
            marks: tuple[str, ...] = (REJECTED_KEY, TASK_KEY) if _task_of(message) else (REJECTED_KEY,)
            marks += (SENT_BACK_KEY, REVIEW_KEY, BASE_KEY) if message.sender == HARNESS else ()
            message = replace(
                message,
                subject="" if _repeats_body(message) else message.subject,
                in_reply_to=f"task {task}" if task else message.in_reply_to,
                extra={key: value for key, value in message.extra.items() if key not in marks},
            )
        return message_text(message, repeat=repeat, limit=limit, is_own=message.sender == self._agent.id)


def _is_review(job: Message) -> bool:
    """Such a request has the user's words and the base in it."""
    return job.sender == HARNESS and REVIEW_KEY in job.extra


def _task_of(message: Message) -> str | None:
    """A sender may have a key of its own by this name, which its subject then does not repeat."""
    task = message.extra.get(TASK_KEY)
    return one_line(task) if isinstance(task, str) and task in message.subject and _repeats_body(message) else None


def _repeats_body(message: Message) -> bool:
    """Whether the subject is only the start of the body."""
    return one_line(message.body, 1000).startswith(message.subject.rstrip("…"))


def _recipients(message: Message) -> str:
    return one_line(", ".join(map(str, message.to)) if isinstance(message.to, list) else str(message.to))


def _joined(*sections: str) -> str:
    return "\n\n".join(filter(None, sections))


def message_text(message: Message, *, repeat: bool = False, limit: int | None = None, is_own: bool = False) -> str:
    """One message, with its body fenced. `is_own` is for mail that the reader has sent."""
    body = message.body
    if message.extra:
        body += "\n\n" + orjson.dumps(message.extra).decode()
    return fill(
        "message",
        party=fill("to", to=_recipients(message)) if is_own else fill("from", sender=one_line(message.sender)),
        act=one_line(message.act),
        id=message.id,
        reply=fill("reply", parent=one_line(message.in_reply_to)) if message.in_reply_to else "",
        subject=fill("subject", subject=one_line(message.subject, 1000)) if message.subject else "",
        repeat=fill("repeat") if repeat else "",
        body=fenced(clip(body, limit) if limit else body),
    )
