"""A save holds all that the agent changed, and only that."""

import hashlib
import os
import subprocess

import pytest

from hive_harness import HiveError
from hive_harness.work.saving import looks_secret
from tests.work.turns import prepare, work_here


def changed(git, name="ada"):
    return git("diff", "--name-only", "--ignore-submodules=none", f"hive/main...hive/{name}").split()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.parametrize("edit", ["echo edit > a.txt", "rm a.txt"])
def test_a_file_that_git_was_told_to_overlook_is_saved(team, git, flag, edit):
    work_here(team, "ada", f"git update-index {flag} a.txt; {edit}")
    assert changed(git) == ["a.txt"]


@pytest.mark.parametrize(
    ("name", "text", "is_secret"),
    [
        *((name, "", True) for name in [".env", ".env.local", "prod.env", "id_ed25519", "tls.KEY", "credentials.json"]),
        *((name, "", False) for name in [".env.example", "id_rsa.pub", "secrets.py", "keys.js", "environment.yml"]),
        ("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nmade up\n", True),
        ("account.json", '{"type": "x", "private_key": "-----BEGIN made up"}', True),
        (".npmrc", "//host/:_authToken=made-up\n", True),
        (".npmrc", "//host/:_authToken=${TOKEN}\n", False),
        ("test_keys.py", 'KEY = """\n-----BEGIN PRIVATE KEY-----\n"""', False),
    ],
)
def test_what_looks_like_a_secret(tmp_path, name, text, is_secret):
    (tmp_path / name).write_text(text)
    assert looks_secret(tmp_path / name) == is_secret


def test_secrets_are_named_and_stop_no_merge_and_a_tracked_one_is_saved(team, git):
    work_here(team, "ada", "touch .env.local test.pem b.txt; git add test.pem")
    work_here(team, "ada", "echo edit > test.pem")
    assert (changed(git), git("show", "hive/ada:test.pem")) == (["b.txt", "test.pem"], "edit")
    assert (team.json("merge", "ada")["left_out"], team.alerts()) == ([".env.local"], [])


def test_what_set_up_made_is_not_saved_until_the_agent_edits_a_tracked_file(team, git):
    setup = 'echo "$HIVE_CHECKOUT" > made; echo touched >> a.txt; mkdir env; touch env/pyvenv.cfg'
    team.add("ada", worktree_setup=setup)
    assert work_here(team, "ada", "cat made; touch b.txt env/installed") == str(team.cwd.resolve())
    assert (changed(git), team.alerts()) == (["b.txt"], [])
    work_here(team, "ada", "echo mine >> a.txt")
    assert changed(git) == ["a.txt", "b.txt"]


def test_what_set_up_made_does_not_keep_a_worktree_from_catching_up(team, git):
    team.add("ada", worktree_setup="echo set-up | tee made >> a.txt")
    work_here(team, "ada", "true")
    work_here(team, "bob", "echo bob | tee made > a.txt")
    team.run("merge", "bob")
    assert work_here(team, "ada", "cat made a.txt") == "bob\nbob"


def test_a_secret_in_the_way_of_catching_up_is_kept_aside(team, git):
    work_here(team, "ada", "echo mine > .env.test")
    work_here(team, "bob", "echo shared > .env.test; git add .env.test")
    team.run("merge", "bob")
    assert work_here(team, "ada", "cat .env.test") == "shared"
    assert [path.read_text() for path in team.home.glob("worktrees/.parked/*/.env.test")] == ["mine\n"]


def test_tracked_files_with_the_names_of_caches_and_secrets_can_be_moved_and_added_to(team, git):
    work_here(team, "ada", "mkdir -p fx/node_modules; echo 1 > fx/node_modules/a; echo 2 > fx/ca.pem; git add fx")
    work_here(team, "ada", "mv fx moved; mkdir node_modules; touch node_modules/a")
    work_here(team, "ada", "touch moved/node_modules/b")
    assert changed(git) == ["moved/ca.pem", "moved/node_modules/a", "moved/node_modules/b"]


def test_what_a_failed_set_up_made_is_not_saved(team, git):
    team.add("ada", worktree_setup="touch half; exit 1")
    with pytest.raises(HiveError, match="worktree_setup failed"):
        prepare(team, "ada")
    team.add("ada", worktree_setup="true")
    work_here(team, "ada", "touch b.txt")
    assert changed(git) == ["b.txt"]


