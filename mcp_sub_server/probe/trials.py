"""Does this client follow a subscription? Runs the trials that levels.py judges."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.driver import CommandDriver, Driver, ModelScript, Target, Task
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.probe.levels import assess
from mcp_sub_server.probe.observation import Observation, observe, random_wait
from mcp_sub_server.probe.reaction import SOON_SECONDS, Reaction, reactions
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.store.base import SHARED

# How long a client that does not exit is left to read and show the new text.
LINGER_SECONDS = 5.0

# Runs the client once. The update comes after the first argument's seconds with no read, and the
# second argument's are added to the timeout.
Trial = Callable[[float, float], Awaitable[Observation]]
# What our side does while the client runs. The client is stopped when it returns.
ServerSteps = Callable[[], Coroutine[Any, Any, None]]


async def probe_command(
    runner: Runner, command: Sequence[str], *, tool: bool, timeout: float, linger: float
) -> Observation:
    """If it is cancelled, it returns what it has observed so far, marked as interrupted."""
    trials: list[Observation] = []

    async def trial(wait: float, extra: float) -> Observation:
        async with observe(runner, tool=tool) as observation:
            trials.append(observation)
            steps = partial(update_when_quiet, observation, wait, linger)
            await run_client(runner, observation, CommandDriver(command), timeout + extra, steps)
        return observation

    with until_cancelled():
        return await run_trials(trial)
    if not trials:
        raise asyncio.CancelledError
    await trials[0].note_interruption()
    return trials[0]


async def probe_by_hand(
    runner: Runner, tell: Callable[[str], None], *, tool: bool, timeout: float
) -> Observation:
    """Wait for a client that someone else starts, and `tell` of each step. Ctrl-C ends the wait."""
    async with observe(runner, tool=tool, marked=False) as observation:
        tell(f"Connect a client to {observation.url}")
        tell(f"Have it read {URI} and subscribe to it, then leave it alone. Ctrl-C ends the probe.")
        telling = asyncio.create_task(_tell_steps(observation, tell))
        try:
            with until_cancelled():
                async with asyncio.timeout(timeout):
                    await _update_by_hand(observation)
        except TimeoutError:
            observation.note_deadline(timeout)
        finally:
            telling.cancel()
    return observation


@contextmanager
def until_cancelled() -> Iterator[None]:
    """A cancellation, which is how Ctrl-C arrives, ends the block but not the task."""
    try:
        yield
    except asyncio.CancelledError:
        if task := asyncio.current_task():
            task.uncancel()


async def run_trials(trial: Trial) -> Observation:
    """One trial, and a second if the first leaves open why the client read."""
    observation = await trial(random_wait(), 0)
    if first := _doubtful_reaction(observation):
        wait = _longer_wait(first)
        again = await trial(wait, wait)
        reads_before_update = sum(read.n < first.update.n for read in observation.reads)
        # A client that gives up waiting, and does not read, says nothing either way.
        if again.updates or len(again.reads) > reads_before_update:
            await _note_second_trial(observation, first, reactions(again.records)[:1])
    return observation


async def run_client(
    runner: Runner,
    observation: Observation,
    driver: Driver,
    timeout: float,
    steps: ServerSteps | None,
    script: ModelScript | None = None,
) -> None:
    """Run the client until it exits, the `steps` are over, the time is up or the trace is full."""

    async def watch(_: object) -> None:
        try:
            async with asyncio.timeout(timeout):
                trace_full = observation.until(lambda: observation.full)
                await (first_of(trace_full, steps()) if steps else trace_full)
        except TimeoutError:
            observation.note_deadline(timeout)

    target = Target("", STREAMABLE, Task("probe", model=(lambda *_: script) if script else None))
    ending = await runner.run_client(
        observation.run, driver, target, observation.record_line, watch
    )
    observation.note_exit(ending)


async def update_when_quiet(
    observation: Observation, wait: float, linger: float = LINGER_SECONDS
) -> None:
    """Update the review for a client that acts by itself, and give it time to answer."""
    # An idle client may yet subscribe. One that polls gets the update too, so that it can finish.
    await observation.until(lambda: observation.subscriptions or observation.polled_for(2 * wait))
    if observation.subscriptions:
        await observation.wait_for_quiet(wait)
    await observation.run.advance()
    if await observation.until(lambda: observation.marker_lines, linger):
        await asyncio.sleep(process.GRACE_SECONDS)  # so that it can exit by itself


async def _update_by_hand(observation: Observation) -> None:
    """The same for a client that we did not start. Returns once it has been sent the update."""
    await observation.until(lambda: observation.subscriptions)
    await observation.wait_for_quiet(random_wait(), patient=True)
    await observation.run.advance()
    await observation.until(lambda: observation.updates)
    await _wait_for_read(observation, after=observation.updates[0].n)
    if first := _doubtful_reaction(observation):
        # It cannot be started again, so it is notified again.
        await observation.wait_for_quiet(_longer_wait(first))
        latest = observation.records[-1].n
        await observation.run.state.announce(SHARED, ResourceUpdated(URI))
        await _wait_for_read(observation, after=latest)
        if second := reactions(observation.records)[1:2]:
            await _note_second_trial(observation, first, second)


async def _tell_steps(observation: Observation, tell: Callable[[str], None]) -> None:
    """Steps 1 to 5. The sixth ends the probe, and is in its result."""
    told: set[int] = set()
    while len(told) < 5:
        count = len(observation.records)
        for step in assess(observation.records).steps[:5]:
            if step.reached and step.level not in told:
                told.add(step.level)
                tell(f"  {step.line()}")
        # Judging takes the whole trace, so a long one is judged less often.
        await asyncio.sleep(0.05 + count / 10_000)
        await observation.until_more_than(count)


async def _wait_for_read(observation: Observation, after: int) -> None:
    reads = observation.reads
    await observation.until(lambda: reads and reads[-1].n > after, SOON_SECONDS)


def _doubtful_reaction(observation: Observation) -> Reaction | None:
    return next((it for it in reactions(observation.records)[:1] if it.needs_second_trial), None)


def _longer_wait(first: Reaction) -> float:
    """Longer than the timer that would explain the first trial."""
    return random_wait(1.3 * (first.quiet + first.delay), spread=0.5)


async def _note_second_trial(
    observation: Observation, first: Reaction, second: list[Reaction]
) -> None:
    await observation.note_event("probe/second-trial", followed=any(map(first.repeated_by, second)))
