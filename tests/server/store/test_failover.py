"""The official Python client, through nginx, while one of two replicas is killed."""

import asyncio
from types import SimpleNamespace

import aiohttp
import pytest
from mcp import Client
from mcp.client.subscriptions import ResourceUpdated, SubscriptionLost

from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.testing import Control
from tests.support.nginx import nginx
from tests.support.redis_server import RedisServer
from tests.support.server import server_process
from tests.support.stores import eventually

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

# Long enough for a busy machine to kill a replica first.
DELAY = 5


@pytest.fixture
def site(tmp_path):
    with RedisServer(tmp_path) as redis:
        flags = ("--redis", redis.url, "--update-delay-seconds", DELAY)
        with (
            server_process(*flags) as one,
            server_process(*flags) as other,
            nginx(tmp_path, one.origin, other.origin) as origin,
        ):
            yield SimpleNamespace(url=f"{origin}/mcp", origin=origin, replicas=[one, other])


async def version(client):
    text = (await client.read_resource(URI)).contents[0].text
    return int(text.splitlines()[1].removeprefix("version: "))


def events(replica, name):
    return [it for it in replica.control.default.trace() if it.get("event") == name]


async def kill_the_replica_that_saw(site, name):
    """Returns the other. The replica that started first has the first million wire numbers."""
    (event,) = await eventually(lambda: events(site.replicas[0], name))
    victim = site.replicas.pop(event["wire"] // 1_000_000)
    victim.process.kill()
    victim.process.wait()
    return site.replicas[0]


async def test_modern(site):
    async with asyncio.timeout(60), Client(site.url, keep_open_on_network_error=True) as client:
        assert client.protocol_version == "2026-07-28"
        assert await version(client) == 1
        async with client.listen(resource_subscriptions=[URI]) as subscription:
            await asyncio.to_thread(site.replicas[0].control.default.wait_for_subscriber)
            assert await version(client) == 1
            survivor = await kill_the_replica_that_saw(site, "subscriptions/listen")
            with pytest.raises(SubscriptionLost):
                await anext(subscription)
        async with client.listen(resource_subscriptions=[URI]) as subscription:
            assert await anext(subscription) == ResourceUpdated(URI)
        assert await version(client) == 2
    (update,) = events(survivor, "resource/update")
    second_listen = events(survivor, "subscriptions/listen")[1]
    assert update["time"] < second_listen["time"] + DELAY  # so it was the first timer


@pytest.mark.parametrize("victim_saw", ["resources/subscribe", "stream/open"])
async def test_legacy(site, victim_saw):
    heard = asyncio.Queue()
    client = Client(site.url, mode="legacy", message_handler=heard.put)
    async with asyncio.timeout(60), client:
        assert await version(client) == 1
        await client.subscribe_resource(URI)
        survivor = await kill_the_replica_that_saw(site, victim_saw)
        notification = await heard.get()
        assert (notification.method, notification.params.uri) == (
            "notifications/resources/updated",
            URI,
        )
        assert await version(client) == 2
        assert heard.empty()
    assert len(events(survivor, "resource/update")) == len(events(survivor, "initialize")) == 1
    assert survivor.control.default.findings() == []


async def test_nginx_takes_turns_and_leaves_refusals_to_the_server(site):
    run = Control(site.origin).create_run()
    assert run.url == f"{site.origin}/r/{run.id}/mcp"
    sent = {"Mcp-Param-a_b.c": "1"}
    async with aiohttp.ClientSession() as http:
        for headers, body, status in [
            ({"Host": "rebound.example"}, b"{}", 403),
            (sent, bytes(2**20 + 1), 413),
        ]:
            async with http.post(run.url, headers=headers, data=body) as response:
                assert response.status == status
                assert "error" in await response.json()
    requests = await eventually(lambda: [it for it in run.trace() if it["kind"] == "request"][1:])
    assert ["Mcp-Param-a_b.c", "1"] in requests[0]["headers"]
    assert {record["wire"] // 1_000_000 for record in run.trace() if record["wire"]} == {0, 1}
