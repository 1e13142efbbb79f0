"""The user's own git in a working hive repeats no job and loses no mail, and each fix that is printed works."""

import re
import shlex
import shutil
import subprocess

import pytest

from hive_harness import Hive
from hive_harness.mail.turns import Ending
from hive_harness.runtime.supervisor.dispatcher import Dispatcher
from hive_harness.store import log
from tests.audit.conftest import commit_all, copy_of, head
from tests.history.repository import USER
from tests.team import Team, eventually


class NoRunners:
    """For a dispatcher that opens turns, which the test then ends itself."""

    def __getattr__(self, name):
        return lambda *_: None


def work(team):
    """Gives the subject of the turn that a supervisor would open now, if any."""
    Dispatcher(team.hive, NoRunners()).dispatch({"pay"})
    if turn := team.hive.activity.of("pay").turn:
        team.hive.turns.end("pay", team.hive.settings.current(), Ending.DONE, "paid")
    team.hive.settle()
    return turn and turn.subject


def git(team, command, check=True):
    done = subprocess.run(f"git {command}", shell=True, cwd=team.root, env=USER, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr


def fix(team, words, choice=0):
    """Run the command of the alert that `hive status` shows with these words."""
    (alert,) = (alert for alert in team.json("status")["needs_you"] if words in alert["text"])
    command = re.split(r" \(or, [^,]+, ", alert["fix"].removesuffix(")"))[choice]
    if command.startswith("hive "):
        team.run(*shlex.split(command)[1:])
    else:
        subprocess.run(command, shell=True, env=USER, check=True, capture_output=True)


def assert_goes_on(team):
    assert work(team) is None
    assert team.alerts() == []
    team.hive.send("pay", "Next")
    assert work(team) == "Next"
    assert team.hive.verify()["faults"] == []


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("paid")) as team:
        team.add("pay", "true")
        team.git("tag", "empty")
        team.hive.send("pay", "Invoice")
        team.git("tag", "unpaid")
        git(team, "switch -qc side")
        (team.root / "board.md").write_text("Theirs\n")
        commit_all(team)
        git(team, "switch -q main")
        (team.root / "board.md").write_text("Ours\n")
        assert work(team) == "Invoice"
    return team


@pytest.fixture
def paid(prepared, tmp_path):
    """With one finished job, which is unread at the tag `unpaid`, and a branch `side` that conflicts with main."""
    with copy_of(prepared, tmp_path) as team:
        team.hive.settle()
        git(team, "update-index --refresh")
        yield team


@pytest.mark.parametrize(
    "command",
    [
        *("checkout unpaid", "switch side", "merge side", "rebase side", "cherry-pick side", "revert side"),
        "bisect start main empty",
    ],
)
def test_the_hive_waits_until_the_user_is_back(paid, command):
    before = paid.events()
    git(paid, command, check=False)
    files = paid.git("status", "--porcelain", "--ignored")
    assert len(paid.run("send", "pay", "Meanwhile", status=1).stderr.splitlines()) == 1
    assert "are waiting" in paid.run("verify", status=1).stderr
    dropped = paid.drop("human", {"to": "pay", "body": "By file"})
    assert work(paid) is None
    assert paid.git("status", "--porcelain", "--ignored").replace("?? human/outbox/mail.json\n", "") == files
    assert dropped.exists()
    fix(paid, "mail, turns and commits are waiting")
    paid.run("status")
    assert work(paid) == "By file"
    assert paid.events()[: len(before)] == before
    assert_goes_on(paid)


def test_status_works_on_an_old_commit_without_run(paid):
    git(paid, "checkout unpaid")
    paid.hive.close()
    shutil.rmtree(paid.home / "run")
    fix(paid, "HEAD is detached")
    paid.run("status")
    assert_goes_on(paid)


def clone_of(team, folder):
    team.git("clone", "-q", ".", folder / "hive")
    return Hive(folder)


def test_a_pull_brings_in_what_a_clone_has_done(paid, tmp_path):
    laptop = clone_of(paid, tmp_path / "laptop")
    laptop.send("pay", "From the laptop")
    laptop.close()
    git(paid, f"pull {laptop.root} main")
    assert work(paid) == "From the laptop"
    assert_goes_on(paid)


@pytest.mark.parametrize("how", ["--no-rebase", "--rebase", "--no-rebase -X theirs"])
def test_a_pull_of_another_log_loses_none_of_ours(paid, tmp_path, how):
    laptop = clone_of(paid, tmp_path / "laptop")
    for _ in range(2):
        laptop.send("human", "From the laptop", sender="pay", act="inform")
    laptop.close()
    paid.hive.send("pay", "From the desk")
    before = paid.events()
    git(paid, f"pull {how} {laptop.root} main", check=False)
    fix(paid, "restored" if "theirs" in how else "two logs cannot be merged")
    assert work(paid) == "From the desk"
    assert paid.events()[: len(before)] == before
    assert paid.alerts() == []
    assert "theirs" in how or paid.hive.verify()["ok"]


