"""Each official client follows the other SDK's server, with a tap and without."""

import json
import subprocess
from contextlib import AsyncExitStack

import anyio
import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client

from tests.support.counters import URI, counter_command, counter_origin
from tests.support.outside import PEERS, node_tool
from tests.tap.support import PATIENCE, TAP, judged, tap

pytestmark = pytest.mark.filterwarnings("ignore:.*resources/(un)?subscribe")
MODES = {"/mcp": ("auto", "legacy"), "/sse": ("legacy",)}


async def follow(server, mode):
    """All that the Python client is told while it follows one change."""
    send_update, updates = anyio.create_memory_object_stream(100)

    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            send_update.send_nowait(message)

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(
            Client(server, mode=mode, message_handler=on_message)
        )
        seen = [client.protocol_version, await client.list_tools(), await client.call_tool("reset")]
        if mode == "auto":
            updates = await stack.enter_async_context(client.listen(resource_subscriptions=[URI]))
        else:
            seen.append(await client.subscribe_resource(URI))
        seen += [await client.read_resource(URI), await client.call_tool("bump")]
        seen += [await anext(updates), await client.read_resource(URI)]
    assert (seen[0] == "2026-07-28", seen[-1].contents[0].text) == (mode == "auto", "1")
    return seen


def check_trace(trace, updates):
    judgements = judged(trace)
    assert [it.problems for it in judgements if it.status == "invalid"] == []
    assert [it.message.method for it in judgements].count(
        "notifications/resources/updated"
    ) == updates


@pytest.fixture(scope="module")
def typescript_server():
    with counter_origin("typescript") as origin:
        yield origin


@pytest.fixture(scope="module")
def python_server():
    with counter_origin("python") as origin:
        yield origin


@pytest.mark.parametrize("path", MODES)
async def test_the_python_client_over_http(typescript_server, path, tmp_path):
    connect = sse_client if path == "/sse" else str
    with tap(typescript_server + path, "--trace", tmp_path / "trace") as tapped:
        for mode in MODES[path]:
            direct = await follow(connect(typescript_server + path), mode)
            assert await follow(connect(tapped.url), mode) == direct
    check_trace(tmp_path / "trace", len(MODES[path]))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_over_stdio(mode, tmp_path):
    def server(command, *arguments):
        return StdioServerParameters(command=command, args=list(arguments))

    counter = counter_command("typescript")
    tapped = server(*TAP, "--trace", str(tmp_path / "trace"), "--", *counter)
    assert await follow(tapped, mode) == await follow(server(*counter), mode)
    check_trace(tmp_path / "trace", 1)


@pytest.mark.parametrize("path", MODES)
def test_the_typescript_client_over_http(python_server, path, tmp_path):
    with tap(python_server + path, "--trace", tmp_path / "trace") as tapped:
        for mode in MODES[path]:
            client = [node_tool(), PEERS / "follow_counter.mjs", mode]
            urls = [python_server + path, tapped.url]
            direct, through = subprocess.check_output(client + urls, timeout=PATIENCE).splitlines()
            era, *_, last_read = json.loads(through)
            assert (era == "modern", last_read["contents"][0]["text"]) == (mode == "auto", "1")
            assert through == direct
    check_trace(tmp_path / "trace", len(MODES[path]))
