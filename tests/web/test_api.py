"""The routes that follow from the operations."""

import json

import jsonschema
from openapi_spec_validator import validate

from hive_harness import operations as ops


def test_each_operation_has_a_route_and_a_true_description(team, web, backlog):
    validate(described := web.get("openapi.json"))
    left_out = {name for name in ops.table() if f"/api/v1/{name}" not in described["paths"]}
    assert left_out == {
        *("agent_edit", "takeover", "supervise", "run", "follow_transcript", "goal_review"),
        *("import_hive", "trust", "web_token", "web_access"),
    }
    goal = {"goal": backlog.ready("Add b", "echo b > b.txt")["id"]}
    for name, query in {"status": {}, "overview": {}, "timeline": {}, "goal_show": goal, "goal_changes": goal}.items():
        schema = described["paths"][f"/api/v1/{name}"]["get"]["responses"]["200"]["content"]["application/json"]
        jsonschema.validate(web.get(name, **query), schema["schema"] | {"components": described["components"]})


def test_calls_work_with_no_supervisor_and_bad_ones_say_why(team, web):
    team.add("ada")
    sent = web.post("send", to=["ada"], body="Hällo")
    assert web.get("inbox", agent="ada") == team.json("inbox", "ada") == [sent]
    assert "human: human → ada: request: Hällo" in team.history()
    assert [one["kind"] for one in web.get("history", kinds=["message", "goal"], limit=1)] == ["message"]
    assert web.get("permissions_check", agent="ada", tool="bash", input='{"command": "ls"}')["state"] == "allow"
    assert web.post("send", 400, to="ada") == {"error": "send needs `body`", "fix": web.post("send", 400)["fix"]}
    assert web.get("log", 400, limt=1)["fix"] == "did you mean `limit`?"
    assert "Expected `int`" in web.get("log", 400, limit="many")["error"]
    assert "there is no goal" in web.get("goal_show", 400, goal="../../etc/passwd")["error"]
    assert (web.get("approve", 405)["fix"], web.get("nothing", 404)["error"]) == (
        "GET reads, and POST changes",
        "not found",
    )
    for body in (b"{", b"[]", b"\xff", b"[" * 100_000, b'{"to": "ada", "body": "x", "receipt": "yes"}'):
        assert web.http.post("/api/v1/send", content=body).status_code == 400
    for body in (b" " * 3_000_000, iter([b" " * 1_000_000] * 3)):
        assert web.http.post("/api/v1/send", content=body).status_code == 413
    assert web.http.get("/static/%2e%2e/server.py").status_code == 404


def test_the_stream_gives_each_event_once_and_goes_on_from_a_number(team, web):
    team.add("ada")

    def messages(lines):
        events = (json.loads(line[6:]) for line in lines if line.startswith("data: "))
        return (event for event in events if event.get("kind") == "message")

    with web.http.stream("GET", "/api/v1/events") as response:
        team.hive.send("ada", "One")
        first = next(messages(response.iter_lines()))
    team.hive.send("ada", "Two")
    with web.http.stream("GET", "/api/v1/events", headers={"Last-Event-ID": str(first["seq"])}) as response:
        assert (first["subject"], next(messages(response.iter_lines()))["subject"]) == ("One", "Two")


def test_an_accept_of_another_commit_than_was_shown_is_refused(backlog, web):
    shown = backlog.ready("Add b", "echo b > b.txt")["commit"]
    comment = {"path": "b.txt", "line": 1, "code": "b", "text": "Twice:\n$ echo b >> b.txt"}
    web.post("goal_revise", goal="g1", comments=[comment])
    newer = backlog.ends("g1")["commit"]
    assert backlog.mail_to("g1-solo")[-1]["body"].endswith("On b.txt:1:\n```\nb\n```\nTwice:\n$ echo b >> b.txt")
    for name in ("goal_accept", "goal_pr"):
        assert "which you reviewed" in web.post(name, 400, goal="g1", commit=shown)["error"]
    assert "which you reviewed" in web.post("goal_accept", 400, goal="g1", commit="")["error"]
    backlog.run("goal", "accept", "g1", "--commit", newer[:8])
    assert backlog.git("rev-parse", "HEAD^2") == newer


def test_a_get_leaves_what_was_done_in_git_to_take_in(team, backlog, web):
    branch = backlog.ready("Add b", "echo b > b.txt")["branch"]
    team.hive.down()
    backlog.git("merge", "--no-edit", branch)
    assert web.get("goal_show", goal="g1")["status"] == "ready"
    web.post("take_in")
    assert web.get("goal_show", goal="g1")["status"] == "accepted"
