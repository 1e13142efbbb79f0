"""However a file was saved, it reads the same, or the hive names the cause."""

import re
import shutil

import pytest

from tests.input.files import SAMPLES, prepare, save
from tests.team import Team

ENCODINGS = {
    "UTF-8": str.encode,
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "two BOMs": lambda text: f"\ufeff{text}".encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "UTF-16 and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "spaces at line ends": lambda text: text.replace("\n", "  \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    with Team(tmp_path_factory.mktemp("untidy")) as team:
        prepare(team)
        team.hive.close()
        shutil.copytree(team.root, team.home / "as-prepared", ignore=shutil.ignore_patterns(".git"))
        yield team


@pytest.fixture
def team(prepared):
    """One hive for all cases, put back after each: making one costs far more than a case."""
    yield prepared
    prepared.hive.close()
    for path in [
        *prepared.root.iterdir(),
        prepared.root / ".git/hive/log.jsonl",
        prepared.home / "palace",
        prepared.home / "run",
    ]:
        if path.name != ".git" and path.exists():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(prepared.home / "as-prepared", prepared.root, dirs_exist_ok=True)


def each(field):
    return [pytest.param(s, word, id=f"{name}-{word:.12}") for name, s in SAMPLES.items() for word in getattr(s, field)]


def with_word(text, word, other):
    changed, count = re.subn(rf"\b{word}\b", other, text)
    assert count == 1
    return changed


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_it_reads_the_same_however_it_was_saved(team, name, encoding):
    sample = SAMPLES[name]
    meaning, said = save(team, sample, sample.text, ENCODINGS[encoding])
    assert (meaning, said) == (sample.meaning, "")


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "memory.md"])
def test_carriage_returns_alone_end_lines(team, name):
    assert save(team, SAMPLES[name], SAMPLES[name].text.replace("\n", "\r")) == (SAMPLES[name].meaning, "")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_windows_code_page_reads_the_same_or_is_named(team, name):
    meaning, said = save(team, SAMPLES[name], SAMPLES[name].text, lambda text: text.encode("cp1252"))
    assert meaning == SAMPLES[name].meaning or "save it as UTF-8" in said


@pytest.mark.parametrize("change", [str.upper, " {} ".format], ids=["upper case", "stray spaces"])
@pytest.mark.parametrize(("sample", "word"), [*each("keys"), *each("words")])
def test_a_key_or_word_spelt_otherwise_reads_the_same_or_is_named(team, sample, word, change):
    # Before a key, YAML takes a space for nesting.
    other = change(word).lstrip() if sample.path.endswith(".md") else change(word)
    meaning, said = save(team, sample, with_word(sample.text, word, other))
    assert (meaning, said) == (sample.meaning, "") or (sample.path in said and word in said)


@pytest.mark.parametrize(("sample", "key"), each("keys"))
def test_a_mistyped_key_suggests_the_right_one(team, sample, key):
    _, said = save(team, sample, with_word(sample.text, key, key + key[-1]))
    assert re.search(rf"[`\"']{key}\b", said), said


@pytest.mark.parametrize("key", ["App:owner", " app:owner", "app: owner"])
def test_a_state_key_that_is_not_read_is_named(team, key):
    sample = SAMPLES["state.json"]
    assert "write it as `app:owner`" in save(team, sample, sample.text.replace("app:owner", key))[1]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("identity.md", " provider : external\nBe brief.", "between two `---` lines"),
        ("identity.md", "---\nrole: x\n provider: external\n---\n", "identity.md:3"),
        ("a task", "---\nstatus: done\nStatus: open\n---\n", "`status` is given twice"),
        ("an approval", '{"decision": "deny", "Decision": "allow"}', "`decision` is given twice"),
        ("permissions.json", '{"permission": {"bash": {" rm *": "deny"}}}', "write it as 'rm *'"),
        ("outbox mail", '{"to": "ada", "body": "x", "in_repl_to": "1"}', "did you mean `in_reply_to`"),
    ],
)
def test_what_has_no_one_reading_is_named(team, name, text, cause):
    assert cause in save(team, SAMPLES[name], text)[1]


def test_a_decision_added_above_the_empty_one_counts(team):
    assert save(team, SAMPLES["an approval"], '{"Decision": "deny", "decision": null}') == (("deny", ""), "")


def test_keys_of_a_senders_own_are_no_slips(team):
    text = '{"to": "ada", "body": "x", "fact": "1", "action": "done", "top": 1, "object": 2, "reply": 3}'
    assert save(team, SAMPLES["outbox mail"], text) == ([("inform", "x", "x")], "")
