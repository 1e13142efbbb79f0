"""Work that may block, such as on the hive's lock, is done off the thread that draws."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from textual.message_pump import MessagePump

from hive_harness.base.errors import HiveError, cause_of
from hive_harness.base.text import one_line

T = TypeVar("T")


def attempt(work: Callable[[], T]) -> T | HiveError:
    """The result, or the failure as one line."""
    try:
        return work()
    except (HiveError, OSError) as error:
        cause = cause_of(error)
    except Exception as error:  # noqa: BLE001 - The screen must outlive whatever it shows or is asked to do.
        cause = f"{type(error).__name__}: {error}"
    return HiveError(one_line(cause, 1000))


def from_any_thread(owner: MessagePump, callback: Callable[..., object]) -> Callable[..., None]:
    """A way to have `owner` run the callback. Once the application has closed, it does nothing."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    def post(*arguments: object) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(owner.call_later, callback, *arguments, context=context)

    return post


class Latest(Generic[T]):
    """Reads one thing at a time for a widget. What is asked for meanwhile replaces what was waiting."""

    def __init__(self, owner: MessagePump, deliver: Callable[[T | HiveError], None]) -> None:
        self._owner, self._deliver = owner, deliver
        self._waiting: Callable[[], T] | None = None
        self._is_busy = False

    def ask(self, work: Callable[[], T]) -> None:
        if self._is_busy:
            self._waiting = work
            return
        self._is_busy, finish = True, from_any_thread(self._owner, self._finish)
        # A daemon, so that quitting does not wait for a lock that another process holds.
        threading.Thread(target=lambda: finish(attempt(work)), daemon=True).start()

    def _finish(self, result: T | HiveError) -> None:
        work, self._waiting, self._is_busy = self._waiting, None, False
        self._deliver(result)
        if work:
            self.ask(work)
