"""Finding the era, the revision and the transport."""

import asyncio

import pytest
from aiohttp import web

from mcp_sub_server.client import (
    Client,
    ClientError,
    ConnectionLost,
    HttpError,
    InvalidMessage,
    NotSupportedError,
    RequestTimeout,
    ServerError,
)
from mcp_sub_server.protocol import meta
from tests.client.mock import LEGACY, MODERN, URI, hold, status, stream

PROBE = "server/discover"


def unsupported(*versions):
    data = {"requested": MODERN, "supported": versions}
    return lambda x: web.json_response(x.error(-32022, data=data), status=400)


@pytest.mark.rule("c.probe", "c.init-first", "c.initialized")
@pytest.mark.parametrize(
    "answer",
    [
        *(lambda x, code=code: x.error(code) for code in (-32600, -32601, -32602, -32000)),
        *(status(code) for code in (200, 204, 400, 404, 500)),
        lambda x: x.result({}),
        hold,
        unsupported("2099-01-01", LEGACY),
    ],
)
async def test_falls_back_to_initialize(legacy, answer):
    legacy.once(PROBE, answer)
    async with Client(legacy.url, timeout=1 if answer is hold else 30) as client:
        assert client.revision == LEGACY
    assert legacy.order == [PROBE, "initialize", "notifications/initialized", "GET", "DELETE"]


@pytest.mark.rule("c.version-retry")
async def test_retries_with_a_named_version(mock):
    mock.once(PROBE, unsupported(MODERN))
    async with Client(mock.url) as client:
        assert client.modern
    assert [x.id for x in mock.seen[PROBE]] == [1, 2]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (unsupported("2099-01-01"), NotSupportedError),
        (unsupported(MODERN), NotSupportedError),
        (lambda x: web.json_response(x.error(-32020), status=400), ServerError),
        (status(401), HttpError),
    ],
)
async def test_does_not_fall_back_without_cause(mock, answer, error):
    mock.always(PROBE, answer)
    with pytest.raises(error):
        await Client(mock.url).__aenter__()
    assert set(mock.order) == {PROBE}


@pytest.mark.rule("c.version")
@pytest.mark.parametrize(("offered", "asked"), [("1999-01-01", None), ("2025-06-18", LEGACY)])
async def test_leaves_if_the_offer_will_not_do(mock, offered, asked):
    mock.revision = offered
    with pytest.raises(NotSupportedError, match=offered):
        await Client(mock.url, revision=asked).__aenter__()
    assert mock.order[-2:] == ["initialize", "DELETE"]


@pytest.mark.rule("c.version-header", "c.version-agreed", "c.session", "c.accept", "c.id")
@pytest.mark.parametrize(("agreed", "header"), [("2025-06-18", "2025-06-18"), ("2025-03-26", None)])
async def test_legacy_headers(mock, agreed, header):
    mock.revision = agreed
    async with Client(mock.url) as client:
        await client.read_resource(URI)
    assert "MCP-Protocol-Version" not in mock.seen["initialize"][0].headers
    for name in mock.order[2:]:
        headers = mock.seen[name][0].headers
        assert (headers.get("MCP-Protocol-Version"), headers["Mcp-Session-Id"]) == (header, "s1")
    assert mock.seen["GET"][0].headers["Accept"] == "text/event-stream"
    assert mock.seen["resources/read"][0].headers["Accept"] == "application/json, text/event-stream"
    assert [mock.seen[name][0].id for name in (PROBE, "initialize", "resources/read")] == [1, 2, 3]


@pytest.mark.rule("c.meta", "c.client-info")
async def test_modern_requests_describe_themselves(mock):
    async with Client(mock.url) as client:
        await client.read_resource(URI)
    (read,) = mock.seen["resources/read"]
    assert read.params["_meta"][meta.PROTOCOL_VERSION] == read.headers["MCP-Protocol-Version"]
    assert read.params["_meta"][meta.CLIENT_CAPABILITIES] == {}
    assert read.params["_meta"][meta.CLIENT_INFO]["name"] == "mcp-sub-server"
    assert (read.headers["Mcp-Method"], read.headers["Mcp-Name"]) == ("resources/read", URI)


