"""The input schemas that a tool may have. None requires an argument, so each can be called."""

from typing import Any

from mcp_sub_server.faults.case import Group, On, Where, always
from mcp_sub_server.faults.cases.tools.parts import CALLERS, listed_with, object_schema
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import LEGACY, V2025_11_25, span

LIST = InjectionPoint.LIST
DRAFT_07 = "http://json-schema.org/draft-07/schema#"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}

group = Group("tools", workloads=CALLERS, needs="list the tools")


def whole(schema: Json) -> On:
    return always(LIST, listed_with(inputSchema=schema))


def taking(root: Json | None = None, /, **properties: Any) -> On:
    return whole(object_schema(**properties) | (root or {}))


def _nested(depth: int) -> Json:
    return object_schema(inner=_nested(depth - 1)) if depth else _STRING


# fmt: off
group.legal("schema-without-properties", "The schema says only that the arguments are an object.", "rpc.schema",
    whole({"type": "object"}))
group.legal("schema-of-no-arguments", "The schema has additionalProperties: false, as is recommended for no arguments.", "rpc.schema",
    whole({"type": "object", "additionalProperties": False}))
group.legal("schema-of-a-map", "A property is a map, whose additionalProperties is a schema.", "rpc.schema",
    taking(labels={"type": "object", "additionalProperties": _STRING}))
group.legal("schema-with-defs", "A property is a $ref into $defs.", "rpc.schema",
    taking({"$defs": {"Filter": object_schema(author=_STRING)}}, filter={"$ref": "#/$defs/Filter"}))
group.legal("schema-is-recursive", "A definition refers to itself.", "rpc.schema",
    taking({"$defs": {"Node": object_schema(children={"type": "array", "items": {"$ref": "#/$defs/Node"}})}}, tree={"$ref": "#/$defs/Node"}))
group.legal("schema-with-one-of", "A property is one of a string and an integer, and has no type of its own.", "rpc.schema",
    taking(review={"oneOf": [_STRING, _INTEGER]}))
group.legal("schema-with-any-of-at-root", "anyOf stands at the root, beside the type.", "rpc.schema",
    taking({"anyOf": [{"required": ["id"]}, {"maxProperties": 0}]}, id=_STRING))
group.legal("schema-with-type-array", "A property's type is an array, with null in it.", "rpc.schema",
    taking(since={"type": ["string", "null"], "default": None}))
group.legal("schema-with-boolean-property", "A property's schema is true, which only the modern era allows there.", "rpc.schema",
    taking(anything=True), Where(*LEGACY, kind="illegal", sole_answer=True))
group.legal("schema-with-boolean-items", "An array's items are the schema true.", "rpc.schema",
    taking(values={"type": "array", "items": True}))
group.legal("schema-with-empty-property", "A property's schema is empty, and so allows anything.", "rpc.schema",
    taking(value={}))
group.legal("schema-of-array-without-items", "An array does not say what its items are.", "rpc.schema",
    taking(values={"type": "array"}))
group.legal("schema-with-mixed-enum", "An enum has integers, an empty string and null.", "rpc.schema",
    taking(level={"enum": [1, 2, "", None]}))
group.legal("schema-with-exclusive-bounds", "exclusiveMinimum is a number, and another property has a const.", "rpc.schema",
    taking(limit={"type": "number", "exclusiveMinimum": 0}, kind={"const": "review"}))
group.legal("schema-with-unknown-format", "An integer has the format uint32, as Rust servers write it.", "rpc.schema",
    taking(limit={"type": "integer", "format": "uint32", "minimum": 0}))
group.grey("schema-with-unicode-pattern", "A pattern has a Unicode property and a lookahead, which JSON Schema allows but advises against.", "rpc.schema",
    taking(author={"type": "string", "pattern": "^(?!-)\\p{L}+$"}))
group.legal("schema-with-odd-property-names", "Properties are named type, properties, $ref and filter[a.b].", "rpc.schema",
    whole({"type": "object", "properties": dict.fromkeys(("type", "properties", "$ref", "filter[a.b]"), _STRING)}))
group.legal("schema-with-unknown-keywords", "The schema has keywords that JSON Schema does not define.", "rpc.schema",
    taking({"x-order": ["note"]}, note={"type": "string", "x-widget": "textarea"}))
group.legal("schema-declares-2020-12", "The schema declares 2020-12, and uses prefixItems.", "c.dialect",
    taking({"$schema": DRAFT_2020}, range={"type": "array", "prefixItems": [_INTEGER, _INTEGER]}))
group.legal("schema-declares-draft-07", "The schema declares draft-07, where items may be an array. A client may refuse that dialect.", "c.dialect",
    taking({"$schema": DRAFT_07}, range={"type": "array", "items": [_INTEGER, _INTEGER]}), ends=True)
group.grey("schema-is-deep", "Objects are nested 40 levels deep.", "json.limits",
    taking(inner=_nested(40)))
group.grey("schema-with-dangling-ref", "A $ref names a definition that is not there.", "tool.schema",
    taking(filter={"$ref": "#/$defs/Missing"}), grades={"gave up": "pass"})
group.illegal("schema-with-required-flag", "A property has required: true, as in draft-03.", "tool.schema",
    taking(note={"type": "string", "required": True}), revisions=span(V2025_11_25), sole_answer=True)
group.illegal("schema-is-empty", "The schema is {}, with no type.", "rpc.schema",
    whole({}), sole_answer=True)
# fmt: on
