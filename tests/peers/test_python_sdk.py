"""The official Python SDK 2.x, unchanged, as our client."""

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.subscriptions import (
    ListenNotSupportedError,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    SubscriptionLost,
    ToolsListChanged,
)

from mcp_sub_server.trace import records
from tests.support.server import COMMAND
from tests.support.wire import (
    MODERN,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVIEWED,
    SPRINT,
    broken_rules,
    check_trace,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*resources/(un)?subscribe")
EVERYTHING = {
    "tools_list_changed": True,
    "prompts_list_changed": True,
    "resources_list_changed": True,
    "resource_subscriptions": [SPRINT],
}


async def read(client, uri):
    [contents] = (await client.read_resource(uri)).contents
    return contents.text


async def follow_the_review(server, revision):
    updated = anyio.Event()

    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification) and message.params.uri == REVIEW:
            updated.set()

    mode = "auto" if revision == MODERN else "legacy"
    async with Client(server, mode=mode, message_handler=on_message) as client:
        assert client.protocol_version == revision
        assert [it.uri for it in (await client.list_resources()).resources] == [REVIEW]
        assert await read(client, REVIEW) == PENDING
        if revision == MODERN:
            async with client.listen(resource_subscriptions=[REVIEW]) as sub:
                assert await anext(sub) == ResourceUpdated(uri=REVIEW)
                assert await read(client, REVIEW) == REVIEWED
        else:
            await client.subscribe_resource(REVIEW)
            await updated.wait()
            assert await read(client, REVIEW) == REVIEWED
            await client.unsubscribe_resource(REVIEW)


@pytest.mark.parametrize("json_response", [False, True])
@pytest.mark.parametrize("revision", [NEWEST_LEGACY, MODERN])
async def test_the_review_over_http_twice(new_server, revision, json_response):
    run = new_server(update_delay_seconds=0, strict=True, json_response=json_response).default
    for _ in range(2):
        await follow_the_review(run.url, revision)
    check_trace(run.trace(), revision)
    assert broken_rules(run) == []


async def test_the_review_over_http_sse(new_run):
    run = new_run(update_delay_seconds=0, strict=True)
    await follow_the_review(sse_client(run.sse_url), NEWEST_LEGACY)
    check_trace(run.trace(), NEWEST_LEGACY)


@pytest.mark.parametrize("revision", [NEWEST_LEGACY, MODERN])
async def test_the_review_over_stdio(revision, tmp_path):
    options = ["--stdio", "--strict", "--update-delay", "0", "--trace", str(tmp_path / "trace")]
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *options])
    await follow_the_review(server, revision)
    trace = [it.to_json() for it in records.load((tmp_path / "trace").read_text())["default"]]
    check_trace(trace, revision)
    assert not [it for it in trace if it["kind"] == "finding"]


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", NEWEST_LEGACY])
async def test_it_falls_back_to_a_server_that_knows_one_old_revision(new_run, revision):
    async with Client(new_run(revisions=[revision]).url) as client:
        assert (client.protocol_version, await read(client, REVIEW)) == (revision, PENDING)


async def test_all_four_events_and_a_sub_resource(board):
    async with Client(board.url) as client, client.listen(**EVERYTHING) as sub:
        await client.call_tool("complete_task", {"board": "sprint", "task": "design"})
        await client.call_tool("enable_reports")
        await client.call_tool("add_board", {"board": "next"})
        comment = {"board": "sprint", "task": "ship", "comment": "soon"}
        await client.call_tool("comment_on_task", comment)
        assert [await anext(sub) for _ in range(5)] == [
            ResourceUpdated(uri=SPRINT),
            ToolsListChanged(),
            PromptsListChanged(),
            ResourcesListChanged(),
            ResourceUpdated(uri=f"{SPRINT}/tasks/ship"),
        ]
        assert await read(client, f"{SPRINT}/tasks/ship") == "ship\n- soon"
    check_trace(board.trace(), MODERN)


async def test_a_partial_acknowledgment(new_run):
    run = new_run("board", honor_kinds=["toolsListChanged"])
    async with Client(run.url) as client, client.listen(**EVERYTHING) as sub:
        assert sub.honored == types.SubscriptionFilter(tools_list_changed=True)


async def test_a_refusal(new_run):
    async with Client(new_run("board", refuse_listen=True).url) as client:
        with pytest.raises(MCPError, match="refuses this subscription"):
            async with client.listen(**EVERYTHING):
                pass
        assert "design" in await read(client, SPRINT)


async def test_a_graceful_close_ends_the_loop(board):
    async with Client(board.url) as client, client.listen(**EVERYTHING) as sub:
        board.publish("resources/updated", SPRINT)
        board.end_streams("result")
        assert [event async for event in sub] == [ResourceUpdated(uri=SPRINT)]


@pytest.mark.parametrize("how", ["drop", "cancelled"])
async def test_a_lost_subscription_can_be_made_again(board, how):
    async with Client(board.url) as client:
        async with client.listen(**EVERYTHING) as sub:
            board.end_streams(how)
            with pytest.raises(SubscriptionLost):
                await anext(sub)
        async with client.listen(**EVERYTHING) as sub:
            board.publish("resources/updated", SPRINT)
            assert await anext(sub) == ResourceUpdated(uri=SPRINT)


async def test_a_legacy_server_has_no_listen(new_run):
    async with Client(new_run("board", [NEWEST_LEGACY]).url) as client:
        with pytest.raises(ListenNotSupportedError):
            async with client.listen(**EVERYTHING):
                pass


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_one_task_works_through_the_board_while_another_watches(board, backend):
    seen = []

    async def work(client):
        for name in ("ship", "design", "build"):
            await client.call_tool("complete_task", {"board": "sprint", "task": name})

    async def main():
        async with (
            Client(board.url) as client,
            client.listen(resource_subscriptions=[SPRINT]) as sub,
            anyio.create_task_group() as tasks,
        ):
            seen.append(await read(client, SPRINT))
            tasks.start_soon(work, client)
            while seen[-1].count("[x]") < 3:
                seen.append(await read(client, (await anext(sub)).uri))

    anyio.run(main, backend=backend)
    assert (seen[0], seen[-1]) == (
        "[ ] design\n[ ] build\n[ ] ship",
        "[x] design\n[x] build\n[x] ship",
    )
