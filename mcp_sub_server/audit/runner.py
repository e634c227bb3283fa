"""The course of an audit in one era: subscribe, change, read, unsubscribe, change again."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from yarl import URL

from mcp_sub_server.audit.observation import Change, Observation, Reading
from mcp_sub_server.audit.results import INTERRUPTED
from mcp_sub_server.audit.subscriber import NO_EVIDENCE, Subscriber
from mcp_sub_server.audit.triggers import Trigger, TriggerError
from mcp_sub_server.client.connection.connector import Connector
from mcp_sub_server.client.errors import ClientError
from mcp_sub_server.client.options import Options
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.store.buffers import TraceBuffer
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.records import Kind, Record
from mcp_sub_server.trace.redaction import REDACTED
from mcp_sub_server.trace.sinks import Sink

REQUEST_SECONDS = 30.0
# Filters that no change to the resource matches: one of another kind, one of another URI.
_UNRELATED_FILTERS = (
    {"toolsListChanged": True},
    {"resourceSubscriptions": ["mcp-sub-server-audit://unrelated"]},
)
# Content that differs in this many reads in a row, with nothing changed, changes by itself.
_MAX_FINAL_READS = 3


@dataclass(frozen=True, slots=True)
class AuditSettings:
    server: URL | Sequence[str]
    uri: str
    trigger: Trigger
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # How long to wait for something that should come, and for something that should not.
    timeout: float = 5
    settle: float = 1


async def observe_eras(
    settings: AuditSettings, eras: Sequence[Sequence[Revision]], sinks: Sequence[Sink]
) -> list[tuple[Observation, list[Record]]]:
    """If it is cancelled, which is how Ctrl-C arrives, it returns what it has observed so far."""
    observed: list[tuple[Observation, list[Record]]] = []
    for revisions in eras:
        if observed and observed[-1][0].stopped == INTERRUPTED:
            unseen = Observation(settings.uri, settings.timeout, revisions[-1], stopped=INTERRUPTED)
            observed.append((unseen, []))
        else:
            observed.append(await observe(settings, revisions, sinks))
    return observed


async def observe(
    settings: AuditSettings, revisions: Sequence[Revision], sinks: Sequence[Sink]
) -> tuple[Observation, list[Record]]:
    """`revisions` are those of one era, oldest first."""
    buffer = TraceBuffer("modern" if revisions[-1].modern else "legacy")
    audit = _Audit(settings, revisions, _AuditRecorder(buffer, sinks, settings.headers))
    try:
        async with audit.connections:
            try:
                await audit.run()
            except (ClientError, TriggerError) as error:
                audit.seen.stopped = str(error)
                audit.seen.server_failed = isinstance(error, ClientError)
    except asyncio.CancelledError:
        audit.seen.stopped = INTERRUPTED
    return audit.seen, await buffer.records()


class _AuditRecorder(Recorder):
    """It hides the value of each header that the user gave, whatever its name."""

    def __init__(self, buffer: TraceBuffer, sinks: Sequence[Sink], headers: Mapping[str, str]):
        super().__init__(buffer, sinks)
        self.last = 0
        self._secret = {name.lower().encode() for name in headers}

    def record(self, kind: Kind, wire: int, fields: Mapping[str, Any], data: bytes = b"") -> None:
        if kind == "request":
            headers = [
                (name, REDACTED if name.lower() in self._secret else value)
                for name, value in fields["headers"]
            ]
            fields = {**fields, "headers": headers}
        self.last += 1
        super().record(kind, wire, fields, data)


class _Audit:
    def __init__(
        self, settings: AuditSettings, revisions: Sequence[Revision], recorder: _AuditRecorder
    ) -> None:
        self.seen = Observation(settings.uri, settings.timeout, revisions[-1])
        self.connections = AsyncExitStack()
        self._settings = settings
        self._recorder = recorder
        timeout = max(REQUEST_SECONDS, settings.timeout)
        self._options = Options(revisions, settings.headers, timeout, recorder=recorder)
        # From the end of the change to its first update.
        self._latency = 0.0

    async def run(self) -> None:
        seen, first = self.seen, await self._connect()
        connection = first.connection
        seen.revision, seen.transport = connection.revision, connection.transport.name
        seen.capabilities = connection.capabilities
        seen.subscribed = await first.subscribe(self._settings.timeout)
        seen.first_read = await first.read()
        if seen.subscribed.refusal:
            return
        second = await self._second_subscriber()
        await self._add_bystanders(first)
        # What a server sends on subscribing must not be taken for news of the change.
        await asyncio.sleep(self._settings.settle)

        second_before = second and await second.read()
        before, start = await first.read(), self._recorder.last
        change = seen.change = await self._change_while_subscribed(first, before, start)
        if second and second_before:
            seen.second_change = await self._follow_up(second, second_before, start)
        if not (change.happened and change.heard):
            return

        seen.unsubscribed = await first.unsubscribe()
        await first.read()  # the server has now seen a cancellation, which gets no answer
        await asyncio.sleep(self._settings.settle)
        second_before = second and await second.read()
        before, start = await first.read(), self._recorder.last
        await self._settings.trigger(connection)
        await asyncio.sleep(self._latency + self._settings.settle)
        if second and second_before and seen.second_change and seen.second_change.heard:
            seen.second_later_change = await self._follow_up(second, second_before, start)
        seen.later_change = Change(before, await first.read(), first.updates_after(start))

    async def _connect(self) -> Subscriber:
        connector = Connector(self._settings.server, self._options)
        connected = Subscriber.connected(connector, self._settings.uri, lambda: self._recorder.last)
        return await self.connections.enter_async_context(connected)

    async def _second_subscriber(self) -> Subscriber | None:
        """Its listen has the same id as the first's, as those of two real clients often do."""
        if self.seen.transport == "stdio":  # a second connection would be a second server
            return None
        try:
            second = await self._connect()
            self.seen.second_refusal = (await second.subscribe(self._settings.timeout)).refusal
        except ClientError as error:
            if error.status in NO_EVIDENCE:
                raise
            self.seen.second_refusal = str(error)
        return None if self.seen.second_refusal else second

    async def _add_bystanders(self, first: Subscriber) -> None:
        """Clients that must hear nothing. If they do, the rules find it in the trace."""
        if self.seen.revision.modern:
            for notifications in _UNRELATED_FILTERS:
                first.listen_for(notifications)
        elif self.seen.transport != "stdio":
            with suppress(ClientError):
                await self._connect()

    async def _change_while_subscribed(
        self, first: Subscriber, before: Reading, start: int
    ) -> Change:
        timeout, settle = self._settings.timeout, self._settings.settle
        reader = _ReadOnUpdate(first, start)
        try:
            await self._settings.trigger(first.connection)
            returned = time.monotonic()
            if await first.next_update(start, timeout):
                self._latency = time.monotonic() - returned
            previous = None
            for _ in range(_MAX_FINAL_READS):
                await self._until_quiet(first)
                on_update, mark = await reader.latest(), self._recorder.last
                after = await first.read()
                updates = first.updates_after(start)
                change = Change(before, after, updates, on_update, True, first.interruption)
                if on_update == after != before or (after, on_update) == previous:
                    return change
                # This would fail the server, so give it time: it may batch its updates.
                previous = (after, on_update)
                await first.next_update(mark, timeout if change.heard else settle)
            return replace(change, is_steady=False)
        finally:
            reader.stop()

    async def _until_quiet(self, subscriber: Subscriber) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(max(self._settings.timeout, self._settings.settle)):
                while await subscriber.next_update(self._recorder.last, self._settings.settle):
                    pass

    async def _follow_up(self, second: Subscriber, before: Reading, start: int) -> Change:
        after = await second.read()
        if after != before and self.seen.change and self.seen.change.heard:
            await second.next_update(start, self._settings.timeout)
        return Change(before, after, second.updates_after(start), interruption=second.interruption)


class _ReadOnUpdate:
    """Reads the moment an update arrives, as a client does, while the change may be under way."""

    def __init__(self, subscriber: Subscriber, start: int) -> None:
        self._subscriber = subscriber
        self._reading: Reading | ClientError | None = None
        # The last update for which a read has been answered.
        self._read_for = start
        self._finished = asyncio.Event()
        self._task = asyncio.create_task(self._read_on_each())

    async def _read_on_each(self) -> None:
        while update := await self._subscriber.next_update(self._read_for, None):
            try:
                self._reading = await self._subscriber.read()
            except ClientError as error:
                self._reading = error
            self._read_for = update
            self._finished.set()

    async def latest(self) -> Reading | None:
        """The read for the last update so far, once it has been answered."""
        wanted = self._subscriber.last_heard
        while self._read_for < wanted:
            self._finished.clear()
            await self._finished.wait()
        if isinstance(self._reading, ClientError):
            raise self._reading
        return self._reading

    def stop(self) -> None:
        self._task.cancel()
