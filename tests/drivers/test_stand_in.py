import json

import aiohttp
import pytest

from mcp_sub_server.drivers.model import OfferedTool, ToolCall, stand_in
from mcp_sub_server.probe.matrix import call_for
from mcp_sub_server.protocol import sse

URI = "test://review/status"
SCHEMA = {"type": "object", "properties": {"uri": {"type": "string"}}}
PLAIN = {"name": "read", "parameters": SCHEMA}
# Path -> the tools of a request, where a whole answer has its content, and the stream's events.
SHAPES = {
    "/v1/chat/completions": (
        [{"type": "function", "function": PLAIN}],
        ["choices", 0, "message"],
        "message message message",
    ),
    "/v1/responses": (
        [{"type": "web_search"}, {"type": "function", **PLAIN}],
        ["output", 0],
        "response.created response.output_item.added response.output_item.done response.completed",
    ),
    "/v1/messages": (
        [{"name": "read", "input_schema": SCHEMA}],
        ["content", 0],
        "message_start content_block_start content_block_delta content_block_stop message_delta "
        "message_stop",
    ),
    "/v1beta/models/m:generateContent": (
        [{"functionDeclarations": [{"name": "read", "parametersJsonSchema": SCHEMA}]}],
        ["candidates", 0, "content", "parts", 0],
        "message",
    ),
}


async def first_tool(request):
    return (
        ToolCall(request.tools[0], dict.fromkeys(request.tools[0].parameters, "U"))
        if request.tools
        else "Hi"
    )


@pytest.fixture
async def model():
    async with stand_in(first_tool) as url, aiohttp.ClientSession(url) as session:
        yield session


@pytest.mark.parametrize("path", SHAPES)
async def test_a_call_and_a_text_whole_and_streamed(model, path):
    tools, place, names = SHAPES[path]
    for offered, expected in ((tools, ['"read"', '"uri":"U"']), ([], ['"Hi"'])):
        content = await (await model.post(path, json={"tools": offered})).json()
        for key in place:
            content = content[key]
        response = await model.post(path, json={"tools": offered, "stream": True})
        stream = await response.read()
        assert [event.type for event in sse.Parser().feed(stream)] == names.split()
        for text in (json.dumps(content, separators=",:"), stream.decode()):
            assert all(part in text.replace("\\", "") for part in expected)


async def test_a_call_names_its_namespace(model):
    tools = [{"type": "namespace", "name": "mcp__a", "tools": [PLAIN]}]
    answer = await (await model.post("/responses", json={"tools": tools})).json()
    assert answer["output"][0]["namespace"] == "mcp__a"


async def test_a_tool_may_have_the_deepest_schema_of_any_case(model):
    schema = {"type": "string"}
    for _ in range(41):
        schema = {"type": "object", "properties": {"inner": schema}}
    tools = [{"name": "deep", "input_schema": schema}]
    assert (await model.post("/v1/messages", json={"tools": tools})).status == 200


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/models", b"{}", 404),
        ("/v1/messages", b"{", 400),
        ("/v1/messages", b"[]", 400),
        ("/v1/messages", b'{"tools": [1, {"function": 2}, {"name": "a", "parameters": 3}]}', 200),
    ],
)
async def test_odd_requests_get_an_answer(model, path, body, status):
    assert (await model.post(path, data=body)).status == status


@pytest.mark.parametrize(
    ("purpose", "name", "arguments"),
    [
        ("list", "ListMcpResourcesTool", {"server": "review"}),
        ("list", "extensionmanager__list_resources", {"extension_name": "review"}),
        ("read", "ReadMcpResourceTool", {"server": "review", "uri": URI}),
        ("read", "read_mcp_resource", {"mcp_name": "review", "uri": URI}),
        ("subscribe", "mcp_subscribe", {"serverName": "review", "resourceUri": URI}),
        ("subscribe", "listen_to_resources", {"uris": [URI]}),
    ],
)
def test_the_script_knows_a_tool_among_its_lookalikes(purpose, name, arguments):
    others = ["ReadMcpResourceDirTool", "list_mcp_resource_templates", "unsubscribe_resource"]
    tools = [OfferedTool(other, ("uri",)) for other in others] + [
        OfferedTool("subscribe_pr", ("number",))
    ]
    assert call_for(purpose, tools) is None
    tool = OfferedTool(name, (*arguments, "cursor"))
    assert call_for(purpose, [*tools, tool]) == ToolCall(tool, arguments)
