"""Keeping up with resources in either era: subscribe, read, and read again on each change.

The order is what makes it safe. Subscribing comes before reading, so no change can fall between
the two. Nothing is replayed, so everything is read again once a subscription has ended.

The set of resources grows and shrinks, and each era has its own subscriber to keep up with that.
"""

import asyncio
import logging
import math
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass

from mcp_sub_server.client.client import Client
from mcp_sub_server.client.errors import (
    CannotNotify,
    ClientError,
    ConnectionLost,
    InvalidMessage,
    NotSupportedError,
    RequestTimeout,
    ServerError,
    SignInError,
    SubscriptionLost,
    quote,
)
from mcp_sub_server.client.pacing import STEADY_SECONDS, Backoff, RateLimit
from mcp_sub_server.client.subscription import Backlog, Subscription
from mcp_sub_server.protocol.changes import Change, ResourcesListChanged, ResourceUpdated
from mcp_sub_server.protocol.errors import INTERNAL_ERROR
from mcp_sub_server.protocol.jsonrpc import Json

_log = logging.getLogger("mcp_sub_server.client")
_MAX_CHANGES = _MAX_REMEMBERED = 2**16
# With this many listens of few URIs each, the next listen replaces some of them.
_MAX_SMALL_LISTENS = 8


class LegacySubscriber:
    """One `resources/subscribe` for each URI."""

    # Each URI takes a request, so one batch is read before the next is subscribed to.
    BATCH_SIZE = 100
    may_have_missed_list_change = False

    def __init__(self, client: Client) -> None:
        self.changes = client.changes()
        # Set if the server cannot or will not send updates.
        self.refusal: ClientError | None = None
        self._client = client
        self._subscribed: set[str] = set()

    async def add(self, uris: list[str]) -> list[str]:
        """Subscribe, and return the URIs that must now be read."""
        refusals: dict[str, ClientError] = {}
        for uri in uris:
            try:
                await self._client.subscribe(uri)
                self._subscribed.add(uri)
            except (ServerError, NotSupportedError) as error:
                refusals[uri] = error
        if refusal := next(iter(refusals.values()), None):
            if self._subscribed:
                _log.warning("no updates will come for %s: %s", quote(", ".join(refusals)), refusal)
            else:
                self.refusal = refusal
        return uris

    async def remove(self, uris: set[str]) -> None:
        for uri in uris & self._subscribed:
            self._subscribed.remove(uri)
            with suppress(ServerError, NotSupportedError):
                await self._client.unsubscribe(uri)

    async def close(self) -> list[Change]:
        """Returns no changes, since unconsumed ones stay in `client.changes()`."""
        return []


@dataclass(slots=True)
class _OpenListen:
    # The URIs in its filter that the caller still wants.
    uris: set[str]
    subscription: Subscription
    closer: AsyncExitStack


