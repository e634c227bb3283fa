"""What the two HTTP transports share: requests, redirects, bodies and event streams."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from mcp_sub_server import __version__
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    HttpError,
    InvalidMessage,
    ServerError,
    quote,
)
from mcp_sub_server.client.transport import MAX_MESSAGE_BYTES
from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.headers import media_type
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.protocol.schema import BUILT_IN

# What aiohttp raises for a dropped socket, and for bytes that are not HTTP.
BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)
MAX_REDIRECTS = 5
_MAX_HEADER_BYTES = 2**16
# 303 is left out: it asks for a GET, which would lose the message.
_REDIRECTS = (301, 302, 307, 308)


class Endpoint:
    """One server's URL and the way to it. It outlasts sessions."""

    def __init__(self, url: URL, headers: Mapping[str, str]) -> None:
        self.url = url
        # Some servers answer each GET with 404, where they mean 405.
        self.first_get_was_404 = False
        self._http = aiohttp.ClientSession(
            headers={"User-Agent": f"mcp-sub-server/{__version__}", **headers},
            # No pool: open streams would use it up, and a server may close an idle socket just
            # as we write to it, which leaves a POST that is neither answered nor safe to repeat.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            # A stream may be silent for ever. Requests are timed by the connection.
            timeout=aiohttp.ClientTimeout(),
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=1024,
        )

    async def close(self) -> None:
        await self._http.close()

    def resolve(self, reference: str, base: URL) -> URL | None:
        """Where the server points us, or None if that would take our headers to a stranger."""
        with suppress(ValueError):
            url = base.join(URL(reference, encoded=reference.isascii() and " " not in reference))
            ours = self.url
            if (url.scheme, url.host, url.port) == (ours.scheme, ours.host, ours.port):
                return url
        return None

    @asynccontextmanager
    async def request(
        self,
        verb: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        url: URL | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._follow(verb, url or self.url, headers, body) as response:
                _end_body_with_socket(response)
                yield response
        except ClientError:
            raise
        except sse.EventTooLarge as error:
            raise InvalidMessage(str(error)) from None
        except aiohttp.ClientConnectorError as error:
            place = f"{error.host}:{error.port}"
            raise ConnectionLost(f"cannot connect to {place}: {error.os_error}") from error
        except (*BROKEN, ValueError) as error:
            # The text of a ClientResponseError holds the URL, which may hold a token.
            reason = str(getattr(error, "message", error))
            raise ConnectionLost(f"the HTTP exchange broke: {quote(reason)}") from error

    async def _follow(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        visited = [url]
        while True:
            response = await self._http.request(
                verb, url, headers=headers, data=body, allow_redirects=False
            )
            location = response.headers.get("Location")
            if response.status not in _REDIRECTS or location is None:
                return response
            response.release()
            target = self.resolve(location, url)
            if target is None:
                raise HttpError(f"redirected to another origin: {quote(location)}")
            if target in visited or len(visited) > MAX_REDIRECTS:
                raise HttpError(f"redirected in a loop, or more than {MAX_REDIRECTS} times")
            await asyncio.sleep(0.05 * (len(visited) - 1))
            visited.append(url := target)


def _end_body_with_socket(response: aiohttp.ClientResponse) -> None:
    """On a malformed chunk aiohttp closes the socket, but leaves the body's reader waiting."""

    def end_body(closed: asyncio.Future[None] | None) -> None:
        if closed and not closed.cancelled():
            closed.exception()  # collected, or asyncio would log it
        if not response.content.is_eof() and response.content.exception() is None:
            response.content.set_exception(aiohttp.ClientPayloadError("the body is malformed"))

    if response.connection and response.connection.protocol is not None:
        if closed := response.connection.protocol.closed:
            closed.add_done_callback(end_body)
        else:
            end_body(None)


def type_of(response: aiohttp.ClientResponse) -> str:
    return media_type(response.headers.get("Content-Type", ""))


def succeeded(response: aiohttp.ClientResponse) -> bool:
    return 200 <= response.status < 300


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise InvalidMessage(f"a body is larger than the limit of {MAX_MESSAGE_BYTES} bytes")
    return bytes(body)


async def read_events(
    response: aiohttp.ClientResponse, parser: sse.Parser, take: Callable[[sse.Event], None]
) -> None:
    async for chunk in response.content.iter_any():
        for event in parser.feed(chunk):
            # An event with no data only carries an id (http.prime).
            if event.data.strip():
                take(event)


async def expect_stream(response: aiohttp.ClientResponse) -> None:
    """Raise unless the answer to a GET is an event stream."""
    if response.status != 200:
        raise await failure_of(response)
    if type_of(response) != sse.MEDIA_TYPE:
        raise InvalidMessage(f"expected an event stream, got {quote(type_of(response))}")


def error_in(body: bytes) -> ServerError | None:
    """The JSON-RPC error in a body, whatever its id: a refusal may come before the id is read."""
    with suppress(ProtocolError):
        message = jsonrpc.parse(body)
        if jsonrpc.classify(message) is jsonrpc.Kind.ERROR:
            message.pop("id", None)
            if BUILT_IN[NEWEST].check_envelope(message) is None:
                return ServerError(message["error"])
    return None


async def failure_of(response: aiohttp.ClientResponse) -> ClientError:
    """The error that an unwelcome status stands for. A broken body does not hide the status."""
    body = b""
    with suppress(TimeoutError, InvalidMessage, *BROKEN):
        async with asyncio.timeout(1):
            body = await read_body(response)
    detail = f": {quote(body[:400].decode(errors='replace'))}" if body else ""
    failure = error_in(body) or HttpError(f"HTTP status {response.status}{detail}")
    failure.status = response.status
    failure.retry_after = _seconds_to_wait(response.headers.get("Retry-After", ""))
    return failure


def _seconds_to_wait(retry_after: str) -> float:
    with suppress(ValueError, OverflowError):
        if retry_after.isdigit():
            return float(int(retry_after))
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
