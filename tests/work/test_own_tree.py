"""Programs in a worktree use its files, whatever the user's environment says."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from hive_harness import HiveError
from hive_harness.work import own_tree

FINDER = """
import importlib.util, os, sys
MAPPING = {{"calc": "{src}/calc"}}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        parent, _, child = name.rpartition(".")
        file = f"{{MAPPING[name]}}/__init__.py" if name in MAPPING else f"{{MAPPING.get(parent)}}/{{child}}.py"
        return importlib.util.spec_from_file_location(name, file) if os.path.exists(file) else None
sys.meta_path.append(Finder)
"""
PROBE = """
import calc, calc.new, added, library
from importlib.util import find_spec
print(calc.WHOSE, find_spec("calc.old"), find_spec("gone"))
"""


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, Path) else path.write_text(content)


def listing(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if ".home" not in path.parts}


class Project:
    """A checkout with a venv inside it, and a worktree whose branch changed, added and removed modules."""

    def __init__(self, top, home):
        self.checkout, self.tree = top / "my app", top / home / "worktrees/ada"
        self.src, self.python = self.checkout / "src", self.checkout / ".venv/bin/python"
        write(self.src, {"calc/__init__.py": "WHOSE = 'user'", "calc/old.py": "", "gone.py": ""})
        write(self.tree, {"src/calc/__init__.py": "WHOSE = 'tree'", "src/calc/new.py": "", "src/added.py": ""})
        write(self.tree, {"probe.py": PROBE})
        venv.create(self.checkout / ".venv", symlinks=True)
        self.site = next(self.checkout.glob(".venv/lib/*/site-packages"))
        write(self.site, {"library.py": ""})
        self.env = {"PATH": f"{self.python.parent}:{os.defpath}"}

    def record(self, *files):
        origin = json.dumps({"url": self.checkout.as_uri()})
        write(self.site / "calc-1.dist-info", {"direct_url.json": origin, "RECORD": ",,\n".join(files)})

    def run(self, command):
        env = own_tree.environment(self.env, self.checkout, self.tree)
        own_tree.adapt(self.checkout, self.tree, self.tree, env)
        command = own_tree.check_command(command, self.checkout, self.tree, self.tree, env)
        done = subprocess.run(command, shell=True, cwd=self.tree, env=env, capture_output=True, text=True)
        return (done.stdout + done.stderr).strip()


@pytest.fixture
def project(tmp_path, request):
    return Project(tmp_path, getattr(request, "param", "home"))


@pytest.fixture
def editable(project):
    write(project.site, {"calc.pth": f"{project.src}\n"})
    return project


inside_and_outside = pytest.mark.parametrize("project", ["home", "my app/.home"], indirect=True)


@inside_and_outside
@pytest.mark.parametrize("kind", ["path", "finder", "link", "strict", "egg", "copy", "variable"])
def test_each_kind_of_install_imports_from_the_tree(project, kind):
    src, site, strict = project.src, project.site, project.checkout / "build/__editable__.calc-1"
    if kind in ("path", "egg"):
        write(site, {"calc.pth": f"{src}\n"})
        write(src, {"calc.egg-info/PKG-INFO": "Name: calc\nVersion: 7\n"} if kind == "egg" else {})
    elif kind == "finder":
        write(site, {"calc.pth": "import __editable___calc", "__editable___calc.py": FINDER.format(src=src)})
    elif kind == "link":
        write(site, {"calc": src / "calc", "gone.py": src / "gone.py"})
        project.record("calc")
    elif kind == "strict":
        write(strict, {name: src / name for name in ("calc/__init__.py", "calc/old.py", "gone.py")})
        write(site, {"calc.pth": f"{strict}\n"})
        project.record("calc.pth")
    elif kind == "copy":
        shutil.copytree(src, site, dirs_exist_ok=True)
        project.record("calc/__init__.py", "gone.py")
    else:
        project.env["PYTHONPATH"] = str(src)
    before = listing(src)
    assert project.run("python probe.py") == "tree None None"
    assert listing(src) == before
    if kind == "egg":
        assert project.run("python -c 'import importlib.metadata as m; print(m.version(\"calc\"))'") == "7"


@pytest.mark.parametrize(
    "command",
    [
        '"$HIVE_CHECKOUT/.venv/bin/python" probe.py',
        '. "$HIVE_CHECKOUT/.venv/bin/activate" && python probe.py',
        'ln -s "$HIVE_CHECKOUT/.venv" . && .venv/bin/python probe.py',
        'PYTHONPATH=. "$HIVE_CHECKOUT/.venv/bin/python" probe.py',
        'export PYTHONPATH="$HIVE_CHECKOUT/src"; "$HIVE_CHECKOUT/.venv/bin/python" probe.py',
    ],
)
def test_however_the_venv_is_reached(editable, command):
    editable.env["PATH"] = os.defpath
    assert editable.run(command) == "tree None None"


@pytest.mark.parametrize(
    "command", ["python -I probe.py", "python -u -sE probe.py", "env -i python probe.py", "make test", "sh check.sh"]
)
def test_a_check_that_drops_the_variable_is_refused_only_with_an_editable_install(editable, command):
    write(editable.tree, {"Makefile": "test:\n\tPYTHONPATH=. python probe.py\n", "check.sh": "unset PYTHONPATH"})
    with pytest.raises(HiveError, match=r"drops PYTHONPATH, so the editable install .*calc\.pth"):
        editable.run(command)
    (editable.site / "calc.pth").unlink()
    assert own_tree.check_command(command, editable.checkout, editable.tree, editable.tree, editable.env) == command


def test_what_is_compiled_in_the_checkout_is_refused_until_the_tree_has_it(editable):
    write(editable.src, {"calc/fast.abi3.so": ""})
    with pytest.raises(HiveError, match=r"editable install .* needs the compiled .*fast"):
        editable.run("true")
    write(editable.tree, {"src/calc/fast.abi3.so": ""})
    editable.run("true")
    write(editable.site, {"b.pth": "import _loader", "_loader.py": f"MesonpyMetaFinder('{editable.checkout}/build')"})
    with pytest.raises(HiveError, match=r"editable install .* is built in"):
        editable.run("true")


def test_the_users_own_startup_file_and_scripts_still_run(editable):
    write(editable.checkout, {"tools/agent.py": "import helper", "tools/helper.py": "print('helped')"})
    write(editable.tree, {"startup/sitecustomize.py": "print('theirs')"})
    assert editable.run('PYTHONPATH=startup python "$HIVE_CHECKOUT/tools/agent.py"') == "theirs\nhelped"


def test_the_hives_own_command_is_left_alone(project):
    for top, whose in ((project.checkout, "user"), (project.tree, "tree")):
        write(top, {"hive_harness/__init__.py": "", "hive_harness/__main__.py": f"print('{whose}')"})
    project.env |= {"PYTHONPATH": str(project.checkout), "HIVE_PYTHON": sys.executable}
    assert project.run("python -P -m hive_harness; python -m hive_harness") == "user\ntree"


def test_the_trees_programs_come_first(project):
    project.env["PATH"] += f":{project.checkout}/bin"
    env = own_tree.environment(project.env, project.checkout, project.tree)
    assert env["PATH"] == f"{project.python.parent}:{os.defpath}:{project.tree}/bin:{project.checkout}/bin"
    assert own_tree.environment(env, project.checkout, project.tree) == env


def add_workspace(project):
    for top, whose, last in ((project.checkout, "user", "gone"), (project.tree, "tree", "added")):
        write(top, {"package.json": '{"workspaces": ["packages/*"]}'})
        for folder, name in (("a", "a"), ("b", "@my/b"), (last, last)):
            files = {"package.json": json.dumps({"name": name}), "index.js": f"module.exports = '{whose}'"}
            write(top / "packages" / folder, files)
    links = {"a": "../packages/a", "gone": "../packages/gone", "@my/b": "../../packages/b", ".bin/a": "../a/index.js"}
    files = {"library/index.js": "module.exports = 'library'", "@my/other/index.js": ""}
    write(project.checkout / "node_modules", {name: Path(target) for name, target in links.items()} | files)


@pytest.mark.parametrize(
    ("project", "setup"),
    [
        ("home", 'ln -s "$HIVE_CHECKOUT/node_modules" .'),
        (
            "home",
            'mkdir node_modules; ln -s "$HIVE_CHECKOUT"/node_modules/* "$HIVE_CHECKOUT/node_modules/.bin" node_modules',
        ),
        ("my app/.home", "true"),
    ],
    indirect=["project"],
)
def test_workspace_packages_lead_to_the_tree(project, setup):
    add_workspace(project)
    before = listing(project.checkout)
    project.run(setup)
    project.run("true")
    ready = listing(project.tree)
    project.run("true")
    assert (listing(project.checkout), listing(project.tree)) == (before, ready)
    modules = project.tree / "node_modules"
    for name, target in {"a": "a", "@my/b": "b", ".bin/a": "a/index.js", "added": "added"}.items():
        assert (modules / name).resolve() == project.tree / "packages" / target
    for name in ("library", "@my/other"):
        assert (modules / name).resolve() == project.checkout / "node_modules" / name


def test_nothing_is_written_through_a_link_in_the_tree(project, tmp_path):
    add_workspace(project)
    write(tmp_path, {"outside/node_modules": project.checkout / "node_modules"})
    write(project.tree, {"out": tmp_path / "outside", "node_modules/@my": tmp_path / "outside"})
    write(project.tree, {"node_modules/.hive-borrowed": project.checkout / "node_modules"})
    write(project.tree, {"packages/odd/package.json": '{"name": "../../../outside/x"}'})
    before = listing(tmp_path / "outside")
    project.run("true")
    assert listing(tmp_path / "outside") == before


@pytest.mark.clis
@inside_and_outside
def test_node_agrees(project):
    add_workspace(project)
    write(project.tree, {"node_modules": project.checkout / "node_modules"})
    assert (
        project.run("""node -p '["a", "@my/b", "added", "library"].map(require).join()'""") == "tree,tree,tree,library"
    )
    assert "Error" in project.run("""node -p 'require("gone")'""")
