"""Which forge, repository and token a project has."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from hive_harness.base.errors import HiveError
from hive_harness.forges import Forge, load_forge
from hive_harness.parts import Parts
from hive_harness.store import forge_settings
from hive_harness.store.forge_settings import ForgeSettings
from hive_harness.store.goal_records import Goal
from hive_harness.store.layout import SETTINGS
from hive_harness.work.origin import Origin, git_host, urls_of
from hive_harness.work.repository import Repository

_WEB_URL = re.compile(r"(https?://)(?:[^/]*@)?((?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?)(/[^\s?#]*)?", re.IGNORECASE)
_SSH_URL = re.compile(r"(?:(?:ssh|git)://(?:[^/]*@)?([\w.-]+)(?::\d+)?/|(?:[^/]*@)?([\w.-]+):(?!//))(.+)")
_REPOSITORY = re.compile(r"(.*)/([\w.-]+/[\w.-]+?)(?:\.git)?/?")
_GH_TIMEOUT = 20
_DISTRUST_FOR = 600


class Site(NamedTuple):
    """A repository of the user's, with what `hive.toml` says of its forge."""

    project: str | None
    cwd: Path
    settings: ForgeSettings

    def __str__(self) -> str:
        return f"project {self.project}" if self.project else str(self.cwd)

    @property
    def table(self) -> str:
        return (
            f"[projects.{self.project}] of {SETTINGS}" if self.project else f"a project of {SETTINGS} with that `cwd`"
        )


def site_named(hive: Parts, name: str) -> Site:
    """Raises HiveError."""
    keys, tables = (
        hive.goals.with_project({"project": name}),
        forge_settings.tables_in(hive.settings.current().projects),
    )
    name = next(key for key in tables if key.lower() == name.lower())
    return Site(name, hive.goals.cwd_of(keys), forge_settings.read(name, tables[name]))


def site_at(hive: Parts, cwd: Path, project: str | None) -> Site:
    """With no `project`, that whose folder holds `cwd` counts, unless another repository lies between."""
    if project:
        return site_named(hive, project)
    named = {
        os.path.realpath(hive.goals.cwd_of(table)): name
        for name, table in reversed(forge_settings.tables_in(hive.settings.current().projects).items())
        if forge_settings.names_forge(table) and isinstance(table.get("cwd"), str)
    }
    for folder in (real := Path(os.path.realpath(cwd)), *real.parents):
        if str(folder) in named:
            return site_named(hive, named[str(folder)])
        if os.path.lexists(folder / ".git"):
            return Site(None, folder, ForgeSettings())
    return Site(None, cwd, ForgeSettings())


def site_of(hive: Parts, goal: Goal) -> Site:
    return site_at(hive, Path(goal.cwd) if goal.cwd else hive.goals.cwd_of(goal.keys), goal.keys.get("project"))


class Connection:
    """Raises HiveError. Close it."""

    def __init__(self, hive: Parts, site: Site) -> None:
        self.site, self.project = site, Repository.around(site.cwd)
        server, self.repository = locate(site, urls_of(self.project))
        name = site.settings.forge or _name_of(site, server)
        kind, token = load_forge(name), _token_for(site, name, server)
        hive.secrets.learn(token)
        self.forge: Forge = kind(server, self.repository, token)
        self.origin = Origin(self.project, server, token)
        self._distrusted: dict[str, float] = {}

    def trusts(self, account: str) -> bool:
        """A no is remembered for a while, as an outsider's review is met at each poll. A yes never is."""
        if not account or self._distrusted.get(account, 0) > time.monotonic():
            return False
        if account.lower() in self.site.settings.trusted or self.forge.can_write(account):
            return True
        self._distrusted[account] = time.monotonic() + _DISTRUST_FOR
        return False

    def close(self) -> None:
        self.forge.close()


def _as_web_url(url: str) -> str | None:
    """Without any login that it holds."""
    if web := _WEB_URL.fullmatch(url):
        return web[1].lower() + web[2].lower() + (web[3] or "").rstrip("/")
    if ssh := _SSH_URL.fullmatch(url):
        return f"https://{(ssh[1] or ssh[2]).lower().removeprefix('ssh.')}/{ssh[3].lstrip('/')}"
    return None


def locate(site: Site, origins: list[str]) -> tuple[str, str]:
    """The server's URL, and `owner/name`."""
    given = site.settings.forge_url
    web = next(filter(None, map(_as_web_url, origins)), None)
    found = _REPOSITORY.fullmatch(web or origins[0])
    if given:
        if not (server := _as_web_url(given) if _WEB_URL.fullmatch(given) else None):
            raise HiveError(
                f"`forge_url` in {site.table} is no web address", fix="write one such as https://git.example.com"
            )
        is_server = (
            urlsplit(server).path.count("/") < 2 or re.search(r"/api/v\d$", server) or (found and found[1] == server)
        )
        if not is_server and (whole := _REPOSITORY.fullmatch(server)):
            return whole[1], whole[2]
        if found:
            return server, found[2]
    elif web and found and urlsplit(found[1]).netloc:
        return found[1], found[2]
    fix = f"set `forge_url` to the repository's web address, in {site.table}"
    raise HiveError(f"the remote `origin` of {site.cwd} names no repository on a forge", fix=fix)


def _is_github(server: str) -> bool:
    return urlsplit(server).hostname in ("github.com", "api.github.com")


def _name_of(site: Site, server: str) -> str:
    from hive_harness.forges.gitea import is_gitea

    if _is_github(server) or server.endswith("/api/v3"):
        return "github"
    if is_gitea(server):
        return "gitea"
    raise HiveError(f"it is not known which forge {server} is", fix=f"set `forge` and `forge_url` in {site.table}")


def _token_for(site: Site, forge: str, server: str) -> str:
    named = site.settings.token
    names = [named] if named else forge_settings.usual_variables(forge, is_own_server=not _is_github(server))
    token = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
    may_ask_gh = forge == "github" and not named
    if not (token := token or (_token_of_gh(server) if may_ask_gh else "")):
        fix = f"{'run `gh auth login`, or ' * may_ask_gh}export {names[-1]} where `hive` and the supervisor start"
        raise HiveError(f"there is no token for {server}", fix=fix)
    if not re.fullmatch("[!-~]+", token):
        raise HiveError(f"the token for {server} holds a space or an odd character", fix="copy it again")
    return token


def _token_of_gh(server: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        argv = ["gh", "auth", "token", "--hostname", git_host(server)]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GH_TIMEOUT, check=True)
        return done.stdout.decode(errors="replace").strip()
    return ""
