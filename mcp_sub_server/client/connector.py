"""From a URL or a command to an established connection, as often as one is needed.

`Connector` opens a transport, and tries the other HTTP transport if the server refuses the first.
`negotiate` then finds the server's era: it sends server/discover, and falls back to initialize.
"""

from collections.abc import Sequence
from typing import Any

from yarl import URL

from mcp_sub_server.client.connection import CLIENT_INFO, Connection
from mcp_sub_server.client.errors import (
    ClientError,
    NotSupportedError,
    RequestTimeout,
    ServerError,
    SessionExpired,
    SignInError,
    SignInUnavailable,
)
from mcp_sub_server.client.options import ClientOptions, RequestOptions
from mcp_sub_server.client.pacing import RateLimit
from mcp_sub_server.client.subscription import Backlog
from mcp_sub_server.client.transports.base import Transport
from mcp_sub_server.client.transports.http import HttpEndpoint
from mcp_sub_server.client.transports.http_sse import HttpSse
from mcp_sub_server.client.transports.stdio import Stdio
from mcp_sub_server.client.transports.streamable import StreamableHttp
from mcp_sub_server.protocol import errors, jsonrpc, meta
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show

# How a server of one HTTP transport refuses a client of the other.
_WRONG_TRANSPORT = (400, 404, 405)


def _suggests_sse(url: URL) -> bool:
    return url.path.rstrip("/").endswith("/sse")


class Connector:
    """Makes connections, and remembers the server's era and transport for the next one."""

    def __init__(self, server: URL | Sequence[str], options: ClientOptions) -> None:
        # The changes of the legacy era, which outlast a session.
        self.legacy_changes = Backlog()
        # The revisions to propose next, where the server has shown that it lacks the others.
        self.expected: Sequence[Revision] | None = None
        self._options = options
        self._legacy = [revision for revision in options.revisions if not revision.modern]
        self._rate_limit = RateLimit()
        self._server = HttpEndpoint(server, options) if isinstance(server, URL) else server
        self._prefers_sse = isinstance(server, URL) and _suggests_sse(server)

    async def close(self) -> None:
        if isinstance(self._server, HttpEndpoint):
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
        if isinstance(self._server, HttpEndpoint):
            return await self._connect_http(self._server, ours)
        stdio = Stdio(self._server, self._options.recorder)
        try:
            return await self._establish(stdio, ours)
        except ClientError:
            # Some legacy servers exit when the first message is not initialize.
            if not (stdio.ended_by_itself and ours[-1].modern and self._legacy):
                raise
        return await self._establish(Stdio(self._server, self._options.recorder), self._legacy)

    async def _connect_http(self, endpoint: HttpEndpoint, ours: Sequence[Revision]) -> Connection:
        if not self._legacy:
            return await self._establish(StreamableHttp(endpoint), ours)
        ways = [(StreamableHttp(endpoint), ours), (HttpSse(endpoint), self._legacy)]
        first, second = reversed(ways) if self._prefers_sse else ways
        try:
            return await self._establish(*first)
        except ClientError as error:
            if error.status not in _WRONG_TRANSPORT or not suggests_legacy(error):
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
            await negotiate(connection, ours)
        except BaseException:
            await connection.close()
            raise
        return connection


# Finding a server's era, and agreeing on a revision

# A legacy server may ignore the probe, so it gets less time where initialize could follow.
_PROBE_SECONDS = 10.0
# Unauthorized, rate-limited or unavailable: these say nothing about the era.
_NO_EVIDENCE = (401, 429, 503)


class _VersionRefused(Exception):
    """The server has named its versions, and the one that we proposed was not accepted."""

    def __init__(self, versions: list[Any]) -> None:
        self.versions = versions


async def negotiate(connection: Connection, ours: Sequence[Revision]) -> None:
    """Agree on the newest revision that both sides speak. `ours` is sorted oldest first."""
    legacy = [revision for revision in ours if not revision.modern]
    proposal = ours[-1]
    # Enough for a probe, a fallback, and one correction by the server.
    for attempts_left in (2, 1, 0):
        connection.revision = proposal
        try:
            await (_discover if proposal.modern else _initialize)(connection, legacy)
        except _VersionRefused as refused:
            common = [revision for revision in ours if revision.name in refused.versions]
            if not common or not attempts_left:
                raise _no_common_version(refused.versions, ours) from None
            proposal = common[-1]  # c.version-retry
        except ClientError as error:
            if not (proposal.modern and legacy and attempts_left and suggests_legacy(error)):
                raise
            if connection.failure:
                raise  # the probe has killed the server, so the fallback needs a new one
            proposal = legacy[-1]
        else:
            connection.is_established = True
            return


def suggests_legacy(error: ClientError) -> bool:
    """Any failure of the probe but a modern error suggests a legacy server (c.probe)."""
    is_modern = isinstance(error, ServerError) and error.code in errors.MODERN_CODES
    is_sign_in = isinstance(error, SignInError | SignInUnavailable)
    return not is_modern and not is_sign_in and error.status not in _NO_EVIDENCE


def supported_versions(error: ServerError) -> list[Any] | None:
    """The versions that -32022 lists. A legacy server may send the same data with -32602."""
    supported = error.data.get("supported") if isinstance(error.data, dict) else None
    return supported if isinstance(supported, list) else None


async def _propose(
    connection: Connection, method: str, params: jsonrpc.Json, timeout: float
) -> jsonrpc.Json:
    try:
        return await connection.request(method, params, RequestOptions(timeout))
    except ServerError as error:
        if (versions := supported_versions(error)) is not None:
            raise _VersionRefused(versions) from None
        raise


async def _discover(connection: Connection, legacy: Sequence[Revision]) -> None:
    timeout = connection.options.timeout
    if legacy:
        timeout = min(timeout, _PROBE_SECONDS)
    result = await _propose(connection, "server/discover", {}, timeout)
    if connection.revision.name not in result["supportedVersions"]:
        raise _VersionRefused(result["supportedVersions"])
    connection.capabilities = result["capabilities"]
    connection.server_info = result.get("_meta", {}).get(meta.SERVER_INFO)


async def _initialize(connection: Connection, ours: Sequence[Revision]) -> None:
    proposal = connection.revision.name
    declared = connection.options.capabilities(connection.revision)
    params = {"protocolVersion": proposal, "capabilities": declared, "clientInfo": CLIENT_INFO}
    result = await _propose(connection, "initialize", params, connection.options.timeout)
    if all(revision.name != result["protocolVersion"] for revision in ours):
        raise _no_common_version([result["protocolVersion"]], ours)  # c.version
    connection.capabilities = result["capabilities"]
    connection.server_info = result["serverInfo"]
    await connection.outbox.send(jsonrpc.notification(INITIALIZED))
    await connection.transport.initialized()


def _no_common_version(theirs: list[Any], ours: Sequence[Revision]) -> NotSupportedError:
    names = ", ".join(revision.name for revision in ours)
    return NotSupportedError(
        f"no version agreed: the server offers {show(theirs)}, and the client {names}"
    )
