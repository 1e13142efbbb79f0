"""A command as its program will get it: the arguments, the folder and the environment."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

UNKNOWN = "\0"
"""Marks a piece whose value is known only when it runs. No real word can hold it."""
NEW_FOLDER = f"{UNKNOWN}$(mktemp)"
EACH_SUBMODULE = "<submodule>"
"""As the name of a folder, it stands for those in which `git submodule foreach` runs."""

_INHERITED = re.compile(rf"{UNKNOWN}\$\{{?(\w+)\}}?")


def with_new_folder(text: str, environment: Mapping[str, str]) -> str:
    """With a path that stands for the folder that `mktemp -d` will make."""
    return text.replace(NEW_FOLDER, f"{environment.get('TMPDIR') or '/tmp'}/<new>")


class Invocation(NamedTuple):
    """Any text in it may hold UNKNOWN."""

    words: tuple[str, ...]
    folder: str
    variables: Mapping[str, str]
    """A variable that was unset is empty."""
    detour: str = ""
    """Where a `cd` that could not be followed has led from `folder`."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]

    def started_with(self, environment: Mapping[str, str]) -> "Invocation":
        """With what the shell inherits filled in, and the detour taken."""

        def fill(text: str) -> str:
            if UNKNOWN not in text:
                return text
            text = with_new_folder(text, environment)
            return _INHERITED.sub(lambda name: environment.get(name[1], name[0]), text)

        variables = {**environment, **{name: fill(value) for name, value in self.variables.items()}}
        folder = self.path(fill(self.detour)) if self.detour else self.folder
        return Invocation(tuple(map(fill, self.words)), folder, variables)

    def path(self, text: str) -> str:
        """Where a path leads from the folder, with no links in it. UNKNOWN if that cannot be told."""
        joined = os.path.join(self.folder, text)
        return UNKNOWN if UNKNOWN in joined else os.path.realpath(joined)
