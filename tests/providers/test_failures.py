"""Each failure gets its class: by the table, and as each real CLI reports it."""

import socket
import time
from dataclasses import replace

import pytest

from hive_harness.providers import Cause, FaultError, Outcome, Result
from hive_harness.providers.failures import ModelFailure
from tests.clis import troubles as t
from tests.clis.fixtures import CLIS
from tests.providers.host import PATIENCE
from tests.providers.stages import on

WEEK = 7 * 86400


@pytest.mark.parametrize(
    ("status", "text", "cause"),
    [
        (502, "<html>Bad Gateway</html>", Cause.OUTAGE),
        (500, "the authentication service had an error", Cause.OUTAGE),
        (None, "API Error: Unable to connect to API (ECONNRESET)", Cause.OUTAGE),
        (None, "upstream said 529", Cause.OUTAGE),
        (429, "Server is temporarily limiting requests (not your usage limit)", Cause.RATE_LIMIT),
        (429, "You exceeded your current quota. Quota exceeded for metric: requests, limit: 10", Cause.RATE_LIMIT),
        (429, "You exceeded your current quota, please check your plan and billing details.", Cause.CREDIT),
        (429, "Rate limit reached for m on requests per day (RPD)", Cause.QUOTA),
        (429, "You have exhausted your daily quota on this model.", Cause.MODEL_QUOTA),
        (402, "", Cause.CREDIT),
        (429, "Request too large for m (TPM): Limit 30000, Requested 51000. See rate-limits", Cause.SESSION),
        (400, "tools.3.name: get_rate_limit! is not valid", Cause.REQUEST),
        (400, "Unsupported parameter: 'max_tokens'", Cause.REQUEST),
        (400, "This organization has been disabled.", Cause.LOGIN),
        (400, "API key not valid. Please pass a valid API key.", Cause.LOGIN),
        (None, "Missing environment variable: `KEY`", Cause.LOGIN),
        (404, "", Cause.MODEL),
        (400, "This model's maximum context length is 128000 tokens", Cause.SESSION),
        (400, "Invalid `signature` in `thinking` block", Cause.SESSION),
        (413, "", Cause.SESSION),
        (400, "max_tokens: 128000 > 64000, which is the maximum", Cause.REQUEST),
        (400, "the value of `timeout` is wrong", Cause.REQUEST),
        (None, "the agent stopped early (max_tokens)", Cause.CUT_OFF),
        (None, "the agent stopped early (cancelled)", None),
        (None, "it read 500 tokens and 429,000 bytes of nonsense", None),
    ],
)
def test_the_table(status, text, cause):
    assert ModelFailure(text, status).cause is cause


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("Please retry in 34.5s.", 34.5),
        ("Please try again in 7m12s. Visit us", 432),
        ("Your quota will reset after 2h3m4s.", 7384),
        ("Try again in 4 days 2 hours", 4 * 86400 + 7200),
        ("Please try again in 120ms.", None),
        ("You will regain access on 2001-01-01 at 00:00 UTC.", None),
        ("You will regain access on 2999-13-45 at 00:00 UTC.", None),
        ("Try again later.", None),
    ],
)
def test_a_wait_is_read_from_the_words(text, seconds):
    assert ModelFailure(text).lifts_in == seconds


def ending_of(stage, *steps):
    """The class of the turn's failure, or its text if it is done."""
    try:
        result = stage.begin(stage.playing(*steps)).result(PATIENCE)
    except FaultError as fault:
        return fault.cause
    return result.text if result.outcome is Outcome.DONE else result.cause


