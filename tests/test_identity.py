import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.identity import IdentityManager, get_identity_manager, reset_identity_manager
from hive_harness.store.layout import find_home


def write(path: Path, data: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)


def watch_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == "identity-watch"]


class Scene:
    def __init__(self, root: Path) -> None:
        self.cwd, self.project, self.shared = root / "work", root / "work/.hive", root / "home/identity"
        self.manager = IdentityManager(self.shared)
        self.changes: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.errors: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.manager.on("identity:changed", self.changes.put)
        self.manager.on("identity:error", self.errors.put)

    def start(self) -> None:
        self.manager.load(self.cwd)
        self.manager.watch(self.cwd)

    def change(self) -> tuple[str, str, str]:
        file = self.changes.get(timeout=20)
        return file.name, file.content, file.source


@pytest.fixture
def scene(tmp_path: Path) -> Iterator[Scene]:
    scene = Scene(tmp_path)
    yield scene
    scene.manager.unwatch()


def test_the_project_wins_name_by_name(scene: Scene) -> None:
    for name in ("TOOLS.md", "SOUL.md", "USER.md", "OTHER.md"):
        write(scene.shared / name, f"global {name}")
    write(scene.project / "SOUL.md", "\n mine {id}\n")
    write(scene.project / "USER.md", " \n")
    loaded: list[object] = []
    scene.manager.on("identity:loaded", loaded.append)
    files = scene.manager.load(scene.cwd)
    assert loaded == [files] == [scene.manager.get_all()]
    path = scene.project / "SOUL.md"
    assert scene.manager.get("SOUL.md") == ("SOUL.md", "mine {id}", "project", path, path.stat().st_mtime)
    assert scene.manager.get_prompt_injection() == (
        "## SOUL.md\n\nmine {id}\n\n---\n\n## USER.md\n\nglobal USER.md\n\n---\n\n## TOOLS.md\n\nglobal TOOLS.md"
    )
    assert scene.changes.empty()


def test_load_forgets(scene: Scene, tmp_path: Path) -> None:
    scene.manager.load(scene.cwd)
    scene.manager.set("EXTRA.md", "more")
    scene.manager.set("SOUL.md", "mine")
    assert [file.name for file in scene.manager.get_all()] == ["SOUL.md", "EXTRA.md"]
    assert scene.manager.load(tmp_path / "elsewhere") == []
    assert (scene.manager.get("SOUL.md"), scene.manager.get_prompt_injection()) == (None, "")


def test_names_and_the_project_folder_can_be_chosen(tmp_path: Path) -> None:
    for name in ("A.md", "B.md", "SOUL.md"):
        write(tmp_path / ".voice" / name, name)
    manager = IdentityManager(tmp_path / "none", ["B.md", "A.md"], ".voice")
    assert [file.content for file in manager.load(str(tmp_path))] == ["B.md", "A.md"]
    assert IdentityManager(tmp_path / ".voice", []).load(tmp_path) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_from_windows_are_ordinary(scene: Scene, encoding: str) -> None:
    write(scene.project / "SOUL.md", "Café\r\ncalm\r\n".encode(encoding))
    write(scene.project / "USER.md", "\r\n".encode(encoding))
    assert [file.content for file in scene.manager.load(scene.cwd)] == ["Café\ncalm"]


def test_an_unreadable_file_is_reported_and_not_replaced(scene: Scene) -> None:
    write(scene.shared / "SOUL.md", "global")
    write(scene.shared / "AGENTS.md", "fine")
    write(scene.project / "SOUL.md", b"ok\n\xff")
    os.mkfifo(scene.project / "USER.md")
    (scene.project / "TOOLS.md").mkdir()
    assert [file.content for file in scene.manager.load(scene.cwd)] == ["fine"]
    assert scene.manager.errors == [scene.errors.get_nowait() for _ in range(3)]
    assert f"{scene.project}/SOUL.md:2:" in str(scene.manager.errors[0])


def test_with_no_listener_an_error_is_logged(tmp_path: Path, caplog: pytest.LogCaptureFixture) -> None:
    write(tmp_path / "SOUL.md", b"ok\xff")
    IdentityManager(tmp_path).load(tmp_path)
    assert "SOUL.md:1:" in caplog.text


def test_set_writes_the_project_file_even_over_a_link(scene: Scene) -> None:
    write(scene.shared / "SOUL.md", "global")
    scene.manager.load(scene.cwd)
    scene.manager.set("SOUL.md", "mine\n")
    assert scene.change() == ("SOUL.md", "mine", "project")
    assert (scene.project / "SOUL.md").read_text() == "mine\n"
    (scene.project / "SOUL.md").unlink()
    (scene.project / "SOUL.md").symlink_to(scene.shared / "SOUL.md")
    scene.manager.set("SOUL.md", "")
    assert scene.change() == ("SOUL.md", "global", "global")


def test_misuse_is_refused(scene: Scene) -> None:
    with pytest.raises(HiveError, match="call load"):
        scene.manager.set("SOUL.md", "x")
    scene.manager.load(scene.cwd)
    for name in ("", " ", ".", "..", "../x.md", "a/b.md", "a\\b.md", "a\0", str(scene.cwd / "x.md")):
        with pytest.raises(HiveError, match="not a plain file name"):
            scene.manager.set(name, "x")
    with pytest.raises(HiveError, match="identity:changed"):
        scene.manager.on("changed", print)
    assert not scene.cwd.exists()


