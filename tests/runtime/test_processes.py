"""One supervisor, one runner for each agent, and nothing left behind."""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hive_harness import Hive
from hive_harness.base.processes import ProcessId
from hive_harness.runtime.runner_pool import RunnerPool
from hive_harness.store.pid_file import PidFile
from tests.memory.team import count_in_index
from tests.team import Team, eventually

# The orphan is no `sleep`, as macOS hides the environment of Apple's own programs, and it is found by that.
STUBBORN = """
trap '' TERM HUP INT
(setsid "$HIVE_PYTHON" -Sc 'import os, time; print(os.getpid(), flush=True); time.sleep(600)' > orphan &)
env -i setsid sh -c 'echo $$ > child; exec sleep 600' &
echo $$ > parent
sleep 600
"""


def stubborn_processes(team, provider="command"):
    team.add("ada", STUBBORN, provider=provider, max_attempts=1)
    supervisor = team.up()
    job = team.hive.send("ada", "go")
    return supervisor, job, [team.process_in(name) for name in ("parent", "child", "orphan")]


@pytest.mark.parametrize("provider", ["command", "process"])
def test_down_ends_what_ignores_signals_or_left_the_session(team, provider):
    *_, processes = stubborn_processes(team, provider)
    team.run("down")
    assert ([process.alive for process in processes], team.processes()) == ([False] * 3, [])
    assert not team.git("status", "--porcelain")


def test_down_clears_up_after_a_killed_supervisor_and_runner(team, hive):
    supervisor, job, processes = stubborn_processes(team)
    socket = (team.home / "run/agents/ada/socket").readlink()
    for victim in (supervisor, RunnerPool(hive).live("ada")):
        victim.signal(signal.SIGKILL)
        eventually(lambda victim=victim: not victim.alive)
    assert "has died" in team.alerts("supervisor")[0].text
    team.run("down")
    assert ([process.alive for process in processes], hive.inbox("ada"), team.alerts()) == ([False] * 3, [job], [])
    assert not socket.parent.exists()
    eventually(lambda: not team.processes())


def test_a_killed_runner_fails_its_turn_and_leaves_nothing(team, hive):
    _, job, processes = stubborn_processes(team)
    RunnerPool(hive).signal("ada", signal.SIGKILL)
    assert "its runner died" in team.answer_to(job).body
    assert [process.alive for process in processes] == [False] * 3


@pytest.mark.parametrize("how", ["kill", "keep-agents"])
def test_a_turn_outlives_its_supervisor(team, hive, how):
    team.script("ada", 'print("run", file=open("runs", "a"), flush=True); until("go"); print("finished")')
    supervisor = team.up()
    job = hive.send("ada", "go")
    team.file("runs")
    if how == "kill":
        supervisor.signal(signal.SIGKILL)
        eventually(lambda: not supervisor.alive)
    else:
        team.run("down", "--keep-agents")
    assert team.up() != supervisor
    (team.cwd / "go").touch()
    assert (team.answer_to(job).body, team.file("runs")) == ("finished", "run\n")


def test_a_stale_record_never_gets_another_process_signalled(team):
    team.add("ada", "echo ok")
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            for name in ("supervisor.json", "agents/ada/runner.json"):
                PidFile(team.home / "run" / name).announce(ProcessId(bystander.pid, "long ago"))
            team.run("pause", "ada")
            team.run("down")
            team.run("resume", "ada")
            team.up()
            assert (team.ask("ada", "go"), bystander.poll()) == ("ok", None)
        finally:
            bystander.kill()


def test_racing_starts_give_one_supervisor_and_one_runner(team):
    team.add("ada", "echo ok")
    starts = [team.start("up", "--detach") for _ in range(3)]
    assert len({start.communicate()[0] for start in starts}) == 1
    assert "up already" in team.run("up", status=1).stderr
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda _: RunnerPool(Hive(team.home)).start("ada"), range(10)))
    assert team.ask("ada", "go") == "ok"
    modules = [process.cmdline()[3:4] for process in team.processes()]
    assert [modules.count([f"hive_harness.runtime.{name}"]) for name in ("supervisor", "runner")] == [1, 1]


def test_mail_is_handled_while_turns_end_and_runners_leave(team, hive):
    team.add("ada", "echo ok", idle_timeout=0)
    team.up()
    for _ in range(8):
        assert team.answer_to(hive.send("ada", "go")).body == "ok"
    eventually(lambda: team.status_of("ada")["pid"] is None)
    assert [event["outcome"] for event in team.events("turn_ended")] == ["done"] * 8


def test_idle_agents_cost_no_process_turn_or_commit(team, hive):
    for number in range(20):
        (team.root / f"agents/a{number}").mkdir()
        (team.root / f"agents/a{number}/identity.md").write_text("---\ncommand: 'true'\n---\n")
    team.up()
    eventually(lambda: len(json.loads((team.root / "registry.json").read_text())["agents"]) == 20)
    team.committed()
    before = team.history()
    assert {(agent["status"], agent["pid"]) for agent in team.json("status")["agents"]} == {("idle", None)}
    team.run("down")
    assert team.history()[len(before) :] == [f"harness: Log event {hive.journal.seq}: The supervisor stops"]


def test_adopted_orphans_do_not_pile_up_as_zombies(team, hive):
    team.add("ada", "(true &); (true &); echo ok")
    team.up()
    team.ask("ada", "go")
    eventually(lambda: not psutil.Process(RunnerPool(hive).live("ada").pid).children())


