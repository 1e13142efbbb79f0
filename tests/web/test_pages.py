"""What the pages and their operations show."""

import html
import re

from tests import scripted

HOSTILE = '<img src=x onerror=alert(1)>"\u202e'


def test_text_stays_text_on_every_page(team, web, backlog):
    backlog.out.joinpath("text").write_text(HOSTILE)
    backlog.ready(HOSTILE, f"cp {backlog.out}/text '<b>x.py'", check=f"cat {backlog.out}/text")
    team.add("ada", "cat")
    team.hive.memory_add(f"Beware {HOSTILE}", "ada")
    asked = team.hive.send("human", HOSTILE, sender="ada", act="query")
    turn = team.events("turn_started")[0]["turn"]
    paths = ["/", "/goals", "/goals/g1", "/night", "/agents/g1-solo", "/memory?q=beware", f"/threads/{asked.id}"]
    for path in [*paths, "/trace/g1", f"/trace/{turn}", "/goals/%3Cimg%20src=x%20onerror=alert(1)%3E"]:
        text = web.http.get(path).text
        assert "&lt;img src=x onerror" in text, path
        assert not re.search("<img src=x|<b>x|\u202e| style=|<script>", text), path


def test_a_diff_has_each_kind_of_file_with_true_line_numbers(backlog, hive):
    backlog.commit("moved.txt", "same\n" * 20)
    backlog.commit("link", "a file\n")
    commands = ["sed -i '5s/.*/--- five/' a.txt", "git mv moved.txt 'new näme.txt'", "printf '\\0' > data.bin"]
    backlog.ready("Many", *commands, "ln -sf a.txt link", "printf 'diff --git a b\\fx' > z.txt")
    files = {file["path"]: file for file in hive.goal_changes("g1")["files"]}
    assert list(files) == ["a.txt", "data.bin", "link", "new näme.txt", "z.txt"]
    changed = [tuple(line.values()) for line in files["a.txt"]["lines"][3:7]]
    assert changed == [
        ("same", 4, 4, "4"),
        ("removed", 5, None, "5"),
        ("added", None, 5, "--- five"),
        ("same", 6, 6, "6"),
    ]
    assert (files["new näme.txt"]["old_path"], files["data.bin"]["lines"][-1]["text"][:6]) == ("moved.txt", "Binary")
    assert [line["text"] for line in files["link"]["lines"] if line["kind"] != "note"] == ["a file", "a.txt"]
    assert [line["text"] for line in files["z.txt"]["lines"] if line["kind"] == "added"] == ["diff --git a b\fx"]


def test_a_long_diff_comes_in_pieces_that_miss_no_line(backlog, web):
    backlog.ready("Long", "seq 1000 | sed 's/^/x = /' > b.py")
    text, numbers = web.page("/goals/g1"), []
    while True:
        numbers += [found := re.findall(r'x = <i class="n">(\d+)</i>', text)][0]
        assert len(found) <= 400
        if not (more := re.search('data-more="(.*?)"', text)):
            break
        text = web.page(html.unescape(more[1]))
    assert numbers == [str(number) for number in range(1, 1001)]


def test_an_agent_waits_between_turns_for_what_it_has_asked(team, hive):
    team.add("ada", "test -e asked && echo Thanks || { touch asked; hive send human Which --act query >&2; }")
    team.up()
    job = hive.send("ada", "Go")
    team.eventually(lambda: team.events("turn_ended"))
    hive.send("ada", "This", in_reply_to=hive.inbox()[0].id)
    team.answer_to(job)
    spans = hive.timeline()["lanes"][0]["spans"]
    assert [(one["state"], one["text"]) for one in spans[:2]] == [
        ("working", "Go"),
        ("waiting", "for an answer from you"),
    ]
    assert spans[1]["end"] == team.events("message", subject="This")[0]["ts"]


def test_the_timeline_has_work_waits_failures_and_the_spending(team, hive, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    with (team.root / "hive.toml").open("a") as file:
        file.write("\n[budget]\nusd_per_day = 5\n")
    team.add("ada", provider="scripted")
    team.add("bob", "echo broken >&2; exit 1", max_attempts=1)
    team.up()
    use = {"use": {"input_tokens": 10, "output_tokens": 1, "usd": 0.5}}
    job = hive.send("ada", [use, {"shell": "git push origin main"}, use], subject="Push")
    hive.deny(team.eventually(hive.approval_list)[0]["id"])
    team.answer_to(job)
    team.ask("bob", "Try", status=1)
    team.eventually(lambda: len(team.events("turn_ended")) == 2)
    found = hive.timeline()
    ada, bob = (lane["spans"] for lane in found["lanes"])
    assert [(span["state"], span["turn"]) for span in ada] == [
        (one, ada[0]["turn"]) for one in ("working", "waiting", "working")
    ]
    assert ("approval" in ada[1]["text"], ada[0]["end"], bob[0]["state"]) == (True, ada[1]["start"], "failed")
    assert (found["spending"]["budget"], [amount for _, amount in found["spending"]["points"]][-2:]) == (5, [0.5, 1.0])


def test_the_home_page_outlasts_the_folder_in_which_it_was_started(hive, tmp_path, monkeypatch):
    (folder := tmp_path / "gone").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        folder.rmdir()
        found = hive.goal_choices()
    assert found["folders"] == []
