import os

import pytest

from hive_harness import HiveError
from hive_harness.library import Hit, NotFoundError, scan_folder
from tests.library.shelf import ROUTES, UNTIDY, agent, from_git, write


def names(result):
    return [(hit.element.name, hit.element.source) for hit in result.hits]


class Broken:
    display_name = "Broken"

    def __init__(self, places):
        pass

    def elements(self, *, refresh):
        raise RuntimeError("it is down")


def test_a_search_stops_at_the_first_hit_or_merges_the_copies(index, shelf, tmp_path):
    write(tmp_path / "project", {".claude/agents/x.md": agent("Coder")})
    shelf.commit({"coder.md": agent("Coder")})
    first = index().search("coder", "agent")
    assert (names(first), [*first.timings], first.not_asked) == (
        [("Coder", "local")],
        ["local"],
        ["github", "collection"],
    )
    for result in (
        index().search("coder", "agent", include_all=True),
        index({"stop_on_first": False}).search("coder", "agent"),
        index().search("coder", "agent", options={"checkAllForUpdates": True}),
    ):
        [hit] = result.hits
        shadows = [(copy["source"], copy["differs"]) for copy in hit.to_dict()["shadows"]]
        assert (shadows, len(result.timings)) == ([("github", False), ("collection", True)], 3)
    assert names(index().search("coder", "agent", preferred="collection")) == [("coder", "collection")]
    assert names(index().search("coder", "agent", priority=["github", "local"])) == [("Coder", "github")]
    assert names(index().search("coder", "agent", sources=["collection", "github"])) == [("Coder", "github")]
    assert names(index({"priority": ["local"]}).search("tester")) == []
    assert names(index().search("one task at a time")) == [("Coder", "local")]


def test_the_best_match_comes_first_and_any_text_is_a_query(index, shelf):
    shelf.commit({"a.md": agent("a", "tags: [rust]"), "b.md": agent("rust-pro"), "c.md": agent("Rust")})
    assert [name for name, _ in names(index().search("RUST"))] == ["Rust", "rust-pro", "a"]
    assert (len((found := index().search("rust", limit=1)).hits), found.total) == (1, 3)
    assert index().search("(*[\\ \0").hits == []
    with pytest.raises(HiveError, match="Unknown source: nowhere"):
        index().search(preferred="nowhere")


def test_resolve_is_exact_and_lists_the_nearest(index, shelf):
    shelf.commit({"deep/er/critique.md": UNTIDY, "routes/SKILL.md": ROUTES, "r.md": agent("routes")})
    assert index().resolve("api-critic").file == "deep/er/critique.md"
    for name in ("api-crit", "critique"):
        with pytest.raises(NotFoundError, match="nearest: API-Critic"):
            index().resolve(name)
    with pytest.raises(HiveError, match="--type agent or skill"):
        index().resolve("routes")


def test_a_failing_source_warns_or_raises(index):
    options = {"sources": {"broken": Broken}}
    result = index({"priority": ["broken", "collection"]}, **options).search("tester", "agent")
    assert (names(result), result.warnings) == ([("tester", "collection")], ["source broken: it is down"])
    with pytest.raises(HiveError, match="source broken: it is down"):
        index({"priority": ["broken", "collection"], "fallback_on_error": False}, **options).search("tester")


def test_the_order_the_fallback_and_the_merge_can_be_replaced(index, shelf):
    shelf.commit({"coder.md": agent("coder")})
    assert index(order=lambda priority, _: priority[::-1]).resolve("coder").source == "collection"
    last_wins = index(merge=lambda copies: Hit(copies[-1], copies[:-1]))
    assert names(last_wins.search("coder", "agent", include_all=True)) == [("coder", "collection")]
    with pytest.raises(HiveError, match="it is down"):
        index({"priority": ["broken"]}, sources={"broken": Broken}, fallback=lambda *_: False).search()


def test_a_source_plugs_in_by_an_entry_point(team, tmp_path):
    plugin = {
        "attic.py": "from hive_harness.library import scan_folder\n"
        "class Attic:\n"
        "    display_name = 'The attic'\n"
        "    def __init__(self, places): self.warn = places.warn\n"
        "    def elements(self, *, refresh): return scan_folder(__file__[:-3] + '-files', self.warn)\n",
        "attic-files/bat.md": agent("bat"),
        "attic-1.dist-info/METADATA": "Name: attic\nVersion: 1\n",
        "attic-1.dist-info/entry_points.txt": "[hive_harness.library_sources]\nattic = attic:Attic\n",
    }
    env = {"PYTHONPATH": str(write(tmp_path / "plugin", plugin))}
    team.run("library", "sources", "order", "local", "attic", env=env)
    assert "The attic" in team.run("library", "sources", env=env).stdout
    assert "from attic" in team.run("agent", "add", "b", "--template", "bat", env=env).stdout


