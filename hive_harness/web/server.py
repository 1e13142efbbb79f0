"""Listen, and serve the pages and the API until a signal comes."""

import socket
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError, cause_of
from hive_harness.operations import Client
from hive_harness.web import api, pages
from hive_harness.web.access import Guard, is_loopback
from hive_harness.web.stream import Stream

_FIXES = {404: "check the address", 405: "GET reads, and POST changes", 413: "put the text in a file, and name that"}


def _refuse(request: Request, status: int, text: str, fix: str) -> Response:
    if request.scope["path"].startswith("/api/"):
        return api.json_response({"error": text, "fix": fix}, status)
    return pages.error_page(status, text, fix)


def _on_error(request: Request, error: Exception) -> Response:
    """The one place where an error becomes an answer."""
    if isinstance(error, HTTPException):
        return _refuse(request, error.status_code, error.detail.lower(), _FIXES.get(error.status_code, ""))
    if isinstance(error, HiveError):
        return _refuse(request, 400, error.text, error.fix)
    if isinstance(error, OSError):
        return _refuse(request, 503, cause_of(error), "fix that, and try again")
    return _refuse(request, 400, f"that cannot be used: {error}", "correct the request")


def application(client: Client, host: str) -> ASGIApp:
    routes = [
        *pages.Pages(client).routes(),
        Route(f"{api.ROOT}/events", Stream(client).respond),
        *api.routes(client),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    # The last two are what a zero byte in a name, or a huge number, gives in the system's own calls.
    errors = HTTPException, HiveError, OSError, ClientDisconnect, ValueError, OverflowError
    return Guard(Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _on_error)), client, host, _refuse)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        cause = cause_of(error).partition(" (while")[0]
        raise HiveError(f"cannot listen on {host}, port {port}: {cause}", fix="give another --port or --host") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(client: Client, host: str, port: int, *, renew: bool, on_ready: Callable[[str], None]) -> None:
    """`on_ready` gets the link that signs a browser in."""
    if not (host := host.strip().strip("[]")):
        raise HiveError("--host is empty", fix="leave it out, or give an address")
    ops.dashboard.root_folder(client)  # Opens the hive, which all requests then share.
    own = client.telling(client.warn, is_gone=lambda: server.should_exit)
    config = uvicorn.Config(
        application(own, host),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server: uvicorn.Server = uvicorn.Server(config)
    with _listen(host, port) as listener:
        name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        on_ready(f"{url}/?token={ops.web.web_token(client, renew=renew, served_at=url)}")
        if not is_loopback(host):
            risk = "whoever gets the token can run commands as you"
            client.warn(f"warning: {host} is not loopback, and nothing is encrypted; {risk}")
        server.run([listener])
