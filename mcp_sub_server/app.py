"""The one place where the parts are put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mcp_sub_server import workloads
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import is_loopback
from mcp_sub_server.protocol.schema import BUILT_IN, Schemas
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.server.oauth.settings import OAuthSettings
from mcp_sub_server.server.run import Environment, Quota, Run, Runs
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.board import Board
from mcp_sub_server.server.scenarios.review import Review
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import SHARED, Store, StoreLimits, StoreUnavailable
from mcp_sub_server.server.store.memory import MemoryStore
from mcp_sub_server.server.transports.http import HttpServer, HttpSettings, ServeExchange
from mcp_sub_server.server.transports.stdio import StdioServer
from mcp_sub_server.trace.files import trace_file
from mcp_sub_server.trace.log import Log, Spool
from mcp_sub_server.trace.records import Sink
from mcp_sub_server.web import control
from mcp_sub_server.web.site import Site
from mcp_sub_server.web.viewer.routes import Viewer
from mcp_sub_server.wire.listener import Guards
from mcp_sub_server.wire.steps import Arrival, Wire

if TYPE_CHECKING:
    from mcp_sub_server.faults.injector import Injector
    from mcp_sub_server.runner.runner import Runner
    from mcp_sub_server.server.scenarios.files import Files

_FLUSH_SECONDS = 0.3


@dataclass(frozen=True, slots=True)
class ServerSettings:
    """What holds for the whole process. `serve --help` explains each."""

    run: RunSettings = field(default_factory=RunSettings)
    host: str = "127.0.0.1"
    port: int = 8089
    path: str | None = None
    stdio: bool = False
    root: Path | None = None
    log_level: str = "debug"
    wire: bool = False
    trace: Path | None = None
    schemas: Path | None = None
    allow_origins: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    token: str | None = field(default=None, repr=False)
    redis: str | None = field(default=None, repr=False)
    keep_alive_seconds: float = 15
    max_body_bytes: int = 2**20
    max_streams: int = 20_000
    limits: StoreLimits = field(default_factory=StoreLimits)


class Server:
    """Serves from `async with` to the end of the block."""

    def __init__(self, settings: ServerSettings, saved_trace: Json | None = None) -> None:
        self.settings = settings
        self._viewer = Viewer(settings.token, open_runner, saved_trace)
        self.port = settings.port
        self._exposed = not is_loopback(settings.host)
        self._stack = AsyncExitStack()
        self._injectors: dict[Run, Injector] = {}
        self._files: Files | None = None
        if settings.root:
            from mcp_sub_server.server.scenarios import files  # late, to spare start-up

            self._files = files.Files(settings.root, settings.trace)
        self._http: HttpServer | None = None

    @property
    def origin(self) -> str:
        everywhere = {"0.0.0.0": "127.0.0.1", "::": "::1"}
        host = everywhere.get(self.settings.host, self.settings.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def url_of(self, run: Run, endpoint: str = "mcp") -> str:
        return run.url_at(self.origin, endpoint)

    @asynccontextmanager
    async def at_new_origin(self, url: str) -> AsyncIterator[str]:
        """One of our URLs, with a port of its own that is open during the block."""
        assert self._http
        async with self._http.extra_port(self.settings.host) as port:
            yield url.replace(f":{self.port}/", f":{port}/", 1)

    async def api_token(self) -> str | None:
        """Anyone who can reach an exposed server could otherwise read every trace."""
        if self.settings.token is None and self._exposed:
            return await self.runs.environment.store.secret("api-token")
        return self.settings.token

    async def health_problem(self) -> str | None:
        try:
            await self.runs.environment.store.check()
        except StoreUnavailable as error:
            return str(error)
        return "the folder of --root is gone" if self._files and not self._files.has_root else None

    async def serve_stdio(self, run: Run, wire: Wire, chunks: AsyncIterator[bytes]) -> None:
        await StdioServer(run, wire, self._tamper, self.settings.max_body_bytes).serve(chunks)

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _start(self) -> None:
        settings = self.settings
        sinks = self._open_log()
        closed_last = self._stack.enter_context(ExitStack())
        store = self._make_store()
        await store.start()
        self._stack.push_async_callback(store.close)
        environment = Environment(
            store,
            settings.limits,
            Schemas(settings.schemas) if settings.schemas else BUILT_IN,
            sinks,
            self._make_scenario,
            Quota("open streams", settings.max_streams),
            extra_paths=[settings.path] if settings.path else [],
        )
        self.runs = Runs(environment, settings.run)
        self._stack.push_async_callback(self.runs.stop_work)
        self._make_scenario(settings.run)
        await self.runs.start_default()
        if self._files:
            await self._watch(self._files)
        if not settings.stdio:
            await self._listen()
        # Only now: a server that finds its port busy must leave the file as it is.
        if settings.trace:
            file = trace_file(settings.trace, self.log.trace_failed)
            sinks.append(closed_last.enter_context(file))
        self._stack.callback(asyncio.create_task(self._sweep()).cancel)

    def _open_log(self) -> list[Sink]:
        settings = self.settings
        spool = Spool(2 if settings.stdio else 1)
        self._stack.callback(spool.close, _FLUSH_SECONDS)
        self.log = Log(spool, settings.log_level, wire=settings.wire)
        return [self.log] if settings.log_level != "silent" or settings.wire else []

    def _make_store(self) -> Store:
        if self.settings.redis is None:
            return MemoryStore(self.settings.limits)
        from mcp_sub_server.server.store.redis import RedisStore  # needs an optional package

        return RedisStore(
            self.settings.redis, self.settings.limits, partial(self.log.note, "store")
        )

    def _make_scenario(self, settings: RunSettings) -> Scenario:
        if settings.workload not in (None, *workloads.NAMES):
            raise refusal(
                f"bad setting at $.workload: expected one of {', '.join(workloads.NAMES)}"
            )
        if oauth := OAuthSettings.of(settings.oauth):
            self._check_oauth(oauth)
        if settings.case is not None:
            from mcp_sub_server.workloads.catalogue import workload_for  # late, to spare start-up

            return workload_for(settings)
        if settings.scenario == "files":
            if self._files is None:
                raise refusal("the files scenario needs a server that was started with --root")
            return self._files
        if settings.scenario == "conformance":
            from mcp_sub_server.server.scenarios.conformance import Conformance  # rarely wanted

            return Conformance()
        return Board() if settings.scenario == "board" else Review(settings)

    def _check_oauth(self, oauth: OAuthSettings) -> None:
        if self.settings.stdio:
            raise refusal("OAuth is for HTTP, and cannot go with --stdio")
        if self.settings.token is not None:
            raise refusal("OAuth cannot go with --token: each needs the Authorization header")
        if (self.settings.path or "").rstrip("/") in ("/register", "/authorize", "/token"):
            raise refusal(f"OAuth needs {self.settings.path} itself: choose another --path")
        if oauth.origins and self.settings.redis:
            raise refusal("replicas cannot share a run's own ports: leave out the setting origins")

    def _tamper(self, run: Run, wire: Wire, arrival: Arrival) -> Wire:
        # A pipe or an HTTP+SSE stream may be open long before anything is injected into it.
        is_untouched = run.settings.case is None and run not in self._injectors
        if is_untouched and arrival.transport == STREAMABLE:
            return wire
        return self.injector_of(run).wrap(wire, arrival)

    def injector_of(self, run: Run) -> "Injector":
        from mcp_sub_server.faults.injector import Injector, Plan  # most servers never need it

        if (injector := self._injectors.get(run)) is None:
            injector = Injector(run.recorder, run)
            if isinstance(run.scenario, Plan):
                injector.add(run.scenario)
            if not run.closed:
                self._injectors[run] = injector
                run.cleanups.append(lambda: self._injectors.pop(run))
        return injector

    async def _listen(self) -> None:
        settings = self.settings
        hosts = (*settings.allow_hosts, settings.host)
        guards = Guards(exposed=self._exposed, origins=settings.allow_origins, hosts=hosts)
        site = Site([*control.ROUTES, *self._viewer.routes], guards, self, settings.max_body_bytes)
        limits = settings.max_body_bytes, settings.max_streams
        http = HttpSettings(guards, settings.token, settings.path, *limits, self._on_request())
        self._http = HttpServer(self.runs, http, site, self._tamper)
        self.port = await self._http.listen(settings.host, settings.port)
        self._stack.push_async_callback(self._http.close)
        self.runs.environment.open_origins = self._http.open_origins
        await self._http.open_origins(await self.runs.default())

    def _on_request(self) -> ServeExchange | None:
        """With --case, each new client meets the fault. A replica cannot tell who has left."""
        if self.settings.run.case is None or self.settings.redis:
            return None
        from mcp_sub_server.workloads.unwatched import NewClients  # late, to spare start-up

        return NewClients().start_over_for

    async def _sweep(self) -> None:
        limits = self.settings.limits
        idle = min(limits.session_idle_seconds, limits.run_idle_seconds)
        while True:
            # A stream gets a comment at the second sweep after its last write.
            await asyncio.sleep(min(self.settings.keep_alive_seconds / 2, idle / 3))
            if self._http:
                await self._http.send_keep_alives()
            await self.runs.expire()

    async def _watch(self, files: "Files") -> None:
        stop = asyncio.Event()

        async def announce() -> None:
            try:
                async for edit in files.watch(stop, partial(self.log.note, "error")):
                    for run in self.runs.local:
                        if run.scenario is files:
                            with suppress(StoreUnavailable):
                                await run.state.edit(SHARED, edit)
            except OSError as error:
                self.log.print(
                    f"[error] the folder is no longer watched: {error.strerror or error}"
                )

        task = asyncio.create_task(announce())
        # The watcher's thread must be asked to stop, since it cannot be cancelled.
        self._stack.push_async_callback(asyncio.wait, [task], timeout=_FLUSH_SECONDS)
        self._stack.callback(stop.set)
        await asyncio.sleep(0)  # it is watching once it has begun


@asynccontextmanager
async def open_runner(deadline: float = 5, jobs: int = 1) -> AsyncIterator["Runner"]:
    """A runner with a silent server of its own."""
    from mcp_sub_server.runner.runner import Runner

    settings = ServerSettings(port=0, log_level="silent")
    async with Server(settings) as server, Runner(server, deadline, jobs) as runner:
        yield runner
