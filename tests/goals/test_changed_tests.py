import pytest

from hive_harness.work.changed_tests import changed_tests
from hive_harness.work.repository import Repository

PYTHON = """import a
class TestA:
    def test_one(self):
        assert 1

    def test_two(self):
        assert 2
"""
GO = 'import "testing"\nfunc TestOne(t *testing.T) {\n\twant(1)\n}\n\nfunc TestTwo(t *testing.T) {\n\twant(2)\n}\n'
JS = "describe('a', () => {\n  it('adds up', () => {\n    want(1)\n  })\n  test(\"b\", () => want(2))\n})\n"
RUST = "fn add() -> u8 { 1 }\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() {\n        want(2);\n    }\n}\n"
JAVA = "class ATest {\n    @Test\n    void adds() {\n        want(1);\n    }\n}\n"
CASES = [
    ("tests/test_a.py", PYTHON, "import b\n" + PYTHON + "\n    def test_new(self):\n        assert 3\n", []),
    (
        "tests/test_b.py",
        PYTHON,
        PYTHON.replace("    def test_two", "    @skip(\n        1\n    )\n    def test_two"),
        ["changed: {}: test_two"],
    ),
    ("tests/test_c.py", PYTHON, "pytestmark = skip\n" + PYTHON, ["changed: {}, outside its tests"]),
    ("tests/test_d.py", PYTHON, None, ["removed: {}: test_one", "removed: {}: test_two"]),
    ("tests/expected.txt", "1\n", "2\n", ["changed: {}"]),
    ("tests/test_new.py", None, PYTHON, []),
    ("src/contest.py", PYTHON, "", []),
    ("src/a_test.go", GO, GO.replace("want(2)", "t.Skip()"), ["changed: {}: TestTwo"]),
    ("src/a.spec.ts", JS, JS.replace("it(", "it.skip("), ["changed: {}: adds up"]),
    ("src/a.rs", RUST, RUST.replace("1", "3"), []),
    ("src/b.rs", RUST, RUST.replace("2", "3"), ["changed: {}: adds"]),
    ("src/ATest.java", JAVA, JAVA.replace("@Test", "@Test\n    @Disabled"), ["changed: {}: adds"]),
]


@pytest.mark.parametrize(("name", "before", "after", "expected"), CASES, ids=[case[0] for case in CASES])
def test_changed_tests_are_named_and_new_ones_are_not(backlog, name, before, after, expected):
    start = backlog.commit(name, before) if before else backlog.git("rev-parse", "HEAD")
    if after is None:
        backlog.git("rm", "-q", name)
    backlog.commit(*(("other", "") if after is None else (name, after)))
    project = Repository(backlog.project)
    assert changed_tests(project, project.changes("diff", start, "HEAD")) == [line.format(name) for line in expected]
