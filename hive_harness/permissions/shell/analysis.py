"""Follow a shell call from command to command, and make a step of each.

The grammar of tree-sitter-bash tells how the commands are joined, and so in which folders each may run.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from hive_harness.permissions.invocations import NEW_FOLDER, UNKNOWN, with_new_folder
from hive_harness.permissions.shell import scanner
from hive_harness.permissions.shell.expansion import Expander
from hive_harness.permissions.shell.programs import (
    ASSIGNMENT,
    Operand,
    Wrapping,
    after,
    may_change_its_folder,
    names_printed_by,
    operands_of,
    unwrap,
)
from hive_harness.permissions.shell.scanner import Kind, Redirect, Scanner, Token, UnclearError, Word, WorkLimit
from hive_harness.permissions.shell.state import ShellState
from hive_harness.permissions.steps import BASH, EVERY_VARIABLE, Access, PathUse, Step, is_usable_path, locate

Folders = frozenset[str]

_GRAMMAR = Language(tree_sitter_bash.language())
_LOOPS = ("for_statement", "while_statement")
_BRANCHES = ("elif_clause", "else_clause", "case_item")
_MAY_BE_SKIPPED = (*_LOOPS, *_BRANCHES, "if_statement", "case_statement", "function_definition")
_LONGEST = 256 * 1024
_MOST_FOLDERS = 100
_TESTS = ("[", "[[", "((")
_SETTERS = {"export", "declare", "typeset", "local", "readonly", "unset", "read", "mapfile", "readarray"}
_DESCRIPTOR = re.compile(r"[0-9]+-?|-")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_COMPUTED_NAME = "the program's name is known only when it runs"
_PATTERN_IN_NAME = re.compile(r"[*?]|\[.*\]|\{.*\}")


class FoldersAfter(NamedTuple):
    """The folders that the shell may be in after a command."""

    success: Folders
    failure: Folders

    @property
    def either(self) -> Folders:
        return self.success | self.failure


Visitor = Callable[[Token, Folders], FoldersAfter]


def _walk(tokens: Sequence[Token], folders: Folders, visit: Visitor, state: ShellState) -> Folders:
    """Visit every token with the folders in which it may run. Raises UnclearError if they do not parse."""
    starts, offset = {}, 0
    for token in tokens:
        starts[offset] = token
        offset += len(token.shape) + 1
    # A parser for each use: it costs a microsecond, and threads cannot share one.
    root = Parser(_GRAMMAR).parse(" ".join([token.shape for token in tokens]).encode() + b"\n").root_node
    if root.has_error:
        raise UnclearError("it is not valid bash")
    walker = _TreeWalker(starts, visit, state)
    outcome = walker.node(root, folders)
    if any(token.words or token.redirects for start, token in starts.items() if start not in walker.visited):
        raise UnclearError("it is not valid bash")
    return outcome.either


class _TreeWalker:
    def __init__(self, starts: dict[int, Token], visit: Visitor, state: ShellState) -> None:
        self._starts, self._visit, self._state = starts, visit, state
        self.visited: set[int] = set()

    def node(self, node: Node, folders: Folders) -> FoldersAfter:
        kind = node.type
        if kind == "command" and node.child_count > 1:
            raise UnclearError("it is not valid bash")
        if kind == "command" or not node.child_count:
            self.visited.add(node.start_byte)
            token = self._starts.get(node.start_byte)
            matters = token and (token.words or token.redirects)
            return self._visit(token, folders) if token and matters else _stay(folders)
        if kind == "list":
            return self._list(node, folders)
        if kind == "pipeline":
            for child in node.named_children:
                with self._state.subshell():
                    self.node(child, folders)
            return _stay(folders)
        if kind == "subshell":
            with self._state.subshell():
                self._sequence(node, folders)
            return _stay(folders)
        if kind == "function_definition" and _always_runs(node) and (token := self._starts.get(node.start_byte)):
            self._state.functions |= {token.defines}
        after = self._sequence(node, folders)
        if kind in _LOOPS and after != folders:
            after = self._sequence(node, after)
        return _stay(after)

    def _list(self, node: Node, folders: Folders) -> FoldersAfter:
        links = []
        while node.type == "list":  # A long chain is a deep tree, too deep for recursion.
            node, operator, right = node.children
            links.append((operator.type, right))
        outcome = self.node(node, folders)
        for joint, right in reversed(links):
            if joint == "&&":
                after = self.node(right, outcome.success or outcome.failure)
                outcome = FoldersAfter(after.success, after.failure | outcome.failure)
            elif outcome.failure:
                after = self.node(right, outcome.failure)
                outcome = FoldersAfter(after.success | outcome.success, after.failure)
            else:
                self.node(right, folders | outcome.success)
        return outcome

    def _sequence(self, node: Node, folders: Folders) -> Folders:
        skippable = node.type in _MAY_BE_SKIPPED
        before = passed = folders
        for child in node.children:
            if child.type == "&":
                folders = before
                continue
            before = passed if child.type in _BRANCHES else folders
            folders = self.node(child, before).either
            passed |= folders
        return passed if skippable else folders


def _always_runs(node: Node) -> bool:
    """In the shell itself, and under no condition."""
    is_background = node.next_sibling is not None and node.next_sibling.type == "&"
    return node.parent is not None and node.parent.type == "program" and not is_background


def _stay(folders: Folders) -> FoldersAfter:
    return FoldersAfter(folders, folders)


class Analysis:
    """For one call."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._limit = WorkLimit()
        self._expander = Expander(variables, self._limit)
        self._state = ShellState(self._expander)
        self._steps: list[Step] = []
        self._changed: set[str] = set()
        self._inherited: frozenset[str] = frozenset()
        self._made: set[str] = set()
        self._left: list[Folders] = []
        self._variables = variables
        self._printed: list[tuple[Word, Folders]] = []
        """The names that commands so far may have printed, and `xargs` may then get."""
        self._resolved: list[tuple[Step, Word, Folders, list[str] | None]] = []
        self._real_of: Callable[[str], str] = functools.cache(os.path.realpath)

    def run(self, command: str, folder: str) -> list[Step]:
        if len(command) > _LONGEST or "\0" in command:
            self._give_up(command, "it holds a zero byte" if "\0" in command else "it is too long to check")
        self._text(command.replace("\0", ""), frozenset({folder}))
        for step, name, folders, program in self._resolved:
            # In a loop or a function, an assignment that is written later can come first.
            with contextlib.suppress(UnclearError):
                if self._program_in(name, folders) == program:
                    continue
            step.ask_reason = _COMPUTED_NAME
        if all(step.passive for step in self._steps):
            self._steps.append(Step(BASH, ("",)))
        for step in self._steps:
            # Wherever in the call the change is: a loop or a function can put it first.
            step.changed_variables |= self._changed
        return self._steps

    def _give_up(self, text: str, why: str) -> None:
        self._steps.append(Step(BASH, (text.strip(),), ask_reason=why, incomplete=True))

    def _text(self, text: str, folders: Folders) -> None:
        found: list[Token] = []
        scanner = Scanner(text, self._limit, found)
        try:
            _walk(scanner.read_all(), folders, self._visit, self._state)
        except UnclearError as error:
            self._give_up(text, str(error))
            scanner.read_past_errors()
            self._visit_in_order(found, folders)

    def _visit_in_order(self, tokens: Sequence[Token], folders: Folders) -> None:
        """Take the commands one after another, so that a deny still holds for those that could be read."""
        self._limit.renew_if_outermost()
        with contextlib.suppress(UnclearError), self._limit.nested():
            for token in tokens:
                folders |= self._command_token(token, folders).either

    def _visit(self, token: Token, folders: Folders) -> FoldersAfter:
        for word in (*token.words, *(redirect.target for redirect in token.redirects)):
            for script in word.scripts:
                with self._state.subshell():
                    _walk(script, folders, self._visit, self._state)
        outcome = self._command_token(token, folders)
        return _stay(outcome.either) if token.negated else outcome

    def _command_token(self, token: Token, folders: Folders) -> FoldersAfter:
        self._limit.spend(len(folders))
        if len(folders) > _MOST_FOLDERS:
            raise UnclearError("it may run in too many folders to check")
        words = token.words if token.shape == scanner.COMMAND else []
        count = next((index for index, word in enumerate(words) if not ASSIGNMENT.match(word.typed)), len(words))
        if count < len(words):
            changed = {word.text.partition("=")[0].rstrip("+") for word in words[:count]}
            with self._environment(changed), self._state.assigning(words[:count], min(folders)):
                outcome = self._command(words[count:], token.redirects, folders)
            self._state.follow(words[count:], min(folders), guards=token.guards)
            return outcome
        if token.redirects:
            paths = list(self._redirected(token.redirects, folders))
            bare = token.shape == scanner.COMMAND
            self._steps.append(Step(BASH, ("",) if bare else (), paths, passive=not bare))
        for word in words:
            self._assign(word, folders)
            self._state.reassign(word)
        if token.shape == scanner.LOOP and token.words:
            name, *values = token.words
            self._changed.add(name.text)
            self._expander.learn(name.text, [text for word in values for text in self._values(word, folders)])
        return _stay(folders)

    @contextlib.contextmanager
    def _environment(self, changed: set[str]) -> Iterator[None]:
        outer = self._inherited
        self._inherited = outer | changed
        try:
            yield
        finally:
            self._inherited = outer

    def _command(self, words: Sequence[Word], redirects: Sequence[Redirect], folders: Folders) -> FoldersAfter:
        name = words[0]
        if known := self._program_in(name, folders):
            words = [*map(Word.literal, known), *words[1:]]
        step = self._step(words, folders)
        if known:
            self._resolved.append((step, name, folders, known))
        program = step.words[0].rpartition("/")[2]
        wrapping = unwrap(words)
        self._printed += [(word, folders) for word in names_printed_by(program, words[1:])]
        step.paths += self._redirected(redirects, folders)
        for operand in operands_of(program, wrapping.own if wrapping else words[1:]):
            step.paths += self._located(operand, folders, step)
        if wrapping:
            return self._wrapped(step, wrapping, redirects, folders)
        if not step.passive and may_change_its_folder(program):
            step.works_in = [use for one in folders for use in locate(one, "/", Access.UNKNOWN, certain=True)]
        if step.words[0] in ("cd", "pushd", "popd"):
            return self._change_folder(step, words, folders)
        if program in _SETTERS:
            for word in words[1:]:
                self._assign(word, folders)
        if program == "mkdir":
            self._made.update(use.real for use in step.paths)
            return FoldersAfter(folders, frozenset())
        return _stay(folders)

    def _program_in(self, name: Word, folders: Folders) -> list[str] | None:
        """The words that a name such as `$PY` or `$HOME/bin/tool` becomes, if it can become only those."""
        if name.is_fixed:
            return None
        first, *others = [reading for folder in folders for reading in self._expander.readings(name, folder)] or [[]]
        words = [with_new_folder(text, self._variables) for text in first]
        is_plain = all(is_usable_path(text) and not _PATTERN_IN_NAME.search(text) for text in words)
        return words if is_plain and all(other == first for other in others) else None

    def _step(self, words: Sequence[Word], folders: Folders) -> Step:
        plain, typed = tuple([word.text for word in words]), tuple([word.typed for word in words])
        self._limit.spend(len(words) // 4 + sum(map(len, plain)) // 1000)
        texts = tuple(dict.fromkeys((" ".join(typed), " ".join(plain))))
        step = Step(BASH, texts, words=plain, typed_words=typed, changed_variables=self._inherited)
        self._steps.append(step)
        step.invocations = self._state.invocations(words, folders)
        # The commands of a function are judged where it is defined.
        step.passive = plain[0] in _TESTS or plain[0] in self._state.functions
        names = [plain[0]]
        if plain[0] not in _TESTS and _is_computed(words[0]):
            step.ask_reason = _COMPUTED_NAME
            values = self._values(words[0], folders)
            names += [*values[:20], " ".join(values)]
            if len(values) == 1 and UNKNOWN not in values[0]:
                step.words, step.predictable = (values[0], *plain[1:]), False
        others = {spelling for name in names for spelling in (name, name.rpartition("/")[2])} - {plain[0]}
        step.aliases = tuple(" ".join((name, *plain[1:])) for name in others)
        return step

    def _wrapped(self, step: Step, wrapping: Wrapping, redirects: Sequence[Redirect], folders: Folders) -> FoldersAfter:
        step.passive = wrapping.transparent
        if wrapping.opaque:
            step.ask_reason = step.ask_reason or wrapping.why
        inside = (wrapping.folder and self._targets(wrapping.folder, folders)) or folders
        documents = [redirect for redirect in redirects if redirect.operator.startswith("<<")]
        fed = [document.target.text for document in documents if wrapping.reads_script]
        if wrapping.feeds and wrapping.transparent:
            given = [(Word.literal(text), folders) for one in documents for text in one.target.text.split()]
            for word, places in (*self._printed, *given):
                step.paths += self._located(Operand(word, Access.READ), places, step)
        outcome = _stay(folders)
        with self._limit.nested(), self._environment(wrapping.changes), self._state.inside(wrapping, min(folders)):
            for script in (*wrapping.scripts, *fed):
                self._limit.spend(len(script) // 100)
                self._text(script, inside)
            for command in wrapping.commands:
                first = len(self._steps)
                self._state.functions = frozenset()  # A program cannot start a function.
                outcome = self._command(command, documents, inside)
                # What `uv run` starts has been vouched for by the rule for `uv run`, unless a rule names it.
                self._steps[first].passive |= wrapping.vouches
        return outcome if step.words[0] in ("builtin", "command", "time") else _stay(folders)

    def _assign(self, word: Word, folders: Folders) -> None:
        if assignment := ASSIGNMENT.match(word.text):
            self._changed.add(assignment[1])
            self._expander.learn(assignment[1], self._values(after(word, assignment.end()), folders))
        elif not word.text.startswith("-"):
            self._changed.add(word.text if word.is_fixed else EVERY_VARIABLE)
            self._expander.learn(word.text, [f"{UNKNOWN}${word.text}"])

    def _change_folder(self, step: Step, words: Sequence[Word], folders: Folders) -> FoldersAfter:
        places = [word for word in words[1:] if word.text == "-" or not word.text.startswith("-")]
        if step.words[0] == "popd" or [word.text for word in places] == ["-"]:
            targets = self._left.pop() if self._left else frozenset()
        else:
            place = places[0] if places else Word.literal(os.path.expanduser("~"))
            targets = self._targets(place, folders)
            self._left.append(folders)
        self._state.change_folder(step.words[0], places[:1], min(folders), known=bool(targets))
        if not targets:
            step.unknown_folder = True
            return _stay(folders)
        self._limit.spend(sum(target.count("/") for target in targets))
        step.paths = [use for use in step.paths if use.redirect]
        step.paths += [use for target in targets for use in locate(target, "/", Access.READ, certain=True)]
        made = {*self._made, self._real_of(with_new_folder(NEW_FOLDER, self._variables))}
        sure = all(os.path.isdir(target) or self._real_of(target) in made for target in targets)
        return FoldersAfter(targets, frozenset() if sure else folders)

    def _targets(self, place: Word, folders: Folders) -> Folders:
        """Where a `cd` leads; nowhere, if that is not known. As in bash, `..` undoes the last part, link or not."""
        values = [(one, text) for one in folders for text in self._expander.values(place, one)]
        found = [os.path.join(one, with_new_folder(text, self._variables)) for one, text in values]
        return frozenset(map(os.path.normpath, found)) if all(map(is_usable_path, found)) else frozenset()

    def _values(self, word: Word, folders: Folders) -> list[str]:
        return [text for folder in folders for text in self._expander.values(word, folder)]

    def _redirected(self, redirects: Sequence[Redirect], folders: Folders) -> Iterator[PathUse]:
        for redirect in redirects:
            operator, target = redirect.operator, redirect.target
            if not operator.startswith("<<") and not (operator.endswith("&") and _DESCRIPTOR.fullmatch(target.text)):
                access = Access.WRITE if ">" in operator else Access.READ
                yield from self._located(Operand(target, access), folders, None)

    def _located(self, operand: Operand, folders: Folders, step: Step | None) -> Iterator[PathUse]:
        """The paths that an argument of `step` may be, or with no step, the target of a redirect."""
        certain = step is None or operand.access not in (Access.READ, Access.UNKNOWN)
        for folder in folders:
            for value in self._expander.values(operand.word, folder):
                text, real = value.replace(UNKNOWN, ""), self._real_of(folder)
                if step and text != value:
                    step.predictable = False
                if not text or not is_usable_path(text) or (not certain and _is_prose(text, real)):
                    continue
                self._limit.spend(1 + text.count("/"))
                for use in locate(text, real, operand.access, certain=certain, redirect=step is None):
                    yield from self._destinations(use, operand.sources, folder) if operand.sources else [use]

    def _destinations(self, target: PathUse, sources: Sequence[Word], folder: str) -> Iterator[PathUse]:
        """A copy or a move into a folder writes the names of its sources there."""
        if not target.is_folder and not target.typed.endswith("/") and target.real not in self._made:
            yield target
            return
        for source in sources:
            for value in self._expander.values(source, folder):
                name = os.path.basename(value.replace(UNKNOWN, "").rstrip("/"))
                if is_usable_path(path := os.path.join(target.named, name)):
                    self._limit.spend(path.count("/"))
                    yield from locate(path, "/", Access.WRITE, certain=True)


def _is_computed(name: Word) -> bool:
    unquoted = "".join([part.text for part in name.parts if part.kind is Kind.PLAIN])
    return not name.is_fixed or bool(_PATTERN_IN_NAME.search(unquoted[:1000]))


def _is_prose(text: str, folder: str) -> bool:
    """An address or a sentence, which would match `*.env` by its last word."""
    if _URL.match(text) and ".." not in text:
        return True
    wordy = (" " in text or "\n" in text) and not text.startswith(("/", "./", "../"))
    return wordy and not os.path.lexists(os.path.join(folder, text.partition("/")[0]))
