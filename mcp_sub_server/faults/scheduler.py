"""Decides, for one run, when a case fires and when the story moves on.

Both follow from what the client does. All that it remembers is in the store, so a once-only fault
does not fire again on a reconnect or on another replica.
"""

import secrets
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from mcp_sub_server.faults.case import HTTP_SSE, On
from mcp_sub_server.faults.context import FaultContext, InjectionPoint
from mcp_sub_server.faults.story import FAULTED, FINAL, FIRST, Story
from mcp_sub_server.faults.trial import Trial
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.scenarios.base import Draft, State
from mcp_sub_server.server.run import Run
from mcp_sub_server.store.base import SHARED
from mcp_sub_server.trace.readings import digest

# A client that read before it subscribed gets this long to read again, before anything changes.
_SECOND_LOOK_SECONDS = 0.3
_MAX_REMEMBERED = 256


@dataclass(frozen=True, slots=True)
class Pace:
    """What the story waits for. The defaults suit a client of which nothing is known."""

    # How long it waits, after the second version was read, for that text to be printed.
    patience: float = 0.5
    # How often the client reads as it starts. A change before the last of those reads would reach
    # it with or without the update.
    first_reads: int = 1
    # How long it waits for those reads, and for the first text to be printed.
    settling: float = 0.5
    # How long the first version stays in any event.
    stillness: float = 0

    def wait(self, state: State) -> float:
        """The seconds until the next version, once a subscribed client has read this one."""
        version, unprinted = state["version"], state["printed"] < state["version"]
        waits = [0 if state["read_by_subscriber"] >= version else _SECOND_LOOK_SECONDS]
        if version == FIRST:
            unsettled = unprinted or state["first_reads"] < self.first_reads
            waits += [self.stillness, self.settling if unsettled else 0]
        elif unprinted:
            waits.append(self.patience)
        return max(waits)


class FaultScheduler:
    def __init__(self, run: Run, trial: Trial) -> None:
        self.run = run
        self.case = trial.case
        self.revision: Revision = run.revisions[-1]
        self.pace = Pace()
        self._trial = trial
        self._heard_until = 0
        self._requests: dict[bytes, Json] = {}
        self._answers: dict[bytes, None] = {}
        self._events: Counter[str] = Counter()

    async def state(self) -> State:
        return await self.run.state.state(SHARED)

    async def story(self) -> Story:
        """The first call draws the secret, and writes down all that a verdict has to know."""
        if not (await self.state())["nonce"]:
            nonce = secrets.token_hex(16)

            def begin(draft: Draft) -> None:
                draft.state["nonce"] = draft.state["nonce"] or nonce

            await self.run.state.edit(SHARED, begin)
            if (await self.state())["nonce"] == nonce:
                self._record_terms(self._trial.story(await self.state()))
        return self._trial.story(await self.state())

    def _record_terms(self, story: Story) -> None:
        case = self.case
        texts = {"faulted": FAULTED, "final": FINAL}
        self.run.recorder.event(
            "trial",
            case=case.id,
            **{"class": case.kind},
            revisions=[revision.name for revision in case.revisions],
            transports=list(case.transports),
            rule=case.rule,
            accepts=case.accepts,
            ends=case.ends,
            sole_answer=case.sole_answer,
            lasting=any(it.times is None and not it.quiet for it in case.triggers),
            left_waiting=bool(case.left_waiting),
            demands=case.demands,
            needs=case.needs,
            decoy=story.token("decoy"),
            tokens={name: story.token(version) for name, version in texts.items()},
            digests={name: digest(story.text(version)) for name, version in texts.items()},
        )

    # What the client has sent, which the trace knows whichever way it came

    async def catch_up(self) -> None:
        for record in await self.run.store.records(self._heard_until):
            if record.n <= self._heard_until:  # another wire's call was answered first
                continue
            self._heard_until = record.n
            if record.kind in ("request", "in"):
                with suppress(orjson.JSONDecodeError):
                    self._hear(orjson.loads(record.data))
            elif record.kind == "fault":
                self._events["fault"] += 1
            elif record.kind == "event":
                self._events[record.fields["event"]] += 1
                if record.fields["event"] == "client":
                    self.revision = BY_NAME[record.fields["revision"]]
                elif record.fields["event"] == "run/reset":
                    self._events.clear()
                    self._answers.clear()

    def _hear(self, value: Any) -> None:
        for message in value if isinstance(value, list) else [value]:
            if isinstance(message, dict) and isinstance(message.get("id"), str | int | float):
                key = orjson.dumps(message["id"])
                table: dict[bytes, Any] = self._requests if "method" in message else self._answers
                table.pop(key, None)
                table[key] = message if "method" in message else None
                if len(table) > _MAX_REMEMBERED:
                    del table[next(iter(table))]

    def request(self, request_id: Any) -> Json:
        return self._requests.get(orjson.dumps(request_id), {})

    def has_answered(self, request_id: Any) -> bool:
        return orjson.dumps(request_id) in self._answers

    def has_seen(self, event: str) -> bool:
        return event in self._events

    async def is_subscribed(self) -> bool:
        return await self.run.store.subscribers(self.case.uri) > 0

    # Firing

    async def choose(self, moments: InjectionPoint, ctx: FaultContext) -> On | None:
        if ctx.transport == HTTP_SSE and ctx.revision.modern and self.run.legacy:
            ctx.revision = self.run.legacy[-1]  # its stream opens before any revision is agreed
        if not self.case.applies(ctx.revision, ctx.transport):
            return None
        for index, trigger in enumerate(self.case.triggers):
            for ctx.moment in trigger.moments & moments:
                wanted = trigger.when is None or trigger.when(ctx)
                if wanted and await self._is_due(f"{index}/{ctx.moment.name}", trigger):
                    return trigger
        return None

    async def _is_due(self, name: str, trigger: On) -> bool:
        if trigger.seconds:
            await self.run.state.edit(SHARED, lambda it: it.state["fired"].setdefault(name, it.now))
            since: float = (await self.state())["fired"][name]
            return time.time() - since < trigger.seconds
        if trigger.times is None:
            return True
        for count in range(trigger.times):
            if await self.run.store.claim(f"fault/{name}/{count}"):
                return True
        return False

    # The story

    async def note(self, what: str = "", version: int = 0) -> None:
        """Note that a version was "read" or "printed", and move on if the client is ready."""
        subscribed = await self.is_subscribed()

        def edit(draft: Draft) -> None:
            state = draft.state
            for name in [what, "read_by_subscriber"] if what == "read" and subscribed else [what]:
                if name:
                    state[name] = max(state[name], version)
            state["first_reads"] += (what, version) == ("read", FIRST)
            if subscribed and state["read"] >= state["version"] < FINAL:
                due = draft.now + self.pace.wait(state)
                draft.due = min(due, draft.due or due)

        await self.run.state.edit(SHARED, edit)

    async def stream_opened(self) -> None:
        """A legacy client that cannot resume has no way to learn what a dead stream swallowed."""
        state = await self.state()
        unread = FAULTED <= state["version"] > state["read"]
        if unread and self._events["stream/open"] > 1 and not self.case.resumable:
            await self.run.state.announce(SHARED, ResourceUpdated(self.case.uri))
