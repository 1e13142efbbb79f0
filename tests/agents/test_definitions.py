import json

import pytest

from hive_harness import HiveError


def write(team, agent_id, text):
    path = team.root / "agents" / agent_id / "identity.md"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def registry(team):
    return json.loads((team.root / "registry.json").read_text())["agents"]


@pytest.mark.parametrize("agent_id", ["", "Ada", "-a", "a/b", "../x", "a" * 65, "human", "main", "nul", "com1", "a\n"])
def test_bad_ids_are_refused(team, agent_id):
    with pytest.raises(HiveError):
        team.add(agent_id)
    assert not list((team.root / "agents").iterdir())


def test_ensure_agent_keeps_comments_unknown_keys_body_and_memory(team, hive):
    path = write(team, "ada", "---\n# why\nrole: old  # remark\ncolour: teal\nprovider: external\n---\nBe {{kind}}.\n")
    (path.parent / "memory.md").write_text("mine")
    hive.ensure_agent("ada", role="new", **{"env.A": "1"})
    text = path.read_text()
    assert all(part in text for part in ["# why", "role: new", "# remark", "colour: teal", "Be {{kind}}.\n"])
    assert (hive.roster.named("ada").env, (path.parent / "memory.md").read_text()) == ({"A": "1"}, "mine")


def test_a_folder_made_by_hand_is_an_agent(team, hive):
    write(team, "bob", "---\nName: Bob\ncommand: cat\ncwd: ../project\n---\n".replace("\n", "\r\n").encode("utf-16"))
    [bob] = hive.agents()
    assert (bob.name, bob.provider, bob.cwd) == ("Bob", "command", team.cwd)
    assert (team.root / "agents/bob/memory.md").read_text() == "# Memory — Bob\n"
    assert registry(team)["bob"] == {
        "id": "bob",
        "name": "Bob",
        "role": "",
        "cwd": str(team.cwd),
        "provider": "command",
        "status": "idle",
        "sessionId": None,
        "lastSeen": None,
        "cwdValid": True,
        "archived": False,
    }
    assert not team.git("status", "--porcelain")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"provider": "cluade"}, "choose one of.*claude"),
        ({"modle": "x"}, "did you mean `model`"),
        ({"max_attempts": 0}, "1 or more"),
    ],
)
def test_a_bad_key_changes_nothing(team, hive, keys, said):
    team.add("ada")
    before = (team.root / "agents/ada/identity.md").read_text()
    with pytest.raises(HiveError, match=said):
        hive.ensure_agent("ada", **keys)
    assert (team.root / "agents/ada/identity.md").read_text() == before


def test_a_broken_definition_drops_no_agent_and_is_never_overwritten(team, hive):
    team.add("dana-x1", name="Dana")
    text = "---\nname: Dana\nrole: 'open\n---\n"
    path = write(team, "dana-x1", text)
    assert hive.send("Dana", "hello").to == "dana-x1"
    with pytest.raises(HiveError, match=r"identity\.md:3"):
        hive.ensure_agent("dana-x1", role="x")
    assert (path.read_text(), registry(team)["dana-x1"]["status"]) == (text, "failed")
    assert "identity.md:3" in team.alerts("agent")[0].text


def test_a_broken_registry_is_kept_reported_and_rebuilt(team, hive):
    team.add("ada")
    (team.root / "registry.json").write_text('{"agents":\n {"ada": oops')
    hive.agents()
    [kept] = team.root.glob("registry.json.broken-*")
    assert (kept.read_text(), list(registry(team))) == ('{"agents":\n {"ada": oops', ["ada"])
    assert "line 2" in team.alerts("registry")[0].text


def test_broken_settings_leave_the_last_good_ones_in_force(team, hive):
    team.configure(max_hops=7)
    assert hive.settings.current().max_hops == 7
    path = team.root / "hive.toml"
    path.write_text("format = 1\nmax_hops = = 3\n")
    assert "hive.toml:2" in team.json("status")["needs_you"][0]["text"]
    assert (hive.settings.current().max_hops, path.read_text()) == (7, "format = 1\nmax_hops = = 3\n")
    path.write_text("format = 1\nmax_hop = 3\n")
    assert "`max_hops`" in team.alerts("settings")[0].fix


@pytest.mark.parametrize("value", ["0123", "1.10", "0x1F", "1e3", "true", "2026-01-02", "1_000"])
def test_an_env_value_reaches_the_agent_as_it_is_written(team, hive, value):
    write(team, "ada", f"---\nenv:\n  A: {value}\n---\n")
    team.run("agent", "add", "ada", "--set", f"env.B={value}")
    assert hive.roster.named("ada").env == {"A": value, "B": value}


def test_slips_in_a_folder_made_by_hand_need_you(team):
    write(team, "ada", "name: Ada\ncommand: date\n---\n")
    write(team, "bob", "---\n---\n").rename(team.root / "agents/bob/Identity.md")
    assert ["between two `---`" in need.text or "Identity.md is ignored" in need.text for need in team.alerts()] == [
        True
    ] * 2
