"""The table of examples in `cases.json`: layers, grants, links, a call and its verdict."""

import json
from pathlib import Path

import pytest

CASES = json.loads((Path(__file__).parent / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[case["why"] for case in CASES])
def test_example(world, case):
    for key, layer in (("rules", "global"), ("project", "project"), ("agent", "agent")):
        if key in case:
            world.rules(case[key]["permission"], layer)
    for link, target in case.get("symlinks", {}).items():
        (world.cwd / link).symlink_to(target)
    result = world.check(case["tool"], case["input"], case.get("session"))
    assert result.state in (case["expect"] if isinstance(case["expect"], list) else [case["expect"]]), result.reason
