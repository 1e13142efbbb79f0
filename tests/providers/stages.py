"""How to make each provider's program do what a test needs. A new provider adds a stage and a line in STAGES."""

import os
import shlex
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pytest

from hive_harness.providers import Launch, Provider, Result, Turn, load_provider
from tests.clis.mock_model import Json, MockModel
from tests.providers.host import RecordingHost


def mail(text: str) -> Turn:
    return Turn(text, {"from": "human", "body": text})


class Stage:
    """One agent's folders, host and provider."""

    marks: ClassVar[list[pytest.MarkDecorator]] = []

    def __init__(self, name: str, request: pytest.FixtureRequest) -> None:
        self.kind = load_provider(name)
        self.root: Path = request.getfixturevalue("tmp_path")
        self.cwd, scratch = self.root / "Zoë's 日本 $x", self.root / "scratch"
        self.cwd.mkdir()
        scratch.mkdir()
        self.launch = Launch(self.cwd, {"PATH": os.defpath}, "You are Ada.", scratch)
        self.host = RecordingHost()
        self._provider: Provider | None = None
        self._threads = ThreadPoolExecutor()

    @property
    def provider(self) -> Provider:
        return self._provider or self.start()

    def start(self, session_id: str | None = None, **changes: Any) -> Provider:
        """A new provider in place of the last, as after a change of settings or a restart of the runner."""
        if self._provider:
            self._provider.close()
        self._provider = self.kind(replace(self.launch, **changes), self.host, session_id)
        return self._provider

    def begin(self, turn: Turn) -> Future[Result]:
        return self._threads.submit(self.provider.run, turn)

    def clean_up(self) -> None:
        self.host.end_all()
        self._threads.shutdown()
        if self._provider:
            self._provider.close()

    def doing(self, command: str = "true", answer: str = "done", text: str = "") -> Turn:
        """A turn, whose mail starts with `text`, in which the agent runs a shell command and then answers."""
        raise NotImplementedError

    def failing(self, why: str) -> Turn:
        raise NotImplementedError

    def heard(self) -> str:
        """All that reached the program in its last turn."""
        raise NotImplementedError


class ProgramStage(Stage):
    def __init__(self, name: str, request: pytest.FixtureRequest) -> None:
        super().__init__(name, request)
        self.launch = replace(self.launch, command='cat - "$HIVE_PROMPT_FILE" > ../heard; . ../act.sh')

    def doing(self, command: str = "true", answer: str = "done", text: str = "") -> Turn:
        (self.root / "act.sh").write_text(f"{command}\necho {shlex.quote(answer)}\n", encoding="utf-8")
        return mail(text)

    def failing(self, why: str) -> Turn:
        return self.doing(f"echo {shlex.quote(why)} >&2; exit 3")

    def heard(self) -> str:
        return (self.root / "heard").read_text(encoding="utf-8")


class ClaudeStage(Stage):
    marks: ClassVar = [pytest.mark.clis]

    def __init__(self, name: str, request: pytest.FixtureRequest) -> None:
        super().__init__(name, request)
        self.model: MockModel = request.getfixturevalue("mock_model")
        self.launch = replace(self.launch, env=request.getfixturevalue("claude_env"))

    def playing(self, *steps: Json, text: str = "") -> Turn:
        return mail(f"{text} {self.model.play(*steps)}")

    def doing(self, command: str = "true", answer: str = "done", text: str = "") -> Turn:
        return self.playing({"shell": command}, {"text": answer}, text=text)

    def failing(self, why: str) -> Turn:
        return self.playing({"status": 400, "message": why})

    def heard(self) -> str:
        return self.model.requests[-1].system + self.model.requests[-1].conversation

    def logged_out(self) -> dict[str, str]:
        return {name: value for name, value in self.launch.env.items() if name != "ANTHROPIC_API_KEY"}


STAGES: dict[str, type[Stage]] = {
    "command": ProgramStage,
    "process": ProgramStage,
    "external": Stage,
    "claude": ClaudeStage,
}
