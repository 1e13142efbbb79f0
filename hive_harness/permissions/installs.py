"""Which commands install a local project, and into which environment."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hive_harness.base.files import UnreadableError, read_regular
from hive_harness.permissions.git.repositories import first_line
from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.options import Options

GLOBAL = "/"
"""As an environment: the system's, or the one in the user's home."""

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*")
_PIP = re.compile(r"pip[\d.]*")
_PIP_SYNTAX = (
    "e/editable= r/requirement= requirements= c/constraint= t/target= prefix= root= p/python= i/index-url= "
    "extra-index-url= f/find-links= C/config-settings= cache-dir= log= directory= project= from= with= user system "
    "dry-run active no-sync no-project seed without-pip path= h/help"
)
_NODE_SYNTAX = "g/global location= C/prefix= w/workspace= filter= dry-run h/help v/version"
_NODE_INSTALLS = ("install", "i", "in", "add", "ci", "update")
_LOCAL_REQUIREMENT = re.compile(r"^[ \t]*(?:-e|--editable|\.|(?:\S+ @ )?file:)", re.MULTILINE)
_INCLUDED = re.compile(r"^[ \t]*(?:-r|--requirement)[\s=]*([^\s\0]+)", re.MULTILINE)
_DEEPEST_INCLUDE = 3


class Install(NamedTuple):
    environment: str
    """Its folder, with no links in it. It may be GLOBAL or UNKNOWN."""
    is_python: bool = True


Venvs = Mapping[str, bool]
"""The folders of those that a call has made so far, each with whether it has pip."""


def venv_made_by(invocation: Invocation) -> Venvs:
    program, options = _read(invocation)
    match program, options.operands:
        case "venv" | "virtualenv", [*_, name]:
            return {invocation.path(name): not options.has("without-pip")}
        case "uv", ["venv" | "sync", *names]:
            return {invocation.path([*names, ".venv"][0]): options.has("seed")}
    return {}


def install_by(invocation: Invocation, venvs: Venvs) -> Install | None:
    if invocation.program in ("npm", "pnpm", "yarn", "bun"):
        return _node(invocation, Options(invocation.words[1:], _NODE_SYNTAX))
    program, options = _read(invocation)
    if options.has("dry-run help"):
        return None
    match program, options.operands:
        case "pip", ["install", *names] if _names_a_project(invocation, options, names):
            return Install(_chosen(invocation, options) or _environment_of(invocation, venvs))
        case "setup.py" | "flit", verbs if "develop" in verbs or "install" in verbs:
            return Install(_chosen(invocation, options) or _environment_of(invocation, venvs))
        case "uv", _:
            folder = invocation.path([".", *options.values("directory")][-1])
            return _uv(invocation._replace(folder=folder), options, venvs)
        case "pipx", ["install" | "inject", *names] if _names_a_project(invocation, options, names):
            return Install(GLOBAL)
        case ("poetry" | "pdm" | "pipenv", ["install" | "sync" | "add" | "update", *_]) | ("maturin", ["develop", *_]):
            # With none active, these make an environment for each folder.
            return Install(_active(invocation) or _nearest(invocation, ".venv"))
        case "cargo", ["install", *_] if options.has("path"):
            return Install(_chosen(invocation, options) or GLOBAL, is_python=False)
    return None


def _read(invocation: Invocation) -> tuple[str, Options]:
    program, arguments = invocation.program, list(invocation.words[1:])
    if _PYTHON.fullmatch(program):
        program, arguments = _script_of(arguments)
    return "pip" if _PIP.fullmatch(program) else program, Options(arguments, _PIP_SYNTAX)


def _script_of(arguments: list[str]) -> tuple[str, list[str]]:
    """The module or the script that Python runs, and its arguments."""
    for index, word in enumerate(arguments):
        if module := re.fullmatch(r"-[A-Za-z]*?m(.*)", word):
            name, *rest = [*filter(None, [module[1]]), *arguments[index + 1 :]] or [""]
            return name, rest
        if not word.startswith("-") and arguments[index - 1] not in ("-W", "-X"):
            return os.path.basename(word), arguments[index + 1 :]
    return "", []


def _uv(invocation: Invocation, options: Options, venvs: Venvs) -> Install | None:
    match options.operands:
        case ["pip", "install" | "sync", *names] if _names_a_project(invocation, options, names):
            # With no `.venv` here, uv goes on to the folders above.
            near = _nearest(invocation, ".venv")
            near = near if near in venvs or os.path.isdir(near) else UNKNOWN
            return Install(_chosen(invocation, options) or _active(invocation) or near)
        case ["tool", "install", *names] if _names_a_project(invocation, options, names):
            return Install(GLOBAL)
        case ["sync" | "run" | "add" | "remove", *_] if not options.has("no-sync no-project"):
            named = invocation.variables.get("UV_PROJECT_ENVIRONMENT")
            active = _active(invocation) if options.has("active") else None
            return Install(active or (invocation.path(named) if named else _nearest(invocation, ".venv")))
    return None


def _node(invocation: Invocation, options: Options) -> Install | None:
    verb, *names = options.operands or ["install" if invocation.program == "yarn" else ""]
    prefix = next(map(invocation.path, options.values("prefix")), None)
    if options.has("dry-run help version"):
        return None
    is_global = options.has("global") or options.values("location") == ["global"] or verb == "global"
    # Only npm links a folder by way of the global environment.
    links_folder = invocation.program == "npm" and any(map(_is_path, names))
    if verb in ("link", "ln") and (is_global or links_folder or not names):
        return Install(prefix or GLOBAL, is_python=False)
    if is_global and verb in (*_NODE_INSTALLS, "global"):
        return Install(prefix or GLOBAL, is_python=False) if not names or any(map(_is_path, names)) else None
    if verb in _NODE_INSTALLS:
        modules = _nearest(invocation._replace(folder=prefix or invocation.folder), "node_modules")
        return Install(modules, is_python=False)
    return None


def _is_path(name: str) -> bool:
    return name.startswith((".", "/", "file:", UNKNOWN)) or "file://" in name


def _names_a_project(invocation: Invocation, options: Options, names: list[str]) -> bool:
    are_lists = options.operands[:2] == ["pip", "sync"]
    if options.has("editable") or (not are_lists and any(_is_local(invocation, name) for name in names)):
        return True
    lists = options.values("requirement requirements") + (names if are_lists else [])
    return any(_LOCAL_REQUIREMENT.search(text) for name in lists for text in _requirements(invocation.path(name)))


def _is_local(invocation: Invocation, name: str) -> bool:
    return _is_path(name) or name.endswith(".whl") or ("/" in name and os.path.exists(invocation.path(name)))


def _requirements(path: str, depth: int = 0) -> Iterator[str]:
    """The text of a file of requirements, and of those that it includes."""
    try:
        text = "" if UNKNOWN in path or depth > _DEEPEST_INCLUDE else os.fsdecode(read_regular(path, 2**22))
    except (OSError, UnreadableError):
        return
    yield text
    for name in _INCLUDED.findall(text)[:20]:
        yield from _requirements(os.path.join(os.path.dirname(path), name), depth + 1)


def _chosen(invocation: Invocation, options: Options) -> str | None:
    """The environment that the options name."""
    if options.has("user system"):
        return GLOBAL
    for folder in options.values("target root prefix"):
        return invocation.path(folder)
    for python in options.values("python"):
        if "/" in python or os.path.isdir(invocation.path(python)):
            return invocation.path(os.path.dirname(python) if _PYTHON.fullmatch(os.path.basename(python)) else python)
    return None


def _active(invocation: Invocation) -> str | None:
    variables = invocation.variables
    conda = variables.get("CONDA_PREFIX") if variables.get("CONDA_DEFAULT_ENV") != "base" else None
    folder = variables.get("VIRTUAL_ENV") or conda
    return invocation.path(folder) if folder else None


def _nearest(invocation: Invocation, name: str) -> str:
    """Where `.venv` or `node_modules` is, in the folder or above it in its repository. It may be a link."""
    folder = invocation.folder
    while folder != UNKNOWN and os.path.isdir(folder) and folder != "/":
        if os.path.lexists(f"{folder}/{name}") or os.path.lexists(f"{folder}/.git"):
            return invocation.path(f"{folder}/{name}")
        folder = os.path.dirname(folder)
    return invocation.path(name)


def _environment_of(invocation: Invocation, venvs: Venvs) -> str:
    """That of the Python that runs a program. The program itself may be a link to the system's."""
    folder, name = os.path.split(invocation.words[0])
    if not folder:
        folder = next(_folders_with(invocation, name, venvs), GLOBAL)
    if (folder := invocation.path(folder)) == UNKNOWN:
        return UNKNOWN
    # The scripts of an environment that was copied still start the Python of the original.
    started = re.match(r"#!\s*(/\S+)/python[\d.]*\b", first_line(f"{folder}/{name}"))
    return invocation.path(started[1]) if started else folder


def _folders_with(invocation: Invocation, name: str, venvs: Venvs) -> Iterator[str]:
    active = _active(invocation)
    for folder in map(invocation.path, filter(None, invocation.variables.get("PATH", "").split(os.pathsep))):
        venv = os.path.dirname(folder)
        is_coming = (venv == active or venv in venvs) and not os.path.exists(folder)
        will_have_it = is_coming and (venvs.get(venv, True) or not _PIP.fullmatch(name))
        if folder == UNKNOWN or will_have_it or os.path.exists(f"{folder}/{name}"):
            yield folder
