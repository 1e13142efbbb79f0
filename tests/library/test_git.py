import contextlib
import functools
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hive_harness import HiveError
from hive_harness.library import UnifiedIndex
from tests.library.shelf import agent, from_git, write
from tests.team import eventually

pytestmark = from_git


@contextlib.contextmanager
def served(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/.git"
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")


def found(index, **options):
    return [hit.element.name for hit in index.search(sources=["github"], **options).hits]


def test_a_repository_on_disk_is_followed_at_once_and_cached_for_when_it_is_gone(index, shelf, warnings):
    shelf.commit({"a.md": agent("a")})
    assert found(index()) == ["a"]
    shelf.commit({"a.md": None, "b.md": agent("b")})
    assert (found(index()), warnings) == (["b"], [])
    shutil.rmtree(shelf.path)
    assert found(index()) == ["b"]
    assert (shelf.url in warnings[0], "cached copy" in warnings[0]) == (True, True)
    with pytest.raises(HiveError, match="cannot be fetched"):
        found(index({"fallback_on_error": False}))


def test_a_remote_is_asked_again_only_on_refresh_and_its_cache_serves_offline(index, shelf, warnings):
    def publish(name):
        shelf.commit({f"{name}.md": agent(name)})
        shelf.git("update-server-info")

    publish("a")
    with served(functools.partial(http.server.SimpleHTTPRequestHandler, directory=shelf.path)) as url:
        assert found(index(git_sources=[url])) == ["a"]
        publish("b")
        assert found(index(git_sources=[url])) == ["a"]
        assert (found(index(git_sources=[url]), refresh=True), warnings) == (["a", "b"], [])
    assert found(index(git_sources=[url]), refresh=True) == ["a", "b"]
    assert url in warnings[0]


def test_branches_plain_folders_and_a_dead_source_beside_them(index, shelf, tmp_path, warnings):
    shelf.git("switch", "-qc", "next")
    shelf.commit({"n.md": agent("n")})
    shelf.git("switch", "-q", "main")
    plain = write(tmp_path / "plain", {"p.md": agent("p")})
    assert found(index(git_sources=[tmp_path / "dead", f"{shelf.path}#next", plain])) == ["n", "p"]
    assert [str(tmp_path / "dead") in text for text in warnings] == [True]


def test_a_password_is_never_asked_for(index, tmp_path, monkeypatch, warnings):
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="shelf"')
            self.end_headers()

    asker = write(tmp_path, {"ask": f"#!/bin/sh\ntouch {tmp_path}/asked\n"}) / "ask"
    asker.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(asker))
    monkeypatch.setenv("SSH_ASKPASS", str(asker))
    with served(Locked) as url:
        assert found(index(git_sources=[url, url.replace("://", "://me:made-up@")])) == []
    assert ("asks for a password" in warnings[0], (tmp_path / "asked").exists()) == (True, False)
    assert "made-up" not in "".join(warnings)


def test_a_silent_server_times_out_and_leaves_no_process(team, warnings):
    over = threading.Event()

    class Silent(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            over.wait()

    with served(Silent) as url:
        team.configure(git_sources=[url], git_timeout=0.5)
        assert UnifiedIndex(team.cwd, team.root, warn=warnings.append).resolve("coder").source == "collection"
        eventually(lambda: not [p for p in psutil.process_iter(["cmdline"]) if url in (p.info["cmdline"] or ())])
        over.set()
    assert "no answer within 0.5 s" in warnings[0]


def test_first_searches_at_once_and_inside_a_git_hook(index, shelf, tmp_path, monkeypatch, warnings):
    shelf.commit({"a.md": agent("a")})
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "users-own"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: found(index()), range(4))) == [["a"]] * 4
    assert (warnings, (tmp_path / "users-own").exists()) == ([], False)