@pytest.mark.parametrize("answer", [status(200, text="null"), status(204)])
async def test_any_success_will_do_for_a_notification(legacy, answer):
    legacy.once("notifications/initialized", answer)
    async with Client(legacy.url) as client:
        assert await client.read_resource(URI)


async def test_session_id_must_fit_a_header(legacy):
    headers = {"Mcp-Session-Id": "é"}
    legacy.once("initialize", lambda x: web.json_response(legacy.welcome(x), headers=headers))
    with pytest.raises(InvalidMessage, match="session id"):
        await Client(legacy.url).__aenter__()


@pytest.mark.rule("c.channel")
@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (stream(), ConnectionLost),
        (hold, RequestTimeout),
        (status(200, text="hello"), InvalidMessage),
        (stream(b"event: endpoint\ndata: ftp://127.0.0.1/\n\n"), InvalidMessage),
    ],
)
async def test_http_sse_needs_an_endpoint_of_its_own_origin(mock, answer, error):
    mock.once("GET", answer)
    with pytest.raises(error):
        await Client(f"{mock.url}/sse", timeout=1 if answer is hold else 30).__aenter__()
    assert mock.order == ["GET"]


@pytest.mark.rule("c.ping")
async def test_a_ping_that_overtakes_the_endpoint_is_answered_there(mock):
    async def ping_first(exchange):
        await exchange.write({"jsonrpc": "2.0", "id": "early", "method": "ping"})
        await asyncio.sleep(0.05)  # so that the two are not read as one
        await mock.keep_open(exchange, b"event: endpoint\ndata: /messages\n\n")

    async def welcome(exchange):
        await mock.streams[0].write(mock.welcome(exchange))
        return web.Response(status=202)

    mock.revision = LEGACY
    mock.once("GET", ping_first)
    mock.once("initialize", welcome)
    async with Client(f"{mock.url}/sse"):
        await mock.until(lambda: mock.seen["response"])
    assert mock.seen["response"][0].id == "early"


async def test_a_path_that_ends_in_sse_may_still_be_streamable(mock):
    mock.once("GET", status(405))
    async with Client(f"{mock.url}/sse") as client:
        assert (client.transport, client.revision) == ("streamable-http", MODERN)


@pytest.mark.parametrize(
    "options",
    [
        {"server": "localhost:80"},
        {"server": []},
        {"server": ["x"], "revision": "2020"},
        {"server": ["x"], "headers": {"A": "b\r\nC: d"}},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=r"URL|empty|revision|header"):
        Client(**options)


async def test_use_outside_the_block(mock):
    client = Client(mock.url)
    for _ in ("before", "after"):
        for call in (client.list_resources, lambda: client.call_tool("x")):
            with pytest.raises(ClientError, match="not open"):
                await call()
        async with client:
            pass


async def test_a_lost_probe_is_sent_again_before_any_fallback(mock):
    mock.once(PROBE, lambda x: x.raw())
    async with Client(mock.url) as client:
        assert client.revision == MODERN
    mock.revision = LEGACY
    mock.always(PROBE, lambda x: x.raw())
    async with Client(mock.url) as client:
        assert client.revision == LEGACY


@pytest.mark.rule("c.version-retry")
@pytest.mark.parametrize("listed", [MODERN, LEGACY])
async def test_a_later_request_is_retried_with_a_listed_version(mock, listed):
    mock.once("resources/read", unsupported("2099-01-01", listed))
    async with Client(mock.url) as client:
        mock.revision = listed
        assert (await client.read_resource(URI))[0]["text"] == "one"
        assert client.revision == listed
    assert len(mock.seen[PROBE]) == 1
