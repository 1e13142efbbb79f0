"""The rules that come before every policy file: which `hive` commands and files an agent may use."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hive_harness.base.files import is_within, top_of
from hive_harness.base.text import one_line
from hive_harness.permissions import FilePolicyLoader, PermissionResult, State
from hive_harness.permissions.letter_case import lies_in
from hive_harness.permissions.places import PLACE_VARIABLES, is_hive_socket
from hive_harness.permissions.steps import BASH, EVERY_VARIABLE, MCP, Access, PathUse, Step
from hive_harness.store.layout import Layout, folder_of

CommandRules = Mapping[tuple[str, ...], State | None]
"""For the words of each `hive` command: whether an agent may run it. None leaves that to the policy files."""

HIVE = "hive"
_HELP = ("--help", "-h", "--version")
_IDENTITY = re.compile(r"AGENT_(?:ID|NAME|DIR)|HIVE_.*")
# With one of these changed, `hive` may be another program.
_LOOKUP = re.compile(r"PATH|PYTHON(?:PATH|HOME|STARTUP)|LD_.*|BASH_ENV")
_POLICY_FILE = re.compile(r"/\.hive/(?:permissions\.json|agents/[^/]*\.md)\Z", re.IGNORECASE)
_POLICY_FOLDER = re.compile(r"/\.hive(?:/agents)?\Z", re.IGNORECASE)
# The outbox's own dot-folders are the router's record of what was sent.
_OWN_FILE = re.compile(r"memory\.md|state\.json|outbox/(?!\.(?:sent|failed|claimed)\Z)[^/]+", re.IGNORECASE)
# These do nothing but read or write the files that they are given.
_PLAIN_TOOLS = {"cat", "ls", "head", "tail", "wc", "grep", "echo", "printf", "tee", "touch", "mkdir", "cp", "mv"}
_READ_TREES = {"grep", "egrep", "fgrep", "tar", "zip", "cp", "rsync", "diff", "ln"}
_OBEY_GITIGNORE = {"rg", "ag"}
_NO_IGNORE = re.compile(r"-\w*u|--no-ignore|--unrestricted")
_REASONS = {
    "read the hive": "an agent may read the hive",
    "own files": "an agent may write its own outbox, memory and state",
    "own mail": "an agent may move its own mail into .done/",
    "own commands": "an agent may use its own `hive` commands and tools",
    "policy files": "only the operator changes a policy file",
    "hive files": "an agent writes only its own outbox, memory.md and state.json in the hive; use the `hive` commands",
    "hive sockets": "that folder holds a socket of a hive; name your own temporary files one by one",
    "web token": "that would show the token of `hive web`, which is the operator's; name the files that you need",
    "other worktrees": "that is another agent's worktree",
}


def _arguments_start(words: Sequence[str]) -> int | None:
    program = os.path.basename(words[0]) if words else ""
    if program == "hive":
        return 1
    if program.startswith("python"):
        for index, word in enumerate(words[:8]):
            if re.fullmatch(r"(?:-m)?hive_harness(?:\.cli|\.__main__)?", word) and "-m" in (word[:2], words[index - 1]):
                return index + 1
    return None


def _verdict(arguments: Sequence[str], rules: CommandRules) -> State | None:
    """That of the longest command that the arguments start with. A group has one if all its commands agree."""
    # After another option, `--help` could be that option's value.
    if not arguments or (arguments[-1] in _HELP and all(word.isalpha() for word in arguments[:-1])):
        return "allow"
    words = (arguments[0], *(word for word in arguments[1:] if not word.startswith("-")))
    if found := [command for command in rules if words[: len(command)] == command]:
        return rules[max(found, key=len)]
    in_group = {verdict for command, verdict in rules.items() if command[0] == words[0]}
    return in_group.pop() if len(in_group) == 1 else "deny"


def _reason_to_deny(step: Step, rules: Callable[[], CommandRules]) -> str | None:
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
    if _verdict(arguments, rules()) != "deny":
        return None
    return "that `hive` command is for the operator; ask with `hive send human`"


def _is_own_command(step: Step, rules: Callable[[], CommandRules]) -> bool:
    """For a step that is not denied: whether it is surely the hive's program, with a command that is for agents."""
    if step.words[:1] != ("hive",) or step.ask_reason or any(map(_LOOKUP.fullmatch, step.changed_variables)):
        return False
    return _verdict(step.words[1:], rules()) == "allow"


def _result(state: State, rule: str, surface: str, subject: str, why: str = "") -> PermissionResult:
    subject = one_line(subject)
    reason = f"`{subject}` is {'allowed' if state == 'allow' else 'denied'}: {why or _REASONS[rule]}"
    return PermissionResult(state, reason, HIVE, rule, surface, subject)


