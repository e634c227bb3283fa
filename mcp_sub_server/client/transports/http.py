"""Sending HTTP requests for both HTTP transports: with a token, and following redirects."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from http import HTTPStatus
from types import SimpleNamespace

import aiohttp
from yarl import URL

from mcp_sub_server import __version__
from mcp_sub_server.client.errors import (
    ClientError,
    HttpError,
    InvalidMessage,
    NotDelivered,
    SignInError,
    SignInUnavailable,
    StreamBroken,
    quote,
)
from mcp_sub_server.client.oauth.authorizer import Attempts, Challenge
from mcp_sub_server.client.oauth.discovery import Reply
from mcp_sub_server.client.options import Options
from mcp_sub_server.client.transports.recording import WireRecording
from mcp_sub_server.client.transports.response import BROKEN, Response
from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.errors import ProtocolError

MAX_REDIRECTS = 5
# The bound on sending one request again with a token that another request has renewed.
_MAX_SENDS = 10
_MAX_HEADER_BYTES = 2**16
# 303 is left out: it asks for a GET, which would lose the message.
_REDIRECTS = (301, 302, 307, 308)


class Endpoint:
    """One server's URL, and the HTTP client for it. It outlasts MCP sessions."""

    def __init__(self, url: URL, options: Options) -> None:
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
        own_headers = self._options.headers if self.resolve(url, self.url) else {}
        endpoint = Endpoint(target, replace(self._options, headers=own_headers, authorizer=None))
        try:
            async with asyncio.timeout(timeout), endpoint.request(verb, headers, body) as response:
                document = None
                with suppress(ProtocolError):
                    document = jsonrpc.parse((await response.read_body()).removeprefix(BOM_UTF8))
                document = document if isinstance(document, dict) else None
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


async def _record_request(
    _: aiohttp.ClientSession, context: SimpleNamespace, sent: aiohttp.TraceRequestHeadersSentParams
) -> None:
    """Only aiohttp knows all the headers, and whether the request was sent at all."""
    context.trace_request_ctx["recording"].request(sent, context.trace_request_ctx["body"])
