"""Find secrets in text: the shapes of well-known keys, and the values of variables that are not plainly ordinary."""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

MASK = "[masked]"
T = TypeVar("T")

# Each shape comes with a text that it must hold, as looking for that is a hundred times quicker than the pattern.
_TOKEN = "[A-Za-z0-9_-]{16,}"
_SHAPES = {
    "sk-": f"sk-(?:ant|proj|or)-{_TOKEN}|(?P<unsure>sk-{_TOKEN})",
    "k_live_": "[sr]k_live_[A-Za-z0-9]{16,}",
    "k_test_": "[sr]k_test_[A-Za-z0-9]{16,}",
    **{start: start + _TOKEN for start in ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "pypi-Ag")},
    **{start: f"(?P<unsure>{start}{_TOKEN})" for start in ("hf_", "npm_")},
    "xox": f"xox[abprs]-{_TOKEN}",
    "hooks.slack.com/": r"hooks\.slack\.com/services/[A-Za-z0-9/]{24,}",
    **{start: start + r"[A-Z0-9]{16}(?![A-Za-z0-9])" for start in ("AKIA", "ASIA")},
    "AIza": "AIza[A-Za-z0-9_-]{30,}",
    ".eyJ": r"(?<![_-])eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+",
    "Bearer ": "(?<=Bearer )(?P<unsure>[A-Za-z0-9._~+/-]{16,}=*)",
    # With its end line, or cut off after some lines. A sentence that only names the first line holds no key.
    "PRIVATE KEY": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----)(?s:.))+-----END [A-Z ]{0,30}-----|(?:(?:\s|\\[rn])+[A-Za-z0-9+/=]{16,})+)",
}
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"  # In JSON, a line starts after the two characters `\n`.
# Names start as the unsure shapes do, such as `npm_config_registry_url`. They are short words joined together.
_RANDOM = "[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-|[A-Za-z][0-9]+[A-Za-z]+[0-9]+[A-Za-z]"

_SECRET_NAME = "(?i)TOKEN|KEY|SECRET|PASS|CREDENTIAL|AUTH(?!OR)|WEBHOOK|DSN"
_ORDINARY_NAME = (
    "(?i)^(HIVE|AGENT|LC|XDG)_|(^|_)(HOME|(LOG|HOST|USER)?NAME|USER|\\w*PATH|\\w*DIR|PWD|SHELL|TERM|LANG|TZ|EDITOR|EMAIL"
    "|HOST|PORT|REGION|ZONE|MODEL|PROFILE|PROJECT|ENV|STAGE|MODE|VERSION|BRANCH|LEVEL|OPTS|FLAGS|ARGS|NO_PROXY)$"
)
_SHORT_WORD = "[A-Z]?[a-z]{1,10}|[A-Z]{1,10}|[0-9.]{1,11}|.{0,5}"
_PLAIN_VALUE = r".{0,7}|[A-Z]?[a-z]{1,14}|\S+( \S+)+|[a-z]+://[^/@?#]*(/[a-z0-9]{0,10}){0,3}"
_START = 3

_NAMES_AND_PLACES = frozenset(
    {"kind", "actor", "agent", "id", "from", "to", "delivered", "owed_by", "closes", "goal", "members", "lead"}
    | {"reviewer", "key", "file", "files", "record", "cwd", "repository", "branch", "into"}
)
"""In an event or a message. The hive could not work with a masked one, should a secret be as plain as that."""


def is_secret(value: str, *names: str) -> bool:
    """Whether the value of a variable is one. `names` are the variable's, and that of the setting which uses it."""
    path = re.match(r"(/[^/:]+)[/:]|(/[^/:]+)$|(~|\.\.?)/", value)
    if re.fullmatch(_SHORT_WORD, value) or (path and (path[3] or os.path.isdir(path[1] or path[2]))):
        return False
    if any(re.search(_SECRET_NAME, name) for name in names):
        return True
    return not re.fullmatch(_PLAIN_VALUE, value) and not any(re.search(_ORDINARY_NAME, name) for name in names)


class Fingerprint(NamedTuple):
    """Enough to find a value in a text, so that a process can mask a secret that it does not have."""

    start: str
    length: int
    digest: str

    @classmethod
    def of(cls, value: str) -> "Fingerprint":
        import hashlib

        return cls(value[:_START], len(value), hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest())

    def places_in(self, text: str) -> Iterator[tuple[int, int]]:
        at = text.find(self.start)
        while at >= 0:
            if Fingerprint.of(text[at : at + self.length]) == self:
                yield at, at + self.length
            at = text.find(self.start, at + 1)


def fingerprints(secret: str) -> set[Fingerprint]:
    """As it is, and as JSON spells it."""
    forms = {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]}
    return {Fingerprint.of(form) for form in forms if form}


@functools.cache
def _pattern(hint: str) -> re.Pattern[str]:
    return re.compile(f"{'' if hint == 'PRIVATE KEY' else _WORD_START}(?:{_SHAPES[hint]})")


class Masker:
    """Hides these secrets, and anything shaped like a well-known key."""

    def __init__(self, secrets: Iterable[str] = (), known: Iterable[Fingerprint] = ()) -> None:
        self._known = set(known).union(*map(fingerprints, secrets))

    def places(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each secret, in order. They may overlap."""
        found = [place for known in self._known for place in known.places_in(text)]
        for hint in filter(text.__contains__, _SHAPES):
            matches = _pattern(hint).finditer(text)
            found += [one.span() for one in matches if not one.lastgroup or re.search(_RANDOM, one[0])]
        return sorted(found)

    def __call__(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for start, end in self.places(text):
            if start >= done:
                parts += text[done:start], MASK
            done = max(done, end)
        return "".join([*parts, text[done:]]) if parts else text

    def values(self, record: T) -> T:
        """For the harness's own records, whose names and places stay. It is the same object if it holds no secret."""
        return self._masked(record, spared=_NAMES_AND_PLACES)

    def data(self, value: T) -> T:
        """For what somebody else has written, where a key such as `id` or `file` may hold anything."""
        return self._masked(value, spared=None)

    def _masked(self, record: T, spared: frozenset[str] | None) -> T:
        import orjson

        try:
            if not self.places(orjson.dumps(record).decode()):
                return record
        except orjson.JSONEncodeError:  # As for half a surrogate pair. The slow way takes anything.
            pass
        return record if (masked := self._within(record, spared)) == record else cast(T, masked)

    def _within(self, value: Any, spared: frozenset[str] | None) -> Any:
        if isinstance(value, dict):
            return {
                self._within(key, spared): entry if spared and key in spared else self._within(entry, spared)
                for key, entry in value.items()
            }
        if isinstance(value, list | tuple):
            return value if (masked := [self._within(entry, spared) for entry in value]) == list(value) else masked
        if spared is None and isinstance(value, int | float) and self.places(str(value)):
            return MASK
        return self(value) if isinstance(value, str) else value
