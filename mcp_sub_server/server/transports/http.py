"""The HTTP server: which run and which transport a request is for, and who may make it."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, ProtocolError, refusal
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server.dispatch import unavailable
from mcp_sub_server.server.run import Run, Tamper
from mcp_sub_server.server.runs import Runs
from mcp_sub_server.server.transports import http_sse, streamable
from mcp_sub_server.server.transports.exchange import COME_BACK_SOON, Exchange
from mcp_sub_server.store.base import StoreUnavailable
from mcp_sub_server.wire import guards
from mcp_sub_server.wire.body import read_body
from mcp_sub_server.wire.capacity import Capacity
from mcp_sub_server.wire.connection import Connection
from mcp_sub_server.wire.http_wire import HttpWire, Written
from mcp_sub_server.wire.request_head import head_of
from mcp_sub_server.wire.steps import END, KEEP_ALIVE, Drop, Head

Serve = Callable[[Exchange], Awaitable[None]]
# Serves a request that is not MCP. None if the path is not one of its own.
Pages = Callable[[web.BaseRequest], Awaitable[web.StreamResponse | None]]

_ENDPOINTS: dict[str, tuple[str, Serve]] = {
    "/mcp": ("streamable-http", streamable.serve),
    "/sse": ("http+sse", http_sse.serve_stream),
    "/messages": ("http+sse", http_sse.serve_post),
}
_IN_A_RUN = re.compile(r"/r/([\w-]{1,64})(/\w+)", re.ASCII)
_CLOSING_SECONDS = 0.7


@dataclass(frozen=True, slots=True)
class HttpSettings:
    guards: guards.Guards
    token: str | None
    # Served like /mcp.
    extra_path: str | None
    max_body_bytes: int
    max_streams: int


class HttpServer:
    def __init__(self, runs: Runs, settings: HttpSettings, pages: Pages, tamper: Tamper) -> None:
        self._runs = runs
        self._settings = settings
        self._pages = pages
        self._tamper = tamper
        self._endpoints = dict(_ENDPOINTS)
        if settings.extra_path:
            self._endpoints[settings.extra_path.rstrip("/")] = _ENDPOINTS["/mcp"]
        self._exchanges: set[Exchange] = set()
        self._capacity = Capacity(settings.max_streams, settings.max_body_bytes)
        self._server = web.Server(self._handle, handler_cancellation=True)

    async def listen(self, host: str, port: int) -> int:
        """Returns the port, which matters if it was 0."""
        loop = asyncio.get_running_loop()

        def connect() -> Connection:
            return Connection(self._server, self._capacity)

        self._listener = await loop.create_server(connect, host, port, backlog=4096)
        ports = [sock.getsockname()[1] for sock in self._listener.sockets]
        if len(set(ports)) > 1:  # a name with several addresses got a different port on each
            self._listener.close()
            self._listener = await loop.create_server(connect, host, ports[0], backlog=4096)
        return int(ports[0])

    def send_keep_alives(self) -> None:
        for exchange in list(self._exchanges):
            if exchange.streaming and not exchange.congested:
                exchange.wire.send(KEEP_ALIVE)

    async def close(self) -> None:
        """End each stream properly, and break only what will not take even that."""
        self._listener.close()
        for run in self._runs.local:
            run.end_local_streams("result")
        deadline = asyncio.get_running_loop().time() + _CLOSING_SECONDS
        while self._exchanges and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.005)
        for exchange in list(self._exchanges):
            exchange.wire.send(Drop())
        for connection in self._server.connections:
            assert isinstance(connection, Connection)
            connection.drop()
        await asyncio.sleep(0)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._route(request)
        finally:
            assert isinstance(request.protocol, Connection)
            request.protocol.answered()

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        path, run_id = request.path.removesuffix("/"), None
        if path not in self._endpoints and (match := _IN_A_RUN.fullmatch(path)):
            run_id, path = match[1], match[2]
        try:
            if path not in self._endpoints and (page := await self._pages(request)) is not None:
                return page
            named = await self._runs.get(run_id) if run_id else None
            run = named or await self._runs.default()
        except ProtocolError as error:
            return refusal_response(error)
        except StoreUnavailable as error:
            return refusal_response(unavailable(error))
        transport, serve = self._endpoints.get(path, ("", _not_found))
        if run_id and not named:  # refused like any unknown path: behind the guards, with CORS
            transport, serve = "", _no_run
        elif transport == "http+sse" and not run.legacy:
            transport, serve = "", _not_found
        return await self._exchange(run, request, transport, serve)

    async def _exchange(
        self, run: Run, request: web.BaseRequest, transport: str, serve: Serve
    ) -> web.StreamResponse:
        head = head_of(request)
        wire = HttpWire(
            run.recorder,
            run.environment.store.next_wire(),
            request,
            self._settings.guards.cors_headers(head),
        )
        exchange = Exchange(run, request, head, wire, transport)
        exchange.wire = self._tamper(run, wire, exchange)
        self._exchanges.add(exchange)
        try:
            try:
                await self._admit(exchange)
                if head.is_preflight:
                    exchange.wire.send(Head(204), END)
                else:
                    await serve(exchange)
            except ProtocolError as error:
                exchange.refuse(error)
            except StoreUnavailable as error:
                exchange.refuse(unavailable(error))
            except Exception as error:  # our own bug, which must not cost the client its answer
                run.recorder.event("error", wire.id, message=f"internal error: {error!r}")
                exchange.refuse(ProtocolError(INTERNAL_ERROR, "internal error", status=500))
            await exchange.wire.drained()
        finally:
            self._exchanges.remove(exchange)
            wire.closed("disconnect", "client")
            exchange.finish()
        return Written(wire.keep_alive)

    async def _admit(self, exchange: Exchange) -> None:
        """Check who is asking, and only then read the body. The request is recorded either way."""
        request, head, settings = exchange.request, exchange.head, self._settings
        try:
            settings.guards.check(head)
            if not head.is_preflight:  # which a browser sends without the token
                guards.check_token(request, settings.token)
                exchange.body = await read_body(request, settings.max_body_bytes)
        except ProtocolError as error:
            if error.status in (400, 408, 413):
                exchange.call.message = None  # there was a message, but its id cannot be read
            raise
        finally:
            exchange.run.recorder.record("request", exchange.wire_id, head.fields, exchange.body)


async def _no_run(exchange: Exchange) -> None:
    run_id = exchange.request.path.split("/")[2]
    raise refusal(f"there is no run {show(run_id)}: it may have expired", 404)


async def _not_found(exchange: Exchange) -> None:
    path = exchange.request.path.encode(errors="replace").decode()
    raise refusal(f"nothing is served at {show(path)}: the MCP endpoint is /mcp", 404)


def refusal_response(error: ProtocolError) -> web.Response:
    """A refusal that belongs to no run, and so to no trace."""
    body = orjson.dumps(jsonrpc.error(None, error, NEWEST))
    headers = {401: (("WWW-Authenticate", "Bearer"),), 503: COME_BACK_SOON}.get(error.status)
    return web.Response(
        status=error.status, body=body, content_type="application/json", headers=headers
    )
