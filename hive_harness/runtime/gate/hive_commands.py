"""Which uses of the `hive` program are an agent's own, and which are the operator's."""

import os
import re
from collections.abc import Sequence

from hive_harness.permissions.steps import EVERY_VARIABLE, Step

_OWN = {
    *("send", "inbox", "ack", "thread", "memory", "state", "task", "board", "diff", "merge", "status", "log"),
    *("agent list", "agent show"),
}
# These only report. They are neither the agent's own nor forbidden, so the layers decide.
_REPORTS = {
    *("approvals", "cost", "doctor", "history", "logs", "prompt", "trace", "verify"),
    *("permissions check", "library search", "library outdated"),
}
_HELP = ("--help", "-h", "--version")
_IDENTITY = re.compile(r"AGENT_(?:ID|NAME|DIR)|HIVE_.*")
# With one of these changed, `hive` may be another program.
_LOOKUP = re.compile(r"PATH|PYTHON(?:PATH|HOME|STARTUP)|LD_.*|BASH_ENV")


def _arguments_start(words: Sequence[str]) -> int | None:
    program = os.path.basename(words[0]) if words else ""
    if program == "hive":
        return 1
    if program.startswith("python"):
        for index, word in enumerate(words[:8]):
            if re.fullmatch(r"(?:-m)?hive_harness(?:\.cli|\.__main__)?", word) and "-m" in (word[:2], words[index - 1]):
                return index + 1
    return None


def _is_among(arguments: Sequence[str], commands: set[str]) -> bool:
    return arguments[0] in commands or " ".join(arguments[:2]) in commands


def _only_shows_help(arguments: Sequence[str]) -> bool:
    # After another option, `--help` could be that option's value.
    return not arguments or (arguments[-1] in _HELP and all(word.isalpha() for word in arguments[:-1]))


def objection_to(step: Step) -> str | None:
    """Why an agent must not run this command, if it is a use of `hive`."""
    if (start := _arguments_start(step.words)) is None:
        return None
    arguments = step.words[start:]
    if any(name == EVERY_VARIABLE or _IDENTITY.fullmatch(name) for name in step.changed_variables):
        return "`hive` must run with AGENT_ID and the HIVE_ variables as they are"
    typed = step.typed_words[start:]
    options = (*arguments[:1], *(typed[: typed.index("--")] if "--" in typed else typed))
    if any(word.partition("=")[0] == "--home" for word in options):
        return "an agent works in its own hive; leave out --home"
    if _only_shows_help(arguments) or _is_among(arguments, _OWN | _REPORTS):
        return None
    return "that is not one of an agent's `hive` commands; ask the operator with `hive send human`"


def is_own_command(step: Step) -> bool:
    """For a step with no objection: whether it is surely the hive's program, doing the agent's own business."""
    if step.words[:1] != ("hive",) or step.ask_reason or any(map(_LOOKUP.fullmatch, step.changed_variables)):
        return False
    return _only_shows_help(step.words[1:]) or _is_among(step.words[1:], _OWN)
