"""From a URL or a command to an established connection, as often as one is needed."""

from collections.abc import Sequence

from yarl import URL

from mcp_sub_server.client.connection import handshake
from mcp_sub_server.client.connection.connection import Connection
from mcp_sub_server.client.errors import (
    ClientError,
    NotSupportedError,
    RequestTimeout,
    SessionExpired,
)
from mcp_sub_server.client.options import Options
from mcp_sub_server.client.pacing import RateLimit
from mcp_sub_server.client.subscriptions.subscription import Backlog
from mcp_sub_server.client.transports.base import Transport
from mcp_sub_server.client.transports.http import Endpoint
from mcp_sub_server.client.transports.http_sse import HttpSse
from mcp_sub_server.client.transports.stdio import Stdio
from mcp_sub_server.client.transports.streamable import StreamableHttp
from mcp_sub_server.protocol.revisions import Revision

# How a server of one HTTP transport refuses a client of the other.
_WRONG_TRANSPORT = (400, 404, 405)


def _suggests_sse(url: URL) -> bool:
    return url.path.rstrip("/").endswith("/sse")


class Connector:
    """Makes connections, and remembers the server's era and transport for the next one."""

    def __init__(self, server: URL | Sequence[str], options: Options) -> None:
        # The changes of the legacy era, which outlast a session.
        self.legacy_changes = Backlog()
        # The revisions to propose next, where the server has shown that it lacks the others.
        self.expected: Sequence[Revision] | None = None
        self._options = options
        self._legacy = [revision for revision in options.revisions if not revision.modern]
        self._rate_limit = RateLimit()
        self._server = Endpoint(server, options) if isinstance(server, URL) else server
        self._prefers_sse = isinstance(server, URL) and _suggests_sse(server)

    async def close(self) -> None:
        if isinstance(self._server, Endpoint):
            await self._server.close()

    async def connect(self) -> Connection:
        expected, self.expected = self.expected, None
        try:
            connection = await self._connect(expected or self._options.revisions)
        except NotSupportedError:
            if not expected:
                raise
            connection = await self._connect(self._options.revisions)  # the server has changed
        except SessionExpired:
            connection = await self._connect(self._legacy)
        # An expired session is followed by initialize, with no probe first (c.reinit-404).
        self.expected = None if connection.revision.modern else self._legacy
        self._prefers_sse = isinstance(connection.transport, HttpSse)
        return connection

    async def _connect(self, ours: Sequence[Revision]) -> Connection:
        if isinstance(self._server, Endpoint):
            return await self._connect_http(self._server, ours)
        stdio = Stdio(self._server, self._options.recorder)
        try:
            return await self._establish(stdio, ours)
        except ClientError:
            # Some legacy servers exit when the first message is not initialize.
            if not (stdio.ended_by_itself and ours[-1].modern and self._legacy):
                raise
        return await self._establish(Stdio(self._server, self._options.recorder), self._legacy)

    async def _connect_http(self, endpoint: Endpoint, ours: Sequence[Revision]) -> Connection:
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
        await self._rate_limit.wait("connect")
        connection = Connection(transport, self._options, self.legacy_changes)
        connection.revision = ours[-1]
        try:
            try:
                async with self._options.deadline(self._options.timeout):
                    await transport.open(connection)
            except TimeoutError:
                what = "name its endpoint" if isinstance(transport, HttpSse) else "start"
                late = f"the server did not {what} within {self._options.timeout:g} s"
                raise RequestTimeout(late) from None
            await handshake.negotiate(connection, ours)
        except BaseException:
            await connection.close()
            raise
        return connection
