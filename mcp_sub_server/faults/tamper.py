"""The wire of a run with a case. It stands between a transport and the real wire."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from mcp_sub_server.faults.actions import Action, Effect, Pause, Ping, StopListening, Until
from mcp_sub_server.faults.case import STDIO
from mcp_sub_server.faults.context import FaultContext, InjectionPoint
from mcp_sub_server.faults.moments import moments_of, version_read
from mcp_sub_server.faults.scheduler import FaultScheduler
from mcp_sub_server.protocol import jsonrpc, meta
from mcp_sub_server.wire.base import Arrival, Wire
from mcp_sub_server.wire.steps import Drop, End, Frame, Head, Message, Raw, Step

PING_SECONDS = 3.0
# How long a response that a case leaves unfinished stays open.
HOLD_SECONDS = 600.0
_MAX_WAITING_BATCHES = 256
_POLL_SECONDS = 0.01


class TamperedWire:
    def __init__(self, scheduler: FaultScheduler, wire: Wire, arrival: Arrival) -> None:
        self.id = wire.id
        self._scheduler = scheduler
        self._run = scheduler.run
        self._wire = wire
        self._arrival = arrival
        # Bounded by `congested`, and by force at twice that.
        self._batches: deque[list[Step]] = deque()
        self._player: asyncio.Task[None] | None = None
        self._server_is_done = False
        self._body_has_begun = False

    @property
    def open(self) -> bool:
        return self._wire.open

    @property
    def congested(self) -> bool:
        return len(self._batches) > _MAX_WAITING_BATCHES or self._wire.congested

    def send(self, *steps: Step) -> None:
        self._server_is_done |= any(isinstance(step, End | Drop) for step in steps)
        if not self.open:  # a stream that is told of the end answers with steps of its own
            return
        if len(self._batches) > 2 * _MAX_WAITING_BATCHES:
            self._wire.send(Drop())
        elif batch := self._plain(steps):
            self._batches.append(batch)
            if self._player is None or self._player.done():
                self._player = self._run.tasks.spawn(self._play_batches())

    async def drained(self) -> bool:
        if self._player and (self._server_is_done or self.congested):
            await asyncio.wait([self._player])
        if self._server_is_done and self._arrival.transport != STDIO:
            await self._wait_for(lambda: False, HOLD_SECONDS)
            self._wire.send(Drop())
        return await self._wire.drained()

    def _plain(self, steps: Sequence[Step]) -> list[Step]:
        """Take out all that a server may leave out, so that a case shows one thing alone."""
        if self._scheduler.case.resumable:
            return [it for it in steps if not (isinstance(it, Raw) and it.purpose == "keep-alive")]
        return [
            replace(it, event_id=None) if isinstance(it, Message) else it
            for it in steps
            if not isinstance(it, Raw) or it.purpose == "endpoint"
        ]

    async def _play_batches(self) -> None:
        while self._batches:
            try:
                await self._play(self._batches.popleft())
            except Exception as error:  # no verdict is given on a trace that has this
                self._run.recorder.event(
                    "error", self.id, message=f"internal error in a case: {error!r}"
                )
                self._wire.send(Drop())

    async def _play(self, steps: list[Step]) -> None:
        scheduler, arrival = self._scheduler, self._arrival
        story = await scheduler.story()
        await scheduler.catch_up()
        version = (await scheduler.state())["version"]
        moments = moments_of(steps, arrival, story, version, self._body_has_begun)
        message = next((it.frame.message for it in steps if isinstance(it, Message)), None)
        request = arrival.message if isinstance(arrival.message, dict) else None
        if request is None and isinstance(message, dict):
            request = scheduler.request(
                message.get("id", meta.of(message).get(meta.SUBSCRIPTION_ID))
            )
        ctx = FaultContext(
            moments,
            steps,
            scheduler.revision,
            arrival.transport,
            story,
            request or {},
            arrival.header,
            arrival.path,
            await scheduler.is_subscribed(),
            scheduler.has_seen("fault"),
        )
        trigger = await scheduler.choose(moments, ctx) if self.open else None
        actions = trigger.fault(ctx) if trigger else steps
        if trigger and not trigger.quiet:
            fields = {"case": scheduler.case.id, "moment": (ctx.moment.name or "").lower()}
            if arrival.transport in scheduler.case.left_waiting:
                ctx.terms["misleads"] = True
            self._run.recorder.record("fault", self.id, fields | ctx.terms)
        await self._perform(actions, ctx)
        if read := version_read(steps):
            await scheduler.note("read", read)
        elif InjectionPoint.SUBSCRIBED in moments:
            await scheduler.note()
        if InjectionPoint.OPEN in moments and arrival.verb == "GET" and self.open:
            await scheduler.stream_opened()

    async def _perform(self, actions: Sequence[Action], ctx: FaultContext) -> None:
        # Steps that follow each other go out in one write, as they would with no case.
        steps: list[Step] = []
        for action in actions:
            if isinstance(action, Head | Message | Raw | End | Drop):
                steps.append(action)
                continue
            await self._write(steps)
            steps = []
            await self._act(action, ctx)
        await self._write(steps)

    async def _write(self, steps: list[Step]) -> None:
        self._body_has_begun |= any(isinstance(step, Message | Raw) for step in steps)
        if steps:
            self._wire.send(*steps)
        if not self.open:
            self._silence_streams()
        await self._wire.drained()

    def _silence_streams(self, *, listens_only: bool = False) -> None:
        for stream in list(self._run.streams):
            if stream.outlet.wire_id == self.id and not (listens_only and stream.session_id):
                stream.end("silence")

    async def _act(
        self, action: Pause | Ping | Until | Effect | StopListening, ctx: FaultContext
    ) -> None:
        scheduler = self._scheduler
        match action:
            case Pause(0):
                pass
            case Pause(seconds):
                self._excuse(seconds)
                await self._wait_for(lambda: False, seconds)
            case Until(event, seconds):
                await self._wait_for(lambda: scheduler.has_seen(event), seconds)
            case Effect(do):
                await do(self._run)
            case StopListening() if self._arrival.transport == STDIO:
                self._silence_streams(listens_only=True)
                await asyncio.sleep(0)  # for the listen to take notice
            case StopListening():
                await self._write([End()])
            case Ping(ping_id) if not scheduler.has_answered(ping_id):
                message = jsonrpc.request(ping_id, "ping")
                frame = Frame(message, orjson.dumps(message), {"step": "frame", "method": "ping"})
                self._run.recorder.event("fault/ping", self.id, id=ping_id)
                self._excuse(PING_SECONDS)
                await self._write([Message(frame, ctx.step.framing)])
                await self._wait_for(lambda: scheduler.has_answered(ping_id), PING_SECONDS)
                if self.open and not scheduler.has_answered(ping_id):
                    self._run.recorder.event(
                        "fault/unanswered", self.id, id=ping_id, seconds=PING_SECONDS
                    )

    def _excuse(self, seconds: float) -> None:
        """Time for which we keep the client waiting does not count against it."""
        if seconds > 0.1:
            self._run.recorder.event("fault/wait", self.id, seconds=seconds)

    async def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.open and not self._run.closed and not condition():
                    await asyncio.sleep(_POLL_SECONDS)
                    await self._scheduler.catch_up()
