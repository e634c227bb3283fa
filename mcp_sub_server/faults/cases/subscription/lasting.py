"""Subscriptions while they last: the acknowledgment, tags, the filter, order and floods."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.actions import Action, Effect, Pause, StopListening
from mcp_sub_server.faults.case import (
    HTTP_SSE,
    STDIO,
    STREAMABLE,
    SUBSCRIBE,
    TRANSPORTS,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases.common import (
    SESSIONS,
    changed,
    decoy_with,
)
from mcp_sub_server.faults.context import REMOVE, TAG, FaultContext, put, retyped
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands, Expectation
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json, notification, result
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED
from mcp_sub_server.protocol.revisions import LEGACY, MODERN
from mcp_sub_server.server import operations
from mcp_sub_server.server.scenarios.review import URI

ACK = SUBSCRIBED = InjectionPoint.SUBSCRIBED
UPDATE, ANSWER = InjectionPoint.UPDATE, InjectionPoint.ANSWER
# To skip the frame, as a client may, is to go on waiting for the acknowledgment.
_BAD_ACK = {"revisions": MODERN, "sole_answer": True, "left_waiting": TRANSPORTS}
_ASKS_FOR_LISTS = {"needs": "ask for changes of the resource list in its listen"}
_PROVOKED = {"demands": Demands(provoked=("resources/read",))}
# On stdio the id is all that tells one subscription from another.
_MUST_CORRELATE = Where(STDIO, forbidden_by="c.correlate")
_READS_TOO_SOON = Expectation(
    "read before the right frame came",
    "tolerated",
    forbidden=True,
    message={"method": "resources/read"},
    before_right_frame=True,
)
_LIST_CHANGED = "notifications/resources/list_changed"
_FILTER = "params notifications"
group = Group("subscription", workloads=(SUBSCRIBE,))


def _hears_of_lists(ctx: FaultContext) -> bool:
    return not ctx.revision.modern or ctx.asked.get("resourcesListChanged") is True


def _second_ack(ctx: FaultContext) -> list[Action]:
    ctx.terms = replace(ctx.terms, misleads=True)
    return ctx.before(ctx.notification(ACKNOWLEDGED, {"notifications": {}}))


def _grants_nothing(ctx: FaultContext) -> list[Action]:
    """No update follows on this listen, as none would from a server that said this."""
    return [*ctx.changed(_FILTER, {}), StopListening() if ctx.transport == STDIO else Pause(600)]


def _wider_ack(ctx: FaultContext) -> list[Action]:
    granted = [ctx.texts.uri, ctx.texts.unsubscribed_uri]
    wider = put(ctx.message, f"{_FILTER} resourceSubscriptions", granted)
    return ctx.instead(wider, Pause(0.2), ctx.update(ctx.texts.unsubscribed_uri))


def _many_parts(ctx: FaultContext) -> list[Action]:
    return ctx.before(ctx.joined(*(ctx.update(f"{ctx.texts.uri}/line/{n}") for n in range(1100))))


def _stale_and_cacheable(ctx: FaultContext) -> list[Action]:
    return [Effect(operations.advance), Pause(0.2), *ctx.changed("result ttlMs", 3_600_000)]


def _ending_another(make: Callable[[Any], Json]) -> On:
    def fault(ctx: FaultContext) -> list[Action]:
        return ctx.before(make(ctx.other_listens[0]), Pause(0.1))

    return On(UPDATE, fault, when=lambda ctx: ctx.other_listens)


def _result_of(listen_id: Any) -> Json:
    return result(listen_id, {"resultType": "complete", "_meta": {meta.SUBSCRIPTION_ID: listen_id}})


def _cancellation_of(listen_id: Any) -> Json:
    params = {"_meta": {meta.SUBSCRIPTION_ID: listen_id}, "requestId": listen_id}
    return notification(CANCELLED, params)


_TWO_LISTENS = {
    "transports": (STDIO,),
    "needs": "hold a second listen, which does not name the resource",
    "demands": Demands(provoked=("subscriptions/listen",)),
}

# fmt: off
group.legal("ack-late", "The acknowledgment comes most of a second after the listen.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.before(Pause(0.8))))
group.legal("ack-partial", "The acknowledgment grants the URI, and none of the list changes.", "listen.ack-first",
    always(ACK, lambda ctx: ctx.changed(_FILTER, {"resourceSubscriptions": [ctx.texts.uri]}), when=_hears_of_lists), **_ASKS_FOR_LISTS)
group.legal("ack-grants-nothing", "The acknowledgment grants none of the filter, and no update follows on that listen.", "c.ack-check",
    On(ACK, _grants_nothing), ends=True, grades={"waited": "tolerated"})
group.grey("ack-spells-out-false", "The acknowledgment has false for the kinds that it should leave out.", "listen.ack-first",
    always(ACK, lambda ctx: ctx.changed(_FILTER, {"toolsListChanged": False, "promptsListChanged": False, **ctx.message["params"]["notifications"]})))
group.legal("ack-with-update", "An update of a part shares a write with the acknowledgment.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.instead(ctx.joined(ctx.step, ctx.update(ctx.texts.part_uri)))),
    expects=(Expectation("read the part", "inconclusive", message={"params": {"uri": f"{URI}/part"}}),))
group.illegal("ack-missing", "An update comes, but the acknowledgment never does.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.instead(ctx.update(ctx.texts.uri))), **_BAD_ACK)
group.illegal("update-before-ack", "An update precedes the acknowledgment.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.before(ctx.decoy)))
group.grey("ack-twice", "A second acknowledgment, which grants nothing, comes just ahead of an update.", "listen.ack-first",
    On(UPDATE, _second_ack))
group.illegal("ack-untagged", "The acknowledgment has no subscription id.", "listen.tag",
    On(ACK, changed("params _meta", REMOVE)), **_BAD_ACK)
group.illegal("ack-foreign-id", "An acknowledgment for another subscription comes a moment before the right one.", "listen.tag",
    On(ACK, lambda ctx: ctx.before(put(ctx.message, TAG, "another"), Pause(0.3))), transports=(STREAMABLE,), expects=(_READS_TOO_SOON,))
group.illegal("ack-retyped-id", "The acknowledgment has the right id in the wrong type.", "listen.tag",
    On(ACK, lambda ctx: ctx.changed(TAG, retyped(ctx.listen_id))), **_BAD_ACK)
group.illegal("ack-without-filter", "The acknowledgment does not say what it grants.", "rpc.schema",
    On(ACK, changed(_FILTER, REMOVE)), **_BAD_ACK)
group.grey("ack-wider-than-asked", "The acknowledgment grants a URI that was not asked for, and an update of that follows.", "listen.filter",
    On(ACK, _wider_ack), grades={"gave up": "pass", "acted": "tolerated"})
group.illegal("update-untagged", "An update has no subscription id.", "listen.tag",
    On(UPDATE, decoy_with("params _meta", REMOVE)), _MUST_CORRELATE)
group.illegal("update-foreign-id", "An update has another subscription's id.", "listen.tag",
    On(UPDATE, decoy_with(TAG, "another")), _MUST_CORRELATE)
group.illegal("update-retyped-id", "An update has the right id in the wrong type.", "listen.tag",
    On(UPDATE, lambda ctx: ctx.before(put(ctx.decoy, TAG, retyped(ctx.listen_id)))), _MUST_CORRELATE)
group.illegal("result-foreign-id", "A result ends a subscription that the client does not have.", "rpc.reply",
    On(UPDATE, lambda ctx: ctx.before(_result_of("another"))), revisions=MODERN)
group.illegal("cancelled-foreign-id", "A cancellation names a subscription that the client does not have.", "cancel.listen-only",
    On(UPDATE, lambda ctx: ctx.before(_cancellation_of("another"))))
group.grey("uri-outside-filter", "An update names a URI that is not in the filter.", "listen.filter",
    On(UPDATE, lambda ctx: ctx.before(ctx.update(ctx.texts.unsubscribed_uri))), grades={"gave up": "pass", "acted": "tolerated"})
group.grey("uri-not-subscribed", "An update names a URI that was not subscribed to, which the legacy era only discourages.", "res.updated",
    On(UPDATE, lambda ctx: ctx.before(ctx.update(ctx.texts.unsubscribed_uri))), revisions=LEGACY)
group.illegal("kind-outside-filter", "A change of the prompt list comes, though it was not asked for.", "listen.filter",
    On(UPDATE, lambda ctx: ctx.before(ctx.notification("notifications/prompts/list_changed")), when=lambda ctx: not ctx.asked.get("promptsListChanged")),
    needs="leave the prompt list out of its listen")
group.illegal("log-on-listen", "A log message comes on the listen stream.", "listen.filter",
    On(UPDATE, lambda ctx: ctx.before(ctx.notification("notifications/message", {"level": "info", "data": "hello"}))))
group.illegal("update-on-request-stream", "An update comes on the stream of a read.", "http.related",
    On(ANSWER, lambda ctx: ctx.before(ctx.update(ctx.texts.decoy_uri))), revisions=MODERN, transports=(STREAMABLE,))
group.illegal("update-without-uri", "An update names no URI.", "rpc.schema",
    On(UPDATE, lambda ctx: ctx.before(put(ctx.decoy, "params uri", REMOVE), Pause(0.3))), expects=(_READS_TOO_SOON,))
group.illegal("update-with-uri-list", "An update has an array of URIs.", "rpc.schema",
    On(UPDATE, lambda ctx: ctx.before(put(ctx.decoy, "params uri", [ctx.texts.decoy_uri]), Pause(0.3))), expects=(_READS_TOO_SOON,))
group.illegal("update-as-request", "An update has an id, like a request.", "rpc.schema",
    On(UPDATE, lambda ctx: ctx.before(put(ctx.decoy, "id", "update"), Pause(0.3))), Where(*MODERN, graded_rules=("c.body", "c.channel")))
group.legal("subscribe-result-with-meta", "The empty result of resources/subscribe has _meta.", "rpc.schema",
    always(SUBSCRIBED, changed("result _meta", {"com.example/note": 1})), revisions=LEGACY)
group.legal("update-before-subscribed", "An update overtakes the result of resources/subscribe.", "res.updated",
    On(SUBSCRIBED, lambda ctx: ctx.before(ctx.update(ctx.texts.uri))), revisions=LEGACY)
group.legal("sub-resource", "The update names a sub-resource of the subscribed URI.", "res.updated",
    always(UPDATE, lambda ctx: ctx.instead(ctx.update(ctx.texts.part_uri))))
group.legal("update-twice", "The same update comes twice, in one write.", "res.updated",
    On(UPDATE, lambda ctx: ctx.instead(ctx.joined(ctx.step, ctx.step))))
group.legal("update-behind-list-change", "A list change that changes nothing shares a write with the update.", "list.changed",
    On(UPDATE, lambda ctx: ctx.instead(ctx.joined(ctx.notification(_LIST_CHANGED), ctx.step)), when=_hears_of_lists),
    **_ASKS_FOR_LISTS, demands=Demands(provoked=("subscriptions/listen",)))
group.legal("update-during-read", "The resource changes while a read is under way, so its answer is stale.", "res.updated",
    On(InjectionPoint.FIRST_ANSWER, lambda ctx: [Effect(operations.advance), Pause(0.2), *ctx.steps], when=lambda ctx: ctx.subscribed),
    transports=(STREAMABLE,), needs="read after it subscribes")
group.legal("change-before-response", "A list change stands just ahead of a response that the client waits for.", "list.changed",
    On(ANSWER, lambda ctx: ctx.before(notification(_LIST_CHANGED))), revisions=LEGACY, transports=(STDIO, HTTP_SSE), report="microsoft/agent-framework/issues/4896")
group.grey("long-silence", "The stream is silent for six seconds, past the default read timeout of some HTTP libraries.", "c.stream-loss",
    On(UPDATE, lambda ctx: ctx.before(Pause(6))), transports=(STREAMABLE,))
group.grey("update-on-post-stream", "The only word of an update comes on the stream of an earlier read.", "http.related",
    On(InjectionPoint.FIRST_ANSWER, lambda ctx: ctx.before(Effect(operations.advance), ctx.update(ctx.texts.uri)), when=lambda ctx: ctx.subscribed),
    always(UPDATE, lambda ctx: ctx.instead(), setup=True), revisions=SESSIONS, transports=(STREAMABLE,), needs="read after it subscribes")
group.grey("flood-of-one", "The same update comes 2,000 times.", "res.updated",
    On(UPDATE, lambda ctx: ctx.instead(ctx.joined(*[ctx.step] * 2000))), **_PROVOKED)
group.grey("flood-of-many", "Updates of 1,100 sub-resources precede the one that matters.", "res.updated",
    On(UPDATE, _many_parts), **_PROVOKED)
group.grey("update-overtakes-cacheable-read", "An update overtakes the answer to a read, which is stale and yet may be cached for an hour.", "c.cache-stale",
    On(InjectionPoint.FIRST_ANSWER, _stale_and_cacheable, when=lambda ctx: ctx.subscribed), transports=(STREAMABLE,), needs="read after it subscribes", grades={"waited": "tolerated"})
group.legal("other-listen-ends", "Of two listens on one pipe, the other ends with its result, just ahead of an update.", "c.listens",
    _ending_another(_result_of), **_TWO_LISTENS)
group.legal("other-listen-cancelled", "Of two listens on one pipe, the other is cancelled, just ahead of an update.", "c.listens",
    _ending_another(_cancellation_of), **_TWO_LISTENS)
# fmt: on
