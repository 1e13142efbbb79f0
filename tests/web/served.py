"""`hive web` as a real process, and a real browser for it."""

import contextlib
import shutil

import httpx

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Served:
    def __init__(self, team, *options):
        self.process = team.start("web", "--port", "0", *options)
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()
        self.url, _, self.token = self.link.partition("/?token=")
        self.http = httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=60)

    def get(self, name, status=200, **query):
        return self._result(self.http.get(f"/api/v1/{name}", params=query), status)

    def post(self, name, status=200, **body):
        return self._result(self.http.post(f"/api/v1/{name}", json=body), status)

    def _result(self, response, status):
        assert response.status_code == status, response.text
        return response.json()

    def page(self, path):
        response = self.http.get(path)
        assert response.status_code == 200, response.text
        return response.text

    def close(self):
        self.http.close()
        self.process.terminate()
        self.process.wait()
        said = self.process.stderr.read()
        assert "Traceback" not in said, said


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "Chromium is not installed"
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=_QUIET) as browser:
        yield browser
