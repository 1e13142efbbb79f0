"""A hive with a project, and teams of scripts to give goals to."""

import json
import shlex
import sys
import textwrap
from pathlib import Path

from tests.team import _PRELUDE, Team

_MORE = """\
def sh(command):
    subprocess.run(command, shell=True, check=True)
with open(OUT / "mail.jsonl", "a") as log:
    print(json.dumps({"agent": os.environ["AGENT_ID"], **message}), file=log)
"""
OBEYS = """
    for line in message["body"].splitlines():
        if line.startswith("$ ") and message["from"] != "harness":
            sh(line[2:])
    print("I did it.")
"""
"""Runs each line of its mail that starts with `$ `, and claims success whatever the harness sends back."""
APPROVES = 'hive("goal", "review", "approve", "It reads well.")'


class Backlog:
    def __init__(self, team: Team):
        self.team, self.hive, self.run, self.json = team, team.hive, team.run, team.json
        self.out = team.cwd.parent / "out"
        self.out.mkdir(exist_ok=True)
        self.project = self.repository(team.cwd)
        self.define("one", solo=OBEYS)

    def repository(self, folder: Path):
        folder.mkdir(exist_ok=True)
        self.git("init", "-qb", "trunk", cwd=folder)
        self.git("config", "user.name", "Operator", cwd=folder)
        self.git("config", "user.email", "operator@example.com", cwd=folder)
        self.commit("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n", cwd=folder)
        return folder

    def git(self, *arguments, cwd=None):
        return self.team.git(*arguments, cwd=cwd or self.team.cwd).strip()

    def commit(self, name, text, cwd=None):
        (path := (cwd or self.team.cwd) / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        self.git("add", name, cwd=cwd)
        self.git("commit", "-qm", f"Write {name}", cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd)

    def define(self, name, /, **members):
        """A team of the hive's library. Each member is Python, as for `Team.script`, and the first leads."""
        entries = {}
        for member, code in members.items():
            path = self.out / f"{name}-{member}.py"
            path.write_text(f"{_PRELUDE}OUT = Path({str(self.out)!r})\n{_MORE}{textwrap.dedent(code)}")
            entries[member] = {"template": "script", "command": "exec " + shlex.join([sys.executable, "-S", str(path)])}
        keys = {"name": name, "description": "Scripts.", "members": entries}
        self.library("agents/script.md", {"name": "script", "description": "A script.", "worktree": True})
        self.library(f"teams/{name}.md", keys | ({"reviewer": "reviewer"} if "reviewer" in members else {}))

    def library(self, name, keys):
        (path := self.team.root / "library" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "---\n" + "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items()) + "---\nWork.\n"
        )

    def add(self, title, *commands, team="one", **options):
        """Gives the goal's id."""
        text = "\n".join([title, *(f"$ {command}" for command in commands)])
        return self.hive.goal_add(text, team=team, **({"cwd": self.project} | options))["id"]

    def save(self, name, text):
        """By a rename, as an editor does."""
        (draft := self.out / "draft").write_bytes(text if isinstance(text, bytes) else text.encode())
        return draft.replace(self.team.root / "goals" / f"{name}.md")

    def file(self, goal):
        return (self.team.root / "goals" / f"{goal}.md").read_text()

    def edit(self, goal, old, new):
        text = self.file(goal)
        assert old in text
        self.save(goal, text.replace(old, new))

    def show(self, goal):
        return self.hive.goal_show(goal)

    def reaches(self, goal, status):
        self.team.eventually(lambda: (found := self.hive.goals.find(goal)) and found.status == status)
        return self.show(goal)

    def ends(self, goal):
        self.hive.goal_wait([goal], self.team.patience)
        return self.show(goal)

    def ready(self, title, *commands, **options):
        self.team.up()
        facts = self.ends(self.add(title, *commands, **options))
        assert facts["status"] == "ready", facts["reason"]
        return facts

    def gate(self, name):
        """A shell command that says it has begun, and waits until `open` is called."""
        return f"echo > {self.out}/{name}.reached; until test -e {self.out}/{name}; do sleep 0.02; done"

    def is_at(self, name):
        return self.team.eventually((self.out / f"{name}.reached").exists)

    def open(self, name):
        (self.out / name).touch()

    def mail_to(self, agent):
        lines = path.read_text().splitlines() if (path := self.out / "mail.jsonl").exists() else []
        return [message for message in map(json.loads, lines) if message["agent"] == agent]

    def leaves_nothing(self):
        """No process but the hive's own, no worktree, no alert, and a record that holds."""
        assert not [one for one in self.team.processes() if "hive_harness.runtime.runner" in one.cmdline()]
        assert len(self.git("worktree", "list").splitlines()) == 1
        assert not list(self.team.home.glob("worktrees/*"))
        assert self.team.alerts() == []
        self.hive.down()
        self.run("verify")
