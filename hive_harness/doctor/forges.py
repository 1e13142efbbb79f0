"""Whether each project's forge answers, so that a bad token is found in the evening."""

import contextlib
from collections.abc import Iterator

from hive_harness.base.errors import HiveError
from hive_harness.doctor.findings import OK, PROBLEM, Finding
from hive_harness.parts import Parts
from hive_harness.store import forge_settings


def check(hive: Parts) -> Iterator[Finding]:
    for name, table in forge_settings.tables_in(hive.settings.current().projects).items():
        if forge_settings.names_forge(table):
            from hive_harness.runtime.forge.connection import Connection, site_named

            try:
                with contextlib.closing(Connection(hive, site_named(hive, name))) as connection:
                    connection.forge.open_pulls()
                    connection.origin.tips("HEAD")
                yield Finding("forge", OK, f"project {name}: the token and git can read {connection.repository}")
            except HiveError as error:
                yield Finding("forge", PROBLEM, hive.secrets.mask(f"project {name}: {error.text}"), error.fix)
