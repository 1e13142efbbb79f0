"""Where the layers come from."""

import contextlib
import os
from collections.abc import Sequence
from typing import Protocol

from hive_harness.base.errors import FileError, HiveError
from hive_harness.base.files import StrPath, read_text
from hive_harness.permissions.layers import AGENT, GLOBAL, PROJECT, PROJECT_AGENT, Layer, Surfaces, digest_of

PROJECT_FOLDER = ".hive"
POLICY_FILE = "permissions.json"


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
