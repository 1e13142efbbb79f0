"""`hive run`, with a team of scripts from the project's own library."""

import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from hive_harness import Hive
from hive_harness.runtime import control
from tests import scripted
from tests.team import HIVE, PATIENCE, eventually

LEAD = """
import json, subprocess, sys
message = json.load(sys.stdin)
if "job" not in message:
    subprocess.run(["hive", "task", "add", "Write it", "--owner", "coder", "--body", message["body"]], check=True)
else:
    print(subprocess.run(["hive", "merge", "coder"], capture_output=True, text=True).stdout)
"""
CODER = """
import json, subprocess, sys
subprocess.run(json.load(sys.stdin)["body"].split("\\n\\n")[1], shell=True, check=True)
"""
ASKER = """
import json, subprocess, sys
message = json.load(sys.stdin)
if "job" not in message:
    subprocess.run(["hive", "send", "human", "One question.\\nCSV, or JSON?", "--act", "query"], check=True)
print(f"It is {message['body']}.")
"""
TEAM = (
    "---\nname: duo\nlead: lead\nmembers:\n  lead: {template: boss}\n  coder: {template: hand, worktree: true}\n---\n"
)


def repository(team, folder):
    folder.mkdir(exist_ok=True)
    (folder / "a.txt").write_text("base\n")
    for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
        team.git(*arguments, cwd=folder)
    return folder


@pytest.fixture(autouse=True)
def _team(team):
    team.configure(max_attempts=1)
    library = team.root / "library"
    for kind in ("agents", "teams"):
        (library / kind).mkdir(parents=True)
    (library / "teams/duo.md").write_text(TEAM)
    for name, code in [("boss", LEAD), ("hand", CODER)]:
        (team.home / f"{name}.py").write_text(code)
        command = shlex.join([sys.executable, "-S", str(team.home / f"{name}.py")])
        (library / f"agents/{name}.md").write_text(
            f"---\nname: {name}\ndescription: x\ncommand: {command}\n---\nWork.\n"
        )
    repository(team, team.cwd)


def test_a_goal_becomes_a_checked_branch_and_the_team_moves_on_to_another_repository(team, hive, tmp_path):
    shown = team.run("run", "echo new > b.txt", "--team", "duo", "--check", "test -e b.txt").stdout
    assert all(
        part in shown for part in ["lead → coder: request", "Merged hive/coder", "DONE (1)", "1 file changed", "Cost"]
    )
    assert (hive.supervisor(), team.processes(), (team.cwd / "b.txt").exists()) == (None, [], False)
    team.git(*shlex.split(shown.rpartition("Take it git")[2]))
    assert (team.cwd / "b.txt").read_text() == "new\n"
    other = repository(team, tmp_path / "other")
    team.run("run", "touch c.txt", "--team", "duo", "--cwd", other)
    assert team.git("ls-tree", "--name-only", "hive/main", cwd=other).split() == ["a.txt", "c.txt"]


def test_a_question_of_the_lead_is_shown_whole_and_the_run_waits_for_its_answer(team, hive):
    (team.home / "boss.py").write_text(ASKER)
    running = team.start("run", "export it", "--team", "duo")
    shown = ""
    while "--reply-to" not in shown:
        shown += (line := running.stdout.readline())
        assert line, shown
    assert ("CSV, or JSON?" in shown, running.poll(), team.events("run_ended")) == (True, None, [])
    team.run(*shlex.split(shown[shown.rindex("send lead") :].replace("YOUR ANSWER", "JSON")))
    assert ("It is JSON." in running.stdout.read(), running.wait(PATIENCE)) == (True, 0)