class ModernSubscriber:
    """A filter cannot be changed, so new URIs get another listen.

    Replacing a listen may lose an update that was on its way, so each of its resources would have
    to be read again. That is done only for small listens, to bound their number.
    """

    # Servers limit the size of a filter.
    BATCH_SIZE = 4000

    def __init__(self, client: Client) -> None:
        self.changes = Backlog(_MAX_CHANGES)
        self.refusal: ClientError | None = None
        # The list was fetched before the first listen, which reports nothing from before it.
        self.may_have_missed_list_change = False
        self._client = client
        # The first listen also asks for list changes, so it is never replaced.
        self._listens: list[_OpenListen] = []

    async def add(self, uris: list[str]) -> list[str]:
        """Subscribe, and return the URIs that must now be read."""
        replaced = self._listens_to_replace(len(uris))
        uris = uris + [uri for listen in replaced for uri in listen.uris]
        try:
            await self._listen(uris)
        except (ConnectionLost, RequestTimeout, SignInError):
            raise
        except ClientError as error:
            followed = len(uris) + sum(len(listen.uris) for listen in self._listens)
            if self._listens and followed <= self.BATCH_SIZE:  # one new listen could hold them all
                raise SubscriptionLost(f"the server refused another listen: {error}") from error
            self.refusal = error
            return uris
        for listen in replaced:
            self._listens.remove(listen)
            await listen.closer.aclose()
        return uris

    async def remove(self, uris: set[str]) -> None:
        for listen in self._listens:
            listen.uris -= uris

    async def close(self) -> list[Change]:
        """End each listen, and return the changes that have not been consumed."""
        unconsumed = self.changes.drain()
        for listen in self._listens:
            unconsumed += listen.subscription.drain()
            await listen.closer.aclose()
        return unconsumed

    def _listens_to_replace(self, size: int) -> list[_OpenListen]:
        """A listen is merged only into one of twice its size, so a URI is seldom read again."""
        small = [listen for listen in self._listens[1:] if len(listen.uris) < self.BATCH_SIZE / 2]
        replaced: list[_OpenListen] = []
        if len(small) >= _MAX_SMALL_LISTENS:
            for listen in sorted(small, key=lambda listen: len(listen.uris)):
                if replaced and not len(listen.uris) <= size < self.BATCH_SIZE:
                    break
                replaced.append(listen)
                size += len(listen.uris)
        return replaced

    async def _listen(self, uris: list[str]) -> None:
        closer, is_first = AsyncExitStack(), not self._listens
        subscription = await closer.enter_async_context(
            self._client.listen(resources_list_changed=is_first, resource_subscriptions=uris)
        )
        closer.callback(asyncio.create_task(self._forward(subscription)).cancel)
        self._listens.append(_OpenListen(set(uris), subscription, closer))
        honored = subscription.honored
        if is_first:
            self.may_have_missed_list_change = honored.resources_list_changed
        if is_first and uris and not honored.resource_subscriptions:
            self.refusal = NotSupportedError("the server honours no resource subscription")
        elif left_out := set(uris).difference(honored.resource_subscriptions):
            _log.warning("no updates will come for %s", quote(", ".join(sorted(left_out))))

    async def _forward(self, subscription: Subscription) -> None:
        loss = SubscriptionLost("the server ended the subscription")
        try:
            async for change in subscription:
                self.changes.put(change)
        except SubscriptionLost as error:
            loss = error
        self.changes.interrupt(loss, lasting=True)


_Subscriber = LegacySubscriber | ModernSubscriber


@dataclass(frozen=True, slots=True)
class Reading:
    """One item of a resource's contents: `text`, or else a base64 `blob`."""

    uri: str
    text: str | None
    blob: str | None
    # The resource was read again without a notification, and has not changed.
    is_repeat: bool


async def follow(
    client: Client,
    uris: Iterable[str] = (),
    *,
    patience: float = math.inf,
    strict: bool = False,
    poll: bool = True,
) -> AsyncGenerator[Reading, None]:
    """Each reading of `uris`, or of all listed resources, for as long as the caller iterates.

    After an error or the end of a subscription it pauses and starts again, until `patience`
    seconds have passed with no progress: then it raises. A resource that cannot be read is logged
    and does not hold up the others, unless `strict`, which raises every refused or invalid list or
    read. Without `poll`, a resource is read again only after a notification.
    """
    follower = _Follower(client, list(uris), strict, poll)
    backoff = Backoff()
    try:
        while True:
            progress_before = follower.progress_at
            try:
                async with aclosing(follower.until_the_end()) as readings:
                    async for reading in readings:
                        yield reading
            except ClientError as error:
                stalled = time.monotonic() - follower.progress_at + error.retry_after
                if stalled >= patience or _is_final(error, strict, poll):
                    raise
                if follower.progress_at != progress_before:
                    backoff.reset()
                follower.report(error)
                await backoff.wait(error.retry_after)
    except asyncio.CancelledError:
        follower.report_unread()
        raise


def _is_final(error: ClientError, strict: bool, poll: bool) -> bool:
    if isinstance(error, NotSupportedError | SignInError) or error.status in (401, 403):
        return True
    if isinstance(error, CannotNotify):
        return not poll
    return strict and isinstance(error, ServerError | InvalidMessage)


