"""One `subscriptions/listen` request, from sending it to its end."""

import asyncio
from contextlib import suppress

from mcp_sub_server.client.connection.connection import Connection
from mcp_sub_server.client.errors import ClientError, RequestTimeout, SubscriptionLost
from mcp_sub_server.client.subscriptions.subscription import (
    Backlog,
    Filter,
    Interests,
    Subscription,
)
from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN


class Listen:
    def __init__(self, connection: Connection, wanted: Filter) -> None:
        self._connection = connection
        self._interests = Interests(wanted.to_json())
        self._backlog = Backlog()
        self._honored: asyncio.Future[Filter] = asyncio.get_running_loop().create_future()
        self._request = connection.start(LISTEN, {"notifications": wanted.to_json()})
        self._request.on_notification = self._take
        self._request.outcome.add_done_callback(self._ended)

    async def acknowledged(self) -> Subscription:
        request, timeout = self._request, self._connection.options.timeout
        either = (self._honored, request.outcome)
        with suppress(TimeoutError):
            async with self._connection.options.deadline(timeout):
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._honored.done():
            return Subscription(request.id, self._honored.result(), self._backlog)
        if not request.outcome.done():
            raise RequestTimeout(f"no acknowledgment within {timeout:g} s{request.hint}")
        if isinstance(outcome := request.outcome.result(), ClientError):
            raise outcome
        raise SubscriptionLost("the server closed the subscription without acknowledging it")

    def close(self) -> None:
        self._connection.abandon(self._request, {})

    def _take(self, message: Json) -> None:
        method, params = message["method"], message.get("params", {})
        if method == CANCELLED:
            # Only a result says that the end is graceful.
            cancelled = SubscriptionLost("the server cancelled the subscription")
            self._connection.settle(self._request, cancelled)
        elif not self._honored.done():
            # Whatever comes before the acknowledgment is dropped (listen.ack-first).
            if method == ACKNOWLEDGED:
                self._honored.set_result(Filter.from_json(params["notifications"]))
        elif (change := changes.from_notification(method, params)) and change in self._interests:
            try:
                self._backlog.put(change)
            except SubscriptionLost as overflow:
                self._connection.abandon(self._request, overflow)

    def _ended(self, outcome: asyncio.Future[Json | ClientError]) -> None:
        if isinstance(outcome.result(), ClientError):
            self._backlog.interrupt(SubscriptionLost(str(outcome.result())), lasting=True)
        else:
            self._backlog.close()
