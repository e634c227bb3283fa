"""From the bytes that one side wrote to JSON values.

`LineReader` splits stdin or stdout into lines. `HttpBody` inflates a response's body, and gives it
whole or as SSE events. Both take chunks that are cut anywhere, and hold a bounded amount.

`parse_json` then reads each text. It tells what is not JSON, which is the sender's fault, from what
is only beyond our own limits, which is not.
"""

import codecs
import json
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from mcp_sub_server.protocol import headers, jsonrpc, sse
from mcp_sub_server.protocol.errors import PARSE_ERROR, ProtocolError
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import LineSplitter

MAX_MESSAGE_BYTES = 64 * 2**20
# A chunk may inflate to this many times its size, so that a small trace cannot fill the memory.
MAX_INFLATION = 200

_TOO_LARGE = f"it is larger than our limit of {MAX_MESSAGE_BYTES // 2**20} MiB"


class Text(NamedTuple):
    data: bytes = b""
    # Why there is no text to give.
    unreadable: str = ""
    event_type: str = "message"
    event_id: str | None = None


class LineReader:
    """stdin or stdout."""

    def __init__(self) -> None:
        self._splitter = LineSplitter(MAX_MESSAGE_BYTES)

    def feed(self, chunk: bytes) -> Iterator[Text]:
        for line in self._splitter.feed(chunk):
            if line is None:
                yield Text(unreadable=_TOO_LARGE)
            elif line.strip():
                yield Text(line)

    def finish(self) -> Iterator[Text]:
        return self.feed(b"\n")


class HttpBody:
    """A response's body: an event stream, or else one text."""

    def __init__(self, response_headers: dict[str, str]) -> None:
        media_type = headers.media_type(response_headers.get("content-type", ""))
        self.events = sse.Parser(MAX_MESSAGE_BYTES) if media_type == sse.MEDIA_TYPE else None
        self._coding = response_headers.get("content-encoding", "identity").lower()
        # 47 takes the header of either gzip or zlib.
        self._inflater = zlib.decompressobj(47) if self._coding in ("gzip", "deflate") else None
        self._length = response_headers.get("content-length")
        self._received = 0
        self._text = bytearray()
        self._given_up = False

    @property
    def is_short(self) -> bool:
        """Whether it has yet to reach its Content-Length."""
        return self._length not in (None, str(self._received))

    def feed(self, chunk: bytes) -> Iterator[Text]:
        if self._given_up:
            return
        self._received += len(chunk)
        try:
            yield from self._take(self._decoded(chunk))
        except ValueError as error:
            self._given_up, self._text = True, bytearray()
            yield Text(unreadable=str(error))

    def finish(self) -> Iterator[Text]:
        """An unfinished event is dropped, as a client must drop it."""
        text, self._text = bytes(self._text), bytearray()
        if text.strip():
            yield Text(text)

    def _take(self, data: bytes) -> Iterator[Text]:
        if self.events:
            for event in self.events.feed(data):
                if event.data:  # a priming event has none
                    yield Text(event.data, "", event.type, event.id)
            return
        self._text += data
        if len(self._text) > MAX_MESSAGE_BYTES:
            raise ValueError(_TOO_LARGE)
        if self._length == str(self._received):
            yield from self.finish()

    def _decoded(self, chunk: bytes) -> bytes:
        if self._coding == "identity":
            return chunk
        what = f"a body in the coding {show(self._coding)}"
        if self._inflater is None:
            raise ValueError(what)
        try:
            data = self._inflater.decompress(chunk, MAX_INFLATION * (len(chunk) + 1024))
        except zlib.error:
            raise ValueError(f"{what} that does not inflate") from None
        if self._inflater.unconsumed_tail:
            raise ValueError(f"{what} that inflates more than {MAX_INFLATION} times")
        return data


# More than the server takes, and less than orjson can write again.
MAX_DEPTH = 200


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# Knows the grammar alone: it converts no number, and so has no limit on one.
GRAMMAR = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant)


class Parsed(NamedTuple):
    value: Any = None
    # Why the text is not JSON.
    not_json: str = ""
    # Which of our limits it is beyond. RFC 8259, 9, lets a parser have them, so no one is at fault.
    beyond_limit: str = ""


def parse_json(data: bytes) -> Parsed:
    """A byte order mark is skipped here, and reported by the rule engine."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return Parsed(jsonrpc.parse(data, MAX_DEPTH))
    except ProtocolError as error:
        refusal = error
    if refusal.code != PARSE_ERROR:
        return Parsed(beyond_limit=refusal.message)
    try:
        GRAMMAR.decode(data.decode())
    except RecursionError:
        return Parsed(beyond_limit=f"JSON is nested too deeply: the limit is {MAX_DEPTH} levels")
    except UnicodeDecodeError:
        return Parsed(not_json="not UTF-8")
    except ValueError:
        return Parsed(not_json=refusal.message)
    return Parsed(beyond_limit="our parser takes no number beyond a double, and no lone surrogate")
