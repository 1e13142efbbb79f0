"""Bad settings, a forge that refuses or is away, kills, and the token."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.runtime.forge.connection import Site, locate
from hive_harness.store import forge_settings
from hive_harness.work.origin import git_host
from tests.forges.linked import on
from tests.forges.world import MAINTAINER
from tests.goals.backlog import Backlog


@pytest.mark.parametrize(
    ("origin", "given", "server"),
    [
        ("git@github.com:acme/app.git", "", "https://github.com"),
        ("ssh://git@ssh.github.com:443/acme/app", "", "https://github.com"),
        ("https://me:secret@GitHub.com/acme/app.git/", "", "https://github.com"),
        ("http://git.example.com:3000/gitea/acme/app.git", "", "http://git.example.com:3000/gitea"),
        ("work:acme/app.git", "https://git.example.com/", "https://git.example.com"),
        ("/srv/git/acme/app.git", "https://git.example.com/api/v3", "https://git.example.com/api/v3"),
        ("/srv/mirror.git", "https://git.example.com/acme/app", "https://git.example.com"),
        ("https://example.com/a/b/acme/app", "https://example.com/a/b", "https://example.com/a/b"),
    ],
)
def test_the_repository_is_found_from_the_remote(origin, given, server):
    site = Site("app", Path("app"), forge_settings.ForgeSettings(forge_url=given))
    assert locate(site, [origin]) == (server, "acme/app")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ({"pull_request": True}, "did you mean `pull_requests`"),
        ({"pull_requests": "false"}, "must be true or false"),
        ({"poll_interval": 0}, "number of seconds"),
        ({"trusted": [1]}, "list of accounts"),
        ({"label": ["a"]}, "must be text"),
        ({"token": "0123456789abcdef"}, "must name a variable"),
    ],
)
def test_a_bad_key_is_named(table, said):
    with pytest.raises(HiveError, match=rf"in \[projects.app\] of hive.toml, .*{said}") as raised:
        forge_settings.read("app", table)
    assert "0123" not in str(raised.value)


@on("mock")
def test_each_fault_of_the_set_up_is_one_alert(linked, world, monkeypatch):
    linked.configure(label="hive", forge="gitlab")
    assert linked.poll() == ["project app: there is no forge named 'gitlab'; choose one of gitea, github"]
    linked.configure(label="hive", token="${UNSET}")
    assert "export UNSET" in linked.poll()[0]
    linked.configure(label="hive")
    monkeypatch.setenv("FORGE", "made-up-token")
    linked.poll()
    assert ["refuses the token" in alert.text for alert in linked.team.alerts()] == [True]
    assert "refuses the token" in linked.run("doctor", status=1).stdout
    linked.git("remote", "rename", "origin", "other")
    assert "has no remote `origin`; add it: git -C" in linked.poll()[0]
    linked.git("remote", "rename", "other", "origin")
    monkeypatch.setenv("FORGE", world.token)
    assert (linked.poll(), linked.team.alerts()) == ([], [])


@on("mock", "gitea")
def test_a_protected_branch_is_one_alert_for_all_goals(linked, world):
    for name in "bc":
        linked.ready(f"Add {name}", f"echo > {name}.txt")
    linked.hive.down()
    world.protect()
    linked.configure(pull_requests=True)
    [alert] = linked.poll()
    assert alert.endswith("let the token's account push to hive/goals/*")
    world.protect(False)
    assert (linked.poll(), len(world.pulls())) == ([], 2)


@on("mock")
def test_the_users_unpushed_commits_and_a_strangers_branch_are_left_alone(linked, world):
    linked.commit("private.txt", "not for the world\n")
    linked.ready("Add b", "echo b > b.txt")
    theirs = world.push("hive/goals/g1-add-b", "x.txt", "another hive's\n", start="trunk")
    assert "starts from commits that trunk on `origin` lacks" in linked.run("goal", "pr", "g1", status=1).stderr
    assert len(world.git("ls-remote", "--heads", "origin").splitlines()) == 2
    linked.git("push", "-q", world.own_remote, "trunk")
    assert linked.json("goal", "pr", "g1")["pull_request"] == linked.json("goal", "pr", "g1")["pull_request"]
    assert [pull["head"]["ref"] for pull in world.pulls()] == ["hive/goals/g1-add-b-2"]
    assert (world.fetched("rev-parse", "origin/hive/goals/g1-add-b"), world.comments(1)) == (theirs, [])


@on("mock")
def test_an_outage_changes_nothing_and_the_last_of_the_allowance_is_the_users(linked, world):
    linked.published()
    world.shut(1)
    world.trouble = 502, {}
    linked.is_quiet()
    linked.hive.down()
    world.trouble, world.remaining, world.reset = None, 400, int(time.time()) + 3000
    linked.is_quiet()
    asked = len(world.requests)
    linked.is_quiet()
    assert len(world.requests) == asked


@on("mock")
@pytest.mark.parametrize("moment", ["/git-receive-pack", "/pulls", "/comments"])
def test_a_kill_opens_no_second_pull_request(linked, world, moment):
    linked.ready("Add b", "echo b > b.txt")
    if is_second := moment == "/comments":
        linked.run("goal", "pr", "g1")
        linked.run("goal", "revise", "g1", "$ echo c > c.txt")
        linked.ends("g1")
    linked.hive.down()
    world.after = lambda method, path: method == "POST" and path.endswith(moment) and process.kill()
    process = linked.team.start("goal", "pr", "g1")
    assert process.wait() < 0
    world.after = lambda method, path: None
    assert linked.poll() == []
    [pull] = world.pulls()
    assert linked.show("g1")["pull_request"] == pull["html_url"]
    commits = world.fetched("rev-list", f"origin/trunk..{pull['head']['sha']}").split()
    assert (len(commits), len(world.comments(1))) == (1 + is_second, is_second)


@on("mock")
def test_a_goal_cancelled_during_its_push_gets_no_pull_request_no_alert_and_no_polls(linked, world):
    linked.ready("Add b", "echo b > b.txt")
    linked.hive.down()
    linked.configure(pull_requests=True)
    world.after = lambda method, path: path.endswith("/git-receive-pack") and linked.run("goal", "cancel", "g1")
    assert (linked.poll(), world.pulls(), linked.show("g1")["status"]) == ([], [], "cancelled")
    linked.configure()
    asked = len(world.requests)
    assert (linked.poll(), len(world.requests)) == ([], asked)


@on("mock")
def test_a_server_error_on_one_issue_holds_up_no_other(linked, world, monkeypatch):
    linked.configure(label="hive")
    for title in "AB":
        world.label(world.issue(MAINTAINER, title))
    usual = world.respond
    monkeypatch.setattr(
        world, "respond", lambda *ask: (500, {}, b"") if ask[1].path.endswith("/1/comments") else usual(*ask)
    )
    assert (linked.poll(), [goal["title"] for goal in linked.json("goal", "list")]) == ([], ["B"])


@on("mock")
def test_odd_text_holds_up_nothing(linked, world):
    linked.configure(label="hive")
    world.label(issue := world.issue(MAINTAINER, "Half \ud83d and \0", "\udc00 \x1b[2J" + "x" * 200_000))
    world.comment(issue, "outsider", "\ud800")
    assert (linked.poll(), linked.show("g1")["title"]) == ([], "Half \ufffd and \\x00")


def test_git_gives_the_token_to_the_forges_own_host():
    hosts = ["api.github.com", "api.acme.ghe.com", "api.example.com"]
    assert [git_host(f"https://{host}") for host in hosts] == ["github.com", "acme.ghe.com", "api.example.com"]


@on("mock")
def test_agents_checks_and_set_up_do_not_inherit_the_token(linked, world, monkeypatch):
    monkeypatch.setenv("A_COPY", world.token)
    linked.configure(worktree_setup=f"env > {linked.out}/setup", check=f"env > {linked.out}/check")
    linked.ready("Add b", f"env > {linked.out}/agent; echo > b.txt", cwd=None, project="app")
    assert [world.token in (linked.out / name).read_text() for name in ("setup", "check", "agent")] == [False] * 3
    linked.team.add("asks", 'echo "${#MINE} ${#FORGE}"', env={"MINE": "${FORGE}"})
    assert linked.team.ask("asks", "Go") == "40 0"


@on("mock")
def test_a_pasted_token_and_one_in_an_issue_stay_out_of_git(linked, world):
    linked.run("goal", "add", "--issue", world.issue(MAINTAINER, "Leak", f"Mine is {world.token}"))
    linked.configure(token=(pasted := "ab12" * 10))
    linked.run("status")
    history = linked.team.git("log", "--all", "-p")
    assert ("Mine is [masked]" in history, world.token in history, pasted in history) == (True, False, False)


def test_with_no_forge_nothing_is_imported_and_agents_keep_their_variables(team):
    backlog = Backlog(team)
    team.up(env={"GITHUB_TOKEN": "as-released", "PYTHONPROFILEIMPORTTIME": "1"})
    backlog.ready("Add b", 'test "$GITHUB_TOKEN" = as-released; echo "$GITHUB_TOKEN" > b.txt')
    assert backlog.git("show", "hive/goals/g1-add-b:b.txt") == "as-released"
    command = [sys.executable, "-X", "importtime", "-m", "hive_harness", "--home", team.home, "goal", "list"]
    imports = (
        subprocess.run(command, capture_output=True, text=True).stderr + (team.home / "run/supervisor.log").read_text()
    )
    assert "forge_poller" in imports
    assert not any(name in imports for name in ("httpx", "hive_harness.forges", "hive_harness.runtime.forge"))
