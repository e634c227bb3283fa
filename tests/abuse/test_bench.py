"""The benchmark's servers still answer its load, and the floor still sends what we send."""

import asyncio
import re
import sys

import pytest

from bench import measure
from bench.clients import BOARD, Legacy, Modern
from bench.link import connect
from bench.process import OURS, started
from tests.support import outside

pytest.importorskip("uvloop")

FLOOR = (sys.executable, "-m", "bench.servers.floor")


async def conversation(command, era):
    """The body of a read and the event of an update, with any number in them made 0."""
    async with started(command) as server:
        chunks, client, link = asyncio.Queue(), era(server.port), await connect(server.port)
        stream = await era(server.port).subscribe(BOARD, chunks.put_nowait)
        await client.begin(link)
        read = await link.request(client.read())
        await link.request(client.publish())
        while b"updated" not in (update := await chunks.get()):
            pass
        link.close()
        stream.close()
    read_message = read.json()
    read_message["id"] = 0
    framing = re.sub(rb"\{.*\}", b"{}", bytes(read.body))
    headers = [read.header(name) for name in ("content-type", "transfer-encoding", "cache-control")]
    return (
        read_message,
        headers,
        *(re.sub(rb"([gp]\d+-)?\d+", b"0", it) for it in (framing, update)),
    )


@pytest.mark.parametrize("era", [Modern, Legacy])
async def test_the_floor_sends_the_same_messages_in_the_same_framing(era):
    assert await conversation(FLOOR, era) == await conversation(OURS, era)


@pytest.mark.parametrize("sdk", ["python", "typescript"])
async def test_each_sdk_serves_the_board_in_both_eras(sdk):
    if sdk == "python":
        command = (sys.executable, "-m", "bench.servers.python_sdk")
    else:
        command = (outside.node_tool(), "bench/servers/typescript_sdk.mjs")
    for era in (Modern, Legacy):
        message, *_, update = await conversation(command, era)
        assert message["result"]["contents"][0]["text"] == "[ ] design\n[ ] build\n[ ] ship"
        assert BOARD.encode() in update
    async with measure.reads(command, Legacy) as reads:  # each frames that answer in its own way
        await asyncio.wait_for(reads.sample(0), 30)


async def test_the_measurements_run():
    async with measure.reads(OURS, Legacy) as reads:
        await reads.sample(0.1)  # which checks each answer
    async with measure.fan_out(OURS, Modern, streams=2, bystanders=5, vary=True) as fanout:
        await fanout.sample(0.1)
    assert fanout.delays[0] and len(fanout.delays[0]) % 2 == 0