def test_a_task_that_fails_makes_the_run_fail(team):
    done = team.run("run", "false", "--team", "duo", status=1)
    assert ("BLOCKED (1)" in done.stdout, "1 task not done: t1" in done.stderr) == (True, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_is_resumed_after_ctrl_c_or_a_crash(team, hive, number):
    goal = f"echo $$ > {team.home}/pid; until test -e {team.home}/go; do sleep 0.01; done; touch b.txt"
    running = team.start("run", goal, "--team", "duo")
    team.process_in(team.home / "pid")
    running.send_signal(number)
    running.wait()
    assert bool(hive.supervisor()) == (number == signal.SIGKILL)
    assert "unfinished" in team.run("run", "another goal", "--team", "duo", status=1).stderr
    (team.home / "go").touch()
    done = team.run("run", "--check", "false")
    assert ("1 file changed" in done.stdout, "keeps its team" in done.stderr) == (True, True)
    assert (len(team.events("task_added")), team.processes()) == (1, [])


def test_a_run_can_be_abandoned(team, hive):
    running = team.start("run", f"touch kept; echo $$ > {team.home}/pid; sleep 600", "--team", "duo")
    team.process_in(team.home / "pid")
    running.send_signal(signal.SIGINT)
    running.wait()
    team.run("run", "--abandon")
    assert (hive.inbox("lead"), hive.inbox("coder"), hive.ledger.debtors()) == ([], [], [])
    assert (team.alerts(), team.run("diff", "coder").stdout) == ([], "There is nothing to merge.\n")
    [kept] = team.git("branch", "--list", "hive/coder-kept-*", cwd=team.cwd).split()
    assert "kept" in team.git("ls-tree", "--name-only", kept, cwd=team.cwd)
    assert team.run("run", "--abandon").stdout == "No run is unfinished.\n"


def test_a_budget_ends_the_run_and_raising_it_resumes_it(team):
    with open(team.root / "hive.toml", "a") as file:
        file.write("[budget]\nturns = 1\n")
    assert "budget.turns" in team.run("run", "touch b.txt", "--team", "duo", status=1).stdout
    team.configure(turns=9)
    assert "1 file changed" in team.run("run").stdout


@pytest.mark.parametrize("said", ["not a git repository", "has no commit", "uncommitted changes"])
def test_an_unfit_project_gets_one_line_and_no_hive(team, tmp_path, said):
    folder = tmp_path / "unfit"
    folder.mkdir()
    if said == "has no commit":
        team.git("init", "-q", cwd=folder)
    elif said == "uncommitted changes":
        (repository(team, folder) / "a.txt").write_text("edited\n")
    assert said in team.run("--home", tmp_path / "new", "run", "go", "--cwd", folder, status=1).stderr
    assert not (tmp_path / "new").exists()


def test_a_hive_is_made_and_a_missing_cli_is_named_before_anything_starts(team, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(subprocess.check_output(["sh", "-c", "command -v git"], text=True).strip())
    said = team.run("--home", tmp_path / "new", "run", "go", status=1, env={"PATH": str(tmp_path / "bin")}).stderr
    made = Hive(tmp_path / "new")
    assert ("npm install" in said, made.inbox("lead"), control.shut_down(made)) == (True, [], False)


def test_on_a_terminal_an_approval_is_asked_for_in_place(team, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    ours, theirs = pty.openpty()
    arguments = ["--home", team.home, "run", '[{"shell": "deploy now"}]', "--team", "duo", "--provider", "scripted"]
    shown = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return text in shown

    with subprocess.Popen([*HIVE, *arguments], cwd=team.cwd, stdin=theirs, stdout=theirs, stderr=theirs) as running:
        try:
            eventually(lambda: shows(b"Allow?"))
            os.write(ours, b"n not today\n")
            eventually(lambda: shows(b"finished"))
            assert running.wait(PATIENCE) == 0
        finally:
            running.kill()
    os.close(ours)
    os.close(theirs)
    assert team.events("approval_decided", actor="human")[0]["reason"] == "not today"


def test_the_next_run_starts_from_head_once_hive_main_is_deleted_renamed_or_squashed(team):
    def git(command):
        return team.git(*command.split(), cwd=team.cwd)

    team.up()
    team.run("run", "touch first", "--team", "duo")
    ways = {
        "deleted": ["branch -D hive/main"],
        "renamed": ["branch -m hive/main old"],
        "squashed": ["merge -q --squash hive/main", "commit -qm Squashed"],
    }
    for count, (name, commands) in enumerate(ways.items(), 1):
        for command in commands:
            git(command)
        team.run("run", f"touch {name}", "--team", "duo")
        assert git("diff --name-only HEAD hive/main") == f"{name}\n"
        assert git("rev-list --count --no-merges HEAD..hive/main") == "1\n"
        assert git("branch").count("hive/coder-kept-") == count


def test_a_check_stays_with_its_repository_and_a_supervisor_that_the_user_started_stays_up(team, hive, tmp_path):
    supervisor = team.up()
    team.run("run", "touch b.txt", "--team", "duo", "--check", "test -e b.txt")
    team.run("run", "touch c.txt", "--team", "duo")
    other = repository(team, tmp_path / "other")
    team.git("checkout", "-qb", "hive/main", cwd=other)
    team.run("run", "touch d.txt", "--team", "duo", "--cwd", other, status=1)
    assert hive.roster.named("coder").settings.merge_check == "test -e b.txt", "a refused start drops nothing"
    team.git("checkout", "-q", "trunk", cwd=other)
    team.run("run", "touch d.txt", "--team", "duo", "--cwd", other)
    team.git("checkout", "-q", "hive/main", cwd=team.cwd)
    assert "is checked out" in team.run("run", "touch e.txt", "--team", "duo", status=1).stderr
    assert supervisor.alive


def test_a_check_that_cannot_start_stops_the_run_before_any_mail(team, hive):
    assert "cannot start" in team.run("run", "go", "--team", "duo", "--check", "no-such-program", status=1).stderr
    assert (team.events("message"), hive.roster.named("coder").settings.merge_check) == ([], "")


def test_a_run_tells_of_a_red_base_and_of_secrets_and_fails_on_an_unchecked_move(team):
    goal = "touch b.txt .env; git add b.txt; git commit -qm Mine; git branch -f hive/main"
    done = team.run("run", goal, "--team", "duo", "--check", "test -e missing", status=1)
    assert "already fails" in done.stderr
    assert ("look like secrets: .env" in done.stdout, "without the merge queue" in done.stderr) == (True, True)


@pytest.mark.parametrize("step", ["branch --no-track hive/coder-kept", "branch --no-track hive/main"])
def test_ctrl_c_while_a_run_starts_leaves_no_discarded_work_for_the_next(team, tmp_path, step):
    for command in ("checkout -qb hive/coder", "commit -qm Discarded --allow-empty", "checkout -q trunk"):
        team.git(*command.split(), cwd=team.cwd)
    (shim := tmp_path / "git").write_text(
        f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\ncase "$*" in *"{step}"*) kill -INT $PPID;; esac\n'
    )
    shim.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    team.run("run", "go", "--team", "duo", env=path, process=True, status=130)
    assert "cannot start" in team.run("run", "go", "--team", "duo", "--check", "./nothing", status=1).stderr
    assert team.git("log", "--format=%s", "hive/coder", "hive/main", cwd=team.cwd) == "Start\n"
