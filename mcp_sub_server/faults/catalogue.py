"""Every case, by id."""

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
from mcp_sub_server.faults.context import InjectionPoint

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

CONTROL = Case(
    "control",
    "legal",
    "The plainest possible traffic.",
    "res.updated",
    (On(InjectionPoint.UPDATE, lambda ctx: ctx.steps),),
)
