"""An agent's turns, opened and ended in this process: no program is started."""

from hive_harness.mail.turns import Ending
from hive_harness.prompt import turn_of


def begin(hive, name):
    """Open a turn on the waiting mail, and give what the provider would get."""
    hive.turns.begin(name, hive.turns.choose(name, one_message=False), "")
    return turn_of(hive, hive.roster.named(name), hive.turns.work(name, hive.activity.of(name).turn))


def end(hive, name, text="finished", ending=Ending.DONE):
    hive.router.route([name])
    hive.turns.end(name, hive.settings.current(), ending, text)
    hive.task_flow.advance()


def open_session(hive, name):
    session = f"session-{hive.journal.seq}"
    hive.journal.append({"kind": "session_opened", "actor": name, "agent": name, "session": session})
