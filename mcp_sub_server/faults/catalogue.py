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


# `fuzz --smoke` runs those of these that apply: one for each cause, and few that need a long wait.
# Each has a public report, or gave a client of docs/results a fail, a fragile or a tolerated.
SMOKE: tuple[str, ...] = (
    "sse/bare-cr",
    "sse/bom-opens-stream",
    "sse/bom-opens-response",
    "sse/unknown-fields",
    "sse/field-without-colon",
    "sse/id-without-data",
    "sse/unfinished-at-end",
    "http/media-type-case",
    "http/stream-ends-unanswered",
    "http/json-with-other-id",
    "http/listen-answered-as-json",
    "http/error-403-without-id",
    "http/redirect",
    "http/empty-200",
    "http/request-gets-202",
    "http/notification-gets-204",
    "http/get-405-on-reopening",
    "jsonrpc/invalid-utf-8",
    "jsonrpc/id-retyped",
    "jsonrpc/id-never-issued",
    "jsonrpc/request-in-modern-era",
    "jsonrpc/progress-after-response",
    "lifecycle/result-type-absent",
    "lifecycle/result-type-unknown",
    "lifecycle/probe-gets-invalid-params",
    "lifecycle/session-gone-at-request",
    "lifecycle/modern-error-at-probe",
    "subscription/session-expires",
    "subscription/uri-outside-filter",
    "subscription/update-foreign-id",
    "subscription/update-before-ack",
    "subscription/change-before-response",
    "resource/text-of-2-mib",
    "resource/mime-type-null",
    "resource/cache-hints-missing",
    "resource/uri-not-normalized",
    "tools/pages",
    "tools/entry-without-name",
    "tools/schema-with-odd-property-names",
    "tools/text-of-2-mib",
    "tools/output-schema-is-2020-12",
    "tools/structured-breaks-schema",
    "tools/header-of-a-nested-argument",
    "tools/header-under-items",
    "stdio/stderr-flood",
    "stdio/banner",
    "stdio/bom",
    "stdio/exits-while-idle",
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
