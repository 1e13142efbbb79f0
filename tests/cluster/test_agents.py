"""Agents on nodes, with real node processes behind a stand-in for Ray. `test_ray.py` has Ray itself."""

import json
import signal
from pathlib import Path

import pytest

from hive_harness.base.errors import HiveError
from tests.clis.troubles import NO_CREDIT

ON_NODES = {"worktree": True, "runs_on": "cluster"}
OBEYS = 'exec(message["body"])'


@pytest.fixture
def ada(team, cluster):
    """Runs her mail as Python."""
    team.script("ada", OBEYS, env={"GIVEN": "${AT_HOME} $${LITERAL}"}, **ON_NODES)
    team.up({"AT_HOME": "named", "NOT_NAMED": "x"})


def waits_at(backlog, name):
    return f"os.system({backlog.gate(name)!r})"


def test_a_turn_runs_on_the_node_and_its_work_mail_and_notes_come_home(team, hive, backlog, cluster, ada):
    backlog.git("tag", "-am", "One", "v1")
    (team.root / "agents/ada/memory.md").write_text("- old\n")
    code = """
Path("b.txt").write_text(Path("a.txt").read_text()[:2])
with open(os.environ["AGENT_DIR"] + "/memory.md", "a+") as notes:
    notes.write("- by hand\\n")
assert hive("memory", "add", "by command").returncode == 0
post(to="human", act="inform", body="From the outbox")
names = "GIVEN", "ON_NODES", "NOT_NAMED", "AT_HOME", "RAY_AUTH_TOKEN"
told = Path(os.environ["HIVE_PROMPT_FILE"]).read_text()
print(json.dumps([os.getcwd(), told, subprocess.getoutput("git describe"), *map(os.environ.get, names)]))
"""
    cwd, told, version, *variables = json.loads(team.ask("ada", code))
    assert (cwd.startswith(str(cluster.folder / "n1")), f"Your working folder is {cwd}." in told) == (True, True)
    assert (version, variables) == ("v1", ["named ${LITERAL}", "node's login", None, None, None])
    assert (backlog.git("show", "hive/ada:b.txt"), list(team.home.glob("worktrees/*"))) == ("1", [])
    notes = (team.root / "agents/ada/memory.md").read_text()
    assert [notes.count(words) for words in ("- old", "by command", "- by hand")] == [1, 1, 1]
    assert "From the outbox" in [message.body for message in hive.inbox()]
    [ended] = team.events("turn_ended")
    assert (ended["node"], ended["commit_after"]) == ("n1", backlog.git("rev-parse", "hive/ada"))
    assert ("- node: n1" in team.records("ada")[0], team.status_of("ada")["node"]) == (True, "n1")
    assert team.run("status").stdout.split("NODE")[1].count(" n1 ") == 1

    commands = ["status", "inbox", "board", "task list", "state list", "memory search old", "diff ada", "goal list"]
    tried = f"print([(one, done.stderr) for one in {commands} if (done := hive(*one.split())).returncode])"
    assert team.ask("ada", tried) == "[]"
    team.ask("ada", "subprocess.Popen(['sleep', '600'], start_new_session=True)")
    hive.down()
    assert cluster.processes() == []
    team.run("verify")


def test_an_answer_in_the_middle_of_a_turn_brings_the_work_home_first(team, backlog, ada):
    by_command = 'hive("send", "human", "Done", "--act", "done")'
    by_file = 'post(to="human", act="done", body="Done", in_reply_to=message["id"])'
    for name, answer in {"b": by_command, "c": by_file}.items():
        assert team.ask("ada", f"Path({name!r}).write_text('x'); {answer}; {waits_at(backlog, name)}") == "Done"
        assert backlog.git("show", f"hive/ada:{name}") == "x"
        backlog.open(name)


