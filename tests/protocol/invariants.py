"""What must hold of each parser for any input. Property tests and scripts/fuzz-parsers share it."""

import json
import re

import orjson

from mcp_sub_server.protocol import headers, jsonrpc, revisions, sse
from mcp_sub_server.protocol.errors import INVALID_REQUEST, PARSE_ERROR, ProtocolError
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.protocol.transports import LineSplitter


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


def hold_jsonrpc(data):
    """Bytes give a value or a proper error, and whatever is said about a value can be sent."""
    try:
        value = jsonrpc.parse(data)
    except ProtocolError as failure:
        assert failure.code in (PARSE_ERROR, INVALID_REQUEST) and failure.status == 400
        orjson.dumps(jsonrpc.error(None, failure, revisions.NEWEST))
        return
    assert depth(value) <= jsonrpc.MAX_DEPTH
    exact = json.loads(data.decode())  # the standard library takes all that we take
    if (request_id := jsonrpc.readable_id(value)) is not None:
        assert request_id == exact["id"]
    for revision in (revisions.ALL[0], revisions.NEWEST):
        if violation := BUILT_IN[revision].check(value, "resources/read"):
            assert violation.path.startswith("$") and len(str(violation)) < 2000
            orjson.dumps(violation.to_json())
        else:
            assert jsonrpc.classify(value) is not None


def hold_headers(text):
    try:
        decoded = headers.decode_value(text)
    except ValueError:
        decoded = None
    else:
        assert text.isascii()
        assert headers.decode_value(headers.encode_value(decoded)) == decoded
    assert all(kind == kind.strip().lower() for kind in headers.accepted_types(text))
    if not re.search("[\ud800-\udfff]", text):  # JSON gives us no lone surrogates to encode
        encoded = headers.encode_value(text)
        assert re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", encoded)
        assert headers.decode_value(encoded) == text


def hold_lines(data, size, limit=40):
    *ended, rest = data.split(b"\n")
    expected = [line if len(line) <= limit else None for line in ended]
    expected += [None] if len(rest) > limit else []
    splitter = LineSplitter(limit)
    assert [line for piece in pieces(data, size) for line in splitter.feed(piece)] == expected


def events_by_the_standard(data):
    """The HTML standard's algorithm, on a whole stream as text."""
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    events, kind, lines, event_id = [], "", [], ""
    for line in text.split("\n")[:-1]:
        name, value = re.fullmatch("([^:]*):? ?(.*)", line, re.DOTALL).groups()
        if not line:
            events += [(kind or "message", "\n".join(lines), event_id or None)] if lines else []
            kind, lines = "", []
        elif name == "event":
            kind = value
        elif name == "data":
            lines.append(value)
        elif name == "id" and "\0" not in value:
            event_id = value
    return events


def hold_sse(data, size):
    """The events are the standard's, and neither they nor the limit depend on the cuts."""
    whole, cut = sse.Parser(), sse.Parser()
    events = whole.feed(data)
    assert [event for piece in pieces(data, size) for event in cut.feed(piece)] == events
    state = [(each.last_event_id, each.retry_ms, each.feed(b"\n\n")) for each in (whole, cut)]
    assert state[0] == state[1]
    read = [(event.type, event.data.decode(errors="replace"), event.id) for event in events]
    assert read == events_by_the_standard(data)
    assert _is_too_large([data]) == _is_too_large(pieces(data, size))


def _is_too_large(chunks):
    parser = sse.Parser(24)
    try:
        for chunk in chunks:
            parser.feed(chunk)
    except sse.EventTooLarge:
        return True
    return False
