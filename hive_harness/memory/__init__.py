"""What the agents have noted in their `memory.md` files: adding to it, indexing it and finding it again."""

from hive_harness.memory.records import HitJson, MemoryHit, Mined, MinedJson, OnProgress, Progress
from hive_harness.memory.service import Memory

Hit = MemoryHit

__all__ = ["Hit", "HitJson", "Memory", "MemoryHit", "Mined", "MinedJson", "OnProgress", "Progress"]
