"""The names of the transports, as options, results and traces spell them, and stdio's framing.

The framing of the two HTTP transports is in `sse.py`.
"""

STREAMABLE, HTTP_SSE, STDIO = TRANSPORTS = ("streamable-http", "http+sse", "stdio")


class LineSplitter:
    """Turns bytes, cut anywhere, into lines, holding no more than `limit` bytes.

    A line beyond the limit comes out once, as None, as soon as it is known to be too long.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> list[bytes | None]:
        lines: list[bytes | None] = []
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            self._add(piece, lines)
            if not self._skipping:
                lines.append(bytes(self._partial))
            self._partial.clear()
            self._skipping = False
        self._add(rest, lines)
        return lines

    def _add(self, piece: bytes, lines: list[bytes | None]) -> None:
        if self._skipping:
            return
        if len(self._partial) + len(piece) > self._limit:
            self._partial.clear()
            self._skipping = True
            lines.append(None)
        else:
            self._partial += piece
