"""Playing the reference client against one of this server's own runs."""

import asyncio
import json
import logging
from contextlib import aclosing, suppress

from yarl import URL

from mcp_sub_server.client import Client, ClientError, follow
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.grading.evidence import Habits
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE
from mcp_sub_server.runner.output import OutputRecorder
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import DEFAULT_RUN
from mcp_sub_server.web.site import Request
from mcp_sub_server.workloads.base import Workload

PLAY_SECONDS = 300
PATIENCE_SECONDS = 10

# The trace shows its retries, so they need not reach the server's terminal too.
logging.getLogger(Client.__module__.rpartition(".")[0]).addHandler(logging.NullHandler())


def own_url(request: Request, run: Run, revision: Revision) -> str:
    """By the socket that the request came in on. Its Host header could name any machine."""
    address = request.http.get_extra_info("sockname")
    if address is None:
        raise refusal("the connection was closed")
    prefix = "" if run.id == DEFAULT_RUN else f"/r/{run.id}"
    path = f"{prefix}/{_endpoint(run, revision)}"
    return str(URL.build(scheme="http", host=address[0], port=address[1], path=path))


def _endpoint(run: Run, revision: Revision) -> str:
    """That of the revision's own transport, unless the run's case fires only on the other."""
    transports = [STREAMABLE, HTTP_SSE] if revision.streamable_http else [HTTP_SSE, STREAMABLE]
    if isinstance(run.scenario, Workload):
        case = run.scenario.case
        transports = [each for each in transports if run.scenario.applies(case, revision, each)]
        if not transports:
            raise refusal(f"the case {case.id} does not apply to {revision} over HTTP", 409)
    return "mcp" if transports[0] == STREAMABLE else "sse"


class Player:
    """Does what the workload of the run's case asks. With no case, it follows every resource."""

    def __init__(self, run: Run, url: str, revision: Revision, token: str | None) -> None:
        self.run = run
        self._revision = revision
        self._error: str | None = None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        options = run.scenario.client_options if isinstance(run.scenario, Workload) else {}
        client = Client(
            url,
            revision=revision.name,
            headers=headers,
            timeout=PATIENCE_SECONDS,
            **options,
        )
        self._task = run.tasks.spawn(self._play(client))

    @property
    def playing(self) -> bool:
        return not (self._task.done() or self.run.closed)

    def to_json(self) -> Json:
        return {"revision": self._revision.name, "playing": self.playing, "error": self._error}

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task], timeout=PATIENCE_SECONDS)

    async def _play(self, client: Client) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PLAY_SECONDS):
                if isinstance(self.run.scenario, Workload):
                    await self._play_case(client, self.run.scenario)
                else:
                    await self._follow(client)

    async def _follow(self, client: Client) -> None:
        """It keeps running, so that there is a stream to publish to and to end."""
        try:
            async with client, aclosing(follow(client, patience=PATIENCE_SECONDS)) as readings:
                async for _ in readings:
                    pass
        except ClientError as error:
            self._error = str(error)

    async def _play_case(self, client: Client, workload: Workload) -> None:
        """Records its output and its exit as `fuzz` would, since the verdict rests on them."""
        recorder, output = self.run.recorder, OutputRecorder(self.run, workload)

        def show(**line: object) -> None:
            output.take(Line("stdout", json.dumps(line).encode()))

        try:
            async with client:
                code = await workload.play(client, show)
        except ClientError as error:
            self._error, code = str(error), GAVE_UP
            recorder.record("output", 0, {"stream": "stderr"}, str(error).encode(errors="replace"))
        recorder.event("trial/watched", **vars(Habits()))
        recorder.record("exit", 0, {"code": code, "ended": None})
