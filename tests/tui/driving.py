"""Two ways to sit in front of `hive top`: Textual's pilot, and a pseudo-terminal."""

import asyncio
import contextlib
import fcntl
import functools
import itertools
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

from textual import events

from hive_harness.operations import Client
from hive_harness.tui.app import Top
from tests.team import HIVE, PATIENCE


def piloted(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        """As the pilot's, but it types a word into a field at once, and does not wait for the CPU to be idle."""
        for key, following in itertools.pairwise([*keys, ""]):
            is_mid_word = self.app.screen.focused and len(key) == len(following) == 1
            name = {" ": "space", "?": "question_mark", "@": "at"}.get(key, key)
            self.app.post_message(events.Key(name, key if len(key) == 1 else None))
            if not is_mid_word:
                await self.pilot.pause(0)
                await self.pilot.pause(0)  # The first wait was for the screen that the key may have left.

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.strips)

    def line_with(self, text):
        return next((line for line in self.screen.split("\n") if text in line), "")

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, f"never came true:\n{self.screen}"
            await asyncio.sleep(0.02)
        return found

    async def sees(self, *texts):
        await self.until(lambda: all(map(self.screen.__contains__, texts)))

    async def sees_no(self, text):
        await self.until(lambda: text not in self.screen)


@contextlib.asynccontextmanager
async def top(team, size=(80, 24)):
    client = Client(team.home, passive=True)
    async with Top(client).run_test(size=size) as pilot:
        user = User(pilot)
        await user.until(lambda: user.app.refresher.snapshot.version)
        await pilot.pause()
        yield user
    client.close()


class Terminal:
    """The real command. `raw` is all that it has written."""

    def __init__(self, home, env=None):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "VISUAL")}
        whole = {**inherited, "TERM": "xterm-256color", "HIVE_HOME": str(home), **(env or {})}
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave)
        self.process = subprocess.Popen([*HIVE, "top"], env=whole, start_new_session=True, **streams)
        os.close(slave)
        self.raw = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def read(self, timeout):
        if select.select([self._master], [], [], timeout)[0]:
            with contextlib.suppress(OSError):  # The program has left.
                self.raw += os.read(self._master, 1 << 16)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.raw[-3000:]
            self.read(0.05)

    def shows(self, text):
        self.until(lambda: text.encode() in re.sub(rb"\x1b\[[0-9;?]*[A-Za-z]", b"", self.raw))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def quit(self):
        self.type("q")
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode
