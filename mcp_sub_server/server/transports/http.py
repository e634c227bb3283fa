"""The HTTP server: which run and which transport a request is for, and who may make it.

A run is one virtual server (`server/run.py`). `/mcp` is the default run's endpoint, and
`/r/{id}/mcp` is that of any other. A request goes through `_route`, `_serve` and `_read`, and then
to its transport's function in `_ENDPOINTS`. In a protected run, `oauth/` checks its token first,
and serves the other paths.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from aiohttp import web

from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE
from mcp_sub_server.server.oauth import endpoints as oauth
from mcp_sub_server.server.request import Sender, unavailable
from mcp_sub_server.server.run import Run, Runs, Tamper, no_such_run
from mcp_sub_server.server.store.base import DEFAULT_RUN, StoreUnavailable
from mcp_sub_server.server.transports import http_sse, streamable
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.wire.connection import Capacity, Written
from mcp_sub_server.wire.http_wire import HttpWire
from mcp_sub_server.wire.listener import (
    Guards,
    HttpListener,
    check_token,
    head_of,
    read_body,
    recorded_fields,
    refusal_response,
)
from mcp_sub_server.wire.steps import END, KEEP_ALIVE, Drop, Head

ServeExchange = Callable[[Exchange], Awaitable[None]]
# Serves the control API and the viewer. Returns None for a path that is not theirs.
Pages = Callable[[web.BaseRequest], Awaitable[web.StreamResponse | None]]

# A path -> the name of its transport, and the function that serves it.
_ENDPOINTS: dict[str, tuple[str, ServeExchange]] = {
    "/mcp": (STREAMABLE, streamable.serve),
    "/sse": (HTTP_SSE, http_sse.serve_stream),
    "/messages": (HTTP_SSE, http_sse.serve_post),
}
_RUN_PATH = re.compile(r"/r/([\w-]{1,64})(/\w+)", re.ASCII)
_SIGN_IN_PATH = re.compile(r"/\.well-known/o|^(/r/[^/]+)?/(register|authorize|token|jwks)$")
_RUN_IN_PATH = re.compile(r"/r/([\w-]{1,64})(?:/|$)", re.ASCII)
_LOOPBACK = "127.0.0.1"
_CLOSING_SECONDS = 0.7
_KEEP_ALIVES_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class HttpSettings:
    guards: Guards
    token: str | None
    # A second path for the /mcp endpoint.
    extra_path: str | None
    max_body_bytes: int
    max_streams: int
    # Called once a request has been read, before it is recorded and served.
    on_request: ServeExchange | None = None


class _OwnPort(NamedTuple):
    """A port that one run has to itself, and which of that run's origins it is."""

    run: Run
    origin: int
    sockets: asyncio.Server


