"""Every case, by id."""

from mcp_sub_server.faults.actions import Action, Pause
from mcp_sub_server.faults.case import Case, On
from mcp_sub_server.faults.cases import lifecycle, resource, sse, stdio
from mcp_sub_server.faults.cases.common import unchanged
from mcp_sub_server.faults.cases.http import framing, status
from mcp_sub_server.faults.cases.jsonrpc import envelope, progress, text
from mcp_sub_server.faults.cases.subscription import endings, lasting
from mcp_sub_server.faults.cases.tools import headers, inputs, lists, results, schemas, structured
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.points import InjectionPoint

_MODULES = (
    sse,
    *(framing, status),
    *(text, envelope, progress),
    lifecycle,
    *(lasting, endings),
    resource,
    *(lists, schemas, results, structured, headers, inputs),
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
