"""Bring a Munder Difflin hive over.

Each thing comes as one event that names its `origin`, with its files. So the log says what has come already, and an
import that was killed, or is run again, goes on from there.
"""

from typing import Any

from hive_harness.agents.roster import Roster
from hive_harness.importer import agents, mail, other_files, tasks
from hive_harness.importer.source import Source
from hive_harness.importer.transfer import Transfer
from hive_harness.mail.ledger import Ledger
from hive_harness.store.journal import Journal

__all__ = ["Source", "bring_over"]


def bring_over(source: Source, journal: Journal, roster: Roster, ledger: Ledger) -> dict[str, Any]:
    """Gives what was `imported`, `renamed` and `not_carried`, and `notes`. The source is only read."""
    transfer = Transfer(source, journal, roster)
    agents.bring(transfer)
    mail.bring(transfer, ledger)
    tasks.bring(transfer)
    other_files.bring(transfer)
    return transfer.report()
