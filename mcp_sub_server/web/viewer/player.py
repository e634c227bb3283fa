"""Playing the reference client against one of this server's own runs."""

import asyncio
import logging
from contextlib import aclosing, suppress

from yarl import URL

from mcp_sub_server.client import Client, ClientError, follow
from mcp_sub_server.faults.case import HTTP_SSE, STREAMABLE
from mcp_sub_server.faults.workloads.base import Workload
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.run import Run
from mcp_sub_server.store.base import DEFAULT_RUN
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
        transports = [each for each in transports if case.applies(revision, each)]
        if not transports:
            raise refusal(f"the case {case.id} does not apply to {revision} over HTTP", 409)
    return "mcp" if transports[0] == STREAMABLE else "sse"


class Player:
    """Follows every resource, and stays on so that there is a stream to publish to and to end."""

    def __init__(self, run: Run, url: str, revision: Revision, token: str | None) -> None:
        self.run = run
        self._revision = revision
        self._error: str | None = None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = Client(url, revision=revision.name, headers=headers, timeout=PATIENCE_SECONDS)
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
        # A case is judged on whether the client copes or gives up, so it may not pass things over.
        strict = self.run.settings.case is not None
        readings = follow(client, patience=PATIENCE_SECONDS, strict=strict)
        try:
            async with client, aclosing(readings):
                with suppress(TimeoutError):
                    async with asyncio.timeout(PLAY_SECONDS):
                        async for _ in readings:
                            pass
        except ClientError as error:
            self._error = str(error)
