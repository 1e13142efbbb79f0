"""What the bundled team's models are sent, with the real Claude Code."""

import re
import shutil
import tempfile

import pytest

from tests.clis.test_mixed_team import play_by_mail
from tests.team import Team

pytestmark = [pytest.mark.clis, pytest.mark.timeout(400)]

GOAL = "Fix add(), which subtracts. Leave the name as it is."


@pytest.fixture
def probes():
    yield (folder := tempfile.mkdtemp(prefix="review-", dir="/tmp"))
    shutil.rmtree(folder)


@pytest.fixture
def team(tmp_path, clis_env):
    with Team(tmp_path, env=clis_env, patience=300) as team:
        (team.cwd / "calc.py").write_text("def add(a, b):\n    return a - b\n")
        for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
            team.git(*arguments, cwd=team.cwd)
        yield team


def test_the_lead_asks_the_coder_fixes_and_the_reviewer_probes(team, hive, mock_model, probes):
    def steps_for(name, mail):
        if name == "coder-1":
            return [{"shell": "sed -i 's/a - b/a + b/' calc.py"}, {"text": "It adds now."}]
        if name == "reviewer":
            return [
                {"write": f"{probes}/probe.py", "content": "import calc\nprint('the sum is', calc.add(40, 2))\n"},
                {"shell": f"python3 -B - < {probes}/probe.py"},
                {"write": str(team.home / "worktrees/reviewer/probe.py"), "content": "x"},
                {"text": "Approved"},
            ]
        if GOAL in mail:
            return [
                {"mcp": "hive:send_mail", "input": {"to": "human", "body": "Floats too?"}},
                {"shell": "hive send human - --act query <<'EOF'\nFloats too, as in `add(0.5, $x)`?\nEOF"},
                {"text": "I have asked."},
            ]
        if "From `human`" in mail:
            task = {"title": "Fix add", "owner": "coder-1", "body": "In `calc.py`. Floats must work."}
            return [{"mcp": "hive:task_add", "input": task}, {"text": "Assigned."}]
        if "From `coder-1`" in mail:
            review = "hive task add 'Review the fix' --owner reviewer --body - <<'EOF'\nOnly `calc.py` changed.\nEOF"
            return [{"mcp": "hive:merge", "input": {"agent": "coder-1"}}, {"shell": review}, {"text": "In review."}]
        return [{"text": "It is fixed and reviewed."}]

    play_by_mail(mock_model, steps_for)
    team.configure(approval_timeout=1)
    running = team.start("run", GOAL, "--provider", "claude", "--check", "python3 -B -c 'import calc'")
    team.eventually(lambda: team.events("turn_ended", agent="lead"))
    [question] = hive.inbox("human")
    assert (question.body, running.poll()) == ("Floats too, as in `add(0.5, $x)`?\n", None)
    team.run("send", "lead", "Yes", "--reply-to", question.id)
    shown = running.communicate()[0]
    assert (running.returncode, "It is fixed and reviewed." in shown, question.body in shown) == (0, True, True)
    last = {re.search(r"You are the agent `(.*?)`", one.system)[1]: one.conversation for one in mock_model.requests}
    base = team.git("rev-parse", "--short=12", "HEAD", cwd=team.cwd).strip()
    assert {name: (text.count(GOAL), base in text) for name, text in last.items()} == dict.fromkeys(
        ["lead", "coder-1", "reviewer"], (1, True)
    )
    assert all("Floats too, as in" in last[name] for name in ("coder-1", "reviewer"))
    assert all(part in last["lead"] for part in ("must name its act", "stays open"))
    assert all(part in last["reviewer"] for part in ("the sum is 42", "A reviewer changes nothing"))
    assert (team.events("approval_asked"), team.run("diff", "reviewer").stdout) == ([], "There is nothing to merge.\n")
