"""What the agents have noted in their `memory.md` files: adding to it, indexing it and finding it again."""

from hive_harness.memory.records import Hit, Mined, Progress
from hive_harness.memory.service import Memory

__all__ = ["Hit", "Memory", "Mined", "Progress"]
