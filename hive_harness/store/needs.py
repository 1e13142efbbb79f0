"""An entry of *needs you*, and a place for those that cannot be worked out again from the hive's files."""

from typing import NamedTuple

from hive_harness.base.files import dump_json, list_names, read_cache, remove, write_atomic
from hive_harness.store.layout import Layout


class Need(NamedTuple):
    kind: str
    text: str
    fix: str


class Problems:
    """Troubles that one process meets and another must show, such as commits that wait. One for each key."""

    def __init__(self, layout: Layout) -> None:
        self._folder = layout.run / "problems"

    def report(self, key: str, need: Need) -> None:
        path = self._folder / f"{key}.json"
        if read_cache(path) != list(need):
            write_atomic(path, dump_json(list(need)), sync=False)

    def clear(self, key: str) -> None:
        remove(self._folder / f"{key}.json")

    def all(self) -> list[Need]:
        found = (read_cache(self._folder / name) for name in list_names(self._folder) if name.endswith(".json"))
        return [Need(*entry) for entry in found if entry]
