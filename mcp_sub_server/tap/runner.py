"""Puts a tap together: the relay, its trace, its log and its viewer."""

import asyncio
import itertools
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from yarl import URL

from mcp_sub_server.client.options import ClientOptions
from mcp_sub_server.client.transports.http import HttpEndpoint
from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.server.store.memory import TraceBuffer
from mcp_sub_server.tap import stdio
from mcp_sub_server.tap.http import MAX_REQUEST_BYTES, HttpTap
from mcp_sub_server.tap.injection import FaultOptions, TapInjector
from mcp_sub_server.tap.sign_in import SignInRelay
from mcp_sub_server.tap.upstream import Upstream
from mcp_sub_server.trace.files import trace_file
from mcp_sub_server.trace.log import Log, Spool, os_cause, printable
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.records import Record, Sink
from mcp_sub_server.web.site import Site
from mcp_sub_server.web.viewer.feed import Feed
from mcp_sub_server.web.viewer.single_trace import viewer_site
from mcp_sub_server.wire.connection import Capacity, HalfClosingConnection
from mcp_sub_server.wire.listener import Guards, HttpListener, RequestHandler

DEFAULT_PORT = 8090
_HOST = "127.0.0.1"
_MAX_STREAMS = 1000
_FLUSH_SECONDS = 0.3


class SetupError(Exception):
    """The port or the trace file cannot be opened."""


@dataclass(frozen=True, slots=True)
class TapSettings:
    port: int | None = None
    trace: Path | None = None
    wire: bool = False
    allow_origins: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    fault: FaultOptions | None = None


async def tap_url(url: URL, settings: TapSettings, stop: asyncio.Event) -> None:
    async with _Parts(settings, url.host_port_subcomponent or "", log_fd=1) as parts:
        tap = parts.http_tap(url)
        port = DEFAULT_PORT if settings.port is None else settings.port
        origin = await parts.listen(tap.handle, port)
        parts.open_trace()
        own_url = origin + ("/sse" if url.path.rstrip("/").endswith("/sse") else "/mcp")
        tap.viewer = parts.viewer(tap.upstream.shown, own_url)
        parts.log.print(f"tap listening on {own_url}")
        parts.log.print(f"forwarding to {tap.upstream.shown}\nviewer at {origin}/")
        await stop.wait()


async def tap_command(command: Sequence[str], settings: TapSettings, stop: asyncio.Event) -> int:
    """Returns the server's exit code. A host is waiting, so the server runs whatever else fails."""
    program = printable(PurePath(command[0]).name)  # the arguments may hold credentials
    async with _Parts(settings, program, log_fd=2) as parts:
        try:
            parts.open_trace()
        except SetupError as error:
            parts.log.print(f"[error] the tap goes on without a trace file: {error}")
        if settings.port is not None:
            viewer = parts.viewer(program)
            try:
                origin = await parts.listen(viewer.serve_alone, settings.port)
                parts.log.print(f"viewer at {origin}/")
            except SetupError as error:
                parts.log.print(f"[error] the tap goes on without a viewer: {error}")
        code = await stdio.relay(command, parts.recorder, parts.injection, stop)
        await parts.let_the_page_catch_up()
        return code


class _Parts(AsyncExitStack):
    """The parts that the HTTP tap and the stdio tap share. Leaving the block closes them."""

    def __init__(self, settings: TapSettings, upstream: str, log_fd: int) -> None:
        super().__init__()
        # Each start is a run of its own in the trace file.
        trace_id = f"tap-{secrets.token_hex(4)}"
        self._settings = settings
        spool = Spool(log_fd)
        self.callback(spool.close, _FLUSH_SECONDS)
        self.log = Log(spool, "info", wire=settings.wire)
        # Closed after the listener, so that the file has the ends of the last streams.
        self._files = self.enter_context(ExitStack())
        # Over stdio the log shares the server's stderr, which stays as it is unless asked.
        self._logs_findings = log_fd != 2 or settings.wire
        self._sinks: list[Sink] = [self._to_log]
        self._buffer = TraceBuffer(trace_id)
        self._upstream = upstream
        self._wires = itertools.count(1)
        self.recorder = Recorder(self._buffer, [self._to_sinks], self._next_wire)
        self._feed = Feed()
        self._check = LiveCheck(self._buffer, self.recorder, ["client", "server"])
        self.push_async_callback(self._check.stop)
        self.injection = TapInjector(settings.fault, self.recorder) if settings.fault else None
        self.guards = Guards(
            exposed=False, origins=settings.allow_origins, hosts=settings.allow_hosts
        )

    def _next_wire(self) -> int:
        """A tap that no client uses adds nothing to its trace file."""
        if (wire := next(self._wires)) == 1:
            self.recorder.event("tap/start", upstream=self._upstream)
        return wire

    async def let_the_page_catch_up(self) -> None:
        for last in (await self._buffer.records(0))[-1:]:
            await self._feed.wait_until_shown(last.n)

    def _to_log(self, trace_id: str, record: Record) -> None:
        if self._logs_findings or record.kind != "finding":
            self.log(trace_id, record)

    def _to_sinks(self, trace_id: str, record: Record) -> None:
        if record.kind != "finding":
            self._check.check_soon(record.wire)
        for sink in self._sinks:
            try:
                sink(trace_id, record)
            except Exception as error:  # our own bug, which must not break the conversation
                self.log.print(f"[error] record {record.n} is left out: {type(error).__name__}")
                with suppress(Exception):
                    sink(trace_id, Record(record.n, record.time, "gap", 0, {"dropped": 1}))

    def open_trace(self) -> None:
        if (path := self._settings.trace) is None:
            return
        try:
            file = trace_file(path, self.log.trace_failed)
            self._sinks.append(self._files.enter_context(file))
        except OSError as error:
            raise SetupError(printable(f"cannot open {path}: {error.strerror}")) from None

    def http_tap(self, url: URL) -> HttpTap:
        upstream = Upstream(url)
        self.push_async_callback(upstream.close)
        endpoint = HttpEndpoint(upstream.url, ClientOptions())
        self.push_async_callback(endpoint.close)
        sign_in = SignInRelay(str(upstream.url), endpoint.fetch)
        return HttpTap(upstream, self.recorder, self.guards, self.injection, sign_in)

    def viewer(self, upstream: str, url: str | None = None) -> Site:
        title = f"tap of {upstream}"
        return viewer_site(self._feed, self._check, self._buffer, self.guards, title=title, url=url)

    async def listen(self, handle: RequestHandler, port: int) -> str:
        """Returns the origin."""
        capacity = Capacity(_MAX_STREAMS, MAX_REQUEST_BYTES)
        listener = HttpListener(handle, capacity, HalfClosingConnection)
        try:
            port = await listener.listen(_HOST, port)
        except OSError as error:
            raise SetupError(f"cannot listen on port {port}: {os_cause(error)}") from None
        self.push_async_callback(listener.close)
        return f"http://{_HOST}:{port}"
