"""The routes that are not MCP, and the checks that a request passes first."""

import codecs
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Checker, show
from mcp_sub_server.server.run import Run, Runs, no_such_run
from mcp_sub_server.wire.listener import (
    Guards,
    check_is_json,
    check_token,
    head_of,
    read_body,
    refusal_response,
)

if TYPE_CHECKING:
    from mcp_sub_server.faults.injector import Injector

# What browsers ask any site for, unprompted.
_BROWSER_PATHS = ("/favicon.", "/apple-touch-icon", "/robots.txt", "/.well-known/appspecific/")


class Host(Protocol):
    """The server whose runs a site shows and drives."""

    runs: Runs

    async def api_token(self) -> str | None: ...

    async def health_problem(self) -> str | None: ...

    def injector_of(self, run: Run) -> "Injector": ...


class SiteRequest:
    # The checked body, or an empty object.
    body: Json
    # The one that the path names, if the route's pattern has the group `run`.
    run: Run

    def __init__(self, http: web.BaseRequest, host: Host | None, path: dict[str, str]) -> None:
        self.http = http
        self._host = host
        # The named groups of the route's pattern.
        self.path = path

    @property
    def host(self) -> Host:
        assert self._host, "this route is for a site that has runs"
        return self._host

    async def find_run(self) -> None:
        runs, run_id = self.host.runs, self.path["run"]
        if (run := await runs.get(run_id)) is None:
            raise no_such_run(run_id, was_deleted=run_id in runs.deleted)
        self.run = run

    @property
    def after(self) -> int | None:
        """The query's `after`: the number of the last record that the caller already has."""
        given = self.http.query.get("after")
        if given is None:
            return None
        if not (given.isascii() and given.isdigit() and len(given) < 19):
            raise refusal(f"after must be the number of a record, not {show(given)}")
        return int(given)

    @property
    def origin(self) -> str:
        """By the host that the caller used, which in a container is not the one that we bound."""
        head = head_of(self.http)
        scheme = "https" if head.header("X-Forwarded-Proto") == "https" else "http"
        return f"{scheme}://{head.header('Host') or self.http.host}"


# Returns a response, a value to send as JSON, or None for {"ok": true}.
RouteHandler = Callable[[SiteRequest], Awaitable[Any]]


@dataclass
class Route:
    verb: str
    pattern: str
    handle: RouteHandler
    # The members that the body may have, each with its schema, and those that it must.
    members: Json = field(default_factory=dict)
    required: Sequence[str] = ()
    # Answers in place of the 401 when the token is missing or wrong. It must show no run's data.
    without_token: Callable[[SiteRequest], Awaitable[web.Response]] | None = None
    # Its body is not JSON, so it reads and bounds that itself.
    reads_body: bool = False

    @cached_property
    def checker(self) -> Checker:
        schema = {"type": "object", "properties": self.members, "required": list(self.required)}
        return Checker("body", schema | {"additionalProperties": False})


class Routes(list[Route]):
    def add(
        self, verb: str, pattern: str, required: Sequence[str] = (), **members: Json
    ) -> Callable[[RouteHandler], None]:
        """A decorator for the route's handler."""
        return lambda handle: self.append(Route(verb, pattern, handle, members, required))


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
        self, routes: Sequence[Route], guards: Guards, host: Host | None, max_body_bytes: int = 0
    ) -> None:
        """With no `host`, as in the tap, there are no runs and no token."""
        self._routes = [(re.compile(route.pattern, re.ASCII), route) for route in routes]
        self._guards = guards
        self._host = host
        self._max_body_bytes = max_body_bytes

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse | None:
        path = request.path.removesuffix("/")
        if path == "/healthz":
            return await self._health()
        if not path and request.method not in ("GET", "HEAD"):
            return None  # an MCP client that left out /mcp, which is told so and traced
        found = {
            route.verb: (route, match.groupdict())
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
        if problem := self._host and await self._host.health_problem():
            return json_response({"ok": False, "error": problem}, 503)
        return json_response({"ok": True})

    async def _serve(
        self, request: web.BaseRequest, found: dict[str, tuple[Route, dict[str, str]]]
    ) -> web.StreamResponse:
        head = head_of(request)
        self._guards.check(head)
        if head.is_preflight:
            return web.Response(status=204)
        route, groups = found.get("GET" if request.method == "HEAD" else request.method, (None, {}))
        asked = SiteRequest(request, self._host, groups)
        try:
            check_token(request, await self._host.api_token() if self._host else None)
        except ProtocolError:
            if route is None or route.without_token is None:
                raise
            return await route.without_token(asked)
        if route is None:
            if found:
                raise refusal(f"{request.method} is not served here", 405)
            raise refusal("the control API has no such route", 404)
        asked.body = {} if route.reads_body else await self._body(request, route)
        if "run" in asked.path:
            await asked.find_run()
        answer = await route.handle(asked)
        if isinstance(answer, web.StreamResponse):
            return answer
        return json_response({"ok": True} if answer is None else answer)

    async def _body(self, request: web.BaseRequest, route: Route) -> Json:
        data = await read_body(request, self._max_body_bytes)
        if data or (request.method == "POST" and "Content-Type" in request.headers):
            check_is_json(head_of(request))
        body: Json = jsonrpc.parse(data.removeprefix(codecs.BOM_UTF8)) if data else {}
        if (body != {} or route.required) and (violation := route.checker.check(body)):
            raise refusal(str(violation))
        return body