def test_an_always_on_agent_is_restarted_and_handles_its_own_mail(team, hive):
    code = """
        print("start", file=open("starts", "a"), flush=True)
        while not (mail := json.loads(hive("inbox", "--json").stdout)):
            time.sleep(0.05)
        hive("send", "human", "got " + mail[0]["body"], "--reply-to", mail[0]["id"])
        hive("ack", mail[0]["id"])
        sys.exit(3)
    """
    team.script("ada", code, provider="process", max_attempts=2)
    team.up()
    assert [team.ask("ada", body) for body in ("one", "two")] == ["got one", "got two"]
    assert "keeps exiting" in eventually(lambda: team.alerts("restarts"))[0].text
    hive.ensure_agent("ada", command="echo changed > changed; sleep 600")
    assert team.file("changed") == "changed\n"


def test_ctrl_c_stops_a_foreground_supervisor_cleanly(team, hive):
    team.add("ada", "echo $$ > pid; sleep 600")
    foreground = team.start("up")
    eventually(hive.supervisor)
    hive.send("ada", "Review the parser")
    program = team.process_in("pid")
    foreground.send_signal(signal.SIGINT)
    shown, errors = foreground.communicate()
    assert (foreground.returncode, errors, program.alive, team.processes()) == (0, "", False, [])
    assert "human → ada: request: Review the parser" in shown


def test_the_miner_comes_for_each_change_and_each_interval_and_does_not_stay(team, hive, tmp_path):
    def settles_at(notes):
        eventually(lambda: count_in_index(team, "notes") == notes and len(team.processes()) == 1)

    team.add("ada")
    team.up()
    hive.send("ada", "go")
    team.committed()
    assert not (team.home / "run/miner.log").exists()
    path = hive.memory.add("The parser is slow.", "ada")
    settles_at(1)
    team.run("down")
    hive.memory.add("The cache is cold.", "ada")
    os.link(path, unwatched := tmp_path / "unwatched")
    team.configure(mine_interval=0.3)
    team.up()
    settles_at(2)
    unwatched.write_text("- No event tells of this.\n")
    settles_at(1)


def test_a_killed_miner_leaves_nothing_and_is_started_again(team, hive):
    program = team.cwd / "mempalace"
    program.write_text(f"#!/bin/sh\ncd {team.cwd}; echo $PPID > miner; echo $$ > helper; exec sleep 600\n")
    program.chmod(0o755)
    (team.root / "hive.toml").write_text(f'format = 1\n[memory]\nbackend = "mempalace"\nprogram = "{program}"\n')
    team.add("ada")
    hive.memory.add("The parser is slow.", "ada")
    team.up()
    helper, miner = team.process_in("helper"), team.process_in("miner")
    miner.signal(signal.SIGKILL)
    eventually(lambda: not helper.alive and team.process_in("miner"))


def test_everything_ends_when_the_home_is_deleted(team):
    team.add("ada", "echo $$ > pid; sleep 600")
    team.up()
    team.hive.send("ada", "go")
    team.process_in("pid")
    eventually(lambda: '"working"' in (team.root / "registry.json").read_text())
    team.hive.settle()  # The start of a turn would wait for the next act.
    team.home.rename(team.cwd / "gone")
    shutil.rmtree(team.cwd / "gone", ignore_errors=True)
    eventually(lambda: not team.processes())
    assert not team.root.exists()


def test_a_deep_home_with_odd_letters_works_in_the_c_locale(tmp_path):
    home = "Zoë's team/日本 $x:y/" + "deep/" * 25
    with Team(tmp_path, home, env={**os.environ, "LC_ALL": "C"}) as team:
        team.add("ada", 'hive send bob "Zoë?" --wait')
        team.add("bob", "echo 日本")
        team.up()
        assert team.ask("ada", "go") == "日本"
        team.committed()
        assert "ada: ada → bob: request: Zoë?" in team.history()


def test_down_in_a_copy_of_the_home_leaves_the_original_running(team, tmp_path):
    team.add("ada", "echo $$ > pid; sleep 600")
    supervisor = team.up()
    team.hive.send("ada", "go")
    program = team.process_in("pid")
    subprocess.run(["cp", "-a", team.home, tmp_path / "copy"], check=False)
    team.run("--home", tmp_path / "copy", "down")
    assert (supervisor.alive, program.alive, (team.home / "run/agents/ada/socket").is_socket()) == (True, True, True)


def test_always_on_agents_that_answer_each_other_are_stopped(team, hive):
    code = """
        inbox = Path(os.environ["AGENT_DIR"], "inbox")
        while not time.sleep(0.01):
            for path in inbox.glob("*.json"):
                post(to="bob" if os.environ["AGENT_ID"] == "ada" else "ada", body="thanks")
                path.rename(inbox / ".done" / path.name)
    """
    team.configure(max_hops=6)
    for name in ("ada", "bob"):
        team.script(name, code, provider="process")
    team.up()
    hive.send("ada", "go", act="inform")
    eventually(lambda: team.alerts("held"))
    assert len(team.events("message")) == 7


def test_a_runner_that_dies_at_its_start_is_backed_off(team):
    (team.cwd / "sitecustomize.py").write_text(
        "import os, sys\nif 'hive_harness.runtime.runner' in sys.orig_argv: os._exit(1)"
    )
    team.add("ada", "sleep 600", provider="process", retry_delay=600, max_attempts=1)
    team.up(env={"PYTHONPATH": str(team.cwd)})
    eventually(lambda: team.alerts("restarts"))
    assert (team.status_of("ada")["status"], len(team.events("process_ended"))) == ("waiting", 1)


def test_a_supervisor_that_is_suspended_is_an_alert(team):
    supervisor = team.up()
    with team.hive.journal.locked():
        supervisor.signal(signal.SIGSTOP)
        [alert] = eventually(lambda: team.alerts("suspended"))
    supervisor.signal(signal.SIGCONT)
    assert f"kill -CONT {supervisor.pid}" in alert.fix
    eventually(lambda: not team.alerts())
