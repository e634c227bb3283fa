"""Recording the client's traffic as a trace. As in every trace, `out` is what the server wrote."""

import aiohttp

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace import redaction
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.records import RecordKind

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
