"""Whether the cluster answers, and what each of its nodes has."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hive_harness.base.errors import HiveError
from hive_harness.base.version import __version__
from hive_harness.doctor.findings import NOTE, OK, PROBLEM, Finding
from hive_harness.parts import Parts
from hive_harness.providers.installed import PROGRAMS

if TYPE_CHECKING:
    from hive_harness.runtime.cluster.needs import Node, Survey


def check(hive: Parts) -> Iterator[Finding]:
    if not (settings := hive.settings.current()).cluster_address:
        return
    from hive_harness.runtime.cluster.client import Cluster

    try:
        nodes = sorted(Cluster(hive).survey(), key=lambda found: found[0].name)
    except HiveError as error:
        yield Finding("cluster", PROBLEM, error.text, error.fix)
        return
    # A node with no CPU takes no work, as the head of a cluster, or a laptop that only holds the hive.
    working = [(node, survey) for node, survey in nodes if node.resources.get("CPU")]
    for node, survey in working:
        yield from _of_node(node, survey)
    if not working:
        yield Finding("cluster", PROBLEM, "no node has a CPU to give", "add one with `ray start`")
    elif (room := sum(node.resources["CPU"] for node, _ in working)) > settings.max_running:
        text = f"the cluster has {room:g} CPUs, and `max_running` allows {settings.max_running} turns at once"
        yield Finding("cluster", NOTE, text, "to use them all, raise `max_running` and `max_goals`")


def _of_node(node: "Node", survey: "Survey") -> Iterator[Finding]:
    if survey.lacks:
        fix = f"see that Ray runs there, with git and with hive-harness {__version__}"
        yield Finding("cluster", PROBLEM, f"the node {node.name} {', and '.join(survey.lacks)}", fix)
        return
    clis = [f"{PROGRAMS[name].title} {version}" for name, version in survey.clis] or ["no agent CLI"]
    has = ", ".join([f"{node.resources['CPU']:g} CPU", f"hive-harness {__version__}", survey.git, *clis])
    yield Finding("cluster", OK, f"the node {node.name} has {has}")
    for name, version in survey.clis:
        if (program := PROGRAMS[name]).is_too_old(version):
            text = f"{program.title} {version} on the node {node.name} is too old: {program.oldest} or newer is needed"
            yield Finding("cluster", PROBLEM, text, program.update)
