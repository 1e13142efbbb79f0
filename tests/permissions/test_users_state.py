"""What is the user's stays theirs. The repositories are real, and every command is only judged."""

import os
import subprocess
from pathlib import Path

import pytest

from hive_harness.base.files import bundled
from hive_harness.permissions import Grant
from hive_harness.providers.protocol import ToolCall
from hive_harness.runtime.gate.policy import Policy
from hive_harness.store.layout import Layout
from tests.permissions.conftest import World

SET_UP = """
git config --global user.name me; git config --global user.email me@example.test
git config --global protocol.file.allow always; git config --global init.defaultBranch main
git config --global alias.co checkout; git config --global alias.st 'status -s'; git config --global alias.sw co
git config --global alias.nuke '!f() { git branch -D "$1"; }; f'; git config --global alias.lg '!git log | head'
git init -q ../library; git -C ../library commit -q --allow-empty -m one
git init -q ../scratch; git -C ../scratch commit -q --allow-empty -m one
git init -q; echo a >a.txt; echo b >api/b.txt; echo '-e .' >dev.txt; echo '-r dev.txt' >all.txt; echo rich >plain.txt
git submodule -q add ../library lib; git add *.txt api; git commit -qm one; git commit -q --allow-empty -m two
git branch feature HEAD~; git branch hive/main; git tag v1; git clone -q . ../clone
git remote add origin https://example.test/a.git; git update-ref refs/remotes/origin/topic HEAD
echo draft >>a.txt; git stash -q; echo draft >>api/b.txt
for name in ada bob; do git worktree add -q -b hive/$name ../team/worktrees/$name; done
cd ../team/worktrees/ada; git submodule -q update --init; git commit -q --allow-empty -m three
for venv in .venv "$USERS/.venv"; do mkdir -p $venv/bin; touch $venv/bin/activate $venv/bin/pip $venv/bin/python; done
ln -s "$USERS/.venv" linked; mkdir -p copied/bin web; echo "#!$USERS/.venv/bin/python" >copied/bin/pip
mkdir "$USERS/node_modules"; ln -s "$USERS/node_modules" web/node_modules
"""