ROWS = {
    "claude": [
        *[(t.OVERLOADED, Cause.OUTAGE), (t.DROPPED, Cause.OUTAGE), (t.FORBIDDEN, Cause.LOGIN)],
        *[(t.SPEND_LIMIT, Cause.QUOTA), (t.NO_CREDIT, Cause.CREDIT), (t.EMPTY, Cause.EMPTY)],
        *[(t.CUT_OFF, Cause.CUT_OFF), (t.BLOCKED, Cause.SESSION), (t.POISONED, Cause.SESSION)],
        (t.TOO_LONG, Cause.SESSION),
    ],
    "codex": [
        *[(t.OPENAI_OVERLOADED, Cause.OUTAGE), ({"breaks": "server_is_overloaded"}, Cause.OUTAGE)],
        *[(t.DROPPED, Cause.OUTAGE), (t.OPENAI_NO_CREDIT, Cause.CREDIT), (t.EMPTY, Cause.EMPTY)],
        *[(t.CUT_OFF, Cause.CUT_OFF), (t.BLOCKED, Cause.SESSION), (t.OPENAI_TOO_LONG, Cause.SESSION)],
    ],
    "gemini": [
        *[(t.GEMINI_OVERLOADED, Cause.OUTAGE), (t.DROPPED, Cause.OUTAGE), (t.GEMINI_NO_PLAN, Cause.CREDIT)],
        *[({"status": 403}, Cause.LOGIN), (t.CUT_OFF, Cause.CUT_OFF), (t.BLOCKED, Cause.SESSION)],
        *[({"text": "", "stop": "blocked"}, Cause.SESSION), (t.EMPTY, Cause.EMPTY)],
        ({"text": "", "stop": "MALFORMED_FUNCTION_CALL"}, Cause.EMPTY),
    ],
    "opencode": [
        *[(t.OVERLOADED, Cause.OUTAGE), (t.DROPPED, Cause.OUTAGE), (t.FORBIDDEN, Cause.LOGIN)],
        *[(t.SPEND_LIMIT, Cause.QUOTA), (t.NO_CREDIT, Cause.CREDIT), (t.EMPTY, Cause.EMPTY)],
        *[(t.CUT_OFF, Cause.CUT_OFF), (t.BLOCKED, Cause.SESSION), (t.POISONED, Cause.SESSION)],
    ],
}


@on(*CLIS)
def test_each_trouble_gets_its_class_and_the_next_turn_works(stage):
    # A fault ends the CLI's process, and these take up to ten seconds to start. So one test plays them all.
    steps, causes = zip(*ROWS[stage.name], strict=True)
    assert [ending_of(stage, step) for step in steps] == list(causes)
    assert ending_of(stage, {"text": "well again"}) == "well again"


@on(*CLIS)
def test_a_vendor_that_cannot_be_reached_is_an_outage(stage):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for path in (stage.home / ".codex/config.toml", stage.home / ".config/opencode/opencode.json"):
            path.write_text(path.read_text().replace(stage.model.url, url))
        stage.start(env={name: url if value == stage.model.url else value for name, value in stage.launch.env.items()})
        assert ending_of(stage, {"text": "never"}) is Cause.OUTAGE


@on("claude", "codex")
def test_a_weekly_limit_tells_when_it_lifts(stage):
    if stage.name == "claude":
        stage.launch = replace(stage.launch, env={**stage.logged_out(), "CLAUDE_CODE_OAUTH_TOKEN": "made-up"})
    limit = t.claude_weekly_limit if stage.name == "claude" else t.codex_weekly_limit
    lifts = time.time() + WEEK
    result = stage.provider.run(stage.playing(limit(WEEK)))
    assert (result.outcome, result.cause) == (Outcome.RATE_LIMITED, Cause.QUOTA)
    assert time.time() + result.retry_after == pytest.approx(lifts, abs=61)


@on(*CLIS, fixture="warm")
def test_a_session_gets_unanswered_mail_once(warm):
    turn = warm.playing({"text": "done"}, text="the-only-mail")
    warm.model.troubles = [t.DROPPED] if warm.name == "gemini" else []
    warm.model.trouble = None if warm.name == "gemini" else {"status": 429, "headers": {"retry-after": "3600"}}
    assert warm.provider.run(turn).outcome is not Outcome.DONE
    warm.model.trouble = None
    assert warm.provider.run(replace(turn, again="Go on.")) == Result(Outcome.DONE, "done")
    assert warm.heard().count("the-only-mail") == 1


@on("claude", "codex", "opencode")
def test_a_compaction_is_counted_and_its_summary_is_no_answer(stage):
    assert ending_of(stage, {"text": "the answer", "tokens_in": 990_000}) == "the answer"
    stage.model.troubles = [{"text": "a summary"}] * (stage.name == "claude")
    assert ending_of(stage, {"text": "the next"}) == "the next"
    assert (max(stage.host.context), stage.host.context[-1], stage.host.compactions) == (990_000, 100, 1)


@on("claude", fixture="warm")
def test_a_reply_that_the_cli_has_continued_is_whole(warm):
    warm.model.troubles = [t.CUT_OFF]
    assert ending_of(warm, {"text": "wer"}) == "half an answer"
