"""From the records of one run to its messages, by the bytes that crossed the wire alone.

A wire is one HTTP exchange or one pair of pipes. The decoder keeps a reader (`bodies.py`) for each
side of each open wire, and gives a message whenever a record completes one. It also says which
conversation the message belongs to: its session if it has one, or else its wire.
"""

import re
from collections import OrderedDict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urljoin, urlsplit

from mcp_sub_server.protocol import headers, oauth, sse
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.bodies import HttpBody, LineReader, Text, parse_json
from mcp_sub_server.rules.messages import DecodedMessage, HttpExchange, Side, TransportName
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import REDACTED

Key = TypeVar("Key")
Value = TypeVar("Value")

_STATUS_LINE = re.compile(r"HTTP/[\d.]+ (\d{3})")
# Bytes that are not the server's protocol output: its stderr, and an error of the tap's own.
_OTHER_STEPS = ("stderr", "tap")
_OMITTED = "the trace kept only a part of it"


class Recent(OrderedDict[Key, Value]):
    """A table with a bound. It keeps the entries that were set last."""

    def __init__(self, limit: int = 10_000) -> None:
        super().__init__()
        self._limit = limit

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self._limit:
            del self[next(iter(self))]


def decode(records: Iterable[Record]) -> list[DecodedMessage]:
    """The messages of a whole run, in the order in which they became complete."""
    decoder = Decoder()
    messages = [message for record in records for message in decoder.feed(record)]
    return sorted(messages + decoder.finish(), key=lambda message: message.record)


@dataclass(slots=True)
class _OpenWire:
    """One HTTP exchange, or one pair of pipes."""

    conversation: Hashable
    transport: TransportName | None
    exchange: HttpExchange | None = None
    is_mcp: bool = True
    readers: dict[Side, LineReader | HttpBody] = field(default_factory=dict)
    # The record that last added to each reader.
    last: dict[Side, Record] = field(default_factory=dict)