@pytest.mark.parametrize(
    ("command", "choice"),
    [
        ("reset --hard unpaid", 0),
        ("reset --hard unpaid", 1),
        ("checkout unpaid -- .", 0),
        ("revert --no-edit ':/pay has handled'", 1),
    ],
)
def test_a_finished_job_that_git_brings_back_waits(paid, command, choice):
    git(paid, command)
    assert work(paid) is None
    if command.startswith("checkout"):
        fix(paid, "restored")
    paid.hive.close()
    shutil.rmtree(paid.home / "run")
    fix(paid, "set aside: Invoice", choice)
    assert work(paid) == ["Invoice", None][choice]
    assert not paid.hive.ledger.debtors()
    assert_goes_on(paid)


def test_a_second_reset_does_not_make_the_hive_forget_the_first(paid):
    for _ in range(2):
        git(paid, "reset --hard unpaid")
        assert work(paid) is None
    fix(paid, "set aside: Invoice", 1)
    assert_goes_on(paid)


def test_a_reset_is_noticed_across_files_of_the_log(paid, monkeypatch):
    monkeypatch.setattr(log, "ROLL_AT", 500)
    for _ in range(2):
        paid.hive.send("human", "Later", sender="pay", act="inform")
    git(paid, "reset --hard unpaid")
    fix(paid, "set aside: Invoice", 1)
    assert_goes_on(paid)


@pytest.mark.parametrize("back", ["HEAD~", "':/pay → human'"])
def test_a_reset_into_a_batch_keeps_the_events_of_its_commits(paid, back):
    git(paid, f"reset --hard {back}")
    paid.run("down")  # It closes the turn whose end is gone.
    assert work(paid) is None
    assert len(paid.events("message")) == 2


def test_mail_that_is_moved_back_by_hand_gets_another_turn(paid):
    paid.hive.send("pay", "Again")
    work(paid)
    path = max(paid.root.glob("agents/pay/inbox/.done/*/*"))
    path.rename(paid.root / "agents/pay/inbox" / path.name)
    assert work(paid) == "Again"


@pytest.mark.parametrize("command", ["stash -u", "reset --hard", "add -A && git commit -m Mine"])
def test_what_is_not_committed_yet_outlasts_git(paid, command):
    paid.hive.send("pay", "Second")
    git(paid, "switch -c aside")
    assert work(paid) == "Second"
    before = paid.events()
    git(paid, command)
    fix(paid, "branch aside")
    paid.run("status")
    if paid.alerts():
        fix(paid, "set aside: Second", 1)
    assert paid.events()[: len(before)] == before
    assert_goes_on(paid)


def test_a_clean_that_takes_the_answer_repeats_no_job(paid):
    paid.hive.send("pay", "Second")
    git(paid, "switch --detach")
    assert work(paid) == "Second"
    git(paid, "stash && git clean -fd && git switch main")
    assert work(paid) is None
    assert ["set aside: Second" in alert.text for alert in paid.alerts()] == [True]


def test_a_stash_that_conflicts_in_the_log(paid):
    paid.hive.journal.record("agent_retried", "human", agent="pay")
    git(paid, "stash")
    paid.hive.send("human", "Later", sender="pay", act="inform")
    git(paid, "stash pop", check=False)
    fix(paid, "log.jsonl has a conflict")
    fix(paid, "restored")
    assert_goes_on(paid)


@pytest.mark.parametrize("choice", [0, 1], ids=["done", "again"])
def test_a_finished_task_that_git_brings_back_waits(paid, choice):
    paid.run("task", "add", "Audit", "--owner", "pay")
    old = head(paid)
    assert work(paid) == "Task t1: Audit"
    git(paid, f"checkout {old} -- tasks")
    fix(paid, "task t1 was done", choice)
    assert work(paid) == [None, "Task t1: Audit"][choice]
    assert_goes_on(paid)


@pytest.mark.parametrize("is_stopped", [False, True], ids=["up", "down"])
def test_a_turn_that_ends_on_an_old_commit_keeps_its_answer(team, is_stopped):
    old = head(team)
    team.add("pay", "echo ran >> ran; until [ -e go ]; do sleep .02; done; hive send human early 2> refused; echo paid")
    team.up()
    job = team.hive.send("pay", "Invoice")
    team.file("ran")
    team.hive.settle()  # The start of a turn would wait for the next act.
    eventually(lambda: not (team.root / ".git/index.lock").exists())
    git(team, f"checkout {old}")
    (team.cwd / "go").touch()
    eventually(lambda: list(team.root.glob(".git/hive/ending-*")))
    if is_stopped:
        team.run("down")
        team.up()
    fix(team, "HEAD is detached")
    assert team.answer_to(job).body.strip() == "paid"
    eventually(lambda: not team.alerts())
    team.run("down")
    assert "HEAD is detached" in team.file("refused")
    assert (team.file("ran"), team.hive.verify()["faults"]) == ("ran\n", [])
