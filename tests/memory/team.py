"""Just enough of a hive for memory."""

import json
import subprocess
import sys
from pathlib import Path

from hive_harness.agents.roster import Roster
from hive_harness.base.files import write_atomic
from hive_harness.memory import Memory
from hive_harness.memory.index import Index
from hive_harness.store.journal import Journal
from hive_harness.store.layout import Layout
from hive_harness.store.settings import Settings, SettingsFile

MODEL = Settings().embedding_model


class Team:
    def __init__(self, home: Path, **settings: object) -> None:
        self.home, self.layout, self._values = home, Layout(home), dict[str, object]()
        self.configure(**{"embedding_model": "", **settings})
        self.journal, self.settings = Journal(self.layout), SettingsFile(self.layout)
        self.memory = Memory(self.journal, self.settings, Roster(self.layout, self.settings))

    def configure(self, **settings: object) -> None:
        self._values |= settings
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in self._values.items()]
        write_atomic(self.layout.root / "hive.toml", "".join(["format = 1\n[memory]\n", *lines]), sync=False)

    def path(self, agent_id: str) -> Path:
        return self.layout.root / "agents" / agent_id / "memory.md"

    def write(self, agent_id: str, text: str | bytes, **keys: object) -> Path:
        path = self.path(agent_id)
        path.parent.mkdir(parents=True, exist_ok=True)
        more = "".join(f"{key}: {json.dumps(value, default=str)}\n" for key, value in keys.items())
        path.with_name("identity.md").write_text(f"---\nname: {agent_id.title()}\nprovider: external\n{more}---\n")
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    def append(self, agent_id: str, text: str) -> None:
        with self.path(agent_id).open("ab") as file:
            file.write(text.encode())

    def best(self, query: str, agent: str | None = None) -> tuple[int, str] | None:
        return next(iter(self.lines(query, agent)), None)

    def lines(self, query: str, agent: str | None = None) -> list[tuple[int, str]]:
        return [(hit.line, hit.text) for hit in self.memory.search(query, agent, 100)]

    @property
    def index(self) -> Path:
        return next((self.home / "palace").glob("notes-*.db"))


def git(folder: Path, *arguments: object) -> None:
    user = "-c", "user.name=u", "-c", "user.email=u@example.org"
    subprocess.run(["git", "-C", folder, *user, *map(str, arguments)], check=True, capture_output=True)


def repository(folder: Path, *files: str) -> Path:
    for name in ("README", *files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("text\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(folder, *arguments)
    return folder.resolve()


def many_notes(count: int, topic: str = "job") -> str:
    things = ["parser", "cache", "gateway", "scheduler", "importer", "billing run", "search index"]
    faults = ["times out", "leaks handles", "drops the last row", "needs a restart", "ignores the proxy"]
    return "".join(f"- In {topic} {n} the {things[n % 7]} {faults[n % 5]}.\n" for n in range(count))


def start_miner(team: Team) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "hive_harness.memory.miner", str(team.home)]
    # In a session of its own, as under a supervisor: in ours, its low priority would starve it beside busy tests.
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def count_in_index(team: Team, table: str) -> int:
    """Looks without bringing the index up to date, as a search would."""
    with Index(team.home / "palace").open() as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