class Decoder:
    """Takes records one at a time, whose chunks may be cut anywhere, in bounded memory.

    With `heads`, it also gives a `head_only` message for each HTTP request that has no body, and
    for the head of each response, and for the steps of a sign-in, since those have rules too.
    """

    def __init__(self, *, heads: bool = False) -> None:
        self._heads = heads
        self._wires: Recent[int, _OpenWire] = Recent(100_000)
        self._sessions = Sessions()
        self._events_seen: Recent[tuple[Hashable, str, int], int] = Recent()
        # Conversations whose start was seen, and which have had no message yet.
        self._just_begun: Recent[Hashable, bool] = Recent()
        # The paths that challenges have named as `resource_metadata`.
        self._metadata_paths: Recent[str, None] = Recent()
        self._gaps = 0

    def exchange(self, wire: int) -> HttpExchange | None:
        """The exchange on a wire that is still open."""
        return self._wires[wire].exchange if wire in self._wires else None

    def feed(self, record: Record) -> list[DecodedMessage]:
        """The messages that this record completes."""
        if record.kind == "gap":
            self._gaps += 1
            self._just_begun.clear()
        elif record.kind == "request":
            return list(self._take_request(record))
        elif record.kind == "close" and record.wire in self._wires:
            return list(self._take_close(record))
        elif record.kind == "out" and record.fields.get("step") == "head":
            return list(self._take_head(record))
        elif record.kind in ("in", "out") and "captured" in record.fields:
            return list(self._take_captured(record))
        elif record.kind in ("in", "out") and record.fields.get("step") not in _OTHER_STEPS:
            return list(self._take_chunk(record))
        return []

    def finish(self) -> list[DecodedMessage]:
        """What is left on wires that are still open, once no more records will come."""
        return [
            message for wire in self._wires.values() for message in self._rest(wire, ended=False)
        ]

    def _take_request(self, record: Record) -> Iterator[DecodedMessage]:
        # As a saved trace has it, which a live record's is not yet.
        target, pairs = record._replace(data=b"").request_head()
        sent = _by_name(pairs)
        exchange = HttpExchange(record.fields["verb"], target, sent, request_record=record.n)
        transport, session = self._sessions.place(exchange)
        wire = self._wires[record.wire] = _OpenWire(session or record.n, transport, exchange)
        if step := sign_in_step(exchange.verb, exchange.target, record.data, self._metadata_paths):
            exchange.sign_in_step, document = step
            wire.is_mcp = False
            if self._heads and "omitted" not in record.fields:
                yield self._message(wire, record, "client", head_only=True, document=document)
            return
        wire.is_mcp = exchange.verb != "OPTIONS" and self._sessions.is_mcp(exchange, record.data)
        if "omitted" in record.fields:
            yield self._message(wire, record, "client", unreadable=_OMITTED)
        elif record.data and sent.get("content-encoding", "identity").lower() != "identity":
            why = f"a body in the coding {show(sent['content-encoding'])}"
            yield from self._messages_in(wire, record, "client", Text(unreadable=why))
        elif record.data or (exchange.verb, sent.get("content-length")) == ("POST", "0"):
            text = Text(record.data, record.fields.get("unreadable", ""))
            yield from self._messages_in(wire, record, "client", text)
        elif self._heads and wire.is_mcp:
            yield self._message(wire, record, "client", head_only=True)

    def _take_head(self, record: Record) -> Iterator[DecodedMessage]:
        status_line, *lines = record.data.decode("latin-1").split("\r\n")
        status = int(match[1]) if (match := _STATUS_LINE.match(status_line)) else 0
        if status < 200:  # the final head is still to come
            return
        has_request = record.wire in self._wires
        wire = self._wires[record.wire] = self._wires.get(record.wire) or _OpenWire(record.n, None)
        exchange = wire.exchange = wire.exchange or HttpExchange()
        exchange.status, exchange.response_record = status, record.n
        exchange.response_time = record.time
        exchange.response_headers = _by_name(line.partition(":")[::2] for line in lines if line)
        if session_id := exchange.response_header(headers.SESSION_ID):
            session = self._sessions.named_in_header(session_id, wire.conversation)
            wire.conversation = wire.conversation if has_request else session
        wire.readers["server"] = HttpBody(exchange.response_headers)
        wire.is_mcp |= sse.MEDIA_TYPE in exchange.response_headers.get("content-type", "")
        challenge = oauth.bearer_challenge(exchange.response_headers.get("www-authenticate", ""))
        named = oauth.Url.of(challenge.get("resource_metadata")).path if challenge else ""
        if named and named != exchange.target.partition("?")[0]:
            self._metadata_paths[named] = None
        if self._heads and (wire.is_mcp or exchange.sign_in_step):
            yield self._message(wire, record, "server", head_only=True)

    def _take_captured(self, record: Record) -> Iterator[DecodedMessage]:
        """One whole message that was found in a capture, such as a log."""
        fields = record.fields
        if record.wire not in self._wires:
            self._wires[record.wire] = _OpenWire(record.n, None)
            if "first" in fields:
                self._just_begun[record.n] = True
        text = Text(record.data, fields.get("unreadable", ""), fields.get("type", "message"))
        yield from self._messages_in(self._wires[record.wire], record, fields.get("sender"), text)

    def _take_chunk(self, record: Record) -> Iterator[DecodedMessage]:
        sender: Side = "client" if record.kind == "in" else "server"
        wire = self._wires[record.wire] = self._wires.get(record.wire) or self._open(record)
        if "omitted" in record.fields:
            yield self._message(wire, record, sender, unreadable=_OMITTED)
            return
        if record.kind == "in" and not record.data:  # how our server records a line that it refuses
            yield self._message(wire, record, sender, unreadable="the line was too long")
        if sender not in wire.readers:
            wire.readers[sender] = LineReader()
        wire.last[sender] = record
        for text in wire.readers[sender].feed(record.data):
            yield from self._messages_in(wire, record, sender, text)

    def _open(self, record: Record) -> _OpenWire:
        """A wire with no request: a pair of pipes, or a response whose start was lost."""
        if not self._gaps:
            self._just_begun[record.n] = True
        if not self._gaps or record.kind == "in":
            return _OpenWire(record.n, "stdio")
        wire = _OpenWire(record.n, None)
        if not record.data.startswith((b"{", b"[")):
            wire.readers["server"] = HttpBody({"content-type": sse.MEDIA_TYPE})
        return wire

    def _take_close(self, record: Record) -> Iterator[DecodedMessage]:
        wire = self._wires[record.wire]
        if exchange := wire.exchange:
            exchange.closed_by = record.fields.get("by")
            exchange.close_record, exchange.close_time = record.n, record.time
            if isinstance(body := wire.readers.get("server"), HttpBody) and body.events:
                exchange.last_event_id = body.events.last_event_id
                exchange.retry_ms = body.events.retry_ms
            del self._wires[record.wire]  # one pipe, though, may close before the other
        yield from self._rest(wire, ended=record.fields.get("how", "end") == "end")

    def _rest(self, wire: _OpenWire, *, ended: bool) -> Iterator[DecodedMessage]:
        for sender, record in wire.last.items():
            reader = wire.readers[sender]
            is_whole = ended and not (isinstance(reader, HttpBody) and reader.is_short)
            for text in reader.finish():
                if not is_whole and parse_json(text.data).not_json:
                    text = Text(text.data, "it was cut off before its end")
                yield from self._messages_in(wire, record, sender, text)

    def _messages_in(
        self, wire: _OpenWire, record: Record, sender: Side | None, text: Text
    ) -> Iterator[DecodedMessage]:
        if text.event_type == "endpoint" and wire.exchange:
            wire.transport = "http+sse"
            self._just_begun[wire.conversation] = True
            url = text.data.decode("latin-1")
            self._sessions.named_in_endpoint(url, wire.exchange, wire.conversation)
            return
        if wire.exchange and wire.exchange.sign_in_step:
            if self._heads and isinstance(document := parse_json(text.data).value, dict):
                yield self._message(wire, record, sender, head_only=True, document=document)
            return
        if not wire.is_mcp or self._is_replayed(wire, record, text):
            return
        message = self._message(wire, record, sender, data=text.data, event_id=text.event_id)
        if text.event_type != "message":
            message.unreadable = f"an event of the type {show(text.event_type)}"
        elif text.unreadable:
            message.unreadable = text.unreadable
        else:
            message.value, message.not_json, message.unreadable = parse_json(text.data)
        if not _may_be_other_text(message) or member(message.value, "jsonrpc"):
            yield from _each_member(message)

    def _is_replayed(self, wire: _OpenWire, record: Record, text: Text) -> bool:
        """A resumed stream repeats the events that may not have arrived."""
        if not text.event_id:
            return False
        key = wire.conversation, text.event_id, hash(text.data)
        first_wire = self._events_seen[key] = self._events_seen.get(key, record.wire)
        return first_wire != record.wire

    def _message(
        self, wire: _OpenWire, record: Record, sender: Side | None, **members: Any
    ) -> DecodedMessage:
        is_first = self._just_begun.pop(wire.conversation, False)
        return DecodedMessage(
            record.n,
            record.time,
            record.wire,
            sender,
            wire.conversation,
            wire.transport,
            wire.exchange,
            is_first=is_first,
            gaps=self._gaps,
            **members,
        )


def sign_in_step(
    verb: str, target: str, body: bytes, metadata_paths: Container[str] = ()
) -> tuple[str, Json] | None:
    """Which step of a sign-in a request is, with its query, its form or its JSON.

    It goes by what the request holds, since a trace may lack the metadata that names the endpoints.
    """
    path, _, query = target.partition("?")
    if verb == "GET":
        if oauth.RESOURCE_METADATA in path or path in metadata_paths:
            return "resource-metadata", {}
        if oauth.SERVER_METADATA in path or oauth.OPENID_METADATA in path:
            return "server-metadata", {}
        if {"response_type", "client_id"} <= (parameters := oauth.parameters_in(query)).keys():
            return "authorize", parameters
    elif verb == "POST" and b'"jsonrpc"' not in body:
        if b'"redirect_uris"' in body and isinstance(sent := parse_json(body).value, dict):
            return "register", sent
        form = oauth.parameters_in(body.decode("latin-1")) if b"grant_type=" in body else {}
        if "grant_type" in form:
            return "refresh" if form["grant_type"] == "refresh_token" else "token", form
    return None


def _by_name(pairs: Iterable[Iterable[str]]) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in pairs:
        name, value = name.lower(), value.strip(" \t")
        values[name] = f"{values[name]}, {value}" if name in values else value
    return values


