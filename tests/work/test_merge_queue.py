import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from hive_harness.base.locks import FileLock
from hive_harness.mail.turns import Ending
from hive_harness.operations import Client
from hive_harness.operations import work as operations
from hive_harness.runtime.merges.processes import Workers
from tests import scripted
from tests.team import eventually
from tests.work.turns import work, work_here


def branches(team, git, **files):
    """An agent for each name, whose branch writes that one file."""
    git("branch", "hive/main")
    for name, file in files.items():
        team.add(name, worktree=True)
        stream = f"commit refs/heads/hive/{name}\ncommitter A <a@example.com> 0 +0000\ndata 4\nWork\n"
        stream += f"from refs/heads/trunk\nM 644 inline {file}\ndata {len(name)}\n{name}\n"
        subprocess.run(["git", "fast-import", "--quiet"], input=stream, text=True, cwd=team.cwd, check=True)


@contextlib.contextmanager
def together(team):
    """What is queued meanwhile is taken as one batch."""
    with FileLock(team.cwd / ".git/hive-merge.lock"):
        yield
    eventually(lambda: not team.hive.merge_queue.pending())


def outcomes(team):
    return [(event["agent"], event["kind"]) for event in team.events() if "request" in event]


def worker_of(team):
    return eventually(Workers(team.hive).pid_file(str((team.cwd / ".git").resolve())).live)


def checked(team):
    path = team.home / "checked"
    return path.read_text().split() if path.exists() else []


def log_checks(team, check):
    team.configure(merge_check=f"git rev-parse HEAD >> {team.home}/checked; {check}")


def hold_checks(team):
    log_checks(team, f"echo $$ > {team.home}/pid; until test -e {team.home}/go; do sleep 0.01; done")


def test_eight_good_branches_are_checked_once_and_land_in_order(team, hive, git):
    branches(team, git, **(names := {f"a{number}": f"f{number}" for number in range(8)}))
    log_checks(team, "true")
    with together(team):
        assert all(hive.merge(name, timeout=0)["queued"] for name in names)
    assert outcomes(team) == [(name, "merged") for name in names]
    assert checked(team) == [git("rev-parse", "hive/main")]
    assert [event["commit"] for event in team.events("merged")] == git(
        "rev-list", "--first-parent", "--reverse", "trunk..hive/main"
    ).split()


def test_a_failure_is_bisected_oldest_first_and_only_checked_commits_land(team, hive, git):
    branches(team, git, a="one", b="bad", c="two", d="one", e="three")
    log_checks(team, "test ! -e bad && test ! -e two -o ! -e three")
    with together(team):
        for name in "abcde":
            hive.merge(name, timeout=0)
    rejected = {event["agent"]: event["text"] for event in team.events("merge_rejected")}
    assert [name for name, kind in outcomes(team) if kind == "merged"] == ["a", "c"]
    assert ["check failed" in rejected["b"], "conflicts" in rejected["d"], "check failed" in rejected["e"]] == [1, 1, 1]
    assert set(git("log", "-g", "--format=%H", "hive/main").split()[:-1]) <= set(checked(team))
    assert [len(hive.inbox(name)) for name in "abcde"] == [0, 1, 0, 1, 1]


def test_a_conflict_with_a_branch_that_does_not_land_is_none(team, hive, git):
    branches(team, git, a="same", b="same")
    log_checks(team, "! grep -q a same")
    with together(team):
        hive.merge("a", timeout=0), hive.merge("b", timeout=0)
    assert outcomes(team) == [("a", "merge_rejected"), ("b", "merged")]


def test_branches_with_other_variables_are_not_checked_together(team, hive, git):
    branches(team, git, a="one", b="two")
    team.add("b", env={"MODE": "strict"})
    log_checks(team, 'test "$MODE" != strict -o ! -e two')
    with together(team):
        hive.merge("a", timeout=0), hive.merge("b", timeout=0)
    assert outcomes(team) == [("a", "merged"), ("b", "merge_rejected")]


def test_a_merge_outlives_its_caller_whose_result_comes_as_mail(team, hive, git):
    branches(team, git, a="one")
    hold_checks(team)
    caller = team.start("merge", "a")
    team.file(team.home / "pid")
    caller.kill(), caller.wait()
    assert hive.merge("a", timeout=0)["queued"]
    (team.home / "go").touch()
    eventually(lambda: not team.processes())
    assert (outcomes(team), len(team.events("branch_queued"))) == ([("a", "merged")], 1)
    assert [message.body[:13] for message in hive.inbox()] == ["Merged hive/a"]
    assert (team.git("status", "--porcelain"), git("worktree", "list").count("\n")) == ("", 0)


@pytest.mark.parametrize("how", ["kill", "down"])
def test_a_request_outlives_its_worker(team, hive, git, how):
    branches(team, git, a="one")
    hold_checks(team)
    hive.merge("a", timeout=0)
    check = team.process_in(team.home / "pid")
    worker_of(team).signal(signal.SIGKILL) if how == "kill" else team.run("down")
    eventually(lambda: not check.alive)
    assert git("rev-parse", "hive/main") == git("rev-parse", "trunk")
    [alert] = team.alerts("merge")
    (team.home / "go").touch()
    team.up() if how == "down" else team.run(*alert.fix.split()[1:3])
    assert eventually(lambda: outcomes(team)) == [("a", "merged")]
    assert (team.alerts(), git("worktree", "list").count("\n")) == ([], 0)


