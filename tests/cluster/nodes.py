"""A real Ray cluster on one machine. Each node has its own network, mounts and process ids, and only a bridge to us.

It adds network devices, so it must have a namespace to itself: `tests/clis/isolate.sh` makes one.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from hive_harness.store.settings import save_setting
from tests.clis.fixtures import isolation_problem
from tests.team import eventually

HEAD, PORT = "10.77.0.1", 6379
RAY = str(Path(sys.executable).with_name("ray"))
RAY_ENV = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "made-up-token-of-the-cluster"}
_SMALL = ["--object-store-memory", str(80 * 2**20), "--block"]
_RAYS_OWN = re.compile(r"/site-packages/ray/|/bin/ray start|^ray::(IDLE|\w+Agent)")
_PATIENCE = 120


def set_address(team, address):
    save_setting(team.root / "hive.toml", "cluster", {"address": address})


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class RayNodes:
    address = f"{HEAD}:{PORT}"

    def __init__(self, hidden, **ray_env):
        """No node sees the folder `hidden`. The head takes no work."""
        assert not isolation_problem(), isolation_problem()
        self.folder, self._hidden = Path(tempfile.mkdtemp(prefix="ray-")), hidden  # Short, as it holds sockets.
        self._env, self._started, self._added = RAY_ENV | ray_env, {}, 0
        for command in ("link add hub type bridge", f"addr add {HEAD}/24 dev hub", "link set hub up"):
            ip(command)

    def __enter__(self):
        head = ["--head", "--port", PORT, "--num-cpus", 0, "--include-dashboard", "false"]
        head += ["--temp-dir", self.folder / "t", "--node-ip-address", HEAD, "--node-name", "home"]
        # The head is in our own process ids, as the hive's driver must be known to it by its pid.
        self._wait_for(self._start("home", [], [RAY, "start", *head, *_SMALL], {}))
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._started)):
            self.kill(name)
        ip("link del hub")
        shutil.rmtree(self.folder, ignore_errors=True)

    def home_of(self, name):
        return self.folder / name

    def _start(self, name, wrapper, argv, env):
        self.home_of(name).mkdir(exist_ok=True)
        env = {"PATH": os.environ["PATH"], "HOME": self.home_of(name), "PYTHONUNBUFFERED": "1", **self._env, **env}
        with open(self.folder / f"{name}.log", "wb") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": "/"}
            self._started[name] = subprocess.Popen([*wrapper, *map(str, argv)], env=env, **options)
        return name

    def _wait_for(self, name):
        log = self.folder / f"{name}.log"
        eventually(lambda: "Ray runtime started" in log.read_text() or self._started[name].poll(), _PATIENCE)
        assert self._started[name].poll() is None, log.read_text()

    def add(self, name, env=(), cpus=4, options=()):
        self._added += 1
        address, inside = f"10.77.0.{self._added + 1}", f"in{self._added}"
        ip(f"link add {name} type veth peer name {inside}")
        ip(f"link set {name} master hub up")
        hidden = shlex.join([str(self._hidden), str(self.folder / "t")])
        script = f"""
            until ip link show {inside} >/dev/null 2>&1; do sleep 0.02; done
            ip link set lo up; ip addr add {address}/24 dev {inside}; ip link set {inside} up
            for folder in {hidden}; do mount -t tmpfs none "$folder"; done
            exec "$@"
        """
        wrapper = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script, "sh"]
        joining = ["--address", self.address, "--node-ip-address", address, "--node-name", name, "--num-cpus", cpus]
        self._start(name, wrapper, [RAY, "start", *joining, *options, *_SMALL], dict(env))
        pid = self._started[name].pid
        eventually(lambda: os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        ip(f"link set {inside} netns {pid}")
        self._wait_for(name)

    def processes(self, name):
        return psutil.Process(self._started[name].pid).children(recursive=True)

    def not_rays(self, name):
        """The command lines of what the hive has running on a node."""
        inside = self.processes(name)
        lines = [" ".join(one.info["cmdline"] or ()) for one in psutil.process_iter(["cmdline"]) if one in inside]
        return [line for line in lines if line and not _RAYS_OWN.search(line)]

    def traffic(self, name):
        """Bytes so far, both ways."""
        counters = psutil.net_io_counters(pernic=True)[name]
        return counters.bytes_sent + counters.bytes_recv

    def cut_off(self, name):
        ip(f"link set {name} down")

    def connect(self, name):
        ip(f"link set {name} up")

    def kill(self, name):
        """All at once, as by a power cut."""
        others = self.processes(name) if self._started[name].poll() is None else []
        process = self._started.pop(name)
        process.kill()
        process.wait()
        for other in others:
            try:
                other.kill()
            except psutil.NoSuchProcess:
                continue
        if name != "home":
            subprocess.run(["ip", "link", "del", name], capture_output=True)
