from pathlib import Path

import pytest

from hive_harness.store.layout import Layout
from hive_harness.store.settings import Settings, SettingsFile, default_text


def saved(home: Path, text: str) -> SettingsFile:
    (home / "hive").mkdir()
    (home / "hive" / "hive.toml").write_text(text)
    return SettingsFile(Layout(home))


def test_the_commented_table_of_a_new_file_is_valid(tmp_path: Path) -> None:
    top, table = default_text().split("# [memory]")
    settings = saved(tmp_path, top + "[memory]" + table.split("\n\n")[0].replace("\n# ", "\n"))
    assert (settings.current(), settings.alerts()) == (Settings(), [])


@pytest.mark.parametrize(
    "text",
    [
        'format = 1\nmine_interval = 5\nbackend = "mempalace"',
        'format = 1\nmemory.mine_interval = 5\nmemory.backend = "mempalace"',
        'format = 1\n[Memory]\nMine-Interval = 5\nbackend = "MemPalace"\n[mine]\nbackend = 1',
        default_text() + '[memory]\nmine_interval = 5\nbackend = "mempalace"',
    ],
    ids=["top level", "dotted", "table", "table over top level"],
)
def test_memory_keys_stand_in_either_place(tmp_path: Path, text: str) -> None:
    settings = saved(tmp_path, text)
    assert (settings.current(), settings.alerts()) == (Settings(mine_interval=5, memory_backend="mempalace"), [])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[memory]\nbackend = "chroma"', ':3: `memory_backend` must be "builtin" or "mempalace"'),
        ("mine_interval = 1\n[memory]\nmine_interval = 0", ":4: `mine_interval` must be a number of seconds"),
        ('[memory]\nbakend = "x"', ":3: `bakend` is not a setting"),
        ("[memory]\nmax_hops = 3", ":3: `max_hops` does nothing under [memory]"),
        ('memory = "mempalace"', ":2: `memory` is a table"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path: Path, text: str, complaint: str) -> None:
    [alert] = saved(tmp_path, f"format = 1\n{text}\n").alerts()
    assert complaint in alert.text