def test_included_files_reach_the_worktree_and_the_check_but_never_the_branch(team, git):
    (team.cwd / ".git/info/exclude").write_text("local/\nprivate\n")
    (team.cwd / ".worktreeinclude").write_bytes(b"\xef\xbb\xbflocal/*.cfg\r\nloose\r\n")
    (team.cwd / "local").mkdir()
    for name in ("local/app.cfg", "private", "loose"):
        (team.cwd / name).touch()
    team.configure(merge_check="test -e local/app.cfg -a ! -e private")
    work_here(team, "ada", "echo private > .worktreeinclude; test -e local/app.cfg -a ! -e private -a ! -e loose")
    team.run("merge", "ada")
    assert git("diff", "--name-only", "trunk", "hive/main") == ".worktreeinclude"


def test_a_link_in_place_of_the_users_folder_is_neither_saved_nor_merged(team, git, tmp_path):
    (team.cwd / ".git/info/exclude").write_text("data/\n")
    (team.cwd / "notes").touch()
    work_here(team, "ada", f"ln -s {tmp_path} data; ln -s {team.cwd}/notes notes; ln -s a.txt fine")
    assert changed(git) == ["fine"]
    work_here(team, "ada", "git add data")
    assert "would replace your own data" in team.run("merge", "ada", status=1).stderr


def test_a_filter_that_needs_a_key_in_the_git_folder_works(team, git):
    (team.cwd / ".git/git-crypt").mkdir()
    (team.cwd / ".git/info/attributes").write_text("*.conf filter=crypt\n")
    for way in ("clean", "smudge"):
        git("config", f"filter.crypt.{way}", 'test -d "$(git rev-parse --git-dir)/git-crypt" && tr a-z n-za-m')
    git("config", "filter.crypt.required", "true")
    team.configure(merge_check="grep -q plain x.conf")
    work_here(team, "ada", "echo plain > x.conf")
    team.run("merge", "ada")
    assert (git("show", "hive/main:x.conf"), work_here(team, "bob", "cat x.conf")) == ("cynva", "plain")


def test_work_that_git_does_not_take_is_an_alert_and_stops_the_merge(team, git):
    work_here(team, "ada", "touch b.txt; mkdir GIT~1; touch GIT~1/x; sleep 0.05")
    assert "GIT~1/x" in team.alerts("worktree")[0].text
    assert "not committed" in team.run("merge", "ada", status=1).stderr


def test_work_that_was_left_off_the_branch_stops_the_merge_until_it_is_taken(team, git):
    work_here(team, "ada", "touch first")
    work_here(team, "ada", "git checkout -q hive/main; touch second")
    assert "hive/ada-rescued-" in team.run("merge", "ada", status=1).stderr
    team.git(*team.alerts("worktree")[0].fix.split("`")[1].split()[1:], "--no-edit")
    team.run("merge", "ada")
    assert git("diff", "--name-only", "trunk", "hive/main").split() == ["first", "second"]


