"""File handles run out, in one of the hive's processes."""

import contextlib
import errno
import resource
import subprocess

import psutil
import pytest

from hive_harness.base import frontmatter
from tests.chaos import checks
from tests.team import HIVE, eventually


@contextlib.contextmanager
def handles_limited(pid, spare):
    process = psutil.Process(pid)
    before = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3 if spare is None else process.num_fds() + spare, before[1]))
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_NOFILE, before)


def status_tells(team):
    return any("Too many open files" in alert.text for alert in team.alerts())


def check_it_goes_on(team, message):
    assert team.answer_to(message).act == "done"
    eventually(lambda: not team.alerts())
    team.run("down")
    checks.check_hive(team, [("ada", message.body)])


@pytest.mark.parametrize("spare", [None, 1])
def test_the_supervisor_tells_of_it_and_goes_on(team, spare):
    team.add("ada", "echo 1")
    supervisor = team.up()
    with handles_limited(supervisor.pid, spare):
        message = team.hive.send("ada", "1")
        team.add("bob")  # A new folder to watch.
        # Handles that were open only while they were counted are spare too, and may be enough.
        eventually(lambda: status_tells(team) or (spare and team.events("turn_ended", outcome="done")))
    eventually(lambda: supervisor.alive and team.drop("bob", {"to": "human", "body": "watched"}))
    eventually(lambda: team.events("message", subject="watched"))
    check_it_goes_on(team, message)


@pytest.mark.parametrize("spare", [None, 3])
def test_a_runner_counts_no_attempt_and_goes_on(team, spare):
    team.script("ada", "open('started', 'a').write(f'{os.getppid()}\\n'); until('go'); print(message['body'])")
    team.add("ada", max_attempts=1)
    team.up()
    first = team.hive.send("ada", "1")
    with handles_limited(team.process_in("started").pid, spare):
        (team.cwd / "go").touch()
        second = team.hive.send("ada", "2")
        eventually(lambda: team.alerts() or team.events("message", in_reply_to=second.id))
    assert team.answer_to(first).body == "1"
    check_it_goes_on(team, second)


@pytest.mark.parametrize("spare", [0, 2, 3])
def test_a_runner_whose_own_handles_stay_short_is_replaced(team, spare):
    team.script("ada", "open('started', 'w').write(f'{os.getppid()}\\n'); print(message['body'])")
    team.up()
    team.ask("ada", "1")
    eventually(lambda: team.events("turn_ended"))
    with handles_limited(team.process_in("started").pid, spare):
        check_it_goes_on(team, team.hive.send("ada", "2"))
    assert not team.events("turn_ended", outcome="failed")


def test_a_shortage_while_yaml_is_parsed_is_not_kept_as_the_files_fault(team, monkeypatch):
    def fail():
        raise OSError(errno.EMFILE, "Too many open files")

    team.add("ada", "echo 1")
    with monkeypatch.context() as short, pytest.raises(OSError, match="Too many open files"):  # noqa: PT012
        short.setattr(frontmatter, "_yaml", fail)
        (team.root / "agents/ada/identity.md").write_text("---\ncommand: echo 2\n---\n")
        team.hive.roster.all()
    assert team.hive.roster.named("ada").command == "echo 2"


def test_a_command_says_so_in_one_line_and_sends_at_most_once(team):
    team.add("ada")
    sent = []
    for limit in range(5, 16, 2):
        command = [
            "prlimit",
            f"--nofile={limit}",
            *HIVE,
            "--home",
            team.home,
            "send",
            "ada",
            str(limit),
            "--act",
            "inform",
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.stderr.count("\n"), done.stderr.startswith("Sent")) == (1, not done.returncode), done.stderr
        sent += [] if done.returncode else [("ada", str(limit))]
    team.run("status")
    assert 0 < len(sent) < 6
    checks.check_hive(team, sent)
