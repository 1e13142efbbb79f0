"""What a setting takes, and that validating it is paid for once."""

import subprocess
import sys

import pytest

from hive_harness.base.frontmatter import load_yaml
from hive_harness.store.settings import check_setting


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("max_running", "4.0", 4),
        ("retry_delay", "2", 2.0),
        ("retry_delay", "0.50", 0.5),
        ("notify", "' echo '", "echo"),
        ("memory_backend", "MemPalace", "mempalace"),
        ("git_sources", "[' a', '', b]", ("a", "b")),
    ],
)
def test_a_value_gets_its_plain_type(name, written, value):
    found = check_setting(name, load_yaml(written))
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("written", ["true", "0", "1.5", "'4'", ".nan", ".inf", "1e12", "9" * 400, "[4]"])
def test_a_bad_number_is_refused(written):
    with pytest.raises(ValueError, match="`max_running` must be a whole number, 1 or more"):
        check_setting("max_running", load_yaml(written))


def test_settings_that_were_validated_read_the_same_without_heavy_imports(team):
    (team.root / "hive.toml").write_text(
        'format = 1\nmax_hops = 7.0\nretry_delay = 2\ngit_sources = [" a", ""]\n[memory]\nbackend = "Builtin"\n'
        "[budget]\nusd = 2\n[prices]\nM = { input = 1, output = 2 }\n"
    )
    settings = team.hive.settings.saved()
    code = (
        "import sys, hive_harness.base.frontmatter\n"
        "from hive_harness.store.settings import Layout, SettingsFile\n"
        "print(SettingsFile(Layout(sys.argv[1])).saved(), {'msgspec', 'ruamel.yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, team.home], text=True) == f"{settings} set()\n"
