"""The life of one `subscriptions/listen` request."""

import asyncio

from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.errors import ClientError, RequestTimeout, SubscriptionLost
from mcp_sub_server.client.subscription import Backlog, Filter, Interests, Subscription
from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN


class Listen:
    def __init__(self, connection: Connection, wanted: Filter) -> None:
        self._connection = connection
        self._interests = Interests(wanted.to_json())
        self._backlog = Backlog()
        self._honored: asyncio.Future[Filter] = asyncio.get_running_loop().create_future()
        self._call = connection.start(LISTEN, {"notifications": wanted.to_json()})
        self._call.on_notification = self._take
        self._call.outcome.add_done_callback(self._ended)

    async def acknowledged(self) -> Subscription:
        call, timeout = self._call, self._connection.timeout
        either = (self._honored, call.outcome)
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if self._honored.done():
            return Subscription(call.id, self._honored.result(), self._backlog)
        if not call.outcome.done():
            raise RequestTimeout(f"no acknowledgment within {timeout:g} s{call.hint}")
        if isinstance(outcome := call.outcome.result(), ClientError):
            raise outcome
        raise SubscriptionLost("the server closed the subscription without acknowledging it")

    def close(self) -> None:
        self._connection.abandon(self._call, {})

    def _take(self, message: Json) -> None:
        method, params = message["method"], message.get("params", {})
        if method == CANCELLED:
            # Only a result says that the end is graceful.
            cancelled = SubscriptionLost("the server cancelled the subscription")
            self._connection.settle(self._call, cancelled)
        elif not self._honored.done():
            # Whatever comes before the acknowledgment is dropped (listen.ack-first).
            if method == ACKNOWLEDGED:
                self._honored.set_result(Filter.from_json(params["notifications"]))
        elif (change := changes.from_notification(method, params)) and change in self._interests:
            try:
                self._backlog.put(change)
            except SubscriptionLost as overflow:
                self._connection.abandon(self._call, overflow)

    def _ended(self, outcome: asyncio.Future[Json | ClientError]) -> None:
        if isinstance(outcome.result(), ClientError):
            self._backlog.interrupt(str(outcome.result()), lasting=True)
        else:
            self._backlog.close()
