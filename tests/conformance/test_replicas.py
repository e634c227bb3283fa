"""A call that begins on one replica and goes on at another."""

import pytest

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.testing import serving
from tests.conformance.peer import MODERN, NEWEST_LEGACY, SAMPLED, accept, connected, text_of
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        settings = ServerSettings(port=0, log_level="silent", redis=redis.url)
        with serving(settings) as first, serving(settings) as second:
            yield first, second


def move(peer, replicas):
    peer.url = peer.url.replace(replicas[0].origin, replicas[1].origin)


async def test_an_answer_reaches_the_replica_that_asked(replicas):
    async with connected(replicas[0], NEWEST_LEGACY) as peer:
        stream = await peer.start_tool("test_sampling", {"prompt": "?"})
        input_request = await stream.next()
        move(peer, replicas)
        await peer.answer(input_request, SAMPLED)
        assert text_of(await stream.next()) == 'sample: "Paris"'


async def test_a_stream_that_was_closed_early_is_resumed_elsewhere(replicas):
    async with connected(replicas[0], NEWEST_LEGACY) as peer:
        stream = await peer.start_tool("test_reconnection")
        assert await stream.next() is None
        move(peer, replicas)
        resumed = await peer.get(stream.events[0]["id"])
        assert text_of(await resumed.next()) == "Done."


async def test_one_replica_accepts_anothers_request_state(replicas):
    tool = "test_input_required_result_request_state"
    async with connected(replicas[0], MODERN) as peer:
        state = (await peer.tool(tool))["result"]["requestState"]
        move(peer, replicas)
        answers = {"confirm": accept(ok=True)}
        assert "state-ok" in text_of(
            await peer.tool(tool, inputResponses=answers, requestState=state)
        )