def test_a_node_that_comes_back_neither_answers_nor_overwrites(team, hive, backlog, cluster, ada):
    team.configure(max_attempts=1)
    code = f"""
Path("who").write_text(os.environ["NODE"])
if os.environ["NODE"] == "n1":
    Path("stale").touch()
    os.system("git add . && git commit -qm Stale")
    {waits_at(backlog, "go")}
print(os.environ["NODE"])
"""
    job = hive.send("ada", code)
    backlog.is_at("go")
    cut_off = cluster.node_process("n1", "ada")
    cut_off.signal(signal.SIGSTOP)
    cluster.take_out("n1")
    cluster.add("n2")
    cluster.stop()
    cluster.start()
    assert team.answer_to(job).body == "n2"
    cluster.bring_back("n1")
    backlog.open("go")
    cut_off.signal(signal.SIGCONT)
    team.eventually(lambda: not cluster.processes("n1"))
    assert [(one["outcome"], one.get("cause")) for one in team.events("turn_ended")][::-1][0] == ("done", None)
    assert {one.get("cause") for one in team.events("turn_ended", outcome="stopped")} == {"node"}

    cluster.take_out("n2")
    assert (
        team.ask("ada", "print(os.environ['NODE'], Path('who').read_text(), Path('stale').exists())") == "n1 n2 False"
    )
    assert len(team.events("message", in_reply_to=job.id)) == 1
    assert "Stale" not in backlog.git("log", "--all", "--format=%s")


def test_a_node_process_that_is_killed_leaves_nothing_and_its_work_is_gone_on_with(team, hive, backlog, cluster, ada):
    code = f"""
if not Path("half").exists():
    Path("half").touch()
    Path({str(backlog.out / "pid")!r}).write_text(str(os.getpid()))
    {waits_at(backlog, "never")}
print("whole")
"""
    job = hive.send("ada", code)
    backlog.is_at("never")
    cluster.node_process("n1", "ada").signal(signal.SIGKILL)
    assert team.answer_to(job).body == "whole"
    assert int((backlog.out / "pid").read_text()) not in [process.pid for process in cluster.processes()]
    assert "half" in backlog.git("ls-tree", "--name-only", "hive/ada")


def test_a_branch_that_you_move_during_a_turn_is_not_overwritten(team, hive, backlog, ada):
    job = hive.send("ada", f"Path('b').touch(); {waits_at(backlog, 'go')}")
    backlog.is_at("go")
    backlog.git("branch", "-f", "hive/ada", yours := backlog.commit("yours", "1"))
    backlog.open("go")
    team.answer_to(job)
    [alert] = team.alerts()
    rescued = alert.text.split()[-1]
    assert (backlog.git("rev-parse", "hive/ada"), backlog.git("ls-tree", "--name-only", rescued)) == (yours, "a.txt\nb")
    assert "not merged" in team.run("merge", "ada", status=1).stderr
    assert team.ask("ada", f"os.system('git merge -q --no-edit {rescued}'); print(sorted(os.listdir()))").endswith(
        "['.git', 'a.txt', 'b', 'yours']"
    )
    assert team.alerts() == []


@pytest.fixture
def bob(team, ada):
    """The same, at home."""
    team.script("bob", OBEYS, worktree=True)


def files_on(backlog, branch):
    return backlog.git("ls-tree", "--name-only", branch).split()


def test_an_agent_sees_the_branches_move_within_its_turn(team, backlog, bob):
    code = """
Path("a.txt").write_text("ada")
hive("send", "bob", "Path('a.txt').write_text('bob'); hive('merge', 'bob'); Path('later').touch()", "--wait")
print(subprocess.getoutput("git diff --name-only hive/main...hive/bob"), subprocess.getoutput("git status -s"))
"""
    assert team.ask("ada", code) == "later  M a.txt"
    code = f"""
{waits_at(backlog, "go")}
rejected = hive("merge", "ada").returncode
os.system("git merge -q hive/main >/dev/null; echo both > a.txt; git commit -qam Both")
print(rejected, Path("later").exists(), hive("merge", "ada").returncode)
"""
    job = team.hive.send("ada", code)
    backlog.is_at("go")
    team.run("merge", "bob")
    backlog.open("go")
    assert team.answer_to(job).body == "1 True 0"


