import json
import os
import signal
import subprocess
import sys
import tracemalloc

import pytest

from hive_harness import HiveError
from hive_harness.mail.outboxes import OutboxFile
from tests.team import eventually

MAIL = '{"to": "dana", "body": "Zoë 日本"}'


@pytest.fixture(autouse=True)
def _agents(team):
    team.add("ada")
    team.add("dana-x1", name="Dana")


def aged(path):
    os.utime(path, (0, 0), follow_symlinks=False)
    return path


def bodies(hive, owner):
    return [message.body for message in hive.inbox(owner)]


def refused(team):
    [refusal], [kept] = team.hive.inbox("ada"), team.root.glob("agents/ada/outbox/.failed/*/*")
    assert (refusal.act, team.hive.inbox("dana")) == ("refuse", [])
    return refusal.body, kept


@pytest.mark.parametrize("to", ["Dana", "DANA-X1", " dana ", ["dana", "Dana-x1"], "broadcast"])
def test_ids_and_names_in_any_case_arrive_once(team, hive, to):
    team.drop("ada", {"to": to, "body": "hello"})
    assert (bodies(hive, "dana-x1"), bodies(hive, "ada")) == (["hello"], [])
    assert team.events("message")[0]["delivered"] == ["dana-x1"]


@pytest.mark.parametrize("to", ["dnaa", ["dana", "dnaa"]])
def test_an_unknown_name_comes_back_with_the_nearest(team, to):
    team.drop("ada", {"to": to, "body": "hello"})
    assert "nearest: dana-x1" in refused(team)[0]
    assert sorted(os.listdir(team.root / "agents")) == ["ada", "dana-x1"]


def test_a_shared_name_is_refused(team, hive):
    team.add("dana-x2", name="dana")
    with pytest.raises(HiveError, match="dana-x1 and dana-x2"):
        hive.send("Dana", "hello")


@pytest.mark.parametrize(
    "data",
    [
        MAIL.encode("utf-8-sig"),
        MAIL.encode("utf-16"),
        MAIL.encode("utf-16-le"),
        MAIL.replace(", ", ",\r\n").encode(),
        MAIL.replace("}", ",}").encode(),
        f"```json\n{MAIL}\n```\n".encode(),
        MAIL.replace("body", "text").encode(),
        MAIL.replace('"to"', '"ACT": "Inform", "subject": null, "To"').encode(),
    ],
)
def test_untidy_files_arrive_whole(team, hive, data):
    team.drop("ada", data, "MAIL.JSON")
    assert bodies(hive, "dana") == ["Zoë 日本"]


def test_a_raw_newline_an_object_for_a_body_and_unknown_keys(team, hive):
    team.drop("ada", b'{"to": "dana", "body": "one\ntwo"}', "1.json")
    team.drop("ada", {"to": "dana", "body": {"n": 1}, "ticket": 7}, "2.json")
    first, second = hive.inbox("dana")
    assert (first.body, json.loads(second.body), second["ticket"]) == ("one\ntwo", {"n": 1}, 7)


def test_a_half_written_file_waits_and_delays_no_other(team, hive):
    team.up()
    half = team.drop("ada", MAIL.encode()[:20], "1.json")
    team.drop("ada", {"to": "dana", "body": "good"}, "2.json")
    eventually(lambda: bodies(hive, "dana") == ["good"])
    with half.open("ab") as file:
        file.write(MAIL.encode()[20:])
    eventually(lambda: bodies(hive, "dana") == ["good", "Zoë 日本"])
    assert bodies(hive, "ada") == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"to": "dana",\n "body": ', "line 2"),
        (b"", "empty"),
        (b'{"to": "dana"}', "no `body`"),
        (b'{"body": "x"}', "no `to`"),
        (b'{"to": "dana", "body": "x", "act": "reqest"}', "did you mean `request`"),
        (b"[" * 100_000, "line 1"),
        (b'{"to": "dana", "body": "\xff"}', "UTF-8"),
    ],
    ids=range(7),
)
def test_a_bad_file_comes_back_with_its_cause_and_its_bytes(team, data, cause):
    aged(team.drop("ada", data))
    said, kept = refused(team)
    assert cause in said
    assert kept.read_bytes() == data


def test_sender_id_and_hops_are_the_routers(team, hive):
    first = hive.send("dana", "first")
    for number, forged in enumerate([first.id, "../../identity"]):
        team.drop("ada", {"to": "dana", "body": "x", "from": "human", "id": forged, "hops": -9}, f"{number}.json")
    kept, *forgeries = hive.inbox("dana")
    assert kept == first
    assert [(message.sender, message.hops, message.id > first.id) for message in forgeries] == [("ada", 0, True)] * 2


