"""`hive demo`. Whatever the folder holds, the report must be true.

A whole demo starts some twenty Pythons, so what only a worker decides is tested by running that worker's script alone.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import psutil
import pytest

from hive_harness import Hive
from hive_harness.runtime import control
from hive_harness.runtime.status import alerts_of
from tests.team import HIVE, eventually, run_in_process

EXAMPLE = Path(__file__).parent.parent / "hive-example"
PASSING = "def test_one():\n    pass\n"
CASE = "import unittest\nclass Case(unittest.TestCase):\n    def test_a(self):\n        pass\n"
NO_AGENTS_VARIABLES = "assert not [name for name in os.environ if name.startswith(('HIVE_', 'AGENT_', 'GIT_AUTHOR'))]"
HANGING = "    def test_hangs(self):\n        import threading\n        {}\n        threading.Event().wait()\n"


class Demo:
    def __init__(self, folder):
        self.folder, self.home, self.project = folder, folder / "new home", folder / "it's a project"
        self.project.mkdir()
        (folder / "tmp").mkdir()
        self.env = {**os.environ, "TMPDIR": str(folder / "tmp"), "DEMO_TEST_SECONDS": "60"}
        # The machine's own python3 may have any plugins, and be slow to start.
        self.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def start(self, *arguments, **env):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen([*HIVE, *arguments], cwd=self.folder, env=self.env | env, process_group=0, **pipes)

    def run(self, *arguments, status=0, **env):
        process = self.start(*arguments, **env)
        out, err = process.communicate(timeout=100)
        assert (process.returncode, len(err.splitlines())) == (status, status), out + err
        assert not self.processes()
        return err or out

    def refusal(self, *arguments):
        done = run_in_process(list(map(str, arguments)), "", self.env, self.folder)
        assert (done.returncode, len(done.stderr.splitlines()), self.processes()) == (1, 1, [])
        return done.stderr

    def script(self, agent_id):
        """What a worker answers. Its `hive` does nothing."""
        (stub := self.folder / "stub/hive").parent.mkdir(exist_ok=True)
        stub.write_text("#!/bin/sh\n")
        stub.chmod(0o755)
        folder = EXAMPLE / "hive/agents" / agent_id
        env = {"HIVE_HOME": self.home, "HIVE_ROOT": EXAMPLE / "hive", "AGENT_DIR": folder, "GIT_AUTHOR_NAME": agent_id}
        env = self.env | env | {"PATH": f"{stub.parent}{os.pathsep}{self.env['PATH']}"}
        command = [sys.executable, "-B", "-E", "-S", "-X", "utf8", folder / f"{agent_id}.py"]
        mail = json.dumps({"requires_reply": True})
        return subprocess.check_output(command, input=mail, cwd=self.project, env=env, encoding="utf-8", timeout=100)

    def ask_the_workers(self, files):
        """Their answers, headed as the lead heads them. The project must be left as it was."""
        self.write(files)
        before = self.contents()
        answer = f"Tests: {self.script('tester')}Files: {self.script('reader')}"
        assert (self.contents(), self.processes()) == (before, [])
        return answer

    def write(self, files):
        for name, content in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def examine(self, files, **env):
        """The lead's answer. The project must be left as it was."""
        self.write(files)
        before = self.contents()
        out = self.run("--home", self.home, "demo", "--cwd", self.project.name, **env)
        assert self.contents() == before
        return out.partition("The lead's answer")[2].partition("git log")[0]

    def contents(self):
        return {path: path.lstat().st_mtime_ns for path in self.project.rglob("*")}

    def processes(self):
        """All that a demo started, which inherit its TMPDIR."""
        found = []
        for process in psutil.process_iter():
            try:
                found += [process] if process.environ().get("TMPDIR") == self.env["TMPDIR"] else []
            except psutil.Error:
                continue
        return found


