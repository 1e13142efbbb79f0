"""What an agent, or the operator, can ask of the hive. Arguments and results are JSON, so they can cross a socket."""

from hive_harness.runtime.desk.audit import AuditDesk
from hive_harness.runtime.desk.counter import Caller
from hive_harness.runtime.desk.knowledge import KnowledgeDesk
from hive_harness.runtime.desk.listings import ListingsDesk
from hive_harness.runtime.desk.mail import MailDesk
from hive_harness.runtime.desk.work import WorkDesk

__all__ = ["Caller", "Desk"]


class Desk(MailDesk, ListingsDesk, KnowledgeDesk, WorkDesk, AuditDesk):
    """Each public method is a call. The commands and the MCP tools are both made of these."""
