"""Windows, an old SQLite, and a system with no onnxruntime."""

import runpy
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.markers import Marker
from packaging.tags import Tag, mac_platforms

BUILD = runpy.run_path(str(Path(__file__).parents[2] / "hatch_build.py"))


def hive_after(code, team, *arguments):
    main = f"import sys; {code}; from hive_harness.__main__ import main; main()"
    return subprocess.run([sys.executable, "-c", main, "--home", team.home, *arguments], capture_output=True, text=True)


def test_windows_gets_one_line_that_points_to_wsl(team):
    done = hive_after("sys.platform = 'win32'", team, "init")
    [line] = done.stderr.splitlines()
    assert (done.returncode, "WSL" in line) == (1, True)


def test_a_sqlite_that_is_too_old_is_named(team, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    assert "version 3.26 or newer" in team.run("doctor", status=1).stdout
    monkeypatch.setattr("hive_harness.parts.Parts.supervisor", lambda _: sqlite3.connect("").execute("NEWER WORDS"))
    [line] = team.run("status", status=1).stderr.splitlines()
    assert "version 3.26 or newer" in line
    monkeypatch.undo()


def test_no_statement_uses_what_sqlite_3_26_lacks():
    newer = ("ON CONFLICT DO UPDATE", " RETURNING ", "AS MATERIALIZED", "sqlite_schema", "->>", "NULLS LAST", "iif(")
    sources = Path(__file__).parents[2].glob("hive_harness/**/*.py")
    assert [(path.name, words) for path in sources for words in newer if words in path.read_text()] == []


def test_without_onnxruntime_search_uses_keywords_and_says_why(team):
    team.configure(embedding_model="Xenova/all-MiniLM-L6-v2")
    team.add("ada")
    (team.root / "agents/ada/memory.md").write_text("- The kettle is blue\n")
    without = "sys.modules.update(dict.fromkeys(['onnxruntime', 'tokenizers', 'numpy', 'huggingface_hub']))"
    results = [hive_after(without, team, *words.split()) for words in ("memory mine", "memory search kettle", "doctor")]
    assert [done.returncode for done in results] == [0, 0, 0], [done.stderr for done in results]
    assert "kettle is blue" in results[1].stdout
    assert "onnxruntime is not installed" in results[2].stdout


@pytest.mark.parametrize(
    ("python", "platforms", "expected"),
    [
        ("cp311", ["manylinux_2_36_x86_64", "manylinux_2_27_x86_64"], True),
        ("cp312", ["musllinux_1_2_x86_64", "linux_x86_64"], False),
        ("cp314", list(mac_platforms((15, 0), "arm64")), True),
        ("cp314", list(mac_platforms((13, 0), "arm64")), False),
        ("cp314", list(mac_platforms((15, 0), "x86_64")), False),
    ],
)
def test_onnxruntime_is_required_only_where_it_has_a_wheel(python, platforms, expected):
    assert BUILD["has_wheel"](Tag(python, python, platform) for platform in platforms) is expected


def test_a_wheel_that_is_built_elsewhere_leaves_it_out_on_an_intel_mac():
    mac = {"sys_platform": "darwin", "platform_machine": "x86_64"}
    wanted = [Marker(BUILD["MARKER"]).evaluate({**mac, "python_version": python}) for python in ("3.13", "3.14")]
    assert wanted == [True, False]