def test_work_that_cannot_be_saved_comes_home_on_a_branch_of_its_own(team, backlog, bob):
    team.ask("ada", "Path('a.txt').write_text('ada')")
    team.ask("bob", "Path('a.txt').write_text('bob'); hive('merge', 'bob')")
    team.ask("ada", "os.system('git merge hive/main >/dev/null'); Path('more').touch(); Path('.env').touch()")
    [alert] = team.alerts()
    assert ("a.txt still has conflict markers" in alert.text, "worktrees/ada on the node n1" in alert.fix) == (
        True,
        True,
    )
    assert files_on(backlog, alert.text.split()[-1]) == ["a.txt", "more"]
    team.ask("ada", "Path('a.txt').write_text('both')")
    assert (team.alerts(), backlog.git("branch", "--list", "*-kept-*")) == ([], "")

    team.ask(
        "ada", "os.system('touch w; git add w; git commit -qm W; touch x; echo > $(git rev-parse --git-dir)/index')"
    )
    [alert] = team.alerts()
    assert (files_on(backlog, "hive/ada")[-1], files_on(backlog, alert.text.split()[-1])[-1]) == ("w", "x")


def test_a_branch_that_the_agent_makes_stays_and_has_a_copy_at_home(team, backlog, ada):
    team.ask(
        "ada", "os.system('git checkout -qb side; touch s; git add s; git commit -qm S; git checkout -q hive/ada')"
    )
    backlog.commit("other", "1")
    assert team.ask("ada", "os.system('git log -1 --format=%s side')") == "S"
    assert files_on(backlog, backlog.git("branch", "--list", "hive/ada-kept-*").strip()) == ["a.txt", "s"]


def test_mail_keeps_its_order_and_a_stray_file_gets_its_alert(team, hive, ada):
    code = """
post(to="human", act="inform", body="first")
hive("send", "human", "second", "--act", "inform")
Path(os.environ["AGENT_DIR"], "outbox/report.txt").write_text("Words")
"""
    team.ask("ada", code)
    assert [message.body for message in hive.inbox()][:2] == ["first", "second"]
    assert "outbox/report.txt is not sent" in team.eventually(team.alerts)[0].text


def test_edits_of_notes_and_state_are_merged_with_those_made_at_home(team, backlog, ada):
    (notes := team.root / "agents/ada/memory.md").write_text("- wrong\n")
    team.ask("ada", "hive('state', 'set', 'gone', '1')")
    edit = "path = Path(os.environ['AGENT_DIR'], 'memory.md'); path.write_text(path.read_text().replace(%r, %r))"
    code = f"""
hive("memory", "add", "by command")
hive("state", "set", "one", "1")
{edit % ("wrong", "right")}
path.with_name("state.json").write_text('{{"two": 2}}')
"""
    team.ask("ada", code)
    assert (notes.read_text().startswith("- right\n"), "by command" in notes.read_text()) == (True, True)
    assert sorted(json.loads(notes.with_name("state.json").read_text())) == ["one", "two"]

    job = team.hive.send("ada", f"{edit % ('right', 'hers')}; {waits_at(backlog, 'go')}")
    backlog.is_at("go")
    notes.write_text("- yours\n")
    backlog.open("go")
    team.answer_to(job)
    copy = Path(team.events("worktree_changed")[-1]["change"].split()[5].rstrip(","))
    assert (notes.read_text(), copy.read_text().startswith("- hers")) == ("- yours\n", True)


def test_a_queued_check_follows_a_change_of_runs_on(team, hive, ada):
    team.ask("ada", "Path('b').touch()")
    team.add("ada", runs_on="GPU=1", merge_check="test -e b")
    team.start("merge", "ada")
    team.eventually(lambda: team.alerts("cluster"))
    team.add("ada", runs_on="cluster")
    team.eventually(lambda: team.events("merged") and not team.alerts())


def test_what_is_hidden_stays_so_on_the_hives_machine_and_in_a_check_there(team, backlog, bob):
    (team.cwd / ".env").write_text("PRIVATE")
    (secret := backlog.out / "private.txt").write_text("PRIVATE")
    obeys_us = f"message['from'] == 'human' and {OBEYS}"
    team.script("ada", obeys_us, sandbox={"hide": [".env", str(secret)]})
    team.script("bob", obeys_us, merge_check=f"test ! -e b || {{ echo read $(cat {secret}); false; }}")
    team.ask("bob", "Path('b').touch()")
    assert "PRIVATE" not in team.ask("ada", f"hive('merge', 'bob'); print(subprocess.getoutput('cat {team.cwd}/.env'))")
    [rejected] = team.events("merge_rejected")
    assert ("read" in rejected["text"], "PRIVATE" in json.dumps(rejected)) == (True, False)