class TestSubmodules:
    @pytest.fixture
    def git(self, team, tmp_path):
        def git(*arguments, cwd=team.cwd):
            return team.git("-c", "protocol.file.allow=always", *arguments, cwd=cwd).strip()

        for folder in (tmp_path / "lib", team.cwd):
            folder.mkdir(exist_ok=True)
            (folder / "a.txt").write_text("base\n")
            for arguments in (["init", "-qb", "trunk"], ["add", "."], ["commit", "-qm", "Start"]):
                git(*arguments, cwd=folder)
        git("submodule", "-q", "add", tmp_path / "lib", "lib")
        git("config", "-f", ".gitmodules", "submodule.lib.ignore", "all")
        git("add", "-f", ".")
        git("commit", "-qm", "Add lib")
        for name in ("ada", "bob"):
            team.add(name, worktree=True)
        return git

    @pytest.mark.parametrize("then", ["true", "git commit -qam Fix", "git commit -qam Fix; cd ..; git add -f lib"])
    def test_an_edit_or_a_commit_reaches_the_check_and_the_user(self, team, git, then):
        team.configure(merge_check="grep -q fix lib/a.txt")
        work_here(team, "ada", f"cd lib; echo fix > a.txt; touch .env; {then}")
        said = team.run("merge", "ada").stderr
        assert ("push them" in said, "lib/.env" in said) == (True, True)
        git("merge", "-q", "hive/main")
        git("submodule", "-q", "update", "--no-fetch")
        assert sorted(os.listdir(team.cwd / "lib")) == [".git", "a.txt"]
        assert (team.cwd / "lib/a.txt").read_text() == "fix\n"

    @pytest.mark.parametrize(
        "script",
        [
            "git merge -q hive/main; touch lib/new",
            "git merge -q hive/main; git add -f lib; git commit -qm Stale; touch lib/new",
            "cd lib; touch new; git add .; git commit -qm New; cd ..; git add -f lib; git commit -qm New;"
            " git merge hive/main; git add -f lib; git commit -qm Ours",
        ],
    )
    def test_a_stale_pointer_undoes_nothing_even_after_the_agents_own_merge(self, team, git, script):
        env = prepare(team, "bob")
        work_here(team, "ada", "echo fix > lib/a.txt")
        team.run("merge", "ada")
        subprocess.run(script, shell=True, check=True, cwd=team.home / "worktrees/bob", env=env)
        team.run("merge", "bob")
        pointer = git("rev-parse", "hive/main:lib")
        assert git("show", f"{pointer}:a.txt", f"{pointer}:new", cwd=team.cwd / "lib") == "fix"

    def test_a_pointer_is_not_merged_in_the_middle_of_a_turn(self, team, hive, git):
        env = prepare(team, "ada")
        hive.turns.begin("ada", [hive.send("ada", "go")], "")
        script = "git -C lib commit -qm Mine --allow-empty; git add -f lib; git commit -qm Mine --allow-empty"
        subprocess.run(script, shell=True, check=True, cwd=team.home / "worktrees/ada", env=env)
        assert "when its turn has ended" in team.run("merge", "ada", status=1).stderr

    def test_an_agent_can_take_a_submodule_back_on_purpose(self, team, git):
        work_here(team, "ada", "echo fix > lib/a.txt")
        team.run("merge", "ada")
        work_here(team, "bob", "git -C lib checkout -q HEAD~")
        team.run("merge", "bob")
        assert work_here(team, "ada", "cat lib/a.txt") == "base"

    def test_the_filters_of_the_users_copy_apply(self, team, git):
        git("config", "filter.crypt.clean", "tr a-z n-za-m", cwd=team.cwd / "lib")
        work_here(team, "ada", "cd lib; echo '*.conf filter=crypt' > .gitattributes; echo plain > x.conf")
        assert git("show", f"{git('rev-parse', 'hive/ada:lib')}:x.conf", cwd=team.cwd / "lib") == "cynva"

    def test_large_files_reach_the_users_copy_if_they_match_their_names(self, team, git):
        sound, forged = (hashlib.sha256(text).hexdigest() for text in (b"large\n", b"other"))
        store = "lib/.git/lfs/objects/aa/bb"
        work_here(team, "ada", f"mkdir -p {store}; echo large | tee lib/new {store}/{sound} {store}/{forged}")
        copied = team.cwd.glob(".git/modules/lib/lfs/objects/*/*/*")
        assert [path.parts[-3:] for path in copied] == [(sound[:2], sound[2:4], sound)]

    def test_one_that_is_moved_or_added_reaches_the_check(self, team, git, tmp_path, monkeypatch):
        (config := tmp_path / "config").write_text('[protocol "file"]\nallow = always\n')
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
        team.configure(merge_check="test -e vendor/a.txt -a -e second/a.txt")
        work_here(team, "ada", f"git mv lib vendor; git submodule -q add {tmp_path}/lib second")
        team.run("merge", "ada")

    def test_a_moved_project_keeps_the_edits_in_its_submodules(self, team, git, tmp_path):
        prepare(team, "ada")
        (team.home / "worktrees/ada/lib/a.txt").write_text("fix\n")
        team.add("ada", cwd=(moved := team.cwd.rename(tmp_path / "moved")))
        prepare(team, "ada")
        assert git("show", f"{git('rev-parse', 'hive/ada:lib', cwd=moved)}:a.txt", cwd=moved / "lib") == "fix"

    def test_a_submodule_that_is_removed_leaves_no_alert_for_others(self, team, git):
        work_here(team, "bob", "true")
        work_here(team, "ada", "rm -rf lib .gitmodules")
        team.run("merge", "ada")
        work_here(team, "bob", "touch b.txt")
        assert (changed(git, "bob"), team.alerts()) == (["b.txt"], [])

    @pytest.mark.parametrize("edit", ["true", "git clone -q ../../../../lib . && git commit -qm Mine --allow-empty"])
    def test_work_in_one_that_the_user_has_not_checked_out_stops_the_merge(self, team, git, edit):
        git("submodule", "-q", "deinit", "lib")
        work_here(team, "ada", f"touch b.txt; cd lib; {edit}; touch new")
        assert "submodule" in team.run("merge", "ada", status=1).stderr
        assert changed(git) == ["b.txt"]
