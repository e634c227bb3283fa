"""Streamable HTTP: a POST for each message and, in the legacy era, a session and a GET stream."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import orjson

from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    InvalidMessage,
    SessionExpired,
    StreamBroken,
    quote,
)
from mcp_sub_server.client.pacing import STEADY_SECONDS, Backoff
from mcp_sub_server.client.transports.base import MAX_MESSAGE_BYTES, Receiver, Transport
from mcp_sub_server.client.transports.http import (
    BROKEN,
    HttpEndpoint,
    Response,
    error_in,
    refuses_session,
)
from mcp_sub_server.protocol import headers as names
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json, Kind, RequestId, classify

_SESSION_ID = re.compile(r"[\x21-\x7e]+")
_HEADER_VALUE = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f]+")
# A server may delay the head of the GET stream until it has an event to send.
_GET_WAIT_SECONDS = 0.5


@dataclass(slots=True)
class _StreamPosition:
    """What the client must remember to resume an event stream."""

    last_event_id: str | None = None
    retry_seconds: float = 0


class StreamableHttp(Transport):
    name = "streamable-http"
    stream_per_request = True

    def __init__(self, endpoint: HttpEndpoint) -> None:
        self._endpoint = endpoint
        self._session_id: str | None = None
        self._expired = False
        self._standalone: asyncio.Task[None] | None = None
        # Set once the handshake has stopped waiting for the GET stream.
        self._handshake_over = asyncio.Event()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        position = _StreamPosition()
        headers = {**self._post_headers(message), **headers}
        async with self._endpoint.request("POST", headers, orjson.dumps(message)) as response:
            if not response.succeeded:
                failure = await response.failure()
                if self._session_id and (response.status == 404 or refuses_session(failure)):
                    self._expire()
                    raise SessionExpired
                raise failure
            if classify(message) is not Kind.REQUEST:
                return  # it should be an empty 202, but any success will do
            if message["method"] == "initialize":
                self._adopt_session(response)
            if response.media_type != sse.MEDIA_TYPE:
                await self._read_json(response, message["id"])
                return
            await self._read_stream(response, position)
        try:
            await self._resume(message["id"], position)
        except ClientError as error:
            error.was_accepted = True  # the POST was, even if the GET is refused
            raise

    async def initialized(self) -> None:
        self._standalone = asyncio.create_task(self._keep_standalone_stream())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._handshake_over.wait(), _GET_WAIT_SECONDS)
        self._handshake_over.set()
        if self._expired:
            raise SessionExpired

    async def close(self) -> None:
        if self._standalone:
            self._standalone.cancel()
            await asyncio.wait([self._standalone])
        if self._session_id and not self._expired:
            with suppress(ClientError, TimeoutError):
                async with asyncio.timeout(1), self._endpoint.request("DELETE", self._headers()):
                    pass

    def _headers(self) -> dict[str, str]:
        headers = {}
        if self._receiver.revision.version_header:
            headers[names.PROTOCOL_VERSION] = self._receiver.revision.name
        if self._session_id:
            headers[names.SESSION_ID] = self._session_id
        return headers

    def _post_headers(self, message: Json) -> dict[str, str]:
        method = message.get("method", "")
        # initialize negotiates in its body, and an older server may refuse a newer header.
        headers = {} if method == "initialize" else self._headers()
        headers["Content-Type"] = names.JSON_MEDIA_TYPE
        headers["Accept"] = f"{names.JSON_MEDIA_TYPE}, {sse.MEDIA_TYPE}"
        if self._receiver.revision.modern:
            headers[names.METHOD] = method
            if member := names.NAMED_BY.get(method):
                headers[names.NAME] = names.encode_value(message["params"][member])
        return headers

    def _get_headers(self, position: _StreamPosition) -> dict[str, str]:
        headers = {**self._headers(), "Accept": sse.MEDIA_TYPE}
        if position.last_event_id:
            headers[names.LAST_EVENT_ID] = position.last_event_id
        return headers

    def _adopt_session(self, response: Response) -> None:
        session_id = response.headers.get(names.SESSION_ID, "").strip(" \t")
        if session_id and not _SESSION_ID.fullmatch(session_id):
            raise InvalidMessage(f"the session id is not visible ASCII: {quote(session_id)}")
        self._session_id = session_id or None

    def _expire(self) -> None:
        self._expired = True
        self._handshake_over.set()
        self._receiver.expire()

    async def _read_json(self, response: Response, request_id: RequestId) -> None:
        if response.media_type != names.JSON_MEDIA_TYPE:
            got = f"status {response.status} and type {quote(response.media_type)}"
            raise InvalidMessage(f"expected JSON or an event stream, got {got}")
        body = await response.read_body()
        self._receiver.receive(body)
        if self._receiver.awaits(request_id):
            raise error_in(body) or InvalidMessage("the body does not answer the request")

    async def _read_stream(self, response: Response, position: _StreamPosition) -> None:
        parser = sse.Parser(MAX_MESSAGE_BYTES)
        parser.last_event_id = position.last_event_id
        try:
            # A stream that is cut has ended, like one that is closed: both may be resumed.
            with suppress(*BROKEN):
                await response.read_events(parser, self._take)
        finally:
            event_id = parser.last_event_id
            position.last_event_id = event_id if _HEADER_VALUE.fullmatch(event_id or "") else None
            if parser.retry_ms is not None:
                position.retry_seconds = parser.retry_ms / 1000

    def _take(self, event: sse.Event) -> None:
        if event.type == "message":
            self._receiver.receive(event.data)

    async def _resume(self, request_id: RequestId, position: _StreamPosition) -> None:
        """Resume a request's stream until it is answered, or its timeout cancels us."""
        backoff = Backoff()
        while self._receiver.awaits(request_id):
            resumed_from = position.last_event_id
            if resumed_from is None or self._receiver.revision.modern:
                raise StreamBroken("the stream ended with no response")
            await backoff.wait(position.retry_seconds)  # c.retry
            async with self._endpoint.request("GET", self._get_headers(position)) as response:
                if response.status == 404 and self._session_id:
                    self._expire()
                    raise ConnectionLost("the session expired before the response")
                await response.expect_stream()
                await self._read_stream(response, position)
            if position.last_event_id != resumed_from:
                backoff.reset()

    async def _keep_standalone_stream(self) -> None:
        """Hold the GET stream open. It is optional, so its failures do not end the session."""
        position, backoff, is_first = _StreamPosition(), Backoff(), True
        while not self._expired:
            opened_at, retry_after = None, 0.0
            try:
                async with self._endpoint.request("GET", self._get_headers(position)) as response:
                    if response.status in (204, 404, 405):
                        self._do_without_stream(response.status, is_first)
                        return
                    await response.expect_stream()
                    opened_at = time.monotonic()
                    if self._handshake_over.is_set():
                        # Report the gap only once the stream is open, since the caller reads next.
                        self._receiver.interrupt("the notification stream was down for a while")
                    self._handshake_over.set()
                    await self._read_stream(response, position)
            except ClientError as error:
                if self._session_id and not is_first and refuses_session(error):
                    self._expire()
                    return
                self._handshake_over.set()
                self._receiver.interrupt(f"the notification stream failed: {error}")
                retry_after = error.retry_after
                if isinstance(error, InvalidMessage) or error.status in (400, 410):
                    position.last_event_id = None  # resuming there would fail in the same way
            is_first = False
            if opened_at and time.monotonic() - opened_at >= STEADY_SECONDS:
                backoff.reset()
            await backoff.wait(max(position.retry_seconds, retry_after))  # c.retry

    def _do_without_stream(self, status: int, is_first: bool) -> None:
        # A 404 ends the session (c.reinit-404), unless the first GET of each session gets one.
        means_405 = is_first and self._endpoint.first_get_was_404
        self._endpoint.first_get_was_404 = is_first and status == 404
        if status == 404 and self._session_id and not means_405:
            self._expire()
        else:
            self._receiver.interrupt("the server offers no notification stream", lasting=True)
            self._handshake_over.set()
