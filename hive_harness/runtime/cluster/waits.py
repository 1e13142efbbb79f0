"""The work that cannot be placed. Each record names the process that waits, so none can go stale."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.files import dump_json, list_names, read_cache, write_atomic
from hive_harness.base.processes import ProcessId
from hive_harness.store.alerts import Alert
from hive_harness.store.layout import Layout


class Wait(NamedTuple):
    agent: str
    what: str  # Such as "ada", or "the check of ada".
    signature: str  # Equal for work that needs the same of the same cluster.
    text: str
    fix: str

    @property
    def alert(self) -> Alert:
        return Alert("cluster", f"{self.what} waits for a node: {self.text}", self.fix, self.agent)


def signature(address: str, needs: object) -> str:
    return hashlib.sha256(ascii((address, needs)).encode()).hexdigest()[:16]


def new_record(layout: Layout) -> Path:
    return layout.run / "cluster-waits" / f"{os.urandom(6).hex()}.json"


def write(record: Path, wait: Wait) -> None:
    record.parent.mkdir(exist_ok=True)
    write_atomic(record, dump_json({**ProcessId.own()._asdict(), "wait": list(wait)}), sync=False)


def current(layout: Layout) -> Iterator[Wait]:
    for name in list_names(folder := layout.run / "cluster-waits"):
        if name.endswith(".json") and ProcessId.if_alive(record := read_cache(folder / name)):
            yield Wait(*record["wait"])
