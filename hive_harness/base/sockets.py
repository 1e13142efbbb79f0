"""Listen on a Unix socket in the temporary folder, where a cleaner may remove it at any time."""

import contextlib
import os
import select
import shutil
import socket
import stat
import threading
import time
from collections.abc import Callable

from hive_harness.base.processes import wait_until

WEB_PORT = 4483
"""Where `hive web` listens, unless it is told otherwise."""

_CHECK_EVERY = 0.5
_TOUCH_EVERY = 600
_BACKLOG = 64


def wait_for_paths(*paths: str) -> None:
    """If a cleaner has just removed any of these, give their `Listener` the time to make them again."""
    wait_until(lambda: all(map(os.path.lexists, paths)), 6 * _CHECK_EVERY)


class Listener:
    """Handles each connection in a thread of its own, until `close`. `path` is from `new_socket_path`.

    It keeps the socket's folder, with the links that are in it at the start, too new for a cleaner that goes by age.
    Whatever is removed all the same is made again.
    """

    def __init__(self, path: str, handle: Callable[[socket.socket], None]) -> None:
        self._path, self._folder, self._handle = path, os.path.dirname(path), handle
        self._links = {entry.path: os.readlink(entry) for entry in list(os.scandir(self._folder)) if entry.is_symlink()}
        # One whose file is gone stays open: a sandbox that was started before still has that file mounted.
        self._sockets: dict[int, socket.socket] = {}
        self._poll, self._lock, self._is_closed = select.poll(), threading.Lock(), False
        self._listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        """Remove the folder. It does not wait for the connections that are open."""
        with self._lock:
            self._is_closed = True
            for listening in self._sockets.values():
                listening.close()
            if self._owns_folder():
                shutil.rmtree(self._folder, ignore_errors=True)

    def _listen(self) -> None:
        with contextlib.ExitStack() as on_error:
            listening = on_error.enter_context(socket.socket(socket.AF_UNIX))
            listening.bind(self._path)
            listening.listen(_BACKLOG)
            on_error.pop_all()
        listening.setblocking(False)
        self._sockets[listening.fileno()] = listening
        self._poll.register(listening, select.POLLIN)

    def _serve(self) -> None:
        while True:
            ready = self._poll.poll(_CHECK_EVERY * 1000)
            try:
                with self._lock:
                    if self._is_closed:
                        return
                    for descriptor, _ in ready:
                        self._accept(self._sockets[descriptor])
                    self._restore()
            except OSError:
                time.sleep(0.2)  # Out of file handles, say. The caller stays in the queue, and this loop would spin.

    def _accept(self, listening: socket.socket) -> None:
        def handle() -> None:
            with connection:
                self._handle(connection)

        connection, _ = listening.accept()
        connection.setblocking(True)
        threading.Thread(target=handle, daemon=True).start()

    def _owns_folder(self) -> bool:
        """Its name is no secret, so once it was gone, another user may have made it."""
        try:
            status = os.lstat(self._folder)
        except OSError:
            return False
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077

    def _restore(self) -> None:
        if not os.path.lexists(self._folder):
            os.makedirs(self._folder, 0o700)
        if not self._owns_folder():
            return
        if not os.path.lexists(self._path):
            self._listen()
        for link, target in self._links.items():
            if not os.path.lexists(link):
                os.symlink(target, link)
        if time.time() - os.lstat(self._path).st_mtime > _TOUCH_EVERY:
            for path in (self._folder, self._path, *self._links):
                os.utime(path, follow_symlinks=False)
