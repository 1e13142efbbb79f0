"""The stream of events, by which pages stay live."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.operations import Client
from hive_harness.web.access import is_signed_in

_LOOK_EVERY = 0.25
# For what leaves no trace that we look at: a file that is edited in place, a merge in git, or time passing.
_REFRESH_EVERY = 20


class Stream:
    def __init__(self, client: Client) -> None:
        self._client, self._passive = client, client.telling(client.warn, passive=True)

    async def respond(self, request: Request) -> Response:
        after = request.headers.get("last-event-id") or request.query_params.get("after")
        if after is not None and not (after.isdecimal() and len(after) < 18):
            raise HiveError("`after` must be the number of an event", fix="give its `seq`")
        seq = int(after) if after else await run_in_threadpool(self._newest)
        return StreamingResponse(self._frames(request, seq), media_type="text/event-stream")

    def _newest(self) -> int:
        return max((event["seq"] for event in ops.status.log(self._passive, limit=1)), default=0)

    def _read(self, seq: int, *, is_due: bool) -> list[ops.status.LogEntry]:
        with contextlib.suppress(HiveError, OSError):  # The page has an alert for that.
            if is_due or not ops.setup.is_up(self._client):
                ops.web.take_in(self._client)
            return ops.web.events_after(self._client, min(seq, self._newest()))
        return []

    async def _frames(self, request: Request, seq: int) -> AsyncIterator[str]:
        agent, seen, due_at = request.query_params.get("agent"), "", 0.0
        yield "retry: 1000\n\n"
        while not self._client.is_gone():
            is_due = time.monotonic() >= due_at
            if (stamp := ops.web.change_stamp(self._client, agent)) != seen or is_due:
                if not is_signed_in(request, ops.web.web_access(self._client)[0]):
                    return
                seen, due_at = stamp, time.monotonic() + _REFRESH_EVERY if is_due else due_at
                events = await run_in_threadpool(self._read, seq, is_due=is_due)
                seq = events[-1]["seq"] if events else seq
                frames = (f"id: {event['seq']}\ndata: {json.dumps(event)}\n\n" for event in events)
                yield "".join([*frames, "event: changed\ndata: {}\n\n"])
            await asyncio.sleep(_LOOK_EVERY)
