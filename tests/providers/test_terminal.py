"""A session goes from the provider to the CLI's own terminal UI, and back."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import termios
import threading
from dataclasses import replace

from hive_harness.base.processes import wait_until
from hive_harness.providers import HasTerminal, load_provider, provider_names
from tests.clis.fixtures import CLIS
from tests.providers.host import PATIENCE, eventually
from tests.providers.stages import GREETER, on

# What a UI asks of its terminal before it draws: where the cursor is, and what kind of terminal it is.
REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


class Screen:
    def __init__(self, stage, argv, env):
        self._keys, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        launch = replace(stage.launch, env={**env, "TERM": "xterm-256color"})
        stage.host.spawn(["setsid", "--ctty", *argv], launch, stdin=terminal, stdout=terminal, stderr=terminal)
        os.close(terminal)
        self.drawn = b""
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with contextlib.suppress(OSError), open(self._keys, "rb", buffering=0) as output:
            while data := output.read(65536):
                self.drawn += data
                self.type(b"".join(reply for question, reply in REPLIES.items() if question in data))

    def type(self, keys):
        with contextlib.suppress(OSError):  # The UI has left.
            os.write(self._keys, keys)

    def wait_for(self, word):
        assert wait_until(lambda: word in self.drawn, PATIENCE), self.last_words()

    def press_until(self, key, condition):
        """Once may not do: an Enter right after a paste is taken for a part of it, and leaving takes two Ctrl-Cs."""
        assert wait_until(lambda: self.type(key) or wait_until(condition, 0.5), PATIENCE), self.last_words()

    def last_words(self):
        plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[^ -~]", " ", self.drawn.decode(errors="replace"))
        return " ".join(plain.split())[-1500:]


def answer_claudes_first_questions(stage):
    answers = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["made-up"]},
        "projects": {str(stage.cwd): {"hasTrustDialogAccepted": True}},
    }
    (stage.home / ".claude.json").write_text(json.dumps(answers))


def test_the_four_clis_have_a_terminal():
    assert [name for name in provider_names() if isinstance(load_provider(name), HasTerminal)] == list(CLIS)


@on(*CLIS)
def test_a_person_takes_the_session_over_and_hands_it_back(stage):
    answer_claudes_first_questions(stage)
    stage.launch = replace(stage.launch, mcp=GREETER)
    stage.provider.run(stage.playing({"text": "Marzipan"}, text="the first mail"))
    stage.provider.close()
    screen = Screen(stage, *stage.kind.terminal(stage.launch, stage.host.sessions[-1]))
    screen.wait_for(b"Marzipan")
    screen.type(b"\x1b[200~" + stage.model.play({"text": "Nougat"}).encode() + b" Liquorice\x1b[201~")
    screen.wait_for(b"Liquorice")
    screen.press_until(b"\r", lambda: "Liquorice" in stage.heard())
    assert "the first mail" in stage.heard()
    assert "You are Ada." in stage.heard()
    screen.wait_for(b"Nougat")
    screen.press_until(b"\x03", lambda: stage.host.processes[-1].poll() is not None)
    eventually(lambda: not stage.host.living())
    spent = stage.host.spent.input_tokens
    stage.start(stage.host.sessions[-1]).run(stage.playing({"text": "done"}))
    assert "Nougat" in stage.heard()
    assert (len(stage.host.sessions), stage.host.spent.input_tokens) == (1, 2 * spent)
