"""Times as a person types them, and as they are shown. Both are local."""

import re
import time
from datetime import date, datetime, timedelta

from hive_harness.base.errors import HiveError

FORMS = "a span (90m, 8h, 2d, 1w), today, yesterday, 22:00, 2025-03-01 or '2025-03-01 22:00'"

_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
    **dict.fromkeys(["w", "week", "weeks"], 604_800),
}
_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?) *([a-z]+) *")
_CLOCK = re.compile(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def span_parts(text: str) -> list[tuple[float, int]]:
    """`1h 30m` as counts, each with its unit in seconds. Empty if the text is no span."""
    parts = _PART.findall(text) if len(text) < 100 and not _PART.sub("", text) else []
    return [(float(count), _SECONDS[unit]) for count, unit in parts] if all(p[1] in _SECONDS for p in parts) else []


def read_time(text: str) -> int | None:
    """Epoch ms; None if the text is no time."""
    try:
        moment = _moment(text.strip().lower())
        return max(int(moment.timestamp() * 1000), 0) if moment else None
    except (ValueError, OverflowError, OSError):
        return None


def require_time(text: str) -> int:
    if (moment := read_time(text)) is None:
        raise HiveError(f"{text!r:.80} is not a time", fix=f"give {FORMS}")
    return moment


def _moment(text: str) -> datetime | None:
    now = datetime.now()
    if text == "now":
        return now
    if text in _DAYS_BACK:
        return datetime.combine(date.today() - timedelta(_DAYS_BACK[text]), datetime.min.time())
    if clock := _CLOCK.fullmatch(text):
        moment = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=int(clock[3] or 0), microsecond=0)
        return moment if moment <= now else moment - timedelta(1)
    if re.match("[0-9]{4}-", text):
        return datetime.fromisoformat(text.upper())
    parts = span_parts(text.removesuffix(" ago"))
    units = [unit for _, unit in parts]
    # Few digits and falling units, so that the id of a commit, such as `1d23456d`, is not read as days.
    if not parts or re.search(r"(?<![.0-9])[0-9]{6}", text) or units != sorted(set(units), reverse=True):
        return None
    return datetime.fromtimestamp(max(time.time() - sum(count * unit for count, unit in parts), 0))


def shown_time(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch_ms / 1000))
