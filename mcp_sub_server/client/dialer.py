"""From a URL or a command to an established connection, as often as one is needed."""

import asyncio
from collections.abc import Mapping, Sequence

from yarl import URL

from mcp_sub_server.client import handshake
from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.errors import (
    ClientError,
    NotSupportedError,
    RequestTimeout,
    SessionExpired,
)
from mcp_sub_server.client.http import Endpoint
from mcp_sub_server.client.http_sse import HttpSse
from mcp_sub_server.client.pacing import Pace
from mcp_sub_server.client.stdio import Stdio
from mcp_sub_server.client.streamable import StreamableHttp
from mcp_sub_server.client.subscription import Backlog
from mcp_sub_server.client.transport import Transport
from mcp_sub_server.protocol.revisions import Revision

# How a server of one HTTP transport turns away a client of the other.
_WRONG_TRANSPORT = (400, 404, 405)


class Dialer:
    def __init__(
        self,
        server: URL | Sequence[str],
        revisions: Sequence[Revision],
        headers: Mapping[str, str],
        timeout: float,
        legacy_changes: Backlog,
    ) -> None:
        self._revisions = revisions
        self._legacy = [revision for revision in revisions if not revision.modern]
        self._timeout = timeout
        self._legacy_changes = legacy_changes
        self._pace = Pace()
        self._server = Endpoint(server, headers) if isinstance(server, URL) else server
        self._prefers_sse = isinstance(server, URL) and server.path.rstrip("/").endswith("/sse")
        self._was_legacy = False

    async def close(self) -> None:
        if isinstance(self._server, Endpoint):
            await self._server.close()

    async def dial(self) -> Connection:
        # The era is remembered, so an expired session is followed by initialize (c.reinit-404).
        was_legacy, self._was_legacy = self._was_legacy, False
        try:
            connection = await self._dial(self._legacy if was_legacy else self._revisions)
        except NotSupportedError:
            if not was_legacy:
                raise
            connection = await self._dial(self._revisions)  # another server has taken its place
        except SessionExpired:
            connection = await self._dial(self._legacy)
        self._was_legacy = not connection.revision.modern
        self._prefers_sse = isinstance(connection.transport, HttpSse)
        return connection

    async def _dial(self, ours: Sequence[Revision]) -> Connection:
        if isinstance(self._server, Endpoint):
            return await self._dial_http(self._server, ours)
        stdio = Stdio(self._server)
        try:
            return await self._establish(stdio, ours)
        except ClientError:
            # Some legacy servers exit when the first message is not initialize.
            if not (stdio.ended_by_itself and ours[-1].modern and self._legacy):
                raise
        return await self._establish(Stdio(self._server), self._legacy)

    async def _dial_http(self, endpoint: Endpoint, ours: Sequence[Revision]) -> Connection:
        if not self._legacy:
            return await self._establish(StreamableHttp(endpoint), ours)
        ways = [(StreamableHttp(endpoint), ours), (HttpSse(endpoint), self._legacy)]
        first, second = reversed(ways) if self._prefers_sse else ways
        try:
            return await self._establish(*first)
        except ClientError as error:
            if error.status not in _WRONG_TRANSPORT or not handshake.suggests_legacy(error):
                raise
            try:
                return await self._establish(*second)
            except ClientError:
                raise error from None

    async def _establish(self, transport: Transport, ours: Sequence[Revision]) -> Connection:
        await self._pace.wait("connect")
        connection = Connection(transport, self._timeout, self._legacy_changes)
        connection.revision = ours[-1]
        try:
            try:
                await asyncio.wait_for(transport.open(connection), self._timeout)
            except TimeoutError:
                what = "name its endpoint" if isinstance(transport, HttpSse) else "start"
                late = f"the server did not {what} within {self._timeout:g} s"
                raise RequestTimeout(late) from None
            await handshake.negotiate(connection, ours)
        except BaseException:
            await connection.close()
            raise
        return connection
