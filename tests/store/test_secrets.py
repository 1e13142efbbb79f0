"""No secret reaches git, and nothing that is no secret is held back."""

import json
import subprocess

import pytest

from hive_harness.base.secrets import Masker, is_secret
from tests.goals.backlog import Backlog
from tests.team import Team

VALUE, KEY = 'c0rrect"horse-é-battery', "ghp_" + "a1B2" * 9
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEAx1\nc2VjcmV0c2VjcmV0c2VjcmV0"


@pytest.fixture
def team(tmp_path):
    with Team(tmp_path) as team:
        team.add("ada", provider="external", env={"DB": "${DEPLOY_VALUE}", "H": "${HOME}", "M": "${TEST_WORD}"})
        team.run("board", "add", "Start", env={"DEPLOY_VALUE": VALUE, "TEST_WORD": "staging"})
        yield team


def all_of_git(team):
    """Every object, whether or not a commit leads to it."""
    team.committed()
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, cwd=team.root, capture_output=True, check=True).stdout.decode(errors="replace")


def is_clean(team):
    text = all_of_git(team)
    team.run("verify")
    return not any(part in text for part in ("c0rrect", "battery", "a1B2a1B2"))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use {KEY}.", "use [masked]."),
        (f"TOKEN_{KEY}", "TOKEN_[masked]"),
        ("sk-ant-api03-ab_cd-ef_gh-ij_kl sk-" + "Ab" * 10, "[masked] [masked]"),
        (r"a\nAKIAIOSFODNN7EXAMPLE", r"a\n[masked]"),
        ("Bearer 0f8fad5b-d9cb-469f-a165-70867728950e", "Bearer [masked]"),
        (f"{PEM}\n-----END RSA PRIVATE KEY-----\nThanks", "[masked]\nThanks"),
        (f"{PEM}\n\nThat is all I have.", "[masked]\n\nThat is all I have."),
        (f"x{VALUE}{VALUE}x " + json.dumps(VALUE), 'x[masked][masked]x "[masked]"'),
        ("npm_config_registry_url, hf_hub_download_timeout, sk-learn-compatible-estimators", None),
        ("task-Ab12Cd34Ef56Gh78Ij90, Bearer YOUR_ACCESS_TOKEN_HERE, 5026e86a9194790b6369c8d0", None),
        ("It starts with -----BEGIN RSA PRIVATE KEY----- and is not to be shared.", None),
    ],
)
def test_what_is_masked(text, masked):
    assert Masker([VALUE])(text) == (masked or text)
    assert Masker([VALUE]).values({"body": [text]}) == {"body": [masked or text]}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("DB_PASSWORD", "hunter2", True),
        ("X", "hunter2hunter2", True),
        ("AWS_SECRET_ACCESS_KEY", "/K7MDENG/bPxRfiCYwJalrXUtnFEMI", True),
        ("DATABASE_URL", "postgres://app:pw@db/app", True),
        ("PASSPHRASE", "correct horse battery", True),
        ("HOME", "/usr/local/someone", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/keys/app.json", False),
        ("API_KEY", "unused", False),
        ("X", "development", False),
        ("X", "http://localhost:8080/v1", False),
        ("AWS_REGION", "eu-central-1", False),
        ("GIT_AUTHOR_NAME", "Ada-Lovelace", False),
        ("LANG", "en_US.UTF-8", False),
    ],
)
def test_which_values_are_secrets(name, value, expected):
    assert is_secret(value, name) is expected


