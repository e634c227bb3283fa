"""The client as the parent of a server process."""

import json
import os
import sys
from pathlib import Path

import pytest

from mcp_sub_server.client import (
    Client,
    ConnectionLost,
    InvalidMessage,
    ResourceUpdated,
    SubscriptionLost,
    connector,
)


def server(quirk="none"):
    return [sys.executable, "-S", Path(__file__).with_name("stdio_mock.py"), quirk]


async def report(client):
    return json.loads((await client.read_resource("do:report"))[0]["text"])


@pytest.mark.rule("stdio.stderr", "stdio.lines")
async def test_noise_on_both_pipes():
    async with Client(server("noisy")) as client:
        assert "é" in await report(client)


@pytest.mark.rule("c.probe")
@pytest.mark.parametrize("quirk", ["exits-on-probe", "ignores-probe"])
async def test_legacy_servers_that_dislike_the_probe(quirk, monkeypatch):
    if quirk == "ignores-probe":
        monkeypatch.setattr(connector, "_PROBE_SECONDS", 0.1)
    async with Client(server(quirk)) as client:
        assert client.revision == "2024-11-05"
        heard = [method for method, _ in (await report(client))["heard"]]
    assert heard[-3:] == ["initialize", "notifications/initialized", "resources/read"]


@pytest.mark.rule("c.cancel", "c.channel")
async def test_leaving_a_listen_cancels_it():
    async with Client(server()) as client:
        async with client.listen(tools_list_changed=True) as sub:
            pass
        assert ["notifications/cancelled", sub.subscription_id] in (await report(client))["heard"]


@pytest.mark.rule("c.correlate", "c.channel")
async def test_updates_go_by_subscription_id_and_a_modern_request_gets_no_answer():
    async with (
        Client(server()) as client,
        client.listen(resource_subscriptions=["test://doc"]) as first,
        client.listen(resource_subscriptions=["test://doc"]) as second,
    ):
        await client.read_resource("do:notify")
        for sub in (first, second):
            assert sub.drain() == [ResourceUpdated(f"test://doc/{sub.subscription_id}")]
        await report(client)
        assert "server-1" not in [request_id for _, request_id in (await report(client))["heard"]]


@pytest.mark.parametrize(
    ("uri", "error", "reason"),
    [
        ("do:exit", ConnectionLost, "status 1.*out of cheese"),
        ("do:overflow", InvalidMessage, "limit of 33554432 bytes"),
    ],
)
async def test_a_broken_server_is_reported_and_started_again(uri, error, reason):
    async with Client(server()) as client, client.listen(tools_list_changed=True) as sub:
        first = await report(client)
        with pytest.raises(error, match=reason):
            await client.read_resource(uri)
        with pytest.raises(SubscriptionLost):
            await anext(sub)
        assert (await report(client))["pid"] != first["pid"]


@pytest.mark.skipif(os.name != "posix", reason="asks after the process with signal 0")
async def test_a_server_that_will_not_leave_is_ended():
    async with Client(server("stays")) as client:
        pid = (await report(client))["pid"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_missing_program(tmp_path):
    with pytest.raises(ConnectionLost, match="cannot start"):
        await Client([tmp_path / "missing"]).__aenter__()
