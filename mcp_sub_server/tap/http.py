"""The tap over HTTP: each request goes to the upstream, and its answer comes back as it arrives.

Bodies pass unchanged, with one exception besides an injected fault. HTTP+SSE names the URL to POST
to in its `endpoint` event, and a client that used that URL would bypass the tap. So
`EndpointRewriter` puts one of our own in its place.
"""

import asyncio
import re
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.protocol.errors import ProtocolError, refusal, shorten
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE
from mcp_sub_server.tap.injection import AnswerFinder, TapInjector, TappedRequest
from mcp_sub_server.tap.sign_in import SignInRelay
from mcp_sub_server.tap.upstream import Upstream, UpstreamClosed, UpstreamError, UpstreamResponse
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.redaction import redact_url
from mcp_sub_server.web.site import Site
from mcp_sub_server.wire.connection import HalfClosingConnection, Written
from mcp_sub_server.wire.http_wire import HttpWire
from mcp_sub_server.wire.listener import Guards, head_of, read_body, recorded_fields
from mcp_sub_server.wire.steps import END, Drop, Head, Raw, Step, Wire

MAX_REQUEST_BYTES = 64 * 2**20
# Both lead to the upstream's URL, since some clients choose their transport by the path.
_UPSTREAM_PATHS = ("/mcp", "/sse")
_MESSAGES_PATH = "/messages"
_TEXT = (("Content-Type", "text/plain; charset=utf-8"), ("X-Content-Type-Options", "nosniff"))
# The endpoint event comes first. A stream without one in this many bytes is not HTTP+SSE.
_SEARCH_BYTES = 2**16


class EndpointRewriter:
    """Until the `endpoint` event has passed, this holds each event back until it is complete."""

    def __init__(self, rewrite: Callable[[str], str]) -> None:
        self._rewrite = rewrite
        self._held = b""
        self._bytes_left = _SEARCH_BYTES

    def feed(self, chunk: bytes) -> bytes:
        """The bytes that can be passed on now."""
        ready, self._held = b"", self._held + chunk
        while self._bytes_left > 0 and (end := sse.BLANK_LINE.search(self._held)):
            ready += self._rewritten(self._held[: end.end()])
            self._held = self._held[end.end() :]
        self._bytes_left -= len(chunk)
        return ready if self._bytes_left > 0 else ready + self.flush()

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held

    def _rewritten(self, block: bytes) -> bytes:
        events = sse.Parser().feed(block)
        if not events or events[0].type != "endpoint":
            return block
        self._bytes_left = 0
        theirs = events[0].data.strip()
        url = self._rewrite(theirs.decode(errors="surrogateescape"))
        ours = url.encode(errors="surrogateescape")
        data_line = rb"(data: *)" + re.escape(theirs)
        return re.sub(data_line, lambda match: match[1] + ours, block, count=1)


class _SseSession(NamedTuple):
    # The URL that the stream announced for POSTs.
    endpoint: URL
    wire: Wire


