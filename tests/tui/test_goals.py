"""The board, and what its keys do."""

import pytest

from tests.goals.backlog import Backlog
from tests.tui.driving import piloted, top


@pytest.fixture
def backlog(team):
    return Backlog(team)


@piloted
async def test_review_accept_revise_and_cancel(team, backlog):
    backlog.ready("Add [bold]b\x1b[2J", "echo '[red]bee' > b.txt", check="true")
    backlog.ready("Add c", "echo c > c.txt")
    backlog.commit("moved.txt", "So the merged result is checked.")
    async with top(team) as user:
        await user.sees("Goals (2)", "Add [bold]b\\x1b[2J", "+1 -0", "hive goal accept g1", "I did it.")
        await user.press("d")
        await user.sees("+ [red]bee")
        await user.press("a", "escape", "x", "escape", "a", "s")
        await user.sees("Goal g1 is squashed.", "trunk has moved", "g2 · ready")
        assert backlog.git("log", "-1", "--format=%(trailers)") == "Hive-Goal: g1"

        await user.press("r", *f"$ echo again; {backlog.gate('more')}", "enter")
        await user.sees("g2 · working")
        # Its member's folders were not watched while it was archived.
        await user.press("1")
        await user.sees("g2-solo", "› again")
        await user.press("5", "x", "y")
        await user.sees("Goal g2 is cancelled.", "None on the board")


@piloted
async def test_a_goal_that_waits_shows_why_and_its_alert_has_keys(team, backlog):
    backlog.save("lost", "---\ncwd: /no/such/folder\n---\nDo it\n")
    backlog.hive.goal_list()
    async with top(team, (140, 30)) as user:
        await user.sees("hive goal show lost", "reason  /no/such/folder is not a folder")
        await user.press("a", "y")
        await user.sees("goal lost is waiting, not ready")
        await user.press("1", "x", "y")
        await user.sees("No alerts")
    assert backlog.show("lost")["status"] == "cancelled"
