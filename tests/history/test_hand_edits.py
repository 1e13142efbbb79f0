"""Files that change with no event: who they go to, and which stay out of history."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

import pytest

from hive_harness.base.files import MEGABYTE, move
from tests.history.repository import Repository


@pytest.mark.parametrize(
    ("path", "author"),
    [
        ("agents/ada/memory.md", "ada"),
        ("agents/ada/state.json", "ada"),
        ("agents/ada/turns/000001/1.md", "ada"),
        ("agents/ada/outbox/drafts/a.json", "ada"),
        ("agents/ada/identity.md", "human"),
        ("agents/ada/inbox/planted.json", "human"),
        ("agents/Not <an> id/memory.md", "human"),
        ("state.json", "human"),
    ],
)
def test_the_author_is_inferred(repo: Repository, path: str, author: str) -> None:
    for verb, change in [("Add", "one"), ("Edit", "two"), ("Remove", None)]:
        repo.write(path, change) if change else (repo.root / path).unlink()
        assert repo.commit({path}) == 1
        assert repo.history(1) == [f"{author}: {verb} {path}"]
        assert repo.trailers("main") == ["Hive-Attribution: inferred"]
    repo.assert_settled()


def test_each_author_gets_a_commit_and_the_registry_its_own(repo: Repository) -> None:
    for path in ("agents/ada/memory.md", "agents/ada/state.json", "board.md", "library/a.md", "registry.json"):
        repo.write(path, "new")
    repo.commit()
    assert repo.history(3) == [
        "ada: Add memory.md, state.json in agents/ada",
        "human: Change board.md, library/a.md",
        "harness: Update the registry",
    ]


def test_removing_an_agent_is_the_humans_doing(repo: Repository) -> None:
    for name in ("identity.md", "memory.md"):
        repo.write(f"agents/ada/{name}", name)
    repo.commit()
    shutil.rmtree(repo.root / "agents/ada")
    assert repo.commit({"agents/ada"}) == 1
    assert repo.history(1) == ["human: Remove identity.md, memory.md in agents/ada"]


@pytest.mark.parametrize("same_batch", [False, True])
def test_mail_that_an_agent_moves_to_done_is_its_own_act(repo: Repository, same_batch: bool) -> None:
    name = f"{repo.send()['id']}.json"
    if not same_batch:
        repo.commit()
    move(f"{repo.root}/agents/bob/inbox/{name}", f"{repo.root}/agents/bob/inbox/.done/{name}")
    repo.commit({f"agents/bob/inbox/{name}"})
    assert "bob: bob has handled 1 message" in repo.history(2)
    repo.assert_settled()


def test_hints_limit_the_search(repo: Repository) -> None:
    repo.write("a/*", "hinted")
    repo.write("a/b", "not hinted")
    repo.commit({"a/*"})
    assert repo.changes("main") == ["A a/*"]
    repo.commit({""})
    assert repo.changes("main") == ["A a/b"]


def test_many_hints_lose_none(repo: Repository) -> None:
    paths = {f"library/{number % 150}/{number}.md" for number in range(300)}
    for path in paths:
        repo.write(path, path)
    assert repo.commit(paths) == 1
    assert repo.history(1) == ["human: Add 300 files in library"]
    repo.assert_settled()


def test_unrouted_mail_and_open_records_wait(repo: Repository) -> None:
    record = "agents/ada/turns/000001/1.md"
    repo.open_records.add(record)
    for path in (record, "agents/ada/outbox/a.json", "agents/ada/outbox/.claimed/b.json", ".board.md.1.hive-tmp"):
        repo.write(path, "half")
    assert repo.commit() == 0
    repo.journal.record("turn_ended", "ada", agent="ada", outcome="done", subject="Hello", files=[record])
    repo.open_records.clear()
    repo.commit(set())
    assert repo.changes("main~") == [f"A {record}"]


def test_large_binary_and_secret_files_stay_out(repo: Repository) -> None:
    os.truncate(repo.write("agents/ada/huge.txt", "text"), 1024 * MEGABYTE)
    repo.write("agents/ada/.env", "KEY=1")
    database = sqlite3.connect(repo.root / "agents/ada/work.db")
    database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); BEGIN; INSERT INTO t VALUES (1)")
    assert repo.commit() == 0
    assert dict(repo.committer.excluded()) == {
        "agents/ada/.env": "is named in .gitignore",
        "agents/ada/huge.txt": "is larger than 1 MB",
        "agents/ada/work.db": "is named in .gitignore",
        "agents/ada/work.db-shm": "is named in .gitignore",
        "agents/ada/work.db-wal": "is named in .gitignore",
    }
    repo.assert_settled()
    database.close()


def test_secrets_stay_out_when_gitignore_is_deleted(repo: Repository) -> None:
    (repo.root / ".gitignore").unlink()
    repo.write(".env", "KEY=1")
    repo.commit()
    assert ".env" not in repo.tracked()


@pytest.mark.parametrize("agent", ["env", "keys", "id_rsa", "4913", "log", "outbox", "inbox", "a___jb_old___"])
def test_no_id_hides_an_agents_folder(repo: Repository, agent: str) -> None:
    repo.write(f"agents/{agent}/memory.md", "kept")
    repo.write(f"agents/{agent}/id_rsa", "secret")
    repo.commit({f"agents/{agent}/memory.md", f"agents/{agent}/id_rsa"})
    assert repo.changes("main") == [f"A agents/{agent}/memory.md"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-8-sig", "cp1252"])
def test_text_in_any_encoding_is_kept_byte_for_byte(repo: Repository, encoding: str) -> None:
    file = repo.write("agents/ada/memory.md", ("# Memory — Zoë\r\n" * 100_000).encode(encoding))
    assert repo.commit() == 1
    assert repo.git("cat-file", "-s", "main:agents/ada/memory.md") == str(file.stat().st_size)
    repo.assert_settled()


def test_an_excluded_file_comes_back_as_small_text(repo: Repository) -> None:
    exclude = repo.write(".git/info/exclude", "mine")
    repo.write("notes", b"\0")
    assert repo.commit({"notes"}) == 0
    repo.write("notes", "text")
    assert repo.commit({"notes"}) == 1
    assert repo.committer.excluded() == []
    assert exclude.read_text() == "mine\n"


@pytest.mark.parametrize("then", ["# Board\n", "shorter", None])
def test_a_tracked_file_that_grows_too_large_keeps_its_last_version(repo: Repository, then: str | None) -> None:
    board = repo.write("board.md", "x" * (MEGABYTE + 1))
    assert repo.commit() == 0
    assert repo.committer.excluded() == [("board.md", "is larger than 1 MB")]
    assert repo.git("show", "main:board.md") == "# Board"
    repo.assert_settled()
    board.write_text(then) if then else board.unlink()
    assert repo.commit({"board.md"}) == (then != "# Board\n")
    board.write_text("later")
    assert repo.commit() == 1
    repo.assert_settled()


ODD_NAMES = ["new\nline", "cr\r", 'q"uo\\te', " space ", "-dash", ":(top)x", "[*?]", "#!", "日本", os.fsdecode(b"\xff")]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_are_tracked_and_excluded_like_any(repo: Repository, name: str) -> None:
    repo.write(name, b"\0")
    assert repo.commit({name}) == 0
    assert [why for _, why in repo.committer.excluded()] == ["is binary"]
    repo.assert_settled()
    repo.write(name, "text")
    repo.write(f"in/{name}/{name}", "text")
    assert repo.commit({name, f"in/{name}"}) == 1
    assert {name, f"in/{name}/{name}"} <= repo.tracked()
    repo.assert_settled()


def test_what_git_cannot_hold_is_left_out(repo: Repository) -> None:
    for name in ("a/.GIT/x", "a/git~1", "a/.git ", "a/.g\u200cit", "b/.git", "b/kept", "clone/file"):
        repo.write(name, "text")
    repo.git("init", "-q", "clone")
    os.mkfifo(repo.root / "pipe")
    (repo.root / ".gitmodules").symlink_to("board.md")
    (repo.root / "board.md").unlink()
    os.mkfifo(repo.root / "board.md")
    repo.commit({"clone/file", "pipe", "b/.git"})
    repo.commit()
    assert repo.tracked() == {".gitattributes", ".gitignore", "board.md", "log.jsonl", "b/kept"}
    assert ("clone", "is a git repository of its own") in repo.committer.excluded()
    repo.assert_settled()


def test_links_are_never_followed(repo: Repository, tmp_path: Path) -> None:
    (tmp_path / "secret").write_text("private")
    repo.write("folder/secret", "public")
    repo.commit()
    shutil.rmtree(repo.root / "folder")
    (repo.root / "folder").symlink_to(tmp_path)
    repo.journal.record("noted", "ada", files=["folder/secret"])
    repo.commit({"folder", "folder/secret"})
    assert repo.git("show", "main:folder") == str(tmp_path)
    assert "private" not in repo.git("log", "-p")
    repo.assert_settled()


def test_files_and_folders_may_swap_places(repo: Repository) -> None:
    memory = repo.write("agents/ada/memory.md", "file")
    repo.commit()
    memory.unlink()
    repo.write("agents/ada/memory.md/part", "in a folder")
    repo.journal.record("noted", "bob", files=["agents/ada/memory.md/part"])
    repo.commit()
    repo.assert_settled()
    shutil.rmtree(memory)
    repo.write("agents/ada/memory.md", "file again").chmod(0o755)
    repo.commit()
    repo.assert_settled()


@pytest.mark.parametrize("name", ["work.db", "work.sqlite", "work.sqlite3"])
def test_a_database_stays_out_while_it_is_still_empty(repo: Repository, name: str) -> None:
    with contextlib.closing(sqlite3.connect(repo.root / name)) as database:
        database.executescript("BEGIN; CREATE TABLE t (x)")
        assert repo.commit() == 0


def test_a_files_name_cannot_pass_for_a_trailer(repo: Repository) -> None:
    for names in (["a"], ["b", "c"]):
        for name in names:
            repo.write(f"{name}\x1b[31m\n\nHive-Log: 999\n", "text")
        assert repo.commit() == 1
        assert repo.trailers("main") == ["Hive-Attribution: inferred"]
    assert "\x1b" not in repo.git("log")
    assert repo.git("log", "--grep=^Hive-Log: 999") == ""
