"""Real Ray, on nodes that share no disk and no process with the hive. `make test-nodes` runs this."""

import contextlib
import re
import signal
import sys

import pytest

from hive_harness.base.processes import wait_until
from hive_harness.runtime.cluster.client import Cluster
from tests.clis.fixtures import environment
from tests.clis.mock_model import serve
from tests.clis.test_mixed_team import PROJECT, play_by_mail
from tests.cluster.nodes import HEAD, RAY_ENV, RayNodes, set_address
from tests.team import Team

pytestmark = [pytest.mark.nodes, pytest.mark.timeout(600)]

ON_NODES = {"worktree": True, "runs_on": "cluster"}
PLAIN = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


@pytest.fixture
def team(tmp_path, isolated):
    """Its machine has no agent CLI, and no login."""
    with Team(tmp_path, env={"PATH": PLAIN, "HOME": str(tmp_path), **RAY_ENV}, patience=240) as team:
        for name, text in PROJECT.items():
            (team.cwd / name).write_text(text)
        for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
            team.git(*arguments, cwd=team.cwd)
        set_address(team, RayNodes.address)
        yield team


@contextlib.contextmanager
def cluster_for(team, **ray_env):
    with RayNodes(team.home.parent, **ray_env) as nodes:
        try:
            yield nodes
        finally:
            team.hive.down()


def test_a_goal_on_claude_code_outlasts_its_node(team, hive):
    def steps_for(name, mail):
        if name == "g1-reviewer":
            return [{"mcp": "hive:goal_review", "input": {"verdict": "approve", "text": "Good."}}, {"text": "Read."}]
        if killed:
            return [{"shell": "sed -i 's/a - b/a + b/' calc.py && ls"}, {"text": "It adds."}]
        sees = f"ls {team.home.parent} | wc -l | sed 's/^/files: /'"
        return [{"shell": "git stash"}, {"shell": f"{sees}; touch lost; uname; sync"}, {"shell": "sleep 100"}]

    killed = None
    with cluster_for(team) as nodes, serve(HEAD) as model:
        for name in ("n1", "n2"):
            (folder := nodes.folder / f"{name}-clis").mkdir()
            nodes.add(name, environment(folder, model.url))
        nodes.add("bare")
        play_by_mail(model, steps_for)
        assert "InvalidAuthToken" in team.run("doctor", env={"RAY_AUTH_TOKEN": "wrong"}, status=1).stdout
        found = team.run("doctor").stdout
        assert re.search(r"bare has 4 CPU, .*no agent CLI(?s:.*)n1 has 4 CPU, .*git version .*Claude Code 2", found)
        check = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
        team.run("goal", "add", "Fix add", "--check", check, "--runs-on", "cluster")
        team.up()
        [approval] = team.eventually(hive.approvals.pending)
        hive.approve(approval["id"])
        team.eventually(lambda: any("sleep 100" in record for record in team.records(approval["agent"])))
        assert "files: 0" in model.requests[-1].conversation
        assert f" {approval['node']} " in team.run("status").stdout
        nodes.kill(killed := approval["node"])

        team.run("goal", "wait")
        goal, [other] = hive.goal_show("g1"), {"n1", "n2"} - {killed}
        assert (goal["status"], goal["check"], goal["review"], goal["send_backs"]) == ("ready", "passed", "approved", 0)
        assert team.git("diff", "--name-only", "trunk", goal["commit"], cwd=team.cwd) == "calc.py\n"
        first, *_, last = team.events("turn_ended", agent=approval["agent"])
        assert [(one["outcome"], one["node"]) for one in (first, last)] == [("stopped", killed), ("done", other)]
        assert re.findall(r"(?m)^\d\. (\w+): (approved)?", team.records(approval["agent"])[0]) == [
            *(("denied", ""), ("allowed", "approved"), ("allowed", ""))
        ]
        handover = next(one.conversation for one in model.requests if "was lost" in one.conversation)
        assert ("Fix add" in handover, "(denied) bash: git stash" in handover) == (True, True)
        team.run("down")
        assert (team.alerts(), team.processes()) == ([], [])
        wait_until(lambda: not nodes.not_rays(other), 10)  # Ray ends an actor in its own time.
        assert nodes.not_rays(other) + nodes.not_rays("bare") == []
        team.run("verify")


def test_slots_a_cut_a_dead_driver_and_a_cluster_that_goes_away(team, hive):
    def node_of(job):
        return team.answer_to(job).body

    def is_running(name, words):
        return any(words in line for line in nodes.not_rays(name))

    for name in ("ada", "bob"):
        team.script(name, 'print(os.environ["NODE"]); exec(message["body"])', **ON_NODES)
        # The script must be in the project, which is all that a node gets.
        team.add(name, f"exec {sys.executable} -S {name}_agent.py")
    team.add("eve", "echo home")
    team.git("add", ".", cwd=team.cwd)
    team.git("commit", "-qm", "Agents", cwd=team.cwd)
    team.configure(merge_check="true")
    team.up()
    job = hive.send("ada", "pass")
    assert "is out of reach" in team.eventually(lambda: team.alerts("cluster"))[0].text
    assert team.ask("eve", "Go") == "home"

    with cluster_for(team, RAY_gcs_rpc_server_reconnect_timeout_s="15") as nodes:
        team.eventually(lambda: any("home has 0 CPU of the 1 needed" in alert.text for alert in team.alerts()))
        nodes.add("n1", {"NODE": "n1"}, cpus=1)
        assert node_of(job) == "n1"
        # There is room for one. An agent that waits for another, or for a check, must give it up.
        asks = """print(hive("send", "bob", "Path('b').touch()", "--wait").stdout)\n"""
        asks += """print(hive("merge", "bob").returncode, *Path().glob("b"))"""
        assert team.ask("ada", asks).split() == ["n1", "n1", "0", "b"]

        job = hive.send("ada", "os.environ['NODE'] == 'n1' and os.system('sleep 500')")
        team.eventually(lambda: is_running("n1", "sleep 500"))
        nodes.add("n2", {"NODE": "n2"}, cpus=1)
        nodes.cut_off("n1")
        assert node_of(job) == "n2"
        team.eventually(lambda: not is_running("n1", "sleep 500"))
        nodes.connect("n1")

        job = hive.send("ada", "Path('once').exists() or os.system('touch once; sleep 400')")
        team.eventually(lambda: is_running("n2", "sleep 400"))
        Cluster(hive).files.pid_file.live().signal(signal.SIGKILL)
        assert (node_of(job), is_running("n2", "sleep 400")) == ("n2", False)

        job = hive.send("ada", "os.system('sleep 300')")
        team.eventually(lambda: is_running("n2", "sleep 300"))
        nodes.kill("home")
        assert team.ask("eve", "Go") == "home"
        team.eventually(lambda: any("is out of reach" in alert.text for alert in team.alerts("cluster")))
        team.eventually(lambda: not is_running("n2", "sleep 300"))
    assert not team.events("turn_ended", outcome="failed")
    assert team.processes() == []
    team.run("verify")
