"""`python -m unittest FILE...` for any layout. It runs under the project's Python, which may be an old one.

unittest's own discovery skips folders that are not packages, and given files by name it gives up at a broken one.
"""

import importlib
import json
import sys
import types
import unittest
from pathlib import Path
from typing import Any


class Unloadable(unittest.TestCase):
    """Stands for a file that cannot be imported, or that skips itself, so that the other files still run."""

    def __init__(self, path: Path, error: BaseException) -> None:
        super().__init__()
        self.path, self.error = path, error

    def __str__(self) -> str:
        return f"{self.path}, on import"

    def runTest(self) -> None:
        raise self.error


def tell(*facts: object) -> None:
    """On a line of its own, which nothing that the tests print is mistaken for."""
    print(f"\n@unittest {json.dumps(facts)}", file=sys.__stdout__, flush=True)


class Teller(unittest.TestResult):
    """Tells each test's outcome as it ends, so that a run that is stopped still shows how far it got."""

    last_told: object = None

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        tell("started", str(test))

    def ended(self, test: unittest.TestCase, outcome: str, error: Any = None) -> None:
        if test is not self.last_told:  # A test with several failing subtests counts once.
            tell("ended", str(test), outcome, f"{error[0].__name__}: {error[1]}"[:300] if error else "")
        self.last_told = test

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.ended(test, "ok")

    def addFailure(self, test: unittest.TestCase, error: Any) -> None:
        super().addFailure(test, error)
        self.ended(test, "FAIL", error)

    def addError(self, test: unittest.TestCase, error: Any) -> None:
        super().addError(test, error)
        self.ended(test, "ERROR", error)

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, error: Any) -> None:
        if error:
            self.addFailure(test, error)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self.ended(test, "skipped")

    def addExpectedFailure(self, test: unittest.TestCase, error: Any) -> None:
        self.ended(test, "xfail")

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:
        super().addUnexpectedSuccess(test)
        self.ended(test, "FAIL")


def claim_name(folder: str) -> None:
    """A folder with no __init__.py loses to any installed package of its name, and many install a `tests`."""
    if folder not in sys.modules and not Path(folder, "__init__.py").exists() and not Path(f"{folder}.py").exists():
        sys.modules[folder] = types.ModuleType(folder)
        sys.modules[folder].__path__ = [str(Path(folder).absolute())]


def load(path: Path) -> "unittest.TestSuite | Unloadable":
    # The tests may import their neighbours, or their own package by its name.
    top = path.absolute().parent
    while (top / "__init__.py").exists() and top != top.parent:
        top = top.parent
    sys.path.insert(1, str(top))
    # Named from the project's root where that can be done, as two folders may each have a file of this name.
    is_plain = Path.cwd() in top.parents and top == path.absolute().parent and "." not in str(path.parent)
    parts = (path if is_plain else path.absolute().relative_to(top)).with_suffix("").parts
    if is_plain:
        claim_name(parts[0])
    try:
        module = importlib.import_module(".".join(parts))
        if not path.samefile(module.__file__ or ""):
            raise ImportError(f"its name is taken by {module.__file__}")
    except (Exception, SystemExit) as error:  # noqa: BLE001
        return Unloadable(path, error)
    return unittest.defaultTestLoader.loadTestsFromModule(module)


def main() -> None:
    sys.path[0] = str(Path.cwd())
    paths = [Path(name) for name in sys.argv[1:]]
    del sys.argv[1:]
    tests = unittest.TestSuite(map(load, paths))
    tell("collected", tests.countTestCases())
    result = Teller()
    tests.run(result)
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
