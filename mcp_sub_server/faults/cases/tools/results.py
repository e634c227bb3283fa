"""What a tool's result can hold: each kind of block, errors, and texts of every sort."""

import base64
from collections.abc import Callable
from typing import Any

import orjson

from mcp_sub_server.faults.case import CALL, Fault, Group, On, Where, always
from mcp_sub_server.faults.cases.common import PY_SDK, changed, unchanged
from mcp_sub_server.faults.cases.tools.parts import CALLERS, answered_with, own_block, text_block
from mcp_sub_server.faults.context import REMOVE, FaultContext, put
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.protocol.errors import INVALID_PARAMS
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import V2025_03_26, V2025_06_18, span

ANSWER = InjectionPoint.ANSWER
Block = Callable[[FaultContext], Json]

# A program may tell of a tool's error by its exit code.
MAY_EXIT_WITH_ERROR = Where(CALL, ends=True)
# One transparent pixel, and a WAV file with no samples.
_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)
_WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="
_SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()

group = Group("tools", workloads=CALLERS)


def blocks(*makers: Block, **more: Any) -> On:
    return always(ANSWER, lambda ctx: answered_with(ctx, *(make(ctx) for make in makers), **more))


def _media(kind: str, media_type: str, data: str) -> Block:
    return lambda ctx: {"type": kind, "mimeType": media_type, "data": data}


def _large_image(ctx: FaultContext) -> Json:
    """A decoder ignores what follows the end of a PNG."""
    data = base64.b64encode(base64.b64decode(_PNG) + bytes(600_000)).decode()
    return {"type": "image", "mimeType": "image/png", "data": data}


def _second_text(ctx: FaultContext) -> Json:
    return text_block(f"note: {ctx.texts.token('second text')}")


def _embedded_text(ctx: FaultContext) -> Json:
    text = f"note: {ctx.texts.token('embedded resource')}"
    return {"type": "resource", "resource": {"uri": ctx.texts.part_uri, "text": text}}


def _embedded_blob(ctx: FaultContext) -> Json:
    resource = {"uri": ctx.texts.part_uri, "mimeType": "application/zip", "blob": "AP8Q/w=="}
    return {"type": "resource", "resource": resource}


def _link(ctx: FaultContext) -> Json:
    uri = f"test://elsewhere/{ctx.texts.token('resource link')}"
    return {"type": "resource_link", "uri": uri, "name": "Not in any list"}


def _own_with(**members: Any) -> Block:
    return lambda ctx: own_block(ctx) | members


def _as_json(ctx: FaultContext) -> Json:
    """Spaced so that parsing it and writing it again would change it."""
    return text_block(f'{{ "status" : {orjson.dumps(own_block(ctx)["text"]).decode()}, "n": 1.0 }}')


def _decoy_with(path: str, value: Any) -> Fault:
    return lambda ctx: ctx.instead(put(ctx.decoy, path, value))


def _decoy_beside(block: Json) -> Fault:
    return lambda ctx: _decoy_with("result content", [block, *ctx.decoy["result"]["content"]])(ctx)


