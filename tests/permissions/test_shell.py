"""Every command here is only judged."""

import pytest

OPEN = {
    "*": "allow",
    "bash": {"git push *": "deny", "rm *": "deny"},
    "path": {"*.env": "deny"},
    "external_directory": "ask",
}


@pytest.fixture(scope="module")
def open_world(shared_world):
    shared_world.rules(OPEN)
    return shared_world


DENIED = [
    *(
        "a || rm x",
        "a & rm x",
        "a |& rm x",
        "! rm x",
        "{ rm x; }",
        "((a); rm x)",
        "f() { rm x; }",
        "function f { rm x; }",
    ),
    *("if a; then b; elif c; then rm x; fi", "until rm x; do :; done", "case $a in (b|c) :;; *) rm x;; esac"),
    *("echo $(case a in a) rm x;; esac)", "for ((i=0; i<$(rm x); i++)); do :; done", "for a in $(rm x); do :; done"),
    *("echo `rm x`", "echo `a` `rm x`", "echo `echo \\`rm x\\``", "diff <(rm x) b", "echo > >(rm x)", "echo >$(rm x)"),
    *("echo ${a:-$(rm x)}", "echo ${a:-`rm x`}", "echo $((1 + $(rm x)))", "[[ -n $(rm x) ]]", "a=(b $(rm x))"),
    *("A=$(rm x) ls", "export A=$(rm x)", 'cat <<< "$(rm x)"', "(a) > $(rm x)"),
    *("cat <<E\n`rm x`\nE", "cat <<E\n  $(rm x)\nE", "cat <<-E\n\t$(rm x)\n\tE", "cat <<E\n'$(rm x)'\nE"),
    *(
        "cat <<'E'; rm x\na\nE",
        "cat <<'E' 2>&1 | rm x\na\nE",
        'cat <<E"O"F\na\nEOF\nrm x',
        "cat <<A <<B\nA\n$(rm x)\nB",
    ),
    *("git >log push", "git 2>&1 push", ">log git push", "a | b | c\nrm x >y", "ls\n\\rm x", "echo a\\\n#b; rm x"),
    *("'rm' x", 'r""m x', "r\\\nm x", "git \\\n push", "git\t'push'", "$'\\x72m' x", "{rm,x}", "R=rm; $R x"),
    *("time rm x", "time { rm x; }", "time (rm x)", "timeout -s KILL 5 nice -n 3 rm x", "command rm x", "exec rm x"),
    *("nohup /bin/rm x &", "sudo -u me rm x", "env A=1 rm x", "env -S 'rm x'", "xargs -n 1 rm", "eval 'rm x'"),
    *("bash -o pipefail -ec 'a; rm x'", "sh <<'E'\nrm x\nE", "trap 'rm x' EXIT", "find . -execdir rm {} \\;"),
    *("watch rm x", "uv run rm x", 'rm x; echo "half', "fi; rm x", "ls !(a); rm x", "rm x\0"),
    *("cat .env", "cat < .env", "echo a >> api/.env", "cat '.e'nv", "cat .en?", "cat .e*", "cat {a,.env}"),
    *("F=.env; cat $F", 'for f in a .env; do cat "$f"; done', "tool --config=.env", "curl -d @.env u", "dd if=.env"),
    *("grep -e x .env", "grep -f .env a", "grep -rne x .env", "grep -A 3 x .env", "sed -n 1p .env", "echo $(<.env)"),
    *("while read a; do :; done < .env", "git show HEAD:.env", "source .env", "cp .env a", "rg -g .env x"),
]
ASKED = [
    *("sudo ls", "env", "env sudo ls", "xargs touch", "sh -c ls", "a | sh", "bash -s a", "source <(a)", "$CMD a"),
    *("$(which ls)", "/bin/l? a", "timeout 5 sudo ls", "find . -ok ls \\;", "fd -x ls"),
    *(
        "echo 'a",
        "echo $(a",
        "echo `a",
        "a &&",
        "| a",
        "if a; then b",
        "if a; fi",
        "a )",
        "cat <<E\nb",
        "(a) b",
        "a ;; b",
    ),
    *("echo \"${a:-'$(b)'}\"", "cat ../other/a.txt", "ls ..", "ls ~", "cat $HOME/a", "echo a > ../b", "cc -I../other"),
    *("cd .. && ls", "cd", "cd $X && ls", "cd -", "(cd api); cat ../a", "cd api | cat ../a", "cd api & cat ../a"),
    *("cd gone; cat ../a", "a && cd api; cat ../a", "if a; then cd api; fi; cat ../a", "cd api; cd -; cat ../a"),
    *("{ cd api; } > ../a", "cd api; for a in b c; do cd ..; done", "echo $(cd api); cat ../a", "git -C .. status"),
]
ALLOWED = [
    *("", "# rm x", "A=1", "echo rm x", "echo a#b", "echo \\; rm x", 'echo "\\$(rm x)"', "echo done fi }", "echo $"),
    *("cat <<'E'\n$(rm x)\nE", "cat <<\\E\n`rm x`\nE", "cat <<E\nrm x\n\\$(rm x)\nE", "cat <<'E'\nEnd\n E\nrm x\nE"),
    *("git commit -F - <<'E' 2>&1 | tail -3\nfix\nE", "command -v rm", "echo {a,b} $((1 << 2))", "a 3<>b 2>&- >|c"),
    *("[[ $a =~ ^(b|c)$ && a < b ]] && a", "((i++))", "for a; do b; done", "for a\ndo b\ndone", "a &&\n\n b |\n c"),
    *("case a in\n a) b\n ;;\n c) ;&\n d) e\nesac", "case a in esac", "f()\n{\n a\n}", "while a; do b & done; wait"),
    *("a=(\n b # c\n)", "if a\nthen b\nelse c\nfi > d", "echo 日本語 \ud800", "(a; b) 2>&1 | c", "echo $()"),
    *("echo .env >> .gitignore", "git commit -m 'ignore .env'", "grep -rn .env api", "find . -name .env", "jq .env a"),
    *("sed -n '/a/,/b/p' a", "awk -F / '/a/' a", "cut -d / -f 1", "curl https://a.test/b.env", "cat *", "cat '.e*'"),
    *("env ls", "/usr/bin/env A=1 ls", "xargs ls"),
    *("/usr/bin/git status", "a >/dev/null 2>/dev/stderr", "git log --grep=/etc", "python -c '/'", "echo /etc"),
    *("cd api; cat ../a", "cd api || exit; cat ../a", "(cd api && cat ../a)", "{ cd api; }; cat ../a", "cat $PWD/a"),
    *("cd new && cat ../a", "mkdir b\ncd b\ncmake ..", "pushd api; cat ../a; popd", "git -C api add ../a"),
    *("for d in api; do cd $d; make; cd ..; done", "cd api && cd .. && ls", "cd api && a | b > ../c"),
]