@pytest.fixture
def demo(tmp_path):
    demo = Demo(tmp_path)
    yield demo
    if (demo.home / "run" / "bin").exists():
        control.shut_down(Hive(demo.home))


def home_in(out):
    return Path(re.search("Their home is (.*)", out)[1])


def test_the_team_finds_the_faults_of_the_sample_and_the_next_steps_work(demo):
    out = demo.run("demo", HIVE_HOME=str(demo.home))
    check_the_report(out, demo.home)
    shown = re.search(r"(?s)\$ make demo\n(.*?)```", (EXAMPLE.parent / "README.md").read_text())[1]
    assert [line for line in re.findall(r"(?m)^[\d: ]*(\w.+)", shown) if line not in out] == []
    paste_the_next_steps(demo, out)


def check_the_report(out, home):
    mail, answer, history = re.split("The lead's answer|git log:", out)
    assert home_in(out) == home
    assert "no key, no model, no network" in mail
    for step in ("human → lead", "lead → tester", "lead → reader", "tester → lead", "reader → lead", "lead → human"):
        assert step in mail
    assert re.search(r"[0-9a-f]{7} lead +lead → human", history)
    assert "Tests: 5 passed, 1 failed" in answer
    assert "test_split_loses_no_cent: AssertionError: 999 != 1000" in answer
    assert "add_dish() share one default list" in answer
    assert re.search(r"(?m)^g1 +ready +passed +approved .*\ng2 +failed +failed ", history)
    assert "g2-coder → human: done: Fixed. All tests pass." in history
    hive = Hive(home)
    # The lead can have this from memory alone.
    assert "nobody pays the remainder" in answer
    assert not [path for path in hive.root.glob("agents/lead/inbox/**/*.json") if "remainder" in path.read_text()]
    assert alerts_of(hive) == []
    assert hive.settings.current().embedding_model == ""
    assert {agent.provider for agent in hive.agents()} == {"command"}
    assert not list(home.rglob("__pycache__"))


def paste_the_next_steps(demo, out):
    bill = demo.home / "project" / "bill.py"
    fixed = "[(cents + number) // people for number in range(people)]"
    bill.write_text(bill.read_text().replace("[cents // people] * people", fixed))
    commands = re.findall(r"(?m)^    (\S.*)", out.partition("What to try next")[2])
    env = demo.env | {"HIVE_HOME": str(demo.home)}
    options = {"shell": True, "cwd": demo.project, "env": env, "text": True}
    [web] = [line for line in commands if re.search(r" web\b", line)]
    with subprocess.Popen(f"exec {web.replace(' web', ' web --port 0')}", stdout=subprocess.PIPE, **options) as server:
        link = server.stdout.readline()
        server.terminate()
    assert "http://127.0.0.1:" in link
    outputs = [subprocess.check_output(line, **options) for line in commands if line != web]
    assert "999 != 1000" in outputs[0]
    assert "divmod" in outputs[1]
    assert "divmod" in (demo.home / "bill/bill.py").read_text()
    assert "goal g1 is accepted" in outputs[3]
    assert "nobody pays the remainder" in outputs[5]
    assert any(output.startswith("Tests: 6 passed (unittest)") for output in outputs)
    # The last is a demo of an empty folder, with no home given.
    assert home_in(outputs[-1]).parent == demo.folder / "tmp"
    assert "Tests: none found, so none were run" in outputs[-1]
    assert "Files: no files to read" in outputs[-1]
    assert not demo.processes()


@pytest.mark.parametrize("name", ["hive/hive.toml", "hive/notes.txt", "README.md", "project/mine.py", "run/x"])
def test_a_home_that_is_in_use_is_refused_untouched(demo, name):
    demo.write({name: "mine"})
    before = demo.contents()
    assert "give --home a new folder" in demo.refusal("--home", demo.project, "demo")
    assert demo.contents() == before


