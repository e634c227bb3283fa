"""The server publishes the next version once the client has subscribed, read and printed."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_sub_server.drivers.driver import Task
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults import points
from mcp_sub_server.faults.injector import Firing, Injector
from mcp_sub_server.faults.mutation import Definitions
from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.grading.evidence import json_object
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, member, notification
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Contents, Draft, Resource, State
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.workloads.common import cases as common_cases
from mcp_sub_server.workloads.common.review import (
    FAULTED,
    FINAL,
    FIRST,
    ReviewWorkload,
    Texts,
    digest,
)
from mcp_sub_server.workloads.subscribe import resource_cases, script, subscription_cases
from mcp_sub_server.workloads.subscribe.client import follow_until_reviewed
from mcp_sub_server.workloads.subscribe.judge import QUIET_SECONDS, FollowerHabits, FollowerJudge

# A client that read before it subscribed gets this long to read again, before anything changes.
_SECOND_READ_SECONDS = 0.3
_FOR_EVER = 3600
_NAME = "Review Status"


@dataclass(frozen=True)
class Pace:
    """What the server waits for. The defaults suit a client of which nothing is known."""

    # How often the client reads as it starts. A change before the last of those reads would reach
    # it with or without the update.
    first_reads: int = 1
    # How long to wait for those reads, and for the first text to be printed.
    for_first_text: float = 0.5
    # How long to wait, once the second version was read, for that to be printed.
    for_second_text: float = 0.5


class Subscribe(ReviewWorkload):
    task = Task(
        "subscribe", "mcp_sub_server.followers.reference", script=script.follow_until_reviewed
    )
    judge = FollowerJudge
    cases = (*common_cases.CASES, *subscription_cases.CASES, *resource_cases.CASES)
    control_quiet_seconds = QUIET_SECONDS
    method = "resources/read"
    list_method = "resources/list"
    text_member = "contents"
    play = staticmethod(follow_until_reviewed)

    @property
    def pace(self) -> Pace:
        habits, wait = FollowerHabits.of(vars(self.setup.habits)), self.setup.deadline / 2
        if habits.prints_at_once:
            # A legal text must be printed: the next update must not rescue a client that lost it.
            for_second_text = _FOR_EVER if self.case.must_get_through else wait
            return Pace(habits.first_reads, wait, for_second_text)
        if habits.first_reads > 1:  # there is nothing to wait for but its reads
            return Pace(habits.first_reads, wait)
        return Pace()

    # What is served

    def initial(self) -> State:
        return super().initial() | {
            "version": FINAL if self.case.serves.get("no_updates") else FIRST,
            # The newest version that was read, that a subscriber read, and that was printed.
            "read": 0,
            "read_by_subscriber": 0,
            "printed": 0,
            # How often the first version was read.
            "first_reads": 0,
        }

    def resources(self, state: State) -> Sequence[Resource]:
        return (Resource(self.uri, _NAME),)

    async def read(self, state: State, uri: str) -> Contents | None:
        texts = Texts(self.uri, state["nonce"])
        if uri in (texts.decoy_uri, texts.unsubscribed_uri):
            return Contents(texts.decoy_text, version=0)
        if uri.startswith(f"{texts.uri}/line/"):  # what a flood of updates names
            return Contents("a line", version=0)
        return await super().read(state, uri)

    @classmethod
    def definitions(cls, revision: Revision) -> Definitions:
        response, notified = {"": revision.result_envelope}, {"": "JSONRPCNotification"}
        listed = {"result": "ListResourcesResult", "result resources 0": "Resource"}
        read = {"result": "ReadResourceResult", "result contents 0": "TextResourceContents"}
        granted = {"params": "NotificationParams", "params notifications": "SubscriptionFilter"}
        subscribed = notified | granted if revision.modern else response | {"result": "EmptyResult"}
        return {
            points.HELLO: cls.handshake_definitions(revision),
            points.LIST: response | listed,
            points.SUBSCRIBED: subscribed,
            points.UPDATE: notified | {"params": "ResourceUpdatedNotificationParams"},
            points.ANSWER: response | read,
        }

    # As the injector's plan

    async def locate(self, outgoing: Outgoing, injector: Injector) -> set[str]:
        found = await super().locate(outgoing, injector)
        granted = member(outgoing.message, "params", "notifications", "resourceSubscriptions")
        if granted and self.uri not in granted:
            found.discard(points.SUBSCRIBED)
        if (await injector.run.state.state(SHARED))["version"] != FAULTED:
            found.discard(points.UPDATE)
        return found

    @classmethod
    def decoy_notification(cls, outgoing: Outgoing, texts: Texts) -> Json:
        """Only an update makes a client show what a notification holds."""
        listen_id = outgoing.listen_id
        tag = {} if listen_id is None else {"_meta": {meta.SUBSCRIPTION_ID: listen_id}}
        return notification(ResourceUpdated.method, {**tag, "uri": texts.decoy_uri})

    @classmethod
    def placeholders(cls, outgoing: Outgoing, secret: str, uri: str = URI) -> Json:
        result = {"contents": [{"uri": uri, "text": Texts(uri, secret).decoy_text}]}
        return super().placeholders(outgoing, secret, uri) | {"decoy_result": result}

    async def values(self, outgoing: Outgoing, injector: Injector) -> Json:
        others = injector.history.listens_without(self.uri)
        return await super().values(outgoing, injector) | {
            "entries": [{"uri": self.uri, "name": _NAME}],
            "is_subscribed": await injector.run.store.subscribers(self.uri) > 0,
            "other_listens": others,
        }

    def proofs_of(self, result: Json) -> Json:
        proofs = self.proofs()
        texts = (item.get("text", "") for item in result["contents"])
        own = next((text for text in texts if proofs["tokens"]["faulted"] in text), None)
        return {"digests": proofs["digests"] | {"faulted": digest(own)}} if own else {}

    # When the next version is published

    async def after_sending(
        self, outgoing: Outgoing, firings: Sequence[Firing], injector: Injector
    ) -> None:
        run, version = injector.run, self.version_delivered(outgoing, firings)
        if version or points.SUBSCRIBED in outgoing.points:
            await self._note(run, read=version)
        is_reopened = outgoing.arrival.verb == "GET" and injector.history.events["stream/open"] > 1
        is_open = any(stream.outlet.wire_id == outgoing.wire_id for stream in run.streams)
        can_resume = self.case.serves.get("resumable")
        if points.OPEN in outgoing.points and is_reopened and is_open and not can_resume:
            # A legacy client that cannot resume has no way to learn what the old stream lost.
            state = await run.state.state(SHARED)
            if FAULTED <= state["version"] > state["read"]:
                await run.state.announce(SHARED, ResourceUpdated(self.uri))

    def evidence_in(self, line: Line) -> Json:
        value = json_object(line.data)
        if isinstance(value.get("text"), str):
            # A log line may have a "text" too, but it names no URI.
            return self.evidence_in_text(value["text"]) if "uri" in value else {}
        return self.evidence_in_error(line, value, "warning")

    async def after_printing(self, run: Run, evidence: Json) -> None:
        if version := evidence.get("version"):
            await self._note(run, printed=version)

    async def _note(self, run: Run, *, read: int = 0, printed: int = 0) -> None:
        """Note what the client has done, and set the time of the next version if it is ready."""
        is_subscribed = await run.store.subscribers(self.uri) > 0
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
            waits += [self.setup.quiet_seconds, self.pace.for_first_text if is_starting else 0]
        elif is_unprinted:
            waits.append(self.pace.for_second_text)
        return max(waits)


WORKLOAD = Subscribe
