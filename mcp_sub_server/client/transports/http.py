"""Sending HTTP requests and following redirects, for both HTTP transports."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import aiohttp
from yarl import URL

from mcp_sub_server import __version__
from mcp_sub_server.client.errors import (
    ClientError,
    HttpError,
    InvalidMessage,
    NotDelivered,
    StreamBroken,
    quote,
)
from mcp_sub_server.client.options import Options
from mcp_sub_server.client.transports.recording import WireRecording
from mcp_sub_server.client.transports.response import BROKEN, Response
from mcp_sub_server.protocol import sse

MAX_REDIRECTS = 5
_MAX_HEADER_BYTES = 2**16
# 303 is left out: it asks for a GET, which would lose the message.
_REDIRECTS = (301, 302, 307, 308)


class Endpoint:
    """One server's URL, and the HTTP client for it. It outlasts MCP sessions."""

    def __init__(self, url: URL, options: Options) -> None:
        self.url = url
        self._recorder = options.recorder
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
        await self._http.close()

    def resolve(self, reference: str, base: URL) -> URL | None:
        """The URL that the server names, or None if it would send our headers to another origin."""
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
    ) -> AsyncIterator[Response]:
        try:
            with closing(await self._follow(verb, url or self.url, headers, body)) as response:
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
            target = self.resolve(location, url)
            if target is None:
                raise HttpError(f"redirected to another origin: {quote(location)}")
            if target in visited or len(visited) > MAX_REDIRECTS:
                raise HttpError(f"redirected in a loop, or more than {MAX_REDIRECTS} times")
            await asyncio.sleep(0.05 * (len(visited) - 1))
            visited.append(url := target)

    async def _send(
        self, verb: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        recording = WireRecording(self._recorder)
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


async def _record_request(
    _: aiohttp.ClientSession, context: SimpleNamespace, sent: aiohttp.TraceRequestHeadersSentParams
) -> None:
    """Only aiohttp knows all the headers, and whether the request was sent at all."""
    context.trace_request_ctx["recording"].request(sent, context.trace_request_ctx["body"])
