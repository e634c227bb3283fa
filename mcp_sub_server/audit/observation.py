"""What an audit sees in one era, and the client connection through which it sees it.

A `Subscriber` wraps one connection of the reference client. It subscribes, reads, and notes every
update before the client filters it, since a wrong update is evidence too. Reads and updates carry
the number of their trace record, which puts them in order and lets a result cite them.

The runner collects these into an `ObservedChange` for each change, and those into one
`EraObservation`. Nothing is graded here.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from mcp_sub_server.client.connection import Connection, PendingRequest
from mcp_sub_server.client.connector import Connector
from mcp_sub_server.client.errors import (
    ClientError,
    HttpError,
    NotSupportedError,
    ServerError,
    SubscriptionLost,
)
from mcp_sub_server.client.subscription import Interests
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, is_id, member
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.trace.records import Record

INTERRUPTED = "the audit was interrupted"
_MAX_UPDATES = 1000
_READ = "resources/read"
# Unauthorized, forbidden, rate-limited or unavailable: these say nothing about subscriptions.
NO_EVIDENCE = (401, 403, 429, 503)


@dataclass(frozen=True, slots=True)
class ContentRead:
    """The answer to one read. Two are equal if they have the same content."""

    # A hash of the contents, or the error code of a refused read.
    digest: bytes
    excerpt: str = field(compare=False)
    record: int = field(compare=False)
    was_refused: bool = field(compare=False, default=False)


class ReceivedUpdate(NamedTuple):
    record: int
    # These two are as the server sent them, so they may have any type.
    uri: Any
    subscription_id: Any
    names_the_resource: bool
    # The update has the id of our listen. Always true in the legacy era.
    is_ours: bool

    @property
    def matches(self) -> bool:
        """A client would read the resource again."""
        return self.names_the_resource and self.is_ours


class SubscriptionAnswer(NamedTuple):
    """How a subscribe, a listen or an unsubscribe was answered."""

    record: int
    # Why the server did not agree, if it did not.
    refusal: str = ""
    # No acknowledgment came, though updates still may.
    is_unacknowledged: bool = False


@dataclass(frozen=True, slots=True)
class ObservedChange:
    """One change, as one subscriber saw it."""

    before: ContentRead
    after: ContentRead
    # Every update that arrived since the change began, matching or not.
    updates: list[ReceivedUpdate]
    # The read that was sent as the last matching update arrived.
    read_on_update: ContentRead | None = None
    # False if the content went on changing by itself.
    is_steady: bool = True
    # Why no update could come, if the subscription or its stream had ended.
    interruption: str = ""
    # A read on some update differed from `before`, even if `after` does not.
    was_seen_changing: bool = False
    # No update came in time, but one came after the audit had read the new content.
    was_announced_late: bool = False

    @property
    def happened(self) -> bool:
        return self.was_seen_changing or self.after != self.before

    @property
    def matching_updates(self) -> list[ReceivedUpdate]:
        return [update for update in self.updates if update.matches]

    @property
    def was_followed(self) -> bool:
        """A client that reads on each update ends up with the final content."""
        return bool(self.matching_updates) and self.is_steady and self.read_on_update == self.after


@dataclass(slots=True)
class EraObservation:
    """The runner fills this in. Fields for steps that it did not reach keep their defaults."""

    uri: str
    # How long an update was waited for.
    timeout: float
    revision: Revision
    transport: str | None = None
    capabilities: Json | None = None
    subscribed: SubscriptionAnswer | None = None
    first_read: ContentRead | None = None
    # The changes made while subscribed. They end with the first that a client would miss.
    changes: list[ObservedChange] = field(default_factory=list)
    made_all_changes: bool = False
    # The second subscriber's view of those changes, and of the one after the first has left.
    second_refusal: str = ""
    second_changes: list[ObservedChange] = field(default_factory=list)
    second_later_change: ObservedChange | None = None
    unsubscribed: SubscriptionAnswer | None = None
    later_change: ObservedChange | None = None
    # Why the audit ended early.
    stopped: str = ""
    # The audit ended because the server stopped answering properly.
    server_failed: bool = False
    # The handshake failed in a way that does not show whether the server speaks this era.
    era_is_unknown: bool = False
    records: list[Record] = field(default_factory=list)

    @property
    def era(self) -> str:
        return "modern" if self.revision.modern else "legacy"

    @property
    def was_interrupted(self) -> bool:
        return self.stopped == INTERRUPTED

    @property
    def last_change(self) -> ObservedChange | None:
        """The last attempt that changed the content, or else the first attempt."""
        real = [change for change in self.changes if change.happened]
        return real[-1] if real else next(iter(self.changes), None)

    @property
    def declares_subscribe(self) -> bool:
        resources = (self.capabilities or {}).get("resources")
        return isinstance(resources, dict) and resources.get("subscribe") is True


class Subscriber:
    def __init__(self, connection: Connection, uri: str, last_record: Callable[[], int]) -> None:
        self.connection = connection
        # Why updates cannot come, once the subscription or its stream has ended.
        self.interruption = ""
        # The record of the latest matching update.
        self.last_update = 0
        self._uri = uri
        self._interests = Interests({"resourceSubscriptions": [uri]})
        self._last_record = last_record
        self._listen: PendingRequest | None = None
        self._acknowledged: asyncio.Future[SubscriptionAnswer] = asyncio.Future()
        # Kept apart, so that a flood of other updates cannot push out a matching one.
        self._updates: deque[ReceivedUpdate] = deque(maxlen=_MAX_UPDATES)
        self._other_updates: deque[ReceivedUpdate] = deque(maxlen=_MAX_UPDATES)
        self._updated = asyncio.Event()
        # Method -> the record of its latest answer.
        self._answered: dict[str, int] = {}
        connection.on_message = self._take

    async def subscribe(self, timeout: float) -> SubscriptionAnswer:
        """Try even without the capability: the server may only have forgotten to declare it."""
        if not self.connection.revision.modern:
            return await self._ask("resources/subscribe")
        self.interruption, self._acknowledged = "", asyncio.Future()
        listen = self._listen = self.listen_for({"resourceSubscriptions": [self._uri]})
        listen.outcome.add_done_callback(self._listen_ended)
        either = (self._acknowledged, listen.outcome)
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._acknowledged.done():
            return self._acknowledged.result()
        if not listen.outcome.done():
            return SubscriptionAnswer(self._last_record(), is_unacknowledged=True)
        if self.connection.failure:
            raise self.connection.failure
        if (
            isinstance(error := listen.outcome.result(), ClientError)
            and error.status in NO_EVIDENCE
        ):
            raise error
        return SubscriptionAnswer(self._last_record(), self.interruption)

    def listen_for(self, notifications: Json) -> PendingRequest:
        return self.connection.start(LISTEN, {"notifications": notifications})

    async def unsubscribe(self) -> SubscriptionAnswer:
        if self._listen is None:
            return await self._ask("resources/unsubscribe")
        self.connection.abandon(self._listen, {})
        await asyncio.sleep(0)  # for the cancellation to be sent
        return SubscriptionAnswer(self._last_record())

    async def _ask(self, method: str) -> SubscriptionAnswer:
        try:
            await self.connection.request(method, {"uri": self._uri})
        except (ServerError, HttpError) as error:
            if error.status in NO_EVIDENCE:
                raise
            return SubscriptionAnswer(self._answered.get(method, self._last_record()), str(error))
        return SubscriptionAnswer(self._answered[method])

    async def read(self) -> ContentRead:
        try:
            result = await self.connection.request(_READ, {"uri": self._uri})
        except ServerError as error:  # the change may be that the resource appears, or goes
            if error.status in NO_EVIDENCE:
                raise
            record = self._answered.get(_READ, self._last_record())
            return ContentRead(b"%d" % error.code, str(error), record, was_refused=True)
        if self.connection.revision.modern and result["resultType"] != "complete":
            raise NotSupportedError("the read needs input, which an audit cannot give")
        # Not `_meta`, which may differ from read to read.
        items = [(item["uri"], item.get("text", item.get("blob"))) for item in result["contents"]]
        digest = hashlib.sha256(orjson.dumps(items)).digest()
        excerpt = show(items[0][1] if len(items) == 1 else [content for _, content in items])
        return ContentRead(digest, excerpt, self._answered[_READ])

    def updates_after(self, record: int) -> list[ReceivedUpdate]:
        updates = (*self._updates, *self._other_updates)
        return [update for update in updates if update.record > record]

    async def next_update(self, after: int, timeout: float | None) -> int | None:
        """The record of the latest matching update, once there is one beyond `after`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.last_update <= after:
                    self._updated.clear()
                    await self._updated.wait()
        return self.last_update if self.last_update > after else None

    def _take(self, message: Json, method: Any) -> None:
        record, tag = self._last_record(), meta.of(message).get(meta.SUBSCRIPTION_ID)
        is_ours = self._listen is None or self._is_listen_id(tag)
        if "method" not in message and isinstance(method, str):
            self._answered[method] = record
        elif method == ResourceUpdated.method:
            uri = member(message, "params", "uri")
            update = ReceivedUpdate(record, uri, tag, self._covers(uri), is_ours)
            (self._updates if update.matches else self._other_updates).append(update)
            if update.matches:
                self.last_update = record
                self._updated.set()
        elif method == ACKNOWLEDGED and is_ours and not self._acknowledged.done():
            uris = member(message, "params", "notifications", "resourceSubscriptions")
            honoured = isinstance(uris, list) and any(map(self._covers, uris))
            refusal = "" if honoured else "the acknowledgment leaves the URI out"
            self._acknowledged.set_result(SubscriptionAnswer(record, refusal))
        elif method == CANCELLED and self._is_listen_id(member(message, "params", "requestId")):
            self.interruption = "the server cancelled the subscription"

    def _is_listen_id(self, value: Any) -> bool:
        return self._listen is not None and is_id(value) and value == self._listen.id

    def _covers(self, uri: Any) -> bool:
        return isinstance(uri, str) and ResourceUpdated(uri) in self._interests

    def _listen_ended(self, outcome: asyncio.Future[Json | ClientError]) -> None:
        failed = isinstance(outcome.result(), ClientError)
        self.interruption = str(outcome.result()) if failed else "the server ended the subscription"

    async def watch_legacy_stream(self, connector: Connector) -> None:
        """`legacy_changes` raises if the server has no GET stream, or if that stream breaks."""
        try:
            async for _ in connector.legacy_changes:
                pass
        except SubscriptionLost as error:
            self.interruption = str(error)
