"""Each way in which a subscription is refused or ends, and coming back afterwards."""

from dataclasses import replace

from mcp_sub_server.faults.actions import Action, Effect, Pause, StopListening
from mcp_sub_server.faults.case import (
    HTTP_SSE,
    STDIO,
    STREAMABLE,
    SUBSCRIBE,
    Fault,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases.common import (
    GO_SDK,
    NEW_SESSION,
    PRIMED,
    PY_SDK,
    RESUMES,
    SESSIONS,
    TS_SDK,
    method_not_found,
)
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands, Expectation
from mcp_sub_server.protocol import errors, meta, sse
from mcp_sub_server.protocol.jsonrpc import Json, result
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.server import operations
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.settings import WORKLOADS
from mcp_sub_server.wire.steps import END, Drop, Raw

ACK = SUBSCRIBED = InjectionPoint.SUBSCRIBED
UPDATE, ANSWER, OPEN = InjectionPoint.UPDATE, InjectionPoint.ANSWER, InjectionPoint.OPEN
STOP = StopListening()
_STREAMS = {"transports": (STREAMABLE, HTTP_SSE)}
_GET = {"revisions": SESSIONS, "transports": (STREAMABLE,)}
_RESUMING = {"revisions": PRIMED, "transports": (STREAMABLE,), "resumable": True}
_RETRY_MS = 1200
# The schema has the server's notifications/cancelled on stdio alone.
# One page has the server end a listen with its result, and another with notifications/cancelled.
_GREY_ON_STDIO = Where(STDIO, kind="grey")
_GREY_ON_HTTP = Where(STREAMABLE, kind="grey")
_RECONNECTS = (
    Expectation("reconnect", "inconclusive", verb="GET"),
    Expectation("start afresh", "inconclusive", forbidden=True, message={"method": "initialize"}),
)
group = Group("subscription", ends=True, workloads=(SUBSCRIBE,))


def _result(ctx: FaultContext) -> Json:
    tag = {meta.SUBSCRIPTION_ID: ctx.listen_id}
    return result(ctx.listen_id, {"resultType": "complete", "_meta": tag})


def _cancelled(ctx: FaultContext) -> Json:
    return ctx.notification(CANCELLED, {"requestId": ctx.listen_id})


def _failure(ctx: FaultContext) -> Json:
    return ctx.error(errors.INTERNAL_ERROR, "the subscription has failed")


def _refused(ctx: FaultContext) -> list[Action]:
    return ctx.instead(_failure(ctx), STOP) if ctx.revision.modern else ctx.instead(_failure(ctx))


def _is_resuming(ctx: FaultContext) -> bool:
    return (ctx.header("Last-Event-ID") or "").startswith("p")


async def _end_other_streams(run: Run) -> None:
    """A client may hold several GET streams, and the loss of only one would cost it nothing."""
    for stream in list(run.streams):
        if stream.session_id:
            stream.end("result")


def _breaking(*ending: Action) -> Fault:
    return lambda ctx: ctx.after(*ending, Effect(_end_other_streams))


def _hang_up(ctx: FaultContext) -> list[Action]:
    return ctx.instead(Raw(sse.retry(150), "retry"))


# fmt: off
group.legal("ends-with-result", "The server ends the subscription gracefully, with its result.", "listen.graceful",
    _GREY_ON_STDIO, On(UPDATE, lambda ctx: ctx.after(_result(ctx), STOP)), report=f"{GO_SDK}/pull/1283")
group.legal("ends-with-cancelled", "The server ends the subscription with notifications/cancelled.", "cancel.listen-only",
    On(UPDATE, lambda ctx: ctx.after(_cancelled(ctx), STOP)), _GREY_ON_HTTP, report=f"{TS_SDK}/pull/2322")
group.legal("ends-with-both", "The server sends notifications/cancelled, and then the result.", "listen.graceful",
    On(UPDATE, lambda ctx: ctx.after(_cancelled(ctx), _result(ctx), STOP)), _GREY_ON_HTTP)
group.grey("ends-with-error", "The server ends an acknowledged subscription with an error.", "listen.graceful",
    On(UPDATE, lambda ctx: ctx.after(_failure(ctx), STOP)))
group.grey("result-then-silence", "The result comes, but the stream stays open.", "listen.graceful",
    On(UPDATE, lambda ctx: ctx.after(_result(ctx), Pause(600))), transports=(STREAMABLE,))
group.grey("update-after-result", "An update follows the result that ended the subscription.", "listen.graceful",
    On(UPDATE, lambda ctx: ctx.after(_result(ctx), ctx.decoy, STOP)))
group.legal("stream-closes", "The stream ends as HTTP prescribes, without a word.", "c.stream-loss",
    On(UPDATE, _breaking(END)), **_STREAMS)
group.legal("stream-drops", "The connection closes in mid-stream.", "c.stream-loss",
    On(UPDATE, _breaking(Pause(), Drop())), **_STREAMS)
group.legal("stream-resets", "The connection is reset in mid-stream.", "c.stream-loss",
    On(UPDATE, _breaking(Pause(), Drop(reset=True))), **_STREAMS)
group.legal("stream-drops-mid-event", "The connection closes in the middle of an update.", "sse.fields",
    On(UPDATE, lambda ctx: ctx.instead(Raw(ctx.step.encode()[:50]), Pause(), Drop())), **_STREAMS)
group.illegal("result-before-ack", "A listen gets its result at once, and no acknowledgment.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.instead(_result(ctx), STOP), seconds=1.5), report="modelcontextprotocol/inspector/issues/2097")
group.illegal("cancelled-before-ack", "A listen is cancelled before it is acknowledged.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.instead(_cancelled(ctx), STOP)))
group.grey("closes-before-ack", "A listen's stream ends with nothing on it.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.instead(END)), transports=(STREAMABLE,), report="agentfront/frontmcp/pull/515")
group.grey("drops-before-ack", "A listen's connection breaks before the acknowledgment.", "listen.ack-first",
    On(ACK, lambda ctx: ctx.instead(Pause(), Drop())), transports=(STREAMABLE,))
group.legal("refused", "resources/subscribe gets an error, or each listen does for a second and a half.", "rpc.errors",
    On(SUBSCRIBED, _refused, seconds=1.5, when=lambda ctx: ctx.revision.modern),
    On(SUBSCRIBED, _refused, when=lambda ctx: not ctx.revision.modern))
group.grey("listen-not-found", "A listen gets 404 and -32601, though subscriptions are declared, and the rest goes on working.", "http.method-404",
    On(ACK, method_not_found), transports=(STREAMABLE,), report="charmbracelet/crush/pull/3651")
group.legal("change-during-gap", "The resource changes between two listens, so only reading again shows it.", "listen.graceful",
    _GREY_ON_STDIO, On(UPDATE, lambda ctx: ctx.instead(_result(ctx), STOP)))
group.legal("repeated-results", "For a second and a half, each listen is ended as soon as it is acknowledged.", "listen.graceful",
    _GREY_ON_STDIO, On(ACK, lambda ctx: ctx.after(_result(ctx), STOP), seconds=1.5))
group.legal("repeated-closes", "For a second and a half, each long-lived stream closes as soon as it opens.", "c.stream-loss",
    On(OPEN, lambda ctx: [*ctx.steps, END], seconds=1.5), transports=(STREAMABLE,), report=f"{PY_SDK}/issues/3257")
group.illegal("reopening-refused", "The GET stream closes, and the next GET gets 409.", "http.get",
    On(UPDATE, lambda ctx: ctx.after(END)), On(OPEN, lambda ctx: ctx.reply(409), when=lambda ctx: ctx.earlier_faults),
    **_GET, report="render-oss/render-mcp-server/issues/26")
group.legal("session-expires", "The session expires while the client waits, and its subscription with it.", "c.reinit-404",
    On(UPDATE, lambda ctx: [Effect(operations.expire_sessions)]), expects=(NEW_SESSION,), graded_rules=("c.reinit-404",), **_GET, report="Cocoanetics/SwiftMCP/issues/179")
group.legal("resume-after-gap", "The GET stream breaks, and only Last-Event-ID or a fresh read brings what was missed.", "c.resume",
    On(UPDATE, lambda ctx: [Pause(), Drop()]), **_RESUMING, report="modelcontextprotocol/inspector/issues/723")
group.legal("retry-is-honoured", "The server sends retry: 1200 and closes the GET stream.", "c.retry",
    On(UPDATE, lambda ctx: [Raw(sse.retry(_RETRY_MS), "retry"), END]), **_RESUMING, demands=Demands(retry_ms=_RETRY_MS), expects=_RECONNECTS, report="simonx1/ruby-mcp-client/pull/168")
group.legal("response-after-resuming", "A request's stream closes after its priming event, and the response waits for a GET.", "c.resume",
    On(ANSWER, _hang_up), **_RESUMING, expects=(RESUMES,), workloads=WORKLOADS)
group.grey("resuming-never-answers", "Each attempt to resume a request's stream is closed with nothing on it.", "c.resume",
    On(ANSWER, _hang_up), always(OPEN, lambda ctx: [ctx.head, END], when=_is_resuming), **_RESUMING, workloads=WORKLOADS, left_waiting=(STREAMABLE,), report=f"{PY_SDK}/issues/2393")
group.legal("retry-on-request-stream", "A request's stream closes after retry: 1200, and the response waits for a GET.", "c.retry",
    On(ANSWER, lambda ctx: ctx.instead(Raw(sse.retry(_RETRY_MS), "retry"))), **_RESUMING, demands=Demands(retry_ms=_RETRY_MS),
    expects=(replace(RESUMES, otherwise="inconclusive"),), workloads=WORKLOADS)
# fmt: on
