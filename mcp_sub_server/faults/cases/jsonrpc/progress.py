"""Progress, logs and cancellation, while the client waits for a response."""

from typing import Any

from mcp_sub_server.faults.actions import Action, Pause
from mcp_sub_server.faults.case import (
    HTTP_SSE,
    STDIO,
    TOOLS,
    Fault,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases.common import LOGGING, SHOULD_COPE
from mcp_sub_server.faults.context import FaultContext, put, retyped
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json, notification
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_03_26, span

ANSWER = InjectionPoint.ANSWER
_HAS_TOKEN = {"needs": "give its requests a progress token"}
_ONE_CHANNEL = (HTTP_SSE, STDIO)

group = Group("jsonrpc")


def _token(ctx: FaultContext) -> Any:
    return meta.of(ctx.request).get("progressToken")


def _progress(token: Any, progress: float, **more: Any) -> Json:
    params = {"progressToken": token, "progress": progress, **more}
    return notification("notifications/progress", params)


def with_token(fault: Fault, times: int | None = 1) -> On:
    return On(ANSWER, fault, times, when=lambda ctx: _token(ctx) is not None)


def _in_fractions(ctx: FaultContext) -> list[Action]:
    steps = (_progress(_token(ctx), it, total=1, message="at work") for it in (0, 0.5, 1))
    return ctx.before(*steps, Pause(0.1))


def _flood(ctx: FaultContext) -> list[Action]:
    return ctx.before(ctx.joined(*(_progress(_token(ctx), n) for n in range(2000))))


def _logs(*data: Any) -> Fault:
    logs = [notification("notifications/message", {"level": "error", "data": it}) for it in data]
    return lambda ctx: ctx.before(*logs)


def _late_response(ctx: FaultContext) -> list[Action]:
    return ctx.before(put(ctx.decoy, "id", ctx.earlier_request["id"]))


_CANCELS = Expectation("cancel the call", "inconclusive", message={"method": CANCELLED})

# fmt: off
group.legal("progress-in-fractions", "Progress goes from 0 to 1 in fractions, with a total and a message.", "progress.order",
    with_token(_in_fractions, None), revisions=span(V2025_03_26), **_HAS_TOKEN)
group.grey("progress-flood", "Two thousand progress notifications precede the response.", "progress.order",
    with_token(_flood), **_HAS_TOKEN)
group.illegal("progress-goes-back", "Progress falls, and then passes its total.", "progress.order",
    with_token(lambda ctx: ctx.before(*(_progress(_token(ctx), it, total=2) for it in (2, 1, 3)), Pause(0.1))), **_HAS_TOKEN)
group.illegal("progress-token-retyped", "Progress has the right token in the wrong type.", "progress.order",
    with_token(lambda ctx: ctx.before(_progress(retyped(_token(ctx)), 1))), **_HAS_TOKEN)
group.illegal("progress-after-response", "Progress, with the request's own token, follows its response.", "progress.order",
    with_token(lambda ctx: ctx.after(_progress(_token(ctx), 1))), transports=_ONE_CHANNEL, **_HAS_TOKEN, report="anthropics/claude-code/issues/47765")
group.legal("log-data-of-any-type", "Log messages have a string, a number and null as their data.", "rpc.schema",
    always(ANSWER, _logs("it is slow", 0, None)), revisions=LEGACY, offers=LOGGING)
group.illegal("cancel-names-clients-request", "The server cancels the client's own request, and then answers it.", "cancel.own",
    On(ANSWER, lambda ctx: ctx.before(notification(CANCELLED, {"requestId": ctx.message["id"]}), Pause(0.1))), grades=SHOULD_COPE)
group.legal("response-after-timeout", "A call is answered only once the client has given it up and called again.", "c.late-response",
    Where(*MODERN, STDIO, kind="illegal", rule="cancel.stop"), On(ANSWER, lambda ctx: ctx.instead()), On(InjectionPoint.FINAL_ANSWER, _late_response), expects=(_CANCELS,), grades={"acted": "tolerated"},
    ends=True, transports=_ONE_CHANNEL, left_waiting=_ONE_CHANNEL, workloads=(TOOLS,))
# fmt: on
