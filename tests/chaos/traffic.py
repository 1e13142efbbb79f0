"""Numbered mail, sent in every way that there is, to a lead that delegates it."""

import itertools
import random
import threading

_MOST_OPEN = 12

# An agent sees a message at least once, so a repeated turn sends again: each sending has a token of its own.
# The receipt is written after the sending, so a token with a receipt must arrive, and one without may.
_SENDING = """\
def send(to, act, number):
    token = f"{number} {os.urandom(8).hex()}"
    if number % 7 == 0:
        if hive("send", to, token, "--act", act).returncode:
            sys.exit(1)
    else:
        path = Path(os.environ["AGENT_DIR"], "outbox", token.replace(" ", "-") + ".tmp")
        path.write_text(json.dumps({"to": to, "act": act, "body": token}))
        path.rename(path.with_suffix(".json"))
    with open("receipts", "a") as file:
        file.write(f"{to} {token}\\n")
number = int(message["body"].split()[0])
"""
_LEAD = """\
if message["act"] == "request":
    for worker in ["ada", "bob"][number % 3 == 1 : 1 + (number % 3 > 0)]:
        send(worker, "request", number)
print(number, "is done")
"""
_WORKER = """\
send("scribe", "inform", number)
with open(Path(os.environ["AGENT_DIR"], "memory.md"), "a") as file:
    file.write(f"- Job {number} is done.\\n")
print(number, "is done")
"""
RUNNING = ("lead", "ada", "bob")


class Traffic:
    def __init__(self, team, seed):
        self._team, self._random = team, random.Random(seed)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._feed)
        self._sent = []
        # A killed runner counts as an attempt, and no message is to run out of those.
        team.configure(max_attempts=1000, retry_delay=0.001, idle_timeout=0.3)
        for agent_id in RUNNING:
            team.script(agent_id, _SENDING + (_LEAD if agent_id == "lead" else _WORKER))
        team.add("scribe")
        team.add("client")
        (team.cwd / "receipts").touch()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        assert self._has_lasted, "sending failed"

    def receipts(self):
        """(recipient, body) of all mail that its sender knows to be sent."""
        lines = (self._team.cwd / "receipts").read_text().splitlines()
        return [*self._sent, *(tuple(line.split(" ", 1)) for line in lines)]

    def _feed(self):
        self._has_lasted, numbers, ledger = False, itertools.count(1), self._team.hive.ledger
        while not self._stopping.wait(self._random.uniform(0.02, 0.2)):
            if sum(len(ledger.owed_by(agent_id)) for agent_id in RUNNING) < _MOST_OPEN:
                self._send(self._random.choice(["lead", *RUNNING]), "request", next(numbers))
            for _ in range(self._random.choice([0, 0, 0, 1, 1, 12])):
                self._drop("scribe", "inform", next(numbers))
        self._has_lasted = True

    def _send(self, to, act, number):
        if number % 2:
            self._drop(to, act, number)
        else:
            self._team.hive.send(to, f"{number} call", act=act)
            self._sent.append((to, f"{number} call"))

    def _drop(self, to, act, number):
        self._team.drop("client", {"to": to, "act": act, "body": f"{number} file"}, f"{number}.json")
        self._sent.append((to, f"{number} file"))
