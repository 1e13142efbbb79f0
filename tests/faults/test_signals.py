import os
import signal

import psutil

from tests.team import eventually


def test_an_idle_supervisor_stops_whichever_thread_the_signal_reaches(team):
    supervisor = team.up()
    team.committed()
    eventually(lambda: psutil.Process(supervisor.pid).num_threads() > 1)
    # Given a thread's id, Linux signals its process and prefers that thread.
    os.kill(min(t.id for t in psutil.Process(supervisor.pid).threads() if t.id != supervisor.pid), signal.SIGTERM)
    eventually(lambda: not supervisor.alive)