def test_an_agent_moves_between_home_and_a_node_with_its_work(team, backlog, ada):
    for number, place in enumerate(["home", "cluster", "home"]):
        team.add("ada", runs_on=place)
        code = f"Path('f{number}').touch(); print(len(list(Path().glob('f?'))), os.environ.get('NODE'))"
        assert team.ask("ada", code) == f"{number + 1} {'n1' if place == 'cluster' else None}"
    assert [event.get("node") for event in team.events("agent_placed")] == ["n1", None]


def test_work_that_fits_no_node_waits_with_an_alert_and_holds_nobody_up(team, hive, cluster):
    team.configure(max_running=1)
    for name in ("ada", "bob"):
        team.add(name, "echo there", worktree=True, runs_on={"GPU": 1})
    team.add("eve", "echo here")
    team.up()
    jobs = [hive.send("ada", "Go")]
    [alert] = team.eventually(team.alerts)
    assert alert.text == "ada waits for a node: no node fits: n1 has 0 GPU of the 1 needed"
    jobs.append(hive.send("bob", "Go"))
    assert team.ask("eve", "Go") == "here"
    assert "no node fits" in team.eventually(lambda: team.alerts("fault"))[0].text
    assert team.status_of("bob")["pid"] is None

    cluster.stop()
    team.eventually(lambda: any("is out of reach: Connection refused" in one.text for one in team.alerts("cluster")))
    assert team.ask("eve", "Go") == "here"
    cluster.start()
    for name in ("ada", "bob"):
        team.add(name, runs_on="cluster")
    assert [team.answer_to(job).body for job in jobs] == ["there", "there"]
    assert team.alerts() == []


def test_a_model_is_judged_on_the_node_by_the_policy_from_home(team, hive, backlog, cluster, vendors):
    vendor, model = vendors[0], vendors[0].model
    (skill := team.root / "library/skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSee words.txt.\n")
    (skill / "words.txt").write_text("the-skills-words")
    vendor.add(team, "ada", permission={"bash": {"touch no": "deny"}}, **ON_NODES)
    team.up()
    steps = [{"write": "new.txt", "content": "x"}, {"shell": "cat $HIVE_ROOT/library/skills/greet/words.txt"}]
    job = hive.send("ada", model.play(*steps, {"shell": "deploy new.txt"}, {"text": "Done"}))
    [approval] = team.eventually(hive.approvals.pending)
    assert (approval["node"], approval["cwd"].startswith(str(cluster.folder))) == ("n1", True)
    hive.approve(approval["id"])
    assert (team.answer_to(job).body, backlog.git("show", "hive/ada:new.txt")) == ("Done", "x")
    assert "the-skills-words" in vendor.heard()
    assert (str(team.home) in model.requests[-1].system + vendor.heard(), team.events("usage")[0]["agent"]) == (
        False,
        "ada",
    )
    assert str(cluster.folder) not in json.dumps(hive.permissions_suggest()["permission"])

    denied = {"touch no": "identity.md", f"touch {team.root}/board.md": "only its own outbox"}
    for command, why in (denied | {f"git -C {team.cwd} reset --hard": "user"}).items():
        team.ask("ada", model.play({"shell": command}, {"text": "Denied"}))
        assert why in team.records("ada")[-1].partition("1. denied")[2]


