"""What known programs do with their arguments: which are other commands to run, and which name files."""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hive_harness.permissions.invocations import EACH_SUBMODULE
from hive_harness.permissions.options import Options
from hive_harness.permissions.shell import http
from hive_harness.permissions.shell.scanner import Kind, Part, Word
from hive_harness.permissions.steps import EVERY_VARIABLE, Access, plainest_match


class _Syntax(NamedTuple):
    valued: str = ""
    """The options that take a value."""
    operands: int = 0
    """How many arguments come before the command."""


TRANSPARENT = {
    **dict.fromkeys(("builtin", "command", "nohup", "setsid"), _Syntax()),
    **dict.fromkeys(("chrt", "taskset"), _Syntax("", 1)),
    **dict.fromkeys(("timeout", "gtimeout"), _Syntax("-k -s --kill-after --signal", 1)),
    "caffeinate": _Syntax("-t -w"),
    "env": _Syntax("-u -C -S -P -a --unset --chdir --split-string --argv0"),
    "exec": _Syntax("-a"),
    "ionice": _Syntax("-c -n --class --classdata"),
    "nice": _Syntax("-n --adjustment"),
    "stdbuf": _Syntax("-i -o -e --input --output --error"),
    "time": _Syntax("-f -o --format --output"),
}
_OPAQUE = {
    **dict.fromkeys(("busybox", "coproc", "unshare"), _Syntax()),
    "chroot": _Syntax("", 1),
    "doas": _Syntax("-u -C"),
    "flock": _Syntax("-w -E --timeout", 1),
    "ltrace": _Syntax("-e -o -p"),
    "nsenter": _Syntax("-t"),
    "parallel": _Syntax("-j -n -N -I --jobs"),
    "pkexec": _Syntax("--user"),
    "runuser": _Syntax("-u -g"),
    "strace": _Syntax("-e -o -p -s"),
    "su": _Syntax("-s -g", 1),
    "sudo": _Syntax("-u -g -h -p -C -D -R -T -U --user --group --chdir"),
    "watch": _Syntax("-n --interval"),
    "xargs": _Syntax(
        "-a -d -E -I -J -L -n -P -R -s -S --arg-file --delimiter --max-args --max-procs --max-chars --process-slot-var"
    ),
}
ALWAYS_OPAQUE = {*_OPAQUE, "eval"} - {"xargs"}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh"}
_CLEARS_ENVIRONMENT = {"sudo", "doas", "su", "runuser", "pkexec"}
_FIND_ACTIONS = {
    "find": ("-exec", "-execdir", "-ok", "-okdir"),
    **dict.fromkeys(("fd", "fdfind"), ("-x", "-X", "--exec", "--exec-batch")),
}
_RUNNERS = {
    **dict.fromkeys(("uv", "poetry", "pdm", "pipenv", "hatch", "pixi", "rye"), ("run",)),
    **dict.fromkeys(("bundle", "npm", "pnpm", "yarn"), ("exec",)),
    **dict.fromkeys(("npx", "bunx", "uvx"), ()),
}
_VERSION_MANAGERS = {
    # The words that make one run a command, and what stands between those and the command.
    **dict.fromkeys(("asdf exec", "pyenv exec", "rbenv exec", "nodenv exec", "goenv exec", "jenv exec"), _Syntax()),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _Syntax("-n -p --name --prefix")),
    **dict.fromkeys(("rustup run", "nvm exec"), _Syntax("", 1)),
    "fnm exec": _Syntax("--using"),
    "volta run": _Syntax("--node --npm --pnpm --yarn"),
    **dict.fromkeys(("corepack npm", "corepack pnpm", "corepack yarn"), _Syntax()),
}
GIT_VALUED_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source"
_GIT_SYNTAX = _Syntax(GIT_VALUED_OPTIONS)
_RUNNER_SYNTAX = _Syntax("-p -e --with --python --project --directory --package --extra --group --env-file")
_FEEDERS = {"xargs", "parallel"}
_FED_SCRIPTS = ("<(", "/dev/stdin", "/dev/fd/", "/proc/self/fd/")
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
    why: str = "it runs commands that cannot all be seen beforehand"
    """For an opaque one."""
    vouches: bool = False
    """A rule that allows it also allows its commands, unless a rule names them."""
    reads_script: bool = False
    """It runs what it is fed."""
    changes: set[str] = field(default_factory=set)
    """The variables that it sets or unsets."""
    assignments: list[Word] = field(default_factory=list)
    folder: Word | None = None
    detour: str = ""
    """Where below `folder` its commands run."""
    feeds: bool = False
    """It gives its commands arguments that are known only when it runs."""


