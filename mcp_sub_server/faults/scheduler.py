"""Decides, for one run, when its case fires, and carries the fault out.

What has fired is kept in the store, so a once-only fault does not fire again after a reconnect or
on another replica.
"""

import asyncio
import secrets
import time
from dataclasses import replace
from functools import partial

import orjson

from mcp_sub_server.faults.actions import Action, Ask, Effect, RunAction, StopListening, Until
from mcp_sub_server.faults.case import STDIO, Case, On
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.history import History
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.faults.tamper import Spawn, TamperedWire
from mcp_sub_server.faults.texts import Texts, digest
from mcp_sub_server.faults.workloads.base import Workload
from mcp_sub_server.grading.terms import FAULTED, FINAL, Terms
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Draft, State
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.wire.base import Arrival
from mcp_sub_server.wire.steps import END, Frame, Message, Raw, Step

# How long a client has to answer a request that a case sends.
ANSWER_SECONDS = 3.0


class FaultScheduler:
    def __init__(self, run: Run, workload: Workload) -> None:
        self.run = run
        self.workload = workload
        self.case = workload.case
        self.recorder = run.recorder
        self.spawn: Spawn = run.tasks.spawn
        self._history = History(run)
        self._terms: dict[Texts, Terms] = {}
        self._faulted_request: Json = {}

    async def texts(self) -> Texts:
        """The first call draws the secret, and records all that a verdict has to know."""
        if not (await self._state())["nonce"]:
            secret = secrets.token_hex(16)

            def begin(draft: Draft) -> None:
                draft.state["nonce"] = draft.state["nonce"] or secret

            await self.run.state.edit(SHARED, begin)
            if (state := await self._state())["nonce"] == secret:
                terms = self._terms_of(self.workload.texts(state))
                self.recorder.event("trial", **terms.to_fields())
        return self.workload.texts(await self._state())

    async def _state(self) -> State:
        return await self.run.state.state(SHARED)

    def _terms_of(self, texts: Texts) -> Terms:
        if texts not in self._terms:  # a reset makes new ones
            versions = {"faulted": FAULTED, "final": FINAL}
            terms = replace(
                self.case.terms(self.workload.name),
                decoy=texts.token("decoy"),
                tokens={name: texts.token(it) for name, it in versions.items()},
                digests={name: digest(texts.text(it)) for name, it in versions.items()},
            )
            self._terms = {texts: terms}
        return self._terms[texts]

    # The `FaultSource` protocol (tamper.py)

    def wants(self, arrival: Arrival) -> bool:
        return True

    async def send(self, steps: list[Step], wire: TamperedWire) -> None:
        if not (steps := self._without_optional_parts(steps)):
            return
        ctx = await self._context(steps, wire)
        points = self.workload.points_of(ctx, wire)
        case = self.case.at(ctx.revision, ctx.transport, ctx.workload)
        trigger = await self._choose(case, points, ctx) if wire.open else None
        actions = self._fire(case, trigger, ctx, wire.id) if trigger else steps
        version = 0 if trigger and trigger.retried else self.workload.version_answered(steps)
        await self.workload.before_sending(self.run, version, trigger)
        await wire.perform(actions, partial(self._act, ctx, wire))
        if not wire.open:
            self._silence_streams(wire.id)
        await self.workload.after_sending(self.run, version, points, wire, self._history)

    def _without_optional_parts(self, steps: list[Step]) -> list[Step]:
        """Remove event ids, priming, retry and keep-alives, so that a case tests one thing."""
        if self.case.resumable:
            return [it for it in steps if not (isinstance(it, Raw) and it.purpose == "keep-alive")]
        return [
            replace(it, event_id=None) if isinstance(it, Message) else it
            for it in steps
            if not isinstance(it, Raw) or it.purpose == "endpoint"
        ]

    async def _context(self, steps: list[Step], wire: TamperedWire) -> FaultContext:
        texts, history, arrival = await self.texts(), self._history, wire.arrival
        await history.catch_up()
        request = self._request_of(steps, arrival)
        return FaultContext(
            InjectionPoint(0),
            steps,
            history.revision_of(request),
            arrival.transport,
            texts,
            self._terms_of(texts),
            request,
            arrival.header,
            arrival.path,
            http_version=history.http_version(wire.id),
            version=(await self._state())["version"],
            capabilities=history.capabilities_of(request),
            subscribed=await self.run.store.subscribers(self.case.uri) > 0,
            earlier_faults=history.events["fault"],
            earlier_request=self._faulted_request,
            other_listens=history.listens_without(self.case.uri),
            tool_name=self.run.settings.tool_name,
        )

    def _request_of(self, steps: list[Step], arrival: Arrival) -> Json:
        if isinstance(arrival.message, dict):
            return arrival.message
        message = next((it.frame.message for it in steps if isinstance(it, Message)), None)
        if not isinstance(message, dict):
            return {}
        return self._history.request(message.get("id", meta.of(message).get(meta.SUBSCRIPTION_ID)))

    # Firing

    async def _choose(self, case: Case, points: InjectionPoint, ctx: FaultContext) -> On | None:
        if not points or not self.case.applies(ctx.revision, ctx.transport, ctx.workload):
            return None
        for index, trigger in enumerate(case.triggers):
            for point in trigger.points.within(ctx.workload) & points:
                ctx.point = point
                wanted = trigger.when is None or trigger.when(ctx)
                if wanted and await self._is_due(
                    f"{index}/{ctx.point.stored_name.upper()}", trigger
                ):
                    return trigger
        return None

    async def _is_due(self, name: str, trigger: On) -> bool:
        if trigger.seconds:
            await self.run.state.edit(SHARED, lambda it: it.state["fired"].setdefault(name, it.now))
            since: float = (await self._state())["fired"][name]
            return time.time() - since < trigger.seconds
        if trigger.times is None:
            return True
        for count in range(trigger.times):
            if await self.run.store.claim(f"fault/{name}/{count}"):
                return True
        return False

    def _fire(self, case: Case, trigger: On, ctx: FaultContext, wire_id: int) -> list[Action]:
        general = ctx.terms
        ctx.terms = replace(
            case.terms(ctx.workload),
            decoy=general.decoy,
            tokens=general.tokens,
            digests=general.digests,
            misleads=ctx.transport in case.left_waiting,
        )
        actions = list(trigger.fault(ctx))
        if not trigger.setup:
            self._faulted_request = ctx.request
            before = general.to_fields()
            changed = {k: v for k, v in ctx.terms.to_fields().items() if v != before[k]}
            where = {"case": case.id, "moment": ctx.point.stored_name}
            self.recorder.record("fault", wire_id, where | changed)
        return actions

    # The actions that need the run

    async def _act(self, ctx: FaultContext, wire: TamperedWire, action: RunAction) -> None:
        match action:
            case Until(event, seconds):
                await self._wait_for_event(wire, event, seconds)
            case Effect(do):
                await do(self.run)
            case StopListening() if ctx.transport == STDIO:
                self._silence_streams(wire.id, listens_only=True)
                await asyncio.sleep(0)  # lets the listen's task end
            case StopListening():
                await wire.perform([END])
            case Ask(request):
                await self._ask(ctx, wire, request)

    async def _wait_for_event(self, wire: TamperedWire, event: str, seconds: float) -> None:
        before = 0 if event == "fault" else self._history.events[event]

        async def has_happened() -> bool:
            await self._history.catch_up()
            return self._history.events[event] > before

        wire.announce_wait(seconds)
        await wire.wait(seconds, has_happened)

    async def _ask(self, ctx: FaultContext, wire: TamperedWire, request: Json) -> None:
        method, request_id = request["method"], request["id"]

        async def is_answered() -> bool:
            await self._history.catch_up()
            return self._history.has_response(request_id)

        if await is_answered():  # its response could not be told from the earlier one
            return
        event = "fault/ping" if method == "ping" else "fault/request"
        self.recorder.event(event, wire.id, id=request_id, method=method)
        wire.announce_wait(ANSWER_SECONDS)
        frame = Frame(request, orjson.dumps(request), {"step": "frame", "method": method})
        await wire.perform([Message(frame, ctx.step.framing)])
        await wire.wait(ANSWER_SECONDS, is_answered)
        if wire.open and not await is_answered():
            fields = {"id": request_id, "method": method, "seconds": ANSWER_SECONDS}
            self.recorder.event("fault/unanswered", wire.id, **fields)

    def _silence_streams(self, wire_id: int, *, listens_only: bool = False) -> None:
        for stream in list(self.run.streams):
            if stream.outlet.wire_id == wire_id and not (listens_only and stream.session_id):
                stream.end("silence")
