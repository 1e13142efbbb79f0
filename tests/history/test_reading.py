"""Reading commits and trees, whatever the environment says, and in any kind of repository."""

import psutil
import pytest

from hive_harness.audit import commits
from hive_harness.base.git import GitError, GitRunner
from hive_harness.history.git import Blob, Git, blob_id


def test_objects_ignore_variables_and_replace_refs_and_leave_no_process(repo, tmp_path, monkeypatch):
    repo.write("notes/é.md", "note").chmod(0o755)
    repo.write("notes/skipped/a.md", "a")
    repo.commit()
    git, tip = Git(repo.layout), repo.git("rev-parse", "main")
    repo.git("replace", tip, "main~2")
    for name in ("GIT_DIR", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG_PARAMETERS"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    before = set(psutil.Process().children())
    assert commits.read_commits(git, tip, 9) == list(commits.newest_first(git, tip))
    assert [one.subject for one in commits.recent(repo.layout, ["notes"], 9)] == ["Add skipped/a.md, é.md in notes"]
    files = commits.files_at(git, tip, ["notes", "absent", "board.md/x"], lambda path: path != "notes/skipped")
    assert files == {"notes/é.md": Blob("100755", blob_id(b"note"))}
    with pytest.raises(GitError, match="git fsck"):
        commits.files_at(git, "1" * 40, ["notes"], bool)
    assert set(psutil.Process().children()) <= before


def test_a_project_that_uses_sha256_is_read(team):
    assert commits.Project(str(team.cwd / "gone")).commit("HEAD") is None
    team.git("init", "-q", "--object-format=sha256", cwd=team.cwd)
    team.git("commit", "-qm", "Start", "--allow-empty", cwd=team.cwd)
    assert commits.Project(str(team.cwd)).commit("HEAD").subject == "Start"


def test_a_failure_carries_gits_status_and_words(tmp_path):
    with pytest.raises(GitError, match="`git status` failed in") as caught:
        GitRunner(tmp_path / "gone").run("status")
    assert (caught.value.status, "cannot change to" in caught.value.stderr) == (128, True)
