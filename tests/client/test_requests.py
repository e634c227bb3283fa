"""Paging, tool headers and requests of several rounds."""

import pytest
from aiohttp import web

from mcp_sub_server.client import Client, InvalidMessage, NotSupportedError, ServerError
from tests.client.mock import URI, contents, status

LIST = "resources/list"


def page(name, **cursor):
    return lambda x: x.result({"resources": [{"uri": URI, "name": name}], **cursor})


@pytest.mark.rule("c.cursor")
async def test_cursors_go_back_as_they_came(either):
    either.once(LIST, page("a", nextCursor=""), page("b", nextCursor=" é"), page("c"))
    async with Client(either.url) as client:
        assert [resource["name"] for resource in await client.list_resources()] == ["a", "b", "c"]
    assert [x.params.get("cursor") for x in either.seen[LIST]] == [None, "", " é"]


async def test_a_cursor_does_not_outlive_its_session(legacy):
    legacy.once(LIST, page("a", nextCursor="1"), status(404), page("b"))
    async with Client(legacy.url) as client:
        assert [resource["name"] for resource in await client.list_resources()] == ["b"]
    assert [x.params.get("cursor") for x in legacy.seen[LIST]] == [None, "1", None]


async def test_an_invalid_cursor_starts_the_list_again_once(either):
    first, refused = page("a", nextCursor="1"), lambda x: x.error(-32602)
    either.once(LIST, first, refused, page("b"), first, refused, first, refused)
    async with Client(either.url) as client:
        assert [resource["name"] for resource in await client.list_resources()] == ["b"]
        with pytest.raises(ServerError):
            await client.list_resources()


@pytest.mark.parametrize(("cursor", "requests"), [(lambda x: "", 4), (lambda x: str(x.id), 20)])
async def test_paging_is_bounded(mock, monkeypatch, cursor, requests):
    monkeypatch.setattr("mcp_sub_server.client.requests.MAX_PAGES", 20)
    mock.always(LIST, lambda x: page("a", nextCursor=cursor(x))(x))
    async with Client(mock.url) as client:
        with pytest.raises(InvalidMessage, match=r"loops|limit of 20"):
            await client.list_resources()
    assert len(mock.seen[LIST]) == requests


def marked(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def tools(**properties_by_name):
    listed = [
        {"name": name, "inputSchema": {"type": "object", "properties": properties}}
        for name, properties in properties_by_name.items()
    ]
    return lambda x: x.result({"tools": listed})


@pytest.mark.rule("c.headers")
async def test_arguments_are_mirrored_and_a_mismatch_relists(mock):
    inner = {"type": "object", "properties": {"n": marked("N", "integer")}}
    properties = {"s": marked("S"), "b": marked("B", "boolean"), "z": marked("Z"), "o": inner}
    mock.once("tools/list", tools(é={}), tools(é=properties))
    mock.once("tools/call", lambda x: web.json_response(x.error(-32020), status=400))
    mock.once("tools/call", lambda x: x.result({"content": []}))
    async with Client(mock.url) as client:
        await client.call_tool("é", {"s": " a", "b": False, "z": None, "o": {"n": -7.0}})
    headers = mock.seen["tools/call"][1].headers
    assert headers["Mcp-Name"] == "=?base64?w6k=?="
    assert {name: value for name, value in headers.items() if name.startswith("Mcp-Param")} == {
        "Mcp-Param-S": "=?base64?IGE=?=",
        "Mcp-Param-B": "false",
        "Mcp-Param-N": "-7",
    }


@pytest.mark.rule("tool.header")
async def test_tools_with_bad_header_marks_are_left_out(mock):
    listed = tools(
        good={"a": marked("A"), "x-mcp-header": {"default": {"x-mcp-header": ""}}},
        empty={"a": marked("")},
        newline={"a": marked("A\n")},
        twice={"a": marked("A"), "b": marked("a")},
        number={"a": marked("A", "number")},
        in_array={"a": {"items": {"properties": {"b": marked("B")}}}},
        in_union={"a": {"anyOf": [marked("A")]}},
    )
    mock.always("tools/list", listed)
    async with Client(mock.url) as client:
        assert [tool["name"] for tool in await client.list_tools()] == ["good"]
        with pytest.raises(InvalidMessage, match="used twice"):
            await client.call_tool("twice")
    assert "tools/call" not in mock.order


async def test_request_state_is_echoed_but_input_cannot_be_given(mock):
    more = {"resultType": "input_required", "requestState": "s"}
    roots = {"inputRequests": {"a": {"method": "roots/list"}}}
    answers = (more, contents("two"), more | roots)
    mock.once("resources/read", *(lambda x, answer=answer: x.result(answer) for answer in answers))
    async with Client(mock.url) as client:
        assert (await client.read_resource(URI))[0]["text"] == "two"
        with pytest.raises(NotSupportedError, match="needs input"):
            await client.read_resource(URI)
    assert [x.params.get("requestState") for x in mock.seen["resources/read"]] == [None, "s", None]


async def test_an_invalid_request_is_not_sent(mock):
    mock.once("tools/list", tools())
    async with Client(mock.url) as client:
        with pytest.raises(ValueError, match="uri"):
            await client.read_resource("no uri")
        with pytest.raises((TypeError, ValueError), match="set"):
            await client.call_tool("x", {"a": {1}})
    assert mock.order == ["server/discover", "tools/list"]
