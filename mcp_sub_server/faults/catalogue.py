"""Every case, by id."""

from mcp_sub_server.faults.actions import Action, Pause
from mcp_sub_server.faults.case import Case, On
from mcp_sub_server.faults.cases import (
    envelope,
    http_framing,
    http_status,
    json_text,
    lifecycle,
    resource,
    sse,
    stdio,
    subscription,
    subscription_endings,
)
from mcp_sub_server.faults.cases.common import unchanged
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.points import InjectionPoint

_MODULES = (
    sse,
    http_framing,
    http_status,
    json_text,
    envelope,
    lifecycle,
    subscription,
    subscription_endings,
    resource,
    stdio,
)

CASES = {case.id: case for module in _MODULES for case in module.group.cases}


# `fuzz --smoke` runs those of these that apply. Each has found a fault in a real client.
SMOKE: tuple[str, ...] = (
    "sse/bom-opens-response",
    "sse/cut-mid-event",
    "http/stream-ends-unanswered",
    "http/error-500",
    "lifecycle/session-gone-at-request",
)


def _late_acknowledgment(ctx: FaultContext) -> list[Action]:
    """Shows whether the client waits for it, which the cases on the acknowledgment rely on."""
    return ctx.before(Pause(0.3)) if ctx.revision.modern else list(ctx.steps)


CONTROL = Case(
    "control",
    "legal",
    "The plainest possible traffic.",
    "res.updated",
    (
        On(InjectionPoint.UPDATE_OR_ANSWER, unchanged),
        On(InjectionPoint.SUBSCRIBED, _late_acknowledgment, setup=True),
    ),
)
