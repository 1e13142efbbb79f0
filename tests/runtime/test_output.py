"""A program may print without end, and holds little disk for it."""

import os

import pytest

from hive_harness.base import platforms
from hive_harness.base.files import MEGABYTE
from hive_harness.base.output_file import KEPT, OutputFile
from tests.team import eventually


def test_a_command_that_prints_300_mb_does_not_keep_them_on_disk(team):
    team.script(
        "loud",
        """
        for _ in range(300):
            os.write(1, b"x" * 1_000_000)
        while os.fstat(1).st_blocks * 512 > 10_000_000:
            time.sleep(0.01)
        """,
    )
    team.up()
    assert team.answer_to(team.hive.send("loud", "go")).body.startswith("x" * 1000)


@pytest.mark.parametrize("has_holes", [True, False])
def test_the_start_and_the_end_are_kept(tmp_path, monkeypatch, has_holes):
    if not has_holes:
        monkeypatch.setattr(platforms, "punch_hole", lambda *_: False)
    with OutputFile(tmp_path) as output:
        with output._lock:  # Without holes, what is written during a trim is not counted.
            output.writer.write(b"first" + b"x" * 20 * MEGABYTE + b"la")
        eventually(lambda: os.fstat(output.writer.fileno()).st_blocks * 512 < 5 * MEGABYTE)
        output.writer.write(b"st")
        assert output.head() == b"first".ljust(KEPT, b"x")
        assert output.tail() == (b"last".rjust(KEPT, b"x"), 20 * MEGABYTE + 9)
        assert output.tail(after=output.size - 3)[0] == b"ast"


def test_a_background_child_that_outlives_the_command_holds_no_disk_either(tmp_path):
    with OutputFile(tmp_path) as output:
        inherited = os.dup(output.writer.fileno())
    with open(inherited, "ab", 0) as child:
        child.write(b"x" * 20 * MEGABYTE)
        eventually(lambda: os.fstat(inherited).st_blocks * 512 < 5 * MEGABYTE)
