"""Decide whether a tool call is allowed, denied or a question for a person. Needs no hive."""

from hive_harness.permissions.layers import FilePolicyLoader, Layer, PolicyLoader, TextKeeper
from hive_harness.permissions.manager import PermissionManager, PermissionSession, PermissionSource
from hive_harness.permissions.results import Grant, PermissionResult, PermissionResultJson, State
from hive_harness.permissions.rulebook import DeadRule

__all__ = ["DeadRule", "FilePolicyLoader", "Grant", "Layer", "PermissionManager", "PermissionResult"]
__all__ += ["PermissionResultJson", "PermissionSession", "PermissionSource", "PolicyLoader", "State", "TextKeeper"]
