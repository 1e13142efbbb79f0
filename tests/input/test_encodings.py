"""Short texts in every script and encoding are read, and appended to, exactly. Statistical detectors fail this."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hive_harness.base.errors import ParseError
from hive_harness.base.files import MEGABYTE, append_lines, decode, decode_line, encoding_of

WORDS = ["a", "note", "café", "Zoë’s", "€5", "日本語", "한국어", "привет", "שלום", "ไทย", "😀"]
SAVED_AS = [
    *((encoding, boms) for encoding in ("utf-8", "utf-16-le", "utf-16-be") for boms in (0, 1, 2)),
    ("utf-32-le", 1),
    ("utf-32-be", 1),
]
lines = st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=3).map(lambda w: f"- {' '.join(w)}"), min_size=1)
seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)


@seeded
@given(lines, st.sampled_from(SAVED_AS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_text_reads_as_it_was_written(written, saved_as, ending):
    encoding, boms = saved_as
    assert decode(("\ufeff" * boms + ending.join(written)).encode(encoding)) == "\n".join(written)


@settings(seeded, max_examples=40)
@given(lines, lines, st.sampled_from(SAVED_AS), st.sampled_from(["\n", "\r\n"]))
def test_lines_are_appended_in_the_same_encoding(tmp_path_factory, old, new, saved_as, ending):
    path, (encoding, boms) = tmp_path_factory.getbasetemp() / "appended.md", saved_as
    start = "\ufeff" * boms + f"# Notes{ending}"
    path.write_bytes((start + ending.join(old)).encode(encoding))
    append_lines(str(path), new, MEGABYTE)
    assert path.read_bytes() == (start + ending.join([*old, *new, ""])).encode(encoding)


@pytest.mark.parametrize("text", ["é", "café", "Zoë’s", "role: naïve\n", "Straße"])
def test_a_code_page_is_refused_as_a_file_and_read_as_a_line_of_notes(text):
    with pytest.raises(ParseError, match="not valid UTF-8; save it as UTF-8"):
        decode(text.encode("cp1252"))
    assert decode_line(text.encode("cp1252")) == text


@pytest.mark.parametrize("start", [b"\0" * 512 + b"- note", b"\0- note", b"\0asm\1", b"\0\0\0\x18ftyp", b"\0\1\0\0"])
def test_other_zero_bytes_do_not_pass_for_utf_16_or_32(start):
    assert encoding_of(start) == "utf-8"


@pytest.mark.parametrize(
    ("data", "text", "appended"),
    [
        (b"", "", "- é\n".encode()),
        (b"a\0", "a\0", "\n- é\n".encode()),
        (b"\xff\xfe", "", "\n- é\n".encode("utf-16-le")),
        (b"a\rb\r", "a\nb\n", "\n- é\n".encode()),
        (b"a\r\nb", "a\nb", "\r\n- é\r\n".encode()),
        ("é\n".encode("utf-16-le"), "é\n", "- é\n".encode("utf-16-le")),
        ("é\n".encode("utf-16-be"), "é\n", "- é\n".encode("utf-16-be")),
        ("a\n".encode("utf-32-le"), "a\0\0\0\n\0\0\0", "\n- é\n".encode()),
        ("café\r\n".encode("cp1252"), None, "- é\r\n".encode("cp1252")),
        ("é\n".encode() + "é\n".encode("cp1252"), None, "- é\n".encode()),
    ],
)
def test_files_at_the_edge_of_the_rule_are_read_and_appended_to_as_released(tmp_path, data, text, appended):
    """A text of None is refused as a whole file, and is read line by line as notes."""
    with pytest.raises(ParseError) if text is None else contextlib.nullcontext():
        assert decode(data) == text
    (path := tmp_path / "memory.md").write_bytes(data)
    append_lines(str(path), ["- é"], MEGABYTE)
    assert path.read_bytes() == data + appended
