import json
import tomllib

import pytest

from hive_harness import HiveError
from hive_harness.library import SourcePriorityConfig, UnifiedIndex


def test_the_first_valid_layer_wins_and_is_filled_in_from_the_defaults(monkeypatch, warnings):
    def load(*layers):
        return SourcePriorityConfig.load(*layers, warn=warnings.append)

    assert load() == SourcePriorityConfig(["local", "github", "collection"], True, False, True)
    monkeypatch.setenv("SOURCE_PRIORITY", json.dumps({"priority": ["GitHub"], "stopOnFirst": False}))
    assert load() == SourcePriorityConfig(["github"], stop_on_first=False)
    assert load(None, {"fallback_on_error": False}) == SourcePriorityConfig(fallback_on_error=False)
    assert load({"priority": ["local"]}, {"fallback_on_error": False}) == SourcePriorityConfig(["local"])
    assert warnings == []
    assert load({"priority": []}, "text").priority == ["github"]
    monkeypatch.setenv("SOURCE_PRIORITY", "{nope")
    assert load() == SourcePriorityConfig()
    assert [text.split(":")[0] for text in warnings] == [
        "ignoring the options",
        "ignoring [source_priority] in hive.toml",
        "ignoring SOURCE_PRIORITY",
    ]


def test_validation_gives_every_error():
    assert SourcePriorityConfig([]).validate() == ["Priority list cannot be empty"]
    assert SourcePriorityConfig(["local", "x", "local", "y"], stop_on_first="no").validate() == [
        "stop_on_first must be true or false",
        "Duplicate sources in priority list",
        "Unknown source: x",
        "Unknown source: y",
    ]
    assert SourcePriorityConfig("local").validate() == ["Priority must be a list of sources"]


def test_saving_keeps_the_rest_of_the_file_and_refuses_what_is_invalid(team):
    path = team.root / "hive.toml"
    path.write_text(before := path.read_text() + "[source_priority]  # mine\nstopOnFirst = true\n")
    with pytest.raises(HiveError, match="Unknown source: x"):
        SourcePriorityConfig(["x"]).save(path)
    assert path.read_text() == before
    (config := SourcePriorityConfig(["collection"], stop_on_first=False)).save(path)
    assert UnifiedIndex(team.cwd, team.root).config == config
    assert tomllib.loads(path.read_text())["source_priority"] == config.to_dict()
    assert path.read_text().startswith(before.removesuffix("stopOnFirst = true\n"))


def test_an_invalid_table_warns_and_leaves_the_other_settings_in_force(team):
    path = team.root / "hive.toml"
    path.write_text(path.read_text() + '[source_priority]\npriority = ["local", "local"]\n')
    done = team.run("library", "search", "coder", env={"SOURCE_PRIORITY": '{"priority": ["local"]}'})
    assert ("Duplicate sources" in done.stderr, "Nothing matches" in done.stdout) == (True, True)
    assert team.alerts() == []
