"""Keeping up with resources in either era: subscribe, read, and read again on each change.

The order is what makes it safe. Subscribing comes before reading, so no change can fall between
the two; and nothing is replayed, so after any ending everything is read again.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass

from mcp_sub_server.client.client import Client
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    InvalidMessage,
    NotSupportedError,
    RequestTimeout,
    ServerError,
    SubscriptionLost,
    quote,
)
from mcp_sub_server.client.pacing import STEADY_SECONDS, Backoff, RateLimit
from mcp_sub_server.client.subscriptions.subscription import Subscription
from mcp_sub_server.protocol.changes import Change, ResourcesListChanged, ResourceUpdated
from mcp_sub_server.protocol.errors import INTERNAL_ERROR
from mcp_sub_server.protocol.jsonrpc import Json

_log = logging.getLogger("mcp_sub_server.client")
_MAX_REMEMBERED = 2**16


@dataclass(frozen=True, slots=True)
class Reading:
    """One item of a resource's contents: `text`, or else a base64 `blob`."""

    uri: str
    text: str | None
    blob: str | None
    # It was read again only to be safe, and has not changed.
    is_repeat: bool


async def follow(
    client: Client, uris: Iterable[str] = (), *, patience: float = math.inf, strict: bool = False
) -> AsyncGenerator[Reading, None]:
    """Each reading of `uris`, or of all listed resources, for as long as the caller iterates.

    An ending or an error is followed by a pause and a fresh start, until `patience` seconds have
    passed with no progress: then it is raised. A resource that cannot be read is logged and does
    not hold up the others, unless `strict`, which raises every refused or invalid list or read.
    """
    follower = _Follower(client, list(uris), strict)
    backoff, last_reported = Backoff(), ""
    while True:
        progress_before = follower.progress_at
        try:
            async with aclosing(follower.until_the_end()) as readings:
                async for reading in readings:
                    yield reading
        except ClientError as error:
            stalled = time.monotonic() - follower.progress_at + error.retry_after
            if stalled >= patience or _is_final(error, strict):
                raise
            if follower.progress_at != progress_before:
                backoff.reset()
            if follower.was_steady or str(error) != last_reported:
                _log.warning("%s; trying again", last_reported := str(error))
            await backoff.wait(error.retry_after)


def _is_final(error: ClientError, strict: bool) -> bool:
    if isinstance(error, NotSupportedError) or error.status in (401, 403):
        return True
    return strict and isinstance(error, ServerError | InvalidMessage)


