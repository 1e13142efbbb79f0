"""`hive doctor` and the policy of an earlier release."""

import json
from pathlib import Path

import pytest

from hive_harness.base.files import bundled

RELEASED = (Path(__file__).parent / "first_release.json").read_text()


def policy_findings(team, *options):
    found = json.loads(team.run("doctor", "--json", *options).stdout)
    return [one for one in found if one["check"] == "policy" and one["level"] != "ok"]


@pytest.mark.parametrize(
    "saved",
    [RELEASED.encode(), RELEASED.strip().replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["as it was", "saved again"],
)
def test_an_unedited_policy_is_upgraded_and_committed(team, saved):
    path = team.root / "permissions.json"
    path.write_bytes(saved)
    assert ([one["fixable"] for one in policy_findings(team)], path.read_bytes()) == ([True], saved)
    assert [one["level"] for one in policy_findings(team, "--fix")] == ["fixed"]
    assert path.read_bytes() == bundled("templates", "hive", "permissions.json").read_bytes()
    assert team.history("permissions.json")[-1] == "human: Upgrade permissions.json to the policy of this release"
    assert team.git("status", "--porcelain") == ""
    team.run("verify")


def test_an_edited_one_is_left_with_a_note(team):
    path, edited = team.root / "permissions.json", RELEASED + "// Mine.\n"
    path.write_text(edited)
    [note] = policy_findings(team, "--fix")
    assert (note["level"], path.read_text()) == ("note", edited)
    assert str(bundled("templates", "hive", "permissions.json")) in note["fix"]
