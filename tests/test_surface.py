"""What was released keeps working. `released-surface.json` lists it, each parameter as `[name, kind, required]`."""

import importlib
import inspect
import json
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest

from hive_harness import cli
from hive_harness.operations import Client
from hive_harness.operations.tools import server_for

RELEASED = json.loads(Path(__file__).with_name("released-surface.json").read_text())
GROUPS = ("console_scripts", "hive_harness.providers", "hive_harness.library_sources")
MODULES = ("identity", "templating", "permissions", "providers", "library", "memory")


def commands(command, path):
    yield path
    yield from (f"{path} {flag}" for option in command.params for flag in option.opts if flag.startswith("-"))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def parameters_of(member):
    try:
        found = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[one.name, one.kind.name, one.default is one.empty and "VAR" not in one.kind.name] for one in found]


def current_surface(hive):
    """The parameters of each released name that still exists."""
    surface = {name: [] for name in commands(cli.hive, "hive")}
    surface |= {f"{group} {name}": [] for group in GROUPS for name in entry_points(group=group).names}
    for tool in server_for(Client(hive)).tools.values():
        schema = tool.listing()["inputSchema"]
        surface[f"mcp {tool.name}"] = [
            [name, "KEYWORD_ONLY", name in schema.get("required", ())] for name in schema["properties"]
        ]
    for name in MODULES:
        importlib.import_module(f"hive_harness.{name}")
    for name in (name for name in RELEASED if " " not in name and "." in name):
        first, *rest = name.split(".")
        member = hive if first == "hive" else importlib.import_module(first)
        try:
            for attribute in rest:
                member = getattr(member, attribute)
        except AttributeError:
            continue
        surface[name] = parameters_of(member)
    return surface


def break_in(old, new):
    """Why a call that fitted `old` may not fit `new`."""
    by_name = {name: (position, kind, required) for position, (name, kind, required) in enumerate(new)}
    for position, (name, kind, required) in enumerate(old):
        if name not in by_name:
            return f"`{name}` is gone"
        new_position, new_kind, now_required = by_name.pop(name)
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or ("POSITIONAL" in kind and position != new_position):
            return f"`{name}` has moved"
        if now_required and not required:
            return f"`{name}` is now required"
    return next((f"`{name}` is new and required" for name, (_, _, required) in by_name.items() if required), None)


def test_every_released_name_still_takes_the_same_calls(hive):
    current = current_surface(hive)
    breaks = {name: break_in(old, current[name]) if name in current else "gone" for name, old in RELEASED.items()}
    assert {name: why for name, why in breaks.items() if why} == {}


@pytest.mark.parametrize(
    ("new", "why"),
    [
        (lambda a, b=1, *, c=2, d=3: None, None),
        (lambda a, b=1, c=2: None, None),
        (lambda a, *, c=2: None, "`b` is gone"),
        (lambda a, *, b=1, c=2: None, "`b` has moved"),
        (lambda a, x=0, b=1, *, c=2: None, "`b` has moved"),
        (lambda a, b, *, c=2: None, "`b` is now required"),
        (lambda a, b=1, *, c=2, d: None, "`d` is new and required"),
    ],
)
def test_a_break_is_noticed(new, why):
    assert break_in(parameters_of(lambda a, b=1, *, c=2: None), parameters_of(new)) == why
