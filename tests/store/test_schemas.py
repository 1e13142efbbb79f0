"""What a new hive has for an editor: a README, and schemas that agree with the harness."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft7Validator

from hive_harness.base import jsonc
from hive_harness.base.errors import FileError
from hive_harness.base.files import bundled
from hive_harness.permissions.layers import GLOBAL, Layer
from hive_harness.schemas import schema_files
from hive_harness.store import forge_settings
from hive_harness.store.layout import POLICY_SCHEMA, SETTINGS_SCHEMA
from hive_harness.store.settings import FIELDS, SECTIONS, default_text
from hive_harness.work import goal_files

SETTINGS, POLICY = (Draft7Validator(json.loads(schema_files()[name])) for name in (SETTINGS_SCHEMA, POLICY_SCHEMA))


def test_the_files_of_a_new_hive_name_their_schemas_and_pass_them(team):
    text, policy = (team.root / "hive.toml").read_text(), jsonc.read_file(team.root / "permissions.json")
    for name, content in ((re.match(r"#:schema (\S+)\n", text)[1], tomllib.loads(text)), (policy["$schema"], policy)):
        Draft7Validator.check_schema(schema := json.loads((team.root / name).read_text()))
        Draft7Validator(schema).validate(content)
    assert team.history("README.md", "schemas", ".earlier-drafts.json") == ["human: Create the hive"]


def test_all_that_is_shipped_passes():
    for path in bundled("templates", "policies").iterdir():
        POLICY.validate(jsonc.read_file(path))
    SETTINGS.validate(tomllib.loads(bundled("hive-example", "hive", "hive.toml").read_text()))
    examples = tomllib.loads(re.sub(r"(?m)^# (\[\w+\]|\S+ = )", r"\1", default_text()))
    assert examples.keys() >= {*SECTIONS, "memory"}
    SETTINGS.validate(examples)


def test_no_shipped_policy_has_a_key_twice_which_an_editor_would_mark():
    def once(pairs):
        assert len(pairs) == len(dict(pairs))

    for path in (bundled("templates", "hive", "permissions.json"), *bundled("templates", "policies").iterdir()):
        json.loads(jsonc.strip(path.read_text()), object_pairs_hook=once)


def test_every_setting_is_offered_with_its_meaning():
    offered = SETTINGS.schema["properties"]
    for name, field in (FIELDS | SECTIONS).items():
        assert offered[name]["description"] == field.metadata["meaning"]
    keys = offered["projects"]["additionalProperties"]["properties"].keys()
    assert keys == {*goal_files._READERS, *forge_settings.MEANINGS} - {"project", "title", "after"}


@pytest.mark.parametrize(
    ("line", "is_good"),
    [
        ('mine = "kept"', True),
        ("retry_delay = 0.5", True),
        ('fallback = ["codex", { provider = "own", model = "M" }]', True),
        ('[memory]\nbackend = "mempalace"', True),
        ("max_running = 0", False),
        ("max_running = 1.5", False),
        ('max_running = "4"', False),
        ('on_ask = "never"', False),
        ('git_sources = "one"', False),
        ('fallback = [{ model = "M" }]', False),
        ('[memory]\nbackend = "other"', False),
        ("[budget]\ndollars = 5", False),
        ("[prices]\nm = { input = 1 }", False),
    ],
)
def test_the_harness_and_the_schema_agree_on_settings(team, line, is_good):
    (team.root / "hive.toml").write_text(text := f"format = 1\n{line}\n")
    assert (SETTINGS.is_valid(tomllib.loads(text)), not team.hive.settings.alerts()) == (is_good, is_good)


@pytest.mark.parametrize(
    ("policy", "is_good"),
    [
        ({"permission": {"own": "ask", "bash": {"<help>": "allow", "x *": {"action": "deny", "reason": "No"}}}}, True),
        ({"permission": {"read": {"action": "deny", "reason": "No"}}, "note": "mine"}, True),
        ({"permission": {"bash": "yes"}}, False),
        ({"permission": {"own": {"*": True}}}, False),
        ({"permission": {"bash": {"rm *": {"reason": "No"}}}}, False),
        ({"permission": ["allow"]}, False),
        ({"permissions": {"bash": "deny"}}, False),
        ({"permission": {}, "bash": "deny"}, False),
    ],
)
def test_the_harness_and_the_schema_agree_on_policies(policy, is_good):
    assert POLICY.is_valid(policy) == is_good
    if is_good:
        Layer.parse(GLOBAL, "permissions.json", json.dumps(policy))
    else:
        with pytest.raises(FileError):
            Layer.parse(GLOBAL, "permissions.json", json.dumps(policy))


def test_doctor_renews_a_schema_and_adds_one_that_is_named(team):
    (team.root / SETTINGS_SCHEMA).write_text("{}")
    (team.root / POLICY_SCHEMA).unlink()
    found = json.loads(team.run("doctor", "--json", "--fix").stdout)
    assert [one["level"] for one in found if one["check"] == "files" and one["level"] != "ok"] == ["fixed"] * 2
    assert {name: (team.root / name).read_bytes() for name in schema_files()} == schema_files()
    assert team.git("status", "--porcelain") == ""


def test_the_readmes_links_and_its_mail_work(team):
    team.add("ada")
    text = (team.root / "README.md").read_text()
    assert [path for path in re.findall(r"\]\((.*?)\)", text) if not (team.root / path).exists()] == []
    team.drop("human", text.split("```markdown\n")[1].split("```")[0].encode(), "review.md")
    assert [(one.act, one.body) for one in team.hive.inbox("ada")] == [("request", "Review the parser.")]
