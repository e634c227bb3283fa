"""The injector decides which triggers fire on some output, and sends what their faults make of it.

A run has one injector, and so has a tap. It follows *plans*. A plan holds the triggers of one or
more cases, and knows which point some output is at: a workload is a plan, and so is a case that
was injected into an ordinary run.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import ClassVar, NamedTuple

import orjson

from mcp_sub_server.faults.history import History
from mcp_sub_server.faults.kinds import AtMember
from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.faults.rewrite import (
    Ask,
    DoesNotFit,
    Effect,
    Rewrite,
    RunAction,
    StopListening,
    Until,
    conditions_hold,
)
from mcp_sub_server.faults.triggers import Trigger
from mcp_sub_server.faults.wire import Spawn, TamperedWire
from mcp_sub_server.protocol import meta, sse
from mcp_sub_server.protocol.changes import ToolsListChanged
from mcp_sub_server.protocol.errors import limit_reached
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import LEGACY, Revision
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.server.oauth import endpoints as oauth
from mcp_sub_server.server.oauth.grants import Grants
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.steps import END, Arrival, Frame, Message, Raw, Step, Wire

# How long a client has to answer a request that a fault sends.
ANSWER_SECONDS = 3.0
MAX_PLANS = 100
_MODERN_LIST_MEMBERS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


async def _end_session_streams(run: Run) -> None:
    for stream in list(run.streams):
        if stream.session_id:
            stream.end("result")


async def _agree_on(revision: Revision, run: Run) -> None:
    for session in await run.store.sessions():
        await run.store.update_session(session.id, revision=revision.name)


EFFECTS: Mapping[str, Callable[[Run], Awaitable[object]]] = {
    "advance": Run.advance,
    "expire sessions": Run.expire_sessions,
    "end session streams": _end_session_streams,
    "change tools": lambda run: run.state.announce(SHARED, ToolsListChanged()),
    "end streams": lambda run: run.end_streams("result"),
    # In a protected run: "expire tokens", "revoke tokens", "forget clients" and "change issuer".
    **{
        name.replace("-", " "): partial(oauth.change, what=name, edit=edit)
        for name, edit in oauth.CHANGES.items()
    },
    **{f"agree on {revision}": partial(_agree_on, revision) for revision in LEGACY},
}
# For a fault that withholds a token response: the code or the refresh token is then not used up.
UNDO = "undo token request"


class Firing(NamedTuple):
    case_id: str
    trigger: Trigger
    point: str


class Plan:
    """A subclass finds the points and the triggers. The other methods have defaults."""

    outlives_reset: ClassVar[bool] = True
    # For an export. It is given what would be sent, and the correct output is sent instead.
    rehearse: Callable[[Outgoing, Sequence[Firing], Rewrite | None], None] | None = None

    def __init__(self) -> None:
        # No trigger can fire any more.
        self.is_spent = False
        self._claimed: set[str] = set()
        self._first_times: dict[str, float] = {}

    def wants(self, arrival: Arrival) -> bool:
        """False if nothing that answers this request can be at one of its points."""
        return True

    def prepare(self, steps: list[Step]) -> list[Step]:
        """Changes all output, whether or not a trigger fires on it."""
        return steps

    async def locate(self, outgoing: Outgoing, injector: "Injector") -> set[str]:
        raise NotImplementedError

    def triggers(self, outgoing: Outgoing) -> Mapping[str, Sequence[Trigger]]:
        """By case id. Of each case, only the first trigger that is due fires."""
        raise NotImplementedError

    async def values(self, outgoing: Outgoing, injector: "Injector") -> Json:
        """Its own placeholders, beside those of `_values`."""
        return {}

    def counted_under(self, point: str, outgoing: Outgoing, injector: "Injector") -> str:
        """A trigger's firings are counted apart for each name that this returns."""
        return point.upper()

    async def claim(self, name: str, injector: "Injector") -> bool:
        """True only the first time for each name."""
        is_new = name not in self._claimed
        self._claimed.add(name)
        return is_new

    async def first_time(self, name: str, injector: "Injector") -> float:
        return self._first_times.setdefault(name, time.time())

    def fired(self, rewrite: Rewrite, firings: Sequence[Firing]) -> Json:
        """Returns more members for the trace's `fault` record."""
        return {}

    async def before_sending(
        self, outgoing: Outgoing, firings: Sequence[Firing], injector: "Injector"
    ) -> None:
        pass

    async def after_sending(
        self, outgoing: Outgoing, firings: Sequence[Firing], injector: "Injector"
    ) -> None:
        pass


