"""Policy files: where the layers come from, and each as rules that know their line."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, cast

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, ParseError, located_in, nearest
from hive_harness.base.files import StrPath, read_text
from hive_harness.base.text import one_line, well_formed
from hive_harness.permissions.results import STRICTNESS, State

GLOBAL = "global"
PROJECT = "project"
AGENT = "agent"
PROJECT_AGENT = "project-agent"
PROJECT_FOLDER = ".hive"
POLICY_FILE = "permissions.json"

_KEY = "permission"
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}]', re.DOTALL)

LineFinder = Callable[[tuple[Any, ...]], int]


class Rule(NamedTuple):
    surface: str
    pattern: str
    state: State
    origin: str
    file: str | None = None
    line: int | None = None
    reason: str = ""


Surfaces = Mapping[str, Rule | Mapping[str, Rule]]
"""For each surface, one verdict or a map of patterns. The two merge differently."""


@dataclass(frozen=True)
class Layer:
    origin: str
    path: str
    digest: str
    """The SHA-256 of the file's text, whatever its encoding and line ends."""
    surfaces: Surfaces = field(default_factory=dict)
    """For a broken layer: the rules of its last valid text, if that is known."""
    error: FileError | None = None

    @classmethod
    @functools.lru_cache(256)  # Each listing of the alerts loads every agent's layers anew.
    def parse(cls, origin: str, path: str, text: str) -> "Layer":
        """Read JSON, or the front matter of a `.md` file. Raises FileError."""
        with located_in(path):
            permission, line_of = _read_front_matter(text) if path.endswith(".md") else _read_json(text)
            return cls(origin, path, digest_of(text), _RuleReader(origin, path, line_of).surfaces(permission))

    def __fspath__(self) -> str:
        """So that an `is_trusted` that was written for a path works."""
        return self.path

    @property
    def in_project(self) -> bool:
        return self.origin in (PROJECT, PROJECT_AGENT)

    @property
    def rules(self) -> list[Rule]:
        return [rule for entry in self.surfaces.values() for rule in rules_of(entry)]


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def rules_of(entry: Rule | Mapping[str, Rule]) -> list[Rule]:
    return [entry] if isinstance(entry, Rule) else list(entry.values())


@functools.lru_cache(16)  # Every checkout of a project has the same text under another path.
def _read_json(text: str) -> tuple[object, LineFinder]:
    if not text.strip():
        raise ParseError("the file is empty", fix=f'write {{"{_KEY}": {{}}}} or delete it')
    document = jsonc.loads(text)
    if not isinstance(document, dict):
        raise ParseError(f'a policy is an object, {{"{_KEY}": {{...}}}}')
    lines = _json_lines(text)
    for key, value in document.items():
        # Rules in the wrong place would be ignored, and their denies with them.
        misplaced = value in ("allow", "ask", "deny") or (isinstance(value, dict) and _KEY not in document)
        if key != _KEY and (misplaced or _resembles_key(key)):
            raise ParseError(f'rules belong under "{_KEY}", not "{one_line(key, 40)}"', lines.get((key,), 1))
    return document.get(_KEY, {}), lambda keys: lines.get((_KEY, *keys), 1)


def _json_lines(text: str) -> dict[tuple[str, ...], int]:
    """The line of each key of valid JSON, by the keys that lead to it."""
    lines: dict[tuple[str, ...], int] = {}
    keys: list[str] = []
    line, position = 1, 0
    for token in _JSON_TOKEN.finditer(jsonc.strip(text)):
        if token[0] == "{":
            keys.append("")
        elif token[0] == "}":
            keys.pop()
        elif token[2]:
            line, position = line + text.count("\n", position, token.start()), token.start()
            keys[-1] = json.loads(token[1], strict=False)
            lines.setdefault(tuple(keys), line)
    return lines


def _resembles_key(key: str) -> bool:
    return bool(nearest(key, [_KEY], 1, cutoff=0.85))


def _read_front_matter(text: str) -> tuple[object, LineFinder]:
    from hive_harness.base.frontmatter import Document

    if not text.strip():
        raise ParseError("the file is empty")
    document = Document.parse(text)
    keys = [key for key in document.fields if _resembles_key(str(key))]
    for key in keys:
        if str(key).strip().lower() != _KEY or key != keys[0]:
            raise ParseError(f"rules belong under one `{_KEY}:`, not `{key}:`", document.line_of(key))
    permission = document.fields[keys[0]] if keys else None

    def line_of(path: tuple[Any, ...]) -> int:
        line, node = document.line_of(keys[0]), permission
        for key in path:
            if position := (getattr(getattr(node, "lc", None), "data", None) or {}).get(key):
                line = document.fields_line + position[0]
            node = cast(Any, node)[key]
        return line

    return {} if permission is None else permission, line_of