class BuiltinRules:
    def __init__(
        self,
        layout: Layout,
        agent_id: str,
        cwd: Path,
        commands: Callable[[], CommandRules],
        environment: Mapping[str, str],
    ) -> None:
        self._commands = commands
        self._root = os.path.realpath(layout.root)
        self._own = os.path.realpath(layout.path(folder_of(agent_id)))
        self._protected = [self._root, os.path.realpath(layout.run), os.path.realpath(layout.home / "palace")]
        self._web_token = os.path.realpath(layout.web_token)
        self._worktrees = os.path.realpath(layout.home / "worktrees")
        self._own_worktree = f"{self._worktrees}/{agent_id}"
        self._policy_files = [path for _, path in FilePolicyLoader(layout.root).files(str(cwd), agent_id)]
        # A node may be the hive's own machine, and what is forbidden in the hive is so from there too.
        origin = layout.origin if layout.origin and layout.origin.root.is_dir() else None
        self._of_origin = origin and BuiltinRules(origin, agent_id, cwd, commands, environment)
        self.variables: Mapping[str, str] = {
            **{name: environment[name] for name in PLACE_VARIABLES if environment.get(name)},
            "AGENT_ID": agent_id,
            "AGENT_DIR": layout.path(folder_of(agent_id)),
            "HIVE_ROOT": str(layout.root),
            "HIVE_HOME": str(layout.home),
        }

    def judge_step(self, step: Step) -> PermissionResult | None:
        if step.surface == MCP and step.texts and step.texts[0].startswith(f"{HIVE}:"):
            return _result("allow", "own commands", MCP, step.texts[0])
        if folder := self._folder_with_token(step) or (self._of_origin and self._of_origin._folder_with_token(step)):
            return _result("deny", "web token", "path", folder)
        if step.surface != BASH or not step.words:
            return None
        if why := _reason_to_deny(step, self._commands):
            return _result("deny", "operator commands", BASH, step.texts[0], why)
        if _is_own_command(step, self._commands):
            return _result("allow", "own commands", BASH, step.texts[0])
        if step.words[0] in _PLAIN_TOOLS and step.predictable and "PATH" not in step.changed_variables:
            return self._judge_plain_tool(step)
        return None

    def judge_path(self, use: PathUse) -> PermissionResult | None:
        if self._of_origin and (result := self._of_origin.judge_path(use)) and result.state == "deny":
            return result
        return self._judge_path(use)

    def _judge_path(self, use: PathUse) -> PermissionResult | None:
        if lies_in(use.real, os.path.dirname(self._web_token)):
            return _result("deny", "web token", "path", use.real)
        if use.access is Access.READ:
            return _result("allow", "read the hive", "path", use.real) if is_within(use.real, self._root) else None
        # In the home, the `run` of `npm run build` is also the name of a folder.
        if use.access is Access.UNKNOWN and (not use.certain or (use.is_folder and "/" not in use.typed)):
            return None
        if self._is_policy(use):
            return _result("deny", "policy files", "path", use.real)
        if self._is_own(use):
            return _result("allow", "own files", "path", use.real)
        # Removing or replacing a link changes the folder that holds it, wherever it leads.
        for path in (use.real, use.named):
            if rule := self._rule_protecting(path, with_contents=use.access is Access.REMOVE):
                unsure = use.access is Access.UNKNOWN and "this program may write there; read it with `cat` or `grep`"
                return _result("deny", rule, "path", path, unsure or "")
        return None

    def _folder_with_token(self, step: Step) -> str | None:
        """One above the token, if the step reads all that is below it."""
        program = os.path.basename(step.words[0]) if step.surface == BASH and step.words else step.surface
        above = [use.real for use in step.paths if use.is_folder and lies_in(self._web_token, use.real)]
        if not above or program not in (*_READ_TREES, *_OBEY_GITIGNORE) or not os.path.exists(self._web_token):
            return None
        # A home may lie in the project. Git ignores its `run/`, and so does a search there, unless it is told not to.
        obeys = (step.surface != BASH or program in _OBEY_GITIGNORE) and not any(map(_NO_IGNORE.match, step.words))
        return next((folder for folder in above if not (obeys and top_of(Path(folder)))), None)

    def _judge_plain_tool(self, step: Step) -> PermissionResult | None:
        """Allow a command that does nothing but what an agent may do in the hive."""
        if self._moves_own_mail(step):
            return _result("allow", "own mail", BASH, step.texts[0])
        result = None
        for use in step.paths:
            if not (result := self.judge_path(use)) or result.state != "allow":
                return None
        # With no file of its own to read, `ls > outbox/x` would read the current folder.
        names_its_input = step.words[0] in ("echo", "printf", "cat") or any(not use.redirect for use in step.paths)
        return _result("allow", result.rule or "", BASH, step.texts[0]) if result and names_its_input else None

    def _moves_own_mail(self, step: Step) -> bool:
        if step.words[0] != "mv":
            return False
        inbox, done = f"{self._own}/inbox", f"{self._own}/inbox/.done"
        sources = [use for use in step.paths if use.access is Access.REMOVE]
        targets = [use for use in step.paths if use.access is not Access.REMOVE and not use.redirect]
        is_mail = all(os.path.dirname(use.real) == inbox and not use.is_folder for use in sources)
        return bool(sources and targets) and is_mail and all(use.real.startswith(f"{done}/") for use in targets)

    def _is_own(self, use: PathUse) -> bool:
        if not use.real.startswith(f"{self._own}/"):
            return False
        inside = use.real[len(self._own) + 1 :]
        if use.access is Access.MAKE_FOLDER:
            return inside in ("outbox", "inbox") or is_within(inside, "inbox/.done")
        return bool(_OWN_FILE.fullmatch(inside))

    def _is_policy(self, use: PathUse) -> bool:
        if _POLICY_FILE.search(use.real) or _POLICY_FILE.search(use.named):
            return True
        if use.access in (Access.WRITE, Access.REMOVE) and any(map(_POLICY_FOLDER.search, (use.real, use.named))):
            return True
        real_files = map(os.path.realpath, self._policy_files)  # They may be links, and links change.
        if use.access is Access.REMOVE:
            return any(is_within(real, use.real) and os.path.exists(real) for real in real_files)
        return use.access is not Access.MAKE_FOLDER and use.real in real_files

    def _rule_protecting(self, path: str, *, with_contents: bool) -> str | None:
        if any(lies_in(path, folder) or (with_contents and lies_in(folder, path)) for folder in self._protected):
            return "hive files"
        if is_hive_socket(path, self.variables):
            return "hive sockets"
        if lies_in(path, self._worktrees) and not is_within(path, self._own_worktree):
            return "other worktrees"
        return None
