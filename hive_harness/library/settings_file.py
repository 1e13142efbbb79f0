"""Change a key of `hive.toml`, and keep all else in the file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hive_harness.base.errors import FileError
from hive_harness.base.files import read_text, write_atomic
from hive_harness.base.text import normal_key
from hive_harness.store.settings import FORMAT


def save_setting(path: Path, name: str, value: Any) -> None:
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        document = tomlkit.parse(read_text(path) if path.exists() else f"format = {FORMAT}\n")
    except TOMLKitError as error:
        raise FileError(path, "not valid TOML", getattr(error, "line", 1), fix="fix it first") from None
    key = next((key for key in document if normal_key(key) == name), name)
    if isinstance(value, Mapping) and isinstance(table := document.get(key), dict):
        for stale in set(table) - set(value):
            del table[stale]
        table.update(value)
    else:
        document[key] = value
    write_atomic(os.path.realpath(path), tomlkit.dumps(document))
