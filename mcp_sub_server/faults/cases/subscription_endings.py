"""Each way in which a subscription is refused or ends, and coming back afterwards."""

from mcp_sub_server.faults.actions import Action, Effect, Pause, StopListening
from mcp_sub_server.faults.case import HTTP_SSE, STREAMABLE, Group, On, always
from mcp_sub_server.faults.cases.common import GO_SDK, PRIMED, PY_SDK, SESSIONS, TS_SDK
from mcp_sub_server.faults.context import JSON, Hit, Moment
from mcp_sub_server.protocol import errors, meta, sse
from mcp_sub_server.protocol.jsonrpc import Json, result
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.steps import END, Drop, Raw

ACK = SUBSCRIBED = Moment.SUBSCRIBED
UPDATE, READ, OPEN = Moment.UPDATE, Moment.READ, Moment.OPEN
STOP = StopListening()
_STREAMS = {"transports": (STREAMABLE, HTTP_SSE)}
_GET = {"revisions": SESSIONS, "transports": (STREAMABLE,)}
_RESUMING = {"revisions": PRIMED, "transports": (STREAMABLE,), "resumable": True}
_RETRY_MS = 1200
group = Group("subscription", ends=True)


def _result(hit: Hit) -> Json:
    tag = {meta.SUBSCRIPTION_ID: hit.listen_id}
    return result(hit.listen_id, {"resultType": "complete", "_meta": tag})


def _cancelled(hit: Hit) -> Json:
    return hit.notification(CANCELLED, {"requestId": hit.listen_id})


def _failure(hit: Hit) -> Json:
    return hit.error(errors.INTERNAL_ERROR, "the subscription has failed")


def _refused(hit: Hit) -> list[Action]:
    return hit.instead(_failure(hit), STOP) if hit.revision.modern else hit.instead(_failure(hit))


def _not_found(hit: Hit) -> list[Action]:
    return hit.reply(404, JSON, hit.error(errors.METHOD_NOT_FOUND, "method not found"))


def _is_resuming(hit: Hit) -> bool:
    return (hit.header("Last-Event-ID") or "").startswith("p")


def _hang_up(hit: Hit) -> list[Action]:
    return hit.instead(Raw(sse.retry(150), "retry"))


# fmt: off
group.legal("ends-with-result", "The server ends the subscription gracefully, with its result.", "listen.graceful",
    On(UPDATE, lambda hit: hit.after(_result(hit), STOP)), report=f"{GO_SDK}/pull/1283")
group.legal("ends-with-cancelled", "The server ends the subscription with notifications/cancelled.", "cancel.listen-only",
    On(UPDATE, lambda hit: hit.after(_cancelled(hit), STOP)), report=f"{TS_SDK}/pull/2322")
group.grey("ends-with-both", "The server sends notifications/cancelled, and then the result.", "listen.graceful",
    On(UPDATE, lambda hit: hit.after(_cancelled(hit), _result(hit), STOP)))
group.grey("ends-with-error", "The server ends an acknowledged subscription with an error.", "listen.graceful",
    On(UPDATE, lambda hit: hit.after(_failure(hit), STOP)))
group.grey("result-then-silence", "The result comes, but the stream stays open.", "listen.graceful",
    On(UPDATE, lambda hit: hit.after(_result(hit), Pause(600))), transports=(STREAMABLE,))
group.grey("update-after-result", "An update follows the result that ended the subscription.", "listen.graceful",
    On(UPDATE, lambda hit: hit.after(_result(hit), hit.decoy, STOP)))
group.legal("stream-closes", "The stream ends as HTTP prescribes, without a word.", "c.stream-loss",
    On(UPDATE, lambda hit: hit.after(END)), **_STREAMS)
group.legal("stream-drops", "The connection closes in mid-stream.", "c.stream-loss",
    On(UPDATE, lambda hit: hit.after(Pause(), Drop())), **_STREAMS)
group.legal("stream-resets", "The connection is reset in mid-stream.", "c.stream-loss",
    On(UPDATE, lambda hit: hit.after(Pause(), Drop(reset=True))), **_STREAMS)