def test_mail_is_masked_in_git_and_read_as_it_was_sent_while_its_original_exists(team, hive):
    body = f"{'x' * 60} {VALUE} is cut by the subject's end\n{KEY} on staging"
    team.run("send", "ada", body)  # This process does not have the variable.
    (team.root / "agents/ada/outbox/a.json").write_text(
        json.dumps({"to": "human", "body": "b", "subject": KEY, "k": KEY})
    )
    [message], [answer] = team.json("inbox", "ada"), team.json("inbox")
    assert (message["body"], answer["subject"], answer["k"]) == (body, KEY, KEY)
    assert is_clean(team)
    assert "[masked] on staging" in all_of_git(team)
    first, second = team.alerts("secret")
    assert (message["id"] in first.text, answer["id"] in second.text, KEY in first.text) == (True, True, False)
    subprocess.run(first.fix.partition(": ")[2], shell=True, check=True)
    assert (hive.inbox("ada")[0].body.count("[masked]"), team.alerts("secret")) == (2, [second])


def test_a_senders_own_keys_are_masked_whatever_their_names_and_types(team):
    team.add("bob", provider="external", env={"PIN_KEY": "${PIN}"})
    team.run("board", "add", "Next", env={"PIN": "834729105837261"})
    own = {"key": KEY, "data": {"id": VALUE, "files": [KEY], "pin": 834729105837261, "size": 3}}
    (team.root / "agents/ada/outbox/a.json").write_text(json.dumps({"to": "human", "body": "b", **own}))
    [message] = team.json("inbox")
    assert {key: message[key] for key in own} == own
    stored = json.loads(team.git("show", f"HEAD:human/inbox/{message['id']}.json"))
    assert stored["data"] == {"id": "[masked]", "files": ["[masked]"], "pin": "[masked]", "size": 3}
    assert is_clean(team)


def test_a_refusal_has_no_part_of_a_secret(team):
    drafts = {"a": {"act": "x" * 30 + VALUE}, "b": {"to": "x" * 70 + VALUE}, "c": {"act": KEY}, KEY: {"to": "nobody"}}
    for name, keys in drafts.items():
        (team.root / f"agents/ada/outbox/{name}.json").write_text(json.dumps({"to": "human", "body": "b", **keys}))
    assert [one["act"] for one in team.json("inbox", "ada")] == ["refuse"] * 4
    assert is_clean(team)
    assert "a1b2a1b2" not in all_of_git(team)


def test_a_subject_is_masked_before_it_is_cut(team, hive):
    for width in range(40, 110, 10):
        hive.steer("ada", f"{'x' * width} {VALUE}")
    team.script("bob", "print('ok')")
    hive.send("bob", "Note", subject=f"{'x' * 190} {VALUE}", act="inform")
    hive.turns.begin("bob", hive.inbox("bob"), "")
    team.run("board", "add", "End")
    assert "c0rrect" not in all_of_git(team)


def test_a_denial_is_committed_with_its_reason_masked(team, hive):
    approval = hive.approvals.ask("ada", "Bash: ls", {"tool": "Bash", "input": {"command": "ls"}})
    team.run("deny", approval, "--reason", f"Use {VALUE}")
    [file] = team.git("ls-files", "approvals/.decided").split()
    assert json.loads((team.root / file).read_text())["reason"] == "Use [masked]"
    assert is_clean(team)


def test_a_state_key_cannot_be_named_by_a_secret(team):
    assert "holds a secret" in team.run("state", "set", f"app:{KEY}", "1", status=1).stderr
    (team.root / "state.json").write_text(json.dumps({f"app:{KEY}": 1}))
    team.run("state", "unset", f"app:{KEY}")
    assert is_clean(team)


def test_imported_mail_and_tasks_are_committed_masked(team, tmp_path):
    text, old = f"{'x' * 190} {VALUE} {KEY}", tmp_path / "old/hive"
    (old / "agents/boss/inbox").mkdir(parents=True)
    (old / "registry.json").write_text(json.dumps({"agents": {"boss": {"cwd": str(tmp_path)}}}))
    (old / "tasks.json").write_text(json.dumps({"tasks": [{"id": "T1", "title": text}]}))
    (old / "agents/boss/inbox/m.json").write_text(json.dumps({"id": "m", "from": "human", "to": "boss", "body": text}))
    team.run("import", old)
    [message] = team.json("inbox", "boss")
    assert message["body"] == text
    assert is_clean(team)
    assert {"tasks/t1.md", f"agents/boss/inbox/{message['id']}.json"} <= set(team.git("ls-files").split())


