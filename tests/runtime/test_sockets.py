"""A cleaner of the temporary folder takes no socket away for good."""

import contextlib
import json
import os
import socket
import time
from pathlib import Path

from hive_harness.base.files import new_socket_path
from hive_harness.base.sockets import Listener, wait_for_paths
from hive_harness.providers import Verdict
from hive_harness.providers.calls import hook_socket
from tests.team import Team, eventually


def clean(folder):
    """In one step, so that nothing is made again half-way."""
    folder.rename(gone := folder.with_name(f"{folder.name}-gone"))
    for path in gone.iterdir():
        path.unlink()
    gone.rmdir()


def ask(path, question=b"{}\n"):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
        connection.connect(os.fspath(path))
        connection.sendall(question)
        return lines.readline()


def test_an_agent_keeps_its_commands_whatever_is_removed_between_turns_or_in_one(tmp_path):
    # No PATH can name this home, so the agent needs the `hive` beside its socket.
    with Team(tmp_path, "a:b") as team:
        team.add("ada", 'if grep -q clean; then rm "$HIVE_SOCKET"; fi; hive board add hi && echo ok', max_attempts=1)
        team.up()
        assert team.ask("ada", "clean") == "ok"
        folder = (team.home / "run/agents/ada/socket").readlink().parent
        for remove in ((folder / "hive").unlink, lambda: clean(folder)):
            remove()
            assert team.ask("ada", "go") == "ok"
    eventually(lambda: not folder.exists())


def test_the_hooks_socket_comes_back():
    with hook_socket(lambda call: Verdict(True, call["tool"])) as path:
        clean(Path(path).parent)
        wait_for_paths(path)
        assert json.loads(ask(path, b'{"tool": "ls"}\n')) == {"allowed": True, "reason": "ls"}
    assert not Path(path).parent.exists()


def test_a_socket_never_looks_old_and_is_not_made_in_a_folder_that_others_can_enter():
    folder = (path := Path(new_socket_path("hive-"))).parent
    (link := folder / "hive").symlink_to("anywhere")
    with contextlib.closing(Listener(str(path), lambda connection: connection.sendall(connection.recv(9)))):
        for entry in (folder, link, path):
            os.utime(entry, (0, 0), follow_symlinks=False)
        eventually(lambda: all(entry.lstat().st_mtime > time.time() - 600 for entry in (folder, link, path)))
        folder.chmod(0o777)
        path.rename(moved := folder / "moved")
        # Each connection is followed by a look at the folder.
        assert ([ask(moved), ask(moved)], path.exists()) == ([b"{}\n"] * 2, False)
        folder.chmod(0o700)
        eventually(path.exists)
        assert [ask(moved), ask(path)] == [b"{}\n"] * 2