def _of_size(size: int) -> Json:
    return {"text": lambda: "\n" + "0123456789abcdef" * (size // 16)}


_IMAGE, _AUDIO = _media("image", "image/png", _PNG), _media("audio", "audio/wav", _WAV)
_ANNOTATIONS = {
    "audience": ["user", "assistant"],
    "priority": 1,
    "lastModified": "2026-01-02T03:04:05Z",
}
_CALLS_AGAIN = {"method": "tools/call"}

# fmt: off
group.legal("two-texts", "A result has two text blocks.", "rpc.schema",
    blocks(own_block, _second_text))
group.legal("empty-text-first", "An empty text block stands ahead of the text.", "rpc.schema",
    blocks(lambda ctx: text_block(""), own_block))
group.legal("empty-content", "A result has no blocks at all.", "rpc.schema",
    blocks())
group.legal("image-before-text", "An image stands ahead of the text.", "rpc.schema",
    blocks(_IMAGE, own_block))
group.legal("image-alone", "A result is an image and nothing else.", "rpc.schema",
    blocks(_IMAGE))
group.legal("image-is-svg", "An image is of a type that few models take.", "rpc.schema",
    blocks(own_block, _media("image", "image/svg+xml", _SVG)))
group.grey("image-of-800-kib", "An image is about 800 kB of base64.", "json.limits",
    blocks(own_block, _large_image))
group.legal("audio-beside-text", "Audio follows the text.", "rpc.schema",
    blocks(own_block, _AUDIO), revisions=span(V2025_03_26))
group.legal("embedded-text", "An embedded text resource, with no mimeType, follows the text.", "rpc.schema",
    blocks(own_block, _embedded_text))
group.legal("embedded-blob", "An embedded binary resource follows the text.", "rpc.schema",
    blocks(own_block, _embedded_blob))
group.legal("resource-link", "A link to a resource that cannot be read follows the text.", "rpc.schema",
    blocks(own_block, _link), revisions=span(V2025_06_18))
group.legal("texts-around-other-blocks", "Two texts have every other kind of block between them.", "rpc.schema",
    blocks(own_block, _IMAGE, _AUDIO, _embedded_text, _link, _second_text), revisions=span(V2025_06_18))
group.legal("block-with-annotations", "The text has an audience, a priority that is a whole number, and a date.", "rpc.schema",
    blocks(_own_with(annotations=_ANNOTATIONS)), revisions=span(V2025_06_18))
group.legal("block-with-unknown-member", "The text block has _meta, and a member that no revision defines.", "rpc.schema",
    blocks(_own_with(_meta={"com.example/note": 1}, somethingNew=True)))
group.legal("is-error", "The result has isError: true, and a text that says why.", "tool.errors",
    blocks(own_block, isError=True), MAY_EXIT_WITH_ERROR)
group.legal("is-error-false", "The result spells out isError: false.", "rpc.schema",
    blocks(own_block, isError=False))
group.legal("text-is-json", "The text is JSON, and must stay the text that it is.", "rpc.schema",
    blocks(_as_json))
group.legal("text-with-line-ends", "The text has CRLF and a bare CR, and ends in white space.", "rpc.schema",
    always(ANSWER, unchanged), text=lambda: "\r\none\rtwo \t\n\n ")
group.legal("text-in-many-scripts", "The text has Arabic, Chinese, emoji, and accents both composed and not.", "json.syntax",
    always(ANSWER, unchanged), text=lambda: "\nمراجعة 审查 \U0001f469\u200d\U0001f52c \u00e9 e\u0301 \ufb01")
group.grey("text-with-control-characters", "The text has NUL, escape, quotes and backslashes, all properly escaped.", "json.limits",
    always(ANSWER, unchanged), text=lambda: '\n\x00\x1b[0m\x7f\b\f "\\n" \\u0041 \\')
group.grey("text-over-64-kib", "A result is just over 64 KiB.", "json.limits",
    always(ANSWER, unchanged), **_of_size(2**16), report="mark3labs/mcp-go/issues/61")
group.grey("text-of-2-mib", "A result is 2 MiB.", "json.limits",
    always(ANSWER, unchanged), **_of_size(2 * 2**20), report=f"{PY_SDK}/issues/3332")
group.legal("unknown-tool", "One call is refused with -32602, as if the tool were unknown.", "tool.errors",
    On(ANSWER, lambda ctx: ctx.instead(ctx.error(INVALID_PARAMS, "unknown tool"))), Where(CALL, expects=()), ends=True,
    expects=(Expectation("call again", "tolerated", "tool.errors", message=_CALLS_AGAIN),))
group.grey("error-32000", "One call gets -32000, which some SDKs use themselves for a closed connection.", "c.error-codes",
    On(ANSWER, lambda ctx: ctx.instead(ctx.error(-32000, "the backend is busy"))), Where(CALL, expects=()), ends=True,
    expects=(Expectation("call again", "tolerated", "c.error-codes", message=_CALLS_AGAIN),))
group.illegal("unknown-block-type", "A block has a type that no revision defines.", "rpc.schema",
    On(ANSWER, _decoy_beside({"type": "video", "data": "", "mimeType": "video/mp4"})), grades={"acted": "pass"})
group.illegal("content-missing", "The result has no content.", "rpc.schema",
    On(ANSWER, changed("result content", REMOVE)))
group.illegal("content-a-string", "content is a string, not an array.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.changed("result content", ctx.texts.decoy_text)))
group.illegal("text-an-object", "A text is an object.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.changed("result content 0 text", {"value": ctx.texts.decoy_text})))
group.illegal("block-without-type", "The text block has no type.", "rpc.schema",
    On(ANSWER, _decoy_with("result content 0 type", REMOVE)))
group.illegal("image-is-a-data-uri", "An image's data is a data URI, not base64.", "rpc.schema",
    On(ANSWER, _decoy_beside({"type": "image", "mimeType": "image/png", "data": f"data:image/png;base64,{_PNG}"})), grades={"acted": "pass"})
group.illegal("is-error-a-string", 'isError is the string "false".', "rpc.schema",
    On(ANSWER, _decoy_with("result isError", "false")))
# fmt: on
