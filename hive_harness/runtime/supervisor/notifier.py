"""Tell the user of each new alert and each goal's result: by the `notify` command, and at each of `notify_urls`."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from urllib.parse import quote

from hive_harness.base.files import read_cache, write_atomic
from hive_harness.base.text import one_line
from hive_harness.mail.turns import back_off
from hive_harness.parts import Parts
from hive_harness.runtime.launch import python_command, signature_of
from hive_harness.runtime.supervisor.threads import BackgroundThread
from hive_harness.store import web_files
from hive_harness.store.alerts import Alert
from hive_harness.store.secrets import REFERENCE

_TIMEOUT, _GAP = 30, 0.5
_FIRST_RETRY = 5
_MOST_AT_ONCE = 8
_TITLES = {
    "approval": "A call waits for your approval",
    "question": "An agent asks you",
    "goal_ready": "A goal is ready",
    "goal_failed": "A goal has failed",
}


class Notifier(BackgroundThread):
    """In a thread, as both may be slow."""

    def __init__(self, hive: Parts) -> None:
        self._hive = hive
        self._process: subprocess.Popen[bytes] | None = None
        self._retries: dict[str, tuple[int, float, Alert]] = {}
        """For each URL that has failed: how often in a row, when to try again, and why."""
        super().__init__(self._work)

    def stop(self) -> None:
        self._join(2)
        self._kill()

    def _work(self) -> None:
        while not self._stopping.is_set():
            self.wanted.wait(_FIRST_RETRY if self._retries else None)
            self.wanted.clear()
            with self._hive.problems.reporting("notifier", "notifications"):
                if not self._stopping.is_set():
                    self._tell()
            self._stopping.wait(_GAP)

    def _tell(self) -> None:
        settings, alerts = self._hive.settings.current(), []
        if settings.notify or settings.notify_urls:
            # Slow, and only this needs them.
            from hive_harness.runtime.goals.board import results
            from hive_harness.runtime.status import alerts_of

            alerts = [
                one
                for one in (*alerts_of(self._hive), *results(self._hive))
                if one.kind not in ("notify", "notify_urls")
            ]
        self._tell_urls(settings.notify_urls, alerts)
        if settings.notify:
            self._tell_command(settings.notify, alerts)
        else:
            self._hive.problems.clear("notify")

    def _tell_command(self, command: str, alerts: list[Alert]) -> None:
        # A command that was fixed is told what the broken one missed.
        before = read_cache(told_file := self._hive.layout.run / "notified.json") or {}
        has_failed = any(alert.kind == "notify" for alert in self._hive.problems.all())
        told = [] if has_failed and before.get("command") != command else before.get("told", [])
        told = [list(Alert(*entry)) for entry in told]  # An earlier release's have fewer fields.
        for alert in (alert for alert in alerts if list(alert) not in told):
            if self._stopping.is_set():
                return
            if failure := self._run(["/bin/sh", "-c", command], alert.to_dict()):
                text = f"the notify command {failure}"
                self._hive.problems.report("notify", Alert("notify", text, "fix `notify` in hive.toml"))
            else:
                self._hive.problems.clear("notify")
        if (after := {"command": command, "told": list(map(list, alerts))}) != before:
            write_atomic(told_file, json.dumps(after), sync=False)

    def _tell_urls(self, urls: Sequence[str], alerts: list[Alert]) -> None:
        """An alert counts as told only once the service has taken it, so an outage of the network loses none."""
        told_file = self._hive.layout.run / "notified-urls.json"
        before = (urls and read_cache(told_file)) or {}
        current = {signature_of(alert): alert for alert in alerts}
        is_partial = self._hive.journal.frozen  # That hides the other alerts, which will be back.
        after = {
            name: [key for key in before.get(name, []) if is_partial or key in current]
            for name in map(signature_of, urls)
        }
        if after != before:
            write_atomic(told_file, json.dumps(after), sync=False)
        self._retries = {url: retry for url, retry in self._retries.items() if url in urls}
        for number, url in enumerate(urls, 1):
            told = after[signature_of(url)]
            new = [key for key in current if key not in told]
            failures, retry_at, _ = self._retries.get(url, (0, 0.0, None))
            if not new:
                self._retries.pop(url, None)
            while new and time.monotonic() >= retry_at and not self._stopping.is_set():
                batch, new = (new, []) if len(new) > _MOST_AT_ONCE else (new[:1], new[1:])
                if failure := self._send(url, [current[key] for key in batch]):
                    alert = Alert(
                        "notify_urls",
                        f"entry {number} of `notify_urls` {failure}",
                        "fix it in hive.toml; it is tried again",
                    )
                    self._retries[url] = failures + 1, time.monotonic() + back_off(_FIRST_RETRY, failures + 1), alert
                    break
                told += batch
                write_atomic(told_file, json.dumps(after), sync=False)  # Now, as we may be stopped during the next.
                self._retries.pop(url, None)
        self._hive.problems.replace("notify_urls-", [alert for _, _, alert in self._retries.values()])

    def _send(self, url: str, alerts: list[Alert]) -> str | None:
        """Gives what went wrong. Many at once are one message, so that a phone does not ring for each."""
        hive, first = self._hive, alerts[0]
        if unset := [name for literal, name in REFERENCE.findall(url) if not literal and name not in os.environ]:
            return f"needs ${{{unset[0]}}}, which the supervisor does not have"
        url = REFERENCE.sub(lambda found: found[0][1:] if found[1] else os.environ[found[2]], url)
        title = f"{len(alerts)} things need you" if alerts[1:] else _TITLES.get(first.kind, "The hive needs you")
        lines = [
            one_line(hive.secrets.mask(alert.text), 200 if alerts[1:] else 600) for alert in alerts[:_MOST_AT_ONCE]
        ]
        page = f"goals/{quote(first.goal, '')}" if first.goal and not alerts[1:] else ""
        link = f"{web_files.address_of(hive.layout, hive.settings.current().web_url)}/{page}"
        # In a child, so that the supervisor stays small, and on stdin, as a URL may hold a password.
        argv = python_command("hive_harness.runtime.supervisor.apprise_sender")
        failure = self._run(argv, {"url": url, "title": title, "text": "\n".join(lines), "link": link})
        return failure and f"fails: {failure.removeprefix('exited with status 1: ')}"

    def _run(self, argv: list[str], data: object) -> str | None:
        """Gives what went wrong."""
        with tempfile.TemporaryFile() as output:
            process = self._process = subprocess.Popen(
                argv, cwd=self._hive.home, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True
            )
            try:
                process.communicate(json.dumps(data).encode() + b"\n", _TIMEOUT)
                how = f"exited with status {process.returncode}"
            except subprocess.TimeoutExpired:
                self._kill()
                how = f"took over {_TIMEOUT} s"
            said = one_line(self._hive.secrets.mask(os.pread(output.fileno(), 2000, 0).decode(errors="replace")))
        return how + (f": {said}" if said else "") if process.wait() else None

    def _kill(self) -> None:
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
