"""Staying subscribed to a set of resources that grows and shrinks. Each era has its own way."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from mcp_sub_server.client.client import Client
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    NotSupportedError,
    RequestTimeout,
    ServerError,
    SignInError,
    SubscriptionLost,
    quote,
)
from mcp_sub_server.client.subscriptions.subscription import Backlog, Subscription
from mcp_sub_server.protocol.changes import Change

_log = logging.getLogger("mcp_sub_server.client")
_MAX_CHANGES = 2**16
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