group.legal("stream-drops-mid-event", "The connection closes in the middle of an update.", "sse.fields",
    On(UPDATE, lambda hit: hit.instead(Raw(hit.step.encode()[:50]), Pause(), Drop())), **_STREAMS)
group.grey("result-before-ack", "A listen gets its result at once, and no acknowledgment.", "listen.ack-first",
    On(ACK, lambda hit: hit.instead(_result(hit), STOP), seconds=1.5), report="modelcontextprotocol/inspector/issues/2097")
group.illegal("cancelled-before-ack", "A listen is cancelled before it is acknowledged.", "listen.ack-first",
    On(ACK, lambda hit: hit.instead(_cancelled(hit), STOP)))
group.grey("closes-before-ack", "A listen's stream ends with nothing on it.", "listen.ack-first",
    On(ACK, lambda hit: hit.instead(END)), transports=(STREAMABLE,), report="agentfront/frontmcp/pull/515")
group.grey("drops-before-ack", "A listen's connection breaks before the acknowledgment.", "listen.ack-first",
    On(ACK, lambda hit: hit.instead(Pause(), Drop())), transports=(STREAMABLE,))
group.legal("refused", "resources/subscribe gets an error, or each listen does for a second and a half.", "rpc.errors",
    On(SUBSCRIBED, _refused, seconds=1.5, when=lambda hit: hit.revision.modern),
    On(SUBSCRIBED, _refused, when=lambda hit: not hit.revision.modern))
group.grey("listen-not-found", "A listen gets 404 and -32601, though subscriptions are declared, and the rest goes on working.", "http.method-404",
    On(ACK, _not_found), transports=(STREAMABLE,), report="charmbracelet/crush/pull/3651")
group.legal("change-during-gap", "The resource changes between two listens, so only reading again shows it.", "listen.graceful",
    On(UPDATE, lambda hit: hit.instead(_result(hit), STOP)))
group.legal("repeated-results", "For a second and a half, each listen is ended as soon as it is acknowledged.", "listen.graceful",
    On(ACK, lambda hit: hit.after(_result(hit), STOP), seconds=1.5))
group.legal("repeated-closes", "For a second and a half, each long-lived stream closes as soon as it opens.", "c.stream-loss",
    On(OPEN, lambda hit: [*hit.steps, END], seconds=1.5), transports=(STREAMABLE,), report=f"{PY_SDK}/issues/3257")
group.grey("reopening-refused", "The GET stream closes, and the next GET gets 409.", "http.get",
    On(UPDATE, lambda hit: hit.after(END)), On(OPEN, lambda hit: hit.reply(409), when=lambda hit: hit.after_fault),
    **_GET, report="render-oss/render-mcp-server/issues/26")
group.legal("session-expires", "The session expires while the client waits, and its subscription with it.", "c.reinit-404",
    On(UPDATE, lambda hit: [Effect(Run.expire_sessions)]), **_GET, report="Cocoanetics/SwiftMCP/issues/179")
group.legal("resume-after-gap", "The GET stream breaks, and only Last-Event-ID or a fresh read brings what was missed.", "c.resume",
    On(UPDATE, lambda hit: [Pause(), Drop()]), **_RESUMING, report="modelcontextprotocol/inspector/issues/723")
group.legal("retry-is-honoured", "The server sends retry: 1200 and closes the GET stream.", "c.retry",
    On(UPDATE, lambda hit: [Raw(sse.retry(_RETRY_MS), "retry"), END]), **_RESUMING, demands={"retry_ms": _RETRY_MS}, report="simonx1/ruby-mcp-client/pull/168")
group.legal("response-after-resuming", "A read's stream closes after its priming event, and the response waits for a GET.", "c.resume",
    On(READ, _hang_up), **_RESUMING)
group.grey("resuming-never-answers", "Each attempt to resume a read's stream is closed with nothing on it.", "c.resume",
    On(READ, _hang_up), always(OPEN, lambda hit: [hit.head, END], when=_is_resuming), **_RESUMING, left_waiting=(STREAMABLE,), report=f"{PY_SDK}/issues/2393")
# fmt: on
