"""One connection of the reference client that subscribes, reads, and notes each update.

It sees updates before the client has filtered them, since a wrong one is evidence too.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import orjson

from mcp_sub_server.audit.observation import ContentRead, ReceivedUpdate, SubscriptionAnswer
from mcp_sub_server.client.connection.connection import Connection, PendingRequest
from mcp_sub_server.client.connection.connector import Connector
from mcp_sub_server.client.errors import (
    ClientError,
    HttpError,
    NotSupportedError,
    ServerError,
    SubscriptionLost,
)
from mcp_sub_server.client.subscriptions.subscription import Interests
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, is_id
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.model import member

_MAX_UPDATES = 1000
_READ = "resources/read"
# These refuse the caller or the moment, and say nothing of the server's subscriptions.
NO_EVIDENCE = (401, 403, 429, 503)


class Subscriber:
    def __init__(self, connection: Connection, uri: str, last_record: Callable[[], int]) -> None:
        self.connection = connection
        # Why updates cannot come, once the subscription or its stream has ended.
        self.interruption = ""
        # The record of the latest update that counts.
        self.last_update = 0
        self._uri = uri
        self._interests = Interests({"resourceSubscriptions": [uri]})
        self._last_record = last_record
        self._listen: PendingRequest | None = None
        self._acknowledged: asyncio.Future[SubscriptionAnswer] = asyncio.Future()
        # Kept apart, so that a flood of other updates cannot push out one that counts.
        self._updates: deque[ReceivedUpdate] = deque(maxlen=_MAX_UPDATES)
        self._other_updates: deque[ReceivedUpdate] = deque(maxlen=_MAX_UPDATES)
        self._updated = asyncio.Event()
        # Method -> the record of its latest answer.
        self._answered: dict[str, int] = {}
        connection.on_message = self._take

    @classmethod
    @asynccontextmanager
    async def connected(
        cls, connector: Connector, uri: str, last_record: Callable[[], int]
    ) -> AsyncIterator["Subscriber"]:
        try:
            subscriber = cls(await connector.connect(), uri, last_record)
            watching = asyncio.create_task(subscriber._watch_legacy_stream(connector))
            try:
                yield subscriber
            finally:
                watching.cancel()
                await subscriber.connection.close()
        finally:
            await connector.close()

    async def subscribe(self, timeout: float) -> SubscriptionAnswer:
        """Also where the capability is not declared, to tell "forgotten" from "not offered"."""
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
        """The record of the latest update that counts, once there is one beyond `after`."""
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

    async def _watch_legacy_stream(self, connector: Connector) -> None:
        """The client reports there that the server has no GET stream, or that it broke."""
        try:
            async for _ in connector.legacy_changes:
                pass
        except SubscriptionLost as error:
            self.interruption = str(error)
