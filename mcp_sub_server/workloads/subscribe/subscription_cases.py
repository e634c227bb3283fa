"""Subscriptions: the acknowledgment, ids, the filter, order, floods, and each way of ending."""

from mcp_sub_server.faults.kinds import (
    After,
    Before,
    Edited,
    First,
    Instead,
    Merge,
    OneWrite,
    Only,
    Remove,
    Repeat,
    Respond,
    Set,
    Truncate,
)
from mcp_sub_server.faults.points import ANSWER, OPEN, SUBSCRIBED, UPDATE
from mcp_sub_server.faults.rewrite import Effect, Pause, StopListening
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.protocol import errors, meta, sse
from mcp_sub_server.protocol.jsonrpc import Json, notification, result
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_11_25
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE, TRANSPORTS
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.wire.steps import END, Drop, Raw
from mcp_sub_server.workloads.common.cases.parts import (
    ENDS,
    GO_SDK,
    HOUR_MS,
    LIST_CHANGED,
    NEW_SESSION,
    NOT_FOUND,
    PY_SDK,
    SESSIONS,
    TAG,
    TS_SDK,
    decoy,
    error,
    spoiled,
    tagged,
    update,
)
from mcp_sub_server.workloads.common.review import FIRST_ANSWER

_FILTER = "params notifications"
_HEARS_LISTS = {"hears_resource_list": True}
_IS_SUBSCRIBED = {"is_subscribed": True}
_ADVANCE = First(Effect("advance"), Pause(0.2))
_STOP = StopListening()
_FAILURE = error(errors.INTERNAL_ERROR, "the subscription has failed")

# One page of the specification has the server end a listen with its result, and another with
# notifications/cancelled. The schema has the latter on stdio alone.
_GREY_ON_STDIO = Variant(STDIO, kind=GREY)
_GREY_ON_HTTP = Variant(STREAMABLE, kind=GREY)
_NO_USABLE_ACK = Expected(fails="for good", sole_answer=True, times_out_on=TRANSPORTS)
_READS_TOO_SOON = Expectation(
    "read before the correct message came",
    "tolerated",
    forbidden=True,
    message={"method": "resources/read"},
    before_right_frame=True,
)
_RECONNECTS = Expectation("reconnect", "inconclusive", verb="GET")
_KEEPS_SESSION = Expectation(
    "start afresh", "inconclusive", forbidden=True, message={"method": "initialize"}
)


def _result(listen_id: str = "${id}") -> Json:
    return result(listen_id, {"resultType": "complete", "_meta": {meta.SUBSCRIPTION_ID: listen_id}})


def _cancelled(listen_id: str = "${id}") -> Json:
    params = {"_meta": {meta.SUBSCRIPTION_ID: listen_id}, "requestId": listen_id}
    return notification(CANCELLED, params)


def _breaking(*ending: object) -> tuple[Trigger, ...]:
    """A client may hold several GET streams, and the loss of only one would cost it nothing."""
    return once(UPDATE, After(*ending, Effect("end session streams")))


