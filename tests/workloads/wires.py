"""What came over a socket or a pipe, read with h11, `json` and none of the package's parsers."""

import asyncio
import gzip
import json
import re
import time
import zlib
from contextlib import suppress
from itertools import pairwise

import h11

BOM = b"\xef\xbb\xbf"
NOT_JSON = "not JSON"


def parse(frame):
    def refuse(constant):
        raise ValueError(constant)

    try:
        return json.loads(frame.decode("utf-8"), parse_constant=refuse)
    except (ValueError, RecursionError):
        return NOT_JSON


def events(stream):
    """(name, data) of each event that the HTML standard dispatches."""
    name, data = b"", []
    # For bytes, unlike text, only CR, LF and CRLF end a line.
    for line in stream.splitlines(keepends=True):
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if not line.strip(b"\r\n"):
            if data:
                yield name or b"message", b"\n".join(data)
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")


class Wire:
    """The output of a server on stdio. `ending` is None for as long as it is open."""

    status = ending = exit_code = None
    media_type = "lines"
    headers = ()

    def __init__(self, stirred):
        self.stirred = stirred
        self.body = bytearray()
        # The offsets in the body at which the server began a write.
        self.starts = []


class HttpWire(Wire, asyncio.Protocol):
    """One request on a connection of its own. Each chunk is one write of the server's."""

    media_type = None

    def __init__(self, stirred, verb, path, headers, body):
        super().__init__(stirred)
        self.path = path
        self.sent_headers = headers
        self.raw = bytearray()
        self.interim, self.trailers = [], {}
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=2**20)
        head = h11.Request(
            method=verb, target=path, headers=[*headers.items(), ("Content-Length", f"{len(body)}")]
        )
        self._request = b"".join(map(self._h11.send, (head, h11.Data(body), h11.EndOfMessage())))

    def connection_made(self, transport):
        self.transport = transport
        transport.write(self._request)

    def data_received(self, data):
        self.raw += data
        self._feed(data, "malformed")

    def connection_lost(self, error):
        if error:
            self.ending = self.ending or "reset"
        self._feed(b"", "cut")

    def _feed(self, data, failure):
        self._h11.receive_data(data)
        try:
            while not self.ending and (event := self._h11.next_event()) is not h11.NEED_DATA:
                self._take(event)
        except h11.RemoteProtocolError:
            self.ending = failure
        self.stirred.set()

    def _take(self, event):
        if isinstance(event, h11.InformationalResponse):
            self.interim.append(event.status_code)
        elif isinstance(event, h11.Response):
            self.status, self.head_at = event.status_code, time.monotonic()
            self.headers = [(k.decode(), v.decode()) for k, v in event.headers.raw_items()]
            label = dict(event.headers).get(b"content-type", b"").decode()
            self.media_type = label.partition(";")[0].strip().lower()
        elif isinstance(event, h11.Data):
            self.starts += [len(self.body)] * event.chunk_start
            self.body += event.data
        else:
            self.trailers, self.ending = dict(getattr(event, "headers", ())), "end"


class Part:
    """What a wire brought during one step of the conversation."""

    def __init__(self, wire, request=None):
        self.wire, self.request = wire, request
        self.start, self.stop = len(wire.body), None
        self.began_at = self.done_at = time.monotonic()
        self._size, self._frames, self._messages = None, [], []

    def __getattr__(self, name):
        return getattr(self.wire, name)

    def __repr__(self):
        return f"<{self.status} {self.media_type} {self.ending} {self.body[:700]}>"

    def header(self, name):
        return next((v for k, v in self.headers if k.lower() == name.lower()), None)

    @property
    def id(self):
        return self.request["id"]

    @property
    def seconds(self):
        return self.done_at - self.began_at

    @property
    def body(self):
        return bytes(self.wire.body[self.start : self.stop])

    @property
    def writes(self):
        end = len(self.wire.body) if self.stop is None else self.stop
        cuts = sorted({self.start, *(at for at in self.starts if self.start < at < end), end})
        return [bytes(self.wire.body[a:b]) for a, b in pairwise(cuts)]

    @property
    def frames(self):
        """The bytes of each thing that stands where a message should."""
        self._catch_up()
        return self._frames

    @property
    def messages(self):
        self._catch_up()
        return self._messages

    def _catch_up(self):
        size = len(self.wire.body) if self.stop is None else self.stop
        seen = self._size[0] if self._size else self.start
        is_mid_line = not self.ending and not re.search(rb"[\r\n]", self.wire.body[seen:size])
        if self._size != (size, self.ending) and not is_mid_line:
            self._frames = self._split()
            self._messages = list(map(parse, self._frames))
        self._size = size, self.ending

    def _split(self):
        body = self.body
        if self.header("Content-Encoding") == "gzip":
            with suppress(EOFError, OSError, zlib.error):
                body = gzip.decompress(body)
        if self.media_type == "lines":
            return body.split(b"\n")[:-1]
        if self.media_type == "text/event-stream":
            found = events(body if self.start else body.removeprefix(BOM))
            return [data for name, data in found if name == b"message" and data]
        return [body] if self.media_type == "application/json" and body and self.ending else []

    @property
    def objects(self):
        """The messages that are objects, those in batches too."""
        each = (it if isinstance(it, list) else [it] for it in self.messages)
        return [it for batch in each for it in batch if isinstance(it, dict)]

    def calls(self, method):
        return [it for it in self.objects if it.get("method") == method]

    @property
    def answer(self):
        """The last response that has the id of this step's request, or None."""
        responses = [it for it in self.objects if "method" not in it]
        return next((it for it in reversed(responses) if repr(it.get("id")) == repr(self.id)), None)

    @property
    def result(self):
        return self.answer["result"]
