"""Streamable HTTP: a POST for each message and, in the legacy era, a session and a GET stream."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import orjson

from mcp_sub_server.client import http
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    InvalidMessage,
    SessionExpired,
    quote,
)
from mcp_sub_server.client.pacing import STEADY_SECONDS, Backoff
from mcp_sub_server.client.transport import MAX_MESSAGE_BYTES, Receiver, Transport
from mcp_sub_server.protocol import headers as names
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json, Kind, RequestId, classify

_SESSION_ID = re.compile(r"[\x21-\x7e]+")
_FIT_FOR_A_HEADER = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f]+")
# A server may hold back the head of the GET stream until it has something to say.
_GET_WAIT_SECONDS = 0.5


@dataclass(slots=True)
class _Place:
    """What outlasts one connection of an event stream."""

    last_event_id: str | None = None
    retry_seconds: float = 0


class StreamableHttp(Transport):
    name = "streamable-http"
    stream_per_request = True

    def __init__(self, endpoint: http.Endpoint) -> None:
        self._endpoint = endpoint
        self._session_id: str | None = None
        self._expired = False
        self._standalone: asyncio.Task[None] | None = None
        # Set once the handshake has stopped waiting for the GET stream.
        self._underway = asyncio.Event()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        place = _Place()
        headers = {**self._post_headers(message), **headers}
        async with self._endpoint.request("POST", headers, orjson.dumps(message)) as response:
            if response.status == 404 and self._session_id:
                self._expire()
                raise SessionExpired
            if not http.succeeded(response):
                raise await http.failure_of(response)
            if classify(message) is not Kind.REQUEST:
                return  # it should be an empty 202, but any success will do
            if message["method"] == "initialize":
                self._adopt_session(response)
            if http.type_of(response) != sse.MEDIA_TYPE:
                await self._read_json(response, message["id"])
                return
            await self._read_stream(response, place)
        await self._resume(message["id"], place)

    async def initialized(self) -> None:
        self._standalone = asyncio.create_task(self._keep_standalone_stream())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._underway.wait(), _GET_WAIT_SECONDS)
        self._underway.set()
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

    def _get_headers(self, place: _Place) -> dict[str, str]:
        headers = {**self._headers(), "Accept": sse.MEDIA_TYPE}
        if place.last_event_id:
            headers[names.LAST_EVENT_ID] = place.last_event_id
        return headers

    def _adopt_session(self, response: aiohttp.ClientResponse) -> None:
        session_id = response.headers.get(names.SESSION_ID, "").strip(" \t")
        if session_id and not _SESSION_ID.fullmatch(session_id):
            raise InvalidMessage(f"the session id is not visible ASCII: {quote(session_id)}")
        self._session_id = session_id or None

    def _expire(self) -> None:
        self._expired = True
        self._underway.set()
        self._receiver.expire()

    async def _read_json(self, response: aiohttp.ClientResponse, request_id: RequestId) -> None:
        if http.type_of(response) != names.JSON_MEDIA_TYPE:
            got = f"status {response.status} and type {quote(http.type_of(response))}"
            raise InvalidMessage(f"expected JSON or an event stream, got {got}")
        body = await http.read_body(response)
        self._receiver.receive(body)
        if self._receiver.awaits(request_id):
            raise http.error_in(body) or InvalidMessage("the body does not answer the request")

    async def _read_stream(self, response: aiohttp.ClientResponse, place: _Place) -> None:
        parser = sse.Parser(MAX_MESSAGE_BYTES)
        parser.last_event_id = place.last_event_id
        try:
            # A stream that is cut has ended, like one that is closed: both may be resumed.
            with suppress(*http.BROKEN):
                await http.read_events(response, parser, self._take)
        finally:
            event_id = parser.last_event_id
            place.last_event_id = event_id if _FIT_FOR_A_HEADER.fullmatch(event_id or "") else None
            if parser.retry_ms is not None:
                place.retry_seconds = parser.retry_ms / 1000

    def _take(self, event: sse.Event) -> None:
        if event.type == "message":
            self._receiver.receive(event.data)

    async def _resume(self, request_id: RequestId, place: _Place) -> None:
        """Pick a request's stream up again until it is answered, or its timeout cancels us."""
        backoff = Backoff()
        while self._receiver.awaits(request_id):
            resumed_from = place.last_event_id
            if resumed_from is None or self._receiver.revision.modern:
                raise ConnectionLost("the stream ended with no response")
            await backoff.wait(place.retry_seconds)  # c.retry
            async with self._endpoint.request("GET", self._get_headers(place)) as response:
                if response.status == 404 and self._session_id:
                    self._expire()
                    raise ConnectionLost("the session expired before the response")
                await http.expect_stream(response)
                await self._read_stream(response, place)
            if place.last_event_id != resumed_from:
                backoff.reset()

    async def _keep_standalone_stream(self) -> None:
        """Hold the GET stream open. It is optional, so its troubles do not end the session."""
        place, backoff, is_first = _Place(), Backoff(), True
        while not self._expired:
            opened_at, retry_after = None, 0.0
            try:
                async with self._endpoint.request("GET", self._get_headers(place)) as response:
                    if response.status in (204, 404, 405):
                        self._do_without_stream(response.status, is_first)
                        return
                    await http.expect_stream(response)
                    opened_at = time.monotonic()
                    if self._underway.is_set():
                        # Said only now, so that no change can follow the caller's new reads unseen.
                        self._receiver.interrupt("the notification stream was down for a while")
                    self._underway.set()
                    await self._read_stream(response, place)
            except ClientError as error:
                self._underway.set()
                self._receiver.interrupt(f"the notification stream failed: {error}")
                retry_after = error.retry_after
                if isinstance(error, InvalidMessage) or error.status in (400, 410):
                    place.last_event_id = None  # resuming there would fail in the same way
            is_first = False
            if opened_at and time.monotonic() - opened_at >= STEADY_SECONDS:
                backoff.reset()
            await backoff.wait(max(place.retry_seconds, retry_after))  # c.retry

    def _do_without_stream(self, status: int, is_first: bool) -> None:
        # A 404 ends the session (c.reinit-404), unless each new session has been greeted with one.
        is_habit = is_first and self._endpoint.first_get_was_404
        self._endpoint.first_get_was_404 = is_first and status == 404
        if status == 404 and self._session_id and not is_habit:
            self._expire()
        else:
            self._receiver.interrupt("the server offers no notification stream", lasting=True)
            self._underway.set()