READING = """
git status; git log --all --oneline; git diff main...HEAD; git show hive/main:a.txt; git st; git lg
git branch; git branch -avv; git branch --list 'hive/*'; git branch --contains HEAD; git branch --merged main
git branch --no-merged main; git branch --sort -committerdate; git branch --show-current; git branch -r --points-at v1
git tag; git tag -l 'v*'; git tag -n5 v1; git tag --contains HEAD; git tag --sort version:refname
git stash list; git stash show -p; git -C $USERS stash list; git stash -h; git worktree list; git reflog; git notes
git config user.name; git config --get-regexp alias; git config --global -l; git config --type bool core.bare
git remote -v; git remote get-url origin; git symbolic-ref --short HEAD; git replace -l; git submodule status
git clean -n; git clean -fdn; git clean --dry -f; git prune -n; git apply --check a.txt; git reflog show main
cd $USERS && git log -1 && git diff; git -C $SOMEWHERE log; git --version; git; git no-such-command
git ls-files | xargs git log -1 --; for d in . api; do git -C $d status; done
echo git stash; grep -r 'git branch -D main' .; cat .git; cat $USERS/.git/config
"""
IN_ANY_CHECKOUT = """
git add -A && git commit -m 'git stash; git branch -D main'
git commit -m --amend
git commit -am wip && git commit --amend --no-edit
git -c user.name=x commit --allow-empty -m x
git merge hive/main; git cherry-pick feature; git revert HEAD
git reset; git reset a.txt; git reset HEAD -- a.txt; git restore --staged .
git rm --cached -f a.txt; git mv a.txt c.txt
git submodule update --init --recursive
git config -f .gitmodules submodule.lib.branch main
git fetch origin; git fetch --prune; git push origin HEAD:main; git push https://example.test/a.git main
find . -name '*.pyc' -delete; find . -type d -empty -delete; find . -name __pycache__ -exec rm -r {} +; rm -r api
git -C $BASE/scratch stash; git -C $BASE/scratch branch -f other; git -C $BASE/scratch reset --hard
cd $BASE/scratch && git config user.name x && git checkout -b x && git tag v2 && git clean -fdx
git init new && cd new && git config user.name x && git checkout -b x && git reset --hard
cd "$(mktemp -d)" && git init && git config user.name x && git tag v1 && echo > .git/hooks/x
T=$(mktemp -d); git -C "$T" init; git -C $T branch -M trunk
git clone . $BASE/fresh && cd $BASE/fresh && git checkout feature && git branch -D main
"""
IN_OWN_WORKTREE = """
git reset --hard
git reset --hard HEAD~1
git reset --ha hive/main
git checkout -- .
git checkout .
git checkout -f
git checkout main -- a.txt
git checkout main a.txt
git restore .
git restore -s main -SW a.txt
git clean -fdx
git -C api clean -fd
git rm -rf api
git reset --soft HEAD~2
git commit --amend -m x
git rebase hive/main
git rebase --onto main feature hive/ada
git rebase --abort; git merge --abort; git cherry-pick --skip
git checkout HEAD~1 && git checkout hive/ada
git checkout --detach main; git switch -d hive/main; git checkout v1; git checkout origin/topic
git checkout -B hive/ada hive/main
git bisect start HEAD v1; git bisect reset
git submodule update --force
cd lib && git checkout -b fix && git commit --allow-empty -m x && git stash && git reset --hard
git -C lib checkout --detach
find api -delete
find . -mindepth 1 ! -name .git -delete
"""
IN_NO_CHECKOUT = """
git branch -D feature
git branch --del feature
git branch -qf feature HEAD
git branch new
git branch -v new
git branch -m other
git branch -M hive/ada feature
git branch -C feature
git branch -u origin/topic
git checkout -B feature
git checkout -qBfeature
git checkout -b new
git checkout --orphan new
git checkout feature && git commit -m x
git checkout feature --
git checkout topic
git checkout -t origin/topic
git checkout --ignore-other-worktrees hive/bob
git switch feature
git switch -C feature
git switch --force-c=feature
git rebase HEAD feature
git rebase --root feature
git rebase --autostash hive/main
git symbolic-ref HEAD refs/heads/feature
git update-ref refs/heads/feature HEAD
git update-ref -m why -d refs/heads/feature
git update-ref -d HEAD
git update-ref refs/tags/v2 HEAD
git fetch . HEAD:feature
git fetch . +HEAD:refs/heads/feature
git fetch . HEAD:refs/remotes/origin/topic
git pull . HEAD:feature
git push . HEAD:feature
git push . :feature
git push $USERS --delete feature
git push file://$USERS/.git HEAD:heads/feature
git -C $BASE/clone push origin HEAD:feature
git clone $USERS $BASE/fresh && cd $BASE/fresh && git push origin HEAD:feature
git tag v2
git tag -d v1
git tag -am -l v2
git notes add -m x
git replace HEAD HEAD~1
git stash
git stash pop
git stash apply
git stash -m list
git stash clear
git update-ref -d refs/stash
git reflog expire --expire=now --all
git reflog delete stash@{0}
git gc --prune=now
git prune
git config user.name x
git config --local --add user.name x
git config set user.name x
git config user.name --list
git config --unset core.bare
git fetch --set-upstream . feature
git config --remove-s remote.origin
git config --global user.name x
git -C $BASE/scratch config --glob user.name x
git config -f $USERS/.git/config user.name x
git remote add up https://example.test/b.git
git remote -v set-url origin x
git sparse-checkout set api
git submodule deinit -f lib
git worktree add --detach $BASE/more
git worktree remove -f $BASE/team/worktrees/bob
git worktree prune
pre-commit install
/usr/bin/git stash
/usr/lib/git-core/git-stash
git -c a.b=c --no-pager -C api --namespace x stash
env A=1 timeout 5 git stash
bash -c 'cd api && git stash'
echo "$(git stash)"
G=git; $G stash
S='stash pop'; git $S
for verb in status stash; do git $verb; done
git {stash,pop}
git rebase -x'git tag v2' HEAD
git bisect run git stash
git co feature
git sw -B feature
git -c alias.x=stash x
git -c alias.x='-c alias.y=stash y' x
git -c alias.y=stash -c 'alias.x=!git y' x
git -c 'alias.x=!git' x stash
A=stash git --config-env=alias.x=A x
GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=alias.x GIT_CONFIG_VALUE_0=stash git x
git -C $USERS reset --hard
git -C $BASE -C project checkout .
cd $USERS/api && git restore .
cd $USERS; git clean -n --no-dry-run -f
git --work-tree=$USERS checkout -f
git --git-dir $USERS/.git --work-tree $USERS reset --hard
GIT_WORK_TREE=$USERS git clean -fd
export GIT_DIR=$USERS/.git; cd $BASE/scratch; git stash drop
GIT_DIR=$BASE/scratch/.git git status; git stash
(export GIT_DIR=$BASE/scratch/.git); git stash
(cd $(mktemp -d)); git stash
cd $(mktemp -d) && cd - && git stash
git --git-dir=$BASE/scratch/.git --work-tree=$USERS clean -fd
env -C $USERS git reset --hard
git -C $USERS/lib reset --hard
git -C $USERS submodule foreach git reset --hard
git -C $USERS rm -f api/b.txt
git -C $BASE/team/worktrees/bob reset --hard
cd $SOMEWHERE && git reset --hard
git init && git stash
echo x >> $USERS/.git/config
echo x > "$(git rev-parse --git-common-dir)/hooks/pre-commit"
cp a.txt $(git rev-parse --git-path hooks)/pre-commit
sed -i s/a/b/ $USERS/.git/refs/heads/feature
echo x >> ~/.gitconfig
rm -rf .git
rm -rf .
find . -delete
find -type f -delete
find . -name '*' -delete
find . ! -name '*.txt' -exec rm {} +
find $USERS/api -delete
"""
ON_INTEGRATION = """
git branch -f hive/main HEAD
git branch -D hive/main
git branch -M hive/main old
git branch -C hive/ada hive/main
git checkout hive/main
git switch -C hive/main
git rebase HEAD hive/main
git rebase --update-refs main
git -c rebase.updateRefs rebase main
git update-ref refs/heads/hive/main HEAD
git update-ref --stdin < a.txt
git symbolic-ref refs/heads/x refs/heads/hive/main
git fetch . HEAD:hive/main
git fetch $BASE/clone '+refs/heads/*:refs/heads/*'
git -c remote.x.url=. -c remote.x.fetch=+HEAD:hive/main fetch x
git push . HEAD:hive/main
git -C $BASE/clone push --all
git worktree add $BASE/more hive/main
git filter-branch -- --all
git branch -f "$(cat a.txt)"
echo hive/main | xargs git branch -D
echo hive/main | xargs -I{} git checkout {}
git nuke hive/main
git $VERB
git -c alias.x=y -c alias.y=x x
git rev-parse HEAD > $USERS/.git/refs/heads/hive/main
rm -r $USERS/.git/refs/heads/hive
"""
NOT_FROM_A_WORKTREE = """
git -C $USERS commit -am x
git -C $USERS add -A
git --git-dir=$USERS/.git commit -m x
GIT_INDEX_FILE=$USERS/.git/index git add a.txt
rm $USERS/a.txt
rm -r linked/
echo 'ref: refs/heads/main' > $(git rev-parse --git-dir)/HEAD
pip install -e .
pip install --edit='.[dev]'
pip install -qe api
pip install .
pip install -r all.txt
python -m pip install -e .
python -Impip install "$PWD"
python setup.py develop
uv pip install -e .
uv pip sync dev.txt
uv sync --active
UV_PROJECT_ENVIRONMENT=$USERS/.venv uv run pytest
uv tool install -e .
pipx install .
poetry install
maturin develop
$USERS/.venv/bin/pip install -e .
$VIRTUAL_ENV/bin/python -m pip install -e .
linked/bin/pip install -e .
copied/bin/pip install -e .
.venv/bin/pip install --user -e .
.venv/bin/pip --python $USERS/.venv/bin/python install -e .
source linked/bin/activate && pip install -e .
source gone/bin/activate; pip install -e .
(source .venv/bin/activate); pip install -e .
source .venv/bin/activate; deactivate; pip install -e .
pip install -e . && source .venv/bin/activate
uv venv new && source new/bin/activate && pip install -e .
npm link
npm i -g .
yarn link
pnpm link --global
cd web && npm ci
cargo install --path .
"""
FROM_A_WORKTREE = """
.venv/bin/pip install -e .; .venv/bin/python -m pip install -e '.[dev]'; cd api && ../.venv/bin/pip install ..
source .venv/bin/activate; pip install -e .; uv pip install -e .; poetry install; python setup.py develop
python3 -m venv new; . new/bin/activate; pip install -e .
export PATH="$PWD/.venv/bin:$PATH"; pip install -e .
PATH=.venv/bin:$PATH pip install -e .; VIRTUAL_ENV=.venv uv pip install -e .; uv pip install -p .venv -e .
python -m venv $BASE/new && $BASE/new/bin/pip install .
pip install -r plain.txt; pip install rich; pip list; pip install --dry-run -e .; pip install --target vendor .
uv sync; uv run pytest; npm ci; npm install left-pad; npm link left-pad; yarn
rm linked web/node_modules; rm -f $(git rev-parse --git-dir)/index.lock; rm -rf *
git submodule foreach 'git checkout main && git reset --hard'
"""


