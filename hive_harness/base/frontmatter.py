"""Markdown with YAML front matter, read and rewritten with its comments and layout kept.

ruamel.yaml is slow to import, so it loads only when YAML is parsed or written.
"""

import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hive_harness.base.errors import ParseError
from hive_harness.base.files import DEEPEST, LONGEST_SETTINGS, MEGABYTE

if TYPE_CHECKING:
    from ruamel.yaml import YAML
    from ruamel.yaml.comments import CommentedMap

OPENING = re.compile(r"\s*---[ \t]*\n")
CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.MULTILINE)
_MOST_VALUES = 10_000
_LONGEST_NUMBER = 1000


class _Limits:
    """Counts an alias as all that it stands for: ten short lines of them can stand for a billion values."""

    def __init__(self, composer: Any) -> None:
        self._composer, self._compose_node = composer, composer.compose_node
        self._line = self._level = self._values = self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        from ruamel.yaml.events import AliasEvent

        event = self._composer.parser.peek_event()
        self._line = int(event.start_mark.line)
        if getattr(event, "tag", None) == "!":  # YAML drops it, which would turn a check into its opposite.
            raise ParseError("YAML ignores a `!` at the start of a value", self._line, fix="put the value in quotes")
        self._count(self._level)
        self._level += 1
        node = self._compose_node(parent, index)
        self._level -= 1
        if isinstance(event, AliasEvent):
            self._expand(node, self._level)
        elif str(node.tag).endswith(":int") and len(node.value) > _LONGEST_NUMBER:
            raise ParseError(f"a number is over the limit of {_LONGEST_NUMBER:,} digits", self._line)
        return node

    def _expand(self, node: Any, level: int) -> None:
        if not node.end_mark:
            raise ParseError("a YAML alias refers to a value that contains it", self._line)
        if isinstance(node.value, str):
            self._characters += len(node.value)
            if self._characters > MEGABYTE:
                raise ParseError("the YAML aliases expand to text over the limit of 1 MB", self._line)
            return
        for entry in node.value:
            for child in entry if isinstance(entry, tuple) else [entry]:
                self._count(level + 1)
                self._expand(child, level + 1)

    def _count(self, level: int) -> None:
        self._values += 1
        if level > DEEPEST:
            raise ParseError(f"the YAML is nested too deeply, over the limit of {DEEPEST} levels", self._line)
        if self._values > _MOST_VALUES:
            raise ParseError(f"the YAML is over the limit of {_MOST_VALUES:,} values, with its aliases", self._line)


def _yaml() -> "YAML":
    from ruamel.yaml import YAML

    # One for each use: an instance holds parser state, and threads would share it.
    yaml = YAML()
    yaml.composer.compose_node = _Limits(yaml.composer).compose_node
    yaml.composer.warn_double_anchors = False  # It is valid YAML, and the warning would go to the user's terminal.
    yaml.preserve_quotes = True
    yaml.width = 4096
    return yaml


def load_yaml(text: str, first_line: int = 1) -> Any:
    """Parse YAML that starts on `first_line` of its file. Raises ParseError."""
    from ruamel.yaml.error import YAMLError

    if len(text) > LONGEST_SETTINGS:
        raise ParseError(f"the YAML is over the limit of {LONGEST_SETTINGS:,} characters", first_line)
    try:
        return _yaml().load(text)
    except ParseError as error:
        raise ParseError(error.problem, first_line + error.line, fix=error.fix) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        opened = getattr(error, "context_mark", None)
        # An unclosed quote or bracket is noticed lines later; the place to fix is where it opens.
        if opened and re.search("quoted|flow|simple key", getattr(error, "context", None) or ""):
            mark = opened
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        fix = "quote a value that holds ': '" if "mapping values" in cause else ""
        raise ParseError(f"not valid YAML: {cause}", first_line + (mark.line if mark else 0), fix=fix) from None
    except OSError:  # It imports as it goes. A shortage of file handles must not be blamed on the text.
        raise
    except Exception as error:  # noqa: BLE001 - For a value that does not fit its tag, ruamel raises almost anything.
        raise ParseError(f"not valid YAML: {error}", first_line) from None


def as_written(value: object) -> str:
    """A scalar's text: `1.10` and `0123` are not what `str` makes of their numbers."""
    if isinstance(value, str):
        return str(value)
    output = io.StringIO()
    _yaml().dump([value], output)
    return output.getvalue().removeprefix("- ").strip()


@dataclass
class Document:
    fields: "CommentedMap"
    body: str
    fields_line: int = 1
    body_line: int = 1  # The lines of the file on which the front matter and the body start.
    comments: str = ""  # Front matter that holds no key. YAML has nothing to attach such comments to.

    @classmethod
    def parse(cls, text: str) -> "Document":
        """Raises ParseError. Text with no front matter is all body."""
        from ruamel.yaml.comments import CommentedMap

        opening = OPENING.match(text)
        if not opening:
            return cls(CommentedMap(), text)
        first_line = opening[0].count("\n") + 1
        closing = CLOSING.search(text, opening.end())
        if not closing:
            raise ParseError("the front matter has no closing `---` line", first_line - 1)
        source = text[opening.end() : closing.start()]
        fields = load_yaml(source, first_line)
        body, body_line = text[closing.end() :], text.count("\n", 0, closing.end()) + 1
        if fields is None:
            return cls(CommentedMap(), body, first_line, body_line, source)
        if not isinstance(fields, CommentedMap):
            raise ParseError("the front matter must be `key: value` lines", first_line)
        return cls(fields, body, first_line, body_line)

    def line_of(self, key: object) -> int:
        position = (self.fields.lc.data or {}).get(key)
        return self.fields_line + (int(position[0]) if position else 0)

    def render(self) -> str:
        output = io.StringIO()
        if self.fields:
            _yaml().dump(self.fields, output)
        return f"---\n{self.comments}{output.getvalue()}---\n{self.body}"