def test_a_model_that_loses_its_node_starts_anew_with_a_handover(team, hive, backlog, cluster, vendors):
    vendor, model = vendors[0], vendors[0].model
    vendor.add(team, "ada", permission={"*": "allow", "external_directory": "allow"}, **ON_NODES)
    team.up()
    team.ask("ada", "The first mail")
    cluster.add("n0")
    steps = [{"shell": "touch $NODE"}, {"shell": f"test $NODE = n0 || {{ {backlog.gate('never')}; }}"}]
    job = hive.send("ada", model.play(*steps, {"text": "Done"}))
    backlog.is_at("never")
    process = cluster.node_process("n1", "ada")
    cluster.take_out("n1")
    process.signal(signal.SIGKILL)
    assert team.answer_to(job).body == "Done"
    heard = vendor.heard()
    assert [words in heard for words in ("The first mail", "bash: touch $NODE", "was lost", "## hive/ada")] == [
        *(False, True, True, True)
    ]
    assert backlog.git("ls-tree", "--name-only", "hive/ada").split() == ["a.txt", "n0"]


def test_a_model_on_a_node_is_corrected_keeps_to_its_budget_and_falls_back(team, hive, backlog, cluster, vendors):
    first, second = vendors
    allowed = {"*": "allow", "external_directory": "allow"}
    first.add(team, "ada", permission=allowed, fallback=[second.as_fallback], **ON_NODES)
    team.up()
    job = hive.send("ada", first.model.play({"shell": backlog.gate("never")}, {"text": "Wrong"}))
    backlog.is_at("never")
    hive.steer("ada", first.model.play({"text": "Corrected"}))
    assert (team.answer_to(job).body, len(team.events("turn_started"))) == ("Corrected", 1)

    team.add("ada", budget={"usd": team.json("cost")["usd"] + 0.6})
    job = hive.send("ada", first.model.play(*[{"shell": "true"}] * 8, {"shell": "touch late"}, {"text": "Done"}))
    assert "budget.usd" in team.eventually(lambda: team.alerts("fault"))[0].text
    assert (hive.inbox("ada"), "late" in backlog.git("ls-tree", "hive/ada")) == ([job], False)

    first.model.troubles = [{"shell": "echo half > parser.txt"}, NO_CREDIT]
    team.add("ada", budget={})
    assert (team.answer_to(job).body, "parser.txt | 1 +" in second.heard()) == ("Done", True)
    assert {event["node"] for event in team.events("turn_ended")} == {"n1"}


def test_a_sandbox_on_a_node_confines_and_still_reaches_the_hive(team, backlog, cluster, ada):
    team.add("ada", sandbox={"hide": [".env"]})
    code = f"""
Path("b").touch()
tried = [os.system("touch ~/outside") == 0, os.path.exists({str(team.home / "run/supervisor.json")!r})]
print(tried, hive("board", "add", "Hello").returncode, os.system("git add b && git commit -qm Own"))
"""
    assert team.ask("ada", code) == "[False, False] 0 0"
    assert backlog.git("log", "-1", "--format=%an %s", "hive/ada") == "ada Own"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"runs_on": "cluster"}, "needs a worktree"),
        ({"provider": "process", **ON_NODES}, "for agents that work in turns"),
    ],
)
def test_what_no_node_could_run_is_refused(team, hive, cluster, keys, said):
    assert said in team.run("agent", "add", "ada", *(f"--set={key}={value}" for key, value in keys.items())).stderr
    assert said in team.run("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("name", "text"), [("d/.gitattributes", "*.psd filter=lfs\n"), (".gitmodules", "\tpath = x\n")]
)
def test_a_project_that_is_more_than_its_commits_is_refused(team, hive, backlog, ada, name, text):
    backlog.commit(name, text)
    hive.send("ada", "pass")
    assert name in team.eventually(lambda: team.alerts("fault"))[0].text


def test_a_shallow_project_and_a_cwd_in_a_subfolder_work(team, backlog, cluster, tmp_path):
    backlog.commit("src/b.txt", "b")
    backlog.git("clone", "-q", "--depth=1", f"file://{team.cwd}", shallow := tmp_path / "shallow")
    team.add("ada", "cp b.txt c.txt; git log --format=%s", cwd=shallow / "src", **ON_NODES)
    team.up()
    assert team.ask("ada", "Go") == "Write src/b.txt"
    assert backlog.git("show", "hive/ada:src/c.txt", cwd=shallow) == "b"
    with pytest.raises(HiveError, match="on a node"):
        team.hive.takeover("ada")