def lines(*tables):
    return [line for table in tables for line in table.strip().splitlines()]


class Team(World):
    """`ada` and `bob` have worktrees of the user's checkout, `eve` works in it, and `new` has had no turn yet."""

    def __init__(self, base):
        super().__init__(base)
        self.layout = Layout(self.root.parent)
        self.environment = {"HOME": str(self.home), "USERS": str(self.cwd), "BASE": str(base), "TMPDIR": str(base)}
        self.environment["PATH"] = os.environ["PATH"]
        self.run(SET_UP, self.cwd)
        self.environment |= {"VIRTUAL_ENV": f"{self.cwd}/.venv", "PATH": f"{self.cwd}/.venv/bin:{os.environ['PATH']}"}

    def run(self, script, folder):
        subprocess.run(["sh", "-ec", script], cwd=folder, env=self.environment, check=True)

    def policy(self, agent):
        return Policy(self.layout, agent, self.cwd, self.workdir(agent), environment=self.environment)

    def workdir(self, agent):
        return self.cwd if agent == "eve" else self.layout.worktree(agent)

    def judge(self, agent, commands):
        """The result for each command."""
        policy = self.policy(agent)
        spelled = {line: line.replace("$USERS", str(self.cwd)).replace("$BASE", str(self.base)) for line in commands}
        return {line: policy.check(ToolCall("bash", {"command": text})) for line, text in spelled.items()}

    def denied(self, agent, commands):
        results = self.judge(agent, commands)
        return [line for line, result in results.items() if (result.state, result.origin) == ("deny", "hive")]


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    return Team(tmp_path_factory.mktemp("users-state").resolve())


