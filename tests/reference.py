"""Writes the reference pages from the code: `make docs`."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import tempfile
import typing
from pathlib import Path

import click

import hive_harness
from hive_harness import Hive, operations
from hive_harness.cli import hive
from hive_harness.parts import Parts
from hive_harness.store import events
from hive_harness.store.settings import default_text

DOCS = Path(__file__).parent.parent / "docs"
NOTICE = "<!-- Written from the code by `make docs`. -->"
MODULES = ("identity", "templating", "permissions", "providers", "library", "memory")

API_START = """\
```python
from hive_harness import Hive, HiveError

hive = Hive.init("~/team")
hive.ensure_agent("ada", cwd="~/src/app", provider="claude")
hive.up()
try:
    print(hive.ask("ada", "Explain this project", timeout=600)["answers"][0]["body"])
except HiveError as error:
    print(error.text, error.fix)
hive.down()
```

Every name on this page keeps working in later releases. Other module paths are internal, and may move.
Bad input raises `HiveError`: its `text` says what is wrong, and its `fix` what to do. Warnings go to the logger
`hive_harness`. A method that writes returns with its change committed, unless a supervisor is up to commit it.
"""


def _command_sections(command, context):
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            child = command.get_command(context, name)
            yield from _command_sections(child, click.Context(child, context, name, **child.context_settings))


def _short(annotation):
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"ForwardRef\('([^']*)'[^)]*\)", r"\1", text)
    return re.sub(r"\b(?:[a-z_]\w*\.)+(?=\w)", "", text).replace("'", "").replace("NoneType", "None")


def _signature(name, function, *, typed=True):
    signature, words = inspect.signature(function), []
    for one in signature.parameters.values():
        if one.name == "self":
            continue
        if one.kind is one.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        word = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "") + one.name
        word += f": {_short(one.annotation)}" if typed and one.annotation is not one.empty else ""
        is_plain = isinstance(one.default, str | int | float | tuple | None) and not isinstance(one.default, enum.Enum)
        default = repr(one.default) if is_plain else "..."
        words.append(word if one.default is one.empty else f"{word}{' = ' if typed else '='}{default}")
    has_result = typed and signature.return_annotation is not signature.empty and not inspect.isclass(function)
    return f"{name}({', '.join(words)})" + (f" -> {_short(signature.return_annotation)}" if has_result else "")


def _summary(member):
    own = member.__dict__.get("__doc__") if inspect.isclass(member) else member.__doc__
    text = " ".join(inspect.cleandoc(own or "").split("\n\n")[0].split())
    return "" if text.startswith(f"{getattr(member, '__name__', '')}(") else text  # Python's own, for a record.


def _item(signature, member, indent=""):
    return f"{indent}- `{signature}`" + (f": {summary}" if (summary := _summary(member)) else "")


def _members(kind, indent=""):
    for name, member in vars(kind).items():
        if not name.startswith("_"):
            if isinstance(member, property):
                yield _item(name, member, indent)
            elif inspect.isroutine(found := getattr(kind, name)) and callable(found):
                yield _item(_signature(name, found, typed=False), found, indent)


def _methods():
    for name, member in vars(Hive).items():
        if not name.startswith("_"):
            method, operation = getattr(Hive, name), operations.table().get(name)
            facts = ""
            if operation and hasattr(member, "__wrapped__"):
                others = [f"`hive {operation.command}`"] * bool(operation.command)
                others += [f"MCP tool `{operation.tool}`"] * bool(operation.tool)
                facts = (
                    f"\n\nFor {operation.who.value}; {operation.effect.value}."
                    + f" Also {' and '.join(others)}." * bool(others)
                )
            yield f"### {name}\n\n```python\n{_signature(name, method)}\n```\n\n{inspect.getdoc(method)}{facts}\n"


def _fields(kind):
    fields = ((name, _short(hint)) for name, hint in kind.__annotations__.items())
    return [
        f"`{name}: {hint}`"
        if name in kind.__required_keys__ and "NotRequired" not in hint
        else f"`{name}?: {re.sub(r'^NotRequired.(.*).$', lambda found: found[1], hint)}`"
        for name, hint in fields
    ]


def _records(text):
    """The dicts that the methods name, and those that these hold."""
    modules = (one.name for one in pkgutil.walk_packages(hive_harness.__path__, "hive_harness."))
    wanted = (name for name in modules if not re.search(r"__main__|\.(tui|cli|providers)\b", name))
    known = {
        name: kind
        for module in wanted
        for name, kind in vars(importlib.import_module(module)).items()
        if typing.is_typeddict(kind)
    }
    lines, pending = {}, re.findall(r"\w+", text)
    while pending:
        if (name := pending.pop()) in known and name not in lines:
            lines[name] = f"- **{name}**: {', '.join(_fields(known[name]))}"
            pending += re.findall(r"\w+", lines[name])
    return [lines[name] for name in sorted(lines)]


def _events():
    for kind in typing.get_args(events.Event):
        names = ", ".join(f"**{name}**" for name in typing.get_args(kind.__annotations__["kind"]))
        own = [field for field in _fields(kind) if not re.match(r"`(seq|ts|kind|actor|files)\??:", field)]
        yield f"- {names}" + f": {', '.join(own)}" * bool(own)


def _attributes():
    yield from _members(Parts)
    with tempfile.TemporaryDirectory() as home:
        opened = Hive.init(home)
        for name in sorted({*vars(opened), "memory", "committer"} - {"remote_worktrees"}):  # Only a runner has any.
            if not name.startswith("_"):
                yield _item(name, kind := type(getattr(opened, name)))
                yield from _members(kind, "  ")
        opened.close()


def _defined_in(module):
    return [name for name, one in vars(module).items() if name[0] != "_" and inspect.getmodule(one) is module]


def _exports(module):
    for name in getattr(module, "__all__", None) or _defined_in(module):
        member = getattr(module, name)
        if typing.is_typeddict(member):
            yield f"- `{name}`, a dict: {', '.join(_fields(member))}"
        elif inspect.isclass(member) and issubclass(member, enum.Enum):
            yield f"- `{name}`: {', '.join(f'`{one.name}`' for one in member)}"
        elif inspect.isclass(member):
            has_arguments = "__init__" in vars(member) or dataclasses.is_dataclass(member) or issubclass(member, tuple)
            is_protocol = typing.Protocol in member.__bases__
            yield _item(_signature(name, member, typed=False) if has_arguments and not is_protocol else name, member)
            yield from _members(member, "  ")
        elif inspect.isroutine(member):
            yield _item(_signature(name, member, typed=False), member)
        else:
            yield f"- `{name}`"


def _api():
    methods = "\n".join(_methods())
    sections = {
        "Methods of Hive": methods.rstrip(),
        "Results": "These are plain dicts. A key with `?` may be missing.\n\n" + "\n".join(_records(methods)),
        "Events": "Each has `seq`, `ts` (epoch ms), `kind` and `actor`, and may have `files`.\n\n"
        + "\n".join(_events()),
        "Attributes of Hive": "The parts that the methods are built from. Changes through `tasks`, `board`, `state`,\n"
        "`memory`, `stuck` and `approvals.decide` return committed. Put any other change\n"
        "inside `with hive.call():`.\n\n" + "\n".join(_attributes()),
    }
    for module in (importlib.import_module(f"hive_harness.{name}") for name in MODULES):
        sections[module.__name__] = f"{_summary(module)}\n\n" + "\n".join(_exports(module))
    return f"# Python API\n\n{NOTICE}\n\n{API_START}" + "".join(
        f"\n## {title}\n\n{text}\n" for title, text in sections.items()
    )


def pages():
    context = click.Context(hive, info_name="hive", terminal_width=100, **hive.context_settings)
    commands = (
        f"# Commands\n\n{NOTICE}\n\n"
        "Exit status 0 means done, 1 failed (with one line on stderr) and 2 wrong usage. `--json` prints one JSON\n"
        "value. Colour is used only on a terminal, and never with `NO_COLOR` set.\n\n"
        + "\n".join(_command_sections(hive, context))
    )
    settings = (
        f"# Settings\n\n{NOTICE}\n\n"
        "This is `hive/hive.toml` as `hive init` writes it. A setting that you leave out has the value shown here.\n"
        "While the file has an error, its last good version applies, and `hive status` shows the line.\n\n"
        f"```toml\n{default_text()}```\n"
    )
    return {DOCS / "commands.md": commands, DOCS / "settings.md": settings, DOCS / "api.md": _api()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