def _may_be_other_text(message: DecodedMessage) -> bool:
    """The body of an HTTP error need not be JSON-RPC, nor need the answer to a DELETE or a 202."""
    exchange = message.exchange
    if exchange is None or message.sender == "client":
        return False
    acknowledges = exchange.verb == "DELETE" or (
        exchange.verb == "POST" and message.transport == "http+sse"
    )
    return exchange.status not in (0, 200) or acknowledges


def _each_member(message: DecodedMessage) -> Iterator[DecodedMessage]:
    if isinstance(batch := message.value, list) and batch:
        for index, value in enumerate(batch):
            yield replace(message, value=value, batch=batch, index_in_batch=index)
    else:
        yield message


class _RequestTarget(NamedTuple):
    path: str
    query: tuple[tuple[str, str], ...]

    @classmethod
    @lru_cache(maxsize=256)  # each request of a run has much the same
    def of(cls, url: str, base: str = "") -> "_RequestTarget":
        try:
            parts = urlsplit(urljoin(base, url))
        except ValueError:
            return cls(url, ())
        return cls(parts.path.rstrip("/"), tuple(sorted(parse_qsl(parts.query))))

    def hidden_like(self, other: "_RequestTarget") -> "_RequestTarget":
        """Redacted wherever the other is."""
        hidden = {name for name, value in other.query if value == REDACTED}
        query = tuple((name, REDACTED if name in hidden else value) for name, value in self.query)
        return self._replace(query=query)


class Sessions:
    """A session's conversation is that of the exchange in which the server named it."""

    def __init__(self) -> None:
        self._by_id: Recent[str, Hashable] = Recent()
        self._by_endpoint: Recent[_RequestTarget, Hashable] = Recent()
        self._endpoint_paths: Recent[str, None] = Recent()
        self._mcp_paths: Recent[str, None] = Recent()

    def place(self, exchange: HttpExchange) -> tuple[TransportName, Hashable]:
        """The transport of a request, and its session's conversation or None."""
        if session_id := exchange.header(headers.SESSION_ID):
            return "streamable-http", self._by_id.get(session_id, session_id)
        address = _RequestTarget.of(exchange.target)
        if exchange.verb == "POST":
            if (conversation := self._stream_of(address)) is not None:
                return "http+sse", conversation
            names_a_session = any("session" in name.lower() for name, _ in address.query)
            if names_a_session or (address.query and address.path in self._endpoint_paths):
                return "http+sse", address  # its stream is not in the trace
        return "streamable-http", None

    def named_in_header(self, session_id: str, conversation: Hashable) -> Hashable:
        """Note the Mcp-Session-Id of a response. Returns that session's conversation."""
        conversation = self._by_id[session_id] = self._by_id.get(session_id, conversation)
        return conversation

    def named_in_endpoint(self, url: str, stream: HttpExchange, conversation: Hashable) -> None:
        """HTTP+SSE names a session by the URL that its endpoint event gives, whatever that is."""
        address = _RequestTarget.of(url.strip(), stream.target)
        self._by_endpoint[address] = conversation
        self._endpoint_paths[address.path] = None

    def is_mcp(self, exchange: HttpExchange, body: bytes) -> bool:
        """False for other traffic to the same server, such as OAuth or a browser's."""
        address = _RequestTarget.of(exchange.target)
        if b"jsonrpc" in body or any(name.startswith("mcp-") for name in exchange.request_headers):
            self._mcp_paths[address.path] = None
        return (
            address.path.endswith("/mcp")
            or address.path in self._mcp_paths
            or address.path in self._endpoint_paths
            or "text/event-stream" in (exchange.header("Accept") or "")
        )

    def _stream_of(self, address: _RequestTarget) -> Hashable:
        if address in self._by_endpoint or address.path not in self._endpoint_paths:
            return self._by_endpoint.get(address)
        for endpoint in reversed(self._by_endpoint):
            if endpoint.hidden_like(address) == address.hidden_like(endpoint):
                return self._by_endpoint[endpoint]
        return None
