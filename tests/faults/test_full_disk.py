"""Runs `on_a_small_disk.py` in a mount namespace of its own, where a small tmpfs can be filled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.clis


@pytest.mark.timeout(600)
@pytest.mark.parametrize("lacking", ["blocks", "inodes"])
def test_a_full_disk(tmp_path, lacking):
    (disk := tmp_path / "disk").mkdir()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    mounted = ["sh", "-c", 'mount -t tmpfs -o size=16m,nr_inodes=2000 tmpfs "$SMALL_DISK" && exec "$@"', "sh"]
    scenarios = Path(__file__).with_name("on_a_small_disk.py")
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--basetemp", tmp_path / "inner", scenarios]
    env = {**os.environ, "SMALL_DISK": str(disk), "LACKING": lacking}
    done = subprocess.run([*unshare, *mounted, *tests], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
