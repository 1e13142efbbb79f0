"""Makes a project's Python import from a worktree what it would import from the user's checkout.

Python runs this at start-up, because its folder is on PYTHONPATH. That is any Python from 3.6 on, so it uses nothing of
the harness. It corrects what the import system finds, and so needs to know no build tool's kind of editable install.
"""

import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder, all_suffixes

TYPE_CHECKING = False  # Importing `typing` would slow every Python down.
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

HERE = os.path.dirname(os.path.realpath(__file__))
INSTALLED = {"site-packages", "dist-packages", "__pypackages__", ".eggs"}


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def names_in(folder: str) -> "list[str]":
    try:
        return os.listdir(folder)
    except OSError:
        return []


def spec_at(name: str, stem: str) -> "ModuleSpec | None":
    """The package, module or namespace at a path that has no suffix."""
    from importlib.util import spec_from_file_location

    for path in (start + suffix for start in (stem + "/__init__", stem) for suffix in all_suffixes()):
        if os.path.isfile(path):
            return spec_from_file_location(name, path)
    if not os.path.isdir(stem):
        return None
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [stem]
    return spec


class Redirect:
    def __init__(self, checkout: str, tree: str) -> None:
        self.checkout, self.tree = os.path.realpath(checkout), os.path.realpath(tree)
        others = map(os.path.realpath, (sys.prefix, sys.base_prefix, HERE, tree, os.environ.get("HIVE_ROOT", "/")))
        # What may lie inside the checkout without being part of the project.
        self.foreign = [folder for folder in others if not is_within(self.checkout, folder)]
        self.sources: list[str] = []  # The checkout's folders that hold installed top-level modules.
        self.copies: dict[str, str] = {}  # What a plain `pip install .` copied, and from where.

    def install(self) -> None:
        for info, project in self.installed_projects():
            source = project + "/src" if os.path.isdir(project + "/src") else project
            self.sources.append(source)
            site = os.path.dirname(info)
            with open(info + "/RECORD", errors="replace") as record:
                names = {line.split(",")[0].split("/")[0] for line in record}
            self.copies.update({f"{site}/{name}": f"{source}/{name}" for name in names & set(names_in(source))})
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable__"):
                self.sources += map(os.path.dirname, getattr(module, "MAPPING", {}).values())
        for index, entry in enumerate(list(sys.path)):
            # A strict install of setuptools is a folder of links, which only the checkout has.
            if "/__editable__." not in entry and os.path.isabs(entry) and self.moved(entry):
                sys.path[index] = self.moved(entry)
                if any(name.endswith(".egg-info") for name in names_in(entry)):  # Its version and entry points.
                    sys.path.append(entry)
        sys.meta_path.append(self)
        for finder in sys.meta_path:
            if finder not in (BuiltinImporter, FrozenImporter, self) and hasattr(finder, "find_spec"):
                self.correct(finder)

    def installed_projects(self) -> "Iterator[tuple[str, str]]":
        """The metadata folder and the project folder of all that was installed from the checkout."""
        for site in (entry for entry in sys.path if os.path.basename(entry) in INSTALLED):
            for info in (f"{site}/{name}" for name in names_in(site) if name.endswith(".dist-info")):
                if os.path.isfile(info + "/direct_url.json") and os.path.isfile(info + "/RECORD"):
                    with open(info + "/direct_url.json", errors="replace") as file:
                        project = file.read().partition('"file://')[2].partition('"')[0]
                    if "%" in project:
                        from urllib.parse import unquote

                        project = unquote(project)
                    if os.path.isdir(project) and self.moved(project):
                        yield info, project

    def moved(self, path: str) -> str:
        """The same place in the tree. Empty for a path that is no part of the user's project."""
        path = os.path.realpath(self.copies.get(path, path))
        rest = path[len(self.checkout) :]
        if not is_within(path, self.checkout) or INSTALLED.intersection(rest.split("/")):
            return ""
        return "" if any(is_within(path, folder) for folder in self.foreign) else self.tree + rest

    def correct(self, finder: "Any") -> None:
        find_spec = finder.find_spec

        def corrected(_: object, *arguments: "Any", **options: "Any") -> "ModuleSpec | None":
            spec = find_spec(*arguments, **options)
            return spec and self.in_tree(spec)

        # Bound, as the original is: pytest keeps it as an attribute of a class, which would bind a plain function.
        finder.find_spec = corrected.__get__(finder)

    def in_tree(self, spec: ModuleSpec) -> "ModuleSpec | None":
        if not spec.has_location or not spec.origin:
            return self.namespace_in_tree(spec)
        folder, name = os.path.split(spec.origin)
        is_package = name.startswith("__init__.")
        place = self.moved(folder if is_package and folder in self.copies else spec.origin)
        if not place or place == spec.origin:
            return spec
        folder, name = os.path.split(place)
        found = spec_at(spec.name, folder if name.startswith("__init__.") else f"{folder}/{name.split('.')[0]}")
        return found or (spec if self.serves_own_script(spec.origin) else None)

    def namespace_in_tree(self, spec: ModuleSpec) -> "ModuleSpec | None":
        # Iterating over a namespace's path needs its parent imported, which a caller of `find_spec` need not have done.
        old = list(getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations) or ())
        new = [(os.path.isabs(folder) and self.moved(folder)) or folder for folder in old]
        if new == old:
            return spec
        # The links of a strict install lead to the checkout one by one.
        spec.submodule_search_locations = new + [folder for folder in old if "/__editable__." in folder]
        return spec if any(map(os.path.isdir, spec.submodule_search_locations)) else None

    def serves_own_script(self, path: str) -> bool:
        """A script that only the checkout has, such as an agent's program, keeps the modules beside it."""
        script = os.path.realpath(getattr(sys.modules["__main__"], "__file__", None) or "/")
        twin = self.moved(script)
        return bool(twin) and not os.path.exists(twin) and is_within(path, os.path.dirname(script))

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        """As the last finder: a top-level module that the branch added, which the install cannot know."""
        for source in self.sources if path is None else ():
            if self.moved(source) and not spec_at(name, f"{source}/{name}"):
                spec = spec_at(name, f"{self.moved(source)}/{name}")
                if spec:
                    return spec
        return None


def is_the_hives_own() -> bool:
    """The harness may itself be the project. An agent's `hive` must not run what the agent is editing."""
    return "HIVE_PYTHON" in os.environ and getattr(sys, "orig_argv", [])[1:4] == ["-P", "-m", "hive_harness"]


def main() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != HERE]
    checkout, tree = os.environ.get("OWN_TREE_FROM"), os.environ.get("OWN_TREE_TO")
    if checkout and tree and not is_the_hives_own():
        Redirect(checkout, tree).install()
    if PathFinder.find_spec("sitecustomize"):  # The one that this file hides.
        del sys.modules["sitecustomize"]
        __import__("sitecustomize")


if __name__ == "sitecustomize":
    main()
