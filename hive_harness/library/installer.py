"""Copy elements from their sources, and keep the copies up to date."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError, nearest
from hive_harness.base.files import MEGABYTE, bundled, decode, dump_json, is_within, read_text, write_atomic
from hive_harness.base.locks import FileLock
from hive_harness.identity import DEFAULT_FILE_NAMES
from hive_harness.library import elements
from hive_harness.library.elements import LIBRARY, TYPES, Content, Element, File, Origin, digest, read_content
from hive_harness.library.index import NotFoundError, UnifiedIndex
from hive_harness.library.lenient_yaml import names_in
from hive_harness.library.scanning import scan_folder
from hive_harness.library.templates import definition_of, team_of
from hive_harness.permissions.layers import GLOBAL, POLICY_FILE, Layer
from hive_harness.store.events import FilesChanged
from hive_harness.store.layout import HUMAN

if TYPE_CHECKING:
    from hive_harness.store.journal import Journal

MANIFEST = f"{LIBRARY}/installed.json"

Confirm = Callable[[str, Sequence[str]], bool]
"""Is given what an element is, and a line for each thing that it would do."""


class UnconfirmedError(HiveError):
    def __init__(self, what: str, risks: Sequence[str]) -> None:
        super().__init__(f"this needs your consent: {what} {'; '.join(risks)}", fix="pass --yes to accept it")
        self.what, self.risks = what, risks


class ElementRecord(NamedTuple):
    origin: Origin
    hash: str
    """Of what was written. A copy with another hash has been edited."""
    trusted: bool


class AgentRecord(NamedTuple):
    """An agent that was made from a template."""

    template: Origin
    team: Origin | None
    hash: str
    """Of the template and the team, as they were."""
    given: dict[str, Any]
    """The keys that they gave. One that has another value now has been edited."""
    instructions: str
    """The hash of the instructions that they gave."""

    @property
    def origins(self) -> list[Origin]:
        return [self.template, self.team] if self.team else [self.template]


class Manifest(NamedTuple):
    elements: dict[str, ElementRecord]
    agents: dict[str, AgentRecord]


class ManifestFile:
    """`library/installed.json`: where each installed element, and each agent made from one, came from.

    With a journal, each change is an event, and so a commit.
    """

    def __init__(self, root: Path, journal: "Journal | None") -> None:
        self._path, self._journal = root / MANIFEST, journal

    def read(self) -> Manifest:
        try:
            stored = jsonc.loads(read_text(self._path, 64 * MEGABYTE))
            return Manifest(
                {key: _element_record(**entry) for key, entry in stored.get("elements", {}).items()},
                {key: _agent_record(**entry) for key, entry in stored.get("agents", {}).items()},
            )
        except (FileNotFoundError, NotADirectoryError):
            return Manifest({}, {})
        except ParseError as error:
            raise FileError(self._path, error.cause, error.line, fix="fix it, or restore it from git") from None
        except (AttributeError, TypeError):
            raise FileError(self._path, "an entry has missing or unknown keys", fix="restore it from git") from None

    @contextlib.contextmanager
    def locked(self) -> Iterator[Manifest]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._journal.locked() if self._journal else FileLock(self._path.with_name(".lock")):
            yield self.read()

    def write(self, entries: Manifest) -> None:
        write_atomic(self._path, dump_json({"elements": _stored(entries.elements), "agents": _stored(entries.agents)}))

    def log(self, change: str, files: Iterable[str]) -> None:
        if self._journal:
            paths = sorted({MANIFEST, *files})
            self._journal.append(FilesChanged(kind="library_changed", actor=HUMAN, change=change, files=paths))


def _stored(records: dict[str, Any]) -> dict[str, Any]:
    return {
        key: {name: value._asdict() if isinstance(value, Origin) else value for name, value in record._asdict().items()}
        for key, record in sorted(records.items())
    }


def _origin(stored: dict[str, str]) -> Origin:
    origin = Origin(**stored)
    if origin.type not in TYPES or not all(isinstance(part, str) for part in origin):
        raise TypeError
    return origin


def _element_record(origin: dict[str, str], hash: str, trusted: object) -> ElementRecord:
    return ElementRecord(_origin(origin), hash, trusted is True)


def _agent_record(template: Any, team: Any, hash: str, given: dict[str, Any], instructions: str) -> AgentRecord:
    return AgentRecord(_origin(template), _origin(team) if team else None, hash, {**given}, instructions)


class Outdated(NamedTuple):
    element: Element
    """As its source has it now."""
    target: str
    """The copy, from the root."""
    edited: bool
    agent: str | None = None
    """Set if the copy is this agent's `identity.md`."""


