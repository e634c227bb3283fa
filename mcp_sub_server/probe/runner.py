"""Does this client follow a subscription? Runs the trials that analysis/levels.py judges."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from mcp_sub_server.analysis.levels import assess
from mcp_sub_server.analysis.reaction import SOON_SECONDS, Reaction, reactions
from mcp_sub_server.app import Server
from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.supervisor import Launch, first_of, supervise
from mcp_sub_server.probe.observation import Observation, observe, random_wait
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.scenarios.review import URI
from mcp_sub_server.server import operations
from mcp_sub_server.store.base import SHARED

# How long a client that does not exit is left to read and show the new text.
LINGER_SECONDS = 5.0

# Runs the client once, with the update after so many seconds with no reads, and with so many
# seconds added to its timeout.
Trial = Callable[[float, float], Awaitable[Observation]]


async def probe(
    server: Server, command: Sequence[str], *, tool: bool, timeout: float, linger: float
) -> Observation:
    async def trial(wait: float, extra: float) -> Observation:
        async with observe(server, tool=tool) as seen:
            launch = Launch(process.with_url(command, seen.url))
            await run_client(seen, launch, timeout + extra, lambda: lead(seen, wait, linger))
        return seen

    return await settle(trial)


async def by_hand(
    server: Server, tell: Callable[[str], None], *, tool: bool, timeout: float
) -> Observation:
    """Wait for a client that someone else starts, and `tell` of each step. Ctrl-C ends the wait."""
    async with observe(server, tool=tool, marked=False) as seen:
        tell(f"Connect a client to {seen.url}")
        tell(f"Have it read {URI} and subscribe to it, then leave it alone. Ctrl-C ends the probe.")
        ticking = asyncio.create_task(_tick(seen, tell))
        try:
            async with asyncio.timeout(timeout):
                await _lead_by_hand(seen)
        except TimeoutError:
            seen.note_deadline(timeout)
        except asyncio.CancelledError:
            if task := asyncio.current_task():
                task.uncancel()
        finally:
            ticking.cancel()
    return seen


async def _tick(seen: Observation, tell: Callable[[str], None]) -> None:
    """Steps 1 to 5. The sixth ends the probe, and is in its result."""
    told: set[int] = set()
    while len(told) < 5:
        count = len(seen.records)
        for step in assess(seen.records).steps[:5]:
            if step.reached and step.level not in told:
                told.add(step.level)
                tell(f"  {step.line()}")
        # Judging takes the whole trace, so a long one is judged less often.
        await asyncio.sleep(0.05 + count / 10_000)
        await seen.until_more_than(count)


async def settle(trial: Trial) -> Observation:
    """One trial, and a second if the first leaves open why the client read."""
    seen = await trial(random_wait(), 0)
    if first := _in_doubt(seen):
        wait = _longer_wait(first)
        again = await trial(wait, wait)
        # A client that gives up waiting, and does not read, says nothing either way.
        if again.updates or len(again.reads) > sum(it.n < first.update.n for it in seen.reads):
            await _note_second_trial(seen, first, reactions(again.records)[:1])
    return seen


async def run_client(
    seen: Observation,
    launch: Launch,
    timeout: float,
    *steps: Callable[[], Coroutine[Any, Any, None]],
) -> None:
    """Run the client until it exits, the server's `steps` are over, or a limit is reached."""

    async def watch(_: process.Process) -> None:
        try:
            async with asyncio.timeout(timeout):
                await first_of(seen.until(lambda: seen.full), *(each() for each in steps))
        except TimeoutError:
            seen.note_deadline(timeout)

    seen.note_exit(await supervise(launch, seen.hear, watch))


async def lead(seen: Observation, wait: float, linger: float = LINGER_SECONDS) -> None:
    """Update the review for a client that acts by itself, and give it time to answer."""
    # One that idles may yet subscribe. One that polls is owed its ending all the same.
    await seen.until(lambda: seen.subscriptions or seen.polled_for(2 * wait))
    if seen.subscriptions:
        await seen.wait_for_quiet(wait)
    await operations.advance(seen.run)
    if await seen.until(lambda: seen.marker_lines, linger):
        await asyncio.sleep(process.GRACE_SECONDS)  # for it to leave in good order


async def _lead_by_hand(seen: Observation) -> None:
    """The same for a client that we did not start. Returns once it has been sent the update."""
    await seen.until(lambda: seen.subscriptions)
    await seen.wait_for_quiet(random_wait(), patient=True)
    await operations.advance(seen.run)
    await seen.until(lambda: seen.updates)
    await _read_after(seen, seen.updates[0].n)
    if first := _in_doubt(seen):
        # It cannot be started again, so it is told again.
        await seen.wait_for_quiet(_longer_wait(first))
        before = seen.records[-1].n
        await seen.run.state.announce(SHARED, ResourceUpdated(URI))
        await _read_after(seen, before)
        if second := reactions(seen.records)[1:2]:
            await _note_second_trial(seen, first, second)


def ending(seen: Observation) -> str:
    """How the client's run came to an end."""
    if seen.timed_out:
        return "it was still running at the timeout, and was stopped"
    if seen.full or (seen.exit and seen.exit.ended == "flooded"):
        return f"it {'sent' if seen.full else 'printed'} too much, and was stopped"
    if seen.exit is None or seen.exit.ended:
        return "it was stopped once there was nothing more to see"
    code = seen.exit.code
    return f"it exited with status {code}" if code >= 0 else f"it died of signal {-code}"


async def _read_after(seen: Observation, number: int) -> None:
    await seen.until(lambda: seen.reads and seen.reads[-1].n > number, SOON_SECONDS)


def _in_doubt(seen: Observation) -> Reaction | None:
    return next((it for it in reactions(seen.records)[:1] if it.needs_second_trial), None)


def _longer_wait(first: Reaction) -> float:
    """Longer than the timer that would explain the first trial."""
    return random_wait(1.3 * (first.quiet + first.delay), spread=0.5)


async def _note_second_trial(seen: Observation, first: Reaction, second: list[Reaction]) -> None:
    seen.run.recorder.event("probe/second-trial", followed=any(map(first.repeated_by, second)))
    await seen.catch_up()
