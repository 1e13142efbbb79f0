"""The docs cannot drift: references are generated, links lead somewhere, and marked examples are run."""

import os
import re
import subprocess
import sys

import pytest

from tests.reference import DOCS, pages
from tests.team import Team

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
TESTED = re.compile(r"^```sh tested\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def exists(path, anchor):
    if not (anchor and path.exists()):
        return path.exists()
    headings = re.findall("(?m)^#+ (.*)", path.read_text())
    return anchor in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)


def test_the_references_are_up_to_date():
    assert [path.name for path, text in pages().items() if path.read_text() != text] == [], "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", page.read_text())
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    assert [(path, anchor) for path, anchor in links if not exists(page.parent / (path or page.name), anchor)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(DOCS.parent)})" not in readme] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if TESTED.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    """As for a new user: in the default home, with no variable of the hive's set."""
    with Team(tmp_path, home=".hive-harness") as team:
        env = {**os.environ, "HOME": str(tmp_path)}
        env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
        script = "".join(TESTED.findall(page.read_text()))
        done = subprocess.run(["bash", "-eu", "-c", script], cwd=team.cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
