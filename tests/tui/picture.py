"""Writes docs/top.svg from a real run of the example hive: `python -m tests.tui.picture`."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from tests.reference import DOCS
from tests.team import Team, eventually
from tests.tui import svg
from tests.tui.driving import top

SIZE = 132, 30
EXAMPLE = DOCS.parent / "hive-example"

RELEASER = """
print("Asking tester before I tag.", flush=True)
print(hive("send", "tester", "Run the tests", "--wait").stdout, end="", flush=True)
question = "Ship 1.4 with a failing test?\\n\\nI can tag it now, or wait for a fix."
print(hive("send", "human", question, "--act", "query", "--wait").stdout)
"""
PACKAGER = """
import zipfile
with zipfile.ZipFile("bill.zip", "w") as archive:
    for path in sorted(Path().glob("**/*bill.py")):
        archive.write(path)
        print("packed", path, flush=True)
until("signature")
"""


def start(team):
    shutil.copytree(EXAMPLE / "project", team.cwd, dirs_exist_ok=True)
    for folder in ("agents", "lib"):
        shutil.copytree(EXAMPLE / "hive" / folder, team.root / folder, dirs_exist_ok=True)
    for agent in team.hive.agents():
        team.add(agent.id, cwd=team.cwd)
    team.up()
    team.script("packager", PACKAGER, role="builds the archive")
    team.script("releaser", RELEASER, role="tags releases")
    team.add("linter", "echo 'no config found' >&2; exit 2", role="checks style", max_attempts=1)
    team.ask("linter", "Check the style", status=1)
    team.ask("lead", "How is the project doing?")
    team.hive.send("packager", "Pack 1.4")
    team.hive.send("releaser", "Release 1.4")
    eventually(lambda: team.alerts("question"))


async def draw(team):
    async with top(team, SIZE) as user:
        await user.sees("packed")
        await user.press("down")
        await user.sees("Ship 1.4", "a answer")
        return user.screen, svg.render(user.strips, SIZE[0])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Team(Path(scratch)) as team:
        start(team)
        text, picture = asyncio.run(draw(team))
        assert tempfile.gettempdir() not in text, text
        (DOCS / "top.svg").write_text(picture)
