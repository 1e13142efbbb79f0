"""A real Gitea on loopback, from `.clis/gitea`."""

import contextlib
import itertools
import socket
import subprocess
from pathlib import Path

import httpx

from tests.forges.world import BOT, MAINTAINER, OUTSIDER, World
from tests.team import eventually

_PROGRAM = Path(__file__).parents[2] / ".clis/gitea/bin/gitea"
_CONFIG = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = 20
[cron.update_checker]
ENABLED = false
"""
_NAMES = (f"app-{number}" for number in itertools.count())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def server(folder):
    """Gives its URL, and a token for each account."""
    (config := folder / "app.ini").write_text(_CONFIG.format(folder=folder, port=(port := free_port())))
    command, url, tokens = [_PROGRAM, "--config", config], f"http://127.0.0.1:{port}", {}
    subprocess.run([*command, "migrate"], check=True, capture_output=True)
    for name in (MAINTAINER, BOT, OUTSIDER):
        user = [*command, "admin", "user"]
        options = "--email", f"{name}@example.com", "--password", "made-up-1234", "--must-change-password=false"
        subprocess.run([*user, "create", "--username", name, *options], check=True, capture_output=True)
        making = [*user, "generate-access-token", "--username", name, "--scopes", "all", "--raw"]
        tokens[name] = subprocess.check_output(making, text=True).split()[-1]

    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/api/v1/version").is_success

    with subprocess.Popen([*command, "web"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(is_up)
            yield url, tokens
        finally:
            process.kill()


class RealGitea(World):
    forge = "gitea"

    def __init__(self, folder, url, tokens):
        self.url, self._tokens, self.token, name = url, tokens, tokens[BOT], next(_NAMES)
        self._http = httpx.Client(base_url=f"{url}/api/v1", timeout=60)
        self._root, self.remote = "", f"{url}/{MAINTAINER}/{name}.git"
        self.call("POST", "/user/repos", name=name, default_branch="trunk")
        self._root = f"/repos/{MAINTAINER}/{name}"
        self.call("PUT", f"/collaborators/{BOT}", permission="write")
        self._label = self.call("POST", "/labels", name="hive", color="#00aabb")["id"]
        super().__init__(folder, self.remote.replace("://", f"://{MAINTAINER}:{tokens[MAINTAINER]}@"))

    def close(self):
        self._http.close()

    def call(self, method, path, by=MAINTAINER, **body):
        headers = {"Authorization": f"token {self._tokens[by]}"}
        response = self._http.request(method, self._root + path, json=body or None, headers=headers)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def has_begun(self):
        eventually(lambda: not self.call("GET", "")["empty"])

    def issue(self, author, title, body=""):
        return self.call("POST", "/issues", author, title=title, body=body)["number"]

    def label(self, number, by=MAINTAINER):
        self.call("POST", f"/issues/{number}/labels", by, labels=[self._label])

    def unlabel(self, number):
        self.call("DELETE", f"/issues/{number}/labels/{self._label}")

    def edit(self, number, by, **values):
        self.call("PATCH", f"/issues/{number}", by, **values)

    def shut(self, number):
        self.edit(number, MAINTAINER, state="closed")

    def comment(self, number, by, text):
        self.call("POST", f"/issues/{number}/comments", by, body=text)

    def comments(self, number):
        return [one["body"] for one in self.call("GET", f"/issues/{number}/comments")]

    def pulls(self):
        return sorted(self.call("GET", "/pulls?state=all"), key=lambda one: one["number"])

    def status(self, commit, name, state, description=""):
        self.call("POST", f"/statuses/{commit}", context=name, state=state, description=description)

    def review(self, number, by, verdict, body, comments=()):
        event = {"changes": "REQUEST_CHANGES", "approved": "APPROVED", "comment": "COMMENT"}[verdict]
        lines = [{"path": path, "new_position": line, "body": text} for path, line, text in comments]
        self.call("POST", f"/pulls/{number}/reviews", by, event=event, body=body, comments=lines)

    def merge(self, number, style="squash"):
        def is_merged():  # It refuses until it has looked for conflicts.
            with contextlib.suppress(AssertionError):
                return self.call("POST", f"/pulls/{number}/merge", Do=style) is None

        eventually(is_merged)

    def protect(self, is_on=True):
        if is_on:
            self.call("POST", "/branch_protections", rule_name="hive/**", enable_push=False)
        else:
            self.call("DELETE", "/branch_protections/hive%2F**")