class UpdateOutcome(NamedTuple):
    outdated: Outdated
    result: str
    """`updated`, `kept` (it has local edits) or `failed`."""
    reason: str = ""


def target_of(element: Element | Origin) -> str:
    """Where an element is installed, from the root."""
    name = elements.file_name(element.name)
    if element.type == elements.POLICY:
        return POLICY_FILE
    if element.type != elements.IDENTITY:
        return f"{LIBRARY}/{element.type}s/{name}" + ("" if element.type == elements.SKILL else ".md")
    if (file := f"{name.removesuffix('.md').upper()}.md") not in DEFAULT_FILE_NAMES:
        raise HiveError(f"an identity file is one of {', '.join(DEFAULT_FILE_NAMES)}, and not {element.name!r}")
    return f"identity/{file}"


def _content_to_write(element: Element) -> Content:
    if element.type == elements.IDENTITY:
        return {"": File(definition_of(element).body.strip().encode() + b"\n")}
    if element.type == elements.POLICY:
        Layer.parse(GLOBAL, element.path, read_text(element.path))
    elif element.type == elements.TEAM:
        team_of(element)
    return elements.content_of(element)


class ElementInstaller:
    """Installs below the index's root. With no `confirm`, whatever needs the user's consent is refused."""

    def __init__(self, index: UnifiedIndex, journal: "Journal | None" = None, confirm: Confirm | None = None) -> None:
        if not index.places.root:
            raise HiveError("there is nowhere to install to", fix="give the index a `root`")
        self.index, self.root, self.confirm = index, index.places.root, confirm
        self.manifest = ManifestFile(self.root, journal)

    def install(
        self, name: str, type: str | None = None, *, source: str | None = None, force: bool = False
    ) -> list[tuple[Element, Path]]:
        """Gives the element and its copy, then the members and skills that it needed and that were not there."""
        try:
            element = self.index.resolve(name, type, preferred=source, refresh=True, accept=lambda e: not e.in_library)
        except NotFoundError:
            present = self.index.resolve(name, type, preferred=elements.LOCAL)
            raise HiveError(f"{present.type} {present.name} is already installed, and no source has another") from None
        if source and element.source.lower() != source.lower():
            self.index.warn(f"{source} has no {name!r}, so the one from {element.source} is used")
        if not force:
            self._require_replaceable(element)
        needed = {e.key: e for e in self.needed_by(element) if not self.is_installed(e)}
        for other in needed.values():
            self.check(other)
        return [(element, self.put(element, force=force)), *((other, self.put(other)) for other in needed.values())]

    def needed_by(self, element: Element) -> Iterator[Element]:
        if element.type == elements.TEAM:
            for member in team_of(element).members.values():
                yield (template := self.part_of(element, member["template"], elements.TEMPLATES))
                yield from self.needed_by(template)
        elif element.type in elements.TEMPLATES:
            for name in names_in(definition_of(element).fields.get("skills")):
                if skill := self.skill_for(element, name):
                    yield skill

    def part_of(self, whole: Element, name: str, types: Sequence[str]) -> Element:
        """A team's member or an agent's skill: the user's own, else the one beside it, else the first in any source."""

        def fitting(offered: list[Element]) -> list[Element]:
            return [e for kind in types for e in offered if e.type == kind and e.name.lower() == name.lower()]

        local = self.index.ask(elements.LOCAL)
        own = [e for e in fitting(local) if e.in_library or e.place.endswith(f"/.hive/{LIBRARY}")]
        origin = self.origin_of(whole)
        beside = own or fitting(local if origin.source == elements.LOCAL else self.index.ask(origin.source))
        nearby = own or sorted(beside, key=lambda e: (e.place != origin.place, -_shared_length(e.file, origin.file)))
        return nearby[0] if nearby else self.index.resolve(name, types)

    def skill_for(self, agent: Element, name: str) -> Element | None:
        try:
            # Claude Code writes a plug-in's skill as `plugin:skill`.
            return self.part_of(agent, name.rpartition(":")[2], [elements.SKILL])
        except NotFoundError as error:
            self.index.warn(f"{agent.name} is missing a skill: {error}")
            return None

    def origin_of(self, element: Element) -> Origin:
        record = self.manifest.read().elements.get(target_of(element)) if element.in_library else None
        return record.origin if record else element.origin

    def with_trust(self, element: Element) -> Element:
        """An installed copy is trusted as its origin is. What the user wrote into the library is trusted."""
        if not element.in_library:
            return element
        records = self.manifest.read().elements
        record = records.get(f"{LIBRARY}/{element.file}") or records.get(target_of(element))
        return element._replace(trusted=record.trusted if record else True)

    def is_installed(self, element: Element) -> bool:
        return element.in_library or self._copy_of(element) is not None

    def _copy_of(self, element: Element) -> Path | None:
        """The user may keep one anywhere in the library, under any file name."""
        if os.path.lexists(path := self.root / target_of(element)):
            return path
        others = [] if element.type in (elements.IDENTITY, elements.POLICY) else self._scan(LIBRARY)
        return next((Path(other.path) for other in others if other.key == element.key), None)

    def check(self, element: Element) -> Content:
        """What would be written. Raises HiveError if the element cannot be installed."""
        folder = (self.root / target_of(element)).parent
        if not is_within(os.path.realpath(folder), os.path.realpath(self.root)):
            raise HiveError(f"{folder} is a link out of {self.root}", fix="replace it with a real folder")
        return _content_to_write(element)

    def put(self, element: Element, *, force: bool = False, over: str | None = None) -> Path:
        """Install just this element. It may replace a copy whose hash is `over`."""
        target, content = target_of(element), self.check(element)
        if element.type == elements.POLICY and not element.trusted:
            self.require_consent(str(element), [f"replaces the policy with:\n{decode(content[''].data)}"])
        with self.manifest.locked() as before:
            if not force and (over is None or over != self._hash_of(target)):
                self._require_replaceable(element)
            replaced, record = self._files_at(target), ElementRecord(element.origin, digest(content), element.trusted)
            # The record comes first: a copy that a crash left without one would pass for the user's own.
            self.manifest.write(Manifest(before.elements | {target: record}, before.agents))
            try:
                elements.write_content(self.root / target, content)
            except BaseException:
                self.manifest.write(before)
                raise
            self.manifest.log(f"{'Update' if over else 'Install'} {element}", [*replaced, *self._files_at(target)])
        return self.root / target

    def require_consent(self, what: str, risks: Sequence[str]) -> None:
        if risks and not (self.confirm and self.confirm(what, risks)):
            raise UnconfirmedError(what, risks)

    def _require_replaceable(self, element: Element) -> None:
        target = target_of(element)
        if element.type == elements.POLICY and (found := self._hash_of(target)):
            record = self.manifest.read().elements.get(target)
            if record and (record.hash, record.origin) == (found, element.origin):
                raise HiveError(f"policy {element.name} is already installed", fix="pass --force to write it again")
            # A policy that nobody has edited can be had again, so another may take its place.
            if found not in (digest(read_content(str(bundled("templates", "hive", target)))), record and record.hash):
                raise HiveError(f"{self.root / target} has been edited", fix="pass --force to replace it")
        elif path := self._copy_of(element):
            cause = f"{element.type} {element.name} is already installed as {path}"
            raise HiveError(cause, fix="pass --force to replace it")

    def _hash_of(self, target: str) -> str | None:
        try:
            return digest(read_content(str(self.root / target))) if os.path.lexists(self.root / target) else None
        except HiveError:
            return "unreadable"

    def _files_at(self, target: str) -> list[str]:
        path = self.root / target
        inside = [str(file.relative_to(self.root)) for file in path.rglob("*") if not file.is_dir()]
        return inside if path.is_dir() else [target]

    def _scan(self, place: str) -> list[Element]:
        folder = self.root / LIBRARY if place == LIBRARY else Path(place)
        bound = "/" if place == LIBRARY else str(folder.parent.parent)
        found = scan_folder(folder, self.index.warn, place=place, cache=self.index.places.cache, links_within=bound)
        return [element._replace(source=elements.LOCAL) for element in found]

    def find_again(self, origin: Origin, asked: dict[str, list[Element]]) -> Element | None:
        """The element as its origin has it now. `asked` keeps the answers, so that a source is fetched once."""
        # A project is looked at wherever the command is run.
        is_local = origin.source == elements.LOCAL
        if (name := origin.place if is_local else origin.source) not in asked:
            asked[name] = self._scan(name) if is_local else self.index.ask(name, refresh=True)
        # It may have moved there, or have a new name.
        here = [e for e in asked[name] if (e.type, e.place) == (origin.type, origin.place)]
        named = [e for e in here if e.name.lower() == origin.name.lower()]
        if not (element := next((e for e in named or here if e.file == origin.file), named[0] if named else None)):
            self.index.warn(f"{origin.type} {origin.name} is no longer in {origin.place or origin.source}")
        return element

    def outdated(self, names: Sequence[str] = ()) -> list[Outdated]:
        """The installed elements, or just the named ones, whose origin has changed."""
        found, asked = [], dict[str, list[Element]]()
        for target, record in self._chosen(names).items():
            if (present := self._hash_of(target)) and (element := self.find_again(record.origin, asked)):
                try:
                    newest = digest(_content_to_write(element))
                except HiveError as error:
                    self.index.warn(f"{element} cannot be installed as it is now: {error}")
                    continue
                if newest not in (record.hash, present):
                    found.append(Outdated(element._replace(name=record.origin.name), target, present != record.hash))
        return found

    def _chosen(self, names: Sequence[str]) -> dict[str, ElementRecord]:
        entries, wanted = self.manifest.read(), {name.lower() for name in names}
        known = {record.origin.name.lower() for record in entries.elements.values()} | entries.agents.keys()
        known |= {origin.name.lower() for record in entries.agents.values() for origin in record.origins}
        for name in sorted(wanted - known):
            hint = f"nearest: {', '.join(nearest(name, known))}" if known else "nothing has been installed yet"
            raise NotFoundError(f"{name!r:.80} is not installed", fix=hint)
        return {key: one for key, one in entries.elements.items() if not wanted or one.origin.name.lower() in wanted}

    def update(self, names: Sequence[str] = (), *, force: bool = False) -> list[UpdateOutcome]:
        """An edited copy is kept, unless forced. One element's failure does not stop the others."""
        outcomes = []
        for outdated in self.outdated(names):
            if outdated.edited and not force:
                outcomes.append(UpdateOutcome(outdated, "kept", "you have edited it; --force replaces your edits"))
                continue
            try:
                self.put(outdated.element, force=force, over=self.manifest.read().elements[outdated.target].hash)
                outcomes.append(UpdateOutcome(outdated, "updated"))
            except HiveError as error:
                outcomes.append(UpdateOutcome(outdated, "failed", str(error)))
        return outcomes


def _shared_length(one: str, other: str) -> int:
    return len(os.path.commonpath([f"/{one}", f"/{other}"]))