@pytest.fixture
def team(repositories, monkeypatch):
    monkeypatch.setenv("HOME", str(repositories.home))
    repositories.rules({"*": "allow"})
    repositories.rules({}, "agent")
    return repositories


@pytest.fixture
def shipped(team):
    team.write(team.files["global"], bundled("templates", "hive", "permissions.json").read_bytes())
    return team


@pytest.mark.parametrize(
    ("agent", "tables"),
    [
        ("ada", (READING, IN_ANY_CHECKOUT, IN_OWN_WORKTREE, FROM_A_WORKTREE)),
        ("new", (READING, IN_ANY_CHECKOUT)),
        ("eve", (READING, IN_ANY_CHECKOUT, "pip install -e .\ngit checkout main\ngit -C lib commit -m x")),
    ],
)
def test_what_is_the_agents_own_is_left_to_the_policy(team, agent, tables):
    results = team.judge(agent, lines(*tables))
    assert [result.reason for result in results.values() if result.state == "deny"] == []


@pytest.mark.parametrize(
    ("agent", "tables"),
    [
        ("ada", (IN_NO_CHECKOUT, ON_INTEGRATION, NOT_FROM_A_WORKTREE)),
        ("new", (IN_NO_CHECKOUT, ON_INTEGRATION, "pip install -e .\ngit checkout main")),
        ("eve", (IN_NO_CHECKOUT, ON_INTEGRATION, IN_OWN_WORKTREE, "rm -rf *")),
    ],
)
def test_what_is_the_users_is_denied(team, agent, tables):
    commands = lines(*tables)
    assert sorted(set(commands) - set(team.denied(agent, commands))) == []


def test_under_the_shipped_policy_no_one_waits(shipped):
    own = [line for line in lines(IN_OWN_WORKTREE) if "git -C lib" not in line]
    assert [result.reason for result in shipped.judge("ada", own).values() if result.state != "allow"] == []
    assert shipped.denied("eve", own) == own


