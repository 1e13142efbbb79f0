"""Loaded by each Python that has this folder on its path: the time of day is off by some seconds.

The link $CLOCK_OFFSET holds them. As with a real jump, the monotonic clock is left alone. Files get the true time.
"""

import datetime
import os
import time

_true_ns = time.time_ns


def time_ns():
    return _true_ns() + int(os.readlink(os.environ["CLOCK_OFFSET"])) * 10**9


class _Shifted(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(time.time(), tz)


time.time_ns, time.time, datetime.datetime = time_ns, lambda: time_ns() / 1e9, _Shifted
