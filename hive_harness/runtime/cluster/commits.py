"""Move commits between the hive's machine and a node, as packs of what the other side lacks.

A pack is a bundle without the names. A bundle can only hold commits that have a ref, which a merge under check has not.
"""

import itertools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from hive_harness.base.files import MEGABYTE
from hive_harness.base.git import GitRunner

_CHUNK = 4 * MEGABYTE
# As `git fetch` does, so that a repository does not get one more pack for each turn.
_FEW_OBJECTS = 100


def present(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """The id of each of these objects that the repository has."""
    if not (asked := list(dict.fromkeys(names))):
        return {}
    lines = GitRunner(folder).run("cat-file", "--batch-check=%(objectname)", stdin="\n".join([*asked, ""]).encode())
    return {name: line for name, line in zip(asked, lines.decode().splitlines(), strict=True) if " " not in line}


def refs_of(folder: Path, *arguments: str) -> dict[str, str]:
    lines = GitRunner(folder).run("for-each-ref", "--format=%(refname) %(objectname)", *arguments)
    return dict(line.split(" ") for line in lines.decode(errors="surrogateescape").split("\n")[:-1])


class Source:
    """Served to the other side."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, itertools.count()
        self._packs: dict[int, IO[bytes]] = {}

    def pack(self, wanted: Sequence[str], had: Sequence[str]) -> int:
        """Gives the number under which to read it."""
        revisions = [*wanted, *(f"^{commit}" for commit in present(self._folder, had)), ""]
        pack = self._packs[number := next(self._numbers)] = tempfile.TemporaryFile()  # noqa: SIM115
        options = "--revs", "--thin", "--delta-base-offset", "--stdout", "--quiet"
        GitRunner(self._folder).run("pack-objects", *options, stdin="\n".join(revisions).encode(), stdout=pack)
        pack.seek(0)
        return number

    def read(self, number: int) -> bytes:
        """A chunk that is not full is the last."""
        if len(chunk := self._packs[number].read(_CHUNK)) < _CHUNK:
            self._packs.pop(number).close()
        return chunk


def fetch(source: Source, folder: Path, wanted: Sequence[str], had: Sequence[str], *, may_unpack: bool) -> None:
    """Without `may_unpack` it is all or nothing: whoever finds one of the commits there has its files and its past."""
    git, number = GitRunner(folder), source.pack(wanted, had)
    with tempfile.TemporaryFile(buffering=0) as pack:
        while pack.write(source.read(number)) == _CHUNK:
            pass
        pack.seek(8)
        is_small = int.from_bytes(pack.read(4)) < _FEW_OBJECTS
        pack.seek(0)
        command = ["unpack-objects", "-q"] if may_unpack and is_small else ["index-pack", "--stdin", "--fix-thin"]
        git.run(*command, stdin=pack)
    if may_unpack:
        revisions = "\n".join([*wanted, *(f"^{commit}" for commit in had), ""])
        git.run("rev-list", "--objects", "--quiet", "--stdin", stdin=revisions.encode())
