"""`schedule` in `identity.md`: when an agent gets its standing request."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from hive_harness.base.errors import hint
from hive_harness.base.text import well_formed

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
_SHORTEST, _LONGEST = 1, 10 * 366 * 86400
_WHEN_KEYS = ("cron", "every", "interval")
_TEXT_KEYS = ("request", "body", "message", "prompt")
_SHAPE = 'must be an interval such as `30m`, a cron line such as "0 9 * * 1-5", or `every` or `cron` with a `request`'


class Schedule(NamedTuple):
    when: str
    """As written."""
    interval: float | None
    """Seconds; None for a cron line."""
    request: str = ""

    def next_after(self, moment: float) -> float:
        """In epoch seconds. A cron line is in local time."""
        if self.interval:
            return moment + self.interval
        from croniter import croniter

        # Naive times, so that 9:00 stays 9:00 when the clocks change. In the hour that repeats, one may lie behind us.
        times = croniter(self.when, datetime.fromtimestamp(moment))
        while (found := float(times.get_next(datetime).timestamp())) <= moment:
            pass
        return found


def read_schedule(value: object) -> Schedule:
    """Raises ValueError."""
    request = ""
    if isinstance(value, Mapping):
        keys = {str(key).strip().lower(): entry for key, entry in value.items()}
        whens, texts = ([keys[key] for key in names if key in keys] for names in (_WHEN_KEYS, _TEXT_KEYS))
        for key in keys.keys() - {*_WHEN_KEYS, *_TEXT_KEYS}:
            if close := hint(key, _WHEN_KEYS + _TEXT_KEYS):
                raise ValueError(f"has no key `{key:.40}`{close}")
        if len(whens) != 1 or len(texts) > 1 or len(keys) != 1 + len(texts):
            raise ValueError(_SHAPE)
        value, request = whens[0], well_formed(str(texts[0] or "")) if texts else ""
    when = " ".join(str(value).lower().split())
    schedule = Schedule(when, _seconds(when.removeprefix("every ")), request)
    if schedule.interval is not None and not _SHORTEST <= schedule.interval <= _LONGEST:
        raise ValueError("must be between one second and ten years")
    try:
        schedule.next_after(1_800_000_000)
    except (ValueError, KeyError, IndexError):
        raise ValueError(_SHAPE) from None
    return schedule


def _seconds(text: str) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if len(text) < 100 and re.fullmatch(f"(?:{_SPAN})+", text):
        return sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_SPAN, text))
    return None
