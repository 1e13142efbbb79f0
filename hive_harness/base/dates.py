"""Find the dates in notes and headings, as `YYYY-MM-DD`, or take them out."""

import datetime
import functools
import re

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_NUMBER_OF = {name.lower()[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_NUMERIC = r"(?P<year>[0-9]{4})[-/.](?P<month>[0-9]{1,2})[-/.](?P<day>[0-9]{1,2})(?![0-9])"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th)?"
_FORMS = [
    re.compile(rf"\b{_NUMERIC}"),
    re.compile(rf"\b{_DAY} (?P<month>[A-Za-z]{{3,9}})[.,]? (?P<year>[0-9]{{4}})\b"),
    re.compile(rf"\b(?P<month>[A-Za-z]{{3,9}})\.? {_DAY},? (?P<year>[0-9]{{4}})\b"),
]
_LEADING = re.compile(rf"[\[(*]{{0,3}}{_NUMERIC}[\])*:]*(?:\s+[—–-](?=\s))?\s*")


def _checked(found: re.Match[str] | None) -> str | None:
    if not found:
        return None
    month = int(found["month"]) if found["month"].isdigit() else _NUMBER_OF.get(found["month"].lower(), 0)
    try:
        return datetime.date(int(found["year"]), month, int(found["day"])).isoformat()
    except ValueError:
        return None


@functools.lru_cache(maxsize=64)
def date_in(heading: str) -> str | None:
    return next(filter(None, (_checked(form.search(heading)) for form in _FORMS)), None)


def leading_date(text: str) -> str | None:
    return _checked(_LEADING.match(text))


def without_leading_date(text: str) -> str:
    found = _LEADING.match(text)
    return text[found.end() :] if found and _checked(found) else text


@functools.lru_cache(maxsize=64)
def without_dates(heading: str) -> str:
    """What a heading says of the topic."""
    for form in _FORMS:
        heading = form.sub(lambda found: "" if _checked(found) else found[0], heading)
    return heading.strip(" >:—–-()[]")


def in_words(date: str) -> str:
    """The ways in which a query may spell a date."""
    day = "" if date[8] != "0" else date[9]
    return f"{date} {_MONTHS[int(date[5:7]) - 1]} {day}"