def unwrap(words: Sequence[Word]) -> Wrapping | None:
    """What a command runs in its turn. None for an ordinary command."""
    folder, program = os.path.split(words[0].text)
    arguments = words[1:]
    genuine = folder in _SYSTEM_FOLDERS
    if program == "env":
        return _env(arguments, genuine=genuine)
    if program == "xargs":
        return _xargs(arguments, genuine=genuine)
    if program in TRANSPARENT:
        return _transparent(program, arguments, genuine=genuine)
    if wrapping := _version_manager(program, arguments):
        return wrapping
    if program in _OPAQUE:
        return _opaque(program, arguments)
    if program in _SHELLS:
        return _shell(arguments)
    if program in _FIND_ACTIONS:
        return _find(arguments, _FIND_ACTIONS[program])
    if program in _RUNNERS:
        return _runner(arguments, _RUNNERS[program])
    return _git_wrapping(arguments) if program == "git" else _builtin(program, arguments)


def _runner(arguments: Sequence[Word], action: tuple[str, ...]) -> Wrapping | None:
    if tuple(word.text for word in arguments[: len(action)]) != action:
        return None
    own, inner = _split(arguments[len(action) :], _RUNNER_SYNTAX)
    return Wrapping(own, [inner], opaque=False, vouches=True) if inner else None


def _version_manager(program: str, arguments: Sequence[Word]) -> Wrapping | None:
    """It only chooses a toolchain, so the command that it runs needs a rule of its own."""
    texts = [word.text for word in arguments]
    if program == "mise" and (rest := _split(arguments, _Syntax("-C --cd"))[1]) and rest[0].text in ("exec", "x"):
        end = texts.index("--") if "--" in texts else len(texts)
        scripts = Options(texts[:end], "c/command=").values("command")
        inner = arguments[end + 1 :]
        return Wrapping(arguments[:end], [inner] if inner else [], scripts, opaque=bool(scripts) or not inner)
    if not (syntax := _VERSION_MANAGERS.get(" ".join([program, *texts[:1]]))):
        return None
    own, inner = ([], arguments) if program == "corepack" else _split(arguments[1:], syntax)
    return Wrapping(own, [inner], opaque=False) if inner else None


def _git_wrapping(arguments: Sequence[Word]) -> Wrapping | None:
    options, rest = _split(arguments, _GIT_SYNTAX)
    own, scripts, detour = [*options, *rest[:2]], [], ""
    places = [place for option, place in itertools.pairwise(options) if option.text == "-C"]
    folder = functools.reduce(_below, places) if places else None
    match [word.text for word in rest]:
        case ["bisect", "run", _, *_]:
            return Wrapping(own, [rest[2:]], opaque=False, vouches=True, folder=folder)
        case ["submodule", "foreach", *_] | ["submodule", "-q" | "--quiet", "foreach", *_]:
            command = _split(_split(rest[1:], _Syntax("", 1))[1], _Syntax())[1]
            scripts, detour = [" ".join(word.text for word in command)], EACH_SUBMODULE
        case ["rebase", *texts]:
            own = list(arguments)
            scripts = Options(texts, "x/exec= s/strategy= X/strategy-option=").values("exec")
    return Wrapping(own, scripts=scripts, opaque=False, folder=folder, detour=detour) if scripts else None


def _builtin(program: str, arguments: Sequence[Word]) -> Wrapping | None:
    texts = [word.text for word in arguments if word.text != "--"]
    if program == "eval":
        return Wrapping([], scripts=[" ".join(texts)])
    if program == "trap" and len(texts) > 1 and texts[0] and not texts[0].startswith("-"):
        return Wrapping([], scripts=texts[:1])
    if program == "alias" and (meanings := [text.partition("=")[2] for text in texts if "=" in text]):
        return Wrapping([], scripts=meanings)
    if program in ("source", ".") and texts and texts[0].startswith(_FED_SCRIPTS):
        return Wrapping([], reads_script=True)
    return None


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


def _env(arguments: Sequence[Word], *, genuine: bool) -> Wrapping:
    own, inner = _split(arguments, TRANSPARENT["env"])
    wrapping = Wrapping(own)
    _read_env_options(wrapping)
    _add_command(wrapping, inner)
    wrapping.opaque = bool(wrapping.scripts) or not wrapping.commands or not all(word.is_fixed for word in own)
    wrapping.transparent = genuine and not wrapping.opaque
    if not wrapping.commands and not wrapping.scripts:
        wrapping.why = "it prints the environment, which may hold keys"
    return wrapping


