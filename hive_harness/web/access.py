"""Who may ask. The page can approve commands, so it is guarded as a shell would be."""

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hive_harness import operations as ops
from hive_harness.operations import Client

_COOKIE_SECONDS = 30 * 24 * 3600
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

Refuse = Callable[[Request, int, str, str], Response]
"""From a status, what is wrong, and the fix."""


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _derived(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), hashlib.sha256).hexdigest()


def _cookie_of(token: str) -> tuple[str, str]:
    """Its name differs by hive, as all the ports of a host share their cookies."""
    return f"hive-{_derived(token, 'name')[:8]}", _derived(token, "cookie")


def _is_same(given: str | None, wanted: str) -> bool:
    return hmac.compare_digest((given or "").encode(errors="replace"), wanted.encode())


def is_signed_in(request: Request, token: str) -> bool:
    name, value = _cookie_of(token)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    has_token = scheme.lower() == "bearer" and _is_same(given.strip(), token)
    return bool(token) and (has_token or _is_same(request.cookies.get(name), value))


class Guard:
    def __init__(self, app: ASGIApp, client: Client, host: str, refuse: Refuse) -> None:
        """`host` is the one that we listen on."""
        self._app, self._client, self._host, self._refuse = app, client, host.lower(), refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        await (self._answer_for(Request(scope)) or self._app)(scope, receive, with_headers)

    def _answer_for(self, request: Request) -> Response | None:
        """None lets the request through."""
        token, web_url = ops.web.web_access(self._client)  # Each time, so that a new token signs everybody out at once.
        host, origin, public = (
            request.headers.get("host", "").lower(),
            request.headers.get("origin"),
            urlsplit(web_url.lower()),
        )
        if not self._is_ours(host, public.hostname):
            return self._refuse(request, 403, "this page is not served under that name", "set `web_url` in hive.toml")
        ours = f"http://{host}", f"https://{host}", f"{public.scheme}://{public.netloc}"
        # A link or an image on another site brings the cookie, and no `Origin`. Only the pages may be linked to.
        is_led_here = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        path = request.scope["path"]
        if (origin is not None and origin.lower() not in ours) or (is_led_here and path.startswith("/api/")):
            return self._refuse(request, 403, "another site may not call this one", "open the page itself")
        if path.startswith("/static/"):
            return None
        if (
            token
            and request.method == "GET"
            and path == "/"
            and _is_same(request.query_params.get("token", "").strip(), token)
        ):
            response = RedirectResponse("/", 303)  # So that the token leaves the address bar.
            # Lax, or a link in a notification would come without it. No page changes anything.
            is_secure = public.scheme == "https" and host == public.netloc
            response.set_cookie(*_cookie_of(token), _COOKIE_SECONDS, httponly=True, samesite="lax", secure=is_secure)
            return response
        if is_signed_in(request, token):
            return None
        refusal = self._refuse(request, 401, "this needs the token", "open the link that `hive web` prints")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _is_ours(self, host: str, public: str | None) -> bool:
        """Another site can point a name of its own at us. The port may be any, as through a tunnel."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        is_on_all = bool((own := _address(self._host)) and own.is_unspecified)
        is_machine = is_on_all and (bool(_address(name)) or name == socket.gethostname().lower())
        return "@" not in host and (is_loopback(name) or name in (self._host, public) or is_machine)
