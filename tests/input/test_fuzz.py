"""Whatever a parser is given, it gives a value or a HiveError. $FUZZ_EXAMPLES makes the search longer."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hive_harness.agents.definition import KEYS, parse_agent
from hive_harness.base import jsonc
from hive_harness.base.errors import HiveError
from hive_harness.base.files import decode, dump_json
from hive_harness.base.frontmatter import Document
from hive_harness.mail import message
from hive_harness.mail.drafts import parse_file, read_draft
from hive_harness.permissions.layers import Layer
from hive_harness.store.settings import FIELDS, Settings
from tests.input.files import SAMPLES, prepare, save
from tests.team import Team

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 60))
fuzz = settings(
    max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

PIECES = [
    *"{}[]:,\"'\\#&*!|>-?=.~%@`/ \t\n\r\0\x85\u2028\ufeffé٣",
    *["---\n", "```", "//", "/*", "*/", "&a ", "*a", "<<: ", "? ", "- ", "\n  ", "\\ud800", "\\u0000", "~x"],
    *["!!int ", "!!float ", "!!bool ", "!!set ", "!!omap ", "!!pairs ", "!!binary ", "!!timestamp ", "!!str ", "!x "],
    *["null", "true", "nan", ".inf", "1e999", "-1", "0x", "0o8", "1_", "9" * 400, "2025-13-45", "2025-01-01"],
]
noise = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
words = st.sampled_from(["usd", "turns", "input", "output", "cron", "every", "request", "network", "write", "action"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | noise | st.sampled_from(["ada", "\ud800", 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | noise, inner, max_size=3),
    max_leaves=6,
)
cron_fields = st.lists(st.sampled_from([*"*/-,#?0159lwhr()", "31", "99", "mon", "feb"]), min_size=1, max_size=3)
crons = st.lists(st.just("*") | cron_fields.map("".join), min_size=5, max_size=7).map(" ".join)


@st.composite
def damaged(draw, text):
    parts = re.split(r"\b", text)
    for _ in range(draw(st.integers(1, 3))):
        place = draw(st.integers(0, len(parts) - 1))
        parts[place] = draw(noise) + parts[place] * draw(st.integers(0, 1))
    return "".join(parts)


def read_agent(front_matter):
    with contextlib.suppress(HiveError):
        Layer.parse("agent", "identity.md", f"---\n{front_matter}\n---\n")
    with contextlib.suppress(HiveError):
        agent = parse_agent("ada", "identity.md", f"---\n{front_matter}\n---\n", Path("/home"), Settings())
        dump_json([agent.name, agent.role, agent.provider, agent.command, dict(agent.env)])
        return agent
    return None


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("fuzz")) as team:
        prepare(team)
        yield team


@fuzz
@given(values)
def test_jsonc_reads_json_as_json_does(value):
    text = json.dumps(value, indent=1)
    assert json.dumps(jsonc.loads(f"// a comment\n{text}"), indent=1) == text


@fuzz
@given(st.binary(max_size=12) | noise.map(str.encode))
def test_any_bytes(data):
    with contextlib.suppress(HiveError):
        Document.parse(decode(data))
    with contextlib.suppress(HiveError):
        read_draft(parse_file(data))


@fuzz
@given(st.dictionaries(st.sampled_from(sorted(message.KEYS)) | noise, values, max_size=3))
def test_drafts(keys):
    with contextlib.suppress(HiveError):
        draft = read_draft(parse_file(json.dumps({"to": "ada", "body": "x"} | keys).encode()))
        dump_json([draft.to, draft.body, draft.subject, draft.in_reply_to, draft.conversation, draft.extra])


@fuzz
@given(st.sampled_from(KEYS), values.map(json.dumps) | noise)
def test_definitions(key, value):
    read_agent(f"{key}: {value}")


@fuzz
@given(st.dictionaries(words, values, max_size=2))
def test_budgets(table):
    read_agent(f"budget: {json.dumps(table)}")


@fuzz
@given(crons | damaged("1h 30m") | damaged("0 9 * * 1-5"))
def test_schedules(when):
    if (agent := read_agent(f"schedule: {json.dumps(when)}")) and agent.schedule:
        assert agent.schedule.next_after(1_900_000_000) > 1_900_000_000


@pytest.mark.filterwarnings("error")
@fuzz
@given(noise, noise)
@example("a", "&a 0")
def test_front_matter_that_is_read_can_be_written_again(key, value):
    with contextlib.suppress(HiveError):
        Document.parse(f"---\n{key}: {value}\nb: &a 1\n---\n").render()


@fuzz
@given(st.sampled_from([*FIELDS, "budget", "prices", "memory", "format"]), values.map(json.dumps) | noise)
def test_settings(team, key, value):
    path = team.root / "hive.toml"
    before = path.read_bytes()
    path.write_text(f"format = 1\n{key} = " + value.replace('":', '" ='), encoding="utf-8")
    try:
        with contextlib.suppress(HiveError):
            dump_json(list(map(list, team.hive.settings.alerts())))
    finally:
        path.write_bytes(before)


@pytest.mark.parametrize("name", SAMPLES)
@settings(fuzz, max_examples=EXAMPLES // 4)
@given(st.data())
def test_a_damaged_file_stops_nothing_else(team, name, data):
    sample = SAMPLES[name]
    with team.hive.journal.locked():
        if team.hive.approvals.decision(team.approval_id):
            team.approval_id = team.hive.approvals.ask("ada", "bash: ls", {})
    try:
        with contextlib.suppress(HiveError):
            save(team, sample, data.draw(damaged(sample.text)))[1].encode()
            team.hive.reconcile()
    finally:
        save(team, sample, sample.text)
