"""What the screens show, and that showing it changes nothing."""

import errno
import json
import signal
import threading

import pytest

from hive_harness.agents.transcript import Transcript
from hive_harness.operations import dashboard
from hive_harness.tui import background
from tests import scripted
from tests.tui.driving import piloted, top

NASTY = "[/x][b]\x1b[2J\u202e[@click=app.quit]"
AS_TEXT = r"[/x][b]\x1b[2J\u202e[@click=app.quit]"


@piloted
async def test_an_empty_hive_says_what_to_do_and_q_quits(team):
    async with top(team) as user:
        await user.sees("No alerts", "hive agent add", "down: u starts", "q quit")
        for key, text in [("2", "No mail yet"), ("right", "hive task add"), ("?", "take over")]:
            await user.press(key)
            await user.sees(text)
        await user.press("q")
    assert user.app.return_code == 0


@piloted
async def test_alerts_are_first_and_have_the_cursor(team, hive):
    team.add("ada", role="reviews")
    hive.send("human", "Which port?\n\n8080 is taken.", sender="ada", act="query")
    async with top(team) as user:
        await user.sees("▌question", "8080 is taken.", "a answer", "reviews")
        assert user.screen.index("Alerts") < user.screen.index("Agents")
        await user.press("down")
        await user.sees("▌ada", "ada has not run yet", "p pause")


@piloted
async def test_it_follows_an_agent_at_work(team, hive, monkeypatch):
    monkeypatch.setattr(background, "_SWEEP_EVERY", 3600)
    team.up()
    async with top(team) as user:
        team.script("ada", "print('step one', flush=True); until('go'); print('step two', flush=True); until('end')")
        hive.send("ada", "Build it")
        await user.sees("● working", "Build it  › step one", "i interrupt")
        (team.cwd / "go").touch()
        await user.sees("› step two")
        (team.cwd / "end").touch()
        await user.sees("○ idle", "Mail (1)", "turn    done")


@piloted
async def test_a_killed_supervisor_is_noticed_and_started_again(team, hive, monkeypatch):
    monkeypatch.setattr(background, "_SWEEP_EVERY", 3600)
    supervisor = team.up()
    async with top(team) as user:
        await user.sees("● up")
        supervisor.signal(signal.SIGKILL)
        await user.sees("the supervisor has died")
        await user.press("u")
        await user.sees("● up", "No alerts")


@piloted
async def test_an_unknown_price_is_never_zero(team, hive, tmp_path, monkeypatch):
    scripted.install(tmp_path, monkeypatch)
    team.add("silent")
    for name, used in {"known": {"usd": 1.5}, "tiny": {"usd": 0.001}, "vague": {"unpriced": 11}}.items():
        team.add(name)
        hive.journal.record("usage", name, agent=name, engine="scripted", input_tokens=10, output_tokens=1, **used)
    team.add("mixed", provider="scripted")
    team.up()
    team.ask(
        "mixed", json.dumps([{"use": {"input_tokens": 10, "output_tokens": 1, "usd": usd}} for usd in (0.25, None)])
    )
    async with top(team) as user:
        await user.sees("$1.75 + unknown")
        cells = {"known": "$1.50", "mixed": "$0.2500 + unknown", "tiny": "$0.0010", "vague": "  unknown"}
        for name, shown in cells.items():
            assert shown in user.line_with(f"{name:8}○")
        assert "$" not in user.line_with("silent")


@piloted
async def test_a_transcript_stands_still_while_it_is_scrolled_back(team, hive):
    team.add("ada")
    hive.layout.agent_run("ada").mkdir(parents=True, exist_ok=True)
    transcript = Transcript(hive.layout, "ada")
    transcript.add("output", "\n".join(f"line {number}." for number in range(5000)))
    async with top(team) as user:
        await user.sees("line 4999.")
        await user.press("pageup")
        await user.sees("end follows")
        before = user.screen
        transcript.add("output", "the newest")
        await user.until(lambda: user.app.screen.page.reader._pending)
        assert user.screen == before
        await user.press("end")
        await user.sees("the newest")
        transcript.add("output", "and more")
        await user.sees("and more")


@piloted
async def test_threads_tasks_and_memory(team, hive):
    team.add("ada")
    team.add("bob")
    asked = hive.send("ada", "Review the parser")
    hive.send("human", "It drops commas", sender="ada", in_reply_to=asked.id)
    hive.tasks.add("Fix the parser", "human", body="Start with commas.")
    hive.tasks.add("Release", "human", after=["t1"])
    hive.memory.add("The pagination bug was an off-by-one", "ada")
    hive.memory.add("Pagination has no tests", "bob")
    async with top(team) as user:
        await user.press("2")
        await user.sees("you, ada", "you → ada  request", "ada → you  done", "unread", "It drops commas")
        await user.press("3")
        await user.sees("Start with commas.", "Release  (after t1)")
        await user.press("slash", *"pagination")
        await user.sees("Notes · 2", "off-by-one")
        await user.press("home", *"@bob ", "enter")
        await user.sees("Notes · 1", "bob · memory.md, line", "e edit")
        await user.press("slash", *"@eve x")
        await user.sees("there is no agent 'eve'")


@piloted
async def test_a_large_terminal_shows_more_and_a_tiny_one_does_no_harm(team, hive):
    team.add("ada")
    hive.send("human", "Which port?", sender="ada", act="query")
    async with top(team) as user:
        await user.sees("awaits you")
        assert "transcript" not in user.screen
        await user.pilot.resize_terminal(160, 45)
        await user.sees("awaits you", "ada · transcript", "Events", "ada → human: query")
        await user.pilot.resize_terminal(12, 6)
        await user.press(*"a", "escape", "enter", "escape", *"23?")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("take over")


