import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hive_harness.permissions.results import STRICTNESS

quick = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

states = st.sampled_from(["allow", "ask", "deny"])


def surface(*patterns):
    return states | st.dictionaries(st.sampled_from(["*", *patterns]), states, max_size=4)


policies = st.fixed_dictionaries(
    {},
    optional={
        "*": states,
        "bash": surface("git *", "git push *", "rm *", "cat *", "ls", "sudo *"),
        "b*": surface("rm *"),
        "read": surface("api/*", "*.env"),
        "path": surface("*.env", "api/*"),
        "external_directory": surface("*/other/*"),
    },
)
simple = st.sampled_from(
    [
        *("ls", "git status", "git push", "/bin/rm x", "cat .env", "cat api/a", "cat ../other/a.txt", "sudo ls"),
        *("timeout 5 git push", "A=1 ls >out 2>&1", "echo 'a; b'", "git >log push", "\\rm x", "xargs rm", "ls !(a)"),
    ]
)
commands = simple | st.builds(
    str.format, st.sampled_from(["({})", "{{ {}; }}", 'echo "$({})"', "if {}; then ls; fi"]), simple
)
joints = st.sampled_from([" && ", " || ", "; ", " | ", "\n", " & "])
calls = st.tuples(st.just("bash"), st.fixed_dictionaries({"command": commands})) | st.tuples(
    st.just("read"), st.fixed_dictionaries({"path": st.sampled_from([".env", "api/a", "../other/a.txt"])})
)


def clear(world):
    for path in world.files.values():
        path.unlink(missing_ok=True)


@quick
@given(policies, commands, st.lists(st.tuples(joints, commands), min_size=1, max_size=4))
def test_a_chain_is_as_strict_as_each_of_its_commands(world, policy, first, links):
    world.rules(policy)
    chain = STRICTNESS[world.bash(first + "".join(joint + command for joint, command in links))]
    assert all(chain >= STRICTNESS[world.bash(command)] for command in (first, *(link[1] for link in links)))


@quick
@given(policies, policies, policies, policies, st.permutations(["project", "project-agent"]), calls)
def test_an_untrusted_layer_never_loosens(world, lowest, own, one, two, order, call):
    clear(world)
    world.manager = world.new_manager(is_trusted=lambda layer: False)
    world.rules(lowest)
    world.rules(own, "agent")
    for layer, policy in zip(order, (one, two), strict=True):
        before = world.check(*call).state
        world.rules(policy, layer)
        assert STRICTNESS[world.check(*call).state] >= STRICTNESS[before]


@quick
@given(policies, calls)
def test_a_grant_never_lifts_a_deny(world, policy, call):
    world.rules(policy)
    assert (world.check(*call).state == "deny") == (world.check(*call, [("*", "*")]).state == "deny")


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


@settings(quick, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gets_a_verdict_and_hides_no_line_before_it(world, text):
    world.rules({"*": "allow", "bash": {"rm *": "deny"}, "external_directory": "ask"})
    json.dumps(world.check("bash", {"command": text}).to_dict(), ensure_ascii=False).encode()
    assert world.bash(f"rm x\n{text}") == "deny"