class Injector:
    def __init__(self, recorder: Recorder, run: Run | None = None) -> None:
        """A tap has no run, and so cannot perform a `RunAction`."""
        self.recorder = recorder
        self.spawn: Spawn = run.tasks.spawn if run else asyncio.create_task
        self.history = History(run)
        self._run = run
        self._plans: list[Plan] = []
        self._resets = 0
        self._faulted_request: Json = {}

    @property
    def run(self) -> Run:
        assert self._run
        return self._run

    def add(self, plan: Plan) -> None:
        """Earlier plans go first. Only one plan rewrites any output."""
        if len(self._plans) >= MAX_PLANS:
            raise limit_reached("injections that wait for a response", MAX_PLANS)
        self._plans.append(plan)

    async def current_plans(self) -> list[Plan]:
        """A reset is read from the trace, since another replica may have done it."""
        await self.history.catch_up()
        if self._resets != self.history.resets:
            self._resets = self.history.resets
            self._plans = [plan for plan in self._plans if plan.outlives_reset]
        return list(self._plans)

    def wrap(self, wire: Wire, arrival: Arrival) -> Wire:
        """A response must be sent as a `Message` whose frame says what it `answers`."""
        return TamperedWire(self, wire, arrival)

    def wants(self, arrival: Arrival) -> bool:
        return any(plan.wants(arrival) for plan in self._plans)

    async def send(self, steps: list[Step], wire: TamperedWire) -> None:
        for plan in self._plans:
            steps = plan.prepare(steps)
        if not steps:
            return
        plans = await self.current_plans()
        request = self._request_of(steps, wire.arrival)
        revision = self.history.revision_of(request, wire.id)
        outgoing = Outgoing(steps, wire.id, wire.arrival, request, revision, wire.body_has_begun)
        outgoing.sign_in = self.history.sign_in(wire.id)
        fired: dict[Plan, Sequence[Firing]] = {}
        rewrite = None
        for plan in plans:
            outgoing.points = await plan.locate(outgoing, self)
            firings, rewrite = await self._fire(plan, outgoing) if wire.open else ([], None)
            fired[plan] = firings
            await plan.before_sending(outgoing, firings, self)
            if plan.rehearse:
                await wire.perform(steps)
                plan.rehearse(outgoing, firings, rewrite)
                return
            if rewrite:
                break
        self._plans = [plan for plan in self._plans if not plan.is_spent]
        await wire.perform(rewrite.actions() if rewrite else steps, partial(self._act, wire))
        if not wire.open and self._run:
            self._silence_streams(wire.id)
        for plan, firings in fired.items():
            await plan.after_sending(outgoing, firings, self)

    def _request_of(self, steps: list[Step], arrival: Arrival) -> Json:
        if isinstance(arrival.message, dict):
            return arrival.message
        message = next((step.frame.message for step in steps if isinstance(step, Message)), None)
        if not isinstance(message, dict):
            return {}
        return self.history.request(message.get("id", meta.of(message).get(meta.SUBSCRIPTION_ID)))

    # Firing

    async def _fire(
        self, plan: Plan, outgoing: Outgoing
    ) -> tuple[Sequence[Firing], Rewrite | None]:
        by_case = plan.triggers(outgoing) if outgoing.points else {}
        named = {point for each in chain(*by_case.values()) for point in each.points}
        # Most output is at no trigger's point, and its values take time to work out.
        if not outgoing.points or (named.isdisjoint(outgoing.points) and not plan.rehearse):
            return [], None
        outgoing.values = self._values(outgoing) | await plan.values(outgoing, self)
        firings: list[Firing] = []
        rewrite = None
        for position, (case_id, triggers) in enumerate(by_case.items()):
            for index, trigger in enumerate(triggers):
                point = next((point for point in trigger.points if point in outgoing.points), "")
                with_this = [*firings, Firing(case_id, trigger, point)]
                if point and (rewritten := _rewritten(outgoing, with_this)):
                    # A store may hold these names from an earlier release, so they never change.
                    name = f"{'+' * position}{index}/{plan.counted_under(point, outgoing, self)}"
                    if await self._is_due(plan, name, trigger):
                        firings, rewrite = with_this, rewritten
                        break
        if rewrite and (reached := [firing for firing in firings if not firing.trigger.setup]):
            self._faulted_request = outgoing.request
            where = {"case": "+".join(f.case_id for f in reached), "moment": reached[0].point}
            self.recorder.record("fault", outgoing.wire_id, where | plan.fired(rewrite, reached))
        elif any(isinstance(fault, AtMember) for f in firings for fault in f.trigger.faults):
            self.recorder.event("fault/setup", outgoing.wire_id, moment=firings[0].point)
        return firings, rewrite

    async def _is_due(self, plan: Plan, name: str, trigger: Trigger) -> bool:
        if trigger.seconds:
            return time.time() - await plan.first_time(name, self) < trigger.seconds
        if trigger.times is None:
            return True
        for count in range(trigger.times):
            if await plan.claim(f"fault/{name}/{count}", self):
                return True
        return False

    def _values(self, outgoing: Outgoing) -> Json:
        """The placeholders and conditions that any conversation has."""
        message, request, arrival = outgoing.message, outgoing.request, outgoing.arrival
        params = request.get("params") if isinstance(request.get("params"), dict) else None
        is_modern = outgoing.revision.modern
        capabilities = self.history.capabilities_of(request)
        modes = capabilities.get("elicitation")
        listens_for = (params or {}).get("notifications") or {}
        ids = (message.get("id"), outgoing.listen_id, request.get("id"))
        request_id = next((each for each in ids if each is not None), None)
        raw = b"".join(step.data for step in outgoing.steps if isinstance(step, Raw))
        endpoints = [event.data.decode() for event in sse.Parser().feed(raw)]
        endpoint_path, _, endpoint_query = "".join(endpoints).partition("?")
        return {
            # The correct output
            "message": message,
            "body": next((name for name in ("params", "error") if name in message), "result"),
            "id": request_id,
            "point": min(outgoing.points),
            "revision": outgoing.revision.name,
            "modern": is_modern,
            "server_info": f"result _meta {meta.SERVER_INFO}" if is_modern else "result serverInfo",
            "list_members": _MODERN_LIST_MEMBERS if is_modern else {},
            "endpoint_path": endpoint_path,
            "endpoint_name": endpoint_path.rpartition("/")[2],
            "endpoint_query": endpoint_query,
            # The request
            "verb": arrival.verb,
            "method": request.get("method"),
            "host": arrival.header("Host"),
            "path": arrival.path.rstrip("/"),
            "parent_path": arrival.path.rstrip("/").rpartition("/")[0],
            "cursor": (params or {}).get("cursor"),
            "progress_token": meta.of(request).get("progressToken"),
            "has_progress_token": meta.of(request).get("progressToken") is not None,
            "has_integer_id": type(request_id) is int,
            "http_version": self.history.http_version(outgoing.wire_id),
            "offers_gzip": _offers_gzip(arrival.header("Accept-Encoding") or ""),
            # The event ids of a request's stream begin with p.
            "resumes_request": (arrival.header("Last-Event-ID") or "").startswith("p"),
            "hears_resource_list": not is_modern or listens_for.get("resourcesListChanged") is True,
            "hears_prompt_list": bool(listens_for.get("promptsListChanged")),
            # In a protected run
            "oauth": {"origins": self._run.origins if self._run else [], **outgoing.sign_in},
            # The client
            "declares_form": isinstance(modes, dict) and ("form" in modes or not modes),
            "declares_url": isinstance(modes, dict) and "url" in modes,
            "declares_sampling": "sampling" in capabilities,
            "declares_roots": "roots" in capabilities,
            # The run so far
            "faults_so_far": self.history.events["fault"],
            "faulted_request": self._faulted_request,
        }

    # The actions that need a run

    async def _act(self, wire: TamperedWire, action: RunAction) -> None:
        match action:
            case Until(event, seconds):
                await self._wait_for_event(wire, event, seconds)
            case Effect(name) if name == UNDO:
                sign_in = self.history.sign_in(wire.id)
                if issued := sign_in.get("issued"):
                    presented = sign_in.get("presented")
                    await oauth.change(
                        self.run, "undo", partial(Grants.undo, presented=presented, issued=issued)
                    )
            case Effect(name):
                await EFFECTS[name](self.run)
            case StopListening() if wire.arrival.transport == STDIO:
                self._silence_streams(wire.id, listens_only=True)
                await asyncio.sleep(0)  # lets the listen's task end
            case StopListening():
                await wire.perform([END])
            case Ask(request):
                await self._ask(wire, request)

    async def _wait_for_event(self, wire: TamperedWire, event: str, seconds: float) -> None:
        before = 0 if event == "fault" else self.history.events[event]

        async def has_happened() -> bool:
            await self.history.catch_up()
            return self.history.events[event] > before

        wire.announce_wait(seconds)
        await wire.wait(seconds, has_happened)

    async def _ask(self, wire: TamperedWire, request: Json) -> None:
        method, request_id = request["method"], request["id"]

        async def is_answered() -> bool:
            await self.history.catch_up()
            return self.history.has_response(request_id)

        if await is_answered():  # its response could not be told from the earlier one
            return
        event = "fault/ping" if method == "ping" else "fault/request"
        self.recorder.event(event, wire.id, id=request_id, method=method)
        wire.announce_wait(ANSWER_SECONDS)
        frame = Frame(request, orjson.dumps(request), {"step": "frame", "method": method})
        await wire.perform([Message(frame, "line" if wire.arrival.transport == STDIO else "sse")])
        await wire.wait(ANSWER_SECONDS, is_answered)
        if wire.open and not await is_answered():
            fields = {"id": request_id, "method": method, "seconds": ANSWER_SECONDS}
            self.recorder.event("fault/unanswered", wire.id, **fields)

    def _silence_streams(self, wire_id: int, *, listens_only: bool = False) -> None:
        for stream in list(self.run.streams):
            if stream.outlet.wire_id == wire_id and not (listens_only and stream.session_id):
                stream.end("silence")


def _rewritten(outgoing: Outgoing, firings: Sequence[Firing]) -> Rewrite | None:
    """None if the last trigger's conditions do not hold, or its faults do not fit this output."""
    faults = [fault for firing in firings[:-1] for fault in firing.trigger.faults]
    faults += [fault for fault in firings[-1].trigger.faults if fault not in faults]
    try:
        if conditions_hold(firings[-1].trigger.when, outgoing.values):
            return Rewrite(outgoing).apply(faults)
    except DoesNotFit:
        pass
    return None


def _offers_gzip(accept_encoding: str) -> bool:
    codings = map(str.strip, accept_encoding.lower().split(","))
    return any(re.fullmatch(r"gzip(\s*;\s*q=[\d.]*[1-9][\d.]*)?", coding) for coding in codings)