@piloted
async def test_the_mouse_chooses_rows_pages_and_keys(team):
    team.add("ada")
    team.add("bob")
    async with top(team) as user:
        await user.pilot.click("#agents", offset=(4, 3))
        await user.sees("▌bob", "bob · transcript")
        await user.pilot.click("#keys", offset=(user.line_with("p pause").index("pause"), 0))
        await user.sees("‖ paused")
        await user.pilot.click("#tabs", offset=(user.line_with("Tasks").index("Tasks"), 0))
        await user.sees("hive task add")


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
@piloted
async def test_escapes_and_markup_stay_text_on_every_screen(team, hive, size):
    team.add("ada", role=NASTY)
    hive.approvals.ask("ada", NASTY, {"tool": NASTY, "input": {"command": NASTY, NASTY: [NASTY]}, "why": NASTY})
    hive.send("human", NASTY, sender="ada", act="query", subject=NASTY)
    hive.tasks.add(NASTY, "ada", body=NASTY)
    (team.root / "agents/ada/memory.md").write_text(f"- needle {NASTY}\n")
    hive.layout.agent_run("ada").mkdir(parents=True, exist_ok=True)
    (hive.layout.agent_run("ada") / "transcript.log").write_bytes(NASTY.encode() + b"\xff\n")
    tour = [
        ([], "asks to use"),
        (["enter"], "y approve"),
        (["d"], "Deny"),
        (["escape", "escape", "down", "a"], "Answer"),
        (["escape", "down", "enter"], "transcript"),
        (["escape", "2"], "awaits you"),
        (["3"], "normal priority"),
        (["4", *"needle"], "memory.md"),
    ]
    async with top(team, size) as user:
        for keys, landmark in tour:
            await user.press(*keys)
            await user.sees(landmark, AS_TEXT)
            assert not {"\x1b", "\u202e"} & set(user.screen)
        user.app.screen.notice.show(NASTY)
        await user.until(lambda: AS_TEXT in user.screen.split("\n")[-2])


@piloted
async def test_broken_files_are_alerts_and_the_rest_still_shows(team, hive):
    team.add("ada")
    team.add("bob", role="still here")
    hive.tasks.add("A good task", "human")
    approval = hive.approvals.ask("bob", "bash: deploy", {"tool": "bash", "input": {"command": "deploy"}})
    sent = hive.send("bob", "A lost body")
    for name in [f"approvals/{approval}.json", hive.ledger.entry(sent.id).file, "human/inbox/stray.json", "hive.toml"]:
        (team.root / name).write_text("{ [")
    for name in ["agents/ada/identity.md", "tasks/t2.md"]:
        (team.root / name).write_text("---\nname: [ada\n---\n")
    async with top(team, (160, 50)) as user:
        await user.sees("agents/ada/identity.md:2", "tasks/t2.md:2", "hive.toml:1", "approval file", "✗ failed")
        await user.sees("still here", "broken  ")
        await user.press("2")
        await user.sees("stray.json", "Cannot be read")
        await user.press("down")
        await user.sees("you → ", "broken")
        await user.press("3")
        await user.sees("A good task", "broken")


@piloted
async def test_a_part_that_cannot_be_read_or_watched_is_an_alert(team, hive, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    team.add("ada", role="still here")
    hive.approvals.ask("ada", "bash: deploy", {"tool": "bash", "input": {"command": "deploy"}})
    with monkeypatch.context() as broken:
        broken.setattr(dashboard, "alerts_of", fail)
        broken.setattr(background, "watch", fail)
        async with top(team) as user:
            await user.sees("cannot be read: Input/output error", "cannot be watched", "bash: deploy", "still here")
            broken.undo()
            await user.sees("Alerts · 1")


@piloted
async def test_looking_changes_nothing_and_wakes_nobody(team, hive, monkeypatch):
    monkeypatch.setattr(background, "_SWEEP_EVERY", 3600)
    monkeypatch.setattr(background, "_CHECK_PROCESSES_EVERY", 0.01)
    rounds = []
    monkeypatch.setattr(background.Refresher, "_has_lost_a_process", lambda self: rounds.append(1))
    team.add("ada")
    hive.send("human", "A note for you", sender="ada", act="inform")
    (team.root / "tasks/t1.md").write_text("---\ntitle: Made by hand\nowner: ada\n---\n")
    team.drop("ada", {"to": "human", "body": "not routed yet"})

    def state():
        return team.history(), team.events(), team.git("status", "--porcelain")

    before = state()
    async with top(team, (160, 50)) as user:
        for keys, text in [("2", "A note for you"), ("3", "Made by hand"), ("4x", "No note matches")]:
            await user.press(*keys)
            await user.sees(text)
        rounds.clear()
        await user.until(lambda: len(rounds) > 3)
        assert user.app.refresher.snapshot.version == 1
    assert state() == before


@piloted
async def test_keys_work_while_another_process_holds_the_lock(team, hive):
    team.add("ada")
    is_held, may_end = threading.Event(), threading.Event()

    def hold():
        with hive.journal.locked():
            is_held.set()
            may_end.wait()

    async with top(team) as user:
        threading.Thread(target=hold, daemon=True).start()
        await user.until(is_held.is_set)
        try:
            await user.press("p", "2", "?")
            await user.sees("take over")
        finally:
            may_end.set()
        await user.press("escape", "1")
        await user.sees("‖ paused")
