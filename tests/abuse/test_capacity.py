"""What the server keeps for clients that do not read, whom it drops, and what the trace says."""

import asyncio
import tracemalloc
from urllib.parse import urlsplit

import pytest

from bench.clients import Legacy, Modern
from bench.link import connect, http
from mcp_sub_server.app import ServerSettings
from mcp_sub_server.server import frames
from mcp_sub_server.testing import serving
from mcp_sub_server.wire import connection
from mcp_sub_server.wire import steps as wire

# More than a kernel holds for a connection that is not read.
LARGE = "x" * 7_000_000


@pytest.fixture
def run():
    with serving(ServerSettings(port=0, log_level="silent", max_body_bytes=2**23)) as control:
        control.default.set_resource("test://large", LARGE)
        yield control.default


async def ask_without_reading(run):
    """Returns once the server has written its answer."""
    port, seen = urlsplit(run.url).port, run.trace()[-1]["n"]
    link = await connect(port, narrow=True)
    link.transport.pause_reading()
    answer = link.request(Modern(port).read("test://large"))
    while not any(record["kind"] == "close" for record in run.trace(seen)):
        await asyncio.sleep(0.01)
    return link, answer


async def test_the_client_that_has_waited_longest_makes_room(run, monkeypatch):
    monkeypatch.setattr(connection, "MAX_WAITING_BYTES", 1)
    first, first_answer = await ask_without_reading(run)
    second, second_answer = await ask_without_reading(run)
    first.transport.resume_reading()
    second.transport.resume_reading()
    with pytest.raises(ConnectionError):
        await first_answer
    assert (await second_answer).json()["result"]["contents"][0]["text"] == LARGE
    second.close()


async def test_the_trace_says_that_the_server_dropped_a_stalled_stream(run, monkeypatch):
    monkeypatch.setattr(wire, "STALL_SECONDS", 0.05)
    port = urlsplit(run.url).port
    link = await Modern(port).subscribe("test://a", lambda _: None, narrow=True)
    link.transport.pause_reading()
    while not (closes := [record for record in run.trace() if record["kind"] == "close"]):
        for _ in range(20):
            run.publish("resources/updated", "test://a/" + "x" * 2000)
    assert [(close["how"], close["by"]) for close in closes] == [("stall", "server")]
    link.close()


def test_a_frame_that_is_kept_takes_no_more_room_than_it_is_counted_for():
    tracemalloc.start()
    try:
        kept = [frames.encode({"id": number}) for number in range(1000)]
        assert tracemalloc.get_traced_memory()[0] < 1000 * len(kept)
    finally:
        tracemalloc.stop()


async def test_requests_in_progress_have_a_limit_and_give_their_place_back(monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.run.MAX_REQUESTS_IN_PROGRESS", 1)
    with serving(ServerSettings(port=0, log_level="silent")) as control:
        client = Legacy(urlsplit(control.default.url).port)
        client.revision = "2025-03-26"  # whose batches start two requests at once
        await client.begin(link := await connect(client.port))
        batch = [{"jsonrpc": "2.0", "id": name, "method": "ping"} for name in "ab"]
        response = await link.request(http(client.port, "POST", "/mcp", batch, client.headers))
        first, second = response.json()
        assert first["result"] == {}
        assert second["error"]["message"] == "too many requests in progress: the limit is 1"
        assert (await link.request(client.post("ping", {}))).json()["result"] == {}
        link.close()
