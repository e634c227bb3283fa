"""The one thing that a tap rewrites: the event in which HTTP+SSE names the URL to POST to."""

import re
from collections.abc import Callable

from mcp_sub_server.protocol import sse

# The endpoint event comes first. A stream without one in this many bytes is not HTTP+SSE.
_SEARCH_BYTES = 2**16
BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")


class EndpointRewriter:
    """Until the `endpoint` event has passed, this holds each event back until it is complete."""

    def __init__(self, rewrite: Callable[[str], str]) -> None:
        self._rewrite = rewrite
        self._held = b""
        self._bytes_left = _SEARCH_BYTES

    def feed(self, chunk: bytes) -> bytes:
        """The bytes that can be passed on now."""
        ready, self._held = b"", self._held + chunk
        while self._bytes_left > 0 and (end := BLANK_LINE.search(self._held)):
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
        ours = self._rewrite(theirs.decode(errors="surrogateescape")).encode(
            errors="surrogateescape"
        )
        data_line = rb"(data: *)" + re.escape(theirs)
        return re.sub(data_line, lambda match: match[1] + ours, block, count=1)
