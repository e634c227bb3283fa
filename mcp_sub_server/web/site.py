"""The routes that are not MCP, and the checks that a request passes first."""

import codecs
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Checker, show
from mcp_sub_server.server.run import Run, Runs, no_such_run
from mcp_sub_server.server.store.base import DEFAULT_RUN, StoreUnavailable
from mcp_sub_server.wire.listener import (
    Guards,
    check_is_json,
    check_token,
    head_of,
    read_body,
    refusal_response,
)

# What browsers ask any site for, unprompted.
_BROWSER_PATHS = ("/favicon.", "/apple-touch-icon", "/robots.txt", "/.well-known/appspecific/")


@dataclass(slots=True)
class SiteRequest:
    http: web.BaseRequest
    # None on a site that has no runs, such as the tap's viewer.
    _runs: Runs | None
    # The named groups of the route's pattern.
    path: dict[str, str]
    # The checked body, or an empty object.
    body: Json

    @property
    def runs(self) -> Runs:
        if self._runs is None:
            raise refusal("there are no runs here", 404)
        return self._runs

    async def run(self) -> Run:
        run = await self.runs.get(self.path["run"])
        if run is None:
            raise no_such_run(self.path["run"], was_deleted=self.path["run"] in self.runs.deleted)
        return run

    @property
    def after(self) -> int | None:
        """The query's `after`: the number of the last record that the caller already has."""
        given = self.http.query.get("after")
        if given is None:
            return None
        if not (given.isascii() and given.isdigit() and len(given) < 19):
            raise refusal(f"after must be the number of a record, not {show(given)}")
        return int(given)

    def url_of(self, run: Run, endpoint: str = "mcp") -> str:
        """By the host that the caller used, which in a container is not the one that we bound."""
        head = head_of(self.http)
        secure = head.header("X-Forwarded-Proto") == "https"
        prefix = "" if run.id == DEFAULT_RUN else f"/r/{run.id}"
        host = head.header("Host") or self.http.host
        url = f"{'https' if secure else 'http'}://{host}{prefix}/{endpoint}"
        return run.own_url(endpoint) or url


class Route(NamedTuple):
    verb: str
    pattern: str
    # Returns a response, or a value to send as JSON.
    handle: Callable[[SiteRequest], Awaitable[Any]]
    # The members that the body may have, each with its schema, and those that it must.
    members: Json = {}  # noqa: RUF012
    required: Sequence[str] = ()
    # Answers in place of the 401 when the token is missing or wrong. It must show no run's data.
    without_token: Callable[[SiteRequest], Awaitable[web.Response]] | None = None
    # Its body is not JSON, so it reads and bounds that itself.
    reads_body: bool = False


def json_response(value: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(value), content_type="application/json")


def _not_found() -> web.Response:
    return refusal_response(refusal("nothing is served here: the viewer is at /", 404))


def _is_from_a_browser(request: web.BaseRequest) -> bool:
    """A browser asks for pages and icons, and an MCP client does not."""
    accept = head_of(request).header("Accept") or ""
    wants_a_page = accept.startswith(("text/html", "image/")) and "event-stream" not in accept
    is_read = request.method in ("GET", "HEAD")
    return is_read and (wants_a_page or request.path.startswith(_BROWSER_PATHS))


class Site:
    def __init__(
        self,
        runs: Runs | None,
        guards: Guards,
        token: Callable[[], Awaitable[str | None]],
        routes: Sequence[Route],
        max_body_bytes: int,
        health_problem: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._health_problem = health_problem
        # The schema of each route's body, by verb and pattern, compiled at first use.
        self._checkers: dict[tuple[str, str], Checker] = {}
        self._runs = runs
        self._guards = guards
        self._max_body_bytes = max_body_bytes
        self._token = token
        self._routes = [(re.compile(route.pattern, re.ASCII), route) for route in routes]

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse | None:
        path = request.path.removesuffix("/")
        if path == "/healthz":
            return await self._health()
        if not path and request.method not in ("GET", "HEAD"):
            return None  # an MCP client that left out /mcp, which is told so and traced
        found = {
            route.verb: (route, match)
            for pattern, route in self._routes
            if (match := pattern.fullmatch(path))
        }
        if not found and not path.startswith("/api/"):
            # Any other unknown path may be an MCP client's mistake, and so belongs in the trace.
            return _not_found() if _is_from_a_browser(request) else None
        try:
            response = await self._serve(request, found)
        except ProtocolError as error:
            response = refusal_response(error)
            if error.status == 405:
                response.headers["Allow"] = ", ".join(found)
        response.headers.update(self._guards.cors_headers(head_of(request)))
        response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        return response

    async def serve_alone(self, request: web.BaseRequest) -> web.StreamResponse:
        """For a listener that has no MCP endpoint."""
        response = await self(request)
        return _not_found() if response is None else response

    async def _health(self) -> web.Response:
        """It tells nothing of any run, so a load balancer may ask by any name that it likes."""
        problem = self._health_problem()
        try:
            if self._runs is not None:
                await self._runs.environment.store.check()
        except StoreUnavailable as error:
            problem = str(error)
        if problem:
            return json_response({"ok": False, "error": problem}, 503)
        return json_response({"ok": True})

    async def _serve(
        self, request: web.BaseRequest, found: dict[str, tuple[Route, re.Match[str]]]
    ) -> web.StreamResponse:
        head = head_of(request)
        self._guards.check(head)
        if head.is_preflight:
            return web.Response(status=204)
        route, match = found.get(
            "GET" if request.method == "HEAD" else request.method, (None, None)
        )
        try:
            check_token(request, await self._token())
        except ProtocolError:
            if route is None or match is None or route.without_token is None:
                raise
            return await route.without_token(
                SiteRequest(request, self._runs, match.groupdict(), {})
            )
        if route is None or match is None:
            if found:
                raise refusal(f"{request.method} is not served here", 405)
            raise refusal("the control API has no such route", 404)
        body = {} if route.reads_body else await self._body(request, route)
        answer = await route.handle(SiteRequest(request, self._runs, match.groupdict(), body))
        return answer if isinstance(answer, web.StreamResponse) else json_response(answer)

    async def _body(self, request: web.BaseRequest, route: Route) -> Json:
        data = await read_body(request, self._max_body_bytes)
        if data or (request.method == "POST" and "Content-Type" in request.headers):
            check_is_json(head_of(request))
        body: Json = jsonrpc.parse(data.removeprefix(codecs.BOM_UTF8)) if data else {}
        if (body != {} or route.required) and (violation := self._checker(route).check(body)):
            raise refusal(str(violation))
        return body

    def _checker(self, route: Route) -> Checker:
        key = route.verb, route.pattern
        if key not in self._checkers:
            schema = {
                "type": "object",
                "properties": route.members,
                "required": list(route.required),
                "additionalProperties": False,
            }
            self._checkers[key] = Checker("body", schema)
        return self._checkers[key]
