"""Decides which revision a message belongs to."""

from typing import Any, NamedTuple

from mcp_sub_server.protocol import era, headers, meta, revisions
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.checks.session import Session
from mcp_sub_server.rules.decode.messages import DecodedMessage
from mcp_sub_server.rules.model import member
from mcp_sub_server.rules.overview import Overview

_ANY_LEGACY = revisions.LEGACY[::-1]
_BATCHING = tuple(revision for revision in revisions.ALL if revision.batches)


class Choice(NamedTuple):
    # The revisions that it may be of, the likeliest first. None, if we do not know the one named.
    candidates: tuple[Revision, ...]
    named: Any = None


def choose_revision(
    message: DecodedMessage, request: CheckedMessage | None, session: Session, overview: Overview
) -> Choice:
    """`request` is the one that the message answers or cancels."""
    value = message.value
    # First what the message says, or its request.
    asked = request.value if request else value
    if member(asked, "method") == "initialize" and not era.is_modern(asked):
        version = member(value, "result" if request else "params", "protocolVersion")
        return Choice(_named(version, revisions.LEGACY) or _ANY_LEGACY[:1])
    # A modern request may have met a legacy server.
    may_be_probing = overview.has_modern_messages and not overview.has_modern_server
    is_refusal = member(value, "error") is not None and value.get("id") is None
    if is_refusal and may_be_probing and not session.begun:
        return Choice(revisions.ALL[::-1])
    version = meta.of(asked).get(meta.PROTOCOL_VERSION)
    if isinstance(version, str) and not era.is_from_a_modern_server(value):
        return Choice(_named(version, revisions.MODERN), version)
    if era.is_modern(asked) or (request and request.revision in revisions.MODERN):
        return Choice(revisions.MODERN)
    # Then what the messages around it say.
    if session.version:
        return Choice(_named(session.version), session.version)
    may_have_had_handshake = overview.has_handshake or (message.after_gap and not message.exchange)
    if overview.has_modern_messages and not may_have_had_handshake:
        return Choice(revisions.MODERN)
    in_header = message.exchange and message.exchange.header(headers.PROTOCOL_VERSION)
    return Choice(
        _named(in_header, revisions.LEGACY) or (_BATCHING if message.batch else _ANY_LEGACY)
    )


def _named(version: Any, among: tuple[Revision, ...] = revisions.ALL) -> tuple[Revision, ...]:
    return tuple(revision for revision in among if revision.name == version)
