"""A hive written in format 1 opens, whole, in this version. The bundle is its repository, and must never be remade."""

import subprocess
from pathlib import Path

from tests.team import Team, eventually


def test_a_hive_of_format_1_opens_whole_and_goes_on(tmp_path):
    subprocess.run(
        ["git", "clone", "-q", Path(__file__).with_name("format-1.bundle"), tmp_path / "home/hive"], check=True
    )
    with Team(tmp_path) as team:
        hive = team.hive
        team.run("verify")
        assert [(agent.id, agent.name) for agent in hive.agents()] == [("ada", "Ada"), ("bob", "bob"), ("cy", "cy")]
        first = team.events("message")[0]["id"]
        assert [message.body for message in hive.thread(first)] == ["An old question", "answered"]
        assert hive.memory.search("comb")[0].text.endswith("The comb is hexagonal.")
        assert (hive.state.get("app:project"), "We release on Friday." in hive.board.read()) == ("comb", True)
        assert (len(team.alerts("set_aside")), team.json("cost")["agents"]["ada"]["turns"]) == (1, 1)
        [unread], [task] = hive.inbox("ada"), hive.inbox("bob")
        team.up()
        assert team.answer_to(unread).body == "answered"
        hive.send("human", "42", sender="bob", in_reply_to=task.id)
        eventually(lambda: [task["status"] for task in hive.tasks.all()] == ["done", "done"])
