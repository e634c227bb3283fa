"""Finding a server's era, and agreeing on a revision."""

from collections.abc import Sequence
from typing import Any

from mcp_sub_server.client.connection.connection import CLIENT_INFO, Connection
from mcp_sub_server.client.errors import (
    ClientError,
    NotSupportedError,
    ServerError,
    SignInError,
    SignInUnavailable,
)
from mcp_sub_server.protocol import errors, jsonrpc, meta
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show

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
        return await connection.request(method, params, timeout=timeout)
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
