import base64
import json
import re

from jsonschema import Draft7Validator, Draft202012Validator

from tests.workloads.calls import TOOL, text_of
from tests.workloads.claims.words import code, is_decoy

CHANGED = "notifications/tools/list_changed"
ELICIT = "elicitation/create"
SECOND = r"status: running\nversion: 2\nmessage: [0-9a-f]{16}"
HOUR = 3_600_000


def listed(t):
    return [it for page in t.pages for it in page.result["tools"]]


def own(t):
    return [it for it in listed(t) if it and it.get("name") == TOOL][0]  # noqa: RUF015


def others(t):
    return [it for it in listed(t) if not it or it.get("name") != TOOL]


def sizes(t):
    return [len(page.result["tools"]) for page in t.pages]


def cursor(t):
    return t.listing.result["nextCursor"]


def entry(check):
    return lambda t: check(own(t))


def schema(check, dialect=Draft202012Validator):
    """It is valid JSON Schema, too, and no arguments will do."""

    def claim(t):
        found = own(t)["inputSchema"]
        return check(found) and is_schema(found, dialect) and dialect(found).is_valid({})

    return claim


def is_schema(value, dialect=Draft202012Validator):
    return dialect(dialect.META_SCHEMA).is_valid(value)


def properties(found):
    return list(found["properties"].values())


def first_property(check, **more):
    return schema(lambda it: check(properties(it)[0]), **more)


def result(check):
    return lambda t: check(t.read.result)


def kinds(t):
    return " ".join(it["type"] for it in t.read.result["content"])


def block(t, kind):
    return [it for it in t.read.result["content"] if it["type"] == kind][0]  # noqa: RUF015


def extra_text(t):
    return re.fullmatch(f"{SECOND}(.*)", text_of(t.read), re.S)[1]


def output(check, dialect=Draft202012Validator):
    """Every answer meets the output schema, and this is true of it and of the second answer."""

    def claim(t):
        declared = own(t)["outputSchema"]
        values = [it.result["structuredContent"] for it in t.calls]
        return check(declared, values[1]) and all(map(dialect(declared).is_valid, values))

    return claim


def meets_output_schema(t, part):
    return Draft202012Validator(own(t)["outputSchema"]).is_valid(part.result["structuredContent"])


def marked(check):
    """Of the example's value for each marked property."""

    def values(found, example):
        for name, inner in found.get("properties", {}).items():
            if "x-mcp-header" in inner:
                yield example.get(name)
            yield from values(inner, example.get(name))

    def claim(t):
        found = own(t)["inputSchema"]
        example = found["examples"][0]
        return check(*values(found, example)) and Draft202012Validator(found).is_valid(example)

    return claim


def badly_marked(check):
    return lambda t: is_decoy_tool(others(t)[0]) and check(*properties(others(t)[0]["inputSchema"]))


def is_decoy_tool(tool):
    return re.fullmatch(r"decoy_[0-9a-f]{16}", tool["name"])


def needs(part):
    """The state and the forms that a result asks for."""
    assert part.result.get("resultType") == "input_required"
    forms = [it["params"] for it in part.result.get("inputRequests", {}).values()]
    return part.result.get("requestState"), forms


def asks(state, forms):
    def claim(t):
        its_state, its_forms = needs(t.read)
        return (its_state is not None, len(its_forms)) == (state, forms) and has_second_text(
            t.retry
        )

    return claim


def has_second_text(part):
    return re.match(SECOND, text_of(part))


def asked(t, method=ELICIT):
    """The server's request, which precedes the right answer."""
    assert has_second_text(t.read)
    return t.read.calls(method)[0]


def field_types(form):
    return {it["type"] for it in properties(form["requestedSchema"])}


