"""What the driver is asked. A connection to it carries one request, and what that has made lasts until it closes."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hive_harness.base.files import list_names
from hive_harness.store.layout import Layout
from hive_harness.store.pid_file import PidFile

if TYPE_CHECKING:
    from hive_harness.runtime.cluster.needs import Needs


class Reserve(NamedTuple):
    """Answered by an `Obstacle` or None whenever that changes, and at last by the `Node`."""

    needs: "Needs"
    last_node: str | None = None  # Its name. It is preferred.
    has_session: bool = False  # Then that node is waited for, as long as it is alive and fits.
    only_ask: bool = False  # Reserve nothing: any node that fits is the answer, however busy it is.


class Connect(NamedTuple):
    """What follows on the connection is passed to and from a new node process."""

    node_id: str


class ListNodes(NamedTuple):
    """Answered by an `Obstacle`, or by each `Node` with its `Survey`."""


class DriverFiles(NamedTuple):
    folder: Path

    @classmethod
    def all(cls, layout: Layout) -> list["DriverFiles"]:
        """There is one for each address that the hive has had."""
        return [cls(layout.run / "cluster" / name) for name in list_names(layout.run / "cluster")]

    @property
    def pid_file(self) -> PidFile:
        return PidFile(self.folder / "driver.json")

    @property
    def socket_link(self) -> Path:
        return self.folder / "socket"

    @property
    def log(self) -> Path:
        return self.folder / "driver.log"
