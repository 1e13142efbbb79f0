"""Past a limit the refusal is quick and small: the hive runs under caps on its memory and its processor time."""

import json
import os
import resource
import subprocess
import tracemalloc

import pytest

from hive_harness.base import jsonc
from hive_harness.base.errors import HiveError
from hive_harness.mail.drafts import read_draft
from tests.team import HIVE

MEMORY_CAP, SECONDS_CAP = 300 * 1024 * 1024, 20


def bomb(shape):
    levels = (f"a{level + 1}: &a{level + 1} " + shape.format(", ".join([f"*a{level}"] * 9)) for level in range(20))
    return "\n".join(["a0: &a0 {x: 1}", *levels, "title: *a20", "schedule: *a20"])


YAML = {
    "aliases": (bomb("[{}]"), "10,000 values"),
    "merges": (bomb("{{<<: [{}]}}"), "10,000 values"),
    "aliased-text": (f"a: &a {'x' * 50_000}\ntitle: [{'*a, ' * 5000}]", "1 MB"),
    "circle": ("title: &a [*a]", "a value that contains it"),
    "brackets": ("title: " + "[" * 90_000, "64 levels"),
    "dashes": ("title:\n" + "- " * 40_000, "64 levels"),
    "megabyte": ("".join(f"k{number}: v\n" for number in range(100_000)), "100,000 characters"),
    "number": ("title: 0x" + "f" * 9000, "1,000 digits"),
    "gigabyte": (None, "limit of 1 MB"),
}
JSON = {
    "brackets": ("[" * 1_000_000, "64 levels"),
    "deep-and-wide": ('{"to": "ada", "body": "", "x": ' + "[" * 240 + "1," * 500_000 + "]" * 240 + "}", "64 levels"),
    "number": ('{"x": ' + "9" * 1_000_000 + "}", "too many digits"),
    "comments": ("/*" * 500_000, "not valid JSON"),
    "quotes": ('"' + '\\"' * 500_000, "not valid JSON"),
    "gigabyte": (None, "limit of 1 MB"),
}
MAIL = JSON | {
    "fence": ("`" * 300_000 + "x" + "`" * 299_999 + "x", "not valid JSON"),
    "addresses": (json.dumps({"to": ["ada,"] * 100_000, "body": ""}), "1,000 names"),
    "indented": ('{"to": "ada", "body": "", "x": ' + "[" * 62 + "1," * 500_000 + "]" * 62 + "}", "over 1 MB"),
}
TOML = {
    "dots": ("a." * 45_000 + "a = 1", "64 levels"),
    "brackets": ("a = " + "[" * 90_000, "nested too deeply"),
    "megabyte": ("".join(f"max_hops{number} = 1\n" for number in range(50_000)), "100,000 characters"),
    "number": ("max_hops = 0x" + "f" * 9000, "1,000 digits"),
    "gigabyte": (None, "limit of 1 MB"),
}


def save(team, name, text):
    """With no text, a gigabyte that is all hole and takes no room."""
    path = team.root / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text or "")
    if text is None:
        os.truncate(path, 2**30)
    os.utime(path, (1, 1))


def capped_alerts(team):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))

    done = subprocess.run([*HIVE, "--home", team.home, "status", "--json"], preexec_fn=cap, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return [alert["text"] for alert in json.loads(done.stdout)["needs_you"]]


def unnamed(causes, said):
    return [name for name, cause in causes.items() if not any(name in text and cause in text for text in said)]


@pytest.mark.parametrize("place", ["agents/{}/identity.md", "tasks/{}.md"])
def test_yaml(team, place):
    for name, (text, _) in YAML.items():
        save(team, place.format(name), text and f"---\n{text}\n---\n")
    assert unnamed({place.format(name): cause for name, (_, cause) in YAML.items()}, capped_alerts(team)) == []


def test_state(team):
    for name, (text, _) in JSON.items():
        save(team, f"agents/{name}/state.json", text)
    assert unnamed({f"{name}/state.json": cause for name, (_, cause) in JSON.items()}, capped_alerts(team)) == []


def test_what_would_be_huge_when_indented_is_never_indented(team):
    wide = "[" * 62 + "1," * 400_000 + "]" * 62
    team.add("ada")
    save(team, "agents/ada/state.json", f'{{"x": {wide}}}')
    tracemalloc.start()
    assert team.hive.state.alerts() == []
    with pytest.raises(HiveError, match="1 MB"):
        team.hive.state.set("y", 1, "ada", "human")
    with pytest.raises(HiveError, match="1 MB"):
        read_draft(jsonc.loads(f'{{"to": "ada", "body": "", "x": {wide}}}'))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000_000, "the indented text alone has 50 MB"


@pytest.mark.parametrize("case", ["deep-and-wide", "gigabyte"])
def test_policies_and_approvals(team, case):
    team.add("ada")
    approval_id = team.hive.approvals.ask("ada", "bash: ls", {})
    names, (text, cause) = ["permissions.json", "trust.json", f"approvals/{approval_id}.json"], JSON[case]
    for name in names:
        save(team, name, text)
    assert unnamed(dict.fromkeys(names, cause), capped_alerts(team)) == []


def test_mail(team):
    team.add("ada")
    for name, (text, _) in MAIL.items():
        save(team, f"human/outbox/{name}.json", text)
    capped_alerts(team)
    refusals = [message.body for message in team.hive.inboxes.messages("human")]
    assert unnamed({f"{name}.json": cause for name, (_, cause) in MAIL.items()}, refusals) == []


@pytest.mark.parametrize("case", TOML)
def test_settings(team, case):
    text, cause = TOML[case]
    save(team, "hive.toml", text and f"format = 1\n{text}")
    assert unnamed({"hive.toml": cause}, capped_alerts(team)) == []


def test_a_flood_is_all_dealt_with_and_does_not_flood_needs_you(team):
    team.add("ada")
    for number in range(600):
        save(team, f"human/outbox/good-{number}.json", '{"to": "ada", "body": "x"}')
        save(team, f"human/outbox/bad-{number}.json", "{")
        save(team, f"human/outbox/stray-{number}.txt", "")
    save(team, "hive.toml", "format = 1\n" + "".join(f"max_hops{number} = 1\n" for number in range(600)))
    assert len(capped_alerts(team)) == 40
    assert [len(team.hive.inboxes.unread(owner)) for owner in ("ada", "human")] == [600, 600]


def test_state_that_could_not_be_read_back_is_not_written(hive):
    deepest = json.loads("[" * 63 + "]" * 63)
    hive.state.set("app:x", deepest, None, "human")
    with pytest.raises(HiveError, match="64 levels"):
        hive.state.set("app:x", [deepest], None, "human")
    assert hive.state.get("app:x") == deepest
