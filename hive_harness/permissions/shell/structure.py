"""How commands are joined, by the grammar of tree-sitter-bash, and so in which folders each may run."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from hive_harness.permissions.shell.words import Token, UnclearError

Folders = frozenset[str]

_LOOPS = ("for_statement", "while_statement")
_BRANCHES = ("elif_clause", "else_clause", "case_item")
_MAY_BE_SKIPPED = (*_LOOPS, *_BRANCHES, "if_statement", "case_statement", "function_definition")


class Outcome(NamedTuple):
    """Where the shell may stand after a command."""

    success: Folders
    failure: Folders

    @property
    def either(self) -> Folders:
        return self.success | self.failure


Visitor = Callable[[Token, Folders], Outcome]


@functools.cache
def _grammar() -> Language:
    return Language(tree_sitter_bash.language())


def walk(tokens: Sequence[Token], folders: Folders, visit: Visitor) -> Folders:
    """Visit every token with the folders in which it may run. Raises UnclearError if they do not parse."""
    starts, offset = {}, 0
    for token in tokens:
        starts[offset] = token
        offset += len(token.shape) + 1
    # A parser for each use: it costs a microsecond, and threads cannot share one.
    root = Parser(_grammar()).parse(" ".join([token.shape for token in tokens]).encode() + b"\n").root_node
    if root.has_error:
        raise UnclearError("it is not valid bash")
    walker = _Walker(starts, visit)
    outcome = walker.node(root, folders)
    if any(token.words or token.redirects for start, token in starts.items() if start not in walker.visited):
        raise UnclearError("it is not valid bash")
    return outcome.either


class _Walker:
    def __init__(self, starts: dict[int, Token], visit: Visitor) -> None:
        self._starts, self._visit = starts, visit
        self.visited: set[int] = set()

    def node(self, node: Node, folders: Folders) -> Outcome:
        kind = node.type
        if kind == "command" and node.child_count > 1:
            raise UnclearError("it is not valid bash")
        if kind == "command" or not node.child_count:
            self.visited.add(node.start_byte)
            token = self._starts.get(node.start_byte)
            return self._visit(token, folders) if token and (token.words or token.redirects) else _stay(folders)
        if kind == "list":
            return self._list(node, folders)
        if kind == "pipeline":
            return self._pipeline(node, folders)
        after = self._sequence(node, folders)
        if kind in _LOOPS and after != folders:
            after = self._sequence(node, after)
        return _stay(folders if kind == "subshell" else after)

    def _pipeline(self, node: Node, folders: Folders) -> Outcome:
        for child in node.named_children:
            self.node(child, folders)
        return _stay(folders)

    def _list(self, node: Node, folders: Folders) -> Outcome:
        links = []
        while node.type == "list":  # A long chain is a deep tree, too deep for recursion.
            node, operator, right = node.children
            links.append((operator.type, right))
        outcome = self.node(node, folders)
        for joint, right in reversed(links):
            if joint == "&&":
                after = self.node(right, outcome.success or outcome.failure)
                outcome = Outcome(after.success, after.failure | outcome.failure)
            elif outcome.failure:
                after = self.node(right, outcome.failure)
                outcome = Outcome(after.success | outcome.success, after.failure)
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


def _stay(folders: Folders) -> Outcome:
    return Outcome(folders, folders)
