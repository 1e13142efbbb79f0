"""Rules that hold for any policy and any call, tried on random ones. The seed is fixed, so a failure repeats."""

import json
import random

import pytest

from hive_harness.permissions.results import STRICTNESS

EXAMPLES = 150
STATES = ["allow", "ask", "deny"]
PATTERNS = {
    "bash": ["git *", "git push *", "rm *", "cat *", "ls", "sudo *"],
    "b*": ["rm *"],
    "read": ["api/*", "*.env"],
    "path": ["*.env", "api/*"],
    "external_directory": ["*/other/*"],
}
SIMPLE = [
    *("ls", "git status", "git push", "/bin/rm x", "cat .env", "cat api/a", "cat ../other/a.txt", "sudo ls"),
    *("timeout 5 git push", "A=1 ls >out 2>&1", "echo 'a; b'", "git >log push", "\\rm x", "xargs rm", "ls !(a)"),
]
BLOCKS = ["({})", "{{ {}; }}", 'echo "$({})"', "if {}; then ls; fi"]
JOINTS = [" && ", " || ", "; ", " | ", "\n", " & "]


class Chance(random.Random):
    def policy(self):
        names = [name for name in ("*", *PATTERNS) if self.random() < 0.5]
        return {name: self.surface(name) for name in names}

    def surface(self, name):
        if name == "*" or self.random() < 0.5:
            return self.choice(STATES)
        return {pattern: self.choice(STATES) for pattern in self.choices(["*", *PATTERNS[name]], k=self.randint(0, 4))}

    def command(self):
        return ("{}" if self.random() < 0.5 else self.choice(BLOCKS)).format(self.choice(SIMPLE))

    def call(self):
        if self.random() < 0.5:
            return "bash", {"command": self.command()}
        return "read", {"path": self.choice([".env", "api/a", "../other/a.txt"])}


@pytest.fixture
def chance():
    return Chance(7)


def test_a_chain_is_as_strict_as_each_of_its_commands(world, chance):
    for _ in range(EXAMPLES):
        world.rules(policy := chance.policy())
        first, *rest = commands = [chance.command() for _ in range(chance.randint(2, 5))]
        chain = first + "".join(chance.choice(JOINTS) + command for command in rest)
        assert STRICTNESS[world.bash(chain)] >= max(STRICTNESS[world.bash(one)] for one in commands), (policy, chain)


def test_an_untrusted_layer_never_loosens(world, chance):
    world.manager = world.new_manager(is_trusted=lambda layer: False)
    for _ in range(EXAMPLES):
        untrusted = chance.sample(["project", "project-agent"], 2)
        policies, call = {layer: chance.policy() for layer in world.files}, chance.call()
        for layer in untrusted:
            world.files[layer].unlink(missing_ok=True)
        for layer in ("global", "agent"):
            world.rules(policies[layer], layer)
        states = [world.check(*call).state]
        for layer in untrusted:
            world.rules(policies[layer], layer)
            states.append(world.check(*call).state)
        assert states == sorted(states, key=STRICTNESS.get), (policies, untrusted, call)


def test_a_grant_never_lifts_a_deny(world, chance):
    for _ in range(EXAMPLES):
        world.rules(policy := chance.policy())
        call = chance.call()
        assert (world.check(*call).state == "deny") == (world.check(*call, [("*", "*")]).state == "deny"), (
            policy,
            call,
        )


PIECES = [
    *" \n\t;&|()<>{}[]'\"\\$`#=*?~!,-/.\0\ud800é",
    *(
        "a",
        "cd ",
        "cp ",
        "git ",
        "env ",
        "sh -c ",
        "<<E",
        "\nE\n",
        "$(",
        "${",
        "((",
        "[[ ",
        " ]]",
        "if ",
        "then ",
        "fi",
    ),
    *("for ", " in ", "do ", "done", "case ", "esac", "function ", "time ", "find -exec ", "export ", "grep -e"),
]


def test_any_text_gets_a_verdict_and_hides_no_line_before_it(world, chance):
    world.rules({"*": "allow", "bash": {"rm *": "deny"}, "external_directory": "ask"})
    for _ in range(400):
        text = "".join(chance.choices(PIECES, k=chance.randint(0, 14)))
        json.dumps(world.check("bash", {"command": text}).to_dict(), ensure_ascii=False).encode()
        assert world.bash(f"rm x\n{text}") == "deny", ascii(text)
