"""The pages. Each calls operations, and fills a template."""

import functools
import json
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from hive_harness import operations as ops
from hive_harness.base.errors import HiveError
from hive_harness.base.text import cost_of, counted, dollars, printable
from hive_harness.operations import Client
from hive_harness.web import charts, diffs

COLUMNS = {"ready": "Ready", "failed": "Failed", "waiting": "Waiting", "working": "Working", "queued": "Queued"}
_ENDED = {"accepted": "Accepted", "cancelled": "Cancelled"}
_IN_A_COLUMN, _ON_A_PAGE, _MOST_THREADS, _TRANSCRIPT_LINES = 4, 60, 12, 300


def _as_text(value: object) -> object:
    """No mark that reorders a line can make a command look like another."""
    if value is None:
        return ""
    return printable(value) if type(value) is str else value


def _moment(epoch_ms: int | None, style: str = "clock") -> Markup:
    """The script shows it in the browser's own time zone."""
    if not epoch_ms:
        return Markup()
    stamp = datetime.fromtimestamp(epoch_ms // 1000, UTC).isoformat()
    text = time.strftime("%H:%M:%S", time.localtime(epoch_ms // 1000))
    return Markup(f'<time datetime="{stamp}" data-style="{style}">{text}</time>')


def _prose(text: str | None) -> Markup:
    """What stands between backticks is set as code. That is all the Markdown that an agent's text gets."""
    parts = re.split(r"(?<!`)`([^`\n]+)`(?!`)", printable(text or ""))
    return Markup().join(Markup("<code>%s</code>") % part if place % 2 else part for place, part in enumerate(parts))


def _cost(spend: Mapping[str, Any]) -> str:
    usd = spend["usd"]
    return f"${usd:,.2f}" if usd and usd >= 0.1 and not spend["unpriced_tokens"] else cost_of(spend)


def _duration(ms: int) -> str:
    seconds = ms / 1000
    return (
        f"{seconds:.1f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )


@functools.cache
def _templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    found.filters |= {
        "cost": _cost,
        "counted": counted,
        "dollars": dollars,
        "duration": _duration,
        "moment": _moment,
        "part": lambda text: quote(text, "", errors="replace"),
        "prose": _prose,
        "shown": lambda value: value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False),
    }
    found.globals |= {"columns": COLUMNS, "statuses": COLUMNS | _ENDED, "rows": diffs.rows, "piece": diffs.PIECE}
    return found


def _render(name: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_templates().get_template(f"{name}.html").render(values), status)


def error_page(status: int, text: str, fix: str) -> Response:
    return _render("error", status, status=status, text=text, fix=fix, overview=None)


def _number(request: Request, name: str, default: int = 0) -> int:
    if not (text := request.query_params.get(name, str(default))).isdecimal() or len(text) > 9:
        raise HiveError(f"`{name}` must be a whole number", fix="check the address")
    return int(text)


class Pages:
    def __init__(self, client: Client) -> None:
        self._client = client.telling(client.warn, passive=True)  # The stream takes in hand edits.

    def routes(self) -> list[Route]:
        pages: dict[str, Callable[[Request], Response]] = {
            "/": self._home,
            "/goals": self._goals,
            "/goals/{goal}": self._goal,
            "/goals/{goal}/diff": self._diff,
            "/night": self._night,
            "/agents/{agent}": self._agent,
            "/memory": self._memory,
            "/threads/{thread}": self._thread,
            "/trace/{name}": self._trace,
        }
        return [Route(path, page) for path, page in pages.items()]

    def _page(self, name: str, /, **values: Any) -> Response:
        return _render(name, **values, overview=ops.dashboard.overview(self._client))

    def _home(self, request: Request) -> Response:
        client, overview = self._client, ops.dashboard.overview(self._client)
        counts, asking = overview["goal_counts"], [alert["message"] for alert in overview["alerts"] if alert["message"]]
        mail = {key: ops.dashboard.message_details(client, key) for key in (*asking, *overview["unread"][-5:])}
        return _render(
            "home",
            overview=overview,
            board={key: ops.web.goal_page(client, [key], _IN_A_COLUMN) if counts.get(key) else [] for key in COLUMNS},
            approvals={one["id"]: one for one in ops.approvals.approval_list(client)},
            mail=mail,
            unread=[found for key, found in mail.items() if found and key not in asking],
            choices=ops.web.goal_choices(client),
        )

    def _goals(self, request: Request) -> Response:
        status, skip = request.query_params.get("status", ""), _number(request, "skip")
        found = ops.web.goal_page(self._client, [status] if status else [*COLUMNS, *_ENDED], _ON_A_PAGE + 1, skip)
        more = skip + _ON_A_PAGE if len(found) > _ON_A_PAGE else None
        return self._page("goals", goals=found[:_ON_A_PAGE], status=status, more=more)

    def _goal(self, request: Request) -> Response:
        """A live update asks for no diff: the one that is being read, and commented on, stays."""
        goal = ops.goals.goal_show(self._client, request.path_params["goal"])
        rivals = [ops.goals.goal_show(self._client, rival["id"]) for rival in goal["rivals"]]
        is_update = "hive-update" in request.headers
        found = ops.dashboard.attempt(lambda: ops.goals.goal_changes(self._client, goal["id"], files=not is_update))
        problem, changes = (found, None) if isinstance(found, HiveError) else (None, found)
        tries = sorted([goal, *rivals], key=lambda one: (len(one["id"]), one["id"])) if rivals else []
        shown = diffs.at_first(changes["files"]) if changes else []
        return self._page("goal", goal=goal, tries=tries, changes=changes, problem=problem, shown=shown)

    def _diff(self, request: Request) -> Response:
        """One more piece of a file, which is named by its place in the diff."""
        goal, place, start = request.path_params["goal"], _number(request, "file"), _number(request, "from")
        changes = ops.goals.goal_changes(self._client, goal)
        if changes["commit"] != request.query_params.get("commit"):
            raise HiveError("the goal has a newer commit", fix="load the page again")
        if place >= len(changes["files"]):
            raise HTTPException(404)
        return _render("piece", goal={"id": goal}, changes=changes, place=place, start=start)

    def _night(self, request: Request) -> Response:
        timeline = ops.web.timeline(self._client, hours := _number(request, "hours", 12))
        axis = charts.Axis.of(timeline)
        return self._page("night", timeline=timeline, hours=hours, axis=axis, curve=charts.Curve.of(timeline, axis))

    def _agent(self, request: Request) -> Response:
        agent = ops.agents.agent_show(self._client, request.path_params["agent"])
        threads = [one for one in ops.dashboard.thread_list(self._client) if agent["id"] in one["parties"]]
        lines = ops.dashboard.transcript_tail(self._client, agent["id"], limit=_TRANSCRIPT_LINES)
        return self._page("agent", agent=agent, lines=lines, threads=threads[:_MOST_THREADS])

    def _memory(self, request: Request) -> Response:
        query, agent = request.query_params.get("q", "").strip(), request.query_params.get("agent") or None
        hits = ops.memory.memory_search(self._client, query, agent, 20, kind="all") if query else []
        return self._page("memory", query=query, agent=agent, hits=hits)

    def _thread(self, request: Request) -> Response:
        if not (named := ops.dashboard.message_details(self._client, request.path_params["thread"])):
            raise HTTPException(404)
        return self._page(
            "thread", messages=ops.dashboard.thread_details(self._client, named["message"]["conversation"])
        )

    def _trace(self, request: Request) -> Response:
        nodes = ops.audit.trace(self._client, request.path_params["name"])
        below: dict[str | None, list[Any]] = {}
        for node in nodes:
            below.setdefault(node["parent"], []).append(node)
        target = next((node for node in nodes if node["target"]), nodes[0])
        return self._page("trace", nodes=nodes, target=target, below=below.get(target["key"], []))
