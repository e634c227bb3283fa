"""A tool's result against its outputSchema, and the cursors of lists."""

import pytest

from mcp_sub_server.protocol.jsonrpc import notification, request, result
from tests.rules.frames import found, handshake, notes

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
HELLO = handshake(server={"tools": {"listChanged": True}})


def called(schema, *between, **members):
    tool = {"name": "t", "inputSchema": {"type": "object"}, "outputSchema": schema}
    listing = [request(1, "tools/list"), result(1, {"tools": [tool]})]
    call = [request(2, "tools/call", {"name": "t"}), result(2, {"content": [], **members})]
    return [*HELLO, *listing, *between, *call]


@pytest.mark.rule("tool.output")
@pytest.mark.parametrize(
    ("messages", "said"),
    [
        (called(COUNT, structuredContent={"n": 1}), []),
        (called(COUNT, isError=True), []),
        (called(COUNT, notification("notifications/tools/list_changed")), []),
        (called(COUNT), ["7 tool.output"]),
        (called(COUNT, structuredContent={"n": "1"}), ["7 tool.output"]),
        (
            called(
                {"type": "object", "$ref": "#/$defs/a", "$defs": {"a": COUNT}}, structuredContent={}
            ),
            ["7 tool.output"],
        ),
    ],
    ids=range(6),
)
def test_structured_content_meets_the_output_schema(messages, said):
    assert found(messages) == said


DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "file:///no/such/schema.json"},
        {"$ref": "#"},
        {"$ref": "#/$defs/d0", "$defs": DOUBLING | {"d60": False}},
        {"minimum": "one"},
    ],
    ids=range(4),
)
def test_a_schema_that_could_cost_too_much_or_is_broken_is_not_applied(schema):
    messages = called({"type": "object", **schema}, structuredContent={})
    assert found(messages) == []
    (note,) = notes(messages)
    assert note.startswith("7 the tool's outputSchema was not applied")


def page(request_id, cursor=None, **members):
    params = None if cursor is None else {"cursor": cursor}
    return [request(request_id, "tools/list", params), result(request_id, {"tools": [], **members})]


@pytest.mark.rule("c.cursor")
@pytest.mark.parametrize(
    ("messages", "said"),
    [
        ([*HELLO, *page(1, nextCursor=""), *page(2, "")], []),
        ([*HELLO, *page(1, nextCursor="a+b"), *page(2, "a b")], ["6 c.cursor"]),
        ([*HELLO, *page(1, nextCursor="a"), *HELLO, *page(2, "a")], ["9 c.cursor"]),
        (page(2, "from before the capture"), []),
    ],
    ids=range(4),
)
def test_a_cursor_goes_back_as_it_came(messages, said):
    assert found(messages) == said