@pytest.mark.parametrize(("kind", "cause"), [("link", "link"), ("fifo", "regular file"), ("huge", "1 MB")])
def test_links_fifos_and_huge_files_are_refused_unread(team, kind, cause):
    path, outside = team.root / "agents/ada/outbox/mail.json", team.cwd / "secret.json"
    outside.write_text(MAIL)
    if kind == "link":
        path.symlink_to(outside)
    elif kind == "fifo":
        os.mkfifo(path)
    else:
        path.touch()
        os.truncate(path, 50_000_000)
    assert cause in refused(team)[0]
    assert outside.read_text() == MAIL


def test_a_file_that_will_never_be_sent_needs_you(team):
    aged(team.drop("ada", MAIL.encode(), "mail.txt"))
    assert "mail.txt is not sent" in team.alerts("outbox")[0].text


def test_drafts_that_a_killed_writer_left_stay_unsent_and_leave_git_clean(team, hive):
    names = ["mail.tmp", "mail.temp", "mail.json.part", "mail.swp", "mail.json~", ".mail.json"]
    drafts = [aged(team.drop("ada", MAIL.encode(), name)) for name in names]
    assert (hive.inbox("dana"), team.alerts()) == ([], [])
    assert team.git("status", "--porcelain") == ""
    shown = team.run("doctor", status=None).stdout
    assert [name for name in names if f"agents/ada/outbox/{name} is not committed" not in shown] == []
    assert {draft.read_text() for draft in drafts} == {MAIL}


def test_needs_human_sends_a_copy(team, hive):
    team.drop("ada", {"to": "dana", "body": "look", "needs_human": True})
    [copy] = hive.inbox("human")
    assert (hive.inbox("dana"), len(team.alerts("attention"))) == ([copy], 1)
    hive.ack("human", copy.id)
    assert team.alerts() == []


def test_mail_moved_straight_into_done_is_handled(team, hive):
    message = hive.send("ada", "note", act="inform")
    inbox = team.root / "agents/ada/inbox"
    (inbox / f"{message.id}.json").rename(inbox / ".done" / f"{message.id}.json")
    assert hive.inbox("ada") == []
    assert team.events("handled", actor="ada")[0]["ids"] == [message.id]


def test_growing_folders_are_sharded(team, hive):
    for number in range(260):
        team.drop("ada", {"to": "dana", "body": number}, f"{number:03}.json")
    assert bodies(hive, "dana") == list(map(str, range(260)))
    assert [len(os.listdir(shard)) for shard in sorted(team.root.glob("agents/ada/outbox/.sent/*"))] == [250, 10]


def test_a_file_that_is_replaced_after_it_was_read_is_read_again(team, hive, monkeypatch):
    team.drop("ada", {"to": "dana", "body": "first"})
    claim = OutboxFile.claim

    def replace_and_claim(file, *rest):
        team.drop("ada", {"to": "dana", "body": "later"}, "new.tmp").rename(file.path)
        return claim(file, *rest)

    monkeypatch.setattr(OutboxFile, "claim", replace_and_claim)
    assert bodies(hive, "dana") == ["later"]


def test_a_flood_of_large_files_is_not_held_in_memory_at_once(team, hive):
    def peak_of_routing(count):
        for number in range(count):
            team.drop("ada", {"to": "dana", "body": "x" * 900_000}, f"{number}.json")
        tracemalloc.start()
        hive.router.route()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_of_routing(50) < 1.5 * peak_of_routing(10)
    assert len(hive.inboxes.unread("dana-x1")) == 60


CRASH = """
import os, signal, sys
from hive_harness import Hive
hive, left = Hive(sys.argv[1]), int(sys.argv[2])
def counted(call):
    def step(*arguments):
        global left
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments)
    return step
hive.journal.seq
for name in ("rename", "write", "fsync", "unlink"):
    setattr(os, name, counted(getattr(os, name)))
hive.router.route()
"""


def test_a_kill_at_each_step_of_routing_loses_and_doubles_nothing(team, hive):
    for step in range(1, 100):
        team.drop("ada", {"to": ["dana", "human"], "body": step}, "good.json")
        team.drop("ada", {"to": "nobody", "body": step}, "bad.json")
        status = subprocess.run([sys.executable, "-c", CRASH, team.home, str(step)], check=False).returncode
        expected = list(map(str, range(1, step + 1)))
        assert (bodies(hive, "dana"), bodies(hive, "human"), len(hive.inbox("ada"))) == (expected, expected, step)
        assert len(list(team.root.glob("agents/ada/outbox/.failed/*/*"))) == step
        if status != -signal.SIGKILL:
            break
    assert (status, hive.journal.log.damaged_lines()) == (0, [])
    assert step > 10
