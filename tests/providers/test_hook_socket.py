"""The socket on which a CLI's hook asks the gate, tried with Codex's real hook."""

import os
import subprocess
import sys
import threading

import pytest

from hive_harness.providers import Verdict
from hive_harness.providers.calls import hook_socket
from hive_harness.providers.codex import hook
from tests.providers.host import PATIENCE


def ask(path, question):
    process = subprocess.Popen([sys.executable, "-IS", hook.__file__, path], stdin=subprocess.PIPE)
    with process.stdin:
        process.stdin.write(question)
    return process


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_question_that_cannot_be_judged_is_denied_and_the_next_is_answered():
    with hook_socket(lambda asked: Verdict(1 / asked["n"] > 0, "negative")) as path:
        statuses = [ask(path, text).wait(PATIENCE) for text in (b"[]", b'{"n": 0}', b'{"n": -1}', b'{"n": 1}')]
    assert statuses == [1, 1, 2, 0]
    assert not os.path.exists(os.path.dirname(path))


def test_a_question_that_waits_holds_up_neither_others_nor_closing():
    asked, answered = threading.Event(), threading.Event()

    def judge(question):
        if question["waits"]:
            asked.set()
            answered.wait(PATIENCE)
        return Verdict(not question["waits"], "no")

    with hook_socket(judge) as path:
        waiting = ask(path, b'{"waits": true}')
        assert asked.wait(PATIENCE)
        assert ask(path, b'{"waits": false}').wait(PATIENCE) == 0
    assert waiting.poll() is None
    answered.set()
    assert waiting.wait(PATIENCE) == 2
