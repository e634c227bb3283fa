"""Working out from the frames which revision they speak."""

from typing import Any

from mcp_sub_server.analysis.model import member, members
from mcp_sub_server.analysis.rules.session import is_initialize_result
from mcp_sub_server.protocol import errors, meta, revisions
from mcp_sub_server.protocol.methods import INITIALIZED, METHODS
from mcp_sub_server.protocol.revisions import Revision

# Newest first: where it could be any of them, the first is assumed.
ANY_LEGACY = revisions.LEGACY[::-1]
_MODERN_METHODS = tuple(METHODS[revisions.NEWEST].keys() - METHODS[revisions.LEGACY[-1]].keys())


def named(version: Any) -> tuple[Revision, ...]:
    """The revision with this name, or none."""
    return tuple(revision for revision in revisions.ALL if revision.name == version)


def is_handshake(message: Any) -> bool:
    return member(message, "method") in ("initialize", INITIALIZED) or is_initialize_result(message)


def is_from_a_modern_server(message: Any) -> bool:
    return (
        "resultType" in members(message, "result")
        or meta.SUBSCRIPTION_ID in meta.of(message)
        or member(message, "error", "code") in tuple(errors.MODERN_CODES)
    )


def is_modern(message: Any) -> bool:
    return (
        is_from_a_modern_server(message)
        or member(message, "method") in _MODERN_METHODS
        or meta.PROTOCOL_VERSION in meta.of(message)
    )
