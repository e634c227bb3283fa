"""The cases that need several calls, or arguments: most are on headers that mirror an argument.

Such a case lists the arguments to use as the schema's first example, and at the end of the tool's
description, since some libraries drop the keywords of a schema that they do not know.
"""

import json

from mcp_sub_server.faults.kinds import First, Instead, Respond, Set
from mcp_sub_server.faults.points import ANSWER, LIST
from mcp_sub_server.faults.rewrite import Effect, Pause
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.grading.case import ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.grading.verdict import Grade
from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import MODERN
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE
from mcp_sub_server.workloads.common.cases.parts import (
    HOUR_MS,
    JSON,
    error,
    listed_after,
    listed_with,
    object_schema,
    other_tool,
    spoiled,
)
from mcp_sub_server.workloads.common.cases.tool_inputs import ECHOES, needing
from mcp_sub_server.workloads.common.review import FINAL_ANSWER, FIRST_ANSWER

_REGION = {"type": "string", "x-mcp-header": "Region"}
_SHARD = {"type": "integer", "x-mcp-header": "Shard"}
_DRAFT = {"type": "boolean", "x-mcp-header": "Draft"}


def _mirrored(
    case_id: str, description: str, arguments: Json, *, smoke: bool = False, **properties: Json
) -> Case:
    schema = object_schema(**properties) | {"examples": [arguments]}
    call = {"method": "tools/call", "params": {"arguments": arguments}}
    action = "call with the example arguments, which also end the tool's description"
    calls = Expectation(action, "inconclusive", message=call)
    example = f"Get the review's status. Example: {json.dumps(arguments)}"
    triggers = always(LIST, listed_with(inputSchema=schema, description=example))
    expected = Expected(actions=(calls,), rules=("c.headers",))
    return Case(
        case_id,
        LEGAL,
        description,
        "c.headers",
        triggers,
        expected,
        transports=(STREAMABLE,),
        smoke=smoke,
    )


def _wrongly_marked(
    case_id: str, description: str, *, smoke: bool = False, **properties: Json
) -> Case:
    tool = other_tool("decoy_${decoy_token}", inputSchema=object_schema(**properties))
    prints = Expectation("print the tools that it kept", "inconclusive", prints="tools")
    expected = Expected(actions=(prints,), forbidden_by="c.header-tool")
    description += " That tool must be left out, and the other kept."
    return Case(
        case_id,
        ILLEGAL,
        description,
        "tool.header",
        always(LIST, listed_after(tool)),
        expected,
        transports=(STREAMABLE,),
        smoke=smoke,
    )


def _lists_again(otherwise: Grade, rule: str = "") -> Expectation:
    return Expectation("list the tools again", otherwise, rule, message={"method": "tools/list"})


# fmt: off
CASES = (
    _mirrored("tools/header-of-a-string", "A string argument is marked with x-mcp-header.",
              {"region": "us-west1"}, region=_REGION),
    _mirrored("tools/header-of-an-integer", "A marked integer is negative, and beyond 32 bits.",
              {"shard": -(2**40)}, shard=_SHARD),
    _mirrored("tools/header-of-a-boolean", "A marked boolean is true, in lower case.",
              {"draft": True}, draft=_DRAFT),
    _mirrored("tools/header-of-falsy-values", "Marked arguments are 0 and false, which are values.",
              {"shard": 0, "draft": False}, shard=_SHARD, draft=_DRAFT),
    _mirrored("tools/header-of-a-nested-argument", "The marked argument is inside an object.",
              {"where": {"region": "us-west1"}}, where=object_schema(region=_REGION), smoke=True),
    _mirrored("tools/header-of-an-absent-argument",
              "A marked argument is left out, and so must its header be.", {"note": "x"},
              region=_REGION, note={"type": "string"}),
    _mirrored("tools/header-beyond-ascii", "A marked argument is not ASCII, and so needs base64.",
              {"region": "Zürich"}, region=_REGION),
    _mirrored("tools/header-with-a-line-break",
              "A marked argument has a line break, and so needs base64.",
              {"region": "us\nX-Injected: 1"}, region=_REGION),
    _mirrored("tools/header-with-outer-spaces",
              "A marked argument has spaces around it, and so needs base64.",
              {"region": " padded "}, region=_REGION),
    _mirrored("tools/header-that-looks-encoded",
              "A marked argument looks like base64 already, and so must be encoded again.",
              {"region": "=?base64?dXM=?="}, region=_REGION),
    _wrongly_marked("tools/header-name-is-no-token",
                    "Another tool names a header with a space in it.",
                    region=_REGION | {"x-mcp-header": "My Region"}),
    _wrongly_marked("tools/header-named-twice",
                    "Another tool names one header twice, in two letter cases.", region=_REGION,
                    zone=_REGION | {"x-mcp-header": "REGION"}),
    _wrongly_marked("tools/header-on-a-number",
                    "Another tool marks an argument of the type number.",
                    share={"type": "number", "x-mcp-header": "Share"}),
    _wrongly_marked("tools/header-under-items", "Another tool marks the items of an array.",
                    regions={"type": "array", "items": _REGION}, smoke=True),
    Case("tools/header-mismatch", LEGAL,
         "One call gets -32020, as after a change of the tool's schema.", "c.header-retry",
         once(ANSWER,
              Respond(400, JSON, error(errors.HEADER_MISMATCH, "Mcp-Param-Region is missing")),
              retried=True),
         Expected(ends=True, actions=(_lists_again("tolerated", "c.header-retry"),)),
         transports=(STREAMABLE,)),
    Case("tools/list-changes", LEGAL,
         "Between two calls, a change of the list is announced on the long-lived stream.",
         "list.changed",
         always(LIST, Set("result ttlMs", HOUR_MS), when={"modern": True}, setup=True)
         + once(FIRST_ANSWER, First(Effect("change tools"), Pause(0.3)))
         + once(ANSWER, First(Pause(0.3)), setup=True),
         Expected(actions=(_lists_again("inconclusive"),), repeats=("tools/list",)),
         serves={"offers": {"tools": True}}),
    Case("tools/input-then-another-call", LEGAL,
         "The call after a retry is a new one, and must have neither its state nor its responses.",
         "c.input-scope", once(FIRST_ANSWER, needing("one"), retried=True), ECHOES),
    Case("tools/input-result-with-ttl", LEGAL,
         "The result of a retried call has a ttlMs of an hour, though no call may be cached.",
         "c.cache-methods",
         once(ANSWER, needing("one"), retried=True) + once(ANSWER, Set("result ttlMs", HOUR_MS)),
         ECHOES),
    Case("jsonrpc/response-after-timeout", LEGAL,
         "A call is answered only once the client has given it up and called again.",
         "c.late-response",
         once(ANSWER, Instead()) + once(FINAL_ANSWER, spoiled(Set("id", "${faulted_request id}"))),
         Expected(ends=True, fails="for now", acted="tolerated",
                  actions=(Expectation("cancel the call", "inconclusive",
                                       message={"method": CANCELLED}),),
                  times_out_on=(HTTP_SSE, STDIO)),
         transports=(HTTP_SSE, STDIO),
         variants=(Variant(*MODERN, STDIO, kind=ILLEGAL, rule="cancel.stop"),)),
)
# fmt: on
