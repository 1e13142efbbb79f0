"""The notes that come with a turn: a digest for a new session, and for a new job the few that match it."""

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeVar

from hive_harness.agents.definition import Agent, traits_of
from hive_harness.base.errors import cause_of
from hive_harness.base.files import dump_json, read_cache, write_atomic
from hive_harness.base.text import fenced
from hive_harness.mail.turns import Work
from hive_harness.memory.digest import Digest, digest_of
from hive_harness.memory.marks import key_of
from hive_harness.memory.records import MemoryHit
from hive_harness.parts import Parts
from hive_harness.prompt import fill
from hive_harness.providers import Turn

T = TypeVar("T")
OnNotes = Callable[[Sequence[MemoryHit], Sequence[str]], None]
"""Takes the notes that a turn is given, and a line for each fault in finding them."""

# Seconds. A search by meaning that takes longer gives way to keywords, and the turn goes on without what is still late.
_BY_MEANING, _FOR_MATCHES, _FOR_DIGEST = 2.0, 3.0, 4.0
_MOST_FOR_A_JOB = 5
_MATCHED_LENGTH = 2000


def _in_background(work: Callable[[], T]) -> Future[T]:
    """In a thread that may be left behind, as when it waits for the index's lock."""

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 - No fault of memory's may fail a turn.
            future.set_exception(error)

    future: Future[T] = Future()
    threading.Thread(target=run, daemon=True).start()
    return future


def _key(note: MemoryHit) -> str:
    return key_of(note.text)


class TurnNotes:
    """The search starts at once, and runs while the provider's program starts. It is awaited only after that."""

    def __init__(self, hive: Parts, agent: Agent, work: Work, on_notes: OnNotes) -> None:
        self._hive, self._agent, self._on_notes = hive, agent, on_notes
        self._size, self._is_model = hive.settings.current().wake_up_size, traits_of(agent).converses
        self._file = hive.layout.agent_run(agent.id) / "notes-given.json"
        self._mail = "\n".join(f"{one.subject}\n{one.body[:_MATCHED_LENGTH]}" for one in work.messages)
        self._faults: list[str] = []
        self._search: Future[list[MemoryHit]] | None = None
        job = work.job
        if job and self._is_model and self._size and any(one.id == job.id for one in work.messages):
            text = f"{job.subject}\n{job.body[:_MATCHED_LENGTH]}"
            self._search = _in_background(
                lambda: hive.memory.matching(agent.id, text, self._faults.append, _BY_MEANING)
            )

    def added_to(self, turn: Turn) -> Turn:
        # Cached, as a provider asks again if its program turns out to have died.
        digest, for_job = functools.cache(self._for_new_session), functools.cache(self._for_known_session)
        return replace(turn, opening=lambda: "\n\n".join(filter(None, [digest(), turn.opening()])), notes=for_job)

    def _result(self, future: Future[T], seconds: float | None, what: str) -> T | None:
        if concurrent.futures.wait([future], seconds).not_done:
            self._faults.append(f"{what} was left out: it took over {seconds:g} s")
        elif isinstance(error := future.exception(), Exception):
            self._faults.append(f"{what} was left out: {cause_of(error)}")
        else:
            return future.result()
        return None

    def _matches(self) -> list[MemoryHit] | None:
        """None if the turn brings no new job."""
        if not self._search:
            return None
        return (self._result(self._search, _FOR_MATCHES, "the search for notes") or [])[:_MOST_FOR_A_JOB]

    def _for_new_session(self) -> str:
        hive, agent_id, matches = self._hive, self._agent.id, self._matches()
        making = _in_background(
            lambda: hive.memory.digest(agent_id, self._mail, hive.goals.forerunners(agent_id), matches)
        )
        # A program has only the digest, and no session in which to make up for it.
        digest = self._result(making, _FOR_DIGEST if self._is_model else None, "the digest of notes")
        digest = digest or Digest()
        if self._is_model:
            self._remember([*map(_key, digest.notes)])
        return self._give("digest", digest)

    def _for_known_session(self) -> str:
        new = Digest()
        if matches := self._matches():
            known = self._given().get(self._agent.provider, [])
            new = digest_of([], [note for note in matches if _key(note) not in known], self._size)
            self._remember([*known, *map(_key, new.notes)])
        return self._give("job_notes", new)

    def _given(self) -> dict[str, list[str]]:
        """The keys of the notes that each provider's session has had. One is parked while a fallback stands in."""
        found = read_cache(self._file)
        return {name: keys for name, keys in found.items() if isinstance(keys, list)} if isinstance(found, dict) else {}

    def _remember(self, keys: list[str]) -> None:
        if keys != (given := self._given()).get(self._agent.provider, []):
            with contextlib.suppress(OSError):  # Then a note may come twice, which does no harm.
                write_atomic(self._file, dump_json(given | {self._agent.provider: keys}), sync=False)

    def _give(self, template: str, digest: Digest) -> str:
        faults = self._faults.copy()
        self._faults.clear()
        if digest.notes or faults:
            self._on_notes(digest.notes, faults)
        return fill(template, notes=fenced(digest.text.strip())) if digest.text else ""
