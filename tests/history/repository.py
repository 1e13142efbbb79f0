"""A bare-bones hive: a journal, a committer, and the user's own git beside them."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hive_harness.base.files import bundled, dump_json, move
from hive_harness.history.committer import Committer
from hive_harness.history.git import init_repository
from hive_harness.history.guard import GitGuard
from hive_harness.store.alerts import Alert, Problems
from hive_harness.store.events import Event
from hive_harness.store.journal import Change, Journal
from hive_harness.store.layout import Layout, inbox_of, outbox_of

CHECKOUT = Path(__file__).parents[2]
PRELUDE = "import sys; from tests.history.repository import Repository; repo = Repository(sys.argv[1])\n"
USER = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "user",
    "GIT_AUTHOR_EMAIL": "user@example.org",
    "GIT_COMMITTER_NAME": "user",
    "GIT_COMMITTER_EMAIL": "user@example.org",
    "GIT_EDITOR": "true",
}


def add_message(change: Change, sender: str, to: str, subject: str = "Hello", **fields: object) -> Event:
    message_id = os.urandom(8).hex()
    data = dump_json({"id": message_id, "from": sender, "to": to, "subject": subject, **fields})
    file = change.shards.place(f"{outbox_of(sender)}/.sent", f"{message_id}.json")
    envelope = {"id": message_id, "from": sender, "to": to, "act": "request", "subject": subject, "delivered": [to]}
    envelope |= {"file": file, "conversation": fields.get("conversation", "c1")}
    return change.add("message", sender, envelope, {file: data, f"{inbox_of(to)}/{message_id}.json": data})


class Repository:
    def __init__(self, home: Path | str) -> None:
        self.layout = Layout(home)
        self.root = self.layout.root
        self.journal, self.problems = Journal(self.layout, (), GitGuard(self.layout)), Problems(self.layout)
        self.open_records: set[str] = set()
        self.committer = Committer(self.journal, self.problems, lambda: self.open_records)

    @classmethod
    def copied(cls, home: Path) -> "Repository":
        """As `create` makes it, but it starts no git."""
        shutil.copytree(_ready_made(), home)
        return cls(home)

    @classmethod
    def create(cls, home: Path) -> "Repository":
        init_repository(Layout(home))
        repo = cls(home)
        for name in ("gitignore", "gitattributes"):
            shutil.copy(bundled("templates", "hive", name), repo.root / f".{name}")
        repo.write("board.md", "# Board\n")
        repo.journal.record("hive_created", "human", files=[".gitignore", ".gitattributes", "board.md"])
        assert repo.commit() == 2
        return repo

    def commit(self, hints: set[str] | None = None) -> int:
        """Commit, and expect nothing in the way."""
        made = self.committer.commit(hints)
        assert self.problems.all() == []
        return made

    def blocked(self) -> Alert:
        assert self.committer.commit() == 0
        assert self.committer.waiting
        (alert,) = self.problems.all()
        return alert

    def write(self, path: str, data: str | bytes) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        return file

    def send(self, sender: str = "ada", to: str = "bob", subject: str = "Hello", **fields: object) -> Event:
        with self.journal.change() as change:
            return add_message(change, sender, to, subject, **fields)

    def handle(self, message: Event) -> Event:
        agent, name = message["to"], f"{message['id']}.json"
        with self.journal.change() as change:
            old, new = f"{inbox_of(agent)}/{name}", change.shards.place(f"{inbox_of(agent)}/.done", name)
            move(self.layout.path(old), self.layout.path(new))
            fields = {"agent": agent, "ids": [message["id"]], "subject": message["subject"], "files": [old, new]}
            return change.add("handled", agent, fields)

    def git(self, *arguments: str, check: bool = True) -> str:
        done = subprocess.run(["git", *arguments], cwd=self.root, env=USER, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return os.fsdecode(done.stdout).rstrip("\n")

    def history(self, number: int) -> list[str]:
        """The last commits as `author: subject`, oldest first."""
        return self.git("log", f"-{number}", "--reverse", "--format=%an: %s").split("\n")

    def changes(self, commit: str) -> list[str]:
        return self.git("show", "--format=", "--name-status", "--no-renames", commit).replace("\t", " ").split("\n")

    def trailers(self, commit: str) -> list[str]:
        return self.git("log", "-1", "--format=%(trailers)", commit).split("\n")

    def tracked(self) -> set[str]:
        return set(self.git("ls-tree", "-r", "-z", "--name-only", "main").split("\0")[:-1])

    def assert_settled(self) -> None:
        """Disk, index and branch agree, the repository is sound, and there is nothing more to commit."""
        assert self.git("status", "--porcelain") == ""
        self.git("fsck", "--strict", "--no-dangling")
        assert self.commit() == 0
        assert not self.committer.waiting


@functools.cache
def _ready_made() -> Path:
    home = Path(tempfile.mkdtemp(prefix="hive-repository-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Repository.create(home).journal.close()
    return home


def start(repo: Repository, script: str, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", PRELUDE + script, str(repo.layout.home), *arguments]
    return subprocess.Popen(command, cwd=CHECKOUT, env=os.environ | variables)


def git_that(folder: Path, command: str, action: str) -> str:
    """A PATH whose git does `action` in place of `command`. In it, `real` runs the command."""
    wrapper = folder / "git"
    real = f'real() {{ "{shutil.which("git")}" "$@"; }}'
    wrapper.write_text(f'#!/bin/sh\n{real}\ncase " $* " in *" {command} "*) {action};; *) real "$@";; esac\n')
    wrapper.chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