def _xargs(arguments: Sequence[Word], *, genuine: bool) -> Wrapping:
    wrapping = _opaque("xargs", arguments)
    if genuine and all(map(_only_reads, wrapping.commands)):
        wrapping.opaque, wrapping.transparent = False, True
    wrapping.why = "it hands files that cannot be seen beforehand to a command that may do more than read them"
    return wrapping


def _only_reads(command: Sequence[Word]) -> bool:
    """Whatever files are added to its arguments."""
    folder, program = os.path.split(command[0].text)
    texts = [word.text for word in command[1:]]
    if folder not in _SYSTEM_FOLDERS or program in _DO_MORE_THAN_READ or unwrap(command):
        return False
    if (effect := _SIDE_EFFECTS.get(program)) and any(re.search(effect, text) for text in texts):
        return False
    uses = operands_of(program, [*command[1:], *[Word.literal("file")] * 2])
    return program in _PRINTERS or (bool(uses) and all(use.access is Access.READ for use in uses))


def _opaque(program: str, arguments: Sequence[Word]) -> Wrapping:
    own, inner = _split(arguments, _OPAQUE[program])
    wrapping = Wrapping(own, changes={EVERY_VARIABLE} if program in _CLEARS_ENVIRONMENT else set())
    wrapping.feeds = program in _FEEDERS
    texts = [word.text for word in arguments]
    if program in ("su", "runuser", "flock") and "-c" in texts[:-1]:
        wrapping.scripts.append(texts[texts.index("-c") + 1])
    elif program in ("watch", "parallel"):
        wrapping.scripts.append(" ".join(word.text for word in inner))
    else:
        _add_command(wrapping, inner)
    return wrapping


def _add_command(wrapping: Wrapping, words: Sequence[Word]) -> None:
    while words and (assignment := ASSIGNMENT.match(words[0].text)):
        wrapping.changes.add(assignment[1])
        wrapping.assignments.append(words[0])
        words = words[1:]
    wrapping.commands += [words] if words else []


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
    is_fed = not rest or "s" in letters or rest[0].text.startswith(_FED_SCRIPTS)
    return Wrapping(rest, reads_script=True) if is_fed else None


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
    return Wrapping(own, [command for command in commands if command], feeds=True) if commands else None


class Operand(NamedTuple):
    word: Word
    access: Access
    sources: Sequence[Word] = ()
    """For the target of a copy or a move: what arrives in it, if it is a folder."""


