"""Which texts of projects' policy files the operator has trusted: `hive/trust.json`, a hash for each path."""

import os
from pathlib import Path

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError, HiveError, hint
from hive_harness.base.files import StrPath, dump_json, list_names, read_text, write_atomic
from hive_harness.base.text import well_formed
from hive_harness.permissions.layers import POLICY_FILE, PROJECT, PROJECT_FOLDER, Layer
from hive_harness.store.events import Trusted
from hive_harness.store.journal import Journal
from hive_harness.store.layout import HUMAN, Layout

TRUST = "trust.json"
_FILES = "files"
_HASH = "sha256:"


def trust(layout: Layout, folder: StrPath) -> list[Path]:
    """Trust a project's policy files as they are now, and give their paths. Hold the hive's lock around this.

    Raises HiveError if there is no such folder, or if one of the files or `trust.json` is broken.
    """
    if not os.path.isdir(folder := os.path.expanduser(folder)):
        raise HiveError(f"{folder} is not a folder", fix=f"name the project whose {PROJECT_FOLDER}/ you want to trust")
    project = os.path.join(os.path.realpath(folder), PROJECT_FOLDER)
    paths = [path for path in _policy_files(project) if os.path.exists(path)]
    hashes = {well_formed(path): _HASH + Layer.parse(PROJECT, path, read_text(path)).digest for path in paths}
    document, files = _read(layout)
    others = {path: value for path, value in files.items() if not path.startswith(well_formed(f"{project}/"))}
    if others | hashes != files:
        write_atomic(layout.path(TRUST), dump_json({**document, _FILES: dict(sorted((others | hashes).items()))}))
    return [Path(path) for path in paths]


def trust_project(journal: Journal, folder: StrPath) -> list[Path]:
    with journal.locked():
        if paths := trust(journal.layout, folder):
            project = well_formed(os.path.realpath(os.path.expanduser(folder)))
            journal.append(Trusted(kind="trusted", actor=HUMAN, folder=project, files=[TRUST]))
    return paths


def is_trusted(layout: Layout, layer: Layer) -> bool:
    """A `trust.json` that is broken trusts nothing."""
    try:
        return str(_read(layout)[1].get(well_formed(layer.path))).strip().lower() == _HASH + layer.digest
    except FileError:
        return False


def trust_error(layout: Layout) -> FileError | None:
    try:
        _read(layout)
    except FileError as error:
        return error
    return None


def _policy_files(project: str) -> list[str]:
    agents = [f"{project}/agents/{name}" for name in list_names(f"{project}/agents") if name.endswith(".md")]
    return [f"{project}/{POLICY_FILE}", *agents]


def _read(layout: Layout) -> tuple[dict[str, object], dict[str, object]]:
    """The whole document, and its map of files."""
    path = layout.path(TRUST)
    try:
        document = jsonc.read_file(path)
    except FileNotFoundError:
        return {}, {}
    if isinstance(document, dict) and _FILES not in document:
        for key in document:
            if close := hint(key, [_FILES], cutoff=0.75):
                raise FileError(path, f"the key {key!r:.40} is not read", fix=close)
    if not isinstance(document, dict) or not isinstance(files := document.get(_FILES, {}), dict):
        raise FileError(path, f'the file must be {{"{_FILES}": {{PATH: "{_HASH}..."}}}}')
    return document, files
