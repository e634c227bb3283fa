"""Defects that are one wrong assumption about a valid value. The client refuses what breaks it.

Each has a stage, at which `assume` is called with a value, and a test of that value.
"""

import json
import re

_STRING = r'"(?:[^"\\]|\\.)*"'


def _unique(pairs):
    return len(pairs) == len(dict(pairs))


def _has_unique_members(text):
    found = []
    json.loads(text, object_pairs_hook=lambda pairs: found.append(_unique(pairs)))
    return all(found)


def _blocks(result, *kinds):
    return [it for it in result["content"] if it["type"] in kinds]


_KEYWORDS = {"type", "properties", "required", "items", "prefixItems", "enum", "const", "default"}
_KEYWORDS |= {"$schema", "$ref", "$defs", "oneOf", "anyOf", "format", "pattern", "examples"}
_TOOL_MEMBERS = {"name", "title", "description", "inputSchema", "outputSchema", "annotations"}
_TOOL_MEMBERS |= {"icons", "_meta", "execution"}

# fmt: off
ASSUMPTIONS = {
    # A frame's text, and the message in it
    "needs-brace-first": ("text", lambda it: it[:1] in "{["),
    "needs-version-first": ("text", lambda it: it.lstrip().startswith('{"jsonrpc"')),
    "no-unicode-escapes": ("text", lambda it: '"jsonrpc"' in it),
    "no-escaped-slashes": ("text", lambda it: "\\/" not in it),
    "plain-numbers-only": ("text", lambda it: not re.search(r"\d[eE]", re.sub(_STRING, "", it))),
    "finds-id-by-regex": ("text", lambda it: len(re.findall(r'"(?:id|method)":', it)) < 2 or "ping" not in it),
    "refuses-proto": ("text", lambda it: '"__proto__"' not in it),
    "refuses-repeated-members": ("text", _has_unique_members),
    "refuses-lone-surrogates": ("text", lambda it: not re.search(r'\\ud[89ab]..(?!\\u)', it)),
    "caps-at-64-kib": ("text", lambda it: len(it) <= 2**16),
    "caps-at-512-kib": ("text", lambda it: len(it) <= 2**19),
    "keeps-cr": ("text", lambda it: not it.endswith("\r")),
    "closed-envelope": ("message", lambda it: it.keys() <= {"jsonrpc", "id", "method", "params", "result", "error"}),
    "needs-server-info": ("message", lambda it: "resultType" not in it.get("result", {}) or "_meta" in it["result"]),
    "needs-result-type": ("message", lambda it: "ttlMs" not in it.get("result", {}) or "resultType" in it["result"]),
    "needs-cache-hints": ("message", lambda it: not {"contents", "resultType"} <= it.get("result", {}).keys() or it["result"].get("ttlMs", -1) >= 0),
    "empty-result-is-empty": ("message", lambda it: list(it.get("result", {})) != ["_meta"]),
    "progress-is-whole": ("message", lambda it: type(it.get("params", {}).get("progress", 0)) is int),
    "log-data-is-an-object": ("message", lambda it: type(it.get("params", {}).get("data", {})) is dict),
    "ack-has-only-true": ("message", lambda it: False not in it.get("params", {}).get("notifications", {}).values()),
    "ack-grants-all": ("message", lambda it: it.get("params", {}).get("notifications", {"resourcesListChanged": 1}).get("resourcesListChanged")),
    # The head of an HTTP response
    "streams-are-chunked": ("head", lambda it: "event" not in it.media_type or "transfer-encoding" in it.headers),
    "needs-length-or-chunks": ("head", lambda it: it.headers.keys() & {"content-length", "transfer-encoding"}),
    "json-has-a-length": ("head", lambda it: "json" not in it.media_type or "content-length" in it.headers),
    "202-has-a-length": ("head", lambda it: it.status != 202 or "content-length" in it.headers),
    "caps-headers-at-8-kib": ("head", lambda it: all(len(value) <= 2**13 for value in it.headers.values())),
    # The greeting
    "closed-greeting": ("greeting", lambda it: "somethingNew" not in it),
    "instructions-are-ascii": ("greeting", lambda it: it.get("instructions", "").isascii()),
    "needs-list-changed": ("greeting", lambda it: it["capabilities"]["resources"].get("listChanged")),
    "version-is-numbered": ("greeting", lambda it: it.get("serverInfo", {"version": "1"})["version"][0].isdigit()),
    "takes-first-version": ("greeting", lambda it: it.get("supportedVersions", ["2026"])[0].startswith("2026")),
    "needs-every-extension": ("greeting", lambda it: not it["capabilities"].get("extensions")),
    # An entry of the resource list, and an item of a read
    "uri-has-a-host": ("entry", lambda it: "://" in it["uri"]),
    "size-is-positive": ("entry", lambda it: it.get("size", 1) > 0),
    "needs-mime-type": ("item", lambda it: "mimeType" in it),
    "mime-type-is-bare": ("item", lambda it: ";" not in it.get("mimeType", "")),
    "text-or-blob": ("item", lambda it: not {"text", "blob"} <= it.keys()),
    "refuses-nul": ("shown", lambda it: "\0" not in it),
    # The list of tools, and one of them
    "at-most-128-tools": ("tools", lambda it: len(it) <= 128),
    "names-are-unique": ("tools", lambda it: len(it) == len({tool["name"] for tool in it})),
    "names-have-no-dots": ("tool", lambda it: "." not in it["name"]),
    "names-fit-64": ("tool", lambda it: len(it["name"]) <= 64),
    "names-are-ascii": ("tool", lambda it: it["name"].isascii()),
    "needs-description": ("tool", lambda it: it.get("description")),
    "descriptions-fit-1024": ("tool", lambda it: len(it.get("description", "")) <= 1024),
    "annotations-are-flags": ("tool", lambda it: all(type(value) is bool for value in it.get("annotations", {}).values())),
    "icon-sizes-are-a-string": ("tool", lambda it: all(type(icon["sizes"]) is str for icon in it.get("icons", ()))),
    "closed-tool": ("tool", lambda it: it.keys() <= _TOOL_MEMBERS),
    "output-type-is-a-string": ("tool", lambda it: type(it.get("outputSchema", {}).get("type", "")) is str),
    "no-root-combinators": ("tool", lambda it: "anyOf" not in it["inputSchema"]),
    "schemas-are-shallow": ("tool", lambda it: json.dumps(it["inputSchema"]).count("properties") < 20),
    # Each schema within a tool's input schema
    "objects-have-properties": ("schema", lambda it: type(it) is bool or it.get("type") != "object" or it.keys() & {"properties", "additionalProperties"}),
    "no-closed-objects": ("schema", lambda it: type(it) is bool or it.get("additionalProperties") is not False),
    "additional-is-a-flag": ("schema", lambda it: type(it) is bool or type(it.get("additionalProperties", True)) is bool),
    "no-refs": ("schema", lambda it: type(it) is bool or "$ref" not in it),
    "no-any-of-null": ("schema", lambda it: type(it) is bool or {"type": "null"} not in it.get("anyOf", ())),
    "no-one-of": ("schema", lambda it: type(it) is bool or "oneOf" not in it),
    "type-is-a-string": ("schema", lambda it: type(it) is bool or type(it.get("type", "")) is str),
    "schemas-are-objects": ("schema", lambda it: type(it) is dict),
    "items-are-an-object": ("schema", lambda it: type(it) is bool or type(it.get("items", {})) is not bool),
    "items-are-no-array": ("schema", lambda it: type(it) is bool or it.get("items", {}).get("type", "object")),
    "schemas-say-something": ("schema", lambda it: it != {}),
    "arrays-have-items": ("schema", lambda it: type(it) is bool or it.get("type") != "array" or it.keys() & {"items", "prefixItems"}),
    "enums-are-strings": ("schema", lambda it: type(it) is bool or all(type(value) is str for value in it.get("enum", ()))),
    "exclusive-is-a-flag": ("schema", lambda it: type(it) is bool or type(it.get("exclusiveMinimum", True)) is bool),
    "formats-are-known": ("schema", lambda it: type(it) is bool or it.get("format", "uri") in ("uri", "date-time")),
    "patterns-are-pythons": ("schema", lambda it: type(it) is bool or re.compile(it.get("pattern", ""))),
    "properties-are-identifiers": ("schema", lambda it: type(it) is bool or all(name.isidentifier() for name in it.get("properties", ()))),
    "closed-schema": ("schema", lambda it: type(it) is bool or it.keys() <= _KEYWORDS),
    "knows-only-draft-07": ("schema", lambda it: type(it) is bool or "draft-07" in it.get("$schema", "draft-07")),
    # The result of a call
    "has-some-content": ("result", lambda it: it["content"]),
    "first-block-is-text": ("result", lambda it: not it["content"] or it["content"][0]["type"] == "text"),
    "has-some-text": ("result", lambda it: not it["content"] or _blocks(it, "text")),
    "images-are-bitmaps": ("result", lambda it: all("svg" not in block["mimeType"] for block in _blocks(it, "image"))),
    "knows-no-audio": ("result", lambda it: not _blocks(it, "audio")),
    "knows-no-links": ("result", lambda it: not _blocks(it, "resource_link")),
    "embedded-has-a-type": ("result", lambda it: all("mimeType" in block["resource"] for block in _blocks(it, "resource"))),
    "embedded-is-text": ("result", lambda it: all("text" in block["resource"] for block in _blocks(it, "resource"))),
    "priority-is-a-float": ("result", lambda it: all(type(block.get("annotations", {}).get("priority", 0.5)) is float for block in it["content"])),
    "closed-block": ("result", lambda it: all(block.keys() <= {"type", "text", "annotations"} for block in _blocks(it, "text"))),
    "raises-on-is-error": ("result", lambda it: not it.get("isError")),
    "any-is-error-is-one": ("result", lambda it: "isError" not in it or it["isError"]),
    "structured-is-an-object": ("result", lambda it: type(it.get("structuredContent", {})) is dict),
    # A form
    "forms-name-their-mode": ("form", lambda it: "mode" in it),
    "fields-are-scalars": ("form", lambda it: all(field["type"] != "array" for field in it["requestedSchema"]["properties"].values())),
}
# fmt: on