class _FileUse(NamedTuple):
    access: Access = Access.UNKNOWN
    text_options: frozenset[str] = frozenset()
    """Options whose value is no path."""
    script_options: frozenset[str] | None = None
    """If set, the first operand is a pattern or a script, unless one of these options has given it."""
    output_options: frozenset[str] = frozenset({"-o", "--output", "--out", "--outfile", "--output-file"})
    path_options: frozenset[str] = frozenset()
    """Other options whose value must not be taken for an operand."""
    input_options: frozenset[str] = frozenset()
    """Options whose value is only read, whatever the program does with its operands."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _reader(text_options: str = "", script_options: str | None = None, path_options: str = "") -> _FileUse:
    scripts = None if script_options is None else _set(script_options)
    return _FileUse(Access.READ, _set(text_options), scripts, frozenset(), _set(path_options))


_NO_PATHS = _set(
    "echo printf true false : tr seq sleep expr basename dirname which type command export unset declare typeset "
    "local readonly read set shift exit return wait kill printenv (( "
)
_READERS = _set(
    "cat head tail less more ls stat file wc du df diff cmp comm nl tac rev od hexdump strings realpath "
    "readlink md5sum sha1sum sha256sum sha512sum shasum cksum base64 test [ [[ bat zcat fold cd pushd "
    "source . javap zipinfo ldd nm objdump readelf cloc tokei"
)
_WRITERS = _set("tee touch truncate chmod chown chgrp chattr sponge patch vi vim nano ed gzip gunzip")
_GREP = _reader(
    "-e --regexp -A -B -C -m --max-count --context --exclude --exclude-dir --label",
    "-e --regexp -f --file",
    "--include --file",
)
_RIPGREP = _reader(
    "-e --regexp -A -B -C -m -M -j -t -T -r --type --type-not --replace --max-count --max-depth --context",
    "-e --regexp -f --file --files",
    "-g --glob --iglob --file",
)
_INTERPRETER = _FileUse(text_options=_set("-c -e -E -p -m -k --eval --print"))
_PROGRAMS = {
    **dict.fromkeys(_READERS, _reader()),
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep"), _GREP),
    **dict.fromkeys(("rg", "ag", "ack"), _RIPGREP),
    **dict.fromkeys(("awk", "gawk", "mawk"), _reader("-F -v", "-f --file")),
    **dict.fromkeys(("fd", "fdfind"), _reader("-e -t -E -d --extension --type --exclude", "")),
    **dict.fromkeys(("cut", "paste", "column", "join"), _reader("-d -t -s --delimiter --output-delimiter")),
    **dict.fromkeys(("python", "python3", "node", "ruby", "perl", "php", "pytest"), _INTERPRETER),
    **dict.fromkeys(("rm", "rmdir", "unlink", "shred", "trash"), _FileUse(Access.REMOVE)),
    **dict.fromkeys(_WRITERS, _FileUse(Access.WRITE)),
    **dict.fromkeys(("cp", "install"), _reader("-m", None, "-t --target-directory")),
    **dict.fromkeys(("rsync", "uniq", "xxd"), _reader("--exclude")),
    "mv": _FileUse(Access.REMOVE, path_options=_set("-t --target-directory")),
    # Through a link to it, the same call could write a file under a name that does not exist yet.
    "ln": _FileUse(Access.WRITE, path_options=_set("-t --target-directory")),
    "mkdir": _FileUse(Access.MAKE_FOLDER, _set("-m --mode")),
    "sed": _reader("-e --expression", "-e --expression -f --file"),
    "jq": _reader("--indent", "-f --from-file"),
    "yq": _reader("", "--from-file"),
    "sort": _FileUse(Access.READ, _set("-t -k")),
    "unzip": _FileUse(Access.READ, output_options=_set("-d")),
    "gofmt": _reader("-r"),
    **dict.fromkeys(("java", "javac", "kotlinc"), _FileUse(input_options=_set("-cp -classpath --class-path -jar"))),
    "tree": _FileUse(Access.READ, _set("-I -P -L")),
    "find": _FileUse(
        Access.READ,
        _set("-name -iname -path -ipath -wholename -regex -iregex -lname -printf -perm -type -maxdepth -mindepth"),
        output_options=_set("-fprint -fprint0 -fprintf -fls"),
    ),
    "git": _FileUse(
        text_options=_set("-m -am --message -S -G -L -c -e --grep --author --format --pretty --since --until --exclude")
    ),
    "gh": _FileUse(text_options=_set("-t -b -q --title --body --jq --search")),
}
_ANY = _FileUse(text_options=_set("--exclude --ignore --message --grep"))
_COPIERS = _set("cp mv install rsync ln")
_WRITE_LAST_OPERAND = _set("uniq xxd")
_DO_MORE_THAN_READ = _COPIERS | _WRITE_LAST_OPERAND | _set("source . unzip tar jar")
_LEAVE_THEIR_FOLDER = _set("git pwd popd break continue date tar jar")
_PRINTERS = _set("echo printf basename dirname")
_SIDE_EFFECTS = {
    # The arguments with which a program that reads would also write a file, or start another program.
    **dict.fromkeys(("awk", "gawk", "mawk"), r"system|getline|print[^;}]*[>|]"),
    **dict.fromkeys(("rg", "ag", "ack"), r"\A--(?:pre|pager)\b"),
    "git": r"\A(?:add\Z|-O|--open-files)",
    "sed": r"(?:\A|[;{/|#$0-9\n])\s*[gpI]*[ewW](?:[\s;}]|\Z)",
    "sort": r"\A(?:-[a-zA-Z]*o|--o|--compress)",
}
_OPENS_ARCHIVE = re.compile(r"-?[vzjJ]*[tx][vzjJ]*f|--list")
_GIT_READS = _set(
    "log show diff status blame grep ls-files ls-tree cat-file rev-parse rev-list shortlog describe check-ignore"
)
_NAME_FILTERS = _set("--include -g --glob --iglob")
_IN_PLACE = re.compile(r"-[a-zA-Z0-9]*i.*|--in-?place.*|inplace")
_KEYED = re.compile(r"--?[A-Za-z][\w-]*=@?|[A-Za-z_][\w.-]*=@?|-[A-Za-z](?=[/.~$])|@|file://")


def operands_of(program: str, arguments: Sequence[Word]) -> list[Operand]:
    if program in _NO_PATHS:
        return []
    if program == "git":
        return _git_operands(arguments)
    texts = [word.text for word in arguments]
    if syntax := http.GH_API if program == "gh" and texts[:1] == ["api"] else http.CLIENTS.get(program):
        files = [Operand(_part(arguments[at], part), access) for at, part, access in http.files_of(syntax, texts)]
        return files if http.is_understood(syntax, texts) else [*files, *_operands_of(program, arguments)]
    return _operands_of(program, arguments)


def may_change_its_folder(program: str) -> bool:
    """Whether it may write files that it does not name, as `make` does. For git, `operands_of` tells."""
    is_known = program in _NO_PATHS or program in _LEAVE_THEIR_FOLDER
    return not is_known and _PROGRAMS.get(program, _ANY).access is Access.UNKNOWN


def names_printed_by(program: str, arguments: Sequence[Word]) -> list[Word]:
    """The file names that a command's own words say that it prints."""
    if program in ("echo", "printf"):
        return [word for word in arguments if not word.text.startswith("-")]
    texts = ["", *(word.text for word in arguments), ""] if program == "find" else []
    return [
        Word.literal(plainest_match(pattern))
        for before, test, pattern, following in zip(texts, texts[1:], texts[2:], texts[3:], strict=False)
        if test in ("-name", "-iname") and before not in ("!", "-not") and following != "-prune"
    ]


