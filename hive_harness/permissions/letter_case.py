"""On a disk that ignores case, `.ENV` is `.env`. The disk is asked only once such a spelling would change a verdict."""

import os

from hive_harness.base.files import is_within, list_names


def has_other_spellings(path: str) -> bool:
    """Whether an absolute path may lead to the same file when it is written in another case."""
    folder, name = os.path.split(path)
    while name:
        if os.path.exists(path):
            # The disk's own answer, which also holds for a file that is yet to be made.
            if any(other != name and _is_same(path, f"{folder}/{other}") for other in (name.swapcase(), name.lower())):
                return True
        elif name.casefold() in _folded_names(folder):  # It can only have meant that one.
            return True
        path, (folder, name) = folder, os.path.split(folder)
    return False


def lies_in(path: str, folder: str) -> bool:
    """As `is_within`, for a folder that is guarded."""
    return is_within(path, folder) or (is_within(path.casefold(), folder.casefold()) and has_other_spellings(path))


def _is_same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def _folded_names(folder: str) -> set[str]:
    try:
        return {name.casefold() for name in list_names(folder)}
    except OSError:
        return set()
