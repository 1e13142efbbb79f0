"""What `curl`, `wget` and `gh api` are asked to do. An option that is not listed here may send a request anywhere."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hive_harness.permissions.invocations import UNKNOWN, Invocation
from hive_harness.permissions.steps import Access

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1?[0-9]{1,2})"
_LOOPBACK_URL = re.compile(
    rf"(?is)(?:https?://|wss?://)?(?:localhost|127(?:\.{_OCTET}){{3}}|\[::1\]|0\.0\.0\.0)"
    rf"(?::(?:[0-9]+|{UNKNOWN}\$\{{?\w+\}}?))?(?:[/?#].*)?"
)
_REROUTING_VARIABLE = re.compile(r"(?i)(?:https?|wss?|all)_proxy|CURL_HOME|(?:SYSTEM_)?WGETRC|HOSTALIASES")
# `@FILE`, `name@FILE`, and in a form `name=@FILE;type=...` or `name=<FILE`.
_SENT_FILE = re.compile(r"""(?:[\w.\[\]-]*(?:=?@|=<))"?([^;"]+)""")


class _Syntax:
    """Each argument lists options: those with no value, and those whose value is text, data, an input or an output."""

    def __init__(self, flags: str, text: str, data: str = "", inputs: str = "", outputs: str = "") -> None:
        self.flags, self.data = flags.split(), data.split()
        self.files = dict.fromkeys(inputs.split(), Access.READ) | dict.fromkeys(outputs.split(), Access.WRITE)
        self.valued = {*text.split(), *self.data, *self.files}


CLIENTS = {
    "curl": _Syntax(
        flags="-s -S -f -i -I -v -k -N -g -G -O -q -0 -4 -6 -# --silent --show-error --fail --fail-with-body --include "
        "--head --verbose --insecure --no-buffer --globoff --get --remote-name --compressed --http1.0 --http1.1 "
        "--http2 --http2-prior-knowledge --ipv4 --ipv6 --no-progress-meter --progress-bar --retry-connrefused "
        "--retry-all-errors --path-as-is --raw --create-dirs --no-keepalive --show-headers",
        text="-X -m -A -e -u -r --request --max-time --user-agent --referer --user --range --connect-timeout --retry "
        "--retry-delay --retry-max-time --data-raw --form-string --noproxy --limit-rate --oauth2-bearer --url",
        data="-d -F -H -w --data --data-ascii --data-binary --data-urlencode --json --form --header --write-out",
        inputs="-T -b --upload-file --cookie --cacert",
        outputs="-o -D -c --output --dump-header --cookie-jar --output-dir --trace --trace-ascii --stderr",
    ),
    "wget": _Syntax(
        flags="-q -S -v -4 -6 --quiet --server-response --spider --no-verbose --no-check-certificate --no-proxy "
        "--content-on-error --retry-connrefused",
        text="-T -t -U --timeout --tries --waitretry --user-agent --header --method --post-data --body-data",
        inputs="--post-file --body-file",
        outputs="-O -o -P --output-document --output-file --directory-prefix",
    ),
}
GH_API = _Syntax(
    flags="-i --include --paginate --slurp --silent --verbose",
    text="-X -H -q -t -p -f --method --header --jq --template --preview --raw-field --cache",
    data="-F --field",
    inputs="--input",
)


class Argument(NamedTuple):
    option: str
    """Empty for an operand."""
    value: str
    position: int
    """Which word the value is the end of."""


def _read(syntax: _Syntax, words: Sequence[str]) -> Iterator[Argument]:
    numbered = enumerate(words)
    for position, word in numbered:
        if not word.startswith("-"):
            yield Argument("", word, position)
            continue
        if word.startswith("--"):
            option, attached, rest = word.partition("=")
            options = [(option, rest if attached else None)]
        else:
            options = [(f"-{letter}", word[end:] or None) for end, letter in enumerate(word[1:40], 2)]
        for option, value in options:
            if option in syntax.valued:
                at, value = next(numbered, (position, "")) if value is None else (position, value)
                yield Argument(option, value, at)
                break
            yield Argument(option, "", position)


def is_understood(syntax: _Syntax, words: Sequence[str]) -> bool:
    return all(not one.option or one.option in (*syntax.flags, *syntax.valued) for one in _read(syntax, words))


def files_of(syntax: _Syntax, words: Sequence[str]) -> Iterator[tuple[int, slice, Access]]:
    """The files that are sent or written: each as a part of the word at that position."""
    for option, value, position in _read(syntax, words):
        start = len(words[position]) - len(value)
        if option in syntax.files and value not in ("", "-"):
            yield position, slice(start, None), syntax.files[option]
        elif option in syntax.data and (sent := _SENT_FILE.match(value)) and sent[1] != "-":
            if "=" not in sent[0][: sent.start(1)] or option in ("-F", "--form", "--field"):
                yield position, slice(start + sent.start(1), start + sent.end(1)), Access.READ
        elif not option and value.lower().startswith("file://"):
            yield position, slice(len("file://"), None), Access.READ


def is_loopback_request(invocation: Invocation) -> bool:
    syntax, words = CLIENTS.get(invocation.words[0]), invocation.words[1:]
    if not syntax or not is_understood(syntax, words):
        return False
    if any(value and _REROUTING_VARIABLE.fullmatch(name) for name, value in invocation.variables.items()):
        return False
    given = list(_read(syntax, words))
    # curl expands these itself, to files that no rule has seen.
    if any("%output{" in value or (option in ("-T", "--upload-file") and "{" in value) for option, value, _ in given):
        return False
    urls = [one.value for one in given if one.option in ("", "--url")]
    return bool(urls) and all(map(_LOOPBACK_URL.fullmatch, urls))


def is_github_get(invocation: Invocation) -> bool:
    """A field or an input makes it a POST, unless the method is given."""
    words = invocation.words[2:]
    if invocation.words[:2] != ("gh", "api") or not is_understood(GH_API, words):
        return False
    given = list(_read(GH_API, words))

    def values(*options: str) -> list[str]:
        return [one.value for one in given if one.option in options]

    methods = {method.upper() for method in values("-X", "--method")}
    if methods - {"GET"} or values("--input") or (values("-f", "-F", "--field", "--raw-field") and not methods):
        return False
    if any("method-override" in header.lower() for header in values("-H", "--header")):
        return False
    endpoints = [endpoint.removeprefix("https://api.github.com/") for endpoint in values("")]
    return len(endpoints) == 1 and "://" not in endpoints[0] and not endpoints[0].startswith(UNKNOWN)
