"""What the cases on tools are made of."""

from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import CALL, TOOLS, Fault
from mcp_sub_server.faults.context import FaultContext, put
from mcp_sub_server.faults.texts import PARTS, digest
from mcp_sub_server.protocol.jsonrpc import Json

CALLERS = (TOOLS, CALL)
# The workload's own tool, in the answer to tools/list.
ENTRY = "result tools 0"


def other_tool(name: str, **members: Any) -> Json:
    """One that the workload does not call."""
    schema = {"type": "object", "properties": {}}
    return {"name": name, "description": "Another tool.", "inputSchema": schema} | members


def listed_with(**members: Any) -> Fault:
    """The workload's own tool has these members."""
    return lambda ctx: ctx.changed(ENTRY, ctx.message["result"]["tools"][0] | members)


def listed_after(*others: Any) -> Fault:
    return lambda ctx: ctx.changed("result tools", [*others, *ctx.message["result"]["tools"]])


def object_schema(**properties: Any) -> Json:
    return {"type": "object", "properties": properties}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def own_block(ctx: FaultContext) -> Json:
    """The text block that the tool gave."""
    block: Json = ctx.message["result"]["content"][0]
    return block


def answered_with(ctx: FaultContext, *content: Json, **more: Any) -> list[Action]:
    """A valid result. The terms then say what a caller must print, and which tokens it holds."""
    message = put(ctx.message, "result", ctx.message["result"] | {"content": content, **more})
    spelled = str(message)
    tokens = {name: ctx.texts.token(name) for name in PARTS if ctx.texts.token(name) in spelled}
    own = {name: it for name, it in ctx.terms.tokens.items() if it in spelled or name == "final"}
    printed = "\n".join(block["text"] for block in content if block["type"] == "text")
    is_one_text = len(content) == 1 and content[0]["type"] == "text"
    ctx.terms = replace(
        ctx.terms,
        tokens=own | tokens,
        digests=ctx.terms.digests | {"faulted": digest(printed)},
        several_parts=not is_one_text or bool(tokens) or "structuredContent" in more,
    )
    return ctx.instead(message)
