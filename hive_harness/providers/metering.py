"""Turn a CLI's token counts into usage reports that neither drop nor repeat any."""

import contextlib
import json
import threading
from collections.abc import Iterator
from pathlib import Path

from hive_harness.base.jsonc import Json
from hive_harness.providers.json_process import MALFORMED
from hive_harness.providers.protocol import Host, Usage


def plus(first: Usage, second: Usage) -> Usage:
    """The tokens of both, under the second's model."""
    read, written = first.input_tokens + second.input_tokens, first.output_tokens + second.output_tokens
    return Usage(read, written, None, first.cached_tokens + second.cached_tokens, second.model or first.model)


def beyond(total: Usage, before: Usage) -> Usage:
    """What a running total has that an earlier one had not."""
    return Usage(
        max(total.input_tokens - before.input_tokens, 0),
        max(total.output_tokens - before.output_tokens, 0),
        None if total.usd is None else max(total.usd - (before.usd or 0), 0),
        max(total.cached_tokens - before.cached_tokens, 0),
        total.model,
    )


class TokenCounter:
    """Counts tokens that several sources report, each late or with gaps. Whichever is ahead is reported."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()
        self._totals: dict[str, Usage] = {}
        self._reported = Usage()

    def add(self, source: str, usage: Usage) -> None:
        with self._lock:
            total = self._totals[source] = plus(self._totals.get(source, Usage()), usage)
            added = beyond(total, self._reported)
            self._reported = plus(self._reported, added)
            if added.input_tokens or added.output_tokens:
                self._host.used(added)


class Tail:
    """Follows a CLI's own record of a session, a file of JSON lines that may not exist yet."""

    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self._offset = path, offset

    def new_records(self, mark: bytes) -> Iterator[Json]:
        """The new records that hold `mark`, which spares parsing the others."""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                with contextlib.suppress(*MALFORMED):
                    if mark in line and isinstance(record := json.loads(line), dict):
                        yield record