@pytest.mark.parametrize(
    ("command", "state"),
    [(line, state) for state, lines in (("deny", DENIED), ("ask", ASKED), ("allow", ALLOWED)) for line in lines],
    ids=ascii,
)
def test_every_command_and_path_is_found(open_world, command, state):
    result = open_world.check("bash", {"command": command})
    assert result.state == state, result.reason


@pytest.mark.parametrize(
    ("command", "state"),
    [
        ("timeout 60 pytest -q", "allow"),
        ("time -p nice pytest", "allow"),
        ("./timeout 60 pytest", "deny"),
        ("nohup pytest", "deny"),
        ("./run.sh", "allow"),
        ("./pytest", "deny"),
        ("n=1; if [ -f a ]; then pytest; fi", "allow"),
        ("pytest; > a", "deny"),
        ("~/bin/tool a", "allow"),
        ('pytest "half', "deny"),
        ("", "deny"),
    ],
)
def test_against_an_allow_list(world, command, state):
    rules = {"*": "deny", "pytest": "allow", "pytest -q": "allow", "./run.sh": "allow", "~/bin/tool *": "allow"}
    world.rules({"bash": {**rules, "nohup *": "deny"}})
    assert world.bash(command) == state


HUGE = {
    "one word": "echo " + "a" * 2**20,
    "many words": "echo " + "a " * 2**19,
    "many commands": "a;" * 2**19,
    "long pipe": "a|" * 2**19 + "a",
    "many paths": "cat " + "a/b/c " * 2**17,
    "lines": "cat <<E\n" + "\n" * 2**20 + "E",
    "variables": "cat <<E\n" + "$a " * 2**18 + "\nE",
    "substitutions": "echo " + "$(echo " * 1000 + ")" * 1000,
    "subshells": "( " * 1000 + "a" + " )" * 1000,
    "parentheses": "(" * 100_000,
    "groups": "{ " * 1000 + "a" + "; }" * 1000,
    "branches": "if a; then " * 1000 + "b" + "; fi" * 1000,
    "defaults": "echo " + "${a:-" * 1000 + "}" * 1000,
    "arrays": "a=(" * 1000,
    "wrappers": "nice " * 1000 + "a",
    "evals": "eval " * 1000 + "a",
    "braces": "cat " + "{a,b}" * 100,
    "loops": "while a; do cd b; " * 30 + "done; " * 30,
}


@pytest.mark.parametrize("name", HUGE)
def test_what_is_too_much_to_follow_is_asked_and_hides_no_deny_before_it(open_world, name):
    result = open_world.check("bash", {"command": HUGE[name]}, [("bash", "*")])
    assert result.state == "ask"
    assert len(result.reason) < 500
    assert open_world.bash(f"rm x; {HUGE[name]}") == "deny"


def test_a_long_chain_is_followed_to_its_end(open_world):
    assert (open_world.bash("a && " * 2000 + "b"), open_world.bash("a && " * 2000 + "rm x")) == ("allow", "deny")
