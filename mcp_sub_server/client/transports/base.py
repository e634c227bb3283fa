"""What a connection and its transport ask of each other, and how a transport records its traffic.

As in every trace, `out` is what the server wrote.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

import aiohttp

from mcp_sub_server.client.errors import ClientError
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.trace import redaction
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.records import RecordKind

MAX_MESSAGE_BYTES = 32 * 2**20


class Receiver(Protocol):
    """No method here waits or raises, so nothing that a caller does can stall the reading."""

    revision: Revision

    def receive(self, frame: bytes) -> None:
        """Take one frame, which has not been parsed or checked."""

    def awaits(self, request_id: RequestId) -> bool:
        """Whether that request still lacks its answer."""

    def interrupt(self, reason: str, *, lasting: bool = False) -> None:
        """Note that notifications may have been missed, or if `lasting` cannot come at all."""

    def expire(self) -> None:
        """Note that the server no longer knows the session."""

    def lose(self, error: ClientError) -> None:
        """Note that the connection is of no more use."""


class Transport(ABC):
    name: str
    # Each request has a stream of its own. In the modern era, closing it is the cancellation.
    stream_per_request = False

    @abstractmethod
    async def open(self, receiver: Receiver) -> None: ...

    @abstractmethod
    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        """Send one message. If its answer has a stream of its own, read that to the end."""

    async def initialized(self) -> None:  # noqa: B027
        """Called once a legacy handshake is complete."""

    @abstractmethod
    async def close(self) -> None: ...


# Recording

# aiohttp decodes a compressed body, so these two would not describe the bytes that are recorded.
_OF_THE_CODING = (b"content-encoding", b"content-length")


class WireRecording:
    """One HTTP exchange, or one pair of pipes. With no recorder it does nothing."""

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._number = recorder.next_wire() if recorder else 0
        self._is_open = False

    def request(self, sent: aiohttp.TraceRequestHeadersSentParams, body: bytes) -> None:
        # HTTP+SSE's POSTs go to a URL of the server's choice, whose path may name the session.
        if sse.MEDIA_TYPE in sent.headers.get("Accept", ""):
            redaction.remember_path(sent.url.raw_path)
        headers = [(name.encode(), value.encode()) for name, value in sent.headers.items()]
        fields = {
            "verb": sent.method,
            "target": sent.url.raw_path_qs,
            "http": "1.1",
            "headers": headers,
            "head_bytes": sum(len(name) + len(value) for name, value in headers),
        }
        self._record("request", fields, body)

    def response_head(self, response: aiohttp.ClientResponse) -> None:
        major, minor = response.version or aiohttp.HttpVersion11
        status_line = f"HTTP/{major}.{minor} {response.status} {response.reason or ''}"
        left_out = _OF_THE_CODING if "Content-Encoding" in response.headers else ()
        lines = [status_line.encode(errors="surrogateescape")]
        lines += [
            b"%b: %b" % pair for pair in response.raw_headers if pair[0].lower() not in left_out
        ]
        self.output(b"\r\n".join([*lines, b"", b""]), "head")

    def input(self, line: bytes) -> None:
        self._record("in", {}, line)

    def output(self, data: bytes, step: str = "raw") -> None:
        if self._recorder:
            # The rules match an `endpoint` event with the targets of requests, which are redacted.
            self._record("out", {"step": step}, redaction.redact_endpoint(data))

    def close(self, how: str, by: str) -> None:
        """Only the first ending counts, and none does if nothing was sent."""
        if self._is_open:
            self._record("close", {"how": how, "by": by})
            self._recorder = None

    def _record(self, kind: RecordKind, fields: Json, data: bytes = b"") -> None:
        if self._recorder:
            self._is_open = True
            self._recorder.record(kind, self._number, fields, data)
