"""The benchmark's servers still answer its load, and the floor still sends what we send."""

import asyncio
import re

import pytest

from bench import growth, measure, sdks
from bench.clients import BOARD, Legacy, Modern
from bench.link import connect
from bench.process import FLOOR, OURS, started
from tests.support import outside

pytest.importorskip("uvloop")


async def conversation(port, era):
    """The body of a read and the event of an update, with any number in them made 0."""
    chunks, client, link = asyncio.Queue(), era(port), await connect(port)
    stream = await era(port).subscribe(BOARD, chunks.put_nowait)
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


async def test_the_floor_sends_the_same_messages_in_the_same_framing():
    async with started(FLOOR) as floor, started(OURS) as ours:
        for era in (Modern, Legacy):
            assert await conversation(floor.port, era) == await conversation(ours.port, era)


# The Rust server takes minutes to build, so only scripts/bench checks its answers.
@pytest.mark.parametrize("sdk", [sdks.python, sdks.typescript, sdks.go])
async def test_each_sdk_serves_the_board_in_both_eras(sdk):
    try:
        command = sdk().command
    except sdks.Missing as missing:
        outside.missing(str(missing))
    async with measure.reads(command, Legacy) as reads:
        await reads.sample(0)  # which must see where an answer ends, however that is framed
        for era, mark in ((Modern, " "), (Legacy, "x")):
            message, *_, update = await conversation(reads.server.port, era)
            text = message["result"]["contents"][0]["text"]
            assert text == f"[{mark}] design\n[ ] build\n[ ] ship"
            assert BOARD.encode() in update


async def test_a_wrong_answer_stops_the_measurement():
    async with measure.reads((*OURS, "--scenario", "review"), Modern) as reads:
        with pytest.raises(AssertionError, match="resource not found"):
            await reads.sample(0)


async def test_an_update_of_another_resource_stops_the_measurement():
    async with measure.fan_out(FLOOR, Modern, streams=1) as fanout:
        fanout._client.publish = lambda: fanout._client.comment("design")
        with pytest.raises(AssertionError, match="a wrong update"):
            await fanout.publish()


def test_a_server_without_its_toolchain_is_left_out(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sdks, "_BUILDS", tmp_path)
    assert sdks.available([sdks.go, sdks.python, sdks.rust]) == [sdks.python()]
    assert re.findall(r"needs (\w+) on PATH", capsys.readouterr().err) == ["go", "cargo"]


async def test_each_stream_that_matches_is_timed_for_each_publish():
    async with measure.fan_out(OURS, Modern, streams=3, bystanders=5, vary=True) as fanout:
        assert [len(await fanout.publish()) for _ in range(2)] == [3, 3]


@pytest.mark.parametrize("era", [Modern, Legacy])
async def test_one_new_file_costs_a_follower_one_read(era):
    assert await growth.reads_after_a_new_file(5, era) == "1"
