"""What a word may become: braces, `~`, the variables that are known, and globs."""

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping

from hive_harness.permissions.git.repositories import GitPaths, find_repository
from hive_harness.permissions.invocations import NEW_FOLDER, UNKNOWN
from hive_harness.permissions.shell.scanner import Kind, Part, Word, WorkLimit
from hive_harness.permissions.steps import LONGEST_PATH, is_usable_path

# Until the end, quoted characters that would be special stand in as code points for private use.
_SPECIAL = "*?[]{},~"
_HIDE = {ord(character): 0x10FF00 + ord(character) for character in _SPECIAL}
_SHOW = {hidden: plain for plain, hidden in _HIDE.items()}
_NEEDS_EXPANDING = re.compile(r"[*?\[{~]")
_GLOB = re.compile(r"[*?\[]")
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")
_HERE = ("$PWD", "${PWD}", "$(pwd)", "`pwd`", "$(pwd -P)")
_REPOSITORY = ("$(git rev-parse --show-toplevel)", "`git rev-parse --show-toplevel`")
_GIT_FOLDER = re.compile(
    r"(?:\$\(|`)git rev-parse (?:--path-format=\w+ )?--(?:absolute-)?git-(?:dir|(common-dir)|path ([\w./-]+))[)`]"
)
_MKTEMP = re.compile(r"(?:\$\(|`)mktemp (?:-d|--directory)(?: -t \S+| /tmp/\S+)?[)`]")
_TOOLCHAIN_FOLDERS = {
    # Commands that print a folder, each with the variable that moves it and its usual place.
    "go env GOMODCACHE": ("GOMODCACHE", "~/go/pkg/mod"),
    "go env GOPATH": ("GOPATH", "~/go"),
    "go env GOROOT": ("GOROOT", "/usr/local/go"),
    "rustc --print sysroot": ("", "~/.rustup/toolchains/<active>"),
}
_GO_MODULE = re.compile(r"""\$\(go list (?:-m )?-f[ =]["']?\{\{ ?\.Dir ?\}\}["']? (?:-m )?([a-z][\w-]*\.[\w./@-]+)\)""")
_ENTRIES_FOR_ONE = 20


class Expander:
    def __init__(self, variables: Mapping[str, str], limit: WorkLimit) -> None:
        self._variables = {name: [value] for name, value in variables.items()}
        self._limit = limit

    def learn(self, name: str, values: Iterable[str]) -> None:
        """Add to what a variable may hold. Nothing is forgotten, since the assignment may not run."""
        self._variables[name] = list(dict.fromkeys([*self._values_of(name), *values]))

    def values(self, word: Word, folder: str, *, globs: bool = True) -> list[str]:
        if len(word.text) > LONGEST_PATH:
            return [word.text if word.is_fixed else UNKNOWN]
        if word.is_fixed and not _NEEDS_EXPANDING.search(word.text):
            return [word.text]
        texts = [""]
        for part in word.parts:
            choices = self._part_values(part, folder)
            self._limit.spend(len(texts) * len(choices))
            texts = [(text + choice)[: LONGEST_PATH + 1] for text in texts for choice in choices]
        found = []
        for text in map(_expand_home, self._expand_braces(texts)):
            found += (globs and self._glob(text, folder)) or [text.translate(_SHOW)]
        return found

    def readings(self, word: Word, folder: str) -> list[list[str]]:
        """Each list of arguments that a word may become. Globs stay as they are."""
        values = self.values(word, folder, globs=False)
        if word.is_fixed:
            return [values]
        return [[value] if '"' in word.typed or UNKNOWN in value else value.split() for value in values]

    def latest(self, name: str) -> str:
        """What a variable was last given."""
        return (self._values_of(name) or [f"{UNKNOWN}${name}"])[-1]

    def _values_of(self, name: str) -> list[str]:
        return self._variables.get(name) or ([os.path.expanduser("~")] if name == "HOME" else [])

    def _part_values(self, part: Part, folder: str) -> list[str]:
        if part.kind is Kind.PLAIN:
            return [part.text]
        if part.kind is Kind.QUOTED:
            values = [part.text]
        elif part.text in _HERE:
            values = [folder]
        elif part.text in _REPOSITORY:
            values = [_repository_of(folder)]
        elif asked := _GIT_FOLDER.fullmatch(part.text):
            repository = find_repository(folder) or GitPaths.at(folder)
            values = [repository.common_dir if asked[1] else repository.path_of(asked[2] or "")]
        elif _MKTEMP.fullmatch(part.text):
            values = [NEW_FOLDER]
        elif part.kind is Kind.COMPUTED and (place := self._toolchain_folder(part.text)):
            values = [place]
        else:
            known = part.kind is Kind.VARIABLE and self._values_of(part.text.strip("${}"))
            values = known or [UNKNOWN + (part.text if part.kind is Kind.VARIABLE else "$(…)")]
        return [value.translate(_HIDE) for value in values]

    def _toolchain_folder(self, substitution: str) -> str | None:
        """Where it usually leads. Wherever it really does, that is the same kind of place."""
        if module := _GO_MODULE.fullmatch(substitution):
            return f"{self._toolchain_folder('go env GOMODCACHE')}/{module[1]}"
        if known := _TOOLCHAIN_FOLDERS.get(substitution.strip("$()`")):
            return (self._variables.get(known[0]) or [os.path.expanduser(known[1])])[-1]
        return None

    def _expand_braces(self, texts: list[str]) -> list[str]:
        done, waiting = [], texts[::-1]
        while waiting:
            text = waiting.pop()
            if braces := _BRACES.search(text):
                choices = braces[1].split(",")
                self._limit.spend(len(choices) * (1 + len(text) // 100))
                waiting += [text[: braces.start()] + choice + text[braces.end() :] for choice in reversed(choices)]
            else:
                done.append(text)
        return done

    def _glob(self, pattern: str, folder: str) -> list[str]:
        if not _GLOB.search(pattern) or not is_usable_path(pattern):
            return []
        found = [""]
        for piece in re.findall("[^/]+|/+", pattern):
            if _GLOB.search(piece):
                found = [start + name for start in found for name in self._names(os.path.join(folder, start), piece)]
            else:
                found = [start + piece.translate(_SHOW) for start in found]
        return [path for path in found if os.path.lexists(os.path.join(folder, path))]

    def _names(self, folder: str, pattern: str) -> list[str]:
        try:
            names = os.listdir(folder)
        except OSError:
            names = []
        wanted = pattern.replace("[^", "[!")
        wanted = re.sub("[\U0010ff00-\U0010ff7f]", lambda hidden: f"[{hidden[0].translate(_SHOW)}]", wanted)
        chosen = [name for name in fnmatch.filter(names, wanted) if pattern[0] == "." or name[0] != "."]
        self._limit.spend(1 + len(chosen) + len(names) // _ENTRIES_FOR_ONE)
        return sorted(chosen)


def _expand_home(text: str) -> str:
    head, slash, rest = text.partition("/")
    if not head.startswith("~") or not is_usable_path(head):
        return text
    if head in ("~+", "~-"):
        return ("." if head == "~+" else UNKNOWN + head) + slash + rest
    return os.path.expanduser(head).translate(_HIDE) + slash + rest


def _repository_of(folder: str) -> str:
    while not os.path.lexists(os.path.join(folder, ".git")):
        if folder == "/":
            return UNKNOWN + "$(…)"
        folder = os.path.dirname(folder)
    return folder
