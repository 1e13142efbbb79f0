"""With a supervisor up, a saved file takes effect and is committed, and what is stuck is told."""

import json

from tests.team import eventually


def test_an_agent_and_its_mail_made_in_an_editor(team, hive):
    team.up()
    (team.root / "agents/ada").mkdir()
    identity = team.root / "agents/ada/identity.md"
    identity.write_text("---\ncommand: echo first\n---\n")
    team.drop("human", {"to": "ada", "act": "request", "body": "go"})
    assert eventually(lambda: hive.inbox("human"))[0].body == "first"
    identity.write_text("---\ncommand: echo second\n---\n")
    assert team.ask("ada", "go") == "second"
    team.committed()
    assert "Hive-Attribution: inferred" in team.git("log", "-1", "--", identity)
    assert team.history(identity)[-1].startswith("human: ")


def test_a_broken_definition_holds_the_mail_until_it_is_fixed(team, hive):
    team.add("ada", "echo ok")
    team.up()
    identity = team.root / "agents/ada/identity.md"
    good = identity.read_text()
    identity.write_text(good.replace("name: ada", "name: [ada"))
    job = hive.send("ada", "go")
    eventually(lambda: json.loads((team.root / "registry.json").read_text())["agents"]["ada"]["status"] == "failed")
    assert team.events("turn_started") == []
    identity.write_text(good)
    assert (team.answer_to(job).body, team.alerts()) == ("ok", [])


def test_pausing_and_archiving_in_the_file(team, hive):
    team.add("ada", "echo $$ > pid; sleep 600")
    team.up()
    job = hive.send("ada", "go")
    program, identity = team.process_in("pid"), team.root / "agents/ada/identity.md"
    identity.write_text(identity.read_text().replace("name: ada", "paused: true"))
    eventually(lambda: team.status_of("ada")["status"] == "paused")
    assert not program.alive
    identity.write_text(identity.read_text().replace("paused", "archived"))
    assert team.answer_to(job).act == "refuse"


def test_mail_flows_while_git_is_locked(team, hive):
    team.add("ada", "echo ok")
    team.up()
    team.committed()
    eventually(lambda: not (team.root / ".git/index.lock").exists())
    team.git("checkout", "-q", "--detach")
    assert team.ask("ada", "go") == "ok"
    eventually(lambda: any("commits" in alert.text for alert in team.alerts()))
    team.git("checkout", "-q", "main")
    team.committed()
    eventually(lambda: not team.alerts())


def test_notify_runs_once_for_each_new_entry(team, hive):
    told = team.cwd / "told"
    team.configure(notify=f"cat >> {told}")
    team.add("ada")
    team.up()
    hive.send("human", "first $(touch x)", sender="ada", act="query")
    team.file("told")
    team.run("down")
    team.up()
    hive.send("human", "second", sender="ada", act="query")
    eventually(lambda: "second" in team.file("told"))
    assert list(map(json.loads, team.file("told").splitlines())) == team.json("status")["needs_you"]


def test_a_failing_notify_command_raises_an_alert_and_a_fixed_one_catches_up(team, hive):
    team.configure(notify="echo no route >&2; exit 7")
    team.add("ada")
    team.up()
    hive.send("human", "Which port?", sender="ada", act="query")
    assert "status 7: no route" in eventually(lambda: team.alerts("notify"))[0].text
    team.configure(notify=f"cat >> {team.cwd / 'told'}")
    assert "Which port?" in team.file("told")
    eventually(lambda: not team.alerts("notify"))
