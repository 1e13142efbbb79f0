"""`python -m unittest -v FILE...` for any layout. It runs under the project's Python, which may be an old one.

unittest's own discovery skips folders that are not packages, and given files by name it gives up at a broken one.
"""

import importlib
import sys
import unittest
from pathlib import Path


class Unloadable(unittest.TestCase):
    """Stands for a file that cannot be imported, or that skips itself, so that the other files still run."""

    def __init__(self, path: Path, error: BaseException) -> None:
        super().__init__()
        self.path, self.error = path, error

    def __str__(self) -> str:
        return f"{self.path} (cannot be imported)"

    def runTest(self) -> None:
        raise self.error


def load(path: Path) -> "unittest.TestSuite | Unloadable":
    # The tests may import their neighbours, or their own package by its name.
    top = path.absolute().parent
    while (top / "__init__.py").exists() and top != top.parent:
        top = top.parent
    sys.path.insert(1, str(top))
    # Named from the project's root where that can be done, as two folders may each have a file of this name.
    is_plain = Path.cwd() in top.parents and top == path.absolute().parent and "." not in str(path.parent)
    parts = (path if is_plain else path.absolute().relative_to(top)).with_suffix("").parts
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
    print(f"collected {tests.countTestCases()} items", flush=True)
    result = unittest.TextTestRunner(verbosity=2, buffer=True).run(tests)
    sys.exit(not result.wasSuccessful())


if __name__ == "__main__":
    main()