def test_untidy_files_of_any_layout(tmp_path, warnings):
    files = {
        "plugins/api/agents/critique.md": UNTIDY,
        "crlf.md": b"\xef\xbb\xbf" + agent("crlf").replace("\n", "\r\n").encode(),
        "utf16.MD": agent("wide").encode("utf-16"),
        "agents/no-name.md": "---\ndescription: >\n  Folded\n  text\n---\nBody",
        "skills/pdf/SKILL.md": "---\ndescription: 'Reads PDFs'\n---\n",
        "skills/pdf/reference.md": agent("reference"),
        "bomb.md": agent("bomb", "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
            f"{b}: &{b} [{', '.join(['*' + a] * 9)}]\n" for a, b in zip("abcdefghij", "bcdefghijk", strict=True)
        )),
        "README.md": "# No front matter",
        "notes.md": "---\nA rule, then prose.",
        "docs/page.md": "---\ntitle: Page\ndescription: A web page\n---\n",
        "commands/fix.md": "---\ndescription: A slash command\n---\n",
        ".github/ISSUE_TEMPLATE/bug.md": "---\nname: Bug\nabout: Report\n---\n",
    }  # fmt: skip
    found = scan_folder(write(tmp_path / "any", files), warnings.append)
    assert {element.key: element.description for element in found} == {
        "agent/api-critic": "Use when reviewing an API.",
        "agent/crlf": "The crlf agent",
        "agent/wide": "The wide agent",
        "agent/no-name": "Folded text",
        "agent/bomb": "The bomb agent",
        "skill/pdf": "Reads PDFs",
    }
    assert warnings == []


def test_each_unreadable_file_is_a_warning_that_names_it(index, tmp_path, warnings):
    bad = {"binary.md": b"---\nname: \xff\xfe", "open.md": "---\nname: open\n", "huge.md": agent("h", body="x" * 2**21)}
    folder = write(tmp_path / "project/.claude/agents", bad | {"good.md": agent("good")})
    os.mkfifo(folder / "pipe.md")
    (folder / "dangling.md").symlink_to("nothing")
    (folder / "itself.md").symlink_to("itself.md")
    (folder / "outside.md").symlink_to(write(tmp_path, {"elsewhere.md": agent("elsewhere")}) / "elsewhere.md")
    (folder / "circle").symlink_to("..")
    for _ in ("cold", "warm"):
        result = index().search()
        assert names(result) == [("good", "local")]
        for name in [*bad, "pipe.md", "dangling.md", "itself.md", "outside.md"]:
            assert sum(name in text for text in result.warnings) == 1, name


def test_a_skill_may_be_linked_from_elsewhere_in_the_project(index, tmp_path):
    project = write(tmp_path / "project", {"shared/routes/SKILL.md": ROUTES, ".claude/skills/.keep": ""})
    (project / ".claude/skills/routes").symlink_to("../../shared/routes")
    assert names(index().search("routes")) == [("routes", "local")]


def test_the_cache_follows_edits_and_survives_damage(index, tmp_path):
    for name in ("aaa", "bbb"):
        write(tmp_path / "root", {"library/agents/x.md": agent(name)})
        assert names(index().search()) == [(name, "local")]
    index().search(include_all=True)
    for damage in ("{", "[1]", '{"facts-1": {"agents/x.md": 3}}'):
        for path in (tmp_path / "cache").rglob("*.json"):
            path.write_text(damage)
        assert names(index().search(include_all=True))[0] == ("bbb", "local")


def test_a_result_is_its_hits_and_arguments_may_be_loosely_spelled(index):
    result = index().search("coder", "Agents", sources="Collection", limit=1)
    assert [(hit.name, hit.type, hit.source) for hit in result] == [("coder", "agent", "collection")]
    assert (len(result), result[0]) == (1, result.hits[0])
    assert {hit.type for hit in index().search(None, "policies")} == {"policy"}
    assert not index().search(sources=[])
    with pytest.raises(HiveError, match="Unknown source: Attic"):
        index().search(sources={"Attic"})


@from_git
def test_a_warning_names_a_file_by_its_repository_and_not_by_the_cache(index, shelf):
    shelf.commit({"deep/latin.md": b"---\nname: caf\xe9\n---\n"})
    [warning] = index().search("anything").warnings
    assert ": deep/latin.md:2: " in warning
    assert "/git/" not in warning