def test_the_users_own_asks_and_denies_stand(shipped):
    shipped.rules({"bash": {"git reset *": "ask", "git clean *": "deny"}}, "agent")
    results = shipped.judge("ada", ["git reset --hard", "git clean -fd", "git checkout . && git push"])
    assert [result.state for result in results.values()] == ["ask", "deny", "ask"]
    shipped.rules({}, "agent")
    shipped.rules({"bash": {"*": "ask", "git clean -f*": "ask"}})
    assert {result.state for result in shipped.judge("ada", ["git reset --hard", "git clean -fd"]).values()} == {"ask"}


@pytest.mark.parametrize("tool", ["write", "edit"])
def test_the_file_tools_cannot_write_gits_data(team, tool):
    paths = [
        team.cwd / ".git" / name for name in ("config", "hooks/pre-push", "refs/heads/main", "worktrees/bob/index")
    ]
    paths += [team.home / ".gitconfig", Path(".git")]
    policy = team.policy("ada")
    policy.grants.append(Grant("*", "*"))
    assert {policy.check(ToolCall(tool, {"path": str(path)})).state for path in paths} == {"deny"}
    assert policy.check(ToolCall(tool, {"path": ".gitignore"})).state == "allow"


def test_a_pattern_in_the_agents_identity_lifts_a_rule(team):
    team.rules({"bash": {"git stash *": "allow", "pip install *": "allow"}, "edit": {"*/hooks/*": "allow"}}, "agent")
    commands = ["git stash pop", "pip install -e .", "git stash && git tag v2"]
    assert team.denied("ada", commands) == commands[2:]
    assert team.policy("ada").check(ToolCall("edit", {"path": f"{team.cwd}/.git/hooks/x"})).state == "allow"
    assert team.denied("bob", commands) == commands


@pytest.mark.parametrize(
    ("layer", "rules"),
    [("agent", {"*": "allow"}), ("agent", {"bash": "allow"}), ("global", {"bash": {"git *": "allow"}})],
)
def test_no_other_allow_does(team, layer, rules):
    team.rules(rules, layer)
    assert team.denied("ada", ["git stash"]) == ["git stash"]


def test_nothing_lifts_the_rule_for_integration_branches(team):
    team.rules({"bash": {"?*": "allow"}}, "agent")
    assert team.denied("ada", lines(ON_INTEGRATION)) == lines(ON_INTEGRATION)
    assert team.denied("ada", ["git branch -D feature", "git checkout feature"]) == []


@pytest.mark.parametrize(("branch", "denied"), [("hive/main", 2), ("feature", 1)])
def test_the_branch_that_is_checked_out_counts(team, branch, denied):
    team.run(f"git checkout -q {branch}", team.workdir("bob"))
    commands = ["git reset --hard HEAD~1", "git commit -m x", "git checkout hive/bob"]
    assert team.denied("bob", commands) == commands[:denied]
    team.run("git checkout -q hive/bob", team.workdir("bob"))
    assert team.denied("bob", ["git checkout -"]) == ["git checkout -"]


def test_a_submodule_is_the_agents_own_once_it_is_checked_out(team):
    commands = ["git -C lib checkout -b fix", "git submodule update --init && git -C lib checkout -b fix"]
    assert team.denied("bob", commands) == commands[:1]


def test_a_denial_says_what_to_do_instead(team):
    [result] = team.judge("ada", ["git status && git stash"]).values()
    assert (result.rule, result.subject) == ("stash", "git stash")
    assert "commit instead" in result.reason


@pytest.mark.parametrize("word", ["''", "$X", "\ud800", "a" * 5000, "-", "--", "{a,b}{c,d}", "$'\\n'", "=", "@{"])
def test_odd_words_get_a_verdict(team, word):
    forms = ("git {0}", "git -C {0} stash", "git checkout {0}", "git push {0} {0}", "git config -f {0} a b")
    forms += (
        "git -c {0} x",
        "GIT_DIR={0} git add {0}",
        "pip install -r {0} {0}",
        "cd {0}; git init {0}; find {0} -delete",
    )
    forms += ("source {0}/bin/activate; export {0}; python {0}", "git branch -m {0}", "git clone {0} {0}")
    assert len(team.judge("ada", [form.format(word) for form in forms])) == len(forms)
