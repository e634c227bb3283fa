"""The one HTTP server that a tap forwards to.

A client should get the same bytes as without the tap. So nothing is decompressed, redirected or
sent twice, no cookie is kept, and only the headers that describe one connection are dropped.
"""

import asyncio
import base64
import errno
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager

import aiohttp
from yarl import URL

from mcp_sub_server.client.transports.http import BROKEN, resolve
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.trace.log import os_cause
from mcp_sub_server.trace.redaction import redact_url
from mcp_sub_server.wire.connection import (
    end_body_with_socket,
    exact_session,
    read_before_break,
    send_exactly,
)
from mcp_sub_server.wire.steps import Head, Headers

CONNECT_SECONDS = 30.0
# Servers close idle connections after as little as 2 s, and a POST that meets the close is lost.
_IDLE_SECONDS = 1.0
_MAX_HEADER_BYTES = 2**16
# These describe one connection, or how a body is framed on it (RFC 9110, section 7.6.1).
_PER_CONNECTION = frozenset(
    (
        *("connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer"),
        *("upgrade", "host", "expect", "transfer-encoding", "content-length"),
    )
)


class UpstreamError(Exception):
    """The upstream gave no answer, or broke one off. The message names the cause."""


class UpstreamClosed(UpstreamError):
    """The upstream accepted the connection, and closed it with no answer."""


class Upstream:
    def __init__(self, url: URL) -> None:
        self.url = url.with_user(None).with_fragment(None)
        self.shown = redact_url(str(url))
        self._login = f"{url.user or ''}:{url.password or ''}" if url.user or url.password else None
        self._http = exact_session(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            # How long to wait for an answer is the client's decision.
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            max_headers=1024,
        )

    async def close(self) -> None:
        await self._http.close()

    def with_query(self, query: str) -> URL:
        """The upstream's URL, with a client's query after its own."""
        if not query:
            return self.url
        return URL(f"{self.url}{'&' if self.url.raw_query_string else '?'}{query}", encoded=True)

    def resolve(self, reference: str) -> URL | None:
        """The URL that the upstream points to, or None if that is on another origin."""
        url = resolve(reference, self.url)
        return None if url is None else url.with_user(None)

    @asynccontextmanager
    async def request(
        self,
        verb: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes,
        half_closed: asyncio.Future[None],
    ) -> AsyncIterator["UpstreamResponse"]:
        """Leaving before the body's end closes the connection, which cancels the request."""
        sent = list(_end_to_end(headers.items()))
        if self._login and "Authorization" not in headers:
            credentials = base64.b64encode(self._login.encode()).decode()
            sent.append(("Authorization", f"Basic {credentials}"))

        try:
            response = await send_exactly(self._http, verb, url, sent, body, half_closed)
        except (*BROKEN, ValueError) as error:
            was_reset = isinstance(error, OSError) and error.errno == errno.ECONNRESET
            was_closed = was_reset or isinstance(error, aiohttp.ServerDisconnectedError)
            failure = UpstreamClosed if was_closed else UpstreamError
            raise failure(f"no answer from {self.shown}: {_cause(error)}") from None
        async with response:
            end_body_with_socket(response)
            yield UpstreamResponse(response)


class UpstreamResponse:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.headers = response.headers
        self._content = response.content
        raw = (
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in response.raw_headers
        )
        length = 0 if response.status in (204, 304) else response.content_length
        self.head = Head(response.status, _end_to_end(raw), "chunked" if length is None else length)

    @property
    def is_whole(self) -> bool:
        """All of the body has arrived, so `read` will not wait."""
        return self._content.is_eof()

    @property
    def ended(self) -> bool:
        return self._content.at_eof()

    async def read(self) -> bytes:
        """The next bytes of the body. aiohttp stops reading the socket while they are not taken."""
        try:
            return await self._content.readany()
        except BROKEN:
            if data := read_before_break(self._content):
                return data
            raise UpstreamError("the upstream broke off an answer before its end") from None


def _end_to_end(headers: Iterable[tuple[str, str]]) -> Headers:
    pairs = list(headers)
    named = ",".join(value for name, value in pairs if name.lower() == "connection")
    dropped = _PER_CONNECTION.union(named.lower().replace(" ", "").split(","))
    return tuple(pair for pair in pairs if pair[0].lower() not in dropped)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted: {error.certificate_error}"
    if isinstance(error, TimeoutError):
        return f"no connection within {CONNECT_SECONDS:g} s"
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
        return str(error.strerror)
    if isinstance(error, OSError) and error.errno:
        return os_cause(error)
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it closed the connection"
    # The full text of a ClientResponseError holds the URL, which may hold a token.
    return shorten(redact_url(" ".join(str(getattr(error, "message", error)).split())), 300)
