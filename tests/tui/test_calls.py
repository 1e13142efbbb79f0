"""Nothing of a call is hidden from whoever approves it."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.style import Style

from hive_harness.tui.content import call_lines
from hive_harness.tui.lines import Line, fitted, flat, wrapped
from hive_harness.tui.widgets import strip


def shown(tool, **fields):
    lines = call_lines({"tool": tool, "input": fields})
    return ["".join(text for text, _ in line.margin) + line.text for line in lines[:-2]]


@pytest.mark.parametrize(("old", "new"), [("old_string", "new_string"), ("oldString", "newString")])
def test_an_edit_is_a_diff_and_its_other_fields_follow(old, new):
    fields = {"path": "/x.py", "file_path": "/x.py", old: "a\nb", new: "a\nc", "replace_all": True}
    assert shown("edit", **fields) == ["path    /x.py", "  a", "- b", "+ c", "replace_all true"]


def test_several_edits_and_patches():
    edits = [{"old_string": "a", "new_string": "b"}, {"old_string": "c", "new_string": "c"}]
    assert shown("edit", edits=edits) == ["edit 1 of 2", "- a", "+ b", "edit 2 of 2", "  c"]
    assert shown("edit", patch="*** Update File: x\n-a\n+b") == ["*** Update File: x", "- a", "+ b"]


def test_a_write_is_compared_with_the_file(tmp_path):
    path = tmp_path / "x"
    assert shown("write", path=str(path), content="a\nb\n")[1:] == ["a new file:", "+ a", "+ b"]
    path.write_text("a\nold\n")
    assert shown("write", path=str(path), content="a\nb\n")[3:6] == ["  a", "- old", "+ b"]
    assert shown("write", path=str(tmp_path), content="a")[-1] == "+ a"


def test_invisible_characters_and_cuts_are_told():
    assert shown("bash", command="ls\u200b\r\nrm") == [r"$ ls\u200b\r", "> rm"]
    assert "too long to keep" in call_lines({"tool": "bash", "input": {"command": "x"}, "truncated": True})[0].text


def test_a_run_of_joiners_can_be_cut():
    assert strip([("\u200d\u200d😀", "")], 1, Style()).text == " "


@given(st.text(st.sampled_from("ab \t日é\u0301\u200d\ufe0f❤😀\x1b"), max_size=200) | st.text(), st.integers(4, 90))
@example("\u0301", 4)
def test_wrapping_drops_nothing(text, width):
    rows = ["".join(piece for piece, _ in row) for row in wrapped(Line(text), width)]
    assert "".join(rows) == flat(text.expandtabs(4))
    assert max(map(cell_len, [*rows, fitted(flat(text), width)])) <= width
