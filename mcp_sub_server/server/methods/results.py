"""What the modern era adds to every result, since no handshake has said it."""

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.methods.identity import SERVER_INFO

_CACHEABLE = frozenset(
    {
        "server/discover",
        "resources/list",
        "resources/templates/list",
        "resources/read",
        "tools/list",
        "prompts/list",
    }
)


def with_modern_members(method: str, result: Json) -> Json:
    result = {"resultType": "complete", **result}  # rpc.result-type
    if method in _CACHEABLE and result["resultType"] == "complete":
        # Anything here can change at any time, and may need a token (cache.hints).
        result["ttlMs"] = 0
        result["cacheScope"] = "private"
    result["_meta"] = {**result.get("_meta", {}), meta.SERVER_INFO: SERVER_INFO}
    return result