class HttpTap:
    def __init__(
        self,
        upstream: Upstream,
        recorder: Recorder,
        guards: Guards,
        injection: TapInjector | None,
        sign_in: SignInRelay,
    ) -> None:
        self.viewer: Site | None = None
        self.upstream = upstream
        self._recorder = recorder
        self._guards = guards
        self._injection = injection
        self._sign_in = sign_in
        # The open HTTP+SSE streams, by our name for the session.
        self._streams: dict[str, _SseSession] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.removesuffix("/")
        is_mcp = path in _UPSTREAM_PATHS or path == _MESSAGES_PATH
        is_sign_in = not is_mcp and self._sign_in.wants(request)
        may_be_a_page = not (is_mcp or is_sign_in)
        if may_be_a_page and self.viewer and (page := await self.viewer(request)) is not None:
            return page
        wire = HttpWire(self._recorder, self._recorder.next_wire(), request, ())
        try:
            try:
                body = await self._admit(request, wire)
                if is_sign_in:
                    wire.send(*await self._sign_in.answer(request, body))
                else:
                    await self._forward(request, self._stream_of(request, path), body, wire)
            except ProtocolError as error:
                self._refuse(wire, error.status, error.message)
            except UpstreamError as error:
                if isinstance(error, UpstreamClosed) and _half_closed(request).done():
                    wire.closed("disconnect", "client")  # the upstream took the FIN for one
                else:
                    self._refuse(wire, 502, str(error))
            await wire.drained()
        finally:
            wire.closed("disconnect", "client")
        return Written(wire.keep_alive)

    async def _admit(self, request: web.BaseRequest, wire: Wire) -> bytes:
        """Check who is asking, and only then read the body. The request is recorded either way."""
        head, body = head_of(request), b""
        try:
            self._guards.check(head)
            body = await read_body(request, MAX_REQUEST_BYTES)
        finally:
            self._recorder.record("request", wire.id, recorded_fields(request, head), body)
        return body

    def _stream_of(self, request: web.BaseRequest, path: str) -> _SseSession | None:
        """The HTTP+SSE stream that a request belongs to, or None for one to the upstream's URL."""
        if path in _UPSTREAM_PATHS:
            return None
        if path != _MESSAGES_PATH:
            shown = show(path.encode(errors="replace").decode() or "/")
            raise refusal(f"nothing is served at {shown}: the upstream is at /mcp", 404)
        if stream := self._streams.get(request.query.get("session", "")):
            return stream
        raise refusal("there is no such session: open the event stream again", 404)

    def _refuse(self, wire: Wire, status: int, reason: str) -> None:
        """Answer in plain text, so that no client or rule takes the refusal for the server's."""
        self._recorder.event("error", wire.id, message=f"{status}: {reason}")
        text = f"mcp-sub-server tap: {reason}\n".encode()
        wire.send(Head(status, _TEXT, len(text)), Raw(text, "tap"), END)

    async def _forward(
        self, request: web.BaseRequest, stream: _SseSession | None, body: bytes, wire: Wire
    ) -> None:
        query, sent = request.rel_url.raw_query_string, request.headers.copy()
        url = stream.endpoint if stream else self.upstream.with_query(query)
        may_be_http_sse = request.method == "GET" and headers.SESSION_ID not in sent
        wire = self._with_fault(request, stream, body, wire, may_be_http_sse)
        if may_be_http_sse or isinstance(wire, AnswerFinder):  # the tap has to parse the answer
            sent["Accept-Encoding"] = "identity"
        half_closed = _half_closed(request)
        async with self.upstream.request(request.method, url, sent, body, half_closed) as answer:
            if 300 <= answer.head.status < 400 and (location := answer.headers.get("Location")):
                self._hint(wire, f"the upstream redirects to {_shown(location)}: tap that URL")
            answer.head = self._sign_in.with_own_challenge(answer.head, request)
            is_stream = headers.media_type(answer.headers.get("Content-Type", "")) == sse.MEDIA_TYPE
            with ExitStack() as at_end:
                rewriter = None
                if may_be_http_sse and is_stream and answer.head.status == 200:
                    rewriter = EndpointRewriter(lambda url: self._adopt(url, wire, at_end))
                await self._relay(answer, wire, rewriter)
        await wire.drained()

    def _with_fault(
        self,
        request: web.BaseRequest,
        stream: _SseSession | None,
        body: bytes,
        wire: Wire,
        may_be_http_sse: bool,
    ) -> Wire:
        """With `--case`, the wire that will carry the answer is told to look for it."""
        if self._injection is None:
            return wire
        asked = self._injection.request_in(body)
        if stream and isinstance(stream.wire, AnswerFinder):
            stream.wire.expect(asked)
        if stream or not (asked or may_be_http_sse):
            return wire
        transport = HTTP_SSE if may_be_http_sse else STREAMABLE
        arrival = TappedRequest(transport, request.method, request.path, head_of(request).header)
        finder = AnswerFinder(self._injection, wire, arrival)
        finder.expect(asked)
        return finder

    def _adopt(self, reference: str, wire: Wire, at_end: ExitStack) -> str:
        """Serve the URL that an endpoint event names, for as long as its stream lasts."""
        url = self.upstream.resolve(reference)
        if url is None:
            self._hint(wire, f"the endpoint {_shown(reference)} is on another origin: not tapped")
            return reference
        session = secrets.token_urlsafe(16)
        self._streams[session] = _SseSession(url, wire)
        at_end.callback(self._streams.pop, session)
        self._recorder.event("tap/endpoint", wire.id, url=_shown(reference))
        return f"{_MESSAGES_PATH}?session={session}"

    async def _relay(
        self, answer: UpstreamResponse, wire: Wire, rewriter: EndpointRewriter | None
    ) -> None:
        steps: list[Step] = [replace(answer.head, body="chunked") if rewriter else answer.head]
        if not answer.is_whole:  # the body may be long in coming
            wire.send(steps.pop())
        ending: Step | None = None
        # Nothing more is read until the client has taken what was sent.
        while ending is None and await wire.drained():
            try:
                data = await answer.read()
                ending = END if answer.ended else None
            except UpstreamError as error:
                self._recorder.event("error", wire.id, message=str(error))
                data, ending = b"", Drop()
            if rewriter:
                data = rewriter.feed(data) + (rewriter.flush() if ending else b"")
            wire.send(*steps, *([Raw(data)] if data else ()), *([ending] if ending else ()))
            steps = []

    def _hint(self, wire: Wire, message: str) -> None:
        self._recorder.event("hint", wire.id, message=message)


def _half_closed(request: web.BaseRequest) -> asyncio.Future[None]:
    assert isinstance(request.protocol, HalfClosingConnection)
    return request.protocol.half_closed


def _shown(url: str) -> str:
    return shorten(redact_url(url.encode(errors="replace").decode()), 300)
