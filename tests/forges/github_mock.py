"""GitHub on loopback: one repository, with git over HTTP, pages, ETags and a rate limit."""

import base64
import hashlib
import itertools
import json
import os
import re
import subprocess
import threading
import time
import traceback
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.forges import github_api
from tests.forges.world import BOT, MAINTAINER, World

_ROOT = "/api/v3/repos/acme/app"
_ROUTES = []


def route(method, pattern):
    return lambda function: _ROUTES.append((method, re.compile(pattern), function)) or function


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self):
        mock, data = self.server.mock, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, headers, content = mock.respond(self.command, urlsplit(self.path), self.headers, data)
        except Exception:  # noqa: BLE001 - The test fails with it, at its end.
            mock.faults.append(traceback.format_exc())
            status, headers, content = 500, {}, b""
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = answer


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """A client was killed."""


class GitHubMock(World):
    forge, token = "github", "6c1f0e5ab2d94477a1c3d5e7f9081a2b3c4d5e6f"

    def __init__(self, folder, validated=False):
        self._server, self._validated, self._lock = _Server(("127.0.0.1", 0), _Handler), validated, threading.RLock()
        self._server.mock, self.url = self, f"http://127.0.0.1:{self._server.server_port}"
        self.remote, self.bare = f"{self.url}/acme/app.git", folder / "forge/acme/app.git"
        self.bare.mkdir(parents=True)
        super().__init__(folder, str(self.bare))
        self._bare("init", "--bare", "-qb", "trunk")
        self._bare("config", "http.receivepack", "true")
        self._items, self._statuses, self._runs, self._logs, self._ids = {}, {}, {}, {}, itertools.count(100)
        self._clock = itertools.count(1_700_000_000)
        self.faults, self.requests, self.counted = [], [], 0
        self.remaining, self.reset = 5000, int(time.time()) + 3600
        self.trouble = None
        """A status and headers for every call of the API."""
        self.after = lambda method, path: None
        """Called when a request has had its effect, and is not answered yet."""
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        assert not self.faults, self.faults[0]

    def _bare(self, *arguments):
        return self.git("-C", self.bare, *arguments)

    def _now(self):
        return datetime.fromtimestamp(next(self._clock), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def respond(self, method, url, headers, data):
        if url.path.startswith("/acme/app.git"):
            return self._git_over_http(method, url, headers, data)
        if url.path.startswith("/blobs/"):
            assert "Authorization" not in headers, "the token went to another host"
            return 200, {}, self._logs[int(url.path.rpartition("/")[2])].encode()
        with self._lock:
            self.requests.append((method, url.path))
            status, more, reply = self._api(method, url, headers, json.loads(data) if data else None)
            content = b"" if reply is None else json.dumps(reply).encode()
            if (method, status) == ("GET", 200):
                more["ETag"] = f'W/"{hashlib.sha1(content).hexdigest()}"'
                status, content = (304, b"") if more["ETag"] == headers.get("If-None-Match") else (200, content)
            self.counted += status != 304
            self.remaining = max(self.remaining - (status != 304), 0)
            limits = {"limit": 5000, "remaining": self.remaining, "reset": self.reset}
        self.after(method, url.path)
        return status, {f"x-ratelimit-{key}": value for key, value in limits.items()} | more, content

    def _api(self, method, url, headers, body):
        if self.trouble:
            return self.trouble[0], dict(self.trouble[1]), {"message": "Not now"}
        if headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {}, {"message": "Bad credentials"}
        if not self.remaining:
            return 403, {}, {"message": "API rate limit exceeded"}
        if url.path == "/api/graphql":
            edited = self._items[body["variables"]["number"]].get("edited")
            return 200, {}, {"data": {"repository": {"issue": {"lastEditedAt": edited}}}}
        query, path = dict(parse_qsl(url.query)), unquote(url.path).removeprefix(_ROOT)
        matches = ((function, pattern.fullmatch(path)) for own, pattern, function in _ROUTES if own == method)
        function, found = next((pair for pair in matches if pair[1]), (None, None))
        try:
            values = [int(one) if one.isdecimal() and len(one) < 10 else one for one in found.groups()]
            status, reply = {"POST": 201}.get(method, 200), function(self, body or query, *values)
        except (LookupError, AttributeError):
            return 404, {}, {"message": "Not Found"}
        except ValueError as error:
            return 422, {}, {"message": "Validation Failed", "errors": [{"message": str(error)}]}
        if isinstance(reply, str):
            status, more, reply = 302, {"Location": reply}, None
        else:
            reply, more = _page(reply, query, f"{self.url}{url.path}")
        if self._validated:
            reply = github_api.checked(method, url.path.removeprefix("/api/v3"), query, body, status, reply)
        return status, more, reply

    def _git_over_http(self, method, url, headers, data):
        login = base64.b64decode(headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if login != f"x-access-token:{self.token}":
            return 401, {"WWW-Authenticate": 'Basic realm="GitHub"'}, b""
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.bare.parents[1]), "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"REQUEST_METHOD": method, "PATH_INFO": url.path, "QUERY_STRING": url.query}
        env |= {
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
        }
        head, _, content = subprocess.check_output(["git", "http-backend"], input=data, env=env).partition(b"\r\n\r\n")
        self._tips = None
        self.after(method, url.path)
        return 200, dict(line.split(": ", 1) for line in head.decode().split("\r\n")), content

    _tips = None

    def push(self, *arguments, **options):
        commit = super().push(*arguments, **options)
        self._tips = None
        return commit

    def _branches(self):
        if not (tips := self._tips):
            lines = self._bare("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)").splitlines()
            tips = self._tips = dict(map(str.split, lines))
        return tips

    def _issue_json(self, item):
        shown = {
            key: item[key] for key in ("id", "number", "title", "body", "state", "created_at", "updated_at", "user")
        }
        kind, labels = "pull" if "branch" in item else "issues", [{"name": name} for name in item["labels"]]
        shown |= {"html_url": f"{self.url}/acme/app/{kind}/{item['number']}", "labels": labels}
        return shown | ({"pull_request": {}} if "branch" in item else {})

    def _pull_json(self, item):
        shown = {key: value for key, value in self._issue_json(item).items() if key != "pull_request"}
        ends = {"head": item["branch"], "base": item["base"]}
        shown |= {end: {"ref": ref, "sha": self._branches()[ref], "repo": {"id": 1}} for end, ref in ends.items()}
        return shown | {"merged_at": item.get("merged_at"), "merge_commit_sha": item.get("merge", "f" * 40)}

    @route("GET", "/issues")
    def _issues(self, query):
        found = (
            one for one in self._items.values() if one["state"] == query["state"] and query["labels"] in one["labels"]
        )
        return [self._issue_json(one) for one in found][::-1]

    @route("GET", r"/issues/(\d+)")
    def _issue(self, _, number):
        return self._issue_json(self._items[number])

    @route("GET", r"/issues/(\d+)/(events|comments)")
    @route("GET", r"/pulls/(\d+)/(reviews)")
    def _list(self, _, number, kind):
        return self._items[number][kind]

    @route("POST", r"/issues/(\d+)/comments")
    def _comment(self, body, number):
        return self.comment(number, BOT, body["body"])

    @route("GET", "/collaborators/(.+)/permission")
    def _permission(self, _, account):
        return {"permission": {BOT: "write", MAINTAINER: "admin", "outsider": "read"}[account]}

    @route("GET", "/pulls")
    def _pulls(self, query):
        found = [one for one in self._items.values() if "branch" in one and query["state"] in ("all", one["state"])]
        return [self._pull_json(one) for one in found[::-1] if query.get("head") in (None, f"acme:{one['branch']}")]

    @route("POST", "/pulls")
    def _open_pull(self, body):
        if len(body["body"]) > 65536:
            raise ValueError("body is too long")
        if self._pulls({"state": "open", "head": f"acme:{body['head']}"}):
            raise ValueError("A pull request already exists")
        item = self._items[self.issue(BOT, body["title"], body["body"])]
        item |= {"branch": body["head"], "base": body["base"], "reviews": [], "review_comments": {}}
        return self._pull_json(item)

    @route("GET", r"/pulls/(\d+)")
    @route("PATCH", r"/pulls/(\d+)")
    def _pull(self, changes, number):
        self._items[number].update(changes)
        return self._pull_json(self._items[number])

    @route("GET", r"/pulls/(\d+)/reviews/(\d+)/comments")
    def _review_comments(self, _, number, review):
        return self._items[number]["review_comments"][review]

    @route("GET", r"/commits/(\w+)/status")
    def _status(self, _, commit):
        return {"statuses": list(self._statuses.get(commit, {}).values())}

    @route("GET", r"/commits/(\w+)/check-runs")
    def _check_runs(self, _, commit):
        return {"check_runs": list(self._runs.get(commit, {}).values())}

    @route("GET", r"/actions/jobs/(\d+)/logs")
    def _log(self, _, job):
        return f"http://localhost:{self._server.server_port}/blobs/{job}"

    @route("GET", "/branches/(.+)")
    def _branch(self, _, name):
        return {"commit": {"sha": self._branches()[name]}}

    def _change(self, number, event=None, by=MAINTAINER, label=None, **values):
        with self._lock:
            item, now = self._items[number], self._now()
            item |= values | {"updated_at": now}
            if event:
                about = {"label": {"name": label}} if label else {}
                item["events"].append({"event": event, "actor": {"login": by}, "created_at": now} | about)

    def issue(self, author, title, body=""):
        with self._lock:
            number, now = len(self._items) + 1, self._now()
            self._items[number] = {"id": next(self._ids), "number": number, "title": title, "body": body or None}
            self._items[number] |= {"state": "open", "user": {"login": author}, "created_at": now, "updated_at": now}
            self._items[number] |= {"labels": [], "events": [], "comments": []}
        return number

    def label(self, number, by=MAINTAINER, name="hive"):
        self._change(number, "labeled", by, name, labels=[name])

    def unlabel(self, number):
        self._change(number, "unlabeled", label="hive", labels=[])

    def edit(self, number, by, **values):
        self._change(
            number,
            "title" in values and "renamed",
            by,
            **values,
            **({"edited": self._now()} if "body" in values else {}),
        )

    def shut(self, number):
        self._change(number, "closed", state="closed")

    def comment(self, number, by, text):
        self._change(number, comments=[*self._items[number]["comments"], made := {"user": {"login": by}, "body": text}])
        return made

    def comments(self, number):
        return [one["body"] for one in self._items[number]["comments"]]

    def pulls(self):
        with self._lock:
            return self._pulls({"state": "all"})[::-1]

    def status(self, commit, name, state, description=""):
        made = {
            "context": name,
            "state": state,
            "description": description,
            "target_url": f"{self.url}/ci/{next(self._ids)}",
        }
        with self._lock:
            self._statuses.setdefault(commit, {})[name] = made

    def job(self, commit, name, conclusion, log=""):
        """A check run of GitHub Actions."""
        self._logs[job := next(self._ids)] = log
        made = {"id": job, "name": name, "conclusion": conclusion, "output": {}, "app": {"slug": "github-actions"}}
        with self._lock:
            self._runs.setdefault(commit, {})[name] = made | {"html_url": f"{self.url}/acme/app/runs/{job}"}

    def review(self, number, by, verdict, body, comments=()):
        state = {"changes": "CHANGES_REQUESTED", "approved": "APPROVED", "comment": "COMMENTED"}[verdict]
        item, review, user = self._items[number], next(self._ids), {"user": {"login": by}}
        item["review_comments"][review] = [
            user | {"path": path, "line": line, "body": text} for path, line, text in comments
        ]
        item["reviews"].append(user | {"id": review, "state": state, "body": body})

    def merge(self, number, style="squash"):
        item = self._items[number]
        self.git("fetch", "-q", "origin")
        self.git("checkout", "-qB", "work", f"origin/{item['base']}")
        self.git("merge", "--no-commit", {"squash": "--squash", "merge": "--no-ff"}[style], f"origin/{item['branch']}")
        self.git("commit", "-qm", item["title"])
        with self._lock:
            self.git("push", "-q", "origin", f"HEAD:{item['base']}")
            self._tips = None
            self._change(number, "merged", state="closed", merged_at=self._now(), merge=self.git("rev-parse", "HEAD"))
            for closed in re.findall(r"(?i)(?:closes|fixes) #(\d+)", item["body"]):
                self.shut(int(closed))

    def protect(self, is_on=True):
        hook = self.bare / "hooks/pre-receive"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(
            '#!/bin/sh\nread _ _ ref; echo "error: GH006: Protected branch update failed for $ref." >&2; exit 1\n'
        )
        hook.chmod(0o755 if is_on else 0o644)


def _page(reply, query, url):
    """Of a list, or of the one list in an object."""
    if "page" not in query:
        return reply, {}
    key, size, page = (
        next(iter(reply)) if isinstance(reply, dict) else None,
        min(int(query["per_page"]), 100),
        int(query["page"]),
    )
    items = reply[key] if key else reply
    more = {"Link": f'<{url}?page={page + 1}>; rel="next"'} if len(items) > size * page else {}
    items = items[size * (page - 1) : size * page]
    return {key: items} if key else items, more
