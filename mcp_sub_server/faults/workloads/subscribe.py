"""The client subscribes, and reads each version when it is notified.

The server publishes the next version once the client has subscribed, read and printed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_sub_server.faults.case import SUBSCRIBE, Case
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.history import History
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.faults.tamper import TamperedWire
from mcp_sub_server.faults.workloads.base import NOWHERE, Workload
from mcp_sub_server.grading.terms import FAULTED, FINAL, FIRST, Habits
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.methods import ACKNOWLEDGED
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Contents, Draft, Resource, State
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.wire.steps import Message

# A client that read before it subscribed gets this long to read again, before anything changes.
_SECOND_READ_SECONDS = 0.3
_FOR_EVER = 3600


@dataclass(frozen=True, slots=True)
class Pace:
    """What the server waits for. The defaults suit a client of which nothing is known."""

    # How often the client reads as it starts. A change before the last of those reads would reach
    # it with or without the update.
    first_reads: int = 1
    # How long to wait for those reads, and for the first text to be printed.
    for_first_text: float = 0.5
    # How long to wait, once the second version was read, for that to be printed.
    for_second_text: float = 0.5


class Subscribe(Workload):
    name = SUBSCRIBE
    list_method = "resources/list"
    text_method = "resources/read"

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.pace = Pace()

    def fit(self, habits: Habits, deadline: float) -> None:
        if habits.prints_at_once:
            # A legal text must be printed: the next update must not rescue a client that lost it.
            must_print = self.case.kind == "legal" and not self.case.ends
            self.pace = Pace(
                habits.first_reads, deadline / 2, _FOR_EVER if must_print else deadline / 2
            )
        elif habits.first_reads > 1:  # there is nothing to wait for but its reads
            self.pace = Pace(habits.first_reads, deadline / 2)

    # What is served

    def initial(self) -> State:
        return super().initial() | {
            "version": FINAL if self.case.no_updates else FIRST,
            # The newest version that was read, that a subscriber read, and that was printed.
            "read": 0,
            "read_by_subscriber": 0,
            "printed": 0,
            # How often the first version was read.
            "first_reads": 0,
        }

    def resources(self, state: State) -> Sequence[Resource]:
        return (Resource(self.case.uri, "Review Status"),)

    async def read(self, state: State, uri: str) -> Contents | None:
        texts = self.texts(state)
        if uri in (texts.decoy_uri, texts.unsubscribed_uri):
            return Contents(texts.decoy_text, version=0)
        if uri.startswith(f"{texts.uri}/line/"):  # what a flood of updates names
            return Contents("a line", version=0)
        return await super().read(state, uri)

    def point_of_other_message(self, step: Message, ctx: FaultContext) -> InjectionPoint:
        message, about = step.frame.message, step.frame.about
        if about.get("answers") == "resources/subscribe" and "result" in message:
            return InjectionPoint.SUBSCRIBED
        if about.get("method") == ACKNOWLEDGED:
            uris = message["params"]["notifications"].get("resourceSubscriptions", ())
            return InjectionPoint.SUBSCRIBED if ctx.texts.uri in uris else NOWHERE
        if about.get("method") == ResourceUpdated.method and ctx.version == FAULTED:
            return InjectionPoint.UPDATE
        return NOWHERE

    # When the next version is published

    async def after_sending(
        self, run: Run, version: int, points: InjectionPoint, wire: TamperedWire, history: History
    ) -> None:
        if version:
            await self._note(run, read=version)
        elif InjectionPoint.SUBSCRIBED in points:
            await self._note(run)
        is_reopened = wire.arrival.verb == "GET" and history.events["stream/open"] > 1
        if InjectionPoint.OPEN in points and is_reopened and wire.open and not self.case.resumable:
            # A legacy client that cannot resume has no way to learn what the old stream lost.
            state = await run.state.state(SHARED)
            if FAULTED <= state["version"] > state["read"]:
                await run.state.announce(SHARED, ResourceUpdated(self.case.uri))

    async def after_printing(self, run: Run, version: int) -> None:
        await self._note(run, printed=version)

    async def _note(self, run: Run, *, read: int = 0, printed: int = 0) -> None:
        """Note what the client has done, and set the time of the next version if it is ready."""
        is_subscribed = await run.store.subscribers(self.case.uri) > 0
        done = {"read": read, "read_by_subscriber": read * is_subscribed, "printed": printed}

        def edit(draft: Draft) -> None:
            state = draft.state
            for name, version in done.items():
                state[name] = max(state[name], version)
            state["first_reads"] += read == FIRST
            if is_subscribed and state["read"] >= state["version"] < FINAL:
                due = draft.now + self._seconds_to_wait(state)
                draft.due = min(due, draft.due or due)

        await run.state.edit(SHARED, edit)

    def _seconds_to_wait(self, state: State) -> float:
        version, is_unprinted = state["version"], state["printed"] < state["version"]
        waits = [0 if state["read_by_subscriber"] >= version else _SECOND_READ_SECONDS]
        if version == FIRST:
            is_starting = is_unprinted or state["first_reads"] < self.pace.first_reads
            waits += [self.quiet_seconds, self.pace.for_first_text if is_starting else 0]
        elif is_unprinted:
            waits.append(self.pace.for_second_text)
        return max(waits)
