"""The example in docs/providers.md, installed as a stranger's package would be."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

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


def test_the_example_provider_enters_by_its_entry_point_and_runs(tmp_path: Path) -> None:
    page = (CHECKOUT / "docs/providers.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", page, re.DOTALL))
    ((group, entries),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    (tmp_path / "hive_echo.py").write_text(blocks["python"])
    (metadata := tmp_path / "hive_echo-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: hive-echo\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\necho = {entries['echo']}\n")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", ONE_TURN], cwd=CHECKOUT, env=env) == b"done hello\n"
