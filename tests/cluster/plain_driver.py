"""Stands in for the hive's driver where Ray may not run: `plain_driver.py DRIVER_FOLDER NODES_FOLDER`.

Each folder in NODES_FOLDER is a node, and the HOME of its processes. Those are the real ones. No node is ever full.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from hive_harness.base.files import new_socket_path
from hive_harness.base.sockets import Listener
from hive_harness.base.version import __version__
from hive_harness.runtime.cluster import needs
from hive_harness.runtime.cluster.relay import CHUNK, Relay
from hive_harness.runtime.cluster.requests import Connect, DriverFiles, Reserve

FILES, NODES = DriverFiles(Path(sys.argv[1])), Path(sys.argv[2])
STARTING = threading.Lock()


def nodes():
    return [needs.Node(name, name, {"CPU": 4}) for name in sorted(os.listdir(NODES))]


def reserve(request, connection):
    wanted = request.needs
    while True:
        missing = needs.lacking_here(__version__, wanted.provider, wanted.programs, wanted.path)
        lacks = {node.name: needs.lacking_resources(node, wanted) or missing for node in nodes()}
        if fitting := [node for node in nodes() if lacks.get(node.name) == []]:
            connection.send(min(fitting, key=lambda node: node.name != request.last_node))
            return connection.poll(None)
        connection.send(needs.misfit(lacks))
        if connection.poll(0.05):
            return None


def connect(name, caller):
    with STARTING:
        os.environ |= {"HOME": str(NODES / name), "NODE": name}
        relay = Relay()

    def forward():
        with contextlib.suppress(OSError):
            while data := caller.recv(CHUNK):
                relay.send(data)
            relay.send(b"")

    threading.Thread(target=forward, daemon=True).start()
    try:
        while data := relay.receive():
            caller.sendall(data)
    finally:
        caller.shutdown(socket.SHUT_RDWR)


def serve(caller):
    with contextlib.suppress(EOFError, OSError), Connection(os.dup(caller.fileno())) as connection:
        if isinstance(request := connection.recv(), Reserve):
            reserve(request, connection)
        elif isinstance(request, Connect):
            connect(request.node_id, caller)
        else:
            connection.send([(node, needs.survey_here(__version__)) for node in nodes()])


signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with contextlib.closing(Listener(new_socket_path("hive-", FILES.socket_link), serve)):
    while True:
        signal.pause()
