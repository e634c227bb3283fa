"""Reading an HTTP response: its body, its events, or the error that it stands for."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

import aiohttp
from aiohttp.http import HttpProcessingError

from mcp_sub_server.client.errors import ClientError, HttpError, InvalidMessage, ServerError, quote
from mcp_sub_server.client.transports.base import MAX_MESSAGE_BYTES
from mcp_sub_server.client.transports.recording import WireRecording
from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.headers import media_type
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.wire.connection import end_body_with_socket

# What aiohttp raises for a dropped socket, and for bytes that are not HTTP.
BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)


class Response:
    def __init__(self, response: aiohttp.ClientResponse, recording: WireRecording) -> None:
        self.status = response.status
        self.succeeded = 200 <= response.status < 300
        self.headers = response.headers
        self.media_type = media_type(response.headers.get("Content-Type", ""))
        self.url = response.url
        self._response = response
        self._recording = recording
        recording.response_head(response)
        end_body_with_socket(response)

    @property
    def retry_after(self) -> float:
        return _seconds_to_wait(self.headers.get("Retry-After", ""))

    def close(self) -> None:
        content = self._response.content
        if content.exception():
            self._recording.close("drop", "server")
        elif unread := content.read_nowait():
            self._recording.output(unread)
        if content.at_eof():
            self._recording.close("end", "server")
        else:
            self._recording.close("disconnect", "client")
        self._response.release()

    async def read_body(self) -> bytes:
        body = bytearray()
        async for chunk in self._chunks():
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                limit = f"the limit of {MAX_MESSAGE_BYTES} bytes"
                raise InvalidMessage(f"a body is larger than {limit}")
        return bytes(body)

    async def read_events(self, parser: sse.Parser, take: Callable[[sse.Event], None]) -> None:
        async for chunk in self._chunks():
            for event in parser.feed(chunk):
                # An event with no data only carries an id (http.prime).
                if event.data.strip():
                    take(event)

    async def expect_stream(self) -> None:
        """Raise unless the answer to a GET is an event stream."""
        if self.status != 200:
            raise await self.failure()
        if self.media_type != sse.MEDIA_TYPE:
            raise InvalidMessage(f"expected an event stream, got {quote(self.media_type)}")

    async def failure(self) -> ClientError:
        """The error that an unexpected status stands for. A broken body does not hide it."""
        body = b""
        with suppress(TimeoutError, InvalidMessage, *BROKEN):
            async with asyncio.timeout(1):
                body = await self.read_body()
        detail = f": {quote(body[:400].decode(errors='replace'))}" if body else ""
        failure = error_in(body) or HttpError(f"HTTP status {self.status}{detail}")
        failure.status = self.status
        failure.retry_after = self.retry_after
        return failure

    async def _chunks(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.content.iter_any():
            self._recording.output(chunk)
            yield chunk


def refuses_session(failure: ClientError) -> bool:
    """A forgotten session should get 404, but older servers on several SDKs send 400 or 401."""
    return failure.status in (400, 401) and "session" in str(failure).lower()


def error_in(body: bytes) -> ServerError | None:
    """The JSON-RPC error in a body, whatever its id: a refusal may come before the id is read."""
    with suppress(ProtocolError):
        message = jsonrpc.parse(body)
        if jsonrpc.classify(message) is jsonrpc.Kind.ERROR:
            message.pop("id", None)
            if BUILT_IN[NEWEST].check_envelope(message) is None:
                return ServerError(message["error"])
    return None


def _seconds_to_wait(retry_after: str) -> float:
    with suppress(ValueError, OverflowError):
        if retry_after.isdigit():
            return float(int(retry_after))
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
