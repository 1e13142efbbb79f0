"""Decide whether a tool call is allowed, denied or a question for a person. Needs no hive."""

from hive_harness.permissions.dead_rules import DeadRule
from hive_harness.permissions.layers import Layer
from hive_harness.permissions.loader import FilePolicyLoader, PolicyLoader, TextKeeper
from hive_harness.permissions.manager import PermissionManager
from hive_harness.permissions.results import Grant, PermissionResult, State
from hive_harness.permissions.session import PermissionSession, PermissionSource

__all__ = [
    "DeadRule",
    "FilePolicyLoader",
    "Grant",
    "Layer",
    "PermissionManager",
    "PermissionResult",
    "PermissionSession",
    "PermissionSource",
    "PolicyLoader",
    "State",
    "TextKeeper",
]