def test_a_missing_project_is_refused_before_anything_is_made(demo):
    assert "is not a folder" in demo.refusal("--home", demo.home, "demo", "--cwd", "nowhere")
    assert not demo.home.exists()


def test_an_agent_that_cannot_work_ends_the_demo(demo):
    demo.write({".hive/SOUL.md": b"\xff\xff not text"})
    demo.home = demo.project / "home"  # Which is allowed.
    assert "cannot work" in demo.run("--home", demo.home, "demo", "--cwd", demo.project, status=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_leaves_nothing_behind(demo, number):
    demo.write({"test_a.py": CASE + HANGING.format("open('../started', 'w').close()")})
    inherited = signal.signal(number, signal.SIG_DFL)  # A background job, or one under nohup, ignores some.
    process = demo.start("--home", demo.home, "demo", "--cwd", demo.project)
    signal.signal(number, inherited)
    eventually((demo.folder / "started").exists)
    os.killpg(process.pid, number)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (128 + number, "")
    assert "Stopped" in out
    assert not demo.processes()
    assert not list(demo.folder.glob("tmp/hive-tester-*"))


def test_an_empty_folder_that_holds_the_home(demo):
    demo.home = demo.project / "home"
    out = demo.ask_the_workers({"home/hive/test_a.py": PASSING})
    assert "Tests: none found, so none were run" in out
    assert "Files: no files to read" in out


def test_odd_files_and_no_tests(demo):
    os.mkfifo(demo.project / "test_pipe.py")
    (demo.project / "loop").symlink_to("loop")
    files = {"logo.png": b"\x89PNG\0\0", os.fsdecode(b"-\xff\n\x1b[2J.py"): "def (\n", "é.c": "// TODO: free it\n"}
    answer = demo.examine(files)
    assert "Tests: none found" in answer
    assert "5 files, 2 lines read, 1 likely fault" in answer
    assert r"\n\x1b[2J.py:1: Python" in answer
    assert "1 binary" in answer
    assert "é.c:1: TODO: free it" in answer


def test_the_files_are_those_that_git_lists(demo):
    subprocess.run(["git", "init", "-q", demo.project], check=True)
    ignored = {f"build/test_{number}.py": PASSING for number in range(50)}
    answer = demo.ask_the_workers({".gitignore": "build/\n", "a.txt": "one\ntwo\n", **ignored})
    assert "2 files, 3 lines read" in answer
    assert "Tests: none found" in answer


def test_pytest_runs_without_the_agents_variables(demo):
    tests = f"""\
import os, pytest, thing
def test_environment():
    {NO_AGENTS_VARIABLES}
def test_wrong():
    assert thing.VALUE == 2
def test_later():
    pytest.skip()
"""
    answer = demo.ask_the_workers(
        {"src/thing.py": "VALUE = 1", "tests/test_a.py": tests, "tests/test_b.py": "import absent"}
    )
    assert "Tests: 1 passed, 1 failed, 1 in error, 1 skipped (pytest)" in answer
    assert "FAILED tests/test_a.py::test_wrong" in answer
    assert "No module named 'absent'" in answer


def test_the_projects_own_python_lacks_pytest(demo):
    venv.create(demo.project / ".venv", symlinks=True)
    answer = demo.ask_the_workers({"test_plain.py": PASSING, "test_case.py": CASE})
    assert "1 passed (unittest); not run: pytest is not installed for .venv/bin/python" in answer
    assert "Files: 2 files" in answer


def test_unittest_in_any_layout(demo):
    package = {"c/__init__.py": "", "c/helper.py": "", "c/tests.py": "from . import helper\n" + CASE}
    skipped = "import unittest\nraise unittest.SkipTest('later')\n" + CASE
    files = {"a/test_x.py": CASE, "b/test_x.py": CASE, "test_broken.py": "import absent\n" + CASE, "test_z.py": skipped}
    answer = demo.ask_the_workers(files | package)
    assert "Tests: 3 passed, 1 in error, 1 skipped (unittest)" in answer
    assert "No module named 'absent'" in answer


@pytest.mark.parametrize(("settings", "seconds"), [({}, "2"), ({"pytest.ini": ""}, "5")], ids=["unittest", "pytest"])
def test_tests_that_hang_are_stopped_with_their_children(demo, settings, seconds):
    child = "import subprocess; subprocess.Popen(['tail', '-f', '/dev/null'], start_new_session=True)"
    # In a whole demo, as it is the harness that ends this child, and that sets the agent's variables.
    passing = CASE.replace("pass", f"import os; {NO_AGENTS_VARIABLES}")
    answer = demo.examine({"test_a.py": passing + HANGING.format(child), **settings}, DEMO_TEST_SECONDS=seconds)
    assert f"Tests: unfinished: stopped after {seconds} s, with 1 passed of 2" in answer
    assert re.search("stopped in .*test_hangs", answer)


def test_tests_that_run_the_demo_on_themselves_come_to_an_end(demo):
    tests = f"""\
import subprocess
def test_demo():
    assert "not run: this folder's tests" in subprocess.check_output({[*HIVE, "demo", "--cwd", "."]}, text=True)
"""
    assert "Tests: 1 passed (pytest)" in demo.ask_the_workers({"test_a.py": tests})


def test_a_run_that_ends_early_with_status_0_is_no_success(demo):
    answer = demo.ask_the_workers({"test_a.py": CASE + "    def test_b(self):\n        import os; os._exit(0)\n"})
    assert "Tests: unfinished: the command exited with status 0 during a test, with 1 passed of 2" in answer


def test_what_the_tests_write_is_reported(demo):
    demo.write({"test_a.py": CASE.replace("pass", "open('out.txt', 'w').close()")})
    assert "1 file changed while the tests ran: out.txt" in demo.script("tester")


NODE_TESTS = "const test = require('node:test'); test('good', () => {}); test('bad', () => { throw 1 })"
CRATE = "[package]\nname = 'a'\nversion = '0.1.0'\nedition = '2021'\n"
GO_TESTS = 'package a\nimport "testing"\nfunc TestA(t *testing.T) {}\nfunc TestB(t *testing.T) { t.Fail() }\n'
PACKAGE = {"scripts": {"test": "touch built && node --test"}}
OTHER_TOOLS = [
    ("make", {"Makefile": "test:\n\ttouch built\n\tfalse\n"}, "the command exited with status 2"),
    ("npm", {"package.json": json.dumps(PACKAGE), "a.test.js": NODE_TESTS}, "1 passed, 1 failed"),
    ("npm", {"package.json": json.dumps(PACKAGE | {"dependencies": {"a": "1"}})}, "not run: the project's dep"),
    ("cargo", {"Cargo.toml": CRATE, "src/lib.rs": "#[test] fn a() {} #[test] fn b() { panic!() }"}, "1 passed, 1 f"),
    ("cargo", {"Cargo.toml": CRATE, "src/lib.rs": ""}, "no test ran"),
    ("go", {"go.mod": "module a\n", "a_test.go": GO_TESTS}, "1 passed, 1 failed"),
]


@pytest.mark.parametrize(("tool", "files", "verdict"), OTHER_TOOLS)
def test_other_tools_run_if_they_are_installed(demo, tool, files, verdict):
    is_needed = not verdict.startswith("not run")
    expected = f"not run: {tool} is not installed" if is_needed and not shutil.which(tool) else verdict
    assert f"Tests: {expected}" in demo.ask_the_workers(files)


def test_the_scripts_import_only_the_standard_library():
    scripts = list(EXAMPLE.rglob("*.py"))
    imported = {name for path in scripts for name in re.findall(r"(?m)^(?:from|import) (\w+)", path.read_text())}
    assert imported - {path.stem for path in scripts} <= sys.stdlib_module_names