def _operands_of(program: str, arguments: Sequence[Word]) -> list[Operand]:
    known = _PROGRAMS.get(program, _ANY)
    known = known._replace(access=_access(program, known, [word.text for word in arguments]))
    operands, values = _sort(known, _without_extras(program, arguments))
    if program in _COPIERS:
        return _copy(operands, values, known.access)
    if program in _WRITE_LAST_OPERAND and len(operands) > 1:
        values.append(("", Operand(operands.pop(), Access.WRITE)))
    return [*_plain(operands, known.access), *(operand for _, operand in values)]


def _access(program: str, known: _FileUse, texts: Sequence[str]) -> Access:
    if program in ("sed", "perl", "ruby", "yq", "awk", "gawk") and any(map(_IN_PLACE.fullmatch, texts)):
        return Access.WRITE
    if program == "gofmt" and any(re.fullmatch(r"--?w(?:=.*)?", text) for text in texts):
        return Access.WRITE
    if program in ("tar", "jar") and texts and _OPENS_ARCHIVE.fullmatch(texts[0]):
        # An option may name the folder to unpack into.
        return known.access if any(text.startswith("-") for text in texts[1:]) else Access.READ
    if program in _FIND_ACTIONS and "-delete" in texts:
        return Access.WRITE
    if program in _FIND_ACTIONS and {"-exec", "-execdir", "-ok", "-okdir", "-x", "-X"} & set(texts):
        return Access.UNKNOWN
    return known.access


def _sort(known: _FileUse, arguments: Sequence[Word]) -> tuple[list[Word], list[tuple[str, Operand]]]:
    """The operands, and the values of options that may be paths, each with its option."""
    operands: list[Word] = []
    values: list[tuple[str, Operand]] = []
    has_script = known.script_options is None
    words = iter(arguments)
    for word in words:
        if word.text == "--":
            operands += words
        elif not word.text.startswith("-"):
            operands.append(word)
        else:
            option, value = _option(known, word, words)
            has_script = has_script or option in (known.script_options or ())
            if value and option not in known.text_options and not value.text.startswith("!"):
                values.append((option, Operand(value, _option_access(known, option))))
                if option in _NAME_FILTERS and known.script_options:
                    values.append((option, Operand(Word.literal(plainest_match(value.text)), Access.READ)))
    return [word for word in (operands if has_script else operands[1:]) if word.text], values


def _option(known: _FileUse, word: Word, following: Iterator[Word]) -> tuple[str, Word | None]:
    text, scripts = word.text, known.script_options or frozenset()
    if keyed := _KEYED.match(text):
        return keyed[0].rstrip("=@"), after(word, keyed.end())
    if scripts and not text.startswith("--"):
        # In a cluster, the first of these letters takes the rest, or else the next word: `-rne PATTERN`, `-ePATTERN`.
        for index, letter in enumerate(text[1:100], 2):
            if f"-{letter}" in scripts:
                return f"-{letter}", after(word, index) if text[index:] else next(following, None)
    takes_value = text in known.text_options | known.output_options | known.path_options | known.input_options
    return text, next(following, None) if takes_value else None


