"""Runs an audit in each era, and records what happens. `results` grades it.

    connect -> subscribe -> change, watch -> change -> change, watch -> unsubscribe -> change

Over HTTP a second client subscribes too, and other clients ask for something unrelated.

For each subscriber, a `_ChangeWatcher` reads on every update, as a real client does. Once the
updates have stopped it reads again. If the two reads differ and no further update comes, a real
client would be left with stale content. Every change is observed in this way, so it does not
matter how many updates the server sends for one.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from yarl import URL

from mcp_sub_server.audit.observation import (
    INTERRUPTED,
    NO_EVIDENCE,
    ContentRead,
    EraObservation,
    ObservedChange,
    Subscriber,
)
from mcp_sub_server.audit.triggers import ChangeTrigger, TriggerError
from mcp_sub_server.client.connector import Connector
from mcp_sub_server.client.errors import ClientError, InvalidMessage, NotSupportedError, ServerError
from mcp_sub_server.client.oauth.authorizer import Authorizer
from mcp_sub_server.client.options import ClientOptions
from mcp_sub_server.protocol.errors import INTERNAL_ERROR
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.records import Record, RecordKind, Sink
from mcp_sub_server.trace.redaction import REDACTED

REQUEST_SECONDS = 30.0
# Filters that no change to the resource matches: one of another kind, one of another URI.
_UNRELATED_FILTERS = (
    {"toolsListChanged": True},
    {"resourceSubscriptions": ["mcp-sub-server-audit://unrelated"]},
)
# Content that differs in this many reads in a row, with nothing changed, changes by itself.
_MAX_FINAL_READS = 3
# The wait for a subscribe or an unsubscribe to take effect, unless `settle` is shorter.
_PAUSE_SECONDS = 1.0
MAX_TRACE_RECORDS = 200_000
MAX_TRACE_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class AuditSettings:
    server: URL | Sequence[str]
    uri: str
    trigger: ChangeTrigger
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    # How long to wait for an update.
    timeout: float = 5
    # How long after the last update the content is read again, to find a change that had none.
    settle: float = 5
    # Shared by all connections, so that the user signs in once.
    authorizer: Authorizer | None = None


async def observe(
    settings: AuditSettings, eras: Sequence[Sequence[Revision]], sinks: Sequence[Sink]
) -> list[EraObservation]:
    """Each era is given as its revisions, oldest first.

    If this is cancelled, which is how Ctrl-C arrives, it returns what it has observed so far.
    """
    audits = [_Audit(settings, revisions, sinks) for revisions in eras]
    finished = 0
    with suppress(asyncio.CancelledError):
        for audit in audits:
            await audit.observe()
            finished += 1
    for audit in audits[finished:]:
        audit.seen.stopped = INTERRUPTED
    return [audit.seen for audit in audits]


def _declines_era(error: ClientError, settings: AuditSettings, revision: Revision) -> bool:
    """Whether a server of the other era would answer the handshake in this way."""
    if revision.modern and not isinstance(settings.server, URL):
        return True  # on stdio, a legacy server may answer the probe with any error, or not at all
    if error.status is not None and error.status >= 400:
        return error.status < 500 and error.status not in NO_EVIDENCE
    if isinstance(error, ServerError):
        return error.code != INTERNAL_ERROR
    return isinstance(error, NotSupportedError | InvalidMessage)


class _AuditTrace:
    """Keeps the oldest records, whole, since the rules need the handshake and the subscriptions.

    At its limit it ends with a `gap` record.
    """

    def __init__(self, seen: EraObservation) -> None:
        self.id = seen.era
        self._records = seen.records
        self._bytes = 0

    def append(self, record: Record) -> None:
        self._bytes += len(record.data)
        if self._bytes > MAX_TRACE_BYTES or record.n > MAX_TRACE_RECORDS:
            if self._records and self._records[-1].kind == "gap":
                self._records.pop()
            record = Record(
                record.n, record.time, "gap", 0, {"dropped": record.n - len(self._records)}
            )
        self._records.append(record)

    async def records(self, after: int = 0) -> list[Record]:
        return self._records[after:]


class _AuditRecorder(Recorder):
    """Hides the value of each header that the user gave, whatever its name."""

    def __init__(self, buffer: _AuditTrace, sinks: Sequence[Sink], headers: Mapping[str, str]):
        super().__init__(buffer, sinks)
        self.last = 0
        self._secret = {name.lower().encode() for name in headers}

    def record(
        self, kind: RecordKind, wire: int, fields: Mapping[str, Any], data: bytes = b""
    ) -> None:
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
        self, settings: AuditSettings, revisions: Sequence[Revision], sinks: Sequence[Sink]
    ) -> None:
        self.seen = EraObservation(settings.uri, settings.timeout, revisions[-1])
        self._connections = AsyncExitStack()
        self._settings = settings
        self._recorder = recorder = _AuditRecorder(_AuditTrace(self.seen), sinks, settings.headers)
        timeout = max(REQUEST_SECONDS, settings.timeout)
        self._options = ClientOptions(
            revisions, settings.headers, timeout, recorder=recorder, authorizer=settings.authorizer
        )
        self._pause = min(settings.settle, _PAUSE_SECONDS)
        # The longest time from the end of a change to its first update.
        self._latency = 0.0

    async def observe(self) -> None:
        seen = self.seen
        async with self._connections:
            try:
                await self._run()
            except TriggerError as error:
                seen.stopped = str(error)
            except ClientError as error:
                seen.stopped, seen.server_failed = str(error), True
                if seen.capabilities is None:
                    seen.era_is_unknown = not _declines_era(error, self._settings, seen.revision)

    async def _run(self) -> None:
        seen, first = self.seen, await self._connect()
        connection = first.connection
        seen.revision, seen.transport = connection.revision, connection.transport.name
        seen.capabilities = connection.capabilities
        seen.subscribed = await first.subscribe(self._settings.timeout)
        seen.first_read = await first.read()
        if seen.subscribed.refusal:
            return
        second = await self._second_subscriber()
        await self._add_unrelated_clients(first)
        # An update that a server sends on subscribing must not count for the first change.
        await asyncio.sleep(self._pause)

        watcher = await self._watch(first)
        second_watcher = await self._watch(second) if second else None
        await self._change_while_subscribed(watcher, second_watcher)
        if seen.last_change and seen.last_change.happened and seen.last_change.matching_updates:
            await self._change_after_unsubscribing(watcher, second_watcher)

    async def _connect(self) -> Subscriber:
        connector = Connector(self._settings.server, self._options)
        self._connections.push_async_callback(connector.close)
        connection = await connector.connect()
        self._connections.push_async_callback(connection.close)
        subscriber = Subscriber(connection, self._settings.uri, lambda: self._recorder.last)
        watching = asyncio.create_task(subscriber.watch_legacy_stream(connector))
        self._connections.callback(watching.cancel)
        return subscriber

    async def _second_subscriber(self) -> Subscriber | None:
        """Both clients use the same listen id, as two real clients often do."""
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

    async def _add_unrelated_clients(self, first: Subscriber) -> None:
        """These clients must get no update. The rule engine finds any in the trace."""
        if self.seen.revision.modern:
            for notifications in _UNRELATED_FILTERS:
                first.listen_for(notifications)
        elif self.seen.transport != "stdio":
            with suppress(ClientError):
                await self._connect()

    async def _watch(self, subscriber: Subscriber) -> "_ChangeWatcher":
        before = await subscriber.read()
        watcher = _ChangeWatcher(subscriber, before, self._settings, self._recorder)
        self._connections.callback(watcher.stop)
        return watcher

    async def _change_while_subscribed(
        self, first: "_ChangeWatcher", second: "_ChangeWatcher | None"
    ) -> None:
        """Three changes. The third follows the second at once, as a throttle may drop its update.

        One change would prove little: an update that is sent by a timer could follow it by chance.
        """
        seen, settings = self.seen, self._settings
        for settle in (settings.settle, 0, settings.settle):
            for watcher in filter(None, (first, second)):
                await watcher.listen_again_if_ended()
            await settings.trigger(first.subscriber.connection)
            returned = time.monotonic()
            if await first.wait_for_update():
                self._latency = max(self._latency, time.monotonic() - returned)
            change = await first.conclude(settle)
            seen.changes.append(change)
            if second and change.is_steady and self._second_has_kept_up():
                seen.second_changes.append(await second.catch_up(wait=change.was_followed))
            was_missed = change.happened and not change.was_followed
            if was_missed or not seen.changes[0].happened:
                return
        seen.made_all_changes = True

    def _second_has_kept_up(self) -> bool:
        return all(change.was_followed for change in self.seen.second_changes if change.happened)

    async def _change_after_unsubscribing(
        self, watcher: "_ChangeWatcher", second: "_ChangeWatcher | None"
    ) -> None:
        seen, first = self.seen, watcher.subscriber
        await watcher.listen_again_if_ended()
        watcher.stop()
        seen.unsubscribed = await first.unsubscribe()
        await first.read()  # the server has now seen a cancellation, which gets no answer
        await asyncio.sleep(self._pause)
        if second:
            await second.listen_again_if_ended()
        before, start = await first.read(), self._recorder.last
        await self._settings.trigger(first.connection)
        await asyncio.sleep(self._latency + self._pause)
        if second and seen.made_all_changes and self._second_has_kept_up():
            seen.second_later_change = await second.catch_up(wait=True)
        seen.later_change = ObservedChange(before, await first.read(), first.updates_after(start))


class _ChangeWatcher:
    """Reads the moment an update arrives, as a client does, while the change may be under way.

    `conclude` compares the last such read with a later one. Each change begins where the one
    before it was concluded, so nothing that happens between two changes is overlooked.
    """

    def __init__(
        self,
        subscriber: Subscriber,
        before: ContentRead,
        settings: AuditSettings,
        recorder: _AuditRecorder,
    ) -> None:
        self.subscriber = subscriber
        self._settings = settings
        self._recorder = recorder
        # The content, and the last record, when the current change began.
        self._before, self._start = before, recorder.last
        self._was_seen_changing = False
        self._reading: ContentRead | ClientError | None = None
        # The last update for which a read has been answered.
        self._read_for = self._start
        self._finished = asyncio.Event()
        self._task = asyncio.create_task(self._read_on_each_update())

    def stop(self) -> None:
        self._task.cancel()

    async def listen_again_if_ended(self) -> None:
        """A server may end a listen at any time. A client then listens again, and reads."""
        subscriber = self.subscriber
        if subscriber.interruption and subscriber.connection.revision.modern:
            await subscriber.subscribe(self._settings.timeout)
            self._begin(await subscriber.read(), self._recorder.last)

    async def wait_for_update(self) -> bool:
        return bool(await self.subscriber.next_update(self._start, self._settings.timeout))

    async def catch_up(self, *, wait: bool) -> ObservedChange:
        """Conclude a change for the second subscriber, whose content may not have changed."""
        on_update, mark = await self._read_on_last_update(), self._recorder.last
        change = self._change(await self.subscriber.read(), on_update)
        if wait and change.happened and not change.was_followed:
            await self.wait_for_update()
            return await self.conclude(0)
        return self._finish(change, mark)

    async def conclude(self, settle: float) -> ObservedChange:
        """Call it once an update has come, or the time for one is up."""
        subscriber, timeout = self.subscriber, self._settings.timeout
        if subscriber.last_update <= self._start:
            return await self._conclude_without_update()
        previous = None
        for _ in range(_MAX_FINAL_READS):
            await self._until_quiet(settle)
            on_update, mark = await self._read_on_last_update(), self._recorder.last
            change = self._change(await subscriber.read(), on_update)
            if (change.happened and change.was_followed) or (change.after, on_update) == previous:
                return self._finish(change, mark)
            # Wait before failing the server, which may coalesce its updates.
            previous = (change.after, on_update)
            await subscriber.next_update(mark, timeout)
        return self._finish(replace(change, is_steady=False), mark)

    async def _conclude_without_update(self) -> ObservedChange:
        """An update from now on is no pass: the audit's own read may be what causes it."""
        subscriber, mark = self.subscriber, self._recorder.last
        updates = subscriber.updates_after(self._start)
        change = replace(self._change(await subscriber.read(), None), updates=updates)
        if change.happened:
            is_late = bool(await subscriber.next_update(mark, self._settings.settle))
            is_steady = await subscriber.read() == change.after
            change = replace(change, is_steady=is_steady, was_announced_late=is_late)
        return self._finish(change, mark)

    def _change(self, after: ContentRead, on_update: ContentRead | None) -> ObservedChange:
        return ObservedChange(
            self._before,
            after,
            self.subscriber.updates_after(self._start),
            on_update,
            interruption=self.subscriber.interruption,
            was_seen_changing=self._was_seen_changing,
        )

    def _finish(self, change: ObservedChange, mark: int) -> ObservedChange:
        self._begin(change.after, mark)
        return change

    def _begin(self, before: ContentRead, start: int) -> None:
        self._before, self._start, self._was_seen_changing = before, start, False

    async def _until_quiet(self, settle: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.timeout + settle):
                while await self.subscriber.next_update(self._recorder.last, settle):
                    pass

    async def _read_on_each_update(self) -> None:
        while update := await self.subscriber.next_update(self._read_for, None):
            try:
                self._reading = await self.subscriber.read()
                if update > self._start and self._reading != self._before:
                    self._was_seen_changing = True
            except ClientError as error:
                self._reading = error
            self._read_for = update
            self._finished.set()

    async def _read_on_last_update(self) -> ContentRead | None:
        """Waits for that read to be answered. None if the current change has had no update."""
        wanted = self.subscriber.last_update
        while wanted > self._start and self._read_for < wanted:
            self._finished.clear()
            await self._finished.wait()
        if isinstance(self._reading, ClientError):
            raise self._reading
        return self._reading if wanted > self._start else None