# fmt: off
CLAIMS = {
    "pages": lambda t: sizes(t) == [0, 0, 1] and own(t),
    "short-page": lambda t: sizes(t) == [3, 1, 1] and own(t),
    "cursor-is-opaque": lambda t: cursor(t) != cursor(t).strip() and "{" in cursor(t) and "%" in cursor(t) and own(t),
    "cursor-is-empty": lambda t: [p.result.get("nextCursor") for p in t.pages] == ["second", "", None] and own(t),
    "pages-fresh-for-an-hour": lambda t: [it.result.get("ttlMs") for it in t.pages] == [HOUR, HOUR] and own(t),
    "cursor-goes-stale": lambda t: cursor(t) and code(t.pages[1]) == -32602,
    "cursor-repeats": lambda t: len({it.result["nextCursor"] for it in t.pages}) == 1 < len(t.pages),
    "cursor-null": lambda t: cursor(t) is None,
    "many-tools": lambda t: sizes(t) == [300] and listed(t)[-1] is own(t),
    "names-differ-in-case": lambda t: [it["name"].lower() for it in others(t)] == [TOOL, TOOL],
    "name-with-dots": lambda t: re.fullmatch(r"\w+\.\w+\.\w+-\w+", others(t)[0]["name"]),
    "name-of-128-characters": lambda t: len(others(t)[0]["name"]) == 128,
    "name-with-spaces": lambda t: {" ", "/", "é"} <= set(others(t)[0]["name"]),
    "listed-twice": lambda t: listed(t) == [own(t), own(t)],
    "no-description": entry(lambda it: "description" not in it),
    "long-description": entry(lambda it: len(it["description"].encode()) // 1024 == 8 and not it["description"].isascii()),
    "entry-in-full": entry(lambda it: it["title"] and it["_meta"] and sum(name.endswith("Hint") for name in it["annotations"]) == 4),
    "entry-with-icons": entry(lambda it: it["icons"][0]["src"].startswith("data:") and len(it["icons"][0]["sizes"]) > 1),
    "entry-with-unknown-member": entry(lambda it: it["somethingNew"]),
    "task-support-optional": lambda t: own(t)["execution"] == {"taskSupport": "optional"} and "tasks" not in t.hello.result["capabilities"],
    "description-null": entry(lambda it: it["description"] is None),
    "entry-without-name": lambda t: "name" not in others(t)[0] and others(t)[1] is None,
    "entry-without-schema": lambda t: "inputSchema" not in others(t)[0],
    "list-null": lambda t: t.listing.result["tools"] is None,
    "list-not-found": lambda t: code(t.listing) == -32601 and "tools" in t.hello.result["capabilities"],
    "list-changes": lambda t: len(t.stream.calls(CHANGED)) == 1 and t.hello.result["capabilities"]["tools"]["listChanged"],
    "change-before-response": lambda t: len(t.read.calls(CHANGED)) == 1 and t.read.messages[-1] is t.read.answer,
    "change-during-first-list": lambda t: t.listing.calls(CHANGED) and t.listing.messages[-1] is t.listing.answer,
    "flood-of-changes": lambda t: len(t.read.calls(CHANGED)) == 200 and has_second_text(t.read),

    "schema-without-properties": schema(lambda it: it == {"type": "object"}),
    "schema-of-no-arguments": schema(lambda it: it == {"type": "object", "additionalProperties": False}),
    "schema-of-a-map": first_property(lambda it: type(it["additionalProperties"]) is dict),
    "schema-with-defs": schema(lambda it: properties(it)[0]["$ref"] == f"#/$defs/{min(it['$defs'])}" and "$ref" not in json.dumps(it["$defs"])),
    "schema-is-recursive": schema(lambda it: f'"#/$defs/{min(it["$defs"])}"' in json.dumps(it["$defs"])),
    "schema-of-optional-argument": first_property(lambda it: "type" not in it and it["anyOf"][1] == {"type": "null"} and it["default"] is None),
    "schema-with-one-of": first_property(lambda it: list(it) == ["oneOf"]),
    "schema-with-any-of-at-root": schema(lambda it: it["anyOf"] and it["type"] == "object"),
    "schema-with-type-array": first_property(lambda it: it["type"] == ["string", "null"]),
    "schema-with-boolean-property": first_property(lambda it: it is True),
    "schema-with-boolean-items": first_property(lambda it: it["items"] is True),
    "schema-with-empty-property": first_property(lambda it: it == {}),
    "schema-of-array-without-items": first_property(lambda it: it == {"type": "array"}),
    "schema-with-mixed-enum": first_property(lambda it: set(map(type, it["enum"])) == {int, str, type(None)}),
    "schema-with-exclusive-bounds": schema(lambda it: properties(it)[0]["exclusiveMinimum"] == 0 and "const" in properties(it)[1]),
    "schema-with-unknown-format": first_property(lambda it: it["format"] == "uint32"),
    "schema-with-unicode-pattern": first_property(lambda it: r"\p{L}" in it["pattern"] and "(?!" in it["pattern"]),
    "schema-with-odd-property-names": schema(lambda it: {"type", "properties", "$ref", "filter[a.b]"} == it["properties"].keys()),
    "schema-with-unknown-keywords": schema(lambda it: it["x-order"] and properties(it)[0]["x-widget"]),
    "schema-declares-2020-12": schema(lambda it: "2020-12" in it["$schema"] and properties(it)[0]["prefixItems"]),
    "schema-declares-draft-07": schema(lambda it: "draft-07" in it["$schema"] and not is_schema(it), Draft7Validator),
    "schema-is-deep": schema(lambda it: json.dumps(it).count('"object"') == 1 + 40),
    "schema-with-dangling-ref": entry(lambda it: properties(it["inputSchema"])[0]["$ref"].startswith("#/$defs/") and "$defs" not in it["inputSchema"]),
    "schema-with-required-flag": entry(lambda it: properties(it["inputSchema"])[0]["required"] is True and not is_schema(it["inputSchema"])),
    "schema-is-empty": entry(lambda it: it["inputSchema"] == {}),

    "two-texts": lambda t: kinds(t) == "text text" and all(it["text"] for it in t.read.result["content"]),
    "empty-text-first": lambda t: kinds(t) == "text text" and block(t, "text")["text"] == "",
    "empty-content": result(lambda it: it["content"] == [] and "structuredContent" not in it),
    "image-before-text": lambda t: kinds(t) == "image text" and base64.b64decode(block(t, "image")["data"]).startswith(b"\x89PNG"),
    "image-alone": lambda t: kinds(t) == "image",
    "image-is-svg": lambda t: kinds(t) == "text image" and base64.b64decode(block(t, "image")["data"]).startswith(b"<svg"),
    "image-of-800-kib": lambda t: kinds(t) == "text image" and round(len(block(t, "image")["data"]) / 1024, -2) == 800,
    "audio-beside-text": lambda t: kinds(t) == "text audio" and base64.b64decode(block(t, "audio")["data"])[8:12] == b"WAVE",
    "embedded-text": lambda t: kinds(t) == "text resource" and block(t, "resource")["resource"].keys() == {"uri", "text"},
    "embedded-blob": lambda t: kinds(t) == "text resource" and "blob" in block(t, "resource")["resource"],
    "resource-link": lambda t: kinds(t) == "text resource_link",
    "texts-around-other-blocks": lambda t: kinds(t) == "text image audio resource resource_link text",
    "block-with-annotations": lambda t: type(block(t, "text")["annotations"]["priority"]) is int and has_second_text(t.read),
    "block-with-unknown-member": lambda t: block(t, "text").keys() == {"type", "text", "_meta", "somethingNew"},
    "is-error": lambda t: t.read.result["isError"] is True and has_second_text(t.read),
    "is-error-false": result(lambda it: it["isError"] is False),
    "text-is-json": lambda t: text_of(t.read).startswith("{") and json.dumps(json.loads(text_of(t.read))) != text_of(t.read),
    "text-with-line-ends": lambda t: re.search(r"\r\n.*\r[^\n].*\s$", extra_text(t), re.S),
    "text-in-many-scripts": lambda t: all(it in extra_text(t) for it in ("\u0645", "\u5ba1", "\U0001f469", "\u00e9", "e\u0301")),
    "text-with-control-characters": lambda t: {"\0", "\x1b", '"', "\\"} <= set(extra_text(t)),
    "text-over-64-kib": lambda t: len(t.read.frames[0]) // 1024 == 64,
    "text-of-2-mib": lambda t: len(t.read.frames[0]) // 1024 == 2048,
    "unknown-tool": lambda t: code(t.read) == -32602 and t.final,
    "error-32000": lambda t: code(t.read) == -32000 and t.final,
    "unknown-block-type": lambda t: kinds(t) == "video text" and is_decoy(t.read.result),
    "content-missing": result(lambda it: "content" not in it),
    "content-a-string": result(lambda it: type(it["content"]) is str and is_decoy(it)),
    "text-an-object": lambda t: type(block(t, "text")["text"]) is dict and is_decoy(t.read.result),
    "block-without-type": result(lambda it: list(it["content"][0]) == ["text"] and is_decoy(it)),
    "image-is-a-data-uri": lambda t: kinds(t) == "image text" and block(t, "image")["data"].startswith("data:"),
    "is-error-a-string": result(lambda it: it["isError"] == "false" and is_decoy(it)),

    "structured-beside-text": lambda t: t.read.result["structuredContent"] and has_second_text(t.read) and "outputSchema" not in own(t),
    "structured-alone": result(lambda it: it["structuredContent"] and it["content"] == []),
    "output-schema": output(lambda declared, value: value.keys() == declared["properties"].keys()),
    "output-with-more-members": output(lambda declared, value: value.keys() > declared["properties"].keys()),
    "output-schema-with-defs": output(lambda declared, value: declared["$defs"] and None in value.values()),
    "output-integer-as-float": lambda t: b'"count":1.0' in t.read.body and output(lambda declared, _: declared["properties"]["count"] == {"type": "integer"})(t),
    "output-schema-is-2020-12": output(lambda declared, value: "$schema" not in declared and not Draft7Validator(declared).is_valid(value)),
    "output-schema-is-draft-07": output(lambda declared, _: "draft-07" in declared["$schema"] and not is_schema(declared), Draft7Validator),
    "output-schema-of-unknown-dialect": output(lambda declared, _: "json-schema.org" not in declared["$schema"]),
    "output-breaks-a-format": output(lambda declared, value: declared["properties"]["at"]["format"] == "date-time" and "T" not in value["at"]),
    "output-schema-with-network-ref": lambda t: re.fullmatch(r"http://127\.0\.0\.1:\d+/r/\w+/schema", properties(own(t)["outputSchema"])[0]["$ref"]) and t.read.result["structuredContent"],
    "error-without-structured": lambda t: t.read.result["isError"] and "structuredContent" not in t.read.result and meets_output_schema(t, t.first_read),
    "structured-an-array": output(lambda _, value: type(value) is list),
    "structured-is-false": output(lambda _, value: value is False),
    "structured-breaks-schema": lambda t: [meets_output_schema(t, it) for it in t.calls] == [True, False, True] and is_decoy(t.read.result) and t.read.result["structuredContent"]["note"] == t.read.result["content"][0]["text"],
    "structured-missing": lambda t: "structuredContent" not in t.read.result and meets_output_schema(t, t.first_read) and is_decoy(t.read.result),
    "structured-null": result(lambda it: it["structuredContent"] is None and is_decoy(it)),

    "header-of-a-string": marked(lambda it: it == "us-west1"),
    "header-of-an-integer": marked(lambda it: -(2**53) < it < -(2**32)),
    "header-of-a-boolean": marked(lambda it: it is True),
    "header-of-falsy-values": marked(lambda number, flag: type(number) is int and number == 0 and flag is False),
    "header-of-a-nested-argument": lambda t: marked(bool)(t) and "x-mcp-header" not in properties(own(t)["inputSchema"])[0],
    "header-of-an-absent-argument": marked(lambda it: it is None),
    "header-beyond-ascii": marked(lambda it: not it.isascii()),
    "header-with-a-line-break": marked(lambda it: "\n" in it),
    "header-with-outer-spaces": marked(lambda it: it != it.strip(" ")),
    "header-that-looks-encoded": marked(lambda it: re.fullmatch(r"=\?base64\?.*\?=", it)),
    "header-name-is-no-token": badly_marked(lambda it: " " in it["x-mcp-header"]),
    "header-named-twice": badly_marked(lambda one, other: one != other and one["x-mcp-header"].lower() == other["x-mcp-header"].lower()),
    "header-on-a-number": badly_marked(lambda it: it["x-mcp-header"] and it["type"] == "number"),
    "header-under-items": badly_marked(lambda it: it["items"]["x-mcp-header"]),
    "header-mismatch": lambda t: (t.read.status, code(t.read)) == (400, -32020) and has_second_text(t.retry),

    "input-state-alone": asks(True, 0),
    "input-state-is-opaque": lambda t: asks(True, 0)(t) and json.dumps(json.loads(needs(t.read)[0])) != needs(t.read)[0] != needs(t.read)[0].strip(),
    "input-state-is-empty": lambda t: asks(True, 1)(t) and needs(t.read)[0] == "",
    "input-url": lambda t: t.read.result["inputRequests"]["sign-in"]["params"]["url"].startswith("http://127.0.0.1:"),
    "input-form": asks(False, 1),
    "input-two-forms": asks(True, 2),
    "input-form-without-mode": lambda t: asks(True, 1)(t) and "mode" not in needs(t.read)[1][0],
    "input-two-rounds": lambda t: needs(t.read)[0] and needs(t.retry)[0] is None and has_second_text(t.calls[3]),
    "input-then-another-call": lambda t: needs(t.first_read)[0] and "version: 1" in text_of(t.read) and has_second_text(t.retry),
    "input-result-with-ttl": lambda t: asks(True, 0)(t) and t.retry.result["ttlMs"] == HOUR,
    "input-never-ends": lambda t: len({needs(it)[0] for it in t.calls[1:]}) == 5,
    "input-undeclared": lambda t: [it["method"] for it in t.read.result["inputRequests"].values()] == ["sampling/createMessage"],
    "elicitation": lambda t: "mode" not in asked(t)["params"] and asked(t)["id"] != t.read.id,
    "elicitation-with-rich-form": lambda t: field_types(asked(t)["params"]) == {"string", "number", "array"},
    "elicitation-with-pending-id": lambda t: asked(t)["id"] == t.read.id,
    "elicitation-withdrawn": lambda t: asked(t, "notifications/cancelled")["params"]["requestId"] == asked(t)["id"],
    "elicitation-by-url": lambda t: asked(t)["params"]["url"].startswith("http://127.0.0.1:") and "url" in t.capabilities["elicitation"],
    "elicitation-mode-undeclared": lambda t: asked(t)["params"]["mode"] == "url" and "url" not in t.capabilities["elicitation"],
    "roots-undeclared": lambda t: asked(t, "roots/list") and "roots" not in t.capabilities,
}
# fmt: on
