"""Arguments that a client must repeat in HTTP headers, and tools that ask for that wrongly.

A case lists the arguments to use as the schema's first example.
"""

from typing import Any

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import STREAMABLE, TOOLS, Group, On, always
from mcp_sub_server.faults.cases.tools.parts import (
    listed_after,
    listed_with,
    object_schema,
    other_tool,
)
from mcp_sub_server.faults.context import JSON, FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.protocol.errors import HEADER_MISMATCH
from mcp_sub_server.protocol.jsonrpc import Json

LIST = InjectionPoint.LIST

group = Group("tools", workloads=(TOOLS,), transports=(STREAMABLE,))


def marked(header: str, kind: str = "string") -> Json:
    return {"type": kind, "x-mcp-header": header}


def mirrored(slug: str, description: str, arguments: Json, **properties: Any) -> None:
    schema = object_schema(**properties) | {"examples": [arguments]}
    call = {"method": "tools/call", "params": {"arguments": arguments}}
    group.legal(
        f"header-{slug}",
        description,
        "c.headers",
        always(LIST, listed_with(inputSchema=schema)),
        graded_rules=("c.headers",),
        expects=(Expectation("call with the example's arguments", "inconclusive", message=call),),
    )


def invalid(slug: str, description: str, **properties: Any) -> None:
    def fault(ctx: FaultContext) -> list[Action]:
        name = f"decoy_{ctx.texts.token('decoy')}"
        return list(listed_after(other_tool(name, inputSchema=object_schema(**properties)))(ctx))

    group.illegal(
        f"header-{slug}",
        f"{description} That tool must be left out, and the other kept.",
        "tool.header",
        always(LIST, fault),
        forbidden_by="c.header-tool",
        grades={"gave up": "tolerated"},
        expects=(Expectation("print the tools that it kept", "inconclusive", prints="tools"),),
    )


def _mismatch(ctx: FaultContext) -> list[Action]:
    return ctx.reply(400, JSON, ctx.error(HEADER_MISMATCH, "Mcp-Param-Region is missing"))


_REGION = marked("Region")

# fmt: off
mirrored("of-a-string", "A string argument is marked with x-mcp-header.", {"region": "us-west1"}, region=_REGION)
mirrored("of-an-integer", "A marked integer is negative, and beyond 32 bits.", {"shard": -(2**40)}, shard=marked("Shard", "integer"))
mirrored("of-a-boolean", "A marked boolean is true, in lower case.", {"draft": True}, draft=marked("Draft", "boolean"))
mirrored("of-falsy-values", "Marked arguments are 0 and false, which are values.", {"shard": 0, "draft": False}, shard=marked("Shard", "integer"), draft=marked("Draft", "boolean"))
mirrored("of-a-nested-argument", "The marked argument is inside an object.", {"where": {"region": "us-west1"}}, where=object_schema(region=_REGION))
mirrored("of-an-absent-argument", "A marked argument is left out, and so must its header be.", {"note": "x"}, region=_REGION, note={"type": "string"})
mirrored("beyond-ascii", "A marked argument is not ASCII, and so needs base64.", {"region": "Zürich"}, region=_REGION)
mirrored("with-a-line-break", "A marked argument has a line break, and so needs base64.", {"region": "us\nX-Injected: 1"}, region=_REGION)
mirrored("with-outer-spaces", "A marked argument has spaces around it, and so needs base64.", {"region": " padded "}, region=_REGION)
mirrored("that-looks-encoded", "A marked argument looks like base64 already, and so must be encoded again.", {"region": "=?base64?dXM=?="}, region=_REGION)
invalid("name-is-no-token", "Another tool names a header with a space in it.", region=marked("My Region"))
invalid("named-twice", "Another tool names one header twice, in two letter cases.", region=_REGION, zone=marked("REGION"))
invalid("on-a-number", "Another tool marks an argument of the type number.", share=marked("Share", "number"))
invalid("under-items", "Another tool marks the items of an array.", regions={"type": "array", "items": _REGION})
group.legal("header-mismatch", "One call gets -32020, as after a change of the tool's schema.", "c.header-retry",
    On(InjectionPoint.ANSWER, _mismatch, retried=True), ends=True, grades={"gave up": "tolerated"},
    expects=(Expectation("list the tools again", "tolerated", "c.header-retry", message={"method": "tools/list"}),))
# fmt: on
