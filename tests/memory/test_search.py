"""Search with keywords alone, and the files that it must cope with."""

import codecs
import json
import os
import shutil
import subprocess
import sys

import pytest

from hive_harness.base.errors import HiveError
from hive_harness.memory.files import LIMIT
from tests.memory.recall import ENGINEERING
from tests.memory.team import Team, many_notes


def test_a_hit_says_who_when_and_where(team: Team) -> None:
    path = team.write("ada", "# Memory — Ada\n\n## 2025-03-04 API\n\n- Pagination starts at 1.\n")
    assert [hit.to_dict() for hit in team.memory.search("paginating")] == [
        {
            "agent": "ada",
            "line": 5,
            "text": "Pagination starts at 1.",
            "score": 1.0,
            "path": str(path),
            "date": "2025-03-04",
            "heading": "2025-03-04 API",
            "project": None,
            "kind": "note",
            "retired": False,
            "missing_files": [],
        }
    ]
    assert team.lines("memory") == []


def test_all_agents_unless_one_is_named(team: Team) -> None:
    team.write("ada", "- the cache is cold\n")
    team.write("bob", many_notes(50))
    team.path("ada").with_name("identity.md").write_text("---\narchived: true\n---\n")
    assert {hit.agent for hit in team.memory.search("cache", limit=100)} == {"ada", "bob"}
    assert {hit.agent for hit in team.memory.search("cache", "BOB")} == {"bob"}
    scores = [hit.score for hit in team.memory.search("cache restart", limit=7)]
    assert len(scores) == 7
    assert scores == sorted(scores, reverse=True)
    with pytest.raises(HiveError, match="no agent 'bbo'; nearest: bob"):
        team.memory.search("cache", "bbo")
    with pytest.raises(HiveError, match="limit"):
        team.memory.search("cache", limit=-1)


def test_a_saved_change_shows_in_the_next_search(team: Team) -> None:
    path = team.write("ada", "- alpha\n- gamma\n")
    assert team.best("gamma") == (2, "gamma")
    team.append("ada", "- delta\n")
    assert team.best("delta") == (3, "delta")
    before = path.stat()
    path.write_text("- omega\n- gamma\n- delta\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (team.best("omega"), team.lines("alpha")) == ((1, "omega"), [])
    shutil.rmtree(path.parent)
    assert team.lines("gamma") == []


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("parse_config", 1),
        ("parseConfig", 1),
        ("http server", 3),
        ("httpserverpool", 3),
        ("src/app/main.py", 4),
        ("ERR-4012", 6),
        ("数据库", 7),
        ("池", 7),
        ("キャッシュ", 8),
        ("ｒｅｄｉｓ", 8),
        ("cafe", 9),
        ("ОШИБКА", 10),
        ("to be or not", 11),
        ("what of 4 March", 12),
    ],
)
def test_what_is_found(team: Team, query: str, line: int) -> None:
    notes = [
        "`parse_config` swallows errors",
        "config is hard to parse",
        "HTTPServerPool has eight threads",
        "it starts in src/app/main.py",
        "main app, py src",
        "the carrier said ERR_4012",
        "生产环境的数据库连接池太小",
        "Redisのキャッシュを削除する",
        "the café closes early",
        "ошибка в отчёте",
        "to be or not to be",
        "2025-03-04: a quiet day",
    ]
    team.write("ada", "".join(f"- {note}\n" for note in notes))
    assert team.best(query)[0] == line


@pytest.mark.parametrize(
    "query",
    [
        "",
        " ",
        '"',
        "a AND",
        "NEAR(",
        "text:x",
        "*",
        "-x ^y",
        "'; --",
        "\0",
        "\ud800",
        "🙂",
        "・",
        "_",
        "ั",
        "x" * 99_999,
    ],
    ids=lambda query: ascii(query[:9]),
)
def test_any_text_is_a_query(team: Team, query: str) -> None:
    team.write("ada", "- needle\n")
    team.memory.search(query)
    assert team.best(f"needle {query}") == (1, "needle")


_TEXT = "# Notes\r\n\r\n- The café’s needle\r\n"


