"""Structured content, and the output schemas that describe it."""

from collections.abc import Callable
from typing import Any

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import STREAMABLE, Fault, Group, On, always
from mcp_sub_server.faults.cases.common import changed
from mcp_sub_server.faults.cases.tools.parts import (
    CALLERS,
    ENTRY,
    answered_with,
    listed_with,
    object_schema,
    own_block,
)
from mcp_sub_server.faults.cases.tools.results import MAY_EXIT_WITH_ERROR
from mcp_sub_server.faults.cases.tools.schemas import DRAFT_07
from mcp_sub_server.faults.context import FaultContext, put
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import MODERN, V2025_06_18, V2025_11_25, span

LIST, ANSWER = InjectionPoint.LIST, InjectionPoint.ANSWER
_PLAIN_ANSWERS = InjectionPoint.FIRST_ANSWER | InjectionPoint.FINAL_ANSWER
_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_STATUS = object_schema(status=_STRING) | {"required": ["status"]}
_STRUCTURED = {"revisions": span(V2025_06_18)}
_LEGACY = {"revisions": span(V2025_06_18, V2025_11_25)}

group = Group("tools", workloads=CALLERS)

# Makes the structured content that holds a text.
Shape = Callable[[str], Any]


def _status(text: str) -> Json:
    return {"status": text}


def structured(shape: Shape = _status) -> Fault:
    """Beside the text, with a token of its own."""

    def fault(ctx: FaultContext) -> list[Action]:
        value = shape(f"note: {ctx.texts.token('structured content')}")
        return answered_with(ctx, own_block(ctx), structuredContent=value)

    return fault


def declaring(schema: Json, shape: Shape = _status) -> tuple[On, On]:
    """The tool is listed with this output schema, so its plain answers must meet it too."""

    def plain(ctx: FaultContext) -> list[Action]:
        return ctx.changed("result structuredContent", shape(own_block(ctx)["text"]))

    listing = listed_with(outputSchema=schema)
    return always(LIST, listing, setup=True), always(_PLAIN_ANSWERS, plain, setup=True)


def described(schema: Json, **members: Any) -> tuple[On, ...]:
    """Every answer has these members beside `status`, and the schema describes them."""

    def shape(text: str) -> Json:
        return _status(text) | members

    plain = declaring(schema, shape)[1]
    return always(LIST, listed_with(outputSchema=schema)), plain, always(ANSWER, structured(shape))


def _alone(ctx: FaultContext) -> list[Action]:
    note = f"note: {ctx.texts.token('structured content')}"
    return answered_with(ctx, structuredContent=_status(note))


def _spoiled(value: Any) -> Fault:
    return lambda ctx: ctx.instead(put(ctx.decoy, "result structuredContent", value))


def _breaks_schema(ctx: FaultContext) -> list[Action]:
    """It has the decoy's token too, since a host may show it in place of the text."""
    return list(_spoiled({"status": 2, "note": ctx.texts.decoy_text})(ctx))


def _network_ref(ctx: FaultContext) -> list[Action]:
    """The address is this run's own, so a fetch shows in its trace."""
    url = f"http://{ctx.header('Host')}{ctx.path.rstrip('/').rpartition('/')[0]}/schema"
    return ctx.changed(f"{ENTRY} outputSchema", object_schema(status={"$ref": url}))


def _with(**properties: Any) -> Json:
    return _STATUS | {"properties": {"status": _STRING, **properties}}


_NEVER_FETCHES = Expectation(
    "fetch the $ref", "fail", "c.ref-network", forbidden=True, path_ending="/schema"
)

# fmt: off
group.legal("structured-beside-text", "Structured content stands beside the text, and the tool has no output schema.", "rpc.schema",
    always(ANSWER, structured()), **_STRUCTURED)
group.grey("structured-alone", "Structured content stands beside an empty content, without the text that should repeat it.", "tool.output",
    always(ANSWER, _alone))
group.legal("output-schema", "The tool has an output schema, and its results meet it.", "tool.output",
    *described(_STATUS))
group.legal("output-with-more-members", "Structured content has a member that its open schema does not name.", "tool.output",
    *described(_STATUS, somethingNew=[2030]))
group.legal("output-schema-with-defs", "The output schema has a $ref into $defs, and a type array.", "tool.output",
    *described(_with(by={"$ref": "#/$defs/Name"}) | {"$defs": {"Name": {"type": ["string", "null"]}}}, by=None))
group.legal("output-integer-as-float", "A number that the schema calls an integer is written 1.0, which is one.", "c.dialect",
    *described(_with(count=_INTEGER), count=1.0))
group.legal("output-schema-is-2020-12", "With no $schema, the output is valid by 2020-12 but not by draft-07.", "c.dialect",
    *described(_with(range={"type": "array", "prefixItems": [_INTEGER, _INTEGER], "items": False}), range=[1, 2]))
group.legal("output-schema-is-draft-07", "The output schema declares draft-07, and is not valid as 2020-12. A client may refuse that dialect.", "c.dialect",
    *described(_with(range={"type": "array", "items": [_INTEGER, _INTEGER]}) | {"$schema": DRAFT_07}, range=[1, 2]), ends=True)
group.legal("output-schema-of-unknown-dialect", "The output schema declares a dialect that nobody knows.", "c.dialect",
    *described(_STATUS | {"$schema": "urn:example:dialect"}), ends=True)
group.grey("output-breaks-a-format", "A string is not the date-time that its format names, which 2020-12 takes for a remark.", "c.dialect",
    *described(_with(at={"type": "string", "format": "date-time"}), at="2026-01-02 03:04"))
group.legal("output-schema-with-network-ref", "The output schema has a $ref to an HTTP address.", "c.ref-network",
    always(LIST, _network_ref), always(InjectionPoint.EVERY_ANSWER, lambda ctx: ctx.changed("result structuredContent", _status(own_block(ctx)["text"])), setup=True),
    expects=(_NEVER_FETCHES,), ends=True, transports=(STREAMABLE,), needs="list the tools")
group.grey("error-without-structured", "A result with isError has no structured content, though the tool has an output schema.", "tool.errors",
    *declaring(_STATUS), always(ANSWER, changed("result isError", True)), MAY_EXIT_WITH_ERROR, **_STRUCTURED)
group.legal("structured-an-array", "Structured content is an array, as its schema says.", "tool.output",
    *declaring({"type": "array", "items": _STRING}, lambda text: [text]), always(ANSWER, structured(lambda text: [text])), revisions=MODERN)
group.legal("structured-is-false", "Structured content is false, as its schema allows.", "tool.output",
    *declaring({"type": ["boolean", "object"]}), always(ANSWER, lambda ctx: answered_with(ctx, own_block(ctx), structuredContent=False)), revisions=MODERN)
group.illegal("structured-breaks-schema", "Structured content does not meet the output schema.", "tool.output",
    *declaring(_STATUS), On(ANSWER, _breaks_schema))
group.illegal("structured-missing", "The tool has an output schema, and a result has no structured content.", "tool.output",
    *declaring(_STATUS), On(ANSWER, lambda ctx: ctx.instead(ctx.decoy)))
group.illegal("structured-null", "Structured content is null, where it must be an object.", "rpc.schema",
    On(ANSWER, _spoiled(None)), **_LEGACY)
# fmt: on
