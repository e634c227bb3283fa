"""JSON-RPC error codes, and the exception that carries one to the wire."""

from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_ELICITATION_REQUIRED = -32042
# Our own, outside the range that JSON-RPC and MCP reserve (rpc.codes).
LIMIT_REACHED = -31000
SUBSCRIPTION_REFUSED = -31001

# Only a modern server sends these, so a client that sees one must not fall back to initialize.
MODERN_CODES = frozenset({HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION})


class ProtocolError(Exception):
    """A JSON-RPC error, with its HTTP status and the rule that calls for it.

    `broken` is the rule that the refused message breaks, where the server's settings decide that.
    """

    def __init__(
        self,
        code: int,
        message: str,
        data: Any = None,
        *,
        status: int = 200,
        rule: str = "",
        broken: str = "",
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = status
        self.rule = rule
        self.broken = broken

    def to_json(self) -> dict[str, Any]:
        error: dict[str, Any] = {"code": self.code, "message": self.message}
        if self.data is not None:
            error["data"] = self.data
        return error


def refusal(message: str, status: int = 400, rule: str = "") -> ProtocolError:
    """The error for a request that is refused before any handler runs."""
    return ProtocolError(INVALID_REQUEST, message, status=status, rule=rule)


def limit_reached(what: str, limit: int) -> ProtocolError:
    return ProtocolError(LIMIT_REACHED, f"too many {what}: the limit is {limit}", status=429)


def shorten(text: str, limit: int = 120) -> str:
    """Cut a peer's text to a size that is fit to quote in a message."""
    return text if len(text) <= limit else f"{text[:limit]}..."
