"""Checks of the permission policy."""

from collections.abc import Iterator

from hive_harness.doctor.findings import NOTE, OK, Finding
from hive_harness.parts import Parts
from hive_harness.runtime.gate.policy import policy_of


def check(hive: Parts) -> Iterator[Finding]:
    policies = [policy_of(hive.layout, agent) for agent in hive.roster.all() if not agent.archived and not agent.error]
    policies = list({policy.layers(): policy for policy in policies}.values())
    dead = dict.fromkeys(rule for policy in policies for rule in policy.dead_rules())
    yield from (Finding("policy", NOTE, str(rule), "fix or remove that rule") for rule in dead)
    if policies and not dead and not any(alert.kind != "trust" for policy in policies for alert in policy.alerts()):
        yield Finding("policy", OK, "every layer parses, and every rule can match")
