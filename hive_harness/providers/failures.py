"""Why a model did not answer: one table for all providers, by HTTP status and by the words of the error."""

import contextlib
import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from hive_harness.base.times import span_parts
from hive_harness.providers.protocol import Cause


class _Row(NamedTuple):
    cause: Cause
    words: str = "(?!)"
    statuses: tuple[int, ...] = ()
    unless: tuple[int, ...] = ()  # The statuses with which the words mean nothing.

    def fits(self, status: object, words: str) -> bool:
        return status in self.statuses or (status not in self.unless and bool(re.search(self.words, words, re.I)))


# Such an error quotes the request, in which any word may stand.
_INVALID = (400, 422)
# The first row that fits decides. Words come before statuses, as one status has many meanings: a 429 may be a burst,
# the week's quota or an empty account, and a 400 an empty account or a full context.
_TABLE = (
    _Row(Cause.CREDIT, r"credit balance|billing_error|insufficient.(quota|credit|balance|funds)|SpendLimit", (402,)),
    _Row(Cause.CREDIT, r"Quota exceeded\. Check your plan|\blimit: 0\b"),
    _Row(Cause.SESSION, r"Request too large"),  # OpenAI sends it as a 429, but no wait makes the request fit.
    _Row(Cause.MODEL_QUOTA, r"(quota|capacity) on this model|seven_day_(opus|sonnet)"),
    _Row(Cause.QUOTA, r"(?<!not your )usage.?limit|(daily|weekly|monthly) (quota|limit)|per.?day|quota will reset"),
    _Row(Cause.RATE_LIMIT, r"rate.?limit|too many requests|Quota exceeded for metric|Please retry in", unless=_INVALID),
    _Row(Cause.CREDIT, r"exceeded your current quota"),  # OpenAI's meaning. Google says it of a rate limit, above.
    _Row(Cause.RATE_LIMIT, r"quota|resource.exhausted", (429,)),
    _Row(Cause.SESSION, r"prompt.(is.)?too.long|context.?(window|length|overflow)|input token count", (413,)),
    _Row(Cause.SESSION, r"tool_history_mismatch|`tool_(use|result)`|function (call|response) (turn|parts)"),
    _Row(Cause.SESSION, r"No tool (call|output) found|invalid_encrypted_content|Invalid `signature`"),
    _Row(Cause.SESSION, r"\brefusal\b|content.?filter|cyberPolicy|invalid_prompt|(SAFETY|RECITATION|OTHER)_BLOCKED"),
    _Row(Cause.SESSION, r"finishReason (SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|OTHER)"),
    _Row(Cause.CUT_OFF, r"max_(output_)?tokens(?!:)|OutputLength", unless=_INVALID),
    _Row(Cause.EMPTY, r"NO_RESPONSE_TEXT|THINKING_ONLY|MALFORMED_FUNCTION_CALL|UNEXPECTED_TOOL_CALL"),
    _Row(Cause.OUTAGE, statuses=(408, *range(500, 600))),
    _Row(Cause.MODEL, r"model.?not.?found|models/\S+ is not found|Requested entity was not found", (404,)),
    _Row(Cause.LOGIN, r"API key not valid|API_KEY_INVALID|account.* (suspended|disabled|deactivated)", (401, 403)),
    _Row(Cause.LOGIN, r"organization.* (suspended|disabled|deactivated)"),
    _Row(Cause.REQUEST, statuses=_INVALID),
    _Row(Cause.LOGIN, r"authenticat|unauthori[sz]ed|api.?key|ProviderAuthError|Missing environment variable"),
    _Row(Cause.OUTAGE, r"overloaded|server.?error|unavailable|connect|network|fetch failed|socket|timed? ?out"),
    _Row(Cause.OUTAGE, r"unexpected_response|\bretrying\b"),  # Whatever else a CLI tries again, it takes to be passing.
)
_STATUS = re.compile(r"\b(401|402|403|429|500|502|503|504|529)\b(?![,.]\d| tokens)")
_WAIT = re.compile(r"(?i)(?:retry|try again|resets?) (?:in|after) ((?:\d[\d.]* ?(?:[dhms]|[a-z]{3,7})(?![a-z]) ?)+)")
_UTC_TIME = re.compile(r"regain access on (\d{4}-\d\d-\d\d at \d\d:\d\d) UTC")
_LOCAL_TIME = re.compile(r"ry again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+):(\d\d) ([AP])M")
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905 - `strptime` follows the locale.
LONGEST_RETRY_WAIT = 7.0
# The CLIs would retry for minutes or hours. One retry is enough to renew a token, and three to ride out a burst.
_RETRIES = {Cause.LOGIN: 1, Cause.RATE_LIMIT: 3, Cause.OUTAGE: 3, Cause.EMPTY: 3, Cause.CUT_OFF: 3}


@dataclass(frozen=True)
class ModelFailure:
    """What a CLI tells of a failure. `code` is its own name for it, and `status` the HTTP status, if it gives them."""

    text: str
    status: int | None = None
    code: str = ""
    retry_after: float | None = None

    @property
    def cause(self) -> Cause | None:
        words = f"{self.code} {self.text}"
        status = self.status or ((found := _STATUS.search(words)) and int(found[1]))
        return next((row.cause for row in _TABLE if row.fits(status, words)), None)

    @property
    def lifts_in(self) -> float | None:
        """Seconds until the limit lifts, if the CLI or the error's words tell."""
        with contextlib.suppress(ValueError, OverflowError):
            return _seconds_named_in(self.text) if self.retry_after is None else self.retry_after
        return None

    def ends_retries(self, attempt: int) -> bool:
        """Whether to stop the CLI's own retries, of which it announces this one."""
        allowed = _RETRIES.get(self.cause or Cause.OUTAGE, 0)
        return attempt > allowed or (self.retry_after or 0) > LONGEST_RETRY_WAIT


def announced_retry(text: str, wait: float | None, status: int | None = None, code: str = "") -> ModelFailure:
    """A failure after which the CLI will try again in `wait` seconds. A short wait is its own choice, not a reset."""
    return ModelFailure(text, status, f"{code} retrying", wait if (wait or 0) > LONGEST_RETRY_WAIT else None)


def _seconds_named_in(text: str) -> float | None:
    if found := _WAIT.search(text):
        return sum(count * unit for count, unit in span_parts(found[1].strip().lower())) or None
    if found := _UTC_TIME.search(text):
        lifts = datetime.strptime(found[1], "%Y-%m-%d at %H:%M").replace(tzinfo=UTC)
    elif found := _LOCAL_TIME.search(text):
        day, year, hour, minute, half = found.groups()
        # The seconds are not told, so it is the end of that minute.
        lifts = datetime.now().replace(hour=int(hour) % 12 + 12 * (half == "P"), minute=int(minute), second=59)
        if day:
            lifts = lifts.replace(int(year), _MONTHS.index(day[:3]) + 1, int(day[4:]))
    else:
        return None
    return seconds if (seconds := lifts.timestamp() - time.time()) > 0 else None
