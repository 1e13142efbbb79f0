"""Programs that run other commands, and where in their arguments those are."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hive_harness.permissions.shell.words import Word
from hive_harness.permissions.steps import EVERY_VARIABLE


class _Syntax(NamedTuple):
    valued: str = ""
    """The options that take a value."""
    operands: int = 0
    """How many arguments come before the command."""


TRANSPARENT = {
    "builtin": _Syntax(),
    "caffeinate": _Syntax("-t -w"),
    "chrt": _Syntax("", 1),
    "command": _Syntax(),
    "exec": _Syntax("-a"),
    "gtimeout": _Syntax("-k -s --kill-after --signal", 1),
    "ionice": _Syntax("-c -n --class --classdata"),
    "nice": _Syntax("-n --adjustment"),
    "nohup": _Syntax(),
    "setsid": _Syntax(),
    "stdbuf": _Syntax("-i -o -e --input --output --error"),
    "taskset": _Syntax("", 1),
    "time": _Syntax("-f -o --format --output"),
    "timeout": _Syntax("-k -s --kill-after --signal", 1),
}
_OPAQUE = {
    "busybox": _Syntax(),
    "chroot": _Syntax("", 1),
    "coproc": _Syntax(),
    "doas": _Syntax("-u -C"),
    "env": _Syntax("-u -C -S --unset --chdir --split-string"),
    "flock": _Syntax("-w -E --timeout", 1),
    "ltrace": _Syntax("-e -o -p"),
    "nsenter": _Syntax("-t"),
    "parallel": _Syntax("-j -n -N -I --jobs"),
    "pkexec": _Syntax("--user"),
    "runuser": _Syntax("-u -g"),
    "strace": _Syntax("-e -o -p -s"),
    "su": _Syntax("-s -g", 1),
    "sudo": _Syntax("-u -g -h -p -C -D -R -T -U --user --group --chdir"),
    "unshare": _Syntax(),
    "watch": _Syntax("-n --interval"),
    "xargs": _Syntax("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs"),
}
ALWAYS_OPAQUE = {*_OPAQUE, "eval"}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh"}
_CLEARS_ENVIRONMENT = {"sudo", "doas", "su", "runuser", "pkexec"}
_FIND_ACTIONS = {
    "find": ("-exec", "-execdir", "-ok", "-okdir"),
    "fd": ("-x", "-X", "--exec", "--exec-batch"),
    "fdfind": ("-x", "-X", "--exec", "--exec-batch"),
}
_RUNNERS = {
    **dict.fromkeys(("uv", "poetry", "pdm", "pipenv", "hatch", "pixi", "rye"), ("run",)),
    **dict.fromkeys(("bundle", "npm", "pnpm", "yarn"), ("exec",)),
    **dict.fromkeys(("npx", "bunx", "uvx"), ()),
}
_GIT_SYNTAX = _Syntax("-C -c --git-dir --work-tree")
_RUNNER_SYNTAX = _Syntax("-p -e --with --python --project --directory --package --extra --group --env-file")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin")
ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?:\[[^\]]*\])?\+?=")


@dataclass
class Wrapping:
    own: Sequence[Word]
    """The arguments that are the wrapper's own."""
    commands: list[Sequence[Word]] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    transparent: bool = False
    opaque: bool = True
    reads_script: bool = False
    """It runs what it is fed."""
    changes: set[str] = field(default_factory=set)
    """The variables that it sets or unsets."""
    folder: Word | None = None


def unwrap(words: Sequence[Word]) -> Wrapping | None:
    """What a command runs in its turn. None for an ordinary command."""
    folder, program = os.path.split(words[0].text)
    arguments = words[1:]
    if program in TRANSPARENT:
        return _transparent(program, arguments, genuine=folder in _SYSTEM_FOLDERS)
    if program in _OPAQUE:
        return _opaque(program, arguments)
    if program in _SHELLS:
        return _shell(arguments)
    if program in _FIND_ACTIONS:
        return _find(arguments, _FIND_ACTIONS[program])
    if program in _RUNNERS:
        return _runner(arguments, _RUNNERS[program])
    return _git(arguments) if program == "git" else _builtin(program, arguments)


def _runner(arguments: Sequence[Word], action: tuple[str, ...]) -> Wrapping | None:
    if tuple(word.text for word in arguments[: len(action)]) != action:
        return None
    own, inner = _split(arguments[len(action) :], _RUNNER_SYNTAX)
    return Wrapping(own, [inner], opaque=False) if inner else None


def _git(arguments: Sequence[Word]) -> Wrapping | None:
    options, rest = _split(arguments, _GIT_SYNTAX)
    own, scripts = [*options, *rest[:2]], []
    match [word.text for word in rest]:
        case ["bisect", "run", _, *_]:
            return Wrapping(own, [rest[2:]], opaque=False)
        case ["submodule", "foreach", *_]:
            scripts = [" ".join(word.text for word in _split(rest[2:], _Syntax())[1])]
        case ["rebase", *texts]:
            own = list(arguments)
            scripts = [text for option, text in itertools.pairwise(texts) if option in ("-x", "--exec")]
            scripts += [text.removeprefix("--exec=") for text in texts if text.startswith("--exec=")]
    return Wrapping(own, scripts=scripts, opaque=False) if scripts else None


