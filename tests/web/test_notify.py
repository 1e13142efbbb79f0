"""`notify_urls`, against a real ntfy."""

import contextlib
import json
import subprocess
from pathlib import Path
from unittest.mock import MagicMock

import httpx
import pytest

from hive_harness.runtime.supervisor.notifier import Notifier
from hive_harness.store.alerts import Alert
from tests.forges.real_gitea import free_port
from tests.team import eventually

_NTFY = Path(__file__).parents[2] / ".clis/ntfy/bin/ntfy"


@contextlib.contextmanager
def ntfy(port):
    """Gives a function for the messages so far."""

    def messages():
        with contextlib.suppress(httpx.TransportError):
            return list(map(json.loads, httpx.get(f"http://127.0.0.1:{port}/night/json?poll=1").text.splitlines()))

    options = "--listen-http", f"127.0.0.1:{port}", "--visitor-request-limit-exempt-hosts", "127.0.0.1"
    with subprocess.Popen([_NTFY, "serve", *options], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: messages() is not None)
            yield messages
        finally:
            process.kill()


@pytest.mark.clis
def test_alerts_and_results_reach_a_phone_once_and_outlast_an_outage(isolated, team, backlog, web):
    port, key = free_port(), "sk-ant-" + "a1B2" * 8
    team.configure(notify_urls=["${PHONE}"])
    team.add("ada")
    team.up(env={"PHONE": f"ntfy://127.0.0.1:{port}/night?mode=private"})
    team.hive.send("human", f"May I use {key} or {web.token}?", sender="ada", act="query")
    [alert] = team.eventually(lambda: team.alerts("notify_urls"))
    assert alert.text == "entry 1 of `notify_urls` fails: the service did not take the message"
    with ntfy(port) as messages:
        backlog.ready("Add b", "echo b > b.txt")
        told = team.eventually(lambda: len(found := messages()) >= 3 and found)
        team.hive.down()
        assert messages() == told
    by_title = {one["title"]: one for one in told}
    assert by_title["An agent asks you"]["message"] == f"ada asks you: May I use [masked] or [masked]?\n\n{web.url}/"
    assert by_title["A goal is ready"]["click"] == f"{web.url}/goals/g1"
    assert not any(secret in json.dumps(told) for secret in (key, web.token))
    assert team.alerts("notify_urls") == []


def test_a_bad_url_is_named_by_its_place_and_never_shown(team):
    team.configure(notify_urls=["nothing://hunter2@x", "${UNSET}"])
    team.add("ada")
    team.up()
    team.hive.send("human", "Well?", sender="ada", act="query")
    team.eventually(lambda: len(team.alerts("notify_urls")) == 2)
    assert sorted(alert.text for alert in team.alerts("notify_urls")) == [
        "entry 1 of `notify_urls` fails: Apprise does not know this form of URL",
        "entry 2 of `notify_urls` needs ${UNSET}, which the supervisor does not have",
    ]


def test_nothing_is_sent_twice_after_a_crash_or_a_frozen_hive(tmp_path):
    hive, sent = MagicMock(), []
    hive.layout.run, hive.journal.frozen = tmp_path, None
    one, two, frozen = (Alert("question", text, "") for text in ("one", "two", "frozen"))

    def tell(*alerts, dies_at=None):
        def send(url, batch):
            if batch == [dies_at]:
                raise SystemExit
            sent.extend(batch)

        notifier = Notifier(hive)
        notifier._send = send
        with contextlib.suppress(SystemExit):
            notifier._tell_urls(["ntfy://x"], list(alerts))
        notifier.stop()

    tell(one, two, dies_at=two)
    tell(one, two)
    hive.journal.frozen = frozen
    tell(frozen)
    hive.journal.frozen = None
    tell(one, two)
    assert sent == [one, two, frozen]
