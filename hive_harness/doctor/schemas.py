"""Whether the schemas that editors read are this release's."""

import functools
import os
from collections.abc import Iterator

from hive_harness.base.errors import FileError
from hive_harness.base.files import read_text, write_atomic
from hive_harness.doctor.findings import NOTE, Finding
from hive_harness.parts import Parts
from hive_harness.permissions.layers import POLICY_FILE
from hive_harness.schemas import schema_files
from hive_harness.store.events import FilesChanged
from hive_harness.store.layout import HUMAN, POLICY_SCHEMA, SETTINGS, SETTINGS_SCHEMA

_DESCRIBED = {SETTINGS_SCHEMA: SETTINGS, POLICY_SCHEMA: POLICY_FILE}


def check(hive: Parts) -> Iterator[Finding]:
    for name, data in schema_files().items():
        path, write = hive.layout.path(name), functools.partial(_write, hive, name, data)
        if os.path.lexists(path):
            if _text_of(path) != data.decode():
                yield Finding("files", NOTE, f"{path} is not this release's schema", "write it anew", write)
        elif name in _text_of(hive.layout.path(_DESCRIBED[name])):
            yield Finding("files", NOTE, f"{path} is missing, and {_DESCRIBED[name]} names it", "hive init", write)


def _text_of(path: str) -> str:
    try:
        return read_text(path)
    except (FileError, FileNotFoundError):
        return ""


def _write(hive: Parts, name: str, data: bytes) -> None:
    with hive.journal.action():
        write_atomic(hive.layout.path(name), data)
        change = f"Write {name} for this release"
        hive.journal.append(FilesChanged(kind="library_changed", actor=HUMAN, change=change, files=[name]))
