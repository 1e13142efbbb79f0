"""What earlier commands of a call leave for later ones: exported variables, and a folder that cannot be named."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.shell.expansion import Expander
from hive_harness.permissions.shell.programs import ASSIGNMENT, Wrapping, after
from hive_harness.permissions.shell.scanner import Word
from hive_harness.permissions.steps import EVERY_VARIABLE, is_usable_path

_MOST_READINGS = 64
_PLACEHOLDER = "{}"


class ShellState:
    def __init__(self, expander: Expander) -> None:
        self._expander = expander
        self._variables: Mapping[str, str] = {}  # Replaced and never changed, since invocations share it.
        self._detour = ""
        self._fed = False
        self._makes_venv = False
        self.functions: frozenset[str] = frozenset()
        """Those that are sure to be defined."""

    def invocations(self, words: Sequence[Word], folders: Iterable[str]) -> list[Invocation]:
        found = []
        for folder in folders:
            choices = [self._expander.readings(word, folder) for word in words]
            if math.prod(map(len, choices)) > _MOST_READINGS:
                choices = [readings if len(readings) == 1 else [[UNKNOWN]] for readings in choices]
            for chosen in itertools.product(*choices):
                if texts := tuple(map(_usable, itertools.chain(*chosen))):
                    found.append(Invocation(self._with_input(texts), folder, self._variables, self._detour))
        return found

    def _with_input(self, texts: tuple[str, ...]) -> tuple[str, ...]:
        if not self._fed:
            return texts
        filled = tuple(text.replace(_PLACEHOLDER, UNKNOWN) for text in texts)
        return filled if filled != texts else (*texts, UNKNOWN)

    @contextlib.contextmanager
    def subshell(self) -> Iterator[None]:
        outer = self._variables, self._detour, self._fed, self.functions
        try:
            yield
        finally:
            self._variables, self._detour, self._fed, self.functions = outer

    @contextlib.contextmanager
    def assigning(self, assignments: Sequence[Word], folder: str) -> Iterator[None]:
        """For the command that these assignments stand before."""
        outer = self._variables
        self._export(assignments, folder)
        try:
            yield
        finally:
            self._variables = outer

    @contextlib.contextmanager
    def inside(self, wrapping: Wrapping, folder: str) -> Iterator[None]:
        with self.subshell():
            unset = wrapping.changes - {word.text.partition("=")[0] for word in wrapping.assignments}
            if EVERY_VARIABLE in unset:
                unset |= {*self._variables, "PATH", "VIRTUAL_ENV"}
            self._set(**dict.fromkeys(unset, ""))
            self._export(wrapping.assignments, folder)
            if wrapping.folder and UNKNOWN in (place := self._value(wrapping.folder, folder)):
                self._detour = place
            self._detour = os.path.join(self._detour, wrapping.detour)
            self._fed = wrapping.feeds or (self._fed and not wrapping.scripts)
            yield

    def reassign(self, word: Word) -> None:
        """After an assignment that stands alone, which reaches programs only if the variable is exported."""
        if (assignment := ASSIGNMENT.match(word.text)) and (name := assignment[1]) in ("PATH", *self._variables):
            self._set(**{name: self._expander.latest(name)})

    def follow(self, words: Sequence[Word], folder: str, *, guards: bool) -> None:
        """After a command. `guards` says that the next one runs only if it succeeds."""
        match [word.text for word in words]:
            case ["export", *names] | ["declare" | "typeset", "-x", *names]:
                self._set(**{name: self._expander.latest(name) for name in (text.partition("=")[0] for text in names)})
            case ["unset", *names]:
                self._set(**dict.fromkeys(names, ""))
                self.functions = self.functions.difference(names)
            case ["source" | ".", script, *_] if script.endswith("bin/activate"):
                self._activate(os.path.join(folder, self._value(words[1], folder)), guards=guards)
            case ["deactivate"]:
                self._set(VIRTUAL_ENV="", PATH=self._search_path().partition(os.pathsep)[2])
            case texts:
                self._makes_venv |= "venv" in texts[:4] or "virtualenv" in texts[:4]

    def change_folder(self, command: str, places: Sequence[Word], folder: str, *, known: bool) -> None:
        place = self._value(places[0], folder) if places else "-"
        if not known:
            self._detour = UNKNOWN if place == "-" else place
        elif command == "popd" or place == "-" or os.path.isabs(place):
            self._detour = ""

    def _activate(self, script: str, *, guards: bool) -> None:
        if guards or self._makes_venv or UNKNOWN in script or os.path.exists(script):
            programs = os.path.dirname(script)
            self._set(VIRTUAL_ENV=os.path.dirname(programs), PATH=programs + os.pathsep + self._search_path())

    def _search_path(self) -> str:
        return self._variables.get("PATH", f"{UNKNOWN}$PATH")

    def _export(self, assignments: Sequence[Word], folder: str) -> None:
        for word in assignments:
            if assignment := ASSIGNMENT.match(word.text):
                self._set(**{assignment[1]: self._value(after(word, assignment.end()), folder)})

    def _set(self, /, **variables: str) -> None:
        self._variables = {**self._variables, **{name: _usable(value) for name, value in variables.items()}}

    def _value(self, word: Word, folder: str) -> str:
        return _usable(self._expander.values(word, folder, globs=False)[-1])


def _usable(text: str) -> str:
    """What no program could be given, or is too long to look at, counts as not known."""
    return text if is_usable_path(text.replace(UNKNOWN, "")) else UNKNOWN