@pytest.mark.parametrize(
    "data",
    [
        *(
            _TEXT.encode(name)
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
        ),
        codecs.BOM_UTF16_BE + _TEXT.encode("utf-16-be"),
    ],
)
def test_any_encoding_is_read_and_is_appended_to_in_kind(team: Team, data: bytes) -> None:
    path = team.write("ada", data)
    assert team.best("café") == (3, "The café’s needle")
    team.memory.add("Zoë’s thread", "ada")
    line, text = team.best("thread")
    assert (line, text[12:]) == (4, "Zoë’s thread")
    assert path.read_bytes().startswith(data)
    added = path.read_bytes()[len(data) :]
    encodings = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "cp1252"]
    assert added == f"- {text}\r\n".encode(next(name for name in encodings if data.endswith(_TEXT.encode(name))))


def test_lines_in_several_encodings(team: Team) -> None:
    team.write("ada", "- naïve\n".encode() + "- déjà vu\n".encode("cp1252") + "- shell\r\n".encode("utf-16"))
    assert [team.best(word) for word in ("naive", "deja", "shell")] == [(1, "naïve"), (2, "déjà vu"), (3, "shell")]


@pytest.mark.parametrize("filler", ["word ", "x", "#", "`", " ", "- "])
def test_one_huge_line(team: Team, filler: str) -> None:
    team.write("ada", f"# a {filler * 200_000} needle {filler * 1000}")
    line, text = team.best("needle")
    assert (line, "needle" in text, len(text) <= 800) == (1, True, True)


def test_binary_bytes_do_no_harm(team: Team) -> None:
    team.write("ada", bytes(range(256)) * 50 + b"\n- needle\n")
    assert team.best("needle")[1] == "needle"


@pytest.mark.parametrize("fault", ["over the limit of 16 MB", "is a link", "not a regular file"])
def test_a_file_that_cannot_be_indexed_is_reported_and_the_others_go_on(team: Team, fault: str) -> None:
    other, path = team.write("bob", "- needle\n"), team.write("ada", "- needle\n")
    team.memory.mine()
    if "limit" in fault:
        os.truncate(path, LIMIT + 1)
    else:
        path.unlink()
        path.symlink_to(other) if "link" in fault else os.mkfifo(path)
    told: list[str] = []
    assert [hit.agent for hit in team.memory.search("needle", tell=told.append)] == ["bob"]
    [alert] = team.memory.alerts()
    assert fault in alert.text
    assert told[0].startswith(f"{path} is not indexed")
    assert team.memory.mine().skipped == [alert]
    with pytest.raises(HiveError, match=fault):
        team.memory.add("more", "ada")
    path.unlink()
    team.write("ada", "- needle\n")
    assert (len(team.lines("needle")), team.memory.alerts()) == (2, [])


def test_only_search_by_meaning_loads_the_heavy_libraries(with_model: Team) -> None:
    with_model.write("ada", "- needle\n")
    script = f"""if True:
        import pathlib, sys
        from tests.memory.team import MODEL, Team
        memory = Team(pathlib.Path({str(with_model.home)!a}), embedding_model=MODEL).memory
        memory.add("thread", "ada"), memory.wake_up("ada", "needle"), memory.alerts(), memory.environment()
        print(*{{"numpy", "onnxruntime", "tokenizers", "huggingface_hub"}} & set(sys.modules))
        memory.search("needle")
        print(*{{"onnxruntime", "huggingface_hub"}} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\nonnxruntime\n"


def test_most_jobs_get_the_note_that_they_need_and_few_others(with_model: Team) -> None:
    with_model.write("ada", (ENGINEERING / "memory.md").read_bytes())
    questions = [json.loads(line) for line in (ENGINEERING / "questions.jsonl").read_text("utf-8").splitlines()]
    given = [({hit.line for hit in with_model.memory.matching("ada", one["q"])[:5]}, one["lines"]) for one in questions]
    assert sum(not lines.isdisjoint(needed) for lines, needed in given) >= 40
    assert sum(len(lines) for lines, _ in given) <= 2.5 * len(questions)
    assert with_model.memory.matching("ada", "Write a poem about autumn") == []
