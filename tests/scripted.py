"""A provider from outside the package, whose model does as its mail says: a JSON list of steps."""

import functools
import json
import os
import threading

from hive_harness import providers
from hive_harness.providers import Outcome, Result, ToolCall, Traits, Usage


def install(folder, monkeypatch):
    """Make it known as `scripted`, here and in the processes that we start."""
    info = folder / "site" / "scripted-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: scripted\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[hive_harness.providers]\nscripted = {__name__}:Scripted\n")
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(info.parent), os.path.dirname(os.path.dirname(__file__))]))
    # A cache of its own, so that no later test finds this provider.
    monkeypatch.setattr(providers, "_entry_points", functools.cache(providers._entry_points.__wrapped__))


class Scripted:
    traits = Traits(gated=True, one_message=True)

    def __init__(self, launch, host, session_id):
        self._host, self._session_id, self._interrupted = host, session_id, threading.Event()

    @classmethod
    def check(cls, launch):
        pass

    @classmethod
    def terminal(cls, launch, session_id):
        code = 'echo "$0 $PWD"; until test -e leave; do sleep 0.01; done'
        return ["sh", "-c", code, session_id], dict(launch.env)

    def run(self, turn):
        self._interrupted.clear()
        if not self._session_id:
            self._session_id = "conversation-1"
            self._host.session_opened(self._session_id)
        for step in json.loads(turn.message["body"]):
            if self._interrupted.is_set():
                return Result(Outcome.FAILED, "interrupted")
            if "use" in step:
                self._host.used(Usage(**step["use"]))
            elif "shell" in step and self._host.judge(ToolCall("bash", {"command": step["shell"]})).allowed:
                self._host.tool_ended(step["shell"], step.get("fails", False))
            elif "limited" in step and not turn.message.get("repeat"):
                return Result(Outcome.RATE_LIMITED, "429", step["limited"])
            elif "hang" in step and not turn.message.get("repeat"):
                self._interrupted.wait()
                return Result(Outcome.FAILED, "interrupted")
        return Result(Outcome.DONE, "finished")

    def interrupt(self):
        self._interrupted.set()

    def close(self):
        pass
