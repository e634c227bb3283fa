"""HTTP+SSE (2024-11-05): one GET stream carries everything, and names the URL to POST to."""

import asyncio
from collections.abc import Mapping

import orjson
from yarl import URL

from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    InvalidMessage,
    SessionExpired,
    quote,
)
from mcp_sub_server.client.transports.base import MAX_MESSAGE_BYTES, Receiver, Transport
from mcp_sub_server.client.transports.http import HttpEndpoint, refuses_session, resolve
from mcp_sub_server.protocol import headers as names
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json


class HttpSse(Transport):
    name = "http+sse"

    def __init__(self, endpoint: HttpEndpoint) -> None:
        self._endpoint = endpoint
        self._post_url: asyncio.Future[URL] = asyncio.get_running_loop().create_future()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._reader = asyncio.create_task(self._read())
        await self._post_url

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        headers = {"Content-Type": names.JSON_MEDIA_TYPE}
        revision = self._receiver.revision
        if revision.version_header and message.get("method") != "initialize":
            headers[names.PROTOCOL_VERSION] = revision.name
        url = await asyncio.shield(self._post_url)  # a ping may have overtaken it
        async with self._endpoint.request("POST", headers, orjson.dumps(message), url) as response:
            if not response.succeeded:
                failure = await response.failure()
                if response.status == 404 or refuses_session(failure):
                    self._receiver.expire()
                    raise SessionExpired
                raise failure

    async def close(self) -> None:
        self._reader.cancel()
        await asyncio.wait([self._reader])

    async def _read(self) -> None:
        try:
            async with self._endpoint.request("GET", {"Accept": sse.MEDIA_TYPE}) as response:
                await response.expect_stream()
                self._stream_url = response.url
                await response.read_events(sse.Parser(MAX_MESSAGE_BYTES), self._take)
            # The stream is the session, so there is nothing to resume.
            raise ConnectionLost("the server closed the event stream")
        except ClientError as error:
            if not self._post_url.done():
                self._post_url.set_exception(error)
            self._receiver.lose(error)

    def _take(self, event: sse.Event) -> None:
        if event.type == "message":
            self._receiver.receive(event.data)
        elif event.type == "endpoint" and not self._post_url.done():
            reference = event.data.decode(errors="replace").strip()
            url = resolve(reference, self._stream_url)
            if url is None:
                raise InvalidMessage(f"the endpoint is no URL of this origin: {quote(reference)}")
            self._post_url.set_result(url)
