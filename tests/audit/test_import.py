import json
import shutil

import pytest

from hive_harness import Hive

MEMORY = b"\xef\xbb\xbf# Notes\r\n- caf\xe9, with no newline at the end"
LOG = b'{"ts":1700000000000,"kind":"spawn","agentId":"boss"}\nhalf a li\n{"ts":1700000000001,"kind":"novel"}\n'


def letter(key, sender, to, act, **more):
    made = {"created_at": f"2024-05-01T10:00:0{key[-1]}.000Z", "conversation": f"c-{key}", "hops": 3}
    return {"id": key, "from": sender, "to": to, "act": act, "subject": f"About {key}", "body": "Text", **made, **more}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def snapshot(folder):
    return {path: (path.is_file() and path.read_bytes(), path.lstat().st_mtime_ns) for path in folder.rglob("*")}


@pytest.fixture
def old(tmp_path):
    agents = {
        "boss": {"name": "The {lead}", "cwd": "~", "role": "orchestrator"},
        "Dev.One": {"name": "Dev", "cwd": str(tmp_path), "provider": "qwen"},
        "dev-one": {"provider": "qwen", "archived": True},
        "-human": {"provider": "custom"},
    }
    broadcast = letter("m3", "boss", "broadcast", "inform")
    tasks = [
        {"id": "T1", "title": "Build", "status": "done", "assignee": "Dev.One", "priority": 5, "result": "Built"},
        {"id": "T2", "title": "Check", "status": "todo", "assignee": "Dev.One", "dependsOn": ["T1", "T9"]},
        {"title": "Odd", "status": "someday", "assignee": "ghost", "priority": 1},
        "no task",
    ]
    files = {
        "registry.json": {"godId": "boss", "agents": agents},
        "../roster.json": {"agents": [{"id": "boss", "command": "claude --skip-checks --model large"}]},
        "tasks.json": {"tasks": tasks},
        "board.md": b"# Old board\n",
        "log.jsonl": LOG,
        "hooks.sock": b"",
        "agents/boss/identity.md": b"# Lead\n- Role: {unset}",
        "agents/boss/memory.md": MEMORY,
        "agents/boss/settings.json": {"token": "private"},
        "agents/boss/inbox/.done/m2.json": letter("m2", "Dev.One", "god", "done", in_reply_to="m1", body={"ok": 1}),
        "agents/boss/inbox/m5.json": letter("m5", "Dev.One", "human", "query"),
        "agents/boss/inbox/m6.json": letter("m6", "system", "boss", "nudge", created_at="9999-01-01", body="\ud800"),
        "agents/boss/inbox/torn.json": b'{"body": "ha',
        "agents/boss/outbox/late.json": {"to": "Dev.One", "body": "Never routed"},
        "agents/boss/outbox/.sent/bad-1%..json": b"{",
        "agents/Dev.One/inbox/.done/m1.json": letter("m1", "boss", "Dev.One", "request"),
        "agents/Dev.One/inbox/.done/m3.json": broadcast,
        "agents/Dev.One/inbox/m4.json": letter("m4", "human", "Dev.One", "request"),
        "agents/dev-one/inbox/m3.json": broadcast,
    }
    write(tmp_path / "old/hive", files)
    (tmp_path / "secret").write_text("private")
    (tmp_path / "old/hive/agents/Dev.One/memory.md").symlink_to(tmp_path / "secret")
    return tmp_path / "old"


def test_all_comes_over_and_the_rest_is_listed(team, hive, old):
    before = snapshot(old)
    report = team.json("import", old)
    assert snapshot(old) == before
    assert report["imported"] == {"agents": 4, "unread": 4, "handled": 3, "tasks": 3, "board": 1, "files": 6}
    renamed = {one["from"]: one["to"] for one in report["renamed"]}
    assert (renamed["Dev.One"], renamed["-human"], renamed["T1"]) == ("dev-one-2", "human-2", "t1")
    left = " ".join(one["what"] for one in report["not_carried"])
    parts = ["torn.json", "late.json", "settings.json", "hooks.sock", "qwen", "command of boss", "Dev.One/memory.md"]
    assert [part for part in [*parts, "dependency of", "status of", "owner of"] if part not in left] == []
    assert (team.root / "agents/boss/memory.md").read_bytes() == MEMORY
    assert (team.root / report["kept_in"] / "log/000001.jsonl").read_bytes() == LOG
    assert (team.root / "board.md").read_text() == "# Old board\n"
    assert team.git("log", "--oneline", "-Sprivate") == ""
    boss = hive.roster.named("boss")
    assert (boss.provider, boss.model, boss.command, boss.paused) == ("claude", "large", None, True)
    assert "{unset}" in team.run("prompt", "boss").stdout
    assert team.git("status", "--porcelain") == ""
    assert team.json("verify")["notes"] == []


