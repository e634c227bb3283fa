"""The follow loop loses no change, and storms no server."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from aiohttp import web

from mcp_sub_server.client import Client, HttpError, ServerError, SubscriptionLost, follow
from mcp_sub_server.client.following import LegacySubscriber, ModernSubscriber
from mcp_sub_server.client.pacing import RateLimit
from tests.client.mock import (
    LEGACY,
    MODERN,
    URI,
    contents,
    hold,
    notification,
    status,
    stream,
    updated,
)

READ, LISTEN = "resources/read", "subscriptions/listen"


@asynccontextmanager
async def following(mock, *uris, **options):
    async with Client(mock.url) as client, aclosing(follow(client, uris, **options)) as readings:

        async def next_text():
            async with asyncio.timeout(20):
                while (reading := await anext(readings)).is_repeat:
                    pass
            return reading.text

        yield next_text


def busiest_second(exchanges):
    return max(sum(0 <= b.time - a.time < 1 for b in exchanges) for a in exchanges)


async def test_subscribes_first_and_keeps_an_update_that_overtakes_a_read(either):
    async def overtaken(x):
        await either.publish(URI, "two")
        return x.result(contents("one"))

    either.once(READ, overtaken)
    async with following(either) as next_text:
        assert [await next_text(), await next_text()] == ["one", "two"]
    subscribe = LISTEN if either.revision == MODERN else "resources/subscribe"
    assert either.order.index(subscribe) < either.order.index(READ)


async def test_a_change_during_a_gap(either):
    async with following(either) as next_text:
        await next_text()
        either.texts[URI] = "two"
        either.streams[-1].request.transport.close()
        assert await next_text() == "two"


async def test_subscribes_again_in_a_new_session(legacy):
    async with following(legacy) as next_text:
        await next_text()
        legacy.sessions += 1
        legacy.texts[URI] = "two"
        legacy.streams[-1].request.transport.close()
        assert await next_text() == "two"
    assert legacy.seen["resources/subscribe"][-1].headers["Mcp-Session-Id"] == "s3"


async def test_a_sub_resource_stays_due_until_it_is_read(either):
    async with following(either, URI) as next_text:
        await next_text()
        either.once(READ, stream())
        await either.publish(f"{URI}/part", "part")
        assert await next_text() == "part"


async def test_a_new_resource_is_followed(either):
    async with following(either) as next_text:
        await next_text()
        either.texts["test://new"] = "new"
        listen = either.streams[-1]
        await listen.write(notification("resources/list_changed", listen.id))
        assert await next_text() == "new"
        await either.publish("test://new", "newer")
        assert await next_text() == "newer"


async def test_a_resource_that_appears_between_list_and_listen(mock):
    def add_then_listen(x):
        mock.texts["test://new"] = "new"
        return mock.usual(x)

    mock.once(LISTEN, add_then_listen)
    async with following(mock) as next_text:
        assert [await next_text(), await next_text()] == ["one", "new"]


async def test_a_removed_resource_is_no_error_even_if_strict(either):
    either.texts["test://other"] = "other"
    async with following(either, strict=True) as next_text:
        assert await next_text() == "one"
        del either.texts["test://other"]
        await either.publish(URI, "two")
        assert await next_text() == "two"


async def test_an_empty_list_that_announces_nothing_is_polled(either):
    either.capabilities = {"resources": {"subscribe": True}}
    either.once("resources/list", *[lambda x: x.result({"resources": []})] * 2)
    async with following(either) as next_text:
        assert await next_text() == "one"


async def test_a_legacy_server_is_replaced_by_a_modern_one(legacy):
    async with following(legacy) as next_text:
        await next_text()
        data = {"requested": legacy.revision, "supported": [MODERN]}
        legacy.always("initialize", lambda x: x.error(-32022, data=data))
        legacy.revision, legacy.sessions, legacy.texts[URI] = MODERN, 0, "two"
        legacy.streams[-1].request.transport.close()
        assert await next_text() == "two"


async def test_a_read_is_tried_again_after_an_internal_error(either, caplog):
    either.texts["test://other"] = "other"
    async with following(either) as next_text:
        assert [await next_text(), await next_text()] == ["one", "other"]
        either.once(READ, *[lambda x: x.error(-32603)] * 2)
        await either.publish(URI, "two")
        assert await next_text() == "two"
    assert caplog.text.count("cannot read") == 1


async def test_a_missing_resource_is_waited_for_unless_strict(either):
    async with following(either, "test://later", URI) as next_text:
        assert await next_text() == "one"
        await either.publish("test://later", "here")
        assert await next_text() == "here"
    async with following(either, "test://never", strict=True) as next_text:
        with pytest.raises(ServerError):
            await next_text()


@pytest.mark.parametrize(
    "answer",
    [
        lambda x: web.json_response(x.error(-32601), status=404),
        lambda x: x.farewell(),
        lambda x: x.write(x.acknowledgment({})),
        lambda x: x.write(x.acknowledgment(), x.farewell()),
        status(500),
    ],
)
async def test_with_no_lasting_listen_it_polls_gently_then_gives_up(mock, answer):
    mock.always(LISTEN, answer)
    async with following(mock, patience=1) as next_text:
        assert await next_text() == "one"
        mock.texts[URI] = "two"
        assert await next_text() == "two"
        with pytest.raises(SubscriptionLost):
            await next_text()
    assert max(map(busiest_second, mock.seen.values())) <= 10


@pytest.mark.parametrize("lack", ["GET", "capability"])
async def test_a_legacy_server_that_cannot_notify_is_polled(legacy, lack):
    if lack == "GET":
        legacy.always("GET", status(405))
    else:
        legacy.capabilities = {"resources": {}}
    async with following(legacy) as next_text:
        await next_text()
        legacy.texts[URI] = "two"
        assert await next_text() == "two"


async def test_updates_that_change_nothing_cause_no_storm(either):
    async def echo(x):
        listen = either.streams[-1]
        await listen.write(
            updated(URI, listen.id), notification("resources/list_changed", listen.id)
        )
        return either.usual(x)

    either.always(READ, echo)
    async with following(either) as next_text:
        for _ in range(12):
            await next_text()
    assert max(map(busiest_second, either.seen.values())) <= 10


async def test_retry_after_is_honoured_and_a_denial_is_final(mock):
    mock.once(READ, status(429, headers={"Retry-After": "1"}), status(403))
    async with following(mock) as next_text:
        with pytest.raises(HttpError, match="403"):
            await next_text()
    first, second = mock.seen[READ]
    assert second.time - first.time >= 1


async def add_resource(mock, uri):
    mock.texts[uri] = uri
    first = mock.streams[0]
    await first.write(notification("resources/list_changed", first.id))


async def test_a_list_change_reads_only_what_is_new(either):
    async with following(either) as next_text:
        await next_text()
        await add_resource(either, "test://new")
        assert await next_text() == "test://new"
    assert [x.params["uri"] for x in either.seen[READ]] == [URI, "test://new"]


async def test_listens_stay_few_and_each_resource_stays_in_one(mock, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.client.following._MAX_SMALL_LISTENS", 2)
    monkeypatch.setattr(RateLimit, "INTERVAL", 0)
    async with following(mock) as next_text:
        await next_text()
        for number in range(12):
            await add_resource(mock, f"test://new/{number}")
            assert await next_text() == f"test://new/{number}"
        await mock.until(lambda: len(mock.seen[LISTEN]) - len(mock.hung_up) <= 3)
        filters = [x.params["notifications"]["resourceSubscriptions"] for x in mock.streams]
        assert {uri for uris in filters for uri in uris} == set(mock.texts)
    assert [x.params["uri"] for x in mock.seen[READ]].count(URI) == 1


async def test_a_server_that_allows_one_listen_gets_one(mock):
    async with following(mock, poll=False) as next_text:
        await next_text()
        mock.once(LISTEN, lambda x: x.error(-32602))
        await add_resource(mock, "test://new")
        assert await next_text() == "test://new"
    assert mock.seen[LISTEN][-1].params["notifications"]["resourceSubscriptions"] == [*mock.texts]


async def test_many_resources_are_subscribed_to_and_read_in_batches(either, monkeypatch, caplog):
    for subscriber in (LegacySubscriber, ModernSubscriber):
        monkeypatch.setattr(subscriber, "BATCH_SIZE", 2)
    either.texts = {f"test://doc/{number}": str(number) for number in range(5)}
    either.once(READ, *[either.usual] * 3, hold)
    async with following(either) as next_text:
        assert [await next_text() for _ in range(3)] == ["0", "1", "2"]
        waiting = asyncio.create_task(next_text())
        await either.until(lambda: len(either.seen[READ]) == 4)
        waiting.cancel()
        await asyncio.wait([waiting])
    subscribing = [LISTEN] if either.revision == MODERN else ["resources/subscribe"] * 2
    order = [name for name in either.order if name in (READ, *subscribing)]
    assert order == [*subscribing, READ, READ] * 2
    assert "stopped with 2 of the resources not yet read" in caplog.text


async def test_a_refusal_is_reported_before_the_first_read(mock, caplog):
    mock.always(LISTEN, lambda x: x.error(-32601))
    async with following(mock) as next_text:
        await next_text()
        assert "no updates can come: the server answered with error -32601" in caplog.text


async def test_without_polling_only_an_update_causes_a_read(either):
    either.texts["test://other"] = "other"
    async with following(either, poll=False) as next_text:
        assert [await next_text(), await next_text()] == ["one", "other"]
        either.texts[URI] = "changed with no update"
        dropped = either.streams[-1]
        dropped.request.transport.close()
        waiting = asyncio.create_task(next_text())
        await either.until(lambda: either.streams and dropped not in either.streams)
        await either.publish("test://other", "announced")
        assert await waiting == "announced"
        await either.publish("test://other", "announced again")
        assert await next_text() == "announced again"
    assert [x.params["uri"] for x in either.seen[READ]].count(URI) == 1


@pytest.mark.parametrize(
    ("revision", "refused", "answer"),
    [
        (MODERN, LISTEN, lambda x: x.error(-32601)),
        (LEGACY, "resources/subscribe", lambda x: x.error(-32601)),
        (LEGACY, "GET", status(405)),
    ],
)
async def test_without_polling_a_server_that_cannot_notify_is_an_error(
    mock, revision, refused, answer
):
    mock.revision = revision
    mock.always(refused, answer)
    with pytest.raises(SubscriptionLost, match=r"no updates can come|no notification stream"):
        async with following(mock, poll=False) as next_text:
            while True:
                await next_text()
