"""Checks of the permission policy."""

import functools
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from hive_harness.base.errors import FileError
from hive_harness.base.files import bundled, read_text, write_atomic, write_if_missing
from hive_harness.doctor.findings import NOTE, OK, Finding
from hive_harness.parts import Parts
from hive_harness.permissions.layers import GLOBAL, POLICY_FILE, Layer, digest_of
from hive_harness.permissions.steps import GROUPS
from hive_harness.runtime.gate.policy import policy_of
from hive_harness.schemas import schema_files
from hive_harness.store.events import FilesChanged
from hive_harness.store.layout import HUMAN, POLICY_SCHEMA

_DEFAULT = f"hive/{POLICY_FILE}"
_EARLIER = {
    # The digest of each policy that an earlier release shipped, and the template that has taken its place.
    "e3690abb851a1dd00c5d8823326cab5134fc5525b8211db7d8fe016c7d14f8b3": _DEFAULT,
    "ea7372d595a5c48b9b3ebdff5a41065e84d3605aebe6ace2b89d816ec417c61a": "policies/relaxed.json",
    "e687765eeb2069f045f71bf8b52dff2ef5d5fcf632ea79fdd84f0646ddbbeb0d": "policies/strict.json",
}


def check(hive: Parts) -> Iterator[Finding]:
    yield from _outdated(hive)
    policies = [policy_of(hive.layout, agent) for agent in hive.roster.all() if not agent.archived and not agent.error]
    policies = list({policy.layers(): policy for policy in policies}.values())
    dead = dict.fromkeys(rule for policy in policies for rule in policy.dead_rules())
    yield from (Finding("policy", NOTE, str(rule), "fix or remove that rule") for rule in dead)
    if policies and not dead and not any(alert.kind != "trust" for policy in policies for alert in policy.alerts()):
        yield Finding("policy", OK, "every layer parses, and every rule can match")


def _outdated(hive: Parts) -> Iterator[Finding]:
    path = hive.layout.path(POLICY_FILE)
    try:
        text = read_text(path)
        rules = Layer.parse(GLOBAL, path, text).rules
    except (FileError, FileNotFoundError):
        return  # Other checks tell of these.
    if successor := _successor_of(text):
        finding = f"{path} is an earlier release's, unedited, and asks about much ordinary work"
        yield Finding("policy", NOTE, finding, f"replace it with {successor}", functools.partial(_upgrade, hive))
    elif not any(rule.pattern in GROUPS for rule in rules):
        finding = f"{path} has your own edits, so it is not upgraded; it lacks the rules for /tmp, libraries and more"
        shipped = shlex.quote(str(bundled("templates", _DEFAULT)))
        yield Finding("policy", NOTE, finding, f"copy what you want from: diff {shlex.quote(path)} {shipped}")


def _successor_of(text: str) -> Path | None:
    """An editor may have changed the encoding, the line ends and the last newline."""
    name = _EARLIER.get(digest_of(text.strip()))
    return bundled("templates", name) if name else None


def _upgrade(hive: Parts) -> None:
    path = hive.layout.path(POLICY_FILE)
    with hive.journal.action():
        if successor := _successor_of(read_text(path)):
            write_atomic(os.path.realpath(path), successor.read_bytes())
            write_if_missing(hive.root / POLICY_SCHEMA, schema_files()[POLICY_SCHEMA])  # The new policy names it.
            files = [POLICY_FILE, POLICY_SCHEMA]
            change = f"Upgrade {POLICY_FILE} to the policy of this release"
            hive.journal.append(FilesChanged(kind="library_changed", actor=HUMAN, change=change, files=files))
