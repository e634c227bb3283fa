"""Our client against our server, whose trace must show no broken rule."""

import asyncio
from contextlib import aclosing

import pytest

from mcp_sub_server.client import (
    Client,
    Filter,
    PromptsListChanged,
    ResourceUpdated,
    ServerError,
    SubscriptionLost,
    ToolsListChanged,
    follow,
)
from mcp_sub_server.protocol import revisions
from tests.support.server import COMMAND

URI = "board://sprint"
pytestmark = [pytest.mark.mcp_run("board"), pytest.mark.usefixtures("short_pauses")]


async def changed_text(readings):
    async with asyncio.timeout(20):
        while (reading := await anext(readings)).is_repeat:
            pass
    return reading.text


async def work_the_board(client):
    assert [item["uriTemplate"] for item in await client.list_resource_templates()]
    async with aclosing(follow(client, patience=0)) as readings:
        assert await changed_text(readings) == "[ ] design\n[ ] build\n[ ] ship"
        await client.call_tool("complete_task", {"board": "sprint", "task": "build"})
        assert await changed_text(readings) == "[ ] design\n[x] build\n[ ] ship"
    await client.call_tool("enable_reports")
    assert "sprint_report" in [tool["name"] for tool in await client.list_tools()]
    prompt = (await client.list_prompts())[-1]
    arguments = {argument["name"]: "sprint" for argument in prompt.get("arguments", ())}
    assert (await client.get_prompt(prompt["name"], arguments))["messages"]


@pytest.mark.parametrize("as_json", [False, True], ids=["sse", "json"])
@pytest.mark.parametrize("revision", revisions.BY_NAME)
async def test_finds_each_revision_over_streamable_http(mcp_server, revision, as_json):
    run = mcp_server.create_run("board", [revision], json_response=as_json, page_size=2)
    async with Client(run.url) as client:
        assert client.revision == revision
        await work_the_board(client)
    assert run.findings() == []


@pytest.mark.parametrize("revision", [revision.name for revision in revisions.LEGACY])
async def test_http_sse(mcp_run, revision):
    async with Client(mcp_run.sse_url, revision=revision) as client:
        assert client.transport == "http+sse"
        await work_the_board(client)
    assert mcp_run.findings() == []


@pytest.mark.parametrize("revision", revisions.BY_NAME)
async def test_finds_each_revision_over_stdio(revision):
    options = ["--stdio", "--strict", "--scenario", "board", "--revision", revision]
    async with Client([*COMMAND, *options]) as client:
        assert client.revision == revision
        await work_the_board(client)


@pytest.mark.parametrize("how", ["result", "cancelled", "both", "drop", "expiry"])
@pytest.mark.parametrize(
    ("url", "revision"), [("url", "2026-07-28"), ("url", "2025-11-25"), ("sse_url", "2024-11-05")]
)
async def test_following_outlasts_each_ending(mcp_run, url, revision, how):
    async with (
        Client(getattr(mcp_run, url), revision=revision) as client,
        aclosing(follow(client)) as readings,
    ):
        await changed_text(readings)
        mcp_run.expire_sessions() if how == "expiry" else mcp_run.end_streams(how)
        for text in ("during the gap", "after it"):
            mcp_run.set_resource(URI, text)
            assert await changed_text(readings) == text
    assert mcp_run.findings() == []


async def test_listen(mcp_run):
    lists = {"tools_list_changed": True, "prompts_list_changed": True}
    async with (
        Client(mcp_run.url) as client,
        client.listen(**lists, resource_subscriptions=[URI]) as sub,
    ):
        await client.call_tool("enable_reports")
        assert {await anext(sub), await anext(sub)} == {ToolsListChanged(), PromptsListChanged()}
        mcp_run.publish("resources/updated", f"{URI}/tasks/ship")
        assert await anext(sub) == ResourceUpdated(f"{URI}/tasks/ship")
        mcp_run.end_streams("drop")
        with pytest.raises(SubscriptionLost):
            await anext(sub)


async def test_partial_acknowledgment_and_refusal(mcp_server):
    wanted = {"tools_list_changed": True, "resource_subscriptions": [URI]}
    run = mcp_server.create_run("board", honor_kinds=["toolsListChanged"])
    async with Client(run.url) as client, client.listen(**wanted) as sub:
        assert sub.honored == Filter(tools_list_changed=True)
    async with Client(mcp_server.create_run("board", refuse_listen=True).url) as client:
        with pytest.raises(ServerError):
            await client.listen(**wanted).__aenter__()
