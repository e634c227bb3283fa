"""Decides which era a message belongs to. No other module does.

In the legacy era a client sends `initialize` and then works in a session. In the modern era
(from 2026-07-28) each request carries its version and the client's capabilities in `_meta`.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any

from mcp_sub_server.protocol import errors, headers, meta, revisions
from mcp_sub_server.protocol.jsonrpc import members, method_of
from mcp_sub_server.protocol.methods import INITIALIZED, METHODS


class Era(Enum):
    LEGACY = "legacy"
    MODERN = "modern"


_LEGACY_VERSIONS = frozenset(revision.name for revision in revisions.LEGACY)
_LEGACY_METHODS = METHODS[revisions.LEGACY[-1]]
_MODERN_METHODS = METHODS[revisions.NEWEST]


# For a server. These return None for a request whose method is in both eras, but which has
# neither a session nor `_meta`: both eras refuse it.


def of_http_request(message: Any, header: Callable[[str], str | None]) -> Era | None:
    """The era of a Streamable HTTP request. For GET and DELETE, `message` is None."""
    if has_modern_meta(message):
        return Era.MODERN
    method = method_of(message)
    # Some legacy clients put the newest version that they know in the header of initialize.
    if method == "initialize" or header(headers.SESSION_ID) is not None:
        return Era.LEGACY
    if (version := header(headers.PROTOCOL_VERSION)) is not None:
        return Era.LEGACY if version in _LEGACY_VERSIONS else Era.MODERN
    return None if method in _MODERN_METHODS and "id" in message else Era.LEGACY


def of_stdio_message(message: Any, *, in_session: bool) -> Era | None:
    """The era of a line on stdin. The caller gives a cancellation the era of its request."""
    if has_modern_meta(message):
        return Era.MODERN
    if in_session:
        return Era.LEGACY
    method = method_of(message)
    if method in _MODERN_METHODS and "id" in message:
        return None
    return Era.LEGACY if method in _LEGACY_METHODS else Era.MODERN


def has_modern_meta(message: Any) -> bool:
    """Whether a client's message has the `_meta` of a modern request."""
    fields = meta.of(message)
    return meta.PROTOCOL_VERSION in fields or meta.CLIENT_CAPABILITIES in fields


# For a capture, where a message may be from either side.


def is_modern(message: Any) -> bool:
    method = method_of(message)
    return (
        has_modern_meta(message)
        or is_from_a_modern_server(message)
        or (method in _MODERN_METHODS and method not in _LEGACY_METHODS)
    )


def is_from_a_modern_server(message: Any) -> bool:
    return (
        "resultType" in members(message, "result")
        or meta.SUBSCRIPTION_ID in meta.of(message)
        or members(message, "error").get("code") in tuple(errors.MODERN_CODES)
    )


def is_handshake(message: Any) -> bool:
    return method_of(message) in ("initialize", INITIALIZED) or is_initialize_result(message)


def is_initialize_result(message: Any) -> bool:
    return {"protocolVersion", "capabilities"} <= members(message, "result").keys()
