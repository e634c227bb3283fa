"""Applies a case to the next answers to some method, whatever they hold and whoever made them.

There is no workload and no verdict. `RunControl.inject` and `tap --case` both use it.
"""

import asyncio
import secrets
from dataclasses import dataclass

import orjson

from mcp_sub_server.faults.actions import Action, RunAction
from mcp_sub_server.faults.case import CALL, STREAMABLE, Case, On
from mcp_sub_server.faults.context import EVENTS, FaultContext, HeadWasSent, put
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.faults.tamper import Spawn, TamperedWire
from mcp_sub_server.faults.texts import Texts
from mcp_sub_server.protocol import era, jsonrpc, revisions
from mcp_sub_server.protocol.errors import limit_reached, refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.base import Arrival, Wire
from mcp_sub_server.wire.steps import END, Frame, Head, Message, Step

# Their faults are in the framing, in HTTP or in the envelope, and so fit any answer.
GROUPS = ("sse", "http", "jsonrpc", "stdio")
MAX_WAITING = 100

_REPLACED_HEADERS = ("content-type", "content-length")


@dataclass(slots=True)
class _PendingFault:
    case: Case
    trigger: On
    method: str
    times: int


class Injector:
    def __init__(self, recorder: Recorder, spawn: Spawn = asyncio.create_task) -> None:
        self.recorder = recorder
        self.spawn = spawn
        self._pending: list[_PendingFault] = []

    def add(self, case: Case, method: str, times: int) -> None:
        """Raises ProtocolError for a case that does not fit any answer."""
        if (trigger := trigger_for_any_answer(case)) is None:
            why = "only a case that changes the framing, HTTP or envelope of one answer can be"
            raise refusal(f"the case {case.id} cannot be injected: {why}")
        if len(self._pending) >= MAX_WAITING:
            raise limit_reached("injections that wait for an answer", MAX_WAITING)
        self._pending.append(_PendingFault(case, trigger, method, times))

    def wrap(self, wire: Wire, arrival: Arrival) -> Wire:
        """An answer must be sent as a `Message` whose frame says what it `answers`."""
        return TamperedWire(self, wire, arrival)

    def wants(self, arrival: Arrival) -> bool:
        if arrival.transport != STREAMABLE or not self._pending:
            return bool(self._pending)
        posted = arrival.message.get("method") if isinstance(arrival.message, dict) else None
        return any(pending.method == posted for pending in self._pending)

    async def send(self, steps: list[Step], wire: TamperedWire) -> None:
        answers = (it.frame.about.get("answers") for it in steps if isinstance(it, Message))
        method = next(answers, None)
        for pending in self._pending:
            if (
                pending.method == method
                and (actions := self._apply(pending, steps, wire)) is not None
            ):
                pending.times -= 1
                self._pending = [it for it in self._pending if it.times]
                self.recorder.record("fault", wire.id, {"case": pending.case.id, "moment": "read"})
                await wire.perform(actions)
                return
        await wire.perform(steps)

    def _apply(
        self, pending: _PendingFault, steps: list[Step], wire: TamperedWire
    ) -> list[Action] | None:
        """None if the case does not fit this answer, and so waits for the next."""
        arrival = wire.arrival
        if arrival.transport not in pending.case.transports:
            return None
        request = arrival.message if isinstance(arrival.message, dict) else {}
        ctx = _context(pending.case, _as_events(steps), arrival.transport, request)
        ctx.header, ctx.path = arrival.header, arrival.path
        if pending.trigger.when and not pending.trigger.when(ctx):
            return None
        try:
            return list(pending.trigger.fault(ctx))
        except HeadWasSent:
            return None


def trigger_for_any_answer(case: Case) -> On | None:
    """The one trigger of a case that can be injected."""
    if case.group not in GROUPS or len(case.triggers) != 1 or case.offers or case.resumable:
        return None
    [trigger] = case.triggers
    if InjectionPoint.ANSWER not in trigger.points.within(CALL) or CALL not in case.workloads:
        return None
    # Try it, to see whether it needs a run of our own.
    answer = _event(jsonrpc.result(1, {}))
    request = jsonrpc.request(1, "ping", {"_meta": {"progressToken": 1}})
    actions = trigger.fault(_context(case, [Head(200), answer, END], STREAMABLE, request))
    return None if any(isinstance(action, RunAction) for action in actions) else trigger


def _context(case: Case, steps: list[Step], transport: str, request: Json) -> FaultContext:
    steps = [_with_note(it, case.text()) if isinstance(it, Message) else it for it in steps]
    is_modern = era.has_modern_meta(request)
    revision = revisions.NEWEST if is_modern else revisions.LEGACY[-1]
    texts, terms = Texts(case.uri, secrets.token_hex(16)), case.terms(CALL)
    return FaultContext(
        InjectionPoint.ANSWER, steps, revision, transport, texts, terms, request, lambda _: None, ""
    )


def _with_note(step: Message, text: str) -> Message:
    """A case whose fault lies in its text gets that in `_meta`, where it changes no meaning."""
    if not text:
        return step
    holder = "error data" if "error" in step.frame.message else "result _meta com.example/note"
    message = put(step.frame.message, holder, text)
    return Message(Frame(message, orjson.dumps(message), step.frame.about), step.framing)


def _as_events(steps: list[Step]) -> list[Step]:
    """The cases begin from an event stream, so an answer in a JSON body is made one."""
    if not any(isinstance(it, Message) and it.framing == "json" for it in steps):
        return steps
    converted: list[Step] = []
    for step in steps:
        if isinstance(step, Head):
            kept = tuple(it for it in step.headers if it[0].lower() not in _REPLACED_HEADERS)
            converted.append(Head(step.status, (("Content-Type", EVENTS), *kept), "chunked"))
        elif isinstance(step, Message):
            converted.append(_event(step.frame.message))
        else:
            converted.append(step)
    return converted


def _event(message: Json) -> Message:
    return Message(Frame(message, orjson.dumps(message), {"step": "frame"}), "sse")