def test_mail_and_tasks_work_as_any_other(team, hive, old):
    ids = {one["from"]: one["to"] for one in team.json("import", old)["renamed"]}
    assert [(mail.sender, mail.body) for mail in hive.thread(ids["m1"])] == [
        ("boss", "Text"),
        ("dev-one-2", '{"ok": 1}'),
    ]
    assert [mail.extra["original"].get("from") for mail in hive.inbox("boss")] == ["Dev.One", "system"]
    assert [alert.text for alert in team.alerts("question")] == ["dev-one-2 asks you: About m5"]
    tasks = {task["id"]: (task["status"], task["owner"], task["priority"], task["after"]) for task in hive.tasks.all()}
    assert (tasks["t1"], tasks["t2"]) == (("done", "dev-one-2", "high", []), ("open", "dev-one-2", "normal", ["t1"]))
    assert hive.send("boss", "New").id < "3000"
    team.add("dev-one-2", "cat > /dev/null; echo Done", provider="command", paused=None)
    team.up()
    assert team.answer_to(hive.inboxes.archived(hive.ledger.entry(ids["m4"]))).body.strip() == "Done"
    assert [event["job"] for event in team.events("turn_started")] == [ids["m4"]]
    team.run("verify")


def test_a_second_run_adds_only_what_is_new_even_from_another_place(team, hive, old, tmp_path):
    team.run("import", old)
    hive.ack("boss", hive.inbox("boss")[0].id)
    seq, moved = hive.journal.seq, shutil.move(old, tmp_path / "moved")
    assert "Nothing is new" in team.run("import", moved / "hive").stdout
    assert hive.journal.seq == seq
    write(moved / "hive", {"agents/boss/inbox/m7.json": letter("m7", "human", "boss", "inform")})
    write(moved / "hive", {"agents/boss/memory.md": b"Changed"})
    report = team.json("import", moved)
    assert report["imported"] == {"agents": 0, "unread": 1, "handled": 0, "tasks": 0, "board": 0, "files": 1}
    assert (team.root / "agents/boss/memory.md").read_bytes() == MEMORY
    team.run("verify")


def test_a_running_hive_keeps_what_it_has_and_starts_nobody(team, hive, old):
    team.add("boss", role="Ours")
    team.run("task", "add", "Ours")
    team.run("board", "add", "Ours")
    team.up()
    renamed = {one["from"]: one["to"] for one in team.json("import", old)["renamed"]}
    assert (renamed["boss"], renamed["T1"], hive.roster.named("boss").role) == ("boss-2", "t1-2", "Ours")
    assert hive.board.read().endswith("Ours\n\n# Old board\n")
    team.committed()
    team.run("down")
    assert team.events("turn_started") == team.events("agent_failed") == []
    team.run("verify")


def test_it_makes_a_hive_if_there_is_none(team, old, tmp_path):
    (old / "hive/tasks.json").write_text("{ broken")
    assert "tasks.json: line 1" in team.run("--home", tmp_path / "new", "import", old).stdout
    assert len(Hive(tmp_path / "new").agents()) == 4


def test_bad_input_changes_nothing(team, old, tmp_path):
    write(tmp_path, {"torn/registry.json": b"{", "list/registry.json": []})
    before = snapshot(old)
    for home, path, cause in [
        ("new", tmp_path / "nothing", "is not a folder"),
        ("new", team.cwd, "not a Munder Difflin hive"),
        ("new", team.home, "of this harness already"),
        ("new", tmp_path / "torn", "registry.json:1: not valid JSON"),
        ("new", tmp_path / "list", "it must hold"),
        ("old", old, "overlaps"),
        ("old/hive/inner", old, "overlaps"),
    ]:
        (line,) = team.run("--home", tmp_path / home, "import", path, status=1).stderr.splitlines()
        assert cause in line
    assert (snapshot(old), (tmp_path / "new").exists()) == (before, False)
