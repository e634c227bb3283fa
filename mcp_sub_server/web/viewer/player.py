"""Playing the reference client against one of this server's own runs."""

import asyncio
import json
import logging
from contextlib import aclosing, suppress
from typing import NamedTuple

from yarl import URL

from mcp_sub_server.client import Client, ClientError, follow
from mcp_sub_server.faults.case import CALL, HTTP_SSE, STREAMABLE, SUBSCRIBE
from mcp_sub_server.faults.output import OutputRecorder
from mcp_sub_server.faults.workloads.base import Workload
from mcp_sub_server.followers.reference_caller import accept_defaults, call_until_reviewed
from mcp_sub_server.grading.endings import GAVE_UP
from mcp_sub_server.grading.terms import Habits
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import DEFAULT_RUN, SHARED
from mcp_sub_server.web.site import Request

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
        transports = [
            each for each in transports if case.applies(revision, each, run.settings.workload)
        ]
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
        is_caller = run.settings.workload != SUBSCRIBE
        client = Client(
            url,
            revision=revision.name,
            headers=headers,
            timeout=PATIENCE_SECONDS,
            on_elicitation=accept_defaults if is_caller else None,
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
        recorder = self.run.recorder
        try:
            async with client:
                code = await _do_workload(self.run, client, workload)
        except ClientError as error:
            self._error, code = str(error), GAVE_UP
            recorder.record("output", 0, {"stream": "stderr"}, str(error).encode(errors="replace"))
        recorder.event("trial/watched", **Habits().to_fields())
        recorder.record("exit", 0, {"code": code, "ended": None})


class _Line(NamedTuple):
    stream: str
    data: bytes


async def _do_workload(run: Run, client: Client, workload: Workload) -> int:
    """Returns the exit code. The client has connected, so the run has drawn its tokens."""
    output = OutputRecorder(
        run.recorder,
        workload.name,
        workload.texts(await run.state.state(SHARED)),
        lambda version: run.tasks.spawn(workload.after_printing(run, version)),
    )

    def show(**line: object) -> None:
        output.take(_Line("stdout", json.dumps(line).encode()))

    if workload.name == CALL:
        result = await client.call_tool(run.settings.tool_name, {}, on_progress=lambda _: None)
        show(content=result["content"])
        return 0
    if workload.name != SUBSCRIBE:
        return await call_until_reviewed(client, show, run.settings.tool_name)
    # A case is judged on whether the client copes or gives up, so it may not skip a bad frame.
    async with aclosing(follow(client, patience=PATIENCE_SECONDS, strict=True)) as readings:
        async for reading in readings:
            if reading.text is not None:
                show(uri=reading.uri, text=reading.text)
                if "status: reviewed" in reading.text:
                    break
    return 0
