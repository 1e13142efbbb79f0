"""A forge's JSON API: typed replies, ETags, pages and rate limits."""

import contextlib
import itertools
import json
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec

from hive_harness.base.text import one_line, well_formed
from hive_harness.base.version import __version__
from hive_harness.forges.protocol import ForgeError, NotFoundError, UnavailableError

T = TypeVar("T")

_TIMEOUT = 30
_MOST_CACHED, _MOST_PAGES = 2000, 200
_LEFT_TO_THE_USER = 0.1
_DEFAULT_REST, _LONGEST_REST = 60, 3600
_LOG_KEPT = 500_000
_JOB_LOG_NOISE = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?|\x1b\[[\d;]*[A-Za-z]", re.MULTILINE)


class ForbiddenError(ForgeError):
    """The token is good, and lacks the right to this."""


class _Reply(NamedTuple):
    content: bytes
    headers: httpx.Headers


class Rest:
    def __init__(self, url: str, headers: Mapping[str, str], page_size: tuple[str, int]) -> None:
        """Paths are below `url`. `page_size` is the name of that parameter, and the most that the forge gives."""
        self._url, self._page_size, self._host = url, page_size, httpx.URL(url).netloc.decode()
        headers = {"User-Agent": f"hive-harness/{__version__}", **headers}
        # On a redirect to another host, as for a job's log, httpx leaves the token out.
        self._http = httpx.Client(headers=headers, timeout=_TIMEOUT, follow_redirects=True)
        self._cache: OrderedDict[str, _Reply] = OrderedDict()
        self.rests_until = 0.0

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, shape: type[T], **query: str | int) -> T:
        return self._decode(path, self._get(path, query).content, shape)

    def pages(
        self, path: str, shape: type[T], items: Callable[[T], list[Any]] | None = None, **query: str
    ) -> list[Any]:
        """The items of all pages. `items` takes them out of a page that is no list itself."""
        (size_name, size), found, before = self._page_size, list[Any](), None
        for number in range(1, _MOST_PAGES + 1):
            reply = self._get(path, {**query, size_name: size, "page": number})
            page: Any = self._decode(path, reply.content, shape)
            if not (page := items(page) if items else page) or reply.content == before:  # Some lists ignore `page`.
                return found
            found, before = found + page, reply.content
            # A full page may be unchanged, and so keep its old links, when a new one has begun after it.
            has_more = 'rel="next"' in reply.headers.get("link", "") or len(page) == size
            if not has_more and len(found) >= _number(reply.headers, "x-total-count"):
                return found
        raise ForgeError(f"{self._host} lists over {len(found):,} entries for {path}", fix="close some")

    def send(self, method: str, path: str, shape: type[T], **body: object) -> T:
        with self._request(method, self._address(path), json=body) as response:
            return self._decode(path, response.read(), shape)

    def job_log(self, path: str) -> str:
        """Of a job of GitHub's or Gitea's Actions: up to its last error, as the clean-up follows that."""
        tail = b""
        with self._request("GET", self._address(path)) as response:
            for chunk in response.iter_bytes():
                tail = (tail + chunk)[-_LOG_KEPT:]
        lines = _JOB_LOG_NOISE.sub("", tail.decode(errors="replace")).splitlines()
        until_error = list(itertools.dropwhile(lambda line: not line.startswith("##[error]"), reversed(lines)))
        return "\n".join(until_error[::-1] or lines)

    def _address(self, path: str) -> str:
        return path if path.startswith(("http://", "https://")) else self._url + path

    def _get(self, path: str, query: Mapping[str, str | int]) -> _Reply:
        """GitHub does not count a request whose answer is that nothing has changed."""
        url = str(httpx.URL(self._address(path), params=query))
        known = self._cache.get(url)
        with self._request("GET", url, headers={"If-None-Match": known.headers["etag"]} if known else {}) as response:
            content = response.read()
        reply = known if known and response.status_code == 304 else _Reply(content, response.headers)
        self._cache.pop(url, None)
        if "etag" in reply.headers:
            self._cache[url] = reply
        if len(self._cache) > _MOST_CACHED:
            self._cache.popitem(last=False)
        return reply

    @contextlib.contextmanager
    def _request(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, url, **options) as response:
                self._note_allowance(response.headers)
                if response.is_error:
                    response.read()
                    raise self._error_for(response)
                yield response
        except httpx.RequestError as error:
            cause = one_line(str(error)) or type(error).__name__
            raise UnavailableError(f"{self._host} cannot be reached: {cause}", fix="try again later") from None

    def _note_allowance(self, headers: httpx.Headers) -> None:
        if _number(headers, "x-ratelimit-remaining") < _number(headers, "x-ratelimit-limit") * _LEFT_TO_THE_USER:
            self._rest(_number(headers, "x-ratelimit-reset") - time.time())

    def _rest(self, seconds: float) -> None:
        self.rests_until = max(self.rests_until, time.time() + min(seconds, _LONGEST_REST))

    def _error_for(self, response: httpx.Response) -> ForgeError:
        status, headers, said = response.status_code, response.headers, _message_of(response)
        is_used_up = headers.get("x-ratelimit-remaining") == "0"
        if status == 429 or (status == 403 and (is_used_up or "retry-after" in headers or "rate limit" in said)):
            reset = _number(headers, "x-ratelimit-reset") - time.time() if is_used_up else 0
            self._rest(_number(headers, "retry-after") or (max(reset, 1) if reset else _DEFAULT_REST))
            return UnavailableError(f"{self._host}'s rate limit is reached", fix="try again later")
        if status >= 500 or status == 408:
            return UnavailableError(f"{self._host} answers {status} {response.reason_phrase}", fix="try again later")
        if status == 401:
            return ForgeError(f"{self._host} refuses the token", fix="give a valid `token`, and restart the supervisor")
        if status == 403:
            fix = "give it write access to the repository's contents, issues and pull requests"
            return ForbiddenError(f"{self._host} does not let the token do that: {said}", fix=fix)
        if status in (404, 410):
            fix = "check `forge_url`, the remote `origin`, and that the token may see the repository"
            return NotFoundError(f"{self._host} has no {response.request.url.path}", fix=fix)
        return ForgeError(f"{self._host} refuses a request: {said}", fix="fix that on the forge")

    def _decode(self, path: str, content: bytes, shape: type[T]) -> T:
        try:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                return msgspec.json.decode(content, type=shape)
            # Half a character in anybody's text must not make the whole list unreadable.
            mended = well_formed(json.dumps(json.loads(content.decode(errors="replace")), ensure_ascii=False))
            return msgspec.json.decode(mended, type=shape)
        except (msgspec.DecodeError, ValueError) as error:
            text = f"{self._host} gives an unexpected answer for {path}: {error}"
            raise ForgeError(text, fix="check `forge` and `forge_url`") from None


def _number(headers: httpx.Headers, name: str) -> int:
    return int(value) if (value := headers.get(name, "")).isdecimal() else 0


def _message_of(response: httpx.Response) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        found = response.json()
        details = (one.get("message") if isinstance(one, dict) else one for one in dict(found).get("errors") or ())
        return one_line(": ".join([found["message"], *filter(None, details)]), 300)
    return f"{response.status_code} {response.reason_phrase}"
