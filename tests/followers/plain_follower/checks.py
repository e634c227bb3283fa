"""What the client checks of lists and results, and as much of JSON Schema as that takes."""

import re
from binascii import Error, a2b_base64

from . import Invalid
from .switches import on

_TYPES = {"object": dict, "array": list, "string": str, "boolean": bool, "null": type(None)}
_DIALECTS = (
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
)
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def need(condition, what):
    if not condition:
        raise Invalid(f"invalid {what}")


def is_base64(data):
    try:
        return type(data) is str and a2b_base64(data, strict_mode=True) is not None
    except (Error, ValueError):
        return False


def subschemas(schema):
    yield schema
    if type(schema) is dict:
        named = (schema.get(it, {}).values() for it in ("properties", "$defs"))
        items = schema.get("items", [])
        inner = [
            *(it for each in named for it in each),
            *(items if type(items) is list else [items]),
        ]
        for each in inner:
            yield from subschemas(each)


def check_tool(tool, modern):
    need(type(tool) is dict and type(tool.get("name")) is str, "tool")
    schema = tool.get("inputSchema")
    need(type(tool.get("description", "")) is str, "description")
    need(type(schema) is dict and schema.get("type") == "object", "inputSchema")
    need(modern or bool not in map(type, schema.get("properties", {}).values()), "property")
    for each in subschemas(schema):
        if type(each) is dict:
            need(type(each.get("required", [])) is list, "required")
            need("$ref" not in each or _referred(each, schema) is not None, "$ref")


def marks(schema, path=()):
    """Each x-mcp-header, with its schema and the path of its argument: None if it has no one."""
    if type(schema) is not dict:
        return
    if "x-mcp-header" in schema:
        yield schema["x-mcp-header"], schema, path
    for name, inner in schema.get("properties", {}).items():
        if not (path and on("mirrors-top-level-only")):
            yield from marks(inner, None if path is None else (*path, name))
    yield from marks(schema.get("items"), None)


def has_valid_marks(schema):
    found = list(marks(schema))
    names = [name if on("header-names-by-case") else name.lower() for name, _, _ in found]
    kinds = ("string", "integer", "boolean", *["number"] * on("mirrors-numbers"))
    return len(set(names)) == len(names) and all(
        (_TOKEN.fullmatch(name) or on("any-header-name"))
        and its.get("type") in kinds
        and (path is not None or on("marks-anywhere"))
        for name, its, path in found
    )


def check_result(result, tool, modern, fetch):
    content = result.get("content")
    need(type(content) is list and type(result.get("isError", False)) is bool, "result")
    for block in content:
        need(type(block) is dict and type(block.get("type")) is str, "block")
        need(block["type"] != "text" or type(block.get("text")) is str, "text")
        need(block["type"] != "image" or is_base64(block.get("data")), "image")
        need(block["type"] in ("text", "image", "audio", "resource", "resource_link"), "block type")
    need(modern or type(result.get("structuredContent", {})) is dict, "structuredContent")
    schema = tool.get("outputSchema")
    if schema is None:
        need(not (on("structured-needs-schema") and "structuredContent" in result), "structure")
    elif not on("ignores-output-schema") and (on("validates-errors") or not result.get("isError")):
        has_it = "structuredContent" in result
        need(result.get("structuredContent") if on("falsy-structured") else has_it, "output")
        need(schema.get("$schema", _DIALECTS[0]) in _DIALECTS, "dialect")
        need(_Validator(schema, fetch).allows(schema, result["structuredContent"]), "output")


def _referred(schema, root):
    return root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))


class _Validator:
    def __init__(self, root, fetch):
        self._root, self._fetch = root, fetch
        declared = "draft-07" in root.get("$schema", "draft-07" * on("defaults-to-draft-07"))
        self._is_draft_07 = declared and not on("ignores-dialect")

    def allows(self, schema, value):
        if type(schema) is bool:
            return schema
        if "$ref" in schema:
            if "://" in schema["$ref"] and on("fetches-refs"):
                self._fetch(schema["$ref"])
            referred = None if on("output-refs-unknown") else _referred(schema, self._root)
            return referred is not None and self.allows(referred, value)
        kinds = schema.get("type", [*_TYPES, "number"])
        if not any(_is(kind, value) for kind in ([kinds] if type(kinds) is str else kinds)):
            return False
        if on("asserts-formats") and schema.get("format") == "date-time" and "T" not in value:
            return False
        if type(value) is list:
            return self._allows_items(schema, value)
        return type(value) is not dict or self._allows_members(schema, value)

    def _allows_items(self, schema, value):
        rest = schema.get("items", True)
        if self._is_draft_07:
            first, rest = (rest, True) if type(rest) is list else ([], rest)
        else:
            first = schema.get("prefixItems", [])
        return all(
            self.allows(first[n] if n < len(first) else rest, it) for n, it in enumerate(value)
        )

    def _allows_members(self, schema, value):
        known, others = schema.get("properties", {}), not on("closes-output-objects")
        has_all = all(name in value for name in schema.get("required", ()))
        return has_all and all(
            self.allows(known.get(name, others), it) for name, it in value.items()
        )


def _is(kind, value):
    if kind == "integer":
        return type(value) is int or (not on("integers-by-spelling") and value == int(value))
    return type(value) in (int, float) if kind == "number" else type(value) is _TYPES[kind]