def test_a_turn_gets_the_original_and_its_answer_reaches_the_asker_but_not_git(team, hive):
    team.add("bob", "cat > got; echo $DB", env={"DB": "${OTHER_TOKEN}"})
    team.up(env={"OTHER_TOKEN": "battery-staple-7"})
    assert team.run("send", "bob", f"{KEY} {VALUE}", "--wait").stdout.strip().endswith("battery-staple-7")
    assert json.loads((team.cwd / "got").read_text())["body"] == f"{KEY} {VALUE}"
    hive.down()
    assert is_clean(team)
    assert {"[masked] [masked]" in record for record in team.records("bob")} == {True}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (["memory", "add", "--agent", "ada"], "agents/ada/memory.md"),
        (["board", "add"], "board.md"),
        (["task", "add"], "tasks/t2.md"),
        (["task", "add", "Deploy", "--body"], "tasks/t2.md"),
        (["task", "note", "t1"], "tasks/t1.md"),
        (["task", "edit", "t1", "--title"], "tasks/t1.md"),
    ],
)
def test_notes_and_tasks_are_masked_before_they_are_stored(team, command, file):
    team.run("task", "add", "First")
    team.run(*command, f"{'x' * 70} {VALUE} and {KEY}")
    assert "[masked] and [masked]" in team.git("show", f"main:{file}")
    assert is_clean(team)
    assert [file in alert.text for alert in team.alerts("secret")] == [True]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("file", ["board.md", "agents/ada/memory.md", "tasks/new.md", "human/outbox/broken.json"])
def test_a_hand_edited_file_with_a_secret_stays_uncommitted_and_whole(team, file, encoding):
    (team.root / file).write_text(text := f"Deploy with {VALUE}\n\n{KEY}\n", encoding)
    [alert] = team.eventually(lambda: team.run("status") and team.alerts("secret"))
    assert (alert.text.startswith(f"{alert.file}:1, 3 holds a secret"), KEY in alert.text) == (True, False)
    assert is_clean(team)
    with open(alert.file, encoding=encoding) as found:
        assert found.read() == text
    with open(alert.file, "w") as found:
        found.write("Deploy with care\n")
    team.run("status")
    assert team.alerts("secret") == []
    assert "Deploy with care" in team.git("show", f"main:{alert.file.removeprefix(f'{team.root}/')}")


def test_what_the_user_has_committed_holds_up_no_later_change(team):
    (team.root / "board.md").write_text(f"An example: {KEY}\n")
    team.run("status")
    for arguments in (["update-index", "--add", "--no-assume-unchanged"], ["add", "-f"], ["commit", "-m", "Example"]):
        team.git(*arguments, "board.md")
    team.run("board", "add", "More")
    assert (team.git("show", "main:board.md").endswith("More\n"), team.alerts("secret")) == (True, [])


def test_a_goal_saved_with_a_secret_runs_and_neither_repository_gets_it(team, hive):
    backlog = Backlog(team)
    backlog.save("mine", f"---\ncwd: {team.cwd}\nteam: one\n---\nUse {KEY}\n$ echo b > b.txt\n")
    team.up()
    backlog.reaches("mine", "ready")
    hive.goal_accept("mine", squash=True)
    hive.down()
    assert (KEY in backlog.mail_to("mine-solo")[0]["body"], KEY in backlog.file("mine")) == (True, True)
    assert (is_clean(team), "a1b2" in backlog.git("log", "--all", "--format=%B%D").lower()) == (True, False)
    assert "its `check` holds a secret" in team.run("goal", "add", "b", "--check", f"T={KEY} true", status=1).stderr
