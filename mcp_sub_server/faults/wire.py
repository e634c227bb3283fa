"""A wire between a transport and the real wire, which hands the output to the injector.

A transport writes without waiting, but a fault may pause. So the output waits here, in order.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, Protocol

from mcp_sub_server.faults.rewrite import Action, Pause, RunAction
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.steps import Arrival, Drop, End, Head, Message, Raw, Step, Wire

# How long a response that a case leaves unfinished stays open.
HOLD_SECONDS = 600.0

_MAX_WAITING_BATCHES = 256
_POLL_SECONDS = 0.01

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class FaultSource(Protocol):
    """Decides what is sent in place of the right steps."""

    recorder: Recorder
    spawn: Spawn

    def wants(self, arrival: Arrival) -> bool:
        """False if all that is written on this wire can go out as it is, for now."""

    async def send(self, steps: list[Step], wire: "TamperedWire") -> None: ...


class TamperedWire:
    def __init__(self, source: FaultSource, wire: Wire, arrival: Arrival) -> None:
        self.id = wire.id
        self.arrival = arrival
        self.body_has_begun = False
        self._source = source
        self._wire = wire
        # A response's head waits for its first message, so that a fault can replace both.
        self._held: list[Step] = []
        # `congested` asks the writer to wait at the limit. At twice that the connection is dropped.
        self._batches: deque[list[Step]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._server_is_done = False

    # The `Wire` protocol (wire/steps.py)

    @property
    def open(self) -> bool:
        return self._wire.open

    @property
    def congested(self) -> bool:
        return len(self._batches) > _MAX_WAITING_BATCHES or self._wire.congested

    def send(self, *steps: Step) -> None:
        self._server_is_done |= any(isinstance(step, End | Drop) for step in steps)
        is_idle = self._sender is None or self._sender.done()
        if not self.open:  # a stream that is told of the end answers with steps of its own
            return
        if is_idle and not self._held and not self._source.wants(self.arrival):
            self._wire.send(*steps)
        elif len(self._batches) > 2 * _MAX_WAITING_BATCHES:
            self._wire.send(Drop())
        elif self._is_early_head(steps):
            self._held = self._held or list(steps)  # what comes later is only to keep it alive
        else:
            self._batches.append([*self._held, *steps])
            self._held = []
            if is_idle:
                self._sender = self._source.spawn(self._send_batches())

    def _is_early_head(self, steps: Sequence[Step]) -> bool:
        begins = self._held or any(isinstance(step, Head) for step in steps)
        has_no_message = all(isinstance(step, Head | Raw) for step in steps)
        return self.arrival.verb == "POST" and bool(begins) and has_no_message

    async def drained(self) -> bool:
        if self._sender and (self._server_is_done or self.congested):
            await asyncio.wait([self._sender])
        if self._server_is_done and self.arrival.verb:
            await self.wait(HOLD_SECONDS)
            self._wire.send(Drop())
        return await self._wire.drained()

    async def _send_batches(self) -> None:
        while self._batches:
            try:
                await self._source.send(self._batches.popleft(), self)
            except Exception as error:  # no verdict is given on a trace that has this
                message = f"internal error in a case: {error!r}"
                self._source.recorder.event("error", self.id, message=message)
                self._wire.send(Drop())

    # Called by the `FaultSource`

    async def perform(
        self, actions: Sequence[Action], act: Callable[[RunAction], Awaitable[None]] | None = None
    ) -> None:
        """Steps that follow each other go out in one write, as they would with no fault."""
        steps: list[Step] = []
        for action in actions:
            if isinstance(action, Head | Message | Raw | End | Drop):
                steps.append(action)
                continue
            await self._write(steps)
            steps = []
            if isinstance(action, Pause):
                self.announce_wait(action.seconds)
                await self.wait(action.seconds)
            elif act:
                await act(action)
        await self._write(steps)

    async def _write(self, steps: list[Step]) -> None:
        self.body_has_begun |= any(isinstance(step, Message | Raw) for step in steps)
        if steps:
            self._wire.send(*steps)
        await self._wire.drained()

    def announce_wait(self, seconds: float) -> None:
        """Time for which we keep the client waiting does not count against it."""
        if seconds > 0.1:
            self._source.recorder.event("fault/wait", self.id, seconds=seconds)

    async def wait(
        self, seconds: float, until: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """Wait for `seconds`, or until the wire or the trace ends, or `until` returns True."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while seconds and self.open and not self._source.recorder.closed:
                    if until and await until():
                        return
                    await asyncio.sleep(_POLL_SECONDS)
