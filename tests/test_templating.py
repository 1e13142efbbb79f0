import datetime
import json
import os
import random
from pathlib import Path
from types import MappingProxyType
from typing import Any

import pytest

from hive_harness.base.errors import FileError, HiveError
from hive_harness.templating import ArtifactFolders, TemplateError, inject_session_state

CASES = json.loads(Path(__file__).with_name("template_cases.json").read_bytes())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case: dict[str, Any]) -> None:
    arguments = case["template"], case["state"], case["artifacts"]
    if "expect" in case:
        assert inject_session_state(*arguments) == case["expect"]
        return
    with pytest.raises(TemplateError) as caught:
        inject_session_state(*arguments)
    assert caught.value.kind == case["error"]
    assert caught.value.name == case.get("error_name", caught.value.name)
    assert caught.value.name in str(caught.value)


def test_an_error_is_one_line_with_the_place_and_the_way_out() -> None:
    with pytest.raises(HiveError) as caught:
        inject_session_state("{long}\n\nGET /tasks/{\n id }", {"long": "a\nb\nc"})
    assert (caught.value.line, caught.value.placeholder) == (3, "{\n id }")
    assert str(caught.value) == (
        "line 3: cannot fill { id }: the state has no key `id`; for a literal brace put a backslash first: \\{ id }"
    )


def test_an_error_stays_short_and_printable() -> None:
    with pytest.raises(TemplateError) as caught:
        inject_session_state("{artifact.\x1b[2J" + "x" * 100_000 + "}", {}, {})
    assert len(str(caught.value)) < 800
    assert str(caught.value).isprintable()


def test_values_are_compact_json() -> None:
    value = MappingProxyType({"é": (10**30, None), "on": datetime.date(2030, 1, 2), "at": Path("a")})
    assert inject_session_state("{x}", {"x": value}) == f'{{"é":[{10**30},null],"on":"2030-01-02","at":"a"}}'


def test_a_value_that_json_cannot_hold_is_an_error() -> None:
    circle: list[object] = []
    circle.append(circle)
    for value in (object(), circle, {(1, 2): 3}):
        with pytest.raises(TemplateError, match="cannot be written as JSON"):
            inject_session_state("{x}", {"x": value})


@pytest.mark.parametrize("piece", ["{", "}", "{ ", "${", "{}", "{a "])
def test_a_million_braces_stay_as_typed(piece: str) -> None:
    template = piece * 1_000_000 + "x" * 1_000_000
    assert inject_session_state(template, {}) == template


STATE = {"a": "{b}", "app:a": None, "é": [1, "\\1"]}
FILLED = {"a": "{b}", "app:a": "", "é": '[1,"\\\\1"]', "artifact.a": "{a}"}


def _by_the_rules(template: str) -> str:
    """The documented rules, a character at a time. Raises KeyError with the offset of the first fault."""
    output, at = "", 0
    while at < len(template):
        rest = template[at:].lstrip("{")
        if template[at] != "{":
            output, at = output + template[at], at + 1
            continue
        inner, closing, after = rest.partition("}")
        if not closing or "{" in inner or template[:at].endswith(("$", "\\")):
            output, at = output + template[at : len(template) - len(rest)], len(template) - len(rest)
            continue
        end, name = len(template) - len(after.lstrip("}")), inner.strip().removesuffix("?")
        *prefix, word = name.split(":")
        if not name.startswith("artifact.") and not (prefix in ([], ["app"], ["temp"]) and word.isidentifier()):
            output += template[at:end]
        elif name in FILLED or inner.strip().endswith("?"):
            output += FILLED.get(name, "")
        else:
            raise KeyError(at)
        at = end
    return output


def test_random_templates_follow_the_rules() -> None:
    chance = random.Random(7)
    pieces = [*"{{{{}}}}aaé?$\\ \n:1", "app:", "temp:", "artifact.", "{a}", "{b?}"]
    faults = 0
    for _ in range(20_000):
        template = "".join(chance.choices(pieces, k=chance.randrange(14)))
        try:
            expected: object = _by_the_rules(template)
        except KeyError as fault:
            expected, faults = template.count("\n", 0, fault.args[0]) + 1, faults + 1
        try:
            found: object = inject_session_state(template, STATE, {"a": "{a}"})
        except TemplateError as error:
            found = error.line
        assert found == expected, template
    assert faults > 100


@pytest.fixture
def artifacts(tmp_path: Path) -> ArtifactFolders:
    files = {"near/brief": "near", "far/brief": "far", "far/docs/plan.md": "plan\n", "near-by/secret": "secret"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return ArtifactFolders(tmp_path / "absent", tmp_path / "near", tmp_path / "far")


def test_the_first_folder_wins(artifacts: ArtifactFolders) -> None:
    assert dict(artifacts) == {"brief": "near", "docs/plan.md": "plan\n"}
    assert len(artifacts) == 2
    assert inject_session_state("{artifact.brief} {artifact.docs/plan.md}", {}, artifacts) == "near plan\n"


@pytest.mark.parametrize(
    "name", ["", ".", "docs", "brief/x", "../near-by/secret", "docs/../../near-by/secret", "a\0b", "\ud800", "x" * 9000]
)
def test_a_name_that_is_no_file_in_a_folder_is_missing(artifacts: ArtifactFolders, name: str) -> None:
    assert name not in artifacts
    assert inject_session_state(f"{{artifact.{name}?}}", {}, artifacts) == ""
    with pytest.raises(TemplateError, match="there is no artifact"):
        inject_session_state(f"{{artifact.{name}}}", {}, artifacts)


def test_an_absolute_name_is_missing(artifacts: ArtifactFolders, tmp_path: Path) -> None:
    assert artifacts.get(str(tmp_path / "near-by/secret")) is None


def test_links_are_followed_only_inside_the_folder(artifacts: ArtifactFolders, tmp_path: Path) -> None:
    for link, target in {"alias": "brief", "out": "../near-by/secret", "door": "../near-by"}.items():
        (tmp_path / "near" / link).symlink_to(target)
    assert list(artifacts) == ["alias", "brief", "docs/plan.md"]
    for name in ("out", "door/secret"):
        with pytest.raises(FileError, match="a link leads out of"):
            inject_session_state(f"{{artifact.{name}?}}", {}, artifacts)
    (tmp_path / "linked").symlink_to("near")
    assert ArtifactFolders(tmp_path / "linked")["alias"] == "near"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_artifact_may_come_from_windows(artifacts: ArtifactFolders, tmp_path: Path, encoding: str) -> None:
    (tmp_path / "near/brief").write_bytes("é\r\nb".encode(encoding))
    assert artifacts["brief"] == "é\nb"


def test_an_unreadable_artifact_is_not_missing(artifacts: ArtifactFolders, tmp_path: Path) -> None:
    (tmp_path / "near/brief").write_bytes(b"ok\n\xff")
    os.mkfifo(tmp_path / "near/pipe")
    (tmp_path / "near/loop").symlink_to("loop")
    for name, place in {"brief": "brief:2", "pipe": "pipe:1", "loop": "loop:1"}.items():
        with pytest.raises(FileError, match=place):
            inject_session_state(f"{{artifact.{name}?}}", {}, artifacts)
