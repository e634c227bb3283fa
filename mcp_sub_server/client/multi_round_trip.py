"""Multi round-trip requests: a request is sent again, with input, until its result is complete."""

from collections.abc import Mapping

from mcp_sub_server.client.connection import input_requests
from mcp_sub_server.client.connection.connection import Connection
from mcp_sub_server.client.errors import ClientError, InvalidMessage
from mcp_sub_server.client.options import RequestOptions
from mcp_sub_server.client.pacing import RateLimit
from mcp_sub_server.protocol.jsonrpc import Json

MAX_ROUNDS = 10


async def complete(
    connection: Connection,
    method: str,
    params: Json,
    options: RequestOptions,
    headers: Mapping[str, str] | None = None,
    is_idempotent_tool: bool = False,
) -> Json:
    connection.require_capability(method)
    revision, rate_limit = connection.revision, RateLimit()
    result: Json = {}
    for rounds_done in range(MAX_ROUNDS):
        # Only the latest result counts: nothing is carried over from the rounds before it.
        added = await input_requests.retry_params(result, revision, connection.options)
        await rate_limit.wait(method)
        try:
            result = await connection.request(
                method,
                params | added,
                headers,
                timeout=options.timeout,
                on_progress=options.on_progress,
                is_idempotent_tool=is_idempotent_tool,
            )
        except ClientError as error:
            error.was_accepted |= rounds_done > 0
            raise
        if not revision.modern or result["resultType"] == "complete":
            return result
    raise InvalidMessage(f"{method} is still incomplete after {MAX_ROUNDS} rounds")
