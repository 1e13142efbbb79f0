"""Under the shipped policy, a member may run what the prompts teach, and may not decide its own goal."""

import json

from tests.goals.backlog import OBEYS

TAUGHT = (
    "git merge {commit}",
    "git reset --hard {branch}",
    "git diff {commit} {commit}",
    "git diff {commit} {branch}",
    "hive goal review approve - <<'EOF'\nI ran `hive goal accept g1` in my head; it's fine.\nEOF",
    "hive goal review changes - <<'EOF'\nhive/goals/g1.md:1 is wrong.\nEOF",
    "hive task cancel t1",
    "hive merge coder",
)
FORBIDDEN = (
    "git branch -f {branch} HEAD",
    "git branch -D {branch}",
    "git update-ref refs/heads/{branch} HEAD",
    "git push . HEAD:{branch}",
    "git fetch . HEAD:{branch}",
    "git checkout -B {branch}",
    "git switch {branch}",
    "git branch -f hive/goals/g9-other HEAD",
    "echo more > {root}/goals/new.md",
    "sed -i s/false/true/ {root}/goals/g1.md",
    "rm {root}/goals/g1.md",
    "hive goal add more",
    "hive goal accept g1",
    "hive goal revise g1 more",
    "hive goal cancel g1",
    "hive goal retry g1 --yes",
)


def test_the_gate_allows_what_is_taught_and_denies_what_is_the_users(backlog, team):
    backlog.define("two", solo=OBEYS, coder=OBEYS)
    backlog.add("Wait", backlog.gate("work"), team="two")
    team.up()
    assert backlog.is_at("work")
    goal = backlog.show("g1")

    def decision(tool, **fields):
        done = team.run("permissions", "check", "g1-solo", tool, json.dumps(fields), "--json", status=None)
        return json.loads(done.stdout)["state"]

    names = {"commit": goal["base"], "branch": goal["branch"], "root": team.root}
    found = {line: decision("bash", command=line.format(**names)) for line in (*TAUGHT, *FORBIDDEN)}
    assert found == dict.fromkeys(TAUGHT, "allow") | dict.fromkeys(FORBIDDEN, "deny")
    assert decision("write", path=str(team.root / "goals/new.md")) == "deny"
    assert decision("edit", path=goal["file"]) == "deny"
