"""The real `hive top` on a pseudo-terminal: its first screen on a short and a long history, and what idling costs."""

import time

import psutil

from hive_harness.mail.drafts import Draft
from hive_harness.mail.message import Act
from hive_harness.operations import Client, dashboard
from tests.benchmarks.figures import Figure, in_turns, median_ms
from tests.team import Team
from tests.tui.driving import Terminal

AGENTS = [f"a{number}" for number in range(10)]
JOBS_A_BATCH, RUNS = 25, 7
IDLE_SECONDS = 35  # Long enough to hold a sweep.


def work(hive, agent):
    """Jobs that are asked, answered, paid for and filed: four events each."""
    with hive.post.batch() as batch:
        asks = [batch.send("human", Draft([agent], "Review it", act=Act.REQUEST)) for _ in range(JOBS_A_BATCH)]
        answers = [batch.send(agent, Draft(["human"], "It is fine", in_reply_to=ask.id)) for ask in asks]
        for ask in asks * 2:
            usage = {"agent": agent, "conversation": ask.conversation, "input_tokens": 900, "usd": 0.01}
            batch.change.add("usage", agent, usage)
    hive.inboxes.mark_handled(agent, [ask.id for ask in asks], agent)
    hive.inboxes.mark_handled("human", [answer.id for answer in answers], "human")


def fill(team, events):
    for agent in AGENTS:
        team.add(agent)
    while team.hive.journal.seq < events:
        for agent in AGENTS:
            work(team.hive, agent)
    team.hive.approvals.ask("a0", "bash: deploy", {"tool": "bash", "input": {"command": "deploy"}})


def first_screen(terminal):
    for text in ("Alerts · 1", f"Agents · {len(AGENTS)}", "$ deploy"):
        terminal.shows(text)


def first_screen_ms(team):
    start = time.perf_counter()
    with Terminal(team.home) as terminal:
        first_screen(terminal)
        return (time.perf_counter() - start) * 1000


def idle_percent(team):
    with Terminal(team.home) as terminal:
        first_screen(terminal)
        process, settled = psutil.Process(terminal.process.pid), time.monotonic() + 2
        while time.monotonic() < settled:
            terminal.read(0.1)
        start, used = time.monotonic(), sum(process.cpu_times()[:4])
        while (passed := time.monotonic() - start) < IDLE_SECONDS:
            terminal.read(1)
        return (sum(process.cpu_times()[:4]) - used) / passed * 100


def run(scratch, options):
    with Team(scratch, "short") as short, Team(scratch, "long") as long:
        fill(short, 1000)
        fill(long, 100_000)
        floor, value = in_turns(lambda: first_screen_ms(short), lambda: first_screen_ms(long), runs=RUNS)
        yield Figure("first screen, 100,000 events", value, "ms", floor, "1,000 events", 2)
        floor, value = (
            median_ms(lambda team=team: dashboard.overview(Client(team.hive)), 21) for team in (short, long)
        )
        yield Figure("one reading of the hive, 100,000 events", value, "ms", floor, "1,000 events")
        yield Figure("idle, 100,000 events, of one core", idle_percent(long), "%", target=2)
        short.up()
        short.committed()
        yield Figure("idle, with the supervisor up, of one core", idle_percent(short), "%", target=2)
