"""Our client against a server built on the official Python SDK."""

import asyncio
import subprocess
import sys
from contextlib import aclosing

import pytest

from mcp_sub_server.client import (
    Client,
    Filter,
    ListenNotSupportedError,
    ResourceUpdated,
    ServerError,
    follow,
)
from mcp_sub_server.protocol import revisions
from tests.support.outside import PEERS

BOARD = [sys.executable, PEERS / "sdk_board.py"]
URI = "board://sprint"


@pytest.fixture(scope="module")
def base_url():
    with subprocess.Popen([*BOARD, "--http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("path", "asked", "transport", "agreed"),
    [
        ("/mcp", None, "streamable-http", "2026-07-28"),
        *[
            ("/mcp", revision.name, "streamable-http", revision.name)
            for revision in revisions.LEGACY
        ],
        ("/sse", "2024-11-05", "http+sse", "2024-11-05"),
        ("/old", None, "http+sse", "2025-11-25"),
        (None, None, "stdio", "2026-07-28"),
        (None, "2025-11-25", "stdio", "2025-11-25"),
    ],
)
async def test_follows_the_board(base_url, path, asked, transport, agreed):
    async with Client(base_url + path if path else BOARD, revision=asked) as client:
        assert (client.transport, client.revision) == (transport, agreed)
        assert client.server_info["name"] == "sdk-board"
        await client.call_tool("reset")
        async with aclosing(follow(client, patience=0)) as readings:
            assert (await anext(readings)).text == "[ ] désign\n[ ] ship"
            await client.call_tool("complete_task", {"task": "désign"})
            assert (await anext(readings)).text == "[x] désign\n[ ] ship"
        with pytest.raises(ServerError, match="no such board"):
            await client.read_resource("board://other")


async def test_two_listens_then_a_graceful_close(base_url):
    async with (
        Client(f"{base_url}/mcp") as client,
        client.listen(resource_subscriptions=[URI]) as board,
        client.listen(tools_list_changed=True) as tools,
    ):
        assert board.honored == Filter(resource_subscriptions=(URI,))
        assert board.subscription_id != tools.subscription_id
        await client.call_tool("complete_task", {"task": "ship"})
        await client.call_tool("end_listens")
        assert [event async for event in board] == [ResourceUpdated(URI)]
        assert [event async for event in tools] == []


async def test_following_outlasts_a_close(base_url):
    async with Client(f"{base_url}/mcp") as client, aclosing(follow(client)) as readings:
        await client.call_tool("reset")
        await anext(readings)
        await client.call_tool("end_listens")
        await client.call_tool("complete_task", {"task": "ship"})
        assert "[x] ship" in (await anext(readings)).text


async def test_a_legacy_connection_subscribes_instead(base_url):
    async with Client(f"{base_url}/mcp", revision="2025-11-25") as client:
        await client.call_tool("reset")
        with pytest.raises(ListenNotSupportedError):
            async with client.listen(tools_list_changed=True):
                pass
        await client.subscribe(URI)
        change = asyncio.ensure_future(anext(client.changes()))
        await client.call_tool("complete_task", {"task": "ship"})
        assert await change == ResourceUpdated(URI)
        await client.unsubscribe(URI)
