"""How to make each provider's program do what a test needs. A new provider adds a stage and a line in STAGES."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pytest

from hive_harness.providers import Launch, McpServer, Provider, Result, Style, Traits, Turn, load_provider
from tests.clis.fixtures import KEYS, environment
from tests.clis.mock_model import Json, serve
from tests.providers.host import RecordingHost, eventually

HERE = Path(__file__).parent
LONG_WORK = "touch begun; exec sleep 600"
GREETER = McpServer(
    "greeter", (sys.executable, "-S", str(HERE / "mcp_server.py")), {"GREETING": "hello from Zoë's $x ${y}"}
)


def mail(text: str) -> Turn:
    return Turn(text, {"from": "human", "body": text})


class Stage:
    """One agent's folders, host and provider."""

    is_real_cli: ClassVar[bool] = False

    def __init__(self, name: str, root: Path) -> None:
        self.kind = load_provider(name)
        self.name, self.root = name, root
        self.cwd, scratch = self.root / "Zoë's 日本 $x", self.root / "scratch, $x"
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

    def begin_long_work(self) -> Future[Result]:
        (self.cwd / "begun").unlink(missing_ok=True)
        running = self.begin(self.doing(LONG_WORK, text="the long work"))
        eventually(lambda: running.done() or (self.host.processes and (self.cwd / "begun").exists()))
        assert not running.done(), running.result()
        return running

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
    def __init__(self, name: str, root: Path) -> None:
        super().__init__(name, root)
        self.launch = replace(self.launch, command='cat - "$HIVE_PROMPT_FILE" > ../heard; . ../act.sh')

    def doing(self, command: str = "true", answer: str = "done", text: str = "") -> Turn:
        (self.root / "act.sh").write_text(f"{command}\necho {shlex.quote(answer)}\n", encoding="utf-8")
        return mail(text)

    def failing(self, why: str) -> Turn:
        return self.doing(f"echo {shlex.quote(why)} >&2; exit 3")

    def heard(self) -> str:
        return (self.root / "heard").read_text(encoding="utf-8")


class ModelStage(Stage):
    """An agent whose model is the mock."""

    def __init__(self, name: str, root: Path) -> None:
        super().__init__(name, root)
        self._open = contextlib.ExitStack()
        self.model = self._open.enter_context(serve())

    def clean_up(self) -> None:
        with self._open:
            super().clean_up()

    def playing(self, *steps: Json, text: str = "") -> Turn:
        return mail(f"{text} {self.model.play(*steps)}")

    def doing(self, command: str = "true", answer: str = "done", text: str = "") -> Turn:
        return self.playing({"shell": command}, {"text": answer}, text=text)

    def failing(self, why: str) -> Turn:
        return self.playing({"status": 400, "message": why})

    def heard(self) -> str:
        return self.model.requests[-1].system + self.model.requests[-1].conversation

    def logged_out(self) -> dict[str, str]:
        return {name: value for name, value in self.launch.env.items() if name not in KEYS}


class CliStage(ModelStage):
    is_real_cli: ClassVar[bool] = True

    def __init__(self, name: str, root: Path) -> None:
        super().__init__(name, root)
        self.launch = replace(self.launch, env=environment(root, self.model.url))
        self.home = Path(self.launch.env["HOME"])


class AcpStage(ModelStage):
    def __init__(self, name: str, root: Path) -> None:
        super().__init__(name, root)
        command = shlex.join([sys.executable, "-S", str(HERE / "acp_agent.py"), self.model.url, str(root)])
        self.launch = replace(self.launch, command=command, env={**self.launch.env, "MOCK_KEY": "made-up"})


STAGES: dict[str, type[Stage]] = {
    "command": ProgramStage,
    "process": ProgramStage,
    "external": Stage,
    "acp": AcpStage,
    "claude": CliStage,
    "codex": CliStage,
    "gemini": CliStage,
    "opencode": CliStage,
}


def on(*names: str, fixture: str = "stage") -> pytest.MarkDecorator:
    """Run a test on the stages of these providers. `fixture` is `stage`, or `warm` for one that tests share."""
    cases = []
    for name in names:
        marks = [pytest.mark.clis, pytest.mark.timeout(300)] if STAGES[name].is_real_cli else []
        cases.append(pytest.param(name, marks=marks + [pytest.mark.xdist_group(name)] * (fixture == "warm")))
    return pytest.mark.parametrize(fixture, cases, indirect=True)


def where(applies: Callable[[Traits], bool], fixture: str = "stage") -> pytest.MarkDecorator:
    return on(*(name for name in STAGES if applies(load_provider(name).traits)), fixture=fixture)


def is_managed(traits: Traits) -> bool:
    return traits.style is not Style.UNMANAGED


def takes_turns(traits: Traits) -> bool:
    return traits.style is Style.TURNS


def converses(traits: Traits) -> bool:
    return traits.converses
