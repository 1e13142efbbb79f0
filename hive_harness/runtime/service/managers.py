"""What systemd and launchd are told. Both restart a supervisor that crashes, and leave its runners alone meanwhile."""

import contextlib
import os
import plistlib
import re
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from hive_harness.base.errors import HiveError
from hive_harness.base.text import one_line
from hive_harness.providers.logins import place_of

_RESTART_AFTER = 5
# Longer than `hive down` waits for the supervisor to stop its agents and commit.
_TIME_TO_STOP = 100


class Job(NamedTuple):
    home: Path
    argv: list[str]
    env: dict[str, str]


class Manager(Protocol):
    title: str
    program: str
    name: str
    path: Path
    log: str
    """The command that shows the service's output."""
    advice: str

    def text(self, job: Job) -> str: ...

    def enable(self) -> None: ...

    def start(self) -> None: ...

    def disable(self) -> None:
        """Stop it too."""

    def forget(self) -> None:
        """Called once its file is gone."""


class Systemd:
    title, program = "systemd", "systemctl"
    advice = "It stops when you log out, unless you run `loginctl enable-linger`; then it also starts at boot."

    def __init__(self, name: str) -> None:
        self.name = f"{name}.service"
        self.path = place_of(".config/systemd/user", os.environ).absolute() / self.name
        self.log = f"journalctl --user -u {self.name}"

    def text(self, job: Job) -> str:
        argv = job.argv
        if re.search(r"""["'\\$*?\[]""", argv[0]):  # systemd refuses these in a program's path, however quoted.
            argv = ["/bin/sh", "-c", 'exec "$@"', "sh", *argv]
        lines = [
            "# Written by `hive service install`. To change it, use `systemctl --user edit`.",
            "[Unit]",
            f"Description=hive-harness ({str(job.home).replace('%', '%%')})",
            "",
            "[Service]",
            "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in argv),
            *(f"Environment={_quoted(f'{name}={value}')}" for name, value in job.env.items()),
            "Restart=on-failure",
            f"RestartSec={_RESTART_AFTER}",
            f"TimeoutStopSec={_TIME_TO_STOP}",
            "# The supervisor stops the agents itself. If it crashes, they finish their turns.",
            "KillMode=process",
            "# An agent's program that runs out of memory must not stop the hive.",
            "OOMPolicy=continue",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "\n".join(lines) + "\n"

    def enable(self) -> None:
        self._ask("daemon-reload")
        self._ask("enable", self.name)

    def start(self) -> None:
        self._ask("start", self.name)

    def disable(self) -> None:
        self._ask("disable", "--now", self.name)

    def forget(self) -> None:
        self._ask("daemon-reload")

    def _ask(self, *arguments: str) -> None:
        fix = "run it in a login session of your own, not under `su` or `sudo`; with no systemd, use `hive up --detach`"
        _run([self.program, "--user", *arguments], fix)


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


class Launchd:
    title, program = "launchd", "launchctl"
    advice = "It runs while you are logged in and the Mac is awake; `caffeinate -s` keeps it awake."

    def __init__(self, name: str) -> None:
        self.name, self._domain = name, f"gui/{os.getuid()}"
        self.path = Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"
        self._errors = Path.home() / "Library" / "Logs" / f"{name}.log"
        self.log = f"tail {shlex.quote(str(self._errors))}"

    def text(self, job: Job) -> str:
        keys = {
            "Label": self.name,
            "ProgramArguments": job.argv,
            "EnvironmentVariables": job.env,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": _RESTART_AFTER,
            "ExitTimeOut": _TIME_TO_STOP,
            "AbandonProcessGroup": True,
            "ProcessType": "Interactive",  # Any other kind has its processor time and disk access throttled.
            "StandardErrorPath": str(self._errors),  # Its stdout repeats `hive log`, and nothing would rotate it.
        }
        return plistlib.dumps(keys, sort_keys=False).decode()

    def enable(self) -> None:
        self._errors.parent.mkdir(parents=True, exist_ok=True)
        self._ask("enable", f"{self._domain}/{self.name}")

    def start(self) -> None:
        self.disable()  # launchd reads the file only when it loads the job.
        self._ask("bootstrap", self._domain, str(self.path))

    def disable(self) -> None:
        with contextlib.suppress(HiveError):  # It is not loaded.
            self._ask("bootout", f"{self._domain}/{self.name}")

    def forget(self) -> None:
        """launchd keeps nothing of a job that is booted out."""

    def _ask(self, *arguments: str) -> None:
        _run([self.program, *arguments], "run it while logged in at the Mac's screen, or use `hive up --detach`")


MANAGERS: dict[str, Callable[[str], Manager]] = {"systemd": Systemd, "launchd": Launchd}


def _run(argv: list[str], fix: str) -> None:
    limit = _TIME_TO_STOP + 20
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        raise HiveError(f"`{shlex.join(argv)}` took over {limit} s", fix="try again") from None
    if done.returncode:
        said = one_line((done.stderr or done.stdout).decode(errors="replace"), 300)
        raise HiveError(f"`{shlex.join(argv)}` failed: {said or f'status {done.returncode}'}", fix=fix)