def test_a_failed_write_emits_and_raises(scene: Scene) -> None:
    write(scene.project, "a file, not a folder")
    scene.manager.load(scene.cwd)
    with pytest.raises(OSError, match="hive") as caught:
        scene.manager.set("SOUL.md", "x")
    assert scene.errors.get_nowait() is caught.value
    assert (scene.manager.get("SOUL.md"), scene.changes.empty()) == (None, True)


def test_a_failing_listener_stops_nothing(tmp_path: Path, caplog: pytest.LogCaptureFixture) -> None:
    manager, heard = IdentityManager(tmp_path), []
    manager.on("identity:loaded", lambda files: 1 / 0)
    manager.on("identity:loaded", heard.append)
    assert manager.load(tmp_path) == []
    assert heard == [[]]
    assert "ZeroDivisionError" in caplog.text


def test_edits_renames_and_deletions_are_followed(scene: Scene) -> None:
    write(scene.shared / "SOUL.md", "global")
    write(scene.project / "SOUL.md", "first")
    scene.start()
    write(scene.project / "notes.md", "ignored")
    write(scene.project / "SOUL.md", "edited")
    assert scene.change() == ("SOUL.md", "edited", "project")
    write(scene.project / "SOUL.md.new", "renamed")
    os.replace(scene.project / "SOUL.md.new", scene.project / "SOUL.md")
    assert scene.change() == ("SOUL.md", "renamed", "project")
    write(scene.shared / "SOUL.md", "hidden so far")
    (scene.project / "SOUL.md").unlink()
    assert scene.change() == ("SOUL.md", "hidden so far", "global")
    (scene.shared / "SOUL.md").unlink()
    assert scene.change() == ("SOUL.md", "", "global")
    assert scene.manager.get_all() == []


def test_folders_may_come_and_go(scene: Scene) -> None:
    scene.start()
    write(scene.shared / "SOUL.md", "global")
    assert scene.change() == ("SOUL.md", "global", "global")
    for remove in (lambda: shutil.rmtree(scene.project), lambda: scene.cwd.rename(scene.cwd.with_name("moved"))):
        write(scene.project / "SOUL.md", "mine")
        assert scene.change() == ("SOUL.md", "mine", "project")
        remove()
        assert scene.change() == ("SOUL.md", "global", "global")


def test_the_target_of_a_link_is_followed(scene: Scene) -> None:
    write(scene.cwd / "AGENTS.md", "first")
    scene.project.mkdir()
    (scene.project / "AGENTS.md").symlink_to("../AGENTS.md")
    scene.start()
    write(scene.cwd / "AGENTS.md", "second")
    assert scene.change() == ("AGENTS.md", "second", "project")


def test_a_file_that_breaks_keeps_its_last_text(scene: Scene) -> None:
    write(scene.project / "SOUL.md", "good")
    scene.start()
    write(scene.project / "SOUL.md", b"bad\xff")
    assert [scene.errors.get(timeout=20)] == scene.manager.errors
    assert scene.manager.get_prompt_injection().endswith("good")
    write(scene.project / "SOUL.md", "fixed")
    assert scene.change() == ("SOUL.md", "fixed", "project")
    assert scene.manager.errors == []


def test_set_is_told_once_and_an_edit_before_the_watch_is_not_lost(scene: Scene) -> None:
    scene.manager.load(scene.cwd)
    write(scene.project / "TOOLS.md", "early")
    scene.manager.watch(scene.cwd)
    scene.manager.set("SOUL.md", "mine")
    write(scene.project / "USER.md", "last")
    assert [scene.change()[1] for _ in range(3)] == ["early", "mine", "last"]


def test_a_second_watch_replaces_the_first(scene: Scene, tmp_path: Path) -> None:
    scene.start()
    scene.manager.watch(tmp_path / "other")
    assert len(watch_threads()) == 2
    write(scene.project / "SOUL.md", "old place")
    write(tmp_path / "other/.hive/USER.md", "new place")
    assert scene.change() == ("USER.md", "new place", "project")
    scene.manager.unwatch()
    assert (watch_threads(), scene.manager.get("SOUL.md")) == ([], None)


def test_load_can_watch_and_a_listener_can_unwatch(tmp_path: Path) -> None:
    manager, done = IdentityManager(tmp_path, watch_for_changes=True), threading.Event()
    manager.on("identity:changed", lambda file: (manager.unwatch(), done.set()))
    manager.load(tmp_path)
    threads = watch_threads()
    write(tmp_path / "SOUL.md", "new")
    assert done.wait(20)
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("found_by", ["variable", "ancestor", "default"])
def test_the_shared_instance(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, found_by: str) -> None:
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HIVE_HOME", "~/given" if found_by == "variable" else "")
    write(tmp_path / "team/hive" / ("other" if found_by == "default" else "hive.toml"), "")
    monkeypatch.chdir(tmp_path / "team/hive")
    reset_identity_manager()
    manager = get_identity_manager()
    assert manager is get_identity_manager()
    assert manager.global_dir == find_home() / "hive/identity"
    manager.watch(tmp_path)
    reset_identity_manager()
    assert watch_threads() == []
    assert manager is not get_identity_manager()
    reset_identity_manager()


def test_importing_is_cheap() -> None:
    code = "import sys, hive_harness.identity, hive_harness.templating; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"watchdog", "logging", "ctypes", "ruamel", "hive_harness.store"}.isdisjoint(modules)
