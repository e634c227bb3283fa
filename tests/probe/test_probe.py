import asyncio
import re
import sys
from pathlib import Path

import pytest

from mcp_sub_server.analysis.clients import events
from mcp_sub_server.analysis.levels import assess
from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.drivers import process
from mcp_sub_server.probe import runner as probe
from mcp_sub_server.probe.observation import random_wait
from mcp_sub_server.trace import records

FAKE = [sys.executable, "-S", str(Path(__file__).parents[1] / "support" / "fake_agent.py")]


@pytest.fixture
async def server():
    async with Server(ServerSettings(port=0, log_level="silent")) as server:
        yield server


async def probe_all(server, behaviours, timeout=60):
    """Each spends its time waiting, so they wait together."""
    runs = [
        probe.probe(server, [*FAKE, *options.split()], tool=True, timeout=timeout, linger=5)
        for options in behaviours
    ]
    return dict(zip(behaviours, await asyncio.gather(*runs), strict=True))


def ticks(seen):
    return "".join(str(step.level) for step in assess(seen.records).steps if step.reached)


@pytest.mark.parametrize("era", ["", "--modern"])
async def test_each_level_is_earned_by_the_client_that_goes_that_far(server, era):
    expected = {f"{era} --level {level}": "1234567"[:level] for level in range(8)}
    expected[f"{era} --level 7 --skip 2"] = "134567"
    expected[f"{era} --level 4 --lists-only"] = "123"
    results = await probe_all(server, expected)
    assert {options: ticks(seen) for options, seen in results.items()} == expected
    for seen in results.values():
        assert seen.exit == process.Exit(0)
        assert assess(seen.records).findings == ()
        saved = records.load(records.dump("run", seen.records).decode())["run"]
        assert assess(saved) == assess(seen.records)


async def test_a_timer_never_earns_level_6_and_a_slow_follower_does(server):
    expected = {
        "--level 3 --poll 0.2": "123",
        "--level 4 --poll 0.01": "12345",
        "--level 4 --poll 1 --modern": "12345",
        "--level 4 --poll 2": "12345",
        "--level 4 --poll 3.5 --modern": "12345",
        "--level 7 --slow 0.6": "1234567",
    }
    results = await probe_all(server, expected)
    assert {options: ticks(seen) for options, seen in results.items()} == expected
    assert "second trial" in assess(results["--level 7 --slow 0.6"].records).steps[5].evidence


async def test_a_script_that_reads_just_after_the_update_fails_the_second_trial(
    server, monkeypatch
):
    monkeypatch.setattr(probe, "random_wait", lambda at_least=2, spread=0: at_least)
    (seen,) = (await probe_all(server, ["--level 4 --sleep 2.4"])).values()
    assert ticks(seen) == "12345"


@pytest.mark.rule("c.initialized")
async def test_a_finding_that_takes_the_whole_trace(server):
    (seen,) = (await probe_all(server, ["--level 3 --uninitialized"])).values()
    assert [finding.rule for finding in assess(seen.records).findings] == ["c.initialized"]


async def test_a_client_that_hangs_is_stopped_at_the_timeout(server):
    command = [sys.executable, "-c", "import time; time.sleep(100)"]
    seen = await probe.probe(server, command, tool=True, timeout=0.2, linger=5)
    assert [record.kind for record in seen.records[-2:]] == ["deadline", "exit"]
    assert "timeout" in probe.ending(seen)


async def test_by_hand_a_slow_client_is_told_a_second_time(server):
    lines = asyncio.Queue()
    waiting = asyncio.create_task(probe.by_hand(server, lines.put_nowait, tool=True, timeout=60))
    url = re.search(r"http://\S+", await lines.get())[0]
    async with process.start([*FAKE, "--level=6", "--slow=0.2", "--stays", url], print):
        seen = await waiting
    told = [lines.get_nowait() for _ in range(lines.qsize())]
    assert re.findall(r"\[x\] (\d)", "".join(told)) == list("12345")
    assert ticks(seen) == "123456"
    assert events(seen.records, "probe/second-trial")[0].fields["followed"]


def test_the_wait_is_random_and_never_round():
    waits = [random_wait(4.2) for _ in range(200)]
    assert len(set(waits)) == len(waits)
    assert all(4.2 < wait < 6.5 and 0.099 < wait % 0.5 < 0.351 for wait in waits)
