"""What `hive web` keeps in `run/web/`: its token, and the address at which it was last served."""

import secrets

from hive_harness.base.files import read_own, write_atomic
from hive_harness.base.locks import FileLock
from hive_harness.base.sockets import WEB_PORT
from hive_harness.store.layout import Layout


def token_of(layout: Layout, *, renew: bool = False) -> str:
    """It outlasts the server, so that a phone stays signed in."""
    layout.make_run()
    (path := layout.web_token).parent.mkdir(mode=0o700, exist_ok=True)
    with FileLock(layout.run / "web.lock"):
        if renew or len(read_own(path).strip()) < 32:
            write_atomic(path, secrets.token_urlsafe(32) + "\n")
        path.chmod(0o600)
        return read_own(path).decode(errors="replace").strip()


def note_address(layout: Layout, url: str) -> None:
    write_atomic(layout.web_token.with_name("address"), url, sync=False)


def address_of(layout: Layout, web_url: str) -> str:
    """For a link. `web_url` is the setting."""
    served = read_own(layout.web_token.with_name("address")).decode(errors="replace")
    return (web_url or served or f"http://127.0.0.1:{WEB_PORT}").rstrip("/")
