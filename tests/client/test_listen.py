"""`client.listen`, and each way in which it can begin and end."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from mcp_sub_server.client import (
    Client,
    ConnectionLost,
    Filter,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerError,
    SubscriptionLost,
    ToolsListChanged,
)
from tests.client.mock import STREAM_HEAD, URI, event, hold, notification, stream, updated

LISTEN = "subscriptions/listen"
LISTS = ("tools", "prompts", "resources")


async def test_all_four_events_and_merging(mock):
    def events(x):
        lists = [notification(f"{kind}/list_changed", x.id) for kind in LISTS]
        frames = [x.acknowledgment(), *[*lists, updated(URI, x.id)] * 3, x.farewell()]
        return x.write(b"".join(map(event, frames)))

    mock.once(LISTEN, events)
    lists = {f"{kind}_list_changed": True for kind in LISTS}
    async with (
        Client(mock.url) as client,
        client.listen(**lists, resource_subscriptions=[URI]) as sub,
    ):
        assert sub.honored == Filter(True, True, True, (URI,))
        assert sub.subscription_id == mock.seen[LISTEN][0].id
        expected = [ToolsListChanged(), PromptsListChanged(), ResourcesListChanged()]
        assert [event async for event in sub] == [*expected, ResourceUpdated(URI)]


@pytest.mark.rule("c.correlate")
async def test_only_tagged_and_wanted_events_after_the_acknowledgment(mock):
    def events(x):
        return x.write(
            updated(f"{URI}/early", x.id),
            x.acknowledgment({"resourceSubscriptions": [URI]}),
            x.acknowledgment({}),
            *(updated(f"{URI}/foreign", tag) for tag in (None, str(x.id), x.id + 1, True, [1])),
            updated("test://other", x.id),
            notification("tools/list_changed", x.id),
            updated(f"{URI}/part", x.id),
            x.farewell(),
            updated(f"{URI}/late", x.id),
        )

    mock.once(LISTEN, events)
    async with (
        Client(mock.url) as client,
        client.listen(prompts_list_changed=True, resource_subscriptions=[URI]) as sub,
    ):
        assert sub.honored == Filter(resource_subscriptions=(URI,))
        assert [event async for event in sub] == [ResourceUpdated(f"{URI}/part")]


def begun(x):
    return event(x.acknowledgment()) + event(updated(URI, x.id))


async def cancelled(x):
    await x.write(begun(x), notification("cancelled", requestId=x.id))
    await hold()


def bad_chunk(x):
    head = STREAM_HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % len(begun(x))
    return x.raw(head + begun(x) + b"\r\n", *[b""] * 50, b"zz\r\n", close=False)


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x.write(begun(x)),
        lambda x: x.write(begun(x), x.error(-32603)),
        lambda x: x.write(begun(x), x.result({})),
        cancelled,
        bad_chunk,
    ],
)
async def test_other_endings_are_losses(mock, ending):
    mock.once(LISTEN, ending)
    async with Client(mock.url) as client, client.listen(resource_subscriptions=[URI]) as sub:
        assert await anext(sub) == ResourceUpdated(URI)
        for _ in range(2):
            with pytest.raises(SubscriptionLost):
                await asyncio.wait_for(anext(sub), 10)


@pytest.mark.parametrize("count", [1024, 1025])
async def test_backlog_limit(mock, count):
    async def flood(x):
        await x.write(x.acknowledgment(), *(updated(f"{URI}/{n}", x.id) for n in range(count)))
        await x.write(x.farewell())
        await hold()

    mock.once(LISTEN, flood)
    async with Client(mock.url) as client, client.listen(resource_subscriptions=[URI]) as sub:
        await mock.until(lambda: LISTEN in mock.hung_up)
        assert len(sub.drain()) == 1024
        with pytest.raises(SubscriptionLost if count > 1024 else StopAsyncIteration):
            await anext(sub)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda x: x.error(-32601), ServerError),
        (lambda x: x.farewell(), SubscriptionLost),
        (stream(), ConnectionLost),
        (hold, TimeoutError),
    ],
)
async def test_entering_fails(mock, answer, error):
    mock.once(LISTEN, answer)
    async with Client(mock.url, timeout=1 if answer is hold else 30) as client:
        with pytest.raises(error):
            await client.listen(tools_list_changed=True).__aenter__()
        assert await client.read_resource(URI)


@pytest.mark.parametrize("by_cancelling", [False, True])
async def test_leaving_closes_the_stream(mock, by_cancelling):
    async def listen():
        async with client.listen(tools_list_changed=True):
            if by_cancelling:
                asyncio.current_task().cancel()
                await hold()

    async with Client(mock.url) as client:
        await asyncio.wait([asyncio.create_task(listen())])
        await mock.until(lambda: LISTEN in mock.hung_up)
    assert mock.order == ["server/discover", LISTEN]


async def test_open_streams_do_not_starve_requests(mock):
    async with Client(mock.url) as client, AsyncExitStack() as stack:
        for _ in range(110):
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        assert await client.read_resource(URI)
