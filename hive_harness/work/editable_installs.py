"""Refuse the editable installs that `python_startup/sitecustomize.py` cannot lead to a worktree."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hive_harness.base.errors import HiveError
from hive_harness.base.files import UnreadableError, list_names, read_regular
from hive_harness.base.text import one_line

STARTUP = Path(__file__).with_name("python_startup")

_OWN_VENV = "have `worktree_setup` make a venv in the worktree, and start the hive with no other venv active"
_BUILDS_ON_IMPORT = re.compile(r"MesonpyMetaFinder|ScikitBuildRedirectingFinder")
_EXTENSION = re.compile(r"(\w+)\.(?:abi3|cpython-.+|pypy.+)\.so")
_QUOTED_PATH = re.compile(r"""['"](/[^'"\n]+)['"]""")
_WORD = re.compile(r"""(?<=")[^"$]+(?=")|(?<=')[^']+(?=')|[^\s"';&|()<>=:]+""")
_SETS_PATH = re.compile(r"(?<![\w${])PYTHONPATH=")
_REPLACES_PATH = re.compile(r"(?<![\w${])PYTHONPATH *:?=(?!.*\$[{(]?PYTHONPATH)\S*")
_IGNORES_PATH = re.compile(
    r"""(?:python[\d.]*|\$[{(]?PYTHON\w*[})]?)["']?(?: +-[XW] *\S+| +-[bBdOPqsSuv]+)* +-[bBdOPqsSuv]*[IE]"""
    r"|\benv +(?:-i|-|--ignore-environment)(?= )|(?:\bunset +(?:[\w-]+ +)*|-u *|--unset[= ])PYTHONPATH\b"
)


class Install(NamedTuple):
    file: Path  # The `.pth` file or the link, in site-packages.
    source: Path  # What it leads to, in the checkout.
    builds_on_import: bool = False


def require_movable(checkout: Path, tree: Path, workdir: Path, env: Mapping[str, str]) -> None:
    """Raise HiveError for an install whose compiled part only the checkout has."""
    venvs = (Path(os.path.realpath(folder / ".venv/pyvenv.cfg")) for folder in (tree, workdir))
    if any(marker.is_relative_to(tree) and marker.exists() for marker in venvs):
        return
    for install in _installs(checkout, tree, workdir, env):
        said = f"the editable install {install.file}"
        if install.builds_on_import:
            raise HiveError(f"{said} is built in {checkout}, so a worktree cannot use it", fix=_OWN_VENV)
        if missing := next(_missing_extensions(install.source, tree / install.source.relative_to(checkout)), None):
            fix = "have `worktree_setup` build it in place, or make a .venv in the worktree"
            raise HiveError(f"{said} needs the compiled {missing}, which the worktree lacks", fix=fix)


def guarded(command: str, checkout: Path, tree: Path, workdir: Path, env: Mapping[str, str]) -> str:
    """A command that keeps `STARTUP` on its PYTHONPATH. Raises HiveError where that takes more than adding it."""
    words = [os.path.expanduser(word) for word in _WORD.findall(_expanded(command, env))]
    scripts = {path: _text(path) for path in _scripts(words, workdir)}
    words += [word for text in scripts.values() for word in _WORD.findall(_expanded(text, env)) if "/bin/" in word]
    if install := next(_installs(checkout, tree, workdir, env, words), None):
        found = [("the check", _IGNORES_PATH.search(command))]
        for path, text in scripts.items():
            code = re.sub(r"(?m)^\s*#(?!!).*", "", text)
            found.append((path.name, _IGNORES_PATH.search(code) or _REPLACES_PATH.search(code)))
        for place, match in found:
            if match:
                cause = f"`{one_line(match[0], 60)}` in {place} drops PYTHONPATH"
                text = f"{cause}, so the editable install {install.file} would test {checkout}, not the merge"
                raise HiveError(text, fix=f"keep $PYTHONPATH there, or {_OWN_VENV}")
    return _SETS_PATH.sub(lambda match: f"{match[0]}{shlex.quote(str(STARTUP))}:", command)


def _expanded(text: str, env: Mapping[str, str]) -> str:
    return re.sub(r"\$\{?(\w+)\}?", lambda match: env.get(match[1], match[0]), text)


def _scripts(words: Sequence[str], workdir: Path) -> Iterator[Path]:
    """The shell scripts and makefiles that a command names."""
    for word in words:
        path = workdir / word
        if word == "make":
            yield from (workdir / name for name in ("GNUmakefile", "makefile", "Makefile"))
        elif path.suffix in (".sh", ".bash", ".mk") or re.match(r"#!.*sh\b", _text(path)):
            yield path


def _installs(
    checkout: Path, tree: Path, workdir: Path, env: Mapping[str, str], words: Sequence[str] = ()
) -> Iterator[Install]:
    """Those of each Python that is active, first on PATH, linked into the tree, or named by one of `words`."""
    programs = [shutil.which(name, path=env.get("PATH")) or "" for name in ("python", "python3")]
    prefixes = [workdir / word.rpartition("/bin/")[0] for word in (*programs, *words) if "/bin/" in word]
    prefixes += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
    prefixes += [folder / name for folder in (tree, workdir) for name in (".venv", "venv", "env")]
    for prefix in dict.fromkeys(Path(os.path.realpath(prefix)) for prefix in prefixes):
        for site in prefix.glob("lib/python*/site-packages"):
            for install in _installs_in(site):
                others = (folder for folder in (tree, prefix) if not checkout.is_relative_to(folder))
                if install.source.is_relative_to(checkout) and not any(map(install.source.is_relative_to, others)):
                    yield install


def _installs_in(site: Path) -> Iterator[Install]:
    for name in list_names(site):
        if os.path.islink(link := f"{site}/{name}"):
            yield Install(Path(link), Path(os.path.realpath(link)))
        elif name.endswith(".pth"):
            for line in filter(None, _text(site / name).splitlines()):
                module = re.match(r"import\s+(\w+)", line)
                hook = line + _text(site / f"{module[1]}.py") if module else ""
                for path in _QUOTED_PATH.findall(hook) if module else [line.rstrip()]:
                    yield Install(
                        site / name, Path(os.path.realpath(site / path)), bool(_BUILDS_ON_IMPORT.search(hook))
                    )


def _missing_extensions(source: Path, twin: Path) -> Iterator[Path]:
    """Only in folders that the tree has too, which leaves out those of builds and venvs."""
    if source.name == "__init__.py":
        source, twin = source.parent, twin.parent
    if source.is_dir() and twin.is_dir() and not twin.is_symlink():
        with os.scandir(source) as entries:
            for entry in entries:
                if entry.name.isidentifier() and entry.is_dir(follow_symlinks=False):
                    yield from _missing_extensions(source / entry.name, twin / entry.name)
                elif (module := _EXTENSION.fullmatch(entry.name)) and not any(twin.glob(f"{module[1]}.*so")):
                    yield source / entry.name


def _text(path: Path) -> str:
    with contextlib.suppress(OSError, UnreadableError):
        return os.fsdecode(read_regular(path, follow_links=True)).replace("\0", "")
    return ""
