"""A real hive in a temporary folder, driven as a user drives one: by `hive`, by the API and by editing files."""

import atexit
import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import psutil
from click.testing import CliRunner

from hive_harness import Hive, cli
from hive_harness.base.processes import ProcessId, wait_until

HIVE = [sys.executable, "-P", "-m", "hive_harness"]
PATIENCE = 40

_PRELUDE = """\
import json, os, subprocess, sys, time
from pathlib import Path
message = json.loads(sys.stdin.read() or "null")
def hive(*arguments):
    return subprocess.run(["hive", *arguments], capture_output=True, text=True)
def post(**values):
    path = Path(os.environ["AGENT_DIR"], "outbox", f"{time.time_ns()}.json")
    path.write_text(json.dumps(values))
def until(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def eventually(condition, patience=PATIENCE):
    """Gives the condition's first true value."""
    found = []
    assert wait_until(lambda: found.append(condition()) or found[-1], patience), f"never came true: {found[-1]!r}"
    return found[-1]


@functools.cache
def _ready_made():
    folder = tempfile.mkdtemp(prefix="hive-template-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    Hive.init(folder).close()
    return Path(folder, "hive")


def new_hive(home):
    """As `Hive.init` makes it, but copied, which starts no git."""
    if not os.path.lexists(home / "hive"):
        shutil.copytree(_ready_made(), home / "hive")
        (home / "run").mkdir(mode=0o700, exist_ok=True)
    return Hive(home)


def run_in_process(arguments, stdin, env, cwd):
    """`hive`, without the cost of starting Python. It borrows this process's folder, variables and streams."""
    variables = dict.fromkeys(os.environ) | {name: os.fspath(value) for name, value in env.items()}
    with contextlib.chdir(cwd):
        result = CliRunner().invoke(cli.hive, arguments, stdin, variables, catch_exceptions=False, prog_name="hive")
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


class Team:
    def __init__(self, folder: Path, home="home", env=None, patience=PATIENCE):
        self.patience = patience
        self.home, self.cwd = folder / home, folder / "project"
        self.cwd.mkdir(exist_ok=True)
        self.env = env
        self.hive = new_hive(self.home)
        self.root = self.hive.root
        self._started = []
        self.configure(embedding_model="", retry_delay=0.01)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()
        if self.root.exists():
            self.hive.down()
        self.hive.close()
        for log in [*self.home.glob("run/*.log"), *self.home.glob("run/agents/*/runner.log")]:
            assert "Traceback" not in (text := log.read_text()), f"{log}:\n{text}"

    def _options(self, env):
        whole = {**(self.env or os.environ), "HIVE_HOME": str(self.home), **(env or {})}
        return {
            "env": whole,
            "cwd": self.cwd,
            "encoding": "utf-8",
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }

    def run(self, *arguments, status=0, stdin="", env=None, process=False):
        """In this process, unless `process` is set, or that would disturb a thread or need another environment."""
        arguments, options = list(map(str, arguments)), self._options(env)
        needs_other_code = not {"", *sys.path}.issuperset(options["env"].get("PYTHONPATH", "").split(os.pathsep))
        if process or self.env or needs_other_code or threading.current_thread() is not threading.main_thread():
            done = subprocess.run([*HIVE, *arguments], input=stdin, timeout=2 * self.patience, **options)
        else:
            done = run_in_process(arguments, stdin, options["env"], self.cwd)
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stderr + done.stdout
        return done

    def start(self, *arguments, env=None):
        self._started.append(subprocess.Popen([*HIVE, *arguments], stdin=subprocess.DEVNULL, **self._options(env)))
        return self._started[-1]

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def eventually(self, condition):
        return eventually(condition, self.patience)

    def up(self, env=None):
        self.run("up", "--detach", env=env)
        return self.hive.supervisor()

    def ask(self, to, body, status=0):
        return self.run("send", to, body, "--wait", "--timeout", self.patience, status=status).stdout.removesuffix("\n")

    def configure(self, **settings):
        path = self.root / "hive.toml"
        text = path.read_text()
        for key, value in settings.items():
            text, found = re.subn(rf"(?m)^{key} = .*$", f"{key} = {json.dumps(value)}".replace("\\", "\\\\"), text)
            assert found == 1, key
        # By a rename, so that a supervisor never reads it half-written.
        path.with_suffix(".swp").write_text(text)
        path.with_suffix(".swp").rename(path)

    def add(self, agent_id, command=None, **keys):
        """Add or change an agent. A new one with no command is never started."""
        if command:
            keys["command"] = command
        if not self.hive.roster.find(agent_id):
            keys = {"cwd": self.cwd, "provider": "command" if command else "external", **keys}
        return self.hive.ensure_agent(agent_id, **keys)

    def script(self, agent_id, code, **keys):
        """An agent in Python, with `message`, `hive(...)`, `post(...)` and `until(file)` at hand."""
        path = self.cwd / f"{agent_id}_agent.py"
        path.write_text(_PRELUDE + textwrap.dedent(code))
        return self.add(agent_id, "exec " + shlex.join([sys.executable, "-S", str(path)]), **keys)

    def drop(self, sender, content, name="mail.json"):
        path = self.root / ("human" if sender == "human" else f"agents/{sender}") / "outbox" / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    def events(self, kind=None, **fields):
        with self.hive.journal.locked():
            events = list(self.hive.journal.log.oldest_first())
        return [e for e in events if kind in (None, e["kind"]) and all(e.get(k) == v for k, v in fields.items())]

    def answer_to(self, message):
        def answer():
            closing = [e for e in self.events("message", in_reply_to=message.id) if "closes" in e]
            return closing and self.hive.inboxes.archived(self.hive.ledger.entry(closing[-1]["id"]))

        return self.eventually(answer)

    def status_of(self, agent_id):
        from hive_harness.runtime.status import agent_status

        return agent_status(self.hive, self.hive.roster.named(agent_id))

    def alerts(self, kind=None):
        from hive_harness.runtime.status import alerts_of

        return [need for need in alerts_of(self.hive) if kind in (None, need.kind)]

    def records(self, agent_id):
        return [path.read_text() for path in sorted(self.root.glob(f"agents/{agent_id}/turns/*/*.md"))]

    def file(self, name):
        """The text of a file that an agent writes in its cwd, once it has a whole line."""
        path = self.cwd / name
        eventually(lambda: path.exists() and path.read_text().endswith("\n"))
        return path.read_text()

    def process_in(self, name):
        return ProcessId.of(int(self.file(name)))

    def git(self, *arguments, cwd=None):
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        identity = ["-c", "user.name=Operator", "-c", "user.email=operator@example.com", "-c", "core.quotePath=off"]
        command = ["git", "--no-optional-locks", *identity, *map(str, arguments)]
        return subprocess.check_output(command, cwd=cwd or self.root, env=env, encoding="utf-8")

    def history(self, *paths):
        return self.git("log", "--reverse", "--format=%an: %s", "--", *paths).splitlines()

    def committed(self):
        """Until git has everything. The log and the registry may wait ten seconds, so they are committed here."""

        def is_clean():
            changed = {line[3:] for line in self.git("status", "--porcelain").splitlines()}
            if changed and changed <= {"log.jsonl", "registry.json"} and self.hive.supervisor():
                self.hive.committer.commit({"registry.json"})
            return not changed

        eventually(is_clean)

    def processes(self):
        """Those that name this home, in their arguments or their environment."""
        found = []
        for process in psutil.process_iter():
            try:
                if str(self.home) in (*process.cmdline(), process.environ().get("HIVE_HOME")):
                    found.append(process)
            except (psutil.Error, SystemError):
                continue
        return found
