"""What a policy check adds to a tool call, beside the cheapest program that the call could start."""

import argparse
import itertools
import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hive_harness.base.files import write_atomic
from hive_harness.operations import command_rules
from hive_harness.permissions import PermissionManager
from hive_harness.providers.protocol import ToolCall
from hive_harness.runtime.gate.policy import Policy
from hive_harness.store.layout import Layout
from tests.benchmarks.figures import Figure, median_ms

RUNS = 1000
HUGE = {
    "1 MB in one word": "cat " + "a" * 2**20,
    "1 MB of commands": "cat a;" * (2**20 // 6),
    "substitutions 1,000 deep": "cat " + "$(cat " * 1000 + ")" * 1000,
}


def _policy() -> str:
    """200 rules. Those that decide come first, so that all the others are tried before them."""
    bash = {"*": "ask", "git *": "allow", "grep *": "allow", "head *": "allow"}
    bash |= {f"tool{number} * --flag *": "deny" for number in range(176)}
    paths = {f"*.secret{number}": "deny" for number in range(20)}
    return json.dumps({"permission": {"bash": bash, "path": paths}}, indent=2)


def run(scratch: Path, options: argparse.Namespace) -> Iterator[Figure]:
    layout, cwd = Layout(scratch / "home"), scratch / "project"
    write_atomic(layout.path("permissions.json"), _policy())
    write_atomic(layout.path("agents/ada/identity.md"), "---\nrole: reviewer\n---\nReview.\n")
    write_atomic(cwd / "src" / "main.py", "")
    manager, policy = PermissionManager(layout.root), Policy(layout, "ada", cwd, commands=command_rules)
    manager.configure_for_cwd(cwd)
    numbers = itertools.count()

    def pipeline() -> dict[str, str]:
        return {"command": f"git log --oneline src/main.py | grep -i 'fix {next(numbers)}' | head -5"}

    checks = {
        "a pipeline of three, 200 rules": lambda: manager.check_permission("bash", pipeline(), "ada"),
        "the same in a hive": lambda: policy.check(ToolCall("bash", pipeline(), str(cwd))),
    }
    for name, check in checks.items():
        assert check().state == "allow"
        floor = median_ms(lambda: subprocess.run(["/bin/true"], check=True), RUNS)
        yield Figure(name, median_ms(check, RUNS), "ms", floor, "/bin/true", target=1)
    for name, command in HUGE.items():
        yield Figure(name, median_ms(partial(policy.check, ToolCall("bash", {"command": command})), 3), "ms")