def _builtin(program: str, arguments: Sequence[Word]) -> Wrapping | None:
    texts = [word.text for word in arguments if word.text != "--"]
    if program == "eval":
        return Wrapping([], scripts=[" ".join(texts)])
    if program == "trap" and len(texts) > 1 and texts[0] and not texts[0].startswith("-"):
        return Wrapping([], scripts=texts[:1])
    if program == "alias" and (meanings := [text.partition("=")[2] for text in texts if "=" in text]):
        return Wrapping([], scripts=meanings)
    if program in ("source", ".") and texts and _is_fed(texts[0]):
        return Wrapping([], reads_script=True)
    return None


def _is_fed(script: str) -> bool:
    return script.startswith(("<(", "/dev/stdin", "/dev/fd/", "/proc/self/fd/"))


def _split(arguments: Sequence[Word], syntax: _Syntax) -> tuple[Sequence[Word], Sequence[Word]]:
    valued, index = syntax.valued.split(), 0
    while index < len(arguments) and (text := arguments[index].text).startswith("-"):
        index += 2 if text in valued or (text[1:].isalpha() and f"-{text[-1]}" in valued and len(text) < 4) else 1
        if text == "--":
            break
    index += syntax.operands
    return arguments[:index], arguments[index:]


def _transparent(program: str, arguments: Sequence[Word], *, genuine: bool) -> Wrapping | None:
    own, inner = _split(arguments, TRANSPARENT[program])
    letters = "".join(word.text for word in own if word.text.startswith("-"))
    if not inner or (program == "command" and "v" in letters.lower()):
        return None
    changes = {EVERY_VARIABLE} if program == "exec" and "c" in letters else set()
    return Wrapping(own, [inner], transparent=genuine, opaque=False, changes=changes)


def _opaque(program: str, arguments: Sequence[Word]) -> Wrapping:
    own, inner = _split(arguments, _OPAQUE[program])
    wrapping = Wrapping(own, changes={EVERY_VARIABLE} if program in _CLEARS_ENVIRONMENT else set())
    if program == "env":
        _read_env_options(wrapping)
    texts = [word.text for word in arguments]
    if program in ("su", "runuser", "flock") and "-c" in texts[:-1]:
        wrapping.scripts.append(texts[texts.index("-c") + 1])
    elif program in ("watch", "parallel"):
        wrapping.scripts.append(" ".join(word.text for word in inner))
    else:
        while inner and (assignment := ASSIGNMENT.match(inner[0].text)):
            wrapping.changes.add(assignment[1])
            inner = inner[1:]
        wrapping.commands += [inner] if inner else []
    return wrapping


def _read_env_options(wrapping: Wrapping) -> None:
    words = iter(wrapping.own)
    for word in words:
        option = re.fullmatch(r"(--[a-z-]+)=?(.*)|-([iv0]*)([uCS]?)(.*)", word.text, re.DOTALL)
        if not option:
            continue
        name, attached = option[1] or option[4], option[2] or option[5]
        if word.text == "-" or "i" in (option[3] or "") or name.startswith("--ignore-e"):
            wrapping.changes.add(EVERY_VARIABLE)
        if name in ("u", "--unset", "C", "--chdir", "S", "--split-string"):
            value = Word.literal(attached) if attached else next(words, Word())
            if name in ("u", "--unset"):
                wrapping.changes.add(value.text if value.is_fixed else EVERY_VARIABLE)
            elif name in ("C", "--chdir"):
                wrapping.folder = value
            else:
                wrapping.scripts.append(f"env {value.text}")


def _shell(arguments: Sequence[Word]) -> Wrapping | None:
    letters, index = "", 0
    while index < len(arguments) and (text := arguments[index].text).startswith(("-", "+")):
        if text in ("--version", "--help"):
            return None
        letters += "" if text.startswith("--") else text
        index += 2 if text in ("--rcfile", "--init-file") or re.fullmatch("[-+][a-zA-Z]*[oO]", text) else 1
    rest = arguments[index:]
    if "c" in letters:
        return Wrapping(rest[1:], scripts=[word.text for word in rest[:1]])
    return Wrapping(rest, reads_script=True) if not rest or "s" in letters or _is_fed(rest[0].text) else None


def _find(arguments: Sequence[Word], actions: Sequence[str]) -> Wrapping | None:
    own: list[Word] = []
    commands: list[list[Word]] = []
    current = own
    for word in arguments:
        if current is own and word.text in actions:
            own.append(word)
            commands.append(current := [])
        elif current is not own and word.text in (";", "+"):
            current = own
        else:
            current.append(word)
    return Wrapping(own, [command for command in commands if command]) if commands else None