def test_a_check_that_is_killed_runs_again_before_anyone_is_blamed(team, git):
    branches(team, git, a="one")
    team.configure(merge_check=f"! mkdir {team.home}/once || kill -9 $$")
    assert "Merged" in team.run("merge", "a").stdout


def test_a_worker_that_is_killed_after_the_branch_has_moved_is_logged_once(team, git, tmp_path):
    branches(team, git, a="one")
    log_checks(team, "true")
    shim = tmp_path / "bin/git"
    shim.parent.mkdir()
    shim.write_text(f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\ncase "$*" in *update-ref*) kill -9 $PPID;; esac\n')
    shim.chmod(0o755)
    assert "Merged" in team.run("merge", "a", env={"PATH": f"{shim.parent}:{os.environ['PATH']}"}).stdout
    assert (outcomes(team), len(checked(team))) == ([("a", "merged")], 1)


def test_a_models_call_returns_early_and_its_job_stays_open_for_the_result(team, hive, git, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    branches(team, git, a="one")
    team.add("lead", provider="scripted")
    hold_checks(team)
    job = hive.send("lead", "merge it")
    hive.turns.begin("lead", [job], "")
    monkeypatch.setattr(operations, "MODELS_WAIT", 0)
    assert "comes as mail" in team.run("merge", "a", env={"AGENT_ID": "lead"}).stdout
    (team.home / "go").touch()
    [result] = eventually(lambda: hive.inbox("lead")[1:])
    hive.turns.end("lead", hive.settings.current(), Ending.DONE, "It is queued.")
    assert (result.in_reply_to, hive.inbox()) == (job.id, [])
    hive.turns.begin("lead", [result], "")
    hive.turns.end("lead", hive.settings.current(), Ending.DONE, "It is merged.")
    assert [message.body for message in hive.inbox()] == ["It is merged."]


def test_a_job_waits_for_a_merge_that_is_still_in_the_queue(team, hive, git):
    branches(team, git, a="one", lead="two")
    job = hive.send("lead", "merge it")
    hive.turns.begin("lead", [job], "")
    with together(team):
        operations.merge(Client(hive, "lead"), "a", timeout=0)
        hive.turns.end("lead", hive.settings.current(), Ending.DONE, "It is queued.")
        assert hive.ledger.open_job(job.id, "lead")


def test_a_lead_has_what_it_merged_in_the_same_turn(team, git):
    work_here(team, "ada", "echo 1 > one")
    team.script("lead", 'hive("merge", "ada"); print(*sorted(os.listdir()))', worktree=True)
    assert "one" in work(team, "lead", "go").body.split()


def test_a_move_without_the_queue_is_an_alert_whose_fix_undoes_it(team, hive, git):
    work_here(team, "ada", "touch b.txt; git add .; git commit -nqm Unchecked; git branch -f hive/main HEAD")
    [alert] = team.alerts()
    assert "moved by ada" in alert.text
    assert alert.text in team.run("merge", "ada").stderr
    subprocess.run(alert.fix.removeprefix("undo that: "), shell=True, check=True)
    assert (team.alerts(), git("rev-parse", "hive/main")) == ([], git("rev-parse", "trunk"))
    (team.cwd / ".git/refs/heads/hive/main").write_text(git("rev-parse", "hive/ada") + "\n")
    assert "without the merge queue" in team.alerts("branch")[0].text
    work_here(team, "bob", "touch c.txt")
    team.run("merge", "bob")
    assert [alert.kind for alert in team.alerts()] == ["attention"]


def test_merge_commits_are_signed_if_the_users_are(team, git, tmp_path):
    (signer := tmp_path / "sign").write_text(
        "#!/bin/sh\ncat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n"
        "printf -- '-----BEGIN PGP SIGNATURE-----\\n\\n%s\\n-----END PGP SIGNATURE-----\\n' \"$3\"\n"
    )
    for key, value in {"commit.gpgSign": "yes", "gpg.program": signer, "user.name": "U", "user.email": "u@x"}.items():
        git("config", key, value)
    work_here(team, "ada", "touch b.txt")
    log_checks(team, "true")
    assert "cannot be signed" in team.run("merge", "ada", status=1).stderr
    signer.chmod(0o755)
    team.run("merge", "ada")
    assert "\n U <u@x>\n" in git("cat-file", "commit", "hive/main")
    assert (checked(team), team.hive.inbox("ada")) == ([git("rev-parse", "hive/main")], [])


def test_a_broken_identity_does_not_merge_without_its_check(team, git):
    work_here(team, "ada", "touch b.txt")
    path = team.root / "agents/ada/identity.md"
    path.write_text(path.read_text().replace("worktree: true", "worktree: [true"))
    assert "identity.md" in team.run("merge", "ada", status=1).stderr
