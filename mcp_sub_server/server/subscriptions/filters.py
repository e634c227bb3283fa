"""Decides which parts of a subscriber's filter the server honours, in either era."""

from mcp_sub_server.protocol.changes import LIST_CHANGES
from mcp_sub_server.protocol.errors import (
    SUBSCRIPTION_REFUSED,
    ProtocolError,
    limit_reached,
    refusal,
)
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.run import Run

MAX_URI_LENGTH = 8192

EVERY_LIST = dict.fromkeys(LIST_CHANGES, True)


def refused() -> ProtocolError:
    # It names no URI, or a client could learn from refusals which ones exist.
    return ProtocolError(SUBSCRIPTION_REFUSED, "the server refuses this subscription")


def can_deliver(run: Run, kind: str) -> bool:
    """Whether the run's capabilities declare this member of a filter."""
    offer = kind.removesuffix("ListChanged")
    return offer.startswith("resource") or run.scenario.offers.get(offer, False)


def honored(run: Run, wanted: Json) -> Json:
    """The part of `wanted` that is granted. A URI need not exist, since it may be created later."""
    kinds = [kind for kind in run.settings.honor_kinds if can_deliver(run, kind)]
    kept: Json = {kind: True for kind in LIST_CHANGES if kind in kinds and wanted.get(kind)}
    uris = dict.fromkeys(wanted.get("resourceSubscriptions", ()))
    if len(uris) > (limit := run.environment.limits.max_subscriptions):
        raise limit_reached("URIs in a filter", limit)
    if any(len(uri) > MAX_URI_LENGTH for uri in uris):
        raise refusal(f"a URI to subscribe to is too long: the limit is {MAX_URI_LENGTH}")
    allowed = run.settings.honor_uris
    granted = [uri for uri in uris if allowed is None or uri in allowed]
    if granted and "resourceSubscriptions" in kinds:
        kept["resourceSubscriptions"] = granted
    return kept
