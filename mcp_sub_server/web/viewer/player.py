"""Playing the reference client against one of this server's own runs.

With no case, it follows every resource. With one, the runner does what `fuzz --revision` would do
with our client: a control run on a server of its own, and then the case, in the run on the page.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from yarl import URL

from mcp_sub_server.client import Client, ClientError, OAuth, follow, without_browser
from mcp_sub_server.drivers.driver import Driver, Target
from mcp_sub_server.drivers.function import FunctionDriver
from mcp_sub_server.drivers.process import Exit
from mcp_sub_server.drivers.supervisor import OnLine, Watch
from mcp_sub_server.grading.evidence import Habits
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import ALL
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE
from mcp_sub_server.runner.runner import Runner, Subject
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.web.site import SiteRequest
from mcp_sub_server.workloads.base import Workload
from mcp_sub_server.workloads.common.program import SECONDS, Show

PLAY_SECONDS = 300
PATIENCE_SECONDS = 10

OpenRunner = Callable[[], AbstractAsyncContextManager[Runner]]

# What each control run showed, by workload, transport and revision. Our client does not change.
_HABITS: dict[tuple[type[Workload], str, str], Habits] = {}

# The trace shows its retries, so they need not reach the server's terminal too.
logging.getLogger(Client.__module__.rpartition(".")[0]).addHandler(logging.NullHandler())


class Endpoint(NamedTuple):
    url: str
    transport: str
    revision: str


def playable(run: Run) -> dict[str, str]:
    """The revisions, newest first, each with its own transport unless the case needs the other."""
    found, workload = {}, run.scenario
    for revision in (each for each in reversed(ALL) if each.name in run.settings.revisions):
        transports = [STREAMABLE, HTTP_SSE] if revision.streamable_http else [HTTP_SSE, STREAMABLE]
        if isinstance(workload, Workload):
            transports = [t for t in transports if workload.applies(workload.case, revision, t)]
        if transports:
            found[revision.name] = transports[0]
    return found


def endpoint_of(request: SiteRequest) -> Endpoint:
    """By the socket that the request came in on. Its Host header could name any machine."""
    address = request.http.get_extra_info("sockname")
    if address is None:
        raise refusal("the connection was closed")
    run, transports = request.run, playable(request.run)
    revision = request.body.get("revision") or next(iter(transports), "any revision")
    if revision not in transports:
        raise refusal(f"this run cannot be played in {revision} over HTTP", 409)
    origin = URL.build(scheme="http", host=address[0], port=address[1])
    url = run.url_at(str(origin), "mcp" if transports[revision] == STREAMABLE else "sse")
    return Endpoint(url, transports[revision], revision)


def _authorization(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def _client_of(run: Run, endpoint: Endpoint, headers: dict[str, str]) -> Client:
    oauth = OAuth(authorize=without_browser) if run.oauth else None
    url, _, revision = endpoint
    return Client(url, revision=revision, headers=headers, timeout=PATIENCE_SECONDS, oauth=oauth)


async def call_tool(run: Run, endpoint: Endpoint, token: str | None, call: Json) -> Json:
    """Over the wire, so that the call shows in the trace. It is a client of its own there."""
    headers = _authorization(token) | {"User-Agent": "mcp-sub-server viewer"}
    try:
        async with _client_of(run, endpoint, headers) as client:
            return await client.call_tool(call["name"], call.get("arguments"))
    except ClientError as error:
        raise refusal(str(error), 409) from None


class Player:
    def __init__(
        self, run: Run, endpoint: Endpoint, token: str | None, open_runner: OpenRunner
    ) -> None:
        self.run = run
        self._endpoint = endpoint
        self._headers = _authorization(token)
        self._open_runner = open_runner
        self._error: str | None = None
        self._task = run.tasks.spawn(self._play())

    @property
    def playing(self) -> bool:
        return not (self._task.done() or self.run.closed)

    def to_json(self) -> Json:
        return {"revision": self._endpoint.revision, "playing": self.playing, "error": self._error}

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task], timeout=PATIENCE_SECONDS)

    async def _play(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PLAY_SECONDS):
                if isinstance(self.run.scenario, Workload):
                    await self._play_case(self.run.scenario)
                else:
                    await self._follow()

    async def _follow(self) -> None:
        """It keeps running, so that there is a stream to publish to and to end."""
        client = _client_of(self.run, self._endpoint, self._headers)
        try:
            async with client, aclosing(follow(client, patience=PATIENCE_SECONDS)) as readings:
                async for _ in readings:
                    pass
        except ClientError as error:
            self._error = str(error)

    async def _play_case(self, workload: Workload) -> None:
        async def reference_client(url: str, show: Show) -> int:
            client = Client(url, headers=self._headers, timeout=SECONDS, **workload.client_options)
            try:
                async with client:
                    return await workload.play(client, show)
            except ClientError as error:
                self._error = str(error)
                raise

        url, transport, revision = self._endpoint
        driver, kind = FunctionDriver(reference_client, (ClientError,)), type(workload)
        subject = Subject("", driver, transport, kind, revision, workload.setup.tool_name)
        async with self._open_runner() as runner:
            if (habits := _HABITS.get((kind, transport, revision))) is None:
                habits = (await runner.control(subject)).habits
            if habits.problem:
                self._error = f"the control run failed: {habits.problem}"
                return
            _HABITS[kind, transport, revision] = habits
            in_place = _RunnerInPlace(runner, self.run, url)
            await in_place.run(replace(subject, habits=habits), workload.case)


class _RunnerInPlace(Runner):
    """Uses the run that the page shows, where a runner would make a new one."""

    def __init__(self, runner: Runner, run: Run, url: str) -> None:
        super().__init__(runner.server, runner.deadline, jobs=1)
        self._shown, self._url = run, url

    @asynccontextmanager
    async def new_run(
        self, settings: RunSettings, scenario: Scenario | None = None
    ) -> AsyncIterator[Run]:
        run, served = self._shown, self._shown.scenario
        assert isinstance(served, Workload) and isinstance(scenario, Workload)
        # The two workloads share all else through the run's store, as two replicas do.
        own_setup, served.setup = served.setup, scenario.setup
        _offer(run, settings.revisions)
        try:
            yield run
        finally:
            served.setup = own_setup
            _offer(run, run.settings.revisions)

    async def run_client(
        self, run: Run, driver: Driver, target: Target, on_line: OnLine, watch: Watch
    ) -> Exit:
        return await driver.run(replace(target, address=self._url), on_line, watch)


def _offer(run: Run, names: Sequence[str]) -> None:
    run.revisions = tuple(revision for revision in ALL if revision.name in names)
    run.legacy = tuple(revision for revision in run.revisions if not revision.modern)
    run.modern = tuple(revision for revision in run.revisions if revision.modern)
