"""Which arguments of a program name files, and what it does to them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hive_harness.permissions.shell.words import Kind, Part, Word
from hive_harness.permissions.steps import Access, plainest_match


class Operand(NamedTuple):
    word: Word
    access: Access
    sources: Sequence[Word] = ()
    """For the target of a copy or a move: what arrives in it, if it is a folder."""


class _Program(NamedTuple):
    access: Access = Access.UNKNOWN
    text_options: frozenset[str] = frozenset()
    """Options whose value is no path."""
    script_options: frozenset[str] | None = None
    """If set, the first operand is a pattern or a script, unless one of these options has given it."""
    output_options: frozenset[str] = frozenset({"-o", "--output", "--out", "--outfile", "--output-file"})
    path_options: frozenset[str] = frozenset()
    """Other options whose value must not be taken for an operand."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _reader(text_options: str = "", script_options: str | None = None, path_options: str = "") -> _Program:
    scripts = None if script_options is None else _set(script_options)
    return _Program(Access.READ, _set(text_options), scripts, frozenset(), _set(path_options))


_NO_PATHS = _set(
    "echo printf true false : tr seq sleep expr basename dirname which type command export unset declare typeset "
    "local readonly read set shift exit return wait kill printenv (( "
)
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
_INTERPRETER = _Program(text_options=_set("-c -e -E -p -m -k --eval --print"))
_PROGRAMS = {
    **dict.fromkeys(
        _set(
            "cat head tail less more ls stat file wc du df diff cmp comm nl tac rev od hexdump strings realpath "
            "readlink md5sum sha1sum sha256sum sha512sum shasum cksum base64 test [ [[ bat zcat fold cd pushd"
        ),
        _reader(),
    ),
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep"), _GREP),
    **dict.fromkeys(("rg", "ag", "ack"), _RIPGREP),
    **dict.fromkeys(("awk", "gawk", "mawk"), _reader("-F -v", "-f --file")),
    **dict.fromkeys(("fd", "fdfind"), _reader("-e -t -E -d --extension --type --exclude", "")),
    **dict.fromkeys(("cut", "paste", "column", "join"), _reader("-d -t -s --delimiter --output-delimiter")),
    **dict.fromkeys(("python", "python3", "node", "ruby", "perl", "php", "pytest"), _INTERPRETER),
    **dict.fromkeys(("rm", "rmdir", "unlink", "shred", "trash"), _Program(Access.REMOVE)),
    **dict.fromkeys(
        _set("tee touch truncate chmod chown chgrp chattr sponge patch vi vim nano ed gzip gunzip"),
        _Program(Access.WRITE),
    ),
    **dict.fromkeys(("cp", "install"), _reader("-m", None, "-t --target-directory")),
    **dict.fromkeys(("rsync", "uniq", "xxd"), _reader("--exclude")),
    "mv": _Program(Access.REMOVE, path_options=_set("-t --target-directory")),
    # Through a link to it, the same call could write a file under a name that does not exist yet.
    "ln": _Program(Access.WRITE, path_options=_set("-t --target-directory")),
    "mkdir": _Program(Access.MAKE_FOLDER, _set("-m --mode")),
    "sed": _reader("-e --expression", "-e --expression -f --file"),
    "jq": _reader("--indent", "-f --from-file"),
    "yq": _reader("", "--from-file"),
    "sort": _Program(Access.READ, _set("-t -k")),
    "tree": _Program(Access.READ, _set("-I -P -L")),
    "find": _Program(
        Access.READ,
        _set("-name -iname -path -ipath -wholename -regex -iregex -lname -printf -perm -type -maxdepth -mindepth"),
        output_options=_set("-fprint -fprint0 -fprintf -fls"),
    ),
    "git": _Program(
        text_options=_set("-m -am --message -S -G -L -c -e --grep --author --format --pretty --since --until --exclude")
    ),
    "gh": _Program(text_options=_set("-t -b -q --title --body --jq --search")),
}
_ANY = _Program(text_options=_set("--exclude --ignore --message --grep"))
_COPIERS = _set("cp mv install rsync ln")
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
        return _git(arguments)
    known = _PROGRAMS.get(program, _ANY)
    known = known._replace(access=_access(program, known, [word.text for word in arguments]))
    operands, values = _sort(known, _without_extras(program, arguments))
    if program in _COPIERS:
        return _copy(operands, values, known.access)
    if program in ("uniq", "xxd") and len(operands) > 1:
        values.append(("", Operand(operands.pop(), Access.WRITE)))
    return [*_plain(operands, known.access), *(operand for _, operand in values)]


def _access(program: str, known: _Program, texts: Sequence[str]) -> Access:
    if program in ("sed", "perl", "ruby", "yq", "awk", "gawk") and any(map(_IN_PLACE.fullmatch, texts)):
        return Access.WRITE
    if program in ("find", "fd", "fdfind") and "-delete" in texts:
        return Access.WRITE
    if program in ("find", "fd", "fdfind") and {"-exec", "-execdir", "-ok", "-okdir", "-x", "-X"} & set(texts):
        return Access.UNKNOWN
    return known.access


def _sort(known: _Program, arguments: Sequence[Word]) -> tuple[list[Word], list[tuple[str, Operand]]]:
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


def _option(known: _Program, word: Word, following: Iterator[Word]) -> tuple[str, Word | None]:
    text, scripts = word.text, known.script_options or frozenset()
    if keyed := _KEYED.match(text):
        return keyed[0].rstrip("=@"), after(word, keyed.end())
    if scripts and not text.startswith("--"):
        # In a cluster, the first of these letters takes the rest, or else the next word: `-rne PATTERN`, `-ePATTERN`.
        for index, letter in enumerate(text[1:100], 2):
            if f"-{letter}" in scripts:
                return f"-{letter}", after(word, index) if text[index:] else next(following, None)
    takes_value = any(text in options for options in (known.text_options, known.output_options, known.path_options))
    return text, next(following, None) if takes_value else None


def _option_access(known: _Program, option: str) -> Access:
    if option in known.output_options:
        return Access.WRITE
    return Access.READ if known.access is Access.READ or known.script_options is not None else Access.UNKNOWN


def _plain(operands: Sequence[Word], access: Access) -> Iterator[Operand]:
    for word in operands:
        keyed = _KEYED.match(word.text) if access is Access.UNKNOWN else None
        if keyed:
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


def _git(arguments: Sequence[Word]) -> list[Operand]:
    index, place = 0, Word.literal(".")
    while index + 1 < len(arguments) and (option := arguments[index].text).startswith("-"):
        place = arguments[index + 1] if option == "-C" else place
        index += 2 if option in ("-C", "-c", "--git-dir", "--work-tree") else 1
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


def after(word: Word, length: int) -> Word:
    """A word without the first characters of its text."""
    parts, left = [], length
    for part in word.parts:
        if left < len(part.text) or not left:
            parts.append(Part(part.kind, part.text[left:]))
        left = max(0, left - len(part.text))
    return Word(word.typed, word.text[length:], parts)
