"""The page of git recipes, run on a clone with no `hive` on the PATH."""

import os
import re
import shutil
import subprocess

import pytest

from tests.audit.conftest import commit_all
from tests.reference import DOCS

PAGE = (DOCS / "git-recipes.md").read_text()
RECIPES = dict(re.findall(r"(?ms)^```sh recipe=(\w+)\n(.*?)^```$", PAGE))
EXPECTED = {
    "timeline": ["human → lead: request: Ship the parser"],
    "authors": ["\tlead\n", "coder → lead: done: Written"],
    "edits": ["M\thive.toml"],
    "refused": ["bash: sudo ls", "human: model is allowed"],
    "spent": ["1,000 tokens in, 200 out, $0.2500"],
    "open": ["human/inbox/"],
    "conversation": ["Ship the parser", "agents/coder/turns/"],
    "commit": ["Write the parser", "From lead: request"],
    "log": [],
    "mail": [],
    "undo": ['Revert "Take coder back"'],
    "backup": [],
}


@pytest.fixture
def clone(night, tmp_path):
    night.git("clone", "-q", night.root, tmp_path / "clone")
    return tmp_path / "clone"


def run(night, clone, name):
    tools = dict.fromkeys(os.path.dirname(shutil.which(tool)) for tool in ("git", "sed", "awk", "bash"))
    env = {"PATH": os.pathsep.join(tools), "HOME": str(clone.parent), "EMAIL": "operator@example.com"}
    env |= {"GIT_AUTHOR_NAME": "Operator", "GIT_COMMITTER_NAME": "Operator"}
    env |= {"ID": night.answer.id, "PROJECT": str(night.cwd), "BACKUP": str(clone.parent / "backup")}
    command = ["bash", "-euo", "pipefail", "-c", RECIPES[name]]
    return subprocess.check_output(command, cwd=clone, env=env, stdin=subprocess.DEVNULL, encoding="utf-8")


def test_every_recipe_answers_its_question(night, clone):
    assert (list(RECIPES), PAGE.count("```sh")) == (list(EXPECTED), len(EXPECTED))
    (clone / "agents/coder/identity.md").write_text("Changed\n")
    commit_all(night, cwd=clone)
    for name, parts in EXPECTED.items():
        shown = run(night, clone, name)
        assert ([part for part in parts if part not in shown], bool(shown)) == ([], bool(parts)), name
    night.run("--home", clone.parent / "backup", "verify")


def test_the_checks_pass_a_roll_of_the_log_and_name_who_tampered(night, clone):
    (clone / "log").mkdir()
    (clone / "log.jsonl").rename(segment := clone / "log/000001.jsonl")
    commit_all(night, cwd=clone)
    assert run(night, clone, "log") == ""
    segment.write_text(segment.read_text().replace("Ship the", "Sink the"))
    next(clone.glob("agents/lead/inbox/.done/*/*")).unlink()
    culprit = commit_all(night, cwd=clone)
    assert [run(night, clone, name)[:7] for name in ("log", "mail")] == [culprit[:7]] * 2