class _Follower:
    def __init__(self, client: Client, named: list[str], strict: bool, poll: bool) -> None:
        self.progress_at = time.monotonic()
        self._client = client
        self._named = named
        self._strict = strict
        self._poll = poll
        self._rate_limit = RateLimit()
        self._last_report = ""
        self._uris: set[str] = set()
        self._to_subscribe: list[str] = []
        # URI -> whether the server reported a change. An entry stays until its URI is read, even if
        # the subscription ends first.
        self._due: OrderedDict[str, bool] = OrderedDict()
        self._digests: dict[str, int] = {}
        self._unchanged: set[str] = set()
        # URIs whose read got a server error. No notification will say when that is over.
        self._failed: set[str] = set()
        self._failed_backoff = Backoff()
        self._retry_at: float | None = None

    async def until_the_end(self) -> AsyncGenerator[Reading, None]:
        """Yield readings until the subscription ends, and then raise the cause."""
        self._to_subscribe = await self._list()
        self._uris = set(self._to_subscribe)
        subscriber = (ModernSubscriber if self._client.modern else LegacySubscriber)(self._client)
        try:
            await self._subscribe_batch(subscriber)
            list_changed = subscriber.may_have_missed_list_change
            while True:
                if self._due:
                    for reading in await self._read(next(iter(self._due))):
                        yield reading
                elif self._to_subscribe:
                    await self._subscribe_batch(subscriber)
                elif list_changed:
                    list_changed = False
                    await self._list_again(subscriber)
                elif (change := await self._next_change(subscriber)) is None:
                    self._make_due(self._failed)
                elif isinstance(change, ResourcesListChanged):
                    list_changed = True
                    # A named resource that was missing may be there now.
                    self._make_due(uri for uri in self._named if uri not in self._digests)
                else:
                    self._note(change)
        finally:
            for unconsumed in await subscriber.close():
                self._note(unconsumed)

    def report(self, error: ClientError) -> None:
        """Log an error, but not each time that it recurs."""
        if isinstance(error, CannotNotify):
            text = f"{error}; polling instead"
        else:
            text = f"{error}; trying again"
        if text != self._last_report:
            self._last_report = text
            _log.warning("%s", text)

    def report_unread(self) -> None:
        if unread := {*self._to_subscribe, *self._due}.difference(self._digests):
            _log.warning("stopped with %d of the resources not yet read", len(unread))

    async def _list(self) -> list[str]:
        await self._rate_limit.wait("list")
        uris = self._named or [resource["uri"] for resource in await self._client.list_resources()]
        return list(dict.fromkeys(uris))

    async def _list_again(self, subscriber: _Subscriber) -> None:
        uris = await self._list()
        self._to_subscribe = [uri for uri in uris if uri not in self._uris]
        removed, self._uris = self._uris.difference(uris), set(uris)
        for uri in removed:
            self._digests.pop(uri, None)
        await subscriber.remove(removed)

    async def _subscribe_batch(self, subscriber: _Subscriber) -> None:
        batch = self._to_subscribe[: subscriber.BATCH_SIZE]
        to_read = batch if subscriber.refusal else await subscriber.add(batch)
        del self._to_subscribe[: len(batch)]
        if not self._uris and self._client.capabilities.get("resources", {}).get("listChanged"):
            _log.warning("the server lists no resources yet")
        elif not self._uris:
            subscriber.refusal = NotSupportedError("the server lists no resources")
        if subscriber.refusal:
            # Report the refusal first, since reading every resource may take long.
            loss = self._loss_from(subscriber.refusal)
            if not self._poll:
                raise loss
            self.report(loss)
        self._make_due(uri for uri in to_read if self._poll or uri not in self._digests)

    def _loss_from(self, refusal: ClientError) -> SubscriptionLost:
        may_pass = not self._poll and _may_pass(refusal)
        loss = (SubscriptionLost if may_pass else CannotNotify)(f"no updates can come: {refusal}")
        loss.retry_after = refusal.retry_after
        return loss

    async def _next_change(self, subscriber: _Subscriber) -> Change | None:
        """The next change, or None when it is time to try the failed reads again."""
        if subscriber.refusal:
            raise self._loss_from(subscriber.refusal)  # `follow` polls by starting again
        waiting_since = time.monotonic()
        if not self._failed:
            self._failed_backoff.reset()
        elif self._retry_at is None:
            self._retry_at = asyncio.get_running_loop().time() + self._failed_backoff.next_pause()
        try:
            async with asyncio.timeout_at(self._retry_at):
                return await anext(subscriber.changes)
        except TimeoutError:
            self._retry_at = None
            return None
        except StopAsyncIteration:
            raise SubscriptionLost("the client was closed") from None
        finally:
            if time.monotonic() - waiting_since >= STEADY_SECONDS:
                self.progress_at, self._last_report = time.monotonic(), ""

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
                raise  # the error is not explained by a removal from the list
            if uri not in self._failed:
                _log.warning("cannot read %s: %s", quote(uri), error)
            self._failed.discard(uri)
            if _may_pass(error) and len(self._failed) < _MAX_REMEMBERED:
                self._failed.add(uri)
            del self._due[uri]
            self._digests.pop(uri, None)
            return []
        self._failed.discard(uri)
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
