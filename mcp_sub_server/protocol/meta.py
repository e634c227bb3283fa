"""The `_meta` keys that replace the handshake and the session in the modern era."""

from typing import Any

from mcp_sub_server.protocol.jsonrpc import Json

PROTOCOL_VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
RELATED_TASK = "io.modelcontextprotocol/related-task"  # only in 2025-11-25
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"


def of(message: Any) -> Json:
    """`params._meta` of a message that has not been validated, or an empty object."""
    params = message.get("params") if type(message) is dict else None
    meta = params.get("_meta") if type(params) is dict else None
    return meta if type(meta) is dict else {}
