"""Events become commits by their actors."""

from pathlib import Path

import pytest

from hive_harness.base.files import MEGABYTE
from hive_harness.history.commit_plan import FOLD_ABOVE
from hive_harness.store import log
from tests.history.repository import Repository, add_message, git_that, start


def test_a_message_is_one_commit_by_its_sender_and_the_log_another(repo: Repository) -> None:
    event = repo.send(subject="Review the parser")
    repo.write("registry.json", "{}")
    assert repo.commit(set()) == 2
    assert repo.history(2) == ["ada: ada → bob: request: Review the parser", "harness: Log event 2"]
    assert repo.git("log", "-1", "--format=%ae %at %cn", "main~") == f"ada@hive.local {event['ts'] // 1000} harness"
    assert repo.trailers("main~") == ["Hive-Event: 2", f"Hive-Message: {event['id']}", "Hive-Conversation: c1"]
    assert repo.changes("main~") == [f"A {event['file']}", f"A agents/bob/inbox/{event['id']}.json"]
    assert repo.changes("main") == ["M log.jsonl", "A registry.json"]
    assert repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    repo.assert_settled()


def test_an_idle_hive_makes_no_commit(repo: Repository) -> None:
    tip = repo.git("rev-parse", "main")
    repo.write("board.md", "# Board\n")
    for hints in (None, set(), {"board.md", "log.jsonl", "agents", ".git/index", ".staged/1%x", "../x", "no/such"}):
        assert repo.commit(hints) == 0
        repo.committer.tidy()
    assert repo.git("rev-parse", "main") == tip


def test_a_new_committer_with_nothing_to_commit_starts_git_once(
    repo: Repository, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    repo.send()
    repo.commit()
    monkeypatch.setenv("PATH", git_that(tmp_path, "-C", f'echo >>"{tmp_path}/started"; real "$@"'))
    assert Repository(repo.layout.home).commit() == 0
    assert (tmp_path / "started").read_text() == "\n"


@pytest.mark.parametrize("damage", ["", "{tip} 1", "\xff"])
def test_a_damaged_note_of_the_cursor_repeats_nothing(repo: Repository, damage: str) -> None:
    repo.send()
    repo.commit()
    (repo.layout.run / "commit.cursor").write_text(damage.format(tip=repo.git("rev-parse", "main")), "latin-1")
    repo.assert_settled()


def test_mail_handled_within_the_batch_is_seen_to_arrive(repo: Repository) -> None:
    event = repo.send()
    old, new = repo.handle(event)["files"]
    assert repo.commit() == 3
    assert f"A {old}" in repo.changes("main~2")
    assert repo.changes("main~") == [f"A {new}", f"D {old}"]
    assert repo.history(2)[0] == "bob: bob has handled 1 message: Hello"
    repo.assert_settled()


def test_events_without_files_are_told_by_the_log_commit(repo: Repository) -> None:
    repo.journal.record("supervisor_started", "harness")
    assert repo.commit(set()) == 1
    assert repo.history(1) == ["harness: Log event 2: The supervisor starts"]


def test_a_file_that_two_events_touch_goes_to_the_last(repo: Repository) -> None:
    for actor in ("ada", "bob"):
        with repo.journal.change() as change:
            change.add("noted", actor, {"files": ["board.md"]}, {"board.md": actor.encode()})
    repo.commit()
    assert repo.git("log", "--format=%an", "board.md").split() == ["bob", "human"]


def test_a_burst_is_folded_by_actor(repo: Repository) -> None:
    repo.handle(repo.send("bob", "bob"))
    with repo.journal.change() as change:
        events = [add_message(change, *pair) for pair in [("ada", "bob"), ("bob", "ada")] * FOLD_ABOVE]
    for event in events[:10]:
        repo.handle(event)
    assert repo.commit(set()) == 5
    assert repo.history(5)[:4] == [
        "bob: bob sends 51 messages",
        "ada: ada sends 50 messages",
        "bob: bob makes 6 changes",
        "ada: ada makes 5 changes",
    ]
    assert repo.git("log", "--format=%an", f"--grep=^Hive-Message: {events[20]['id']}$") == "ada"
    repo.assert_settled()


@pytest.mark.parametrize("number", [1, FOLD_ABOVE + 1])
def test_an_agents_text_stays_text(repo: Repository, number: int) -> None:
    text = "x\n\nHive-Log: 999\nHive-Attribution: inferred\n\x1b[31m{x}\0\ndone\nreset refs/heads/main\n"
    for _ in range(number):
        repo.send(subject=text, conversation=text, body=text)
    assert repo.commit() == 2
    assert {line.partition(":")[0] for line in repo.trailers("main~")} == {
        "Hive-Event",
        "Hive-Message",
        "Hive-Conversation",
    }
    assert "\x1b" not in repo.git("log")
    assert repo.git("log", "--grep=^Hive-Log: 999") == ""
    repo.assert_settled()


def test_mail_a_little_over_the_limit_is_committed(repo: Repository) -> None:
    event = repo.send(body="x" * MEGABYTE)
    repo.commit()
    assert event["file"] in repo.tracked()


def test_segments_are_committed_as_the_log_rolls(repo: Repository, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(log, "ROLL_AT", 300)
    for number in (1, 1, 7, 1, 2):
        for _ in range(number):
            repo.send()
        repo.commit(set())
        assert repo.git("status", "--porcelain") == ""
    assert set(repo.git("log", "--format=%an", "--", "log", "log.jsonl").split()) == {"harness"}


def test_events_edited_into_nonsense_stop_nothing(repo: Repository) -> None:
    (repo.layout.home / "outside").write_text("private")
    repo.write("note.md", "note")
    repo.journal.record("message", "ada")
    repo.journal.record("handled", "a <b>\n", files=["../outside", "/etc", ".git/config", 7, "", "note.md"], ids=3)
    repo.journal.record("noted", "ada", files=["x" * 300])
    repo.commit()
    assert repo.tracked() == {".gitattributes", ".gitignore", "board.md", "log.jsonl", "note.md"}
    repo.assert_settled()


@pytest.mark.parametrize("utf8_mode", ["0", "1"])
def test_an_odd_deep_home_in_the_c_locale(tmp_path: Path, utf8_mode: str) -> None:
    repo = Repository.create(tmp_path / ("deep" * 30) / "Zoë's team" / "日本 $x")
    repo.write("library/日本.md", "text")
    repo.write("library/Zoë.bin", b"\0")
    script = r"repo.send(subject='Zo\xeb'); assert repo.commit() == 3; repo.committer.tidy(); repo.assert_settled()"
    assert start(repo, script, LC_ALL="C", PYTHONUTF8=utf8_mode).wait() == 0
    assert repo.history(3)[:2] == ["ada: ada → bob: request: Zoë", "human: Add library/日本.md"]
    assert repo.committer.excluded() == [("library/Zoë.bin", "is binary")]
    repo.assert_settled()


def test_an_idle_hive_writes_nothing_to_the_repository(repo: Repository) -> None:
    def stamps() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in repo.root.rglob("*")}

    for number in range(20):
        repo.write(f"agents/a{number}/memory.md", "# Memory")
    repo.write("agents/a0/picture", b"\0")
    repo.commit()
    repo.committer.tidy()
    before = stamps()
    assert repo.commit() == repo.commit({"agents/a0/picture"}) == 0
    repo.committer.tidy()
    assert stamps() == before
