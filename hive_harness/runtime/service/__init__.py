"""Run a hive's supervisor as a service of the user's: under systemd, or under launchd on macOS."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

from hive_harness.base.errors import HiveError
from hive_harness.base.files import remove, write_atomic
from hive_harness.runtime.launch import python_command
from hive_harness.runtime.service import environment
from hive_harness.runtime.service.managers import MANAGERS, Job
from hive_harness.store.layout import Layout


class Service:
    """One for a home, whichever path leads there."""

    def __init__(self, layout: Layout, manager: str | None = None) -> None:
        manager = manager or ("launchd" if sys.platform == "darwin" else "systemd")
        if manager not in MANAGERS:
            raise HiveError(f"there is no service manager {manager!r:.80}", fix=f"choose {' or '.join(MANAGERS)}")
        self._home = layout.home.resolve()
        label = re.sub("[^a-z0-9]+", "-", self._home.name.lower())[:30].strip("-").removeprefix("hive-")
        name = "-".join(filter(None, ["hive", label, hashlib.sha256(os.fsencode(self._home)).hexdigest()[:8]]))
        self.manager = MANAGERS[manager](name)
        self.env_file = environment.file_for(name)

    @property
    def path(self) -> Path:
        return self.manager.path

    def text(self) -> str:
        argv = python_command("hive_harness", "--home", self._home, "up")
        env = environment.carried() | {environment.FILE_VARIABLE: str(self.env_file)}
        for value in (*argv, *env.values()):
            if re.search("[\0-\x1f\x7f\ud800-\udfff]", value):
                text = f"a service cannot name {value!a:.300}, which has a control character or is not UTF-8"
                raise HiveError(text, fix="rename that folder, or use `hive up --detach`")
        return self.manager.text(Job(self._home, argv, env))

    def install(self, *, start: bool) -> None:
        """It starts at each login from now on, and with `start` also at once."""
        text, is_new = self.text(), not self.path.exists()
        if not shutil.which(self.manager.program):
            cause = f"{self.manager.program} is not on the PATH, so this system has no {self.manager.title}"
            raise HiveError(cause, fix="use `hive up --detach`, or have your own service manager run `hive up`")
        environment.create_file(self.env_file)
        write_atomic(self.path, text)
        try:
            self.manager.enable()
        except HiveError:
            if is_new:
                remove(self.path)
            raise
        if start:
            self.manager.start()

    def uninstall(self) -> bool:
        """Stops it, and leaves the file of keys. Tells whether it was installed."""
        if not os.path.lexists(self.path):
            return False
        if shutil.which(self.manager.program):
            self.manager.disable()
        remove(self.path)
        if shutil.which(self.manager.program):
            self.manager.forget()
        return True
