"""The ways in which one message can be spelled, all of them legal beyond doubt.

A *feature* is one choice that a server has, such as how its lines end. It has alternatives, the
simplest first, and each of those is a fault. `features` gives them for one message, in one revision
and transport. The optional members come from that revision's schema.

Shrinking relies on two properties. Any fault can be left out of a legal message, and any
alternative can take the place of another of its feature, and the message is still legal.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import orjson

from mcp_sub_server.faults import kinds, points
from mcp_sub_server.faults.kinds import Before, EventLines, EventName, IfFits, LineEnds, Set
from mcp_sub_server.faults.mutation import UNKNOWN_MEMBER
from mcp_sub_server.faults.rewrite import Ask, Fault, Pause
from mcp_sub_server.protocol.jsonrpc import Json, notification, request
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.protocol.transports import STDIO, STREAMABLE
from mcp_sub_server.wire.steps import Raw

_CR, _LF, _CRLF = b"\r", b"\n", b"\r\n"
_HTTP_1_1 = {"http_version": "1.1"}
# No two events of a session may have the same id.
_EVENT_ID = b"${point}-${faults_so_far}"
# The features that send a part of the body ahead of the rest, so that it cannot be made one piece.
_WAITS = ("ping", "pause", "stderr")
_MAX_CUTS = 4


@dataclass(frozen=True)
class Feature:
    name: str
    rule: str
    # By what each does, in words.
    alternatives: Mapping[str, Fault]
    # How often it is drawn, compared with the others.
    weight: float = 1
    # Each alternative is drawn by itself, so a message can have several.
    can_repeat: bool = False
    # The names of earlier features that it cannot go with.
    excludes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Position:
    """Where a message stands in a conversation."""

    revision: Revision
    transport: str
    point: str
    # The message's objects, by path, with the schema definition of each.
    objects: Mapping[str, str]
    # The points of the responses to requests that are in flight together, if any are.
    in_flight: Sequence[str] = ()

    @property
    def has_text(self) -> bool:
        """It holds a text that the client has to return."""
        return self.point in (points.ANSWER, *self.in_flight)

    @property
    def has_head(self) -> bool:
        """It opens the body of an HTTP response."""
        return self.transport == STREAMABLE and self.point != points.UPDATE

    @property
    def is_whole_body(self) -> bool:
        return self.has_head and "result" in self.objects


def features(at: Position, pause: float) -> list[Feature]:
    """`pause` is the time in seconds between two writes that are meant to be two reads."""
    found = [
        *_members(at),
        *_json_text(at),
        *_other_messages(at, pause),
        *(_lines() if at.transport == STDIO else _events(at)),
        *(_http(at) if at.has_head else ()),
        *_writes(at, pause),
    ]
    if at.is_whole_body:
        json_body = {"a JSON body": kinds.JsonBody()}
        found.insert(0, Feature("json", "c.reply-types", json_body, weight=0.7))
    return [feature for feature in found if at.revision in RULES[feature.rule].revisions]


# Members

# A client may rightly do something else because of these.
_MEANINGFUL_OBJECTS = ("ServerCapabilities", "SubscriptionFilter")
_MEANINGFUL_MEMBERS = ("nextCursor", "outputSchema", "execution", "structuredContent", "size")
# The specification's text asks more of these than its schema does.
_VALUES_BY_NAME: dict[str, Sequence[Any]] = {
    "isError": (False,),
    "mimeType": ("text/plain",),
    "lastModified": ("2025-01-12T15:00:58Z", "2025-01-12T15:00:58.123+01:00"),
    "websiteUrl": ("https://example.invalid/", "https://example.invalid:8443/a%20b?c=d#e"),
    "icons": (
        [],
        [{"src": "data:image/png;base64,AAAA"}],
        [{"src": "data:image/png;base64,AAAA", "mimeType": "image/png", "sizes": ["48x48"]}],
    ),
}
_VALUES_BY_TYPE: dict[str, Sequence[Any]] = {
    "string": ("a", "", 'two\n"lines" \\'),
    "boolean": (False, True),
    "number": (1, 0, 0.5),
}
_FREE_VALUES: Json = {
    "a number": 1,
    "null": None,
    "empty arrays and objects": [[], {}, [[{"a": {}}]]],
    "-0, 1.0, 1E+2 and 0.5e-3": b"[-0,1.0,1E+2,0.5e-3]",
    "a string of brackets and quotes": '}{"\\][',
    "members named id, method and error": {"id": 987654, "method": "ping", "error": {"code": 1}},
}
# No other feature goes beyond ASCII, or one defect in decoding would be found once for each.
_TEXTS = {
    "a two-byte character": "é",
    "a four-byte character": "\U0001f9ea",
    "quotes, slashes and a tab": '"\\/\t.',
    "U+2028, U+2029 and U+0085": "\u2028\u2029\u0085.",
    "what looks like SSE fields": "\n\ndata: one\n\nevent: two\n: three",
}


def parts_of(schema: Json, definitions: Json) -> Iterator[Json]:
    """A schema and all that it builds on. Of alternatives, the first."""
    yield schema
    referred = [definitions[schema["$ref"].rpartition("/")[2]]] if "$ref" in schema else []
    for part in (*referred, *schema.get("allOf", ()), *schema.get("anyOf", ())[:1]):
        yield from parts_of(part, definitions)


def members_of(schema: Json, definitions: Json) -> Json:
    parts = reversed(list(parts_of(schema, definitions)))
    return {name: each for part in parts for name, each in part.get("properties", {}).items()}


def _members(at: Position) -> Iterator[Feature]:
    definitions, free_paths = BUILT_IN[at.revision].definitions, {}
    for path, name in at.objects.items():
        if not path or name in _MEANINGFUL_OBJECTS:  # JSON-RPC has no room in its envelope
            continue
        yield from _optional_members(path, definitions[name], definitions)
        is_nested = " " in path
        if "_meta" in members_of(definitions[name], definitions):
            which = "the _meta of an item" if is_nested else "_meta"
            free_paths[which] = f"{path} _meta com.example/note"
        if not is_nested and name != "EmptyResult":
            free_paths["an unknown member"] = f"{path} {UNKNOWN_MEMBER}"
    free = {
        f"{what} in {where}": Set(path, value)
        for what, value in _FREE_VALUES.items()
        for where, path in free_paths.items()
    }
    yield Feature("free members", "rpc.schema", free, weight=0.15, can_repeat=True)
    if at.has_text:
        texts = {f"{k} in the text": kinds.Append("${text_path}", v) for k, v in _TEXTS.items()}
        yield Feature("text", "json.syntax", texts, weight=0.8, can_repeat=True)


def _optional_members(path: str, schema: Json, definitions: Json) -> Iterator[Feature]:
    required = {name for part in parts_of(schema, definitions) for name in part.get("required", ())}
    for name, member in members_of(schema, definitions).items():
        if name in (*required, *_MEANINGFUL_MEMBERS, "_meta"):
            continue
        inner = f"{path} {name}"
        shown = "$." + inner.replace(" ", ".")
        if values := _VALUES_BY_NAME.get(name) or _values_of(member, definitions):
            alternatives: dict[str, Fault] = {
                f"{shown} is {orjson.dumps(value).decode()}": Set(inner, value) for value in values
            }
            alternatives[f"{shown} is left out"] = kinds.Remove(inner)
            yield Feature(inner, "rpc.schema", alternatives, weight=0.5)
        else:
            yield from _optional_members(inner, member, definitions)


def _values_of(schema: Json, definitions: Json) -> Sequence[Any]:
    """Empty for an object."""
    for part in parts_of(schema, definitions):
        if "enum" in part:
            return list(part["enum"])
        if "items" in part:
            items = _values_of(part["items"], definitions)
            return [[], *([item] for item in items), list(items)]
        if str(part.get("type")) in _VALUES_BY_TYPE:
            return _VALUES_BY_TYPE[part["type"]]
    return ()


# The JSON text


def _json_text(at: Position) -> Iterator[Feature]:
    orders = {
        "members in reverse order": kinds.ReverseMembers(),
        **{f"members in random order {n}": kinds.ShuffleMembers(n) for n in range(1, 5)},
    }
    yield Feature("member order", "json.syntax", orders)
    spaces = {
        "a space after each colon and comma": kinds.Pad(b":,", after=b" "),
        "spaces around all punctuation": kinds.Pad(b"{}[]:,", b" ", b" "),
        "tabs around all punctuation": kinds.Pad(b"{}[]:,", b"\t", b"\t"),
    }
    yield Feature("white space", "json.syntax", spaces)
    escapes = {
        "\\u escapes beyond ASCII": kinds.Escape(r"[^\x00-\x7f]"),
        "\\u escapes beyond ASCII, in capitals": kinds.Escape(r"[^\x00-\x7f]", capitals=True),
        "escaped slashes": kinds.Substitute(b"/", rb"\\/"),
        "each i as a \\u escape": kinds.Escape("i"),
        "every character as a \\u escape": kinds.EscapeAll(),
    }
    yield Feature("escapes", "json.syntax", escapes)
    if at.transport != STDIO:
        breaks = {
            "a line break in the JSON": kinds.BreakLine(),
            "an empty line in the JSON": kinds.BreakLine(2),
            "JSON indented over many lines": kinds.Indent(),
        }
        # In an event stream each line is a data field, which the client has to join to the rest.
        yield Feature("line breaks", "sse.fields", breaks)


# Other messages


def _other_messages(at: Position, pause: float) -> Iterator[Feature]:
    def around(name: str, rule: str, alternatives: Mapping[str, Fault], weight: float) -> Feature:
        return Feature(name, rule, alternatives, weight, excludes=("json",))

    def progress(*steps: Json) -> Fault:
        sent = ({"progressToken": "${progress_token}", **step} for step in steps)
        messages = (notification("notifications/progress", params) for params in sent)
        return IfFits(Before(*messages), {"has_progress_token": True})

    def log(**params: Any) -> Fault:
        # The highest level, which passes whatever level the client has set.
        return Before(notification("notifications/message", {"level": "emergency", **params}))

    if at.has_head:
        yield around("pause", "http.framing", {"a pause after the head": Before(Pause(pause))}, 0.4)
        priming = Before(Raw(b"id: start-%b\ndata:\n\n" % _EVENT_ID))
        yield around("priming", "http.prime", {"a priming event first": priming}, 1)
    if at.has_text:
        fractions = ({"progress": n, "total": 1} for n in (0, 0.5, 1))
        steps = {
            "a progress notification first": progress({"progress": 1}),
            "three progress notifications first": progress(*fractions),
        }
        yield around("progress", "progress.order", steps, 1)
    if (at.has_text or at.point == points.UPDATE) and not at.revision.modern:
        logs = {
            "a log message first": log(data="a"),
            "a log message with an id in its data first": log(logger="a", data={"id": "${id}"}),
        }
        yield around("log", "rpc.reply", logs, 1)
        ping = Before(Ask(request(f"ping-{_EVENT_ID.decode()}", "ping")))
        yield around("ping", "c.ping", {"a ping first": ping}, 0.5)
    if at.in_flight and at.point == at.in_flight[0]:
        _, *orders = permutations(range(1, len(at.in_flight) + 1))
        reordered = {
            f"the calls answered in the order {', '.join(map(str, order))}": kinds.Reorder(order)
            for order in orders
        }
        yield Feature("order", "rpc.reply", reordered, weight=3)


# Framing


def _lines() -> Iterator[Feature]:
    yield Feature("line ends", "stdio.lines", {"lines that end in CRLF": LineEnds((_CRLF,))})
    logged = {"a line on stderr first": Before(Raw(b"working\n", "stderr"))}
    yield Feature("stderr", "stdio.stderr", logged, weight=0.5)


def _events(at: Position) -> Iterator[Feature]:
    def of_sse(name: str, rule: str, alternatives: Mapping[str, Fault], **more: Any) -> Feature:
        return Feature(name, rule, alternatives, excludes=("json",), **more)

    # An LF never follows a CR, since the two would be one line end. Nor is a CR the last byte: a
    # parser may wait to see what follows it.
    ends = {
        "lines that end in CRLF": LineEnds((_CRLF,)),
        "lines that end in CRLF and LF in turn": LineEnds((_CRLF, _LF)),
        "lines that end in CR": LineEnds((_CR,), last=_CRLF),
        "lines that end in LF, CR and CRLF in turn": LineEnds((_LF, _CR, _CRLF), last=_CRLF),
    }
    yield of_sse("line ends", "sse.lines", ends, weight=1.4)
    yield of_sse("colon", "sse.fields", {"no space after a field's colon": kinds.NoSpace()})
    names = {
        "the event name after the data": EventName(after_data=(b"event: message",)),
        "an event name that a later one overrides": EventName(
            (b"event: other", b"event: message"),
        ),
    }
    if at.transport == STREAMABLE:  # HTTP+SSE asks for the name
        names = {
            "no event name": EventName(),
            "an empty event name": EventName((b"event:",)),
        } | names
    yield of_sse("event name", "sse.fields", names)
    ignored = {
        "comments": {
            "a comment before the event": EventLines((b": a",)),
            "a comment before the data": EventLines(before_data=(b":",)),
            "a comment and a blank line before the event": EventLines((b": keep-alive", b"")),
            "a comment that looks like data": EventLines(before_data=(b":data: {}",)),
            "a comment after the event": EventLines(last=(b": a", b"")),
        },
        "unknown fields": {
            "an unknown field": EventLines((b"origin: here",)),
            "an unknown field whose name begins with data": EventLines((b"database: main",)),
            "a field named Data": EventLines(before_data=(b"Data: {}",)),
            "an unknown field with no colon": EventLines(before_data=(b"flag",)),
            "a retry that is no number": EventLines((b"retry: soon",)),
        },
        "empty blocks": {
            "a blank line before the event": EventLines((b"",)),
            "a blank line after the event": EventLines(last=(b"",)),
            "a block with a name and no data first": EventLines((b"event: other", b"")),
        },
    }
    for name, alternatives in ignored.items():
        yield of_sse(name, "sse.fields", alternatives, weight=0.3, can_repeat=True)
    if at.transport == STREAMABLE and at.revision.resumption:
        resumption = {
            "an event id": EventLines((b"id: " + _EVENT_ID,)),
            "an id in a block with no data first": EventLines((b"id: mark: " + _EVENT_ID, b"")),
            "a retry in a block with no data first": EventLines((b"retry: 10", b"")),
        }
        yield of_sse("resumption", "sse.fields", resumption, weight=0.5, can_repeat=True)
    if at.has_head:
        yield of_sse("mark", "sse.lines", {"a byte order mark": kinds.ByteOrderMark()}, weight=0.6)


def _http(at: Position) -> Iterator[Feature]:
    def of_head(name: str, alternatives: Mapping[str, Fault], weight: float = 0.6) -> Feature:
        return Feature(name, "http.semantics", alternatives, weight)

    parameters = ("; charset=utf-8", ";charset=UTF-8", ' ; charset="utf-8"')
    charsets = {f"{each!r} after the media type": kinds.MediaType(each) for each in parameters}
    yield of_head("charset", charsets, 1)
    if not at.revision.modern:  # whose text says that header values are case-sensitive
        yield of_head("capitals", {"capitals in the media type": kinds.MediaType(capitals=True)})
    yield of_head("header names", {"header names in lower case": kinds.LowerCaseHeaders()})
    yield of_head("headers", {"an unknown header": kinds.RepeatHeader("X-Note", 'a, "b;c": d')})
    hints = kinds.Interim(103, {"Link": "</viewer>; rel=preload"})
    yield of_head("interim", {"a 103 before the response": IfFits(hints, _HTTP_1_1)}, 0.4)
    delimiters = {
        "a body that ends with the connection": kinds.Delimit("close"),
        "a body in chunks": kinds.Delimit("chunked"),
    }
    yield Feature("delimiter", "http.framing", delimiters)
    if not at.is_whole_body:
        return
    gzip = {"a body in gzip": IfFits(kinds.Encode("gzip"), {"offers_gzip": True})}
    yield Feature("gzip", "http.semantics", gzip, weight=0.6, excludes=_WAITS)
    length = {"an event stream with a Content-Length": kinds.ContentLength()}
    yield Feature("length", "http.framing", length, excludes=(*_WAITS, "json", "delimiter"))
    templates = {
        "a chunk size with leading zeros": b"00%X\r\n%b\r\n000\r\n\r\n",
        "chunk extensions": b'%x;note="a b"\r\n%b\r\n0;last\r\n\r\n',
        "a trailer field": b"%x\r\n%b\r\n0\r\nServer-Timing: total;dur=1\r\n\r\n",
    }
    chunks = {what: IfFits(kinds.OneChunk(each), _HTTP_1_1) for what, each in templates.items()}
    # A trace has these chunk lines in the body, where only a plain event stream can bear them.
    others = ("json", "delimiter", "length", "gzip", "mark")
    yield Feature("chunks", "http.framing", chunks, weight=2, excludes=(*_WAITS, *others))


def _writes(at: Position, pause: float) -> Iterator[Feature]:
    rule = "stdio.lines" if at.transport == STDIO else "http.framing"
    together = {"the message in one write with those before it": kinds.OneWrite()}
    yield Feature("one write", rule, together, excludes=(*_WAITS, "json"))
    places = {
        "after the first byte": rb"(?<=^.)",
        "after 40 bytes": rb"(?<=^.{40})(?=.)",
        "before the last byte": rb"(?=.\Z)",
        "before a line end": rb"(?<=[^\r\n])(?=[\r\n])",
        "after an LF": rb"(?<=\n)(?=.)",
        "after a CR": rb"(?<=\r)(?=.)",
        "within the name of a data field": rb"(?<=da)(?=ta:)",
        "after the colon of a data field": rb"(?<=data:)",
        "within an escape": rb"(?<=\\)",
        "within a character": rb"(?=[\x80-\xbf])",
    }
    splits = {
        f"a read that ends {where}": IfFits(kinds.Split(pattern, pause, _MAX_CUTS))
        for where, pattern in places.items()
    }
    yield Feature("splits", rule, splits, weight=0.6, can_repeat=True)