def _option_access(known: _FileUse, option: str) -> Access:
    if option in known.output_options:
        return Access.WRITE
    reads = known.access is Access.READ or known.script_options is not None or option in known.input_options
    return Access.READ if reads else Access.UNKNOWN


def _plain(operands: Sequence[Word], access: Access) -> Iterator[Operand]:
    for word in operands:
        if access is Access.UNKNOWN and (keyed := _KEYED.match(word.text)):
            kind = {"of=": Access.WRITE, "if=": Access.READ}.get(keyed[0], access)
            yield Operand(after(word, keyed.end()), kind)
        else:
            yield Operand(word, access)


def _copy(operands: list[Word], values: list[tuple[str, Operand]], access: Access) -> list[Operand]:
    targets = [operand.word for option, operand in values if option in ("-t", "--target-directory")]
    others = [operand for option, operand in values if option not in ("-t", "--target-directory")]
    if not targets and len(operands) > 1:
        targets = [operands.pop()]
    return [*_plain(operands, access), *(Operand(target, Access.WRITE, operands) for target in targets), *others]


def _without_extras(program: str, arguments: Sequence[Word]) -> Sequence[Word]:
    """Drop the words that would be taken for the script, and so make the script a path."""
    if program == "jq":
        return _without_jq_values(arguments)
    if program == "yq" and arguments and arguments[0].text in ("e", "eval", "ea", "eval-all"):
        return arguments[1:]
    if program == "sed" and [word.text for word in arguments[:2]] == ["-i", ""]:
        return [arguments[0], *arguments[2:]]
    return arguments


def _without_jq_values(arguments: Sequence[Word]) -> list[Word]:
    kept, skip = [], 0
    for word in arguments:
        skip = 3 if word.text in ("--arg", "--argjson") and not skip else skip
        if skip:
            skip -= 1
        else:
            kept.append(word)
    return kept


def _git_operands(arguments: Sequence[Word]) -> list[Operand]:
    index, place = 0, Word.literal(".")
    while index + 1 < len(arguments) and (option := arguments[index].text).startswith("-"):
        place = arguments[index + 1] if option == "-C" else place
        index += 2 if option in _GIT_SYNTAX.valued.split() else 1
    action = arguments[index].text if index < len(arguments) else ""
    reads = action in _GIT_READS
    known = _PROGRAMS["git"]._replace(access=Access.READ if reads or action == "add" else Access.UNKNOWN)
    if action in ("rm", "mv"):
        known = known._replace(access=Access.WRITE)
    own = [word for word in arguments[:index] if word is not place]
    rest = [] if action == "check-ignore" else arguments[index + 1 :]
    operands, values = _sort(_GREP if action == "grep" else known, [*own, *rest])
    found = [*_plain(operands, known.access), *(operand for _, operand in values)]
    if reads:
        found += _plain(_in_revisions(operands), Access.READ)
    if place.text != ".":
        found = [operand._replace(word=_below(place, operand.word)) for operand in found]
    # A command that changes a repository need name no file in it.
    implied = [] if reads and place.text == "." else [Operand(place, Access.READ if reads else Access.WRITE)]
    return found + implied


def _in_revisions(operands: Sequence[Word]) -> list[Word]:
    """The files in words such as `HEAD:.env`. After `:/` comes a commit's message instead."""
    named = [word for word in operands if ":" in word.text and ":/" not in word.text]
    return [after(word, word.text.rindex(":") + 1) for word in named]


def _below(folder: Word, word: Word) -> Word:
    if word.text.startswith(("/", "~", "$")):
        return word
    return Word(word.typed, f"{folder.text}/{word.text}", [*folder.parts, Part(Kind.QUOTED, "/"), *word.parts])


def _part(word: Word, part: slice) -> Word:
    rest = after(word, part.start)
    if part.stop is None:
        return rest
    parts, left = [], part.stop - part.start
    for kind, text in rest.parts:
        parts += [Part(kind, text[:left])] if left > 0 else []
        left -= len(text)
    return Word(word.typed, word.text[part], parts)


def after(word: Word, length: int) -> Word:
    """A word without the first characters of its text."""
    parts, left = [], length
    for part in word.parts:
        if left < len(part.text) or not left:
            parts.append(Part(part.kind, part.text[left:]))
        left = max(0, left - len(part.text))
    return Word(word.typed, word.text[length:], parts)