@dataclass
class _RuleReader:
    origin: str
    path: str
    line_of: LineFinder

    def surfaces(self, permission: object) -> Surfaces:
        if not isinstance(permission, Mapping):
            raise ParseError(f'`{_KEY}` must map tools to verdicts, such as {{"*": "ask"}}', self.line_of(()))
        return {self._name((key,)): self._surface(key, value) for key, value in permission.items()}

    def _name(self, keys: tuple[Any, ...]) -> str:
        if not isinstance(keys[-1], str):
            raise ParseError(f"the key {keys[-1]!r:.40} must be text", self.line_of(keys), fix="put it in quotes")
        if "\0" in keys[-1]:
            raise ParseError("a key holds a zero byte", self.line_of(keys))
        return well_formed(str(keys[-1]))

    def _surface(self, surface: str, value: object) -> Rule | dict[str, Rule]:
        if not isinstance(value, Mapping) or ("action" in value and value.keys() <= {"action", "reason"}):
            return self._rule((surface,), "*", value)
        names = {key: self._name((surface, key)) for key in value}
        return {name: self._rule((surface, key), name, value[key]) for key, name in names.items()}

    def _rule(self, keys: tuple[str, ...], pattern: str, value: object) -> Rule:
        state, reason = (value.get("action"), value.get("reason")) if isinstance(value, Mapping) else (value, None)
        line, name = self.line_of(keys), one_line(keys[-1], 60)
        if not isinstance(state, str) or state not in STRICTNESS:
            found = f", not {state!r:.40}" if isinstance(state, str) else ', or {"action": ..., "reason": ...}'
            raise ParseError(f"`{name}` must be allow, ask or deny{found}", line)
        if not isinstance(reason, str | None):
            raise ParseError(f"the reason of `{name}` must be text", line)
        surface, why = well_formed(str(keys[0])), one_line(reason or "", 1000)
        return Rule(surface, pattern, cast(State, str(state)), self.origin, self.path, line, why)


class PolicyLoader(Protocol):
    def load(self, cwd: str | None, agent_name: str | None) -> Sequence[Layer]:
        """The layers that exist now, lowest first. It is called for every check."""


class TextKeeper(Protocol):
    """Remembers the last valid text of each file, so that its denies outlive a bad edit."""

    def keep(self, path: str, text: str | None) -> None:
        """None says that the file is gone."""

    def recall(self, path: str) -> str | None: ...


class FilePolicyLoader:
    """Reads the four files. It compares their text, since two quick saves can share a size and a time."""

    def __init__(self, agent_dir: StrPath | None = None, keeper: TextKeeper | None = None) -> None:
        self._agent_dir = os.path.abspath(os.path.expanduser(agent_dir)) if agent_dir else None
        self._keeper = keeper
        self._seen: dict[tuple[str, str], tuple[str | None, Layer | None]] = {}

    def files(self, cwd: str | None, agent_name: str | None) -> list[tuple[str, str]]:
        """Each layer's name and path, whether or not the file exists."""
        if agent_name and (agent_name in (".", "..") or not set(agent_name).isdisjoint("/\\\0")):
            raise HiveError(f"{agent_name!r:.80} is not an agent's name")
        root, project = self._agent_dir, cwd and f"{cwd.rstrip('/')}/{PROJECT_FOLDER}"
        places = [
            (GLOBAL, root and f"{root}/{POLICY_FILE}"),
            (PROJECT, project and f"{project}/{POLICY_FILE}"),
            (AGENT, root and agent_name and f"{root}/agents/{agent_name}/identity.md"),
            (PROJECT_AGENT, project and agent_name and f"{project}/agents/{agent_name}.md"),
        ]
        return [(origin, path) for origin, path in places if path]

    def load(self, cwd: str | None, agent_name: str | None) -> list[Layer]:
        return [layer for origin, path in self.files(cwd, agent_name) if (layer := self._layer(origin, path))]

    def _layer(self, origin: str, path: str) -> Layer | None:
        try:
            text = _text_if_present(path)
        except FileError as error:
            self._seen.pop((origin, path), None)
            return self._broken(origin, error, str(error))
        seen = self._seen.get((origin, path))
        if seen is None or seen[0] != text:
            seen = self._seen[origin, path] = text, self._parse(origin, path, text)
        return seen[1]

    def _parse(self, origin: str, path: str, text: str | None) -> Layer | None:
        try:
            layer = None if text is None else Layer.parse(origin, path, text)
        except FileError as error:
            return self._broken(origin, error, text or "")
        if self._keeper is not None:
            self._keeper.keep(path, text)
        return layer

    def _broken(self, origin: str, error: FileError, text: str) -> Layer:
        surfaces: Surfaces = {}
        kept = None if self._keeper is None else self._keeper.recall(error.path)
        if kept:
            with contextlib.suppress(FileError):
                surfaces = Layer.parse(origin, error.path, kept).surfaces
        return Layer(origin, error.path, digest_of(f"{text}\0{kept}"), surfaces, error)


def _text_if_present(path: str) -> str | None:
    try:
        return read_text(path)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise FileError(path, "the file is a link to nothing") from None
        return None
    except OSError as error:
        raise FileError(path, f"the file cannot be read: {error.strerror}") from None
