"""The example in docs/providers.md, installed as a stranger's package would be."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
ONE_TURN = """
from pathlib import Path
from hive_harness.providers import Launch, Turn, load_provider
from tests.providers.host import RecordingHost

launch = Launch(Path.cwd(), {"PATH": "/usr/bin:/bin"}, "", Path.cwd())
kind = load_provider("echo")
kind.check(launch)
result = kind(launch, RecordingHost(), None).run(Turn("hello", {}))
print(result.outcome, result.text)
"""


def install(folder: Path, old: str = "", new: str = "") -> dict[str, str]:
    """Gives the variables that make it found. `old` is replaced with `new` in its code."""
    page = (CHECKOUT / "docs/providers.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", page, re.DOTALL))
    ((group, entries),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    (folder / "hive_echo.py").write_text(blocks["python"].replace(old, new))
    (metadata := folder / "hive_echo-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: hive-echo\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\necho = {entries['echo']}\n")
    return {"PYTHONPATH": str(folder)}


def test_the_example_provider_enters_by_its_entry_point_and_runs(tmp_path: Path) -> None:
    env = os.environ | install(tmp_path)
    assert subprocess.check_output([sys.executable, "-c", ONE_TURN], cwd=CHECKOUT, env=env) == b"done hello\n"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("def run(", "def run((", "SyntaxError"), ("Traits()", "Trait()", "NameError"), ("traits =", "x =", "`traits`")],
)
def test_a_typo_in_it_gets_one_line(team, tmp_path, old, new, said):
    done = team.run("agent", "add", "ada", "--provider", "echo", status=1, env=install(tmp_path, old, new))
    assert said in done.stderr
