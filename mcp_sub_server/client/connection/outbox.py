"""Sending the messages that get no response: notifications, and responses to the server."""

import asyncio
import logging

from mcp_sub_server.client.connection import input_requests
from mcp_sub_server.client.errors import ClientError, InvalidMessage, RequestTimeout
from mcp_sub_server.client.options import Options
from mcp_sub_server.client.transports.base import Transport
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show

_log = logging.getLogger("mcp_sub_server.client")
MAX_WAITING = 4096


class Outbox:
    """`put` and `answer` do not wait, and raise InvalidMessage if too much is waiting already."""

    def __init__(self, transport: Transport, options: Options) -> None:
        self._transport = transport
        self._options = options
        self._queue: asyncio.Queue[Json] = asyncio.Queue()
        self._answering: dict[asyncio.Task[None], RequestId] = {}
        self._sending = asyncio.create_task(self._send_queue())

    async def send(self, message: Json) -> None:
        """Send a message now, and wait until the server has accepted it."""
        timeout = self._options.timeout
        try:
            async with self._options.deadline(timeout):
                await self._transport.send(message, {})
        except TimeoutError:
            what = message.get("method", "a response")
            raise RequestTimeout(f"{what} was not accepted within {timeout:g} s") from None

    def put(self, message: Json) -> None:
        self._check_room()
        self._queue.put_nowait(message)

    def answer(self, request: Json, revision: Revision) -> None:
        async def work() -> None:
            response = await input_requests.response_to(request, revision, self._options)
            self._queue.put_nowait(response)

        self._check_room()
        task = asyncio.create_task(work())
        self._answering[task] = request["id"]
        task.add_done_callback(self._answering.pop)

    def cancel_answer(self, request_id: object) -> None:
        for task, answered_id in self._answering.items():
            if answered_id == request_id:
                task.cancel()

    async def drained(self) -> None:
        await self._queue.join()

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        return [self._sending, *self._answering]

    def _check_room(self) -> None:
        if self._queue.qsize() + len(self._answering) >= MAX_WAITING:
            raise InvalidMessage(f"more than {MAX_WAITING} messages wait to be sent")

    async def _send_queue(self) -> None:
        while True:
            message = await self._queue.get()
            try:
                await self.send(message)
            except ClientError as error:
                _log.info("could not send %s: %s", show(message), error)
            self._queue.task_done()
