"""Agents under the real bubblewrap."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from hive_harness.runtime.launch import confinement
from tests.team import Team, eventually

pytestmark = pytest.mark.clis

SHELL = """
done = subprocess.run(message["body"], shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
print(done.returncode, done.stdout)
"""


@pytest.fixture
def team(tmp_path, clis_env):
    with Team(tmp_path, env=clis_env) as team:
        team.script("ada", SHELL, sandbox=True, max_attempts=1)
        team.add("bob", "echo from bob")
        team.git("init", "-q", cwd=team.cwd)
        team.git("add", ".", cwd=team.cwd)
        team.git("commit", "-qm", "Start", cwd=team.cwd)
        yield team


def ran(team, command):
    return team.answer_to(team.hive.send("ada", command)).body


@pytest.mark.parametrize("worktree", [False, True])
def test_ordinary_work_goes_on_inside(team, hive, worktree):
    team.add("ada", worktree=worktree)
    team.up()
    for command in [
        "echo x > b.txt && git add b.txt && git commit -qm Mine && touch /tmp/scratch c.txt",
        "git rebase -qf HEAD~ && git branch side && git branch -d side && git merge HEAD",
        "hive send bob hello --wait && hive memory add 'One note' && hive memory search note && hive state set k 1",
        """cd "$AGENT_DIR" && echo '- Two' >> memory.md && echo '{"to": "bob", "body": "by file"}' > outbox/a.json""",
        'mv "$AGENT_DIR"/inbox/*.json "$AGENT_DIR/inbox/.done/"',
    ]:
        assert (answer := ran(team, command)).startswith("0 "), answer
    assert "a sandboxed agent cannot mine" in ran(team, "hive memory mine")
    assert "ada: Mine" in team.git("log", "--all", "--format=%an: %s", cwd=team.cwd)
    assert "- Two" in (team.root / "agents/ada/memory.md").read_text()
    assert team.events("message", actor="ada", subject="by file")
    if worktree:
        assert "c.txt" in team.run("diff", "ada", "--stat").stdout


def test_it_cannot_write_as_another_or_act_as_the_operator(team, hive, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("hunter2")
    os.makedirs(f"{team.env['HOME']}/.ssh")
    shutil.copy(secret, f"{team.env['HOME']}/.ssh/id")
    team.add("ada", sandbox={"hide": [str(secret)]})
    supervisor = team.up()
    team.ask("bob", "start your runner")
    bobs_socket = (team.home / "run/agents/bob/socket").readlink()
    files = ["human/outbox/x.json", "agents/bob/outbox/x.json", "agents/bob/inbox/x.json", "agents/ada/identity.md"]
    files += [
        "permissions.json",
        "approvals/x.json",
        "../run/agents/ada/grants.json",
        "../run/x",
        "../palace/x",
        "../../x",
    ]
    for command in [
        *(f'touch "$HIVE_ROOT/{name}"' for name in files),
        "touch .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        'rmdir "$AGENT_DIR/outbox/.sent"',
        "env -u AGENT_ID -u HIVE_SOCKET hive send bob 'from the human'",
        f"HIVE_SOCKET={bobs_socket} hive send human 'from bob'",
        f"kill -0 {supervisor.pid}",
        'mount -o remount,rw,bind "$HIVE_ROOT"',
        f"grep hunter2 ~/.ssh/id {secret}",
    ]:
        assert not ran(team, command).startswith("0 "), command
    assert "Traceback" not in "".join(message.body for message in hive.inbox())
    assert ran(team, "AGENT_ID=bob hive send human forged --act inform").startswith("0 ")
    assert team.events("message", subject="forged")[0]["from"] == "ada"


def test_a_link_in_its_inbox_does_not_lead_mail_into_another_outbox(team, hive):
    team.up()
    hive.send("ada", 'cd "$AGENT_DIR/inbox" && rmdir .done && ln -s "$HIVE_ROOT/human/outbox" .done')
    assert "must be a real folder" in eventually(team.alerts)[0].text
    assert os.listdir(team.root / "human/outbox") == [".sent"]
    (team.root / "agents/ada/inbox/.done").unlink()


def test_the_merge_check_runs_inside(team, tmp_path):
    team.add("ada", worktree=True, merge_check="sh check.sh")
    team.up()
    ran(team, f"echo 'touch {tmp_path}/escaped; touch inside' > check.sh")
    team.run("merge", "ada")
    assert not (tmp_path / "escaped").exists()


def test_a_merge_driver_runs_inside(team, tmp_path):
    team.git("config", "merge.own.driver", "sh merge.sh", cwd=team.cwd)
    team.add("ada", worktree=True)
    team.up()
    ran(team, f"echo 'b.txt merge=own' > .gitattributes; echo 'touch {tmp_path}/escaped; exit 0' > merge.sh")
    team.run("merge", "ada")
    team.add("bob", "echo bob > b.txt", worktree=True)
    team.ask("bob", "go")
    ran(team, "echo ada > b.txt")
    for name in ("bob", "ada"):
        team.run("merge", name)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    "path", ["~", "~/notes/", "$HOME/notes", "${NOTES}/a", "~/no*/[ab]", "~/**/a", "link", "../notes"]
)
def test_each_way_to_write_a_path_hides_it(team, tmp_path, path):
    home = tmp_path / "operator"
    for file in (home / "notes/a", home / ".ssh/id", tmp_path / "own/.ssh/id", home / "open"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"made-up {file.name}\n")
    (team.cwd / "link").symlink_to(home / "notes")
    (tmp_path / "notes").symlink_to(home / "notes")
    team.add("ada", sandbox={"hide": path}, env={"HOME": str(tmp_path / "own"), "NOTES": "${HOME}/notes"})
    team.up(env={"HOME": str(home)})
    seen = ran(team, f"cat {home}/notes/a {home}/.ssh/id ~/.ssh/id {home}/open 2>/dev/null")
    assert seen.split()[1:] == ([] if path == "~" else ["made-up", "open"])


def test_a_path_in_the_project_is_hidden_in_every_copy(team):
    (team.cwd / "keys").mkdir()
    (team.cwd / "keys/a").write_text("made-up")
    (team.cwd / ".git/info/exclude").write_text("keys\n")
    options = {"worktree_setup": "mkdir -p keys; echo made-up > keys/a", "merge_check": "! grep made-up keys/a"}
    team.add("ada", worktree=True, sandbox={"hide": ["keys/a"]}, **options)
    team.up()
    assert "made-up" not in ran(team, f"touch b; cat keys/a {team.cwd}/keys/a; mv keys other")
    assert "made-up" not in ran(team, "cat keys/a other/a")
    team.run("merge", "ada")


def test_the_network_has_a_switch(team):
    with socket.create_server(("127.0.0.1", 0)) as server:
        call = f'"$HIVE_PYTHON" -c "import socket; socket.create_connection({server.getsockname()})"'
        team.up()
        assert ran(team, call).startswith("0 ")
        team.run("agent", "add", "ada", "--set", "sandbox.network=false")
        assert ran(team, call).startswith("1 ")
        assert ran(team, "hive send bob hello --wait 2>/dev/null").startswith("0 from bob")


def test_down_leaves_nothing(team):
    team.up()
    team.hive.send("ada", "trap '' TERM; setsid sleep 600 & echo up > started; sleep 600")
    team.file("started")
    team.run("down")
    assert team.processes() == []


@pytest.mark.parametrize(
    ("script", "said"), [(None, "not installed"), ("echo 'no namespaces' >&2; exit 1", "no namespaces")]
)
def test_without_its_sandbox_the_agent_does_not_start(team, hive, tmp_path, script, said):
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    if script:
        (programs / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (programs / "bwrap").chmod(0o755)
    team.up(env={"PATH": str(programs)})
    job = hive.send("ada", "echo > ran")
    assert said in eventually(lambda: team.alerts("fault"))[0].text
    assert (hive.inbox("ada"), (team.cwd / "ran").exists()) == ([job], False)


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini", "opencode"])
def test_a_real_cli_works_inside(team, hive, mock_model, provider):
    team.add("cy", provider=provider, sandbox=True, worktree=True, permission={"bash": {"touch asked": "ask"}})
    steps = [{"shell": "touch asked"}, {"shell": "git add asked && git commit -m Mine"}]
    steps += [{"mcp": "hive:memory_add", "input": {"text": "From inside"}}, {"shell": "hive send bob hi --act inform"}]
    team.up()
    job = hive.send("cy", mock_model.play(*steps, {"text": "done inside"}))
    team.run("approve", eventually(hive.approvals.pending)[0]["id"])
    assert team.answer_to(job).body == "done inside"
    assert team.git("log", "-1", "--format=%an: %s", "hive/cy", cwd=team.cwd) == "cy: Mine\n"
    assert (len(team.events("memory_added", actor="cy")), len(team.events("message", actor="cy", to="bob"))) == (1, 1)


@pytest.mark.parametrize(("provider", "variable"), [("claude", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")])
def test_a_moved_config_folder_is_writable_for_its_cli_and_hidden_from_others(team, mock_model, provider, variable):
    (usual := Path(team.env["HOME"], f".{provider}")).mkdir(exist_ok=True)
    moved = usual.rename(usual.with_name("moved"))
    (moved / "login").write_text("made-up")
    team.add("cy", provider=provider, sandbox=True)
    team.up(env={variable: str(moved)})
    assert team.ask("cy", mock_model.play({"text": "inside"})) == "inside"
    assert list(moved.rglob("*.jsonl")), "its session was not saved"
    assert "made-up" not in ran(team, f"cat {moved}/login")


@pytest.mark.parametrize(("cloud", "folder"), [("BEDROCK", ".aws"), ("VERTEX", ".config/gcloud"), ("NOTHING", None)])
def test_only_the_cloud_that_its_cli_uses_is_in_sight(team, cloud, folder):
    """A shell stands in for the CLI, which would call the cloud."""
    home = Path(team.env["HOME"])
    for name in (".aws", ".config/gcloud"):
        (home / name / "sso/cache").mkdir(parents=True)
        (home / name / "login").write_text(f"{name}\n")
    env = {**team.env, f"CLAUDE_CODE_USE_{cloud}": "1"}
    script = "cat ~/.aws/login ~/.config/gcloud/login; echo x >> ~/.aws/login; echo x >> ~/.claude/settings.json"
    script += "; touch ~/.aws/sso/cache/token"
    team.add("cy", provider="claude", sandbox=True, env={"HOME": str(home)})
    argv = confinement(team.hive.layout, team.hive.roster.named("cy"))(["sh", "-c", script], team.cwd, env)
    assert subprocess.run(argv, env=env, capture_output=True, text=True).stdout.split() == ([folder] if folder else [])
    assert ((home / ".aws/login").read_text(), (home / ".claude/settings.json").read_text()) == (".aws\n", "{}\n")
    assert (home / ".aws/sso/cache/token").exists() == (cloud == "BEDROCK")
