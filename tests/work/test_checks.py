import os
import subprocess
import sys

import pytest

from hive_harness.base.git import unconfined
from hive_harness.prompt import system_prompt
from hive_harness.runtime.branches import check_base
from hive_harness.work.shell import Shell
from tests import scripted
from tests.team import eventually
from tests.work.turns import work_here


@pytest.mark.parametrize(
    ("command", "has_started"),
    [
        ("no-such-program", False),
        ("./lib.sh", False),
        ("source missing.sh && true", False),
        ("true && . .venv/bin/activate && true", False),
        ("if true; then", False),
        ("echo 'open", False),
        (f"{sys.executable} -S -m no_such_tool", False),
        (f"{sys.executable} -S -c 'import no_such_module'", True),
        ("source lib.sh && fail", True),
        ("cat < missing.txt", True),
        ("sleep 9", True),
    ],
)
def test_a_command_that_cannot_start_is_told_from_one_that_fails(tmp_path, command, has_started):
    (tmp_path / "lib.sh").write_text("fail() { return 1; }\n")
    timeout = 0.01 if command.startswith("sleep") else 60
    assert Shell(os.environ, unconfined, lambda: False).run(command, tmp_path, timeout).has_started == has_started


@pytest.mark.parametrize("broken", [{"merge_check": "no-such-program"}, {"worktree_setup": "exit 3"}])
def test_what_cannot_start_is_the_operators_alert_and_no_agent_is_blamed(team, hive, git, broken):
    work_here(team, "ada", "touch b.txt")
    team.configure(**{"merge_check": "true", **broken})
    assert "cannot start" in team.run("merge", "ada", status=1).stderr
    assert ([alert.kind for alert in team.alerts()], hive.inbox("ada"), team.events("merge_rejected")) == (
        ["check"],
        [],
        [],
    )
    team.configure(merge_check="true", worktree_setup="")
    assert team.alerts() == []


def test_a_tool_that_has_gone_since_the_last_merge_is_not_the_agents_fault(team, hive, git, tmp_path):
    (tool := tmp_path / "tool").symlink_to("/bin/true")
    team.configure(merge_check=str(tool))
    work_here(team, "ada", "touch b.txt")
    team.run("merge", "ada")
    tool.unlink()
    work_here(team, "ada", "touch c.txt")
    assert ("cannot start" in team.run("merge", "ada", status=1).stderr, hive.inbox("ada")) == (True, [])


def test_an_agent_that_breaks_the_checks_script_is_asked_to_fix_it(team, hive, git):
    work_here(team, "bob", "echo true > check; chmod +x check")
    team.configure(merge_check="./check")
    team.run("merge", "bob")
    work_here(team, "ada", "rm check")
    assert "ada has been asked" in team.run("merge", "ada", status=1).stderr
    assert team.alerts() == []


def test_with_a_red_base_a_merge_must_still_pass_and_the_agent_sees_both_outputs(team, hive, git):
    team.configure(merge_check=f"echo ran >> {team.home}/runs; echo found $(cat a.txt); grep -q fixed a.txt")
    work_here(team, "ada", "echo mine > a.txt")
    for name in ("ada", "bob"):
        check_base(hive, hive.roster.named(name), lambda: False)
    assert "already fails" in team.alerts("check")[0].text
    assert "also fails on hive/main" in team.run("merge", "ada", status=1).stderr
    assert all(output in hive.inbox("ada")[0].body for output in ("found mine", "found base"))
    work_here(team, "ada", "echo fixed > a.txt")
    team.run("merge", "ada")
    check_base(hive, hive.roster.named("bob"), lambda: False)
    assert (team.alerts(), (team.home / "runs").read_text().count("ran")) == ([], 3)


def test_no_model_is_called_until_the_check_can_start(team, hive, git, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    team.add("model", provider="scripted", worktree=True, merge_check="no-such-program")
    job = hive.send("model", "[]")
    team.up()
    assert "cannot start" in eventually(lambda: team.alerts("fault"))[0].text
    assert team.events("session_opened") == []
    team.add("model", merge_check="true")
    assert team.answer_to(job).act == "done"


def test_agents_are_told_the_check(team, hive, git):
    team.configure(merge_check="make `test` $X")
    assert "make `test` $X" in system_prompt(hive, hive.roster.named("ada"))
    assert work_here(team, "ada", 'echo "$HIVE_CHECK"') == "make `test` $X"


def test_an_editable_install_does_not_hide_broken_code(team, git, tmp_path):
    work_here(team, "bob", "mkdir src; echo 'SUM = 3' > src/calc.py")
    team.run("merge", "bob")
    git("restore", "--source=hive/main", "src")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "calc.pth").write_text(f"{team.cwd}/src\n")
    team.configure(merge_check=f"source {tmp_path}/venv/bin/activate && python -c 'import calc; assert calc.SUM == 3'")
    seen = work_here(
        team, "ada", f"echo 'SUM = 4' > src/calc.py; {tmp_path}/venv/bin/python -c 'import calc; print(calc.SUM)'"
    )
    assert (seen, "ada has been asked" in team.run("merge", "ada", status=1).stderr) == ("4", True)


def test_pytest_still_explains_a_failed_assertion_in_a_package(team, hive, git):
    team.configure(merge_check=f"{sys.executable} -m pytest -q -p no:cacheprovider pack")
    team.add("ada", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    work_here(
        team, "ada", "mkdir pack; touch pack/__init__.py; echo 'def test(n=2): assert n * n == 5' > pack/test_it.py"
    )
    team.run("merge", "ada", status=1)
    assert "assert (2 * 2) == 5" in hive.inbox("ada")[0].body


def test_the_check_has_every_file_of_a_sparse_checkout(team, git):
    work_here(team, "bob", "mkdir in out; touch in/x out/y")
    team.run("merge", "bob")
    git("sparse-checkout", "set", "in")
    team.configure(merge_check="test -e out/y && grep -q new out/z")
    work_here(team, "ada", "test ! -e out && mkdir out && echo new > out/z")
    team.run("merge", "ada")
    assert git("ls-tree", "-r", "--name-only", "hive/main", "out").split() == ["out/y", "out/z"]
