"""What a sender wrote, before the router stamps it. Whatever has one reading is accepted; the rest has a cause."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hive_harness.base import jsonc
from hive_harness.base.errors import HiveError, hint
from hive_harness.base.files import decode, dump_json
from hive_harness.base.text import well_formed
from hive_harness.mail.message import KEYS, SIZE_LIMIT, Act

_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)[ \w]*+")
_MOST_ADDRESSES = 1000
_SPELLINGS = {key.replace("_", ""): key for key in KEYS} | {"replyto": "in_reply_to"}
_OTHER_WORDS_FOR_BODY = ("text", "message", "content")
_TYPO_CUTOFFS = dict.fromkeys(["subject", "in_reply_to", "needs_human"], 0.85)
_MOST_KEYS_SUSPECTED = 20
_ACTS = {act.value: act for act in Act}
# The harness adds these for `command` agents, and a sender must not be able to forge them.
_RESERVED = ("job", "replies", "repeat")


@dataclass(frozen=True)
class Draft:
    to: list[str]  # Empty in a reply means the sender of what it answers.
    body: str
    subject: str = ""
    act: Act | None = None
    in_reply_to: str | None = None
    conversation: str | None = None
    needs_human: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)


def parse_file(data: bytes, *, is_markdown: bool = False) -> Any:
    """The values in an outbox file. Raises ParseError, which may only mean that the writer has not finished."""
    text = decode(data)
    if (fence := _FENCE.match(text)) and (rest := text[fence.end() :].rstrip()).endswith(fence[1]):
        # Blank lines in place of the opening keep the line numbers of errors true.
        text = "\n" * fence[0].count("\n") + rest.removesuffix(fence[1])
    if is_markdown:
        from hive_harness.mail.markdown import parse_markdown

        return parse_markdown(text)
    return jsonc.loads(text)


def read_draft(values: Any) -> Draft:
    """Raises HiveError. `id`, `from`, `hops` and the like are the router's, and are ignored."""
    if isinstance(values, list) and len(values) == 1:
        values = values[0]
    if not isinstance(values, Mapping):
        raise HiveError('a file holds one message, as an object: {"to": "...", "body": "..."}')
    known, extra = _sort_keys(values)
    if extra:
        _refuse_typos(known, extra)
    if "body" not in known:
        known["body"] = _find_body(known, extra)
    in_reply_to = _as_text(known.get("in_reply_to", "")).strip()[:100] or None
    return Draft(
        to=_addresses(known.get("to"), in_reply_to),
        body=_as_text(known["body"]),
        subject=_as_text(known.get("subject", "")),
        act=_act(known.get("act", "")) or (Act.REQUEST if _is_yes(known.get("requires_reply")) else None),
        in_reply_to=in_reply_to,
        conversation=_as_text(known.get("conversation", "")).strip()[:100] or None,
        needs_human=_is_yes(known.get("needs_human")),
        extra=_storable(extra),
    )


def fits(body: str) -> bool:
    return len(body) <= SIZE_LIMIT and len(body.encode(errors="replace")) <= SIZE_LIMIT


def fitted(text: str) -> str:
    """As much of a text as a message can hold."""
    if fits(text):
        return text
    return text.encode()[: SIZE_LIMIT - 100].decode(errors="ignore") + "\n[cut at the limit of 1 MB]"


def _is_yes(value: object) -> bool:
    return str(value).strip().lower() in ("true", "yes", "1")


def _sort_keys(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    known: dict[str, Any] = {}
    extra = {}
    for key, value in values.items():
        name = key if key in KEYS else _SPELLINGS.get(re.sub(r"[\s_-]", "", key).lower())
        if value is None or key in _RESERVED:
            continue
        if not name:
            extra[key] = value
        elif known.setdefault(name, value) != value:
            raise HiveError(f"`{name}` is given twice, with different values", fix="keep one")
    return known, extra


def _refuse_typos(known: Mapping[str, Any], extra: Mapping[str, Any]) -> None:
    """Other keys are the sender's own. But a typo for a missing key of ours would change the meaning."""
    missing = {"to": 0.5} if "in_reply_to" not in known else {}
    if not any(key.strip().lower() in _OTHER_WORDS_FOR_BODY for key in extra):
        missing["body"] = 0.75
    for key, value in itertools.islice(extra.items(), _MOST_KEYS_SUSPECTED):
        is_act = isinstance(value, str) and value in _ACTS
        for name, cutoff in (missing | _TYPO_CUTOFFS | ({"act": 0.66} if is_act else {})).items():
            if name not in known and abs(len(key) - len(name)) < 2 and (close := hint(key, [name], cutoff)):
                raise HiveError(f"a message has no key {key!r:.40}", fix=close)


def _find_body(known: Mapping[str, Any], extra: dict[str, Any]) -> Any:
    candidates = [key for key in extra if key.strip().lower() in _OTHER_WORDS_FOR_BODY]
    if len(candidates) == 1:
        return extra.pop(candidates[0])
    if not extra and ("subject" in known or "act" in known):
        return ""
    raise HiveError("the message has no `body`", fix="put its text there, or in Markdown below the front matter")


def _as_text(value: object) -> str:
    try:
        return well_formed(jsonc.as_text(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise HiveError(f"a value cannot be written as JSON: {error}") from None


def _addresses(to: object, in_reply_to: str | None) -> list[str]:
    names = to if isinstance(to, list | tuple) else [] if to in (None, "") else [to]
    if not all(isinstance(name, str | int) for name in names):
        raise HiveError("`to` must be an id or a name, a list of them, `broadcast` or `human`")
    if not names and not in_reply_to:
        raise HiveError("the message has no `to`", fix="give an id or a name, a list of them, `broadcast` or `human`")
    addresses = [well_formed(str(name)) for name in names]
    if ",".join(addresses).count(",") >= _MOST_ADDRESSES:
        raise HiveError(f"`to` is over the limit of {_MOST_ADDRESSES:,} names", fix="use `broadcast`")
    return addresses


def _act(value: object) -> Act | None:
    word = _as_text(value).strip().lower()
    if word and word not in _ACTS:
        fix = f"{hint(word, _ACTS, cutoff=0.7)} use one of {', '.join(_ACTS)}".strip()
        raise HiveError(f"there is no act {word!r:.40}", fix=fix)
    return _ACTS.get(word)


def _storable(extra: dict[str, Any]) -> dict[str, Any]:
    if extra and jsonc.is_too_deep(extra):
        raise HiveError(jsonc.TOO_DEEP)
    # Indented, and inside a turn's `replies`: as large and as deep as it will ever be written.
    stored = [[[extra]]]
    try:
        if extra and (jsonc.indentation(stored) > SIZE_LIMIT or len(dump_json(stored)) > SIZE_LIMIT):
            raise HiveError("the message's own keys take over 1 MB when indented", fix="put that data in a file")
    except TypeError as error:
        raise HiveError(f"a key of the sender's own cannot be passed on ({error})", fix="put it in `body`") from None
    return extra