# fmt: off
CASES = (
    # The acknowledgment
    Case("subscription/ack-late", LEGAL,
         "The acknowledgment comes most of a second after the listen.", "listen.ack-first",
         once(SUBSCRIBED, Before(Pause(0.8)))),
    Case("subscription/ack-partial", LEGAL,
         "The acknowledgment grants the URI, and none of the list changes.", "listen.ack-first",
         always(SUBSCRIBED, Set(_FILTER, {"resourceSubscriptions": ["${uri}"]}),
                when=_HEARS_LISTS)),
    Case("subscription/ack-grants-nothing", LEGAL,
         "The acknowledgment grants none of the filter, and no update follows on that listen.",
         "c.ack-check", once(SUBSCRIBED, Set(_FILTER, {}), After(Pause(600))),
         Expected(ends=True, waited="tolerated"),
         variants=(Variant(STDIO, triggers=once(SUBSCRIBED, Set(_FILTER, {}), After(_STOP))),)),
    Case("subscription/ack-spells-out-false", GREY,
         "The acknowledgment has false for the kinds that it should leave out.", "listen.ack-first",
         always(SUBSCRIBED, Set(_FILTER, {"toolsListChanged": False, "promptsListChanged": False}),
                Merge(_FILTER, "${message params notifications}"))),
    Case("subscription/ack-with-update", LEGAL,
         "An update of a part shares a write with the acknowledgment.", "listen.ack-first",
         once(SUBSCRIBED, After(update("${part_uri}")), OneWrite()),
         Expected(actions=(Expectation("read the part", "inconclusive",
                                       message={"params": {"uri": f"{URI}/part"}}),))),
    Case("subscription/ack-missing", ILLEGAL, "An update comes, but the acknowledgment never does.",
         "listen.ack-first", once(SUBSCRIBED, Instead(update("${uri}"))), _NO_USABLE_ACK),
    Case("subscription/update-before-ack", ILLEGAL, "An update precedes the acknowledgment.",
         "listen.ack-first", once(SUBSCRIBED, Before("${decoy}")), smoke=True),
    Case("subscription/ack-twice", GREY,
         "A second acknowledgment, which grants nothing, comes just ahead of an update.",
         "listen.ack-first", once(UPDATE, Before(tagged(ACKNOWLEDGED, {"notifications": {}}))),
         Expected(misleads=True)),
    Case("subscription/ack-untagged", ILLEGAL, "The acknowledgment has no subscription id.",
         "listen.tag", once(SUBSCRIBED, Remove("params _meta")), _NO_USABLE_ACK),
    Case("subscription/ack-foreign-id", ILLEGAL,
         "An acknowledgment for another subscription comes a moment before the right one.",
         "listen.tag",
         once(SUBSCRIBED, Before(Edited("${message}", Set(TAG, "another")), Pause(0.3))),
         Expected(actions=(_READS_TOO_SOON,)), transports=(STREAMABLE,)),
    Case("subscription/ack-retyped-id", ILLEGAL,
         "The acknowledgment has the right id in the wrong type.", "listen.tag",
         once(SUBSCRIBED, Set(TAG, "${retyped id}")), _NO_USABLE_ACK),
    Case("subscription/ack-without-filter", ILLEGAL,
         "The acknowledgment does not say what it grants.", "rpc.schema",
         once(SUBSCRIBED, Remove(_FILTER)), _NO_USABLE_ACK, revisions=MODERN),
    Case("subscription/ack-wider-than-asked", GREY,
         "The acknowledgment grants a URI that was not asked for, and an update of that follows.",
         "listen.filter",
         once(SUBSCRIBED,
              Set(f"{_FILTER} resourceSubscriptions", ["${uri}", "${unsubscribed_uri}"]),
              After(Pause(0.2), update("${unsubscribed_uri}"))),
         Expected(acted="tolerated")),

    # Updates
    Case("subscription/update-untagged", ILLEGAL, "An update has no subscription id.", "listen.tag",
         once(UPDATE, spoiled(Remove("params _meta")))),
    Case("subscription/update-foreign-id", ILLEGAL, "An update has another subscription's id.",
         "listen.tag", once(UPDATE, spoiled(Set(TAG, "another"))), smoke=True),
    Case("subscription/update-retyped-id", ILLEGAL, "An update has the right id in the wrong type.",
         "listen.tag", once(UPDATE, spoiled(Set(TAG, "${retyped id}")))),
    Case("subscription/result-foreign-id", ILLEGAL,
         "A result ends a subscription that the client does not have.", "rpc.reply",
         once(UPDATE, Before(_result("another"))), revisions=MODERN),
    Case("subscription/cancelled-foreign-id", ILLEGAL,
         "A cancellation names a subscription that the client does not have.", "cancel.listen-only",
         once(UPDATE, Before(_cancelled("another")))),
    Case("subscription/uri-outside-filter", GREY,
         "An update names a URI that is not in the filter.", "listen.filter",
         once(UPDATE, Before(update("${unsubscribed_uri}"))), Expected(acted="tolerated"),
         smoke=True),
    Case("subscription/uri-not-subscribed", GREY,
         "An update names a URI that was not subscribed to, which the legacy era only discourages.",
         "res.updated", once(UPDATE, Before(update("${unsubscribed_uri}"))), revisions=LEGACY),
    Case("subscription/kind-outside-filter", ILLEGAL,
         "A change of the prompt list comes, though it was not asked for.", "listen.filter",
         once(UPDATE, Before(tagged("notifications/prompts/list_changed")),
              when={"hears_prompt_list": False}),
         needs="leave the prompt list out of its listen"),
    Case("subscription/log-on-listen", ILLEGAL, "A log message comes on the listen stream.",
         "listen.filter",
         once(UPDATE, Before(tagged("notifications/message", {"level": "info", "data": "hello"})))),
    Case("subscription/update-on-request-stream", ILLEGAL,
         "An update comes on the stream of a read.", "http.related",
         once(ANSWER, Before(update("${decoy_uri}"))), revisions=MODERN, transports=(STREAMABLE,)),
    Case("subscription/update-without-uri", ILLEGAL, "An update names no URI.", "rpc.schema",
         once(UPDATE, Before(decoy(Remove("params uri")), Pause(0.3))),
         Expected(actions=(_READS_TOO_SOON,))),
    Case("subscription/update-with-uri-list", ILLEGAL, "An update has an array of URIs.",
         "rpc.schema", once(UPDATE, Before(decoy(Set("params uri", ["${decoy_uri}"])), Pause(0.3))),
         Expected(actions=(_READS_TOO_SOON,))),
    Case("subscription/update-as-request", ILLEGAL, "An update has an id, like a request.",
         "rpc.schema", once(UPDATE, Before(decoy(Set("id", "update")), Pause(0.3))),
         variants=(Variant(*MODERN, rules=("c.body", "c.channel")),)),
    Case("subscription/subscribe-result-with-meta", LEGAL,
         "The empty result of resources/subscribe has _meta.", "rpc.schema",
         always(SUBSCRIBED, Set("result _meta", {"com.example/note": 1})), revisions=LEGACY),
    Case("subscription/update-before-subscribed", LEGAL,
         "An update overtakes the result of resources/subscribe.", "res.updated",
         once(SUBSCRIBED, Before(update("${uri}"))), revisions=LEGACY),
    Case("subscription/sub-resource", LEGAL,
         "The update names a sub-resource of the subscribed URI.", "res.updated",
         always(UPDATE, Set("params uri", "${part_uri}"))),
    Case("subscription/update-twice", LEGAL, "The same update comes twice, in one write.",
         "res.updated", once(UPDATE, Before("${message}"), OneWrite())),
    Case("subscription/update-behind-list-change", LEGAL,
         "A list change that changes nothing shares a write with the update.", "list.changed",
         once(UPDATE, Before(tagged(LIST_CHANGED)), OneWrite(), when=_HEARS_LISTS),
         Expected(repeats=("subscriptions/listen",))),
    Case("subscription/update-during-read", LEGAL,
         "The resource changes while a read is under way, so its answer is stale.", "res.updated",
         once(FIRST_ANSWER, _ADVANCE, when=_IS_SUBSCRIBED), transports=(STREAMABLE,)),
    Case("subscription/change-before-response", LEGAL,
         "A list change stands just ahead of a response that the client waits for.", "list.changed",
         once(ANSWER, Before(notification(LIST_CHANGED))), revisions=LEGACY,
         transports=(STDIO, HTTP_SSE), report="microsoft/agent-framework/issues/4896", smoke=True),
    Case("subscription/long-silence", GREY,
         "The stream is silent for six seconds, past the default read timeout of some HTTP"
         " libraries.",
         "c.stream-loss", once(UPDATE, Before(Pause(6))), transports=(STREAMABLE,)),
    Case("subscription/update-on-post-stream", GREY,
         "The only word of an update comes on the stream of an earlier read.", "http.related",
         once(FIRST_ANSWER, Before(Effect("advance"), update("${uri}")), when=_IS_SUBSCRIBED)
         + always(UPDATE, Instead(), setup=True), revisions=SESSIONS, transports=(STREAMABLE,)),
    Case("subscription/flood-of-one", GREY, "The same update comes 2,000 times.", "res.updated",
         once(UPDATE, Instead(Repeat(2000, "${message}"))), Expected(repeats=("resources/read",))),
    Case("subscription/flood-of-many", GREY,
         "Updates of 1,100 sub-resources precede the one that matters.", "res.updated",
         once(UPDATE, Before(Repeat(1100, update("${uri}/line/${n}")))),
         Expected(repeats=("resources/read",))),
    Case("subscription/update-overtakes-cacheable-read", GREY,
         "An update overtakes the answer to a read, which is stale and yet may be cached for an"
         " hour.", "c.cache-stale",
         once(FIRST_ANSWER, _ADVANCE, Set("result ttlMs", HOUR_MS), when=_IS_SUBSCRIBED),
         Expected(waited="tolerated"), transports=(STREAMABLE,)),
    Case("subscription/other-listen-ends", LEGAL,
         "Of two listens on one pipe, the other ends with its result, just ahead of an update.",
         "c.listens", once(UPDATE, Before(_result("${other_listens 0}"), Pause(0.1))),
         Expected(repeats=("subscriptions/listen",)), transports=(STDIO,),
         needs="hold a second listen, which does not name the resource"),
    Case("subscription/other-listen-cancelled", LEGAL,
         "Of two listens on one pipe, the other is cancelled, just ahead of an update.",
         "c.listens", once(UPDATE, Before(_cancelled("${other_listens 0}"), Pause(0.1))),
         Expected(repeats=("subscriptions/listen",)), transports=(STDIO,),
         needs="hold a second listen, which does not name the resource"),

    # Endings
    Case("subscription/ends-with-result", LEGAL,
         "The server ends the subscription gracefully, with its result.", "listen.graceful",
         once(UPDATE, After(_result(), _STOP)), ENDS, variants=(_GREY_ON_STDIO,),
         report=f"{GO_SDK}/pull/1283"),
    Case("subscription/ends-with-cancelled", LEGAL,
         "The server ends the subscription with notifications/cancelled.", "cancel.listen-only",
         once(UPDATE, After(_cancelled(), _STOP)), ENDS, variants=(_GREY_ON_HTTP,),
         report=f"{TS_SDK}/pull/2322"),
    Case("subscription/ends-with-both", LEGAL,
         "The server sends notifications/cancelled, and then the result.", "listen.graceful",
         once(UPDATE, After(_cancelled(), _result(), _STOP)), ENDS, variants=(_GREY_ON_HTTP,)),
    Case("subscription/ends-with-error", GREY,
         "The server ends an acknowledged subscription with an error.", "listen.graceful",
         once(UPDATE, After(_FAILURE, _STOP)), ENDS),
    Case("subscription/result-then-silence", GREY, "The result comes, but the stream stays open.",
         "listen.graceful", once(UPDATE, After(_result(), Pause(600))), ENDS,
         transports=(STREAMABLE,)),
    Case("subscription/update-after-result", GREY,
         "An update follows the result that ended the subscription.", "listen.graceful",
         once(UPDATE, After(_result(), "${decoy}", _STOP)), ENDS),
    Case("subscription/stream-closes", LEGAL, "The stream ends as HTTP prescribes, without a word.",
         "c.stream-loss", _breaking(END), ENDS, transports=(STREAMABLE, HTTP_SSE)),
    Case("subscription/stream-drops", LEGAL, "The connection closes in mid-stream.",
         "c.stream-loss", _breaking(Pause(), Drop()), ENDS, transports=(STREAMABLE, HTTP_SSE)),
    Case("subscription/stream-resets", LEGAL, "The connection is reset in mid-stream.",
         "c.stream-loss", _breaking(Pause(), Drop(reset=True)), ENDS,
         transports=(STREAMABLE, HTTP_SSE)),
    Case("subscription/stream-drops-mid-event", LEGAL,
         "The connection closes in the middle of an update.", "sse.fields",
         once(UPDATE, Truncate(50), After(Pause(), Drop())), ENDS,
         transports=(STREAMABLE, HTTP_SSE)),
    Case("subscription/result-before-ack", ILLEGAL,
         "A listen gets its result at once, and no acknowledgment.", "listen.ack-first",
         once(SUBSCRIBED, Instead(_result(), _STOP), seconds=1.5), ENDS,
         report="modelcontextprotocol/inspector/issues/2097"),
    Case("subscription/cancelled-before-ack", ILLEGAL,
         "A listen is cancelled before it is acknowledged.", "listen.ack-first",
         once(SUBSCRIBED, Instead(_cancelled(), _STOP)), ENDS),
    Case("subscription/closes-before-ack", GREY, "A listen's stream ends with nothing on it.",
         "listen.ack-first", once(SUBSCRIBED, Instead(END)), ENDS, transports=(STREAMABLE,),
         report="agentfront/frontmcp/pull/515"),
    Case("subscription/drops-before-ack", GREY,
         "A listen's connection breaks before the acknowledgment.", "listen.ack-first",
         once(SUBSCRIBED, Instead(Pause(), Drop())), ENDS, transports=(STREAMABLE,)),
    Case("subscription/refused", LEGAL,
         "resources/subscribe gets an error, or each listen does for a second and a half.",
         "rpc.errors",
         once(SUBSCRIBED, Instead(_FAILURE, _STOP), seconds=1.5, when={"modern": True})
         + once(SUBSCRIBED, Instead(_FAILURE), when={"modern": False}),
         ENDS),
    Case("subscription/listen-not-found", GREY,
         "A listen gets 404 and -32601, though subscriptions are declared, and the rest goes on"
         " working.",
         "http.method-404", once(SUBSCRIBED, NOT_FOUND), ENDS, transports=(STREAMABLE,),
         report="charmbracelet/crush/pull/3651"),
    Case("subscription/change-during-gap", LEGAL,
         "The resource changes between two listens, so only reading again shows it.",
         "listen.graceful", once(UPDATE, Instead(_result(), _STOP)), ENDS,
         variants=(_GREY_ON_STDIO,)),
    Case("subscription/repeated-results", LEGAL,
         "For a second and a half, each listen is ended as soon as it is acknowledged.",
         "listen.graceful", once(SUBSCRIBED, After(_result(), _STOP), seconds=1.5), ENDS,
         variants=(_GREY_ON_STDIO,)),
    Case("subscription/reopening-refused", ILLEGAL,
         "The GET stream closes, and the next GET gets 409.", "http.get",
         once(UPDATE, After(END)) + once(OPEN, Respond(409), when={"faults_so_far": 1}), ENDS,
         transports=(STREAMABLE,), report="render-oss/render-mcp-server/issues/26"),
    Case("subscription/repeated-closes", LEGAL,
         "For a second and a half, each long-lived stream closes as soon as it opens.",
         "c.stream-loss", once(OPEN, After(END), seconds=1.5), ENDS, transports=(STREAMABLE,),
         report=f"{PY_SDK}/issues/3257"),
    Case("subscription/session-expires", LEGAL,
         "The session expires while the client waits, and its subscription with it.",
         "c.reinit-404", once(UPDATE, Only(Effect("expire sessions"))),
         Expected(ends=True, actions=(NEW_SESSION,), rules=("c.reinit-404",)),
         transports=(STREAMABLE,), report="Cocoanetics/SwiftMCP/issues/179", smoke=True),
    Case("subscription/resume-after-gap", LEGAL,
         "The GET stream breaks, and only Last-Event-ID or a fresh read brings what was missed.",
         "c.resume", once(UPDATE, Only(Pause(), Drop())), ENDS, revisions=(V2025_11_25,),
         transports=(STREAMABLE,), serves={"resumable": True},
         report="modelcontextprotocol/inspector/issues/723"),
    Case("subscription/retry-is-honoured", LEGAL,
         "The server sends retry: 1200 and closes the GET stream.", "c.retry",
         once(UPDATE, Only(Raw(sse.retry(1200), "retry"), END)),
         Expected(ends=True, actions=(_RECONNECTS, _KEEPS_SESSION), rules=("c.retry",)),
         transports=(STREAMABLE,), serves={"resumable": True},
         report="simonx1/ruby-mcp-client/pull/168"),
)
# fmt: on
