"""The example in docs/providers.md, installed as a stranger's package would be."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from hive_harness import providers
from hive_harness.providers import Launch, Outcome, Result, Turn
from tests.providers.host import RecordingHost

CHECKOUT = Path(__file__).parents[2]


def install(folder: Path, old: str = "", new: str = "") -> None:
    """`old` is replaced with `new` in its code."""
    page = (CHECKOUT / "docs/providers.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", page, re.DOTALL))
    ((group, entries),) = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    (folder / "hive_echo.py").write_text(blocks["python"].replace(old, new))
    (metadata := folder / "hive_echo-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: hive-echo\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\necho = {entries['echo']}\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder for packages. What was found in it is forgotten afterwards."""

    def forget():
        providers._entry_points.cache_clear()
        providers.load_provider.cache_clear()
        sys.modules.pop("hive_echo", None)

    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    forget()
    yield folder
    forget()


def test_the_example_provider_enters_by_its_entry_point_and_runs(site: Path) -> None:
    install(site)
    launch, kind = Launch(site, {"PATH": "/usr/bin:/bin"}, "", site), providers.load_provider("echo")
    kind.check(launch)
    assert kind(launch, RecordingHost(), None).run(Turn("hello", {})) == Result(Outcome.DONE, "hello")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("def run(", "def run((", "SyntaxError"), ("Traits()", "Trait()", "NameError"), ("traits =", "x =", "`traits`")],
)
def test_a_typo_in_it_gets_one_line(team, site, old, new, said):
    install(site, old, new)
    done = team.run("agent", "add", "ada", "--provider", "echo", status=1)
    assert said in done.stderr