class _Follower:
    def __init__(self, client: Client, named: list[str], strict: bool) -> None:
        self.progress_at = time.monotonic()
        self.was_steady = False
        self._client = client
        self._named = named
        self._strict = strict
        self._rate_limit = RateLimit()
        self._uris: list[str] = []
        # URI -> whether the server reported a change. It stays until it is read, endings or not.
        self._due: dict[str, bool] = {}
        self._digests: dict[str, int] = {}
        self._unchanged: set[str] = set()
        # Those whose read met a problem of the server's own, which may pass with no notification.
        self._faulty: set[str] = set()
        self._faulty_backoff = Backoff()
        self._retry_at: float | None = None
        self._listening = AsyncExitStack()
        self._changes: AsyncIterator[Change] | None = None
        # Why no update can come, if none can.
        self._refusal: ClientError | None = None

    async def until_the_end(self) -> AsyncGenerator[Reading, None]:
        """One subscription's worth of readings. It always ends by raising."""
        self.was_steady = False
        self._uris = []
        try:
            await self._subscribe(await self._list())
            # A modern server reports nothing from before the listen, and we listed before it.
            changes = self._changes
            relist = isinstance(changes, Subscription) and changes.honored.resources_list_changed
            while True:
                while self._due:
                    for reading in await self._read(next(iter(self._due))):
                        yield reading
                if relist:
                    relist = False
                    if set(uris := await self._list()) != set(self._uris):
                        await self._subscribe(uris)
                        relist = self._client.modern
                    continue
                change = await self._next_change()
                if change is None:
                    self._make_due(self._faulty)
                    continue
                self._note(change)
                if isinstance(change, ResourcesListChanged):
                    relist = True
                    # A named resource that was missing may be there now.
                    self._make_due(uri for uri in self._named if uri not in self._digests)
        finally:
            await self._stop_listening()

    async def _list(self) -> list[str]:
        await self._rate_limit.wait("list")
        uris = self._named or [resource["uri"] for resource in await self._client.list_resources()]
        return list(dict.fromkeys(uris))

    async def _subscribe(self, uris: list[str]) -> None:
        known, wanted = set(self._uris), set(uris)
        added = [uri for uri in uris if uri not in known]
        self._refusal = None
        if self._client.modern:
            await self._listen(uris)
            # Between two listens a change may have gone to the one that was closing.
            self._make_due(uris)
        else:
            self._changes = self._client.changes()
            await self._subscribe_each(added, [uri for uri in self._uris if uri not in wanted])
            self._make_due(added)
        self._uris = uris
        if not uris and not self._client.capabilities.get("resources", {}).get("listChanged"):
            self._refusal = NotSupportedError("the server lists no resources")
        elif not uris:
            _log.warning("the server lists no resources yet")

    async def _listen(self, uris: list[str]) -> None:
        listening = AsyncExitStack()
        try:
            subscription = await listening.enter_async_context(
                self._client.listen(resources_list_changed=True, resource_subscriptions=uris)
            )
        except (ConnectionLost, RequestTimeout):
            raise
        except ClientError as error:
            self._refusal = error
            return
        await self._stop_listening()
        self._listening, self._changes = listening, subscription
        honored = subscription.honored.resource_subscriptions
        if uris and not honored:
            self._refusal = NotSupportedError("the server honours no resource subscription")
        elif left_out := set(uris).difference(honored):
            _log.warning("no updates will come for %s", quote(", ".join(sorted(left_out))))

    async def _subscribe_each(self, added: list[str], removed: list[str]) -> None:
        refusals: dict[str, ClientError] = {}
        for uri in added:
            try:
                await self._client.subscribe(uri)
            except (ServerError, NotSupportedError) as error:
                refusals[uri] = error
        if refusals and len(refusals) == len(self._uris) - len(removed) + len(added):
            self._refusal = refusals[added[0]]
            return
        for uri, refusal in refusals.items():
            _log.warning("no updates will come for %s: %s", quote(uri), refusal)
        for uri in removed:
            with suppress(ServerError, NotSupportedError):
                await self._client.unsubscribe(uri)

    async def _stop_listening(self) -> None:
        if isinstance(self._changes, Subscription):
            for change in self._changes.drain():
                self._note(change)
        self._changes = None
        await self._listening.aclose()

    async def _next_change(self) -> Change | None:
        """The next change, or None when it is time to try the faulty reads again."""
        if self._refusal or self._changes is None:
            # Starting afresh after each pause is then a way of polling.
            lost = SubscriptionLost(f"no updates can come: {self._refusal}")
            lost.retry_after = self._refusal.retry_after if self._refusal else 0
            raise lost
        waiting_since = time.monotonic()
        if not self._faulty:
            self._faulty_backoff.reset()
        elif self._retry_at is None:
            self._retry_at = asyncio.get_running_loop().time() + self._faulty_backoff.next_pause()
        try:
            async with asyncio.timeout_at(self._retry_at):
                return await anext(self._changes)
        except TimeoutError:
            self._retry_at = None
            return None
        except StopAsyncIteration:
            raise SubscriptionLost("the server ended the subscription") from None
        finally:
            if time.monotonic() - waiting_since >= STEADY_SECONDS:
                self.progress_at, self.was_steady = time.monotonic(), True

    def _note(self, change: Change) -> None:
        if isinstance(change, ResourceUpdated) and len(self._due) < _MAX_REMEMBERED:
            self._due[change.uri] = True

    def _make_due(self, uris: Iterable[str]) -> None:
        for uri in uris:
            self._due.setdefault(uri, False)

    async def _read(self, uri: str) -> list[Reading]:
        if uri in self._unchanged:
            # A flood of updates that change nothing must not become a flood of reads.
            await self._rate_limit.wait(uri)
        if len(self._digests) + len(self._unchanged) > _MAX_REMEMBERED:
            self._digests.clear()
            self._unchanged.clear()
        self._unchanged.add(uri)
        try:
            contents = await self._client.read_resource(uri)
        except (ServerError, InvalidMessage) as error:
            if error.retry_after or error.status == 401:
                raise
            if self._strict and (uri not in self._uris or uri in await self._list()):
                raise  # it was not just removed
            if uri not in self._faulty:
                _log.warning("cannot read %s: %s", quote(uri), error)
            self._faulty.discard(uri)
            if _may_pass(error) and len(self._faulty) < _MAX_REMEMBERED:
                self._faulty.add(uri)
            del self._due[uri]
            self._digests.pop(uri, None)
            return []
        self._faulty.discard(uri)
        was_reported = self._due.pop(uri)
        items = tuple(map(_item, contents))
        is_same = self._digests.get(uri) == hash(items)
        if not is_same:
            self._digests[uri] = hash(items)
            self._unchanged.discard(uri)
            self.progress_at = time.monotonic()
        return [Reading(*item, is_repeat=is_same and not was_reported) for item in items]


def _may_pass(error: ClientError) -> bool:
    is_internal = isinstance(error, ServerError) and error.code == INTERNAL_ERROR
    return is_internal or error.status == 429 or (error.status or 0) >= 500


def _item(content: Json) -> tuple[str, str | None, str | None]:
    # The schema checks one of the two members, and lets the other be anything.
    if isinstance(content.get("text"), str):
        return content["uri"], content["text"], None
    return content["uri"], None, content["blob"]
