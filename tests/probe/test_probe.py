import asyncio
import re
import sys
from pathlib import Path

import pytest

from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers import process
from mcp_sub_server.probe import levels, trials
from mcp_sub_server.probe.levels import assess
from mcp_sub_server.probe.trials import probe_by_hand, probe_command, random_wait
from mcp_sub_server.rules.clients import events
from mcp_sub_server.trace import records

FAKE = [sys.executable, "-S", str(Path(__file__).parents[1] / "support" / "fake_agent.py")]


@pytest.fixture(autouse=True)
def no_read_is_too_late(monkeypatch):
    """On a busy machine any follower is slow. The order of events must decide, not their speed."""
    monkeypatch.setattr(levels, "SOON_SECONDS", 60)
    monkeypatch.setattr(levels, "PROMPT_SECONDS", 60)
    monkeypatch.setattr(trials, "SOON_SECONDS", 60)


@pytest.fixture
async def runner():
    async with open_runner() as runner:
        yield runner


async def probe_all(runner, behaviours, timeout=60):
    """Each spends its time waiting, so they wait together."""
    runs = [
        probe_command(runner, [*FAKE, *options.split()], tool=True, timeout=timeout, linger=60)
        for options in behaviours
    ]
    return dict(zip(behaviours, await asyncio.gather(*runs), strict=True))


def ticks(observation):
    return "".join(str(step.level) for step in assess(observation.records).steps if step.reached)


@pytest.mark.parametrize("era", ["", "--modern"])
async def test_each_level_is_earned_by_the_client_that_goes_that_far(runner, era):
    expected = {f"{era} --level {level}": "1234567"[:level] for level in range(8)}
    expected[f"{era} --level 7 --skip 2"] = "134567"
    expected[f"{era} --level 4 --lists-only"] = "123"
    results = await probe_all(runner, expected)
    assert {options: ticks(observation) for options, observation in results.items()} == expected
    for observation in results.values():
        assert observation.exit == process.Exit(0)
        assert assess(observation.records).findings == ()
        saved = records.load(records.dump("run", observation.records).decode())["run"]
        assert assess(saved) == assess(observation.records)


async def test_a_timer_never_earns_level_6_and_a_slow_follower_does(runner, monkeypatch):
    monkeypatch.setattr(levels, "AT_ONCE_SECONDS", 0)  # which a timer can hit by chance
    expected = {
        "--level 3 --poll 0.2": "123",
        "--level 4 --poll 0.01": "12345",
        "--level 4 --poll 1 --modern": "12345",
        "--level 4 --poll 2": "12345",
        "--level 7 --slow 0.6": "1234567",
    }
    results = await probe_all(runner, expected)
    assert {options: ticks(observation) for options, observation in results.items()} == expected
    assert "second trial" in assess(results["--level 7 --slow 0.6"].records).steps[5].evidence


async def test_a_read_that_only_happened_to_follow_the_update_fails_the_second_trial(
    runner, tmp_path
):
    command = [*FAKE, "--level=7", "--slow=0.1", f"--lucky-once={tmp_path / 'has run'}"]
    observation = await probe_command(runner, command, tool=True, timeout=60, linger=60)
    assert ticks(observation) == "12345"
    assert not events(observation.records, "probe/second-trial")[0].fields["followed"]


@pytest.mark.rule("c.initialized")
async def test_a_finding_that_takes_the_whole_trace(runner):
    (observation,) = (await probe_all(runner, ["--level 3 --uninitialized"])).values()
    assert [finding.rule for finding in assess(observation.records).findings] == ["c.initialized"]


async def test_a_client_that_hangs_is_stopped_at_the_timeout(runner):
    command = [sys.executable, "-c", "import time; time.sleep(100)"]
    observation = await probe_command(runner, command, tool=True, timeout=0.2, linger=5)
    assert [record.kind for record in observation.records[-2:]] == ["deadline", "exit"]
    assert "timeout" in observation.ending()


async def test_by_hand_a_slow_client_is_told_a_second_time(runner):
    lines = asyncio.Queue()
    waiting = asyncio.create_task(probe_by_hand(runner, lines.put_nowait, tool=True, timeout=60))
    url = re.search(r"http://\S+", await lines.get())[0]
    async with process.start([*FAKE, "--level=6", "--slow=0.2", "--stays", url], print):
        observation = await waiting
    told = [lines.get_nowait() for _ in range(lines.qsize())]
    assert re.findall(r"\[x\] (\d)", "".join(told)) == list("12345")
    assert ticks(observation) == "123456"
    assert events(observation.records, "probe/second-trial")[0].fields["followed"]


def test_the_wait_is_random_and_never_round():
    waits = [random_wait(4.2) for _ in range(200)]
    assert len(set(waits)) == len(waits)
    assert all(4.2 < wait < 6.5 and 0.099 < wait % 0.5 < 0.351 for wait in waits)
