"""Turns off the calls that only Linux has, and gives psutil the faults that it has on macOS."""

import os
import sys
from importlib.machinery import PathFinder

APPLES_OWN = ("sh", "bash", "sleep", "cat")


def give_faults(psutil, replace=setattr):
    real = {name: getattr(psutil.Process, name) for name in ("cmdline", "environ")}

    def look(process, name):
        if process.pid == 1:
            raise SystemError(f"<built-in function proc_{name}> returned a result with an exception set")
        return real[name](process)

    def environ(process):
        found = look(process, "environ")
        return {} if process.name() in APPLES_OWN else found

    replace(psutil.Process, "cmdline", lambda process: look(process, "cmdline"))
    replace(psutil.Process, "environ", environ)


CHANGES = {"hive_harness.base.platforms": lambda module: setattr(module, "IS_LINUX", False), "psutil": give_faults}


class ChangeOnImport:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in CHANGES or not (spec := PathFinder.find_spec(name, path)):
            return None
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), CHANGES[name](module))
        return spec


if os.path.basename(sys.prefix) == "portable":
    sys.meta_path.insert(0, ChangeOnImport)
