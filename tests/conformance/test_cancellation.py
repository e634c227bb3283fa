"""A request that takes time: cancelled, dropped, or picked up again."""

import pytest

from tests.conformance.peer import LEGACY, MODERN, NEWEST_LEGACY, Stdio, recorded, text_of


async def start_slow_update(peer):
    channel = await peer.start_tool("test_slow_update", {"seconds": 300}, {"progressToken": 1})
    assert (await channel.next())["params"]["progress"] == 0
    return channel


async def watched(peer):
    read = await peer.request("resources/read", {"uri": "test://watched-resource"})
    return read["result"]["contents"][0]["text"]


@pytest.mark.rule("cancel.stop")
@pytest.mark.parametrize("revision", LEGACY)
async def test_a_cancelled_tool_stops_and_gets_no_response(connect, revision):
    peer = await connect(revision)
    channel = await start_slow_update(peer)
    await peer.cancel(peer.last_id)
    await recorded(peer.run, event="request/stopped", name="test_slow_update")
    assert await watched(peer) == "version 1"
    if channel.response:
        assert await channel.next() is None


@pytest.mark.rule("cancel.stop")
@pytest.mark.parametrize("revision", [NEWEST_LEGACY, MODERN])
async def test_on_stdio_a_cancelled_tool_never_finishes(connect, revision):
    peer = await connect(revision, Stdio)
    # In one write, so that the cancellation is in time however busy the machine is.
    with peer.holding_back():
        await peer.start_tool("test_slow_update", {"seconds": 0.2})
        await peer.cancel(peer.last_id)
    await peer.tool("test_slow_update", {"seconds": 0.3})
    assert await watched(peer) == "version 2"


@pytest.mark.rule("http.drop-cancels")
async def test_a_modern_disconnect_stops_the_tool(connect):
    peer = await connect(MODERN)
    (await start_slow_update(peer)).response.close()
    await recorded(peer.run, event="request/stopped", name="test_slow_update")
    assert await watched(peer) == "version 1"


@pytest.mark.rule("http.drop-not-cancel")
@pytest.mark.parametrize("revision", LEGACY[1:])
async def test_after_a_legacy_disconnect_the_tool_goes_on(connect, revision):
    peer = await connect(revision)
    stream = await peer.start_tool("test_sampling", {"prompt": "?"})
    input_request = await stream.next()
    stream.response.close()
    await recorded(peer.run, kind="close", by="client")
    content = {"type": "text", "text": "late"}
    await peer.answer(input_request, {"role": "assistant", "model": "m", "content": content})
    resumed = await peer.get(stream.events[-1]["id"])
    assert text_of(await resumed.next()) == 'sample: "late"'
    assert await resumed.next() is None


@pytest.mark.rule("http.prime")
async def test_a_stream_is_primed_and_says_retry_before_it_closes_early(connect):
    peer = await connect(NEWEST_LEGACY)
    stream = await peer.start_tool("test_reconnection")
    assert await stream.next() is None
    priming, closing = stream.events
    assert (priming["data"], closing) == ("", {"retry": "500"})
    resumed = await peer.get(priming["id"])
    assert text_of(await resumed.next()) == "Done."


@pytest.mark.parametrize("revision", [*LEGACY[:-1], MODERN])
async def test_a_client_that_need_not_come_back_is_not_hung_up_on(connect, revision):
    channel = await (await connect(revision)).start_tool("test_reconnection")
    assert text_of(await channel.next()) == "Done."
    assert all(event.get("data") for event in channel.events)


async def test_the_end_of_a_session_stops_its_tools(connect):
    peer = await connect(NEWEST_LEGACY)
    stream = await start_slow_update(peer)
    peer.run.expire_sessions()
    await recorded(peer.run, event="request/stopped")
    assert await stream.next() is None