class HttpServer:
    def __init__(self, runs: Runs, settings: HttpSettings, pages: Pages, tamper: Tamper) -> None:
        self._runs = runs
        self._settings = settings
        self._pages = pages
        self._tamper = tamper
        self._endpoints = dict(_ENDPOINTS)
        if settings.extra_path:
            self._endpoints[settings.extra_path.rstrip("/")] = _ENDPOINTS["/mcp"]
        # The open exchanges, each with its socket's wire. A fault case may wrap `exchange.wire`.
        self._exchanges: dict[Exchange, HttpWire] = {}
        self._own_ports: dict[int, _OwnPort] = {}
        capacity = Capacity(settings.max_streams, settings.max_body_bytes)
        self._listener = HttpListener(self._route, capacity)

    async def listen(self, host: str, port: int) -> int:
        return await self._listener.listen(host, port)

    @asynccontextmanager
    async def extra_port(self, address: str) -> AsyncIterator[int]:
        with closing(sockets := await self._listener.open_extra_port(address)):
            yield sockets.sockets[0].getsockname()[1]

    async def open_origins(self, run: Run) -> None:
        for origin in range(run.oauth.origins if run.oauth else 0):
            sockets = await self._listener.open_extra_port(_LOOPBACK)
            port = sockets.sockets[0].getsockname()[1]
            self._own_ports[port] = _OwnPort(run, origin, sockets)
            run.origins.append(f"http://{_LOOPBACK}:{port}")
            run.cleanups.append(partial(self._close_own_port, port))

    def _close_own_port(self, port: int) -> None:
        self._own_ports.pop(port).sockets.close()

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        """Find the run and the transport that the path names."""
        path, run_id = request.path.removesuffix("/"), DEFAULT_RUN
        if self._own_ports and (owner := self._own_ports.get(_local_port(request))):
            return await self._route_at_own_port(request, owner.run, owner.origin)
        if path not in self._endpoints and (match := _RUN_PATH.fullmatch(path)):
            run_id, path = match[1], match[2]
        try:
            if path not in self._endpoints:
                if protected := await self._run_to_sign_in_to(request.path):
                    return await self._serve(protected, request, STREAMABLE, oauth.serve)
                if (page := await self._pages(request)) is not None:
                    return page
            requested_run = await self._runs.get(run_id)
            run = requested_run or await self._runs.default()
        except ProtocolError as error:
            return refusal_response(error)
        except StoreUnavailable as error:
            return refusal_response(unavailable(error))
        transport, serve = self._endpoints.get(path, ("", _not_found))
        # The default run sends the 404, so that it has the usual checks and CORS.
        if requested_run is None:
            transport, serve = "", _no_run
        elif transport == HTTP_SSE and not run.legacy:
            transport, serve = "", _not_found
        elif run.oauth and transport:
            serve = _at_own_port if run.origins else partial(_with_token, serve)
        return await self._serve(run, request, transport, serve)

    async def _run_to_sign_in_to(self, path: str) -> Run | None:
        """The protected run that a path of a sign-in belongs to."""
        if not _SIGN_IN_PATH.search(path):
            return None
        run = await self._runs.get(
            match[1] if (match := _RUN_IN_PATH.search(path)) else DEFAULT_RUN
        )
        return run if run and run.oauth and not run.origins else None

    async def _route_at_own_port(
        self, request: web.BaseRequest, run: Run, origin: int
    ) -> web.StreamResponse:
        assert run.oauth
        await self._runs.get(run.id)  # so that it does not expire
        path = request.path.removesuffix("/")
        endpoints = {own: _ENDPOINTS[own] for own in ("/sse", "/messages") if run.legacy}
        endpoints[run.oauth.path.partition("?")[0].removesuffix("/")] = _ENDPOINTS["/mcp"]
        if origin or path not in endpoints:
            return await self._serve(run, request, STREAMABLE, partial(oauth.serve, origin=origin))
        transport, serve = endpoints[path]
        return await self._serve(run, request, transport, partial(_with_token, serve))

    async def _serve(
        self, run: Run, request: web.BaseRequest, transport: str, serve: ServeExchange
    ) -> web.StreamResponse:
        """Make the exchange, let the transport serve it, and wait until the response has left."""
        head = head_of(request)
        cors_headers = self._settings.guards.cors_headers(head)
        wire = HttpWire(run.recorder, run.recorder.next_wire(), request, cors_headers)
        exchange = Exchange(run, request, head, wire, transport)
        exchange.wire = self._tamper(run, wire, exchange)  # unchanged, unless a fault is to be sent
        self._exchanges[exchange] = wire
        try:
            try:
                await self._read(exchange)
                if head.is_preflight:
                    exchange.wire.send(Head(204), END)
                else:
                    await serve(exchange)
            except Exception as error:  # raised before the era was known
                exchange.refuse(Sender(run, exchange.revision_in_header(), wire.id), error)
            await exchange.wire.drained()
        finally:
            del self._exchanges[exchange]
            if wire.open:
                wire.closed("disconnect", "client")
        return Written(wire.keep_alive)

    async def _read(self, exchange: Exchange) -> None:
        """Check the origin and the token before reading the body. Record the request either way."""
        request, head, settings = exchange.request, exchange.head, self._settings
        try:
            settings.guards.check(head)
            if not head.is_preflight:  # a browser sends a CORS preflight without the token
                if settings.token is not None:
                    check_token(request, settings.token)
                exchange.body = await read_body(request, settings.max_body_bytes)
                if settings.on_request:
                    await settings.on_request(exchange)
        except ProtocolError as error:
            # With these statuses a body was sent, but it was malformed, too slow or too large.
            exchange.message_was_posted = error.status in (400, 408, 413)
            raise
        finally:
            run = exchange.run
            fields = recorded_fields(request, head)
            run.recorder.record("request", exchange.wire_id, fields, exchange.body)
            if run.environment.sinks:
                run.live_check.check_soon(exchange.wire_id)

    async def send_keep_alives(self) -> None:
        """Send a comment on each stream that has had nothing written to it since the last call."""
        for count, (exchange, wire) in enumerate(list(self._exchanges.items()), 1):
            was_idle, wire.idle = wire.idle, True
            if was_idle and exchange.stream_has_begun and not exchange.congested:
                exchange.wire.send(KEEP_ALIVE)
            if count % _KEEP_ALIVES_AT_ONCE == 0:
                await asyncio.sleep(0)  # or an update would wait for thousands of writes

    async def close(self) -> None:
        """End each stream gracefully, then drop the connections that have not closed in time."""
        self._listener.stop_accepting()
        for own in self._own_ports.values():
            own.sockets.close()
        for run in self._runs.local:
            run.end_local_streams("result")
        deadline = asyncio.get_running_loop().time() + _CLOSING_SECONDS
        while self._exchanges and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.005)
        for exchange in list(self._exchanges):
            exchange.wire.send(Drop())
        await self._listener.close()


async def _with_token(serve: ServeExchange, exchange: Exchange) -> None:
    if await oauth.admit(exchange):
        await serve(exchange)


async def _at_own_port(exchange: Exchange) -> None:
    raise refusal(f"this run is served at {exchange.run.url_at(exchange.run.origins[0])}", 404)


def _local_port(request: web.BaseRequest) -> int:
    return int(request.get_extra_info("sockname", ("", 0))[1])


async def _no_run(exchange: Exchange) -> None:
    raise no_such_run(exchange.request.path.split("/")[2])


async def _not_found(exchange: Exchange) -> None:
    path = exchange.request.path.encode(errors="replace").decode()
    raise refusal(f"nothing is served at {show(path)}: the MCP endpoint is /mcp", 404)
