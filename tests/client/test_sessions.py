"""The legacy era over Streamable HTTP: sessions, the GET stream, resumption and pings."""

import asyncio

import pytest

from mcp_sub_server.client import (
    Client,
    ConnectionLost,
    NotSupportedError,
    RequestTimeout,
    ResourcesListChanged,
    ResourceUpdated,
    SubscriptionLost,
)
from mcp_sub_server.client.transports import streamable
from tests.client.mock import URI, contents, event, hold, notification, status, stream, updated

READ = "resources/read"


@pytest.mark.rule("c.ping")
async def test_requests_are_answered_even_under_our_own_id(legacy):
    def ask(x):
        pings = [{"jsonrpc": "2.0", "id": id, "method": "ping"} for id in (x.id, "", 0)]
        roots = {"jsonrpc": "2.0", "id": "r", "method": "roots/list"}
        return x.write(*pings, roots, x.result(contents("one")))

    legacy.once(READ, ask)
    async with Client(legacy.url) as client:
        await client.read_resource(URI)
    answers = [
        (x.id, x.message.get("result", x.message.get("error"))) for x in legacy.seen["response"]
    ]
    not_found = {"code": -32601, "message": "method not found"}
    assert answers == [(3, {}), ("", {}), (0, {}), ("r", not_found)]


@pytest.mark.rule("c.body")
async def test_a_modern_server_gets_no_response(mock):
    ping = {"jsonrpc": "2.0", "id": 7, "method": "ping"}
    mock.once(READ, lambda x: x.write(ping, x.result(contents("one"))))
    async with Client(mock.url) as client:
        await client.read_resource(URI)
    assert mock.order == ["server/discover", READ]


@pytest.mark.rule("rpc.batch")
async def test_batches_in_their_one_revision(mock):
    mock.revision = "2025-03-26"
    mock.once("initialize", lambda x: [mock.welcome(x)])
    mock.once("resources/subscribe", lambda x: [updated(), x.result({})])
    async with Client(mock.url) as client:
        await client.subscribe(URI)
        assert await anext(client.changes()) == ResourceUpdated(URI)


@pytest.mark.rule("c.resume", "c.retry")
@pytest.mark.parametrize("is_cut", [False, True])
async def test_a_request_is_resumed_after_the_given_wait(legacy, is_cut):
    async def end_early(x):
        await x.write(b"id: 7\nretry: 400\ndata:\n\nid: 8\ndata: {")
        if is_cut:
            await x.raw()

    async with Client(legacy.url) as client:
        legacy.once(READ, end_early)
        legacy.once("GET", lambda x: x.write(legacy.seen[READ][0].result(contents("late"))))
        assert (await client.read_resource(URI))[0]["text"] == "late"
    resumed = legacy.seen["GET"][1]
    assert resumed.headers["Last-Event-ID"] == "7"
    assert resumed.time - legacy.seen[READ][0].time >= 0.4


async def test_resuming_is_paced_and_ends_with_the_timeout(legacy):
    async with Client(legacy.url, timeout=1) as client:
        legacy.once(READ, stream(b"id: 7\nretry: 0\ndata:\n\n"))
        legacy.always("GET", stream())
        with pytest.raises(RequestTimeout):
            await client.read_resource(URI)
    assert len(legacy.seen["GET"]) <= 8


async def test_the_modern_era_does_not_resume_but_sends_again_with_a_new_id(mock):
    mock.once(READ, stream(b"id: 7\ndata:\n\n"))
    async with Client(mock.url) as client:
        assert (await client.read_resource(URI))[0]["text"] == "one"
    first, second = mock.seen[READ]
    assert first.id != second.id
    assert "GET" not in mock.order


@pytest.mark.rule("c.resume", "c.retry")
async def test_the_get_stream_is_resumed_and_the_gap_reported(legacy):
    listed = notification("resources/list_changed")
    legacy.once("GET", stream(b"id: a\nretry: 300\n" + event(listed)))
    async with Client(legacy.url) as client:
        assert await anext(client.changes()) == ResourcesListChanged()
        with pytest.raises(SubscriptionLost):
            await anext(client.changes())
        await client.subscribe(URI)
        await legacy.publish(URI, "two")
        assert await anext(client.changes()) == ResourceUpdated(URI)
    first, second = legacy.seen["GET"]
    assert second.headers["Last-Event-ID"] == "a"
    assert second.time - first.time >= 0.3


@pytest.mark.parametrize(
    "answer", [*map(status, (400, 404, 405, 500)), status(200, text="hi"), stream(), hold]
)
async def test_trouble_on_the_get_stream_spares_requests(legacy, answer, monkeypatch):
    monkeypatch.setattr(streamable, "_GET_WAIT_SECONDS", 0.1 if answer is hold else 30)
    legacy.always("GET", answer)
    async with Client(legacy.url) as client:
        assert await client.read_resource(URI)
    assert legacy.sessions <= 2


@pytest.mark.rule("c.reinit-404")
async def test_requests_are_repeated_in_one_new_session(legacy):
    async with Client(legacy.url) as client:
        legacy.sessions += 1
        assert all(await asyncio.gather(*(client.read_resource(URI) for _ in range(5))))
        with pytest.raises(SubscriptionLost, match="expired"):
            await anext(client.changes())
    assert len(legacy.seen["server/discover"]) == 1
    assert [x.headers.get("Mcp-Session-Id") for x in legacy.seen["initialize"]] == [None, None]
    assert [x.headers["Mcp-Session-Id"] for x in legacy.seen["DELETE"]] == ["s3"]


async def test_a_request_is_repeated_only_once(legacy):
    legacy.always(READ, status(404))
    async with Client(legacy.url) as client:
        with pytest.raises(ConnectionLost, match="expired"):
            await client.read_resource(URI)
    assert len(legacy.seen[READ]) == 2


async def test_only_subscribed_resources_are_reported(legacy):
    uris = ["test://docs", "test://other", f"{URI}/part", f"{URI}#top", "test://d%6Fc/"]
    legacy.once("resources/subscribe", lambda x: x.write(*map(updated, uris), x.result({})))
    async with Client(legacy.url) as client:
        await client.subscribe(URI)
    assert [change.uri async for change in client.changes()] == uris[2:]


@pytest.mark.rule("c.caps")
async def test_undeclared_capabilities_are_not_used(legacy):
    legacy.capabilities = {"resources": {}}
    async with Client(legacy.url) as client:
        for call in (client.subscribe(URI), client.list_tools(), client.get_prompt("x")):
            with pytest.raises(NotSupportedError):
                await call
    assert legacy.order[-2:] == ["GET", "DELETE"]
