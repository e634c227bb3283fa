"""HTTP for both HTTP transports.

`HttpEndpoint` sends a request: with a token, signing in if it is refused, and following redirects
within the server's origin. `Response` reads its body, its events, or the error that it stands for.
"""

import asyncio
import time
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from types import SimpleNamespace

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from mcp_sub_server import __version__
from mcp_sub_server.client.errors import (
    ClientError,
    HttpError,
    InvalidMessage,
    NotDelivered,
    ServerError,
    SignInError,
    SignInUnavailable,
    StreamBroken,
    quote,
)
from mcp_sub_server.client.oauth.authorizer import Attempts, Challenge
from mcp_sub_server.client.oauth.discovery import Reply
from mcp_sub_server.client.options import ClientOptions
from mcp_sub_server.client.transports.base import MAX_MESSAGE_BYTES, WireRecording
from mcp_sub_server.protocol import jsonrpc, sse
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
    message = jsonrpc.parse_or_none(body)
    if jsonrpc.classify(message) is not jsonrpc.Kind.ERROR:
        return None
    message.pop("id", None)
    return None if BUILT_IN[NEWEST].check_envelope(message) else ServerError(message["error"])


def _seconds_to_wait(retry_after: str) -> float:
    with suppress(ValueError, OverflowError):
        if retry_after.isdigit():
            return float(int(retry_after))
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0


# Sending

MAX_REDIRECTS = 5
# The bound on sending one request again with a token that another request has renewed.
_MAX_SENDS = 10
_MAX_HEADER_BYTES = 2**16
# 303 is left out: it asks for a GET, which would lose the message.
_REDIRECTS = (301, 302, 307, 308)


class HttpEndpoint:
    """One server's URL, and the HTTP client for it. It outlasts MCP sessions."""

    def __init__(self, url: URL, options: ClientOptions) -> None:
        self.url = url
        self._options = options
        tracing = aiohttp.TraceConfig()
        tracing.on_request_headers_sent.append(_record_request)
        # Some servers answer each GET with 404, where they mean 405.
        self.first_get_was_404 = False
        self._http = aiohttp.ClientSession(
            headers={"User-Agent": f"mcp-sub-server/{__version__}", **options.headers},
            # No pool: open streams would use it up, and a server may close an idle socket just
            # as we write to it, which leaves a POST that is neither answered nor safe to repeat.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            # A stream may be silent for ever. Requests are timed by the connection.
            timeout=aiohttp.ClientTimeout(),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=1024,
            trace_configs=[tracing] if options.recorder else [],
        )

    async def close(self) -> None:
        try:
            if self._options.authorizer:
                await self._options.authorizer.stop()
        finally:
            await self._http.close()

    @asynccontextmanager
    async def request(
        self,
        verb: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        url: URL | None = None,
    ) -> AsyncIterator[Response]:
        try:
            with closing(await self._authorized(verb, url or self.url, headers, body)) as response:
                yield response
        except ClientError:
            raise
        except sse.EventTooLarge as error:
            raise InvalidMessage(str(error)) from None
        except aiohttp.ClientConnectorError as error:
            place = f"{error.host}:{error.port}"
            raise NotDelivered(f"cannot connect to {place}: {error.os_error}") from error
        except (*BROKEN, ValueError) as error:
            # The text of a ClientResponseError holds the URL, which may hold a token.
            reason = str(getattr(error, "message", error))
            raise StreamBroken(f"the HTTP exchange broke: {quote(reason)}") from error

    async def _authorized(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """A request that was refused for its token has not run, so it is safe to send again."""
        if (authorizer := self._options.authorizer) is None:
            return await self._follow(verb, url, headers, body)
        attempts = Attempts(verb, self.fetch)
        for sends_left in reversed(range(_MAX_SENDS)):
            token = await authorizer.headers(attempts)
            response = await self._follow(verb, url, {**headers, **token}, body)
            challenges = ", ".join(response.headers.getall("WWW-Authenticate", ()))
            if (challenge := Challenge.of(response.status, challenges)) is None:
                authorizer.accepted(attempts)
            if challenge is None or not sends_left:
                break
            with closing(response):
                refusal = await response.failure()
            try:
                await authorizer.renew(attempts, challenge)
            except SignInError as error:
                failure = SignInError(f"cannot sign in: {error} (after {refusal})")
                failure.status = refusal.status
                raise failure from None
        return response

    async def fetch(
        self, verb: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Reply:
        """A request of the sign-in. It has no token, and the user's headers stay in this origin."""
        target, timeout = URL(url, encoded=True), self._options.timeout
        own_headers = self._options.headers if resolve(url, self.url) else {}
        options = replace(self._options, headers=own_headers, authorizer=None)
        endpoint = HttpEndpoint(target, options)
        try:
            async with asyncio.timeout(timeout), endpoint.request(verb, headers, body) as response:
                value = jsonrpc.parse_or_none((await response.read_body()).removeprefix(BOM_UTF8))
                document = value if isinstance(value, dict) else None
                return Reply(response.status, document, response.retry_after)
        except HttpError:  # a redirect that would take a code or a secret to another origin
            return Reply(HTTPStatus.TEMPORARY_REDIRECT, None, 0)
        except (ClientError, TimeoutError) as error:
            reason = str(error) or f"{target.host} did not answer within {timeout:g} s"
            raise SignInUnavailable(f"cannot sign in for now: {reason}") from None
        finally:
            await endpoint.close()

    async def _follow(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        visited = [url]
        while True:
            response = await self._send(verb, url, headers, body)
            location = response.headers.get("Location")
            if response.status not in _REDIRECTS or location is None:
                return response
            response.close()
            target = resolve(location, url)
            if target is None:
                raise HttpError(f"redirected to another origin: {quote(location)}")
            if target in visited or len(visited) > MAX_REDIRECTS:
                raise HttpError(f"redirected in a loop, or more than {MAX_REDIRECTS} times")
            await asyncio.sleep(0.05 * (len(visited) - 1))
            visited.append(url := target)

    async def _send(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        recording = WireRecording(self._options.recorder)
        try:
            response = await self._http.request(
                verb,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                trace_request_ctx={"recording": recording, "body": body or b""},
            )
        except asyncio.CancelledError:
            recording.close("disconnect", "client")
            raise
        except BROKEN:
            recording.close("drop", "server")
            raise
        return Response(response, recording)


def resolve(reference: str, base: URL) -> URL | None:
    """The URL that a server names, or None if it would send our headers to another origin."""
    with suppress(ValueError):
        url = base.join(URL(reference, encoded=reference.isascii() and " " not in reference))
        if (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port):
            return url
    return None


async def _record_request(
    _: aiohttp.ClientSession, context: SimpleNamespace, sent: aiohttp.TraceRequestHeadersSentParams
) -> None:
    """Only aiohttp knows all the headers, and whether the request was sent at all."""
    context.trace_request_ctx["recording"].request(sent, context.trace_request_ctx["body"])
