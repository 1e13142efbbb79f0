"""Who may ask."""

import contextlib
import stat

import httpx
import pytest

from hive_harness.operations import command_rules
from hive_harness.providers import ToolCall
from hive_harness.runtime.gate.policy import policy_of
from tests.web.served import Served


def test_the_token_is_private_and_swapped_for_a_cookie(team, web):
    assert web.link.startswith("http://127.0.0.1:")
    assert stat.S_IMODE(team.hive.layout.web_token.stat().st_mode) == 0o600
    with httpx.Client(base_url=web.url) as browser:
        refused = ["/", "/?token=wrong", "/api/v1/status", f"/api/v1/status?token={web.token}", "/api/v1/events", "/x"]
        assert {browser.get(path).status_code for path in refused} == {401}
        response = browser.get(web.link)
        assert (response.status_code, response.headers["location"]) == (303, "/")
        assert ("HttpOnly" in (cookie := response.headers["set-cookie"]), web.token in cookie) == (True, False)
        assert browser.get("/api/v1/status").json()["agents"] == []
        assert "default-src 'none'; script-src 'self';" in browser.get("/").headers["content-security-policy"]
        with contextlib.closing(Served(team)) as second:
            assert second.token == web.token
        with contextlib.closing(Served(team, "--new-token")):
            assert (browser.get("/").status_code, web.http.get("/").status_code) == (401, 401)


def test_another_host_or_origin_is_refused(team, web):
    def status(**headers):
        return web.http.post("/api/v1/commit", headers=headers).status_code

    others = ["evil.example", "127.0.0.1.evil.example", "evil.example@127.0.0.1", "192.0.2.1", "[", "box.example"]
    assert {status(Host=host) for host in others} == {403}
    assert {status(Origin=origin) for origin in ("http://evil.example", "null", "http://127.0.0.1:1")} == {403}
    assert (status(Origin=web.url), status(Host="localhost:9", Origin="http://localhost:9")) == (200, 200)
    for site, wanted in {"cross-site": 403, "same-site": 403, "same-origin": 200, "none": 200}.items():
        found = [web.http.get(path, headers={"Sec-Fetch-Site": site}).status_code for path in ("/api/v1/is_up", "/")]
        assert found == [wanted, 200]
    team.configure(web_url="https://box.example/")
    assert (status(Host="box.example"), status(Origin="https://box.example")) == (200, 200)


def test_a_port_in_use_is_one_line_and_agents_may_not_serve(team, web):
    said = team.run("web", "--port", web.url.rpartition(":")[2], status=1).stderr
    assert said.endswith("Address already in use; give another --port or --host\n")
    team.add("ada")
    assert "for the operator" in team.run("web", status=1, env={"AGENT_ID": "ada", "HIVE_ROOT": team.root}).stderr


@pytest.mark.clis
def test_listening_beyond_loopback_warns(team, isolated):
    with contextlib.closing(Served(team, "--host", "0.0.0.0")) as served:
        assert any("can run commands as you" in served.process.stderr.readline() for _ in range(2))


def test_the_token_is_hidden_from_agents(team):
    token, home = team.hive.web_token(), team.home
    (team.root / "permissions.json").write_text('{"permission": {"*": "allow", "external_directory": "allow"}}')
    (team.cwd / "link").symlink_to(path := team.hive.layout.web_token)
    policy = policy_of(team.hive.layout, team.add("ada"), command_rules)
    commands = [
        f"cat {path}",
        "cat link",
        "cat $HIVE_HOME/run/*/tok*",
        f"base64 < {path}",
        f"grep -r . {home}",
        "hive web",
    ]
    calls = [ToolCall("read", {"path": str(path)}), ToolCall("grep", {"pattern": ".", "path": f"{home}/run"})]
    calls += [ToolCall("bash", {"command": command}) for command in [*commands, f"tar c {home}/run"]]
    assert [call for call in calls if policy.check(call).state != "deny"] == []
    for command in (f"ls {home}", f"grep -r x {team.root}", "grep -r x ."):
        assert policy.check(ToolCall("bash", {"command": command})).state == "allow"
    team.hive.send("ada", f"It is {token}")
    assert token not in team.git("log", "-p")


@pytest.mark.clis
def test_the_token_is_not_in_the_sandbox(team, isolated):
    team.hive.web_token()
    team.add("boxed", f"cat {team.hive.layout.web_token} 2>&1 || true", sandbox=True)
    team.up()
    assert "No such file" in team.ask("boxed", "Look")
