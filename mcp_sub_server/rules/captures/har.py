"""HAR, the HTTP archive that browsers and proxies export."""

import base64
import re
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from mcp_sub_server.protocol import headers, meta, sse
from mcp_sub_server.protocol.jsonrpc import is_id
from mcp_sub_server.rules.captures.capture import (
    Found,
    Headers,
    Run,
    UnreadableCapture,
    to_bytes,
)
from mcp_sub_server.rules.captures.spans import LineCounter
from mcp_sub_server.rules.decode import json_text
from mcp_sub_server.rules.model import member, members

_MARKS_OF_HAR = (r'"log"\s*:\s*\{', r'"entries"\s*:\s*\[', r'"request"\s*:')
_NO_BODY = "the HAR does not hold this body"


@dataclass(slots=True)
class _Entry:
    verb: str
    origin: str
    target: str
    time: float
    request_headers: Headers
    request: Found
    status: int
    response_headers: Headers
    response_line: int
    # The response's messages that have not been added to the run yet.
    waiting: deque[Found]
    wire: int = 0
    # What the requests since this one began have opened: see `_opens`.
    opened: set[Hashable] = field(default_factory=set)

    @property
    def place(self) -> tuple[str, str]:
        return self.origin, self.target.partition("?")[0]


def read(text: str) -> list[Run]:
    """A run for each origin. Of the entries, only those at a path that has any JSON-RPC."""
    if not all(re.search(mark, text) for mark in _MARKS_OF_HAR):
        return []
    document = json_text.parse(to_bytes(text))
    if not isinstance(listed := member(document.value, "log", "entries"), list):
        why = document.not_json or document.beyond_limit or "log.entries is not a list"
        raise UnreadableCapture(f"it is not a whole HAR: {why}")
    requests, responses = _lines_of("request", text), _lines_of("response", text)
    entries = []
    for number, value in enumerate(listed, 1):
        try:
            entries.append(_entry(value, next(requests, 1), next(responses, 1)))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UnreadableCapture(f"entry {number} of the HAR is damaged: {error!r}") from None
    places = {
        it.place
        for it in entries
        if any("jsonrpc" in each.text for each in (it.request, *it.waiting))
    }
    by_origin: dict[str, list[_Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.time):
        if entry.place in places:
            by_origin.setdefault(entry.origin, []).append(entry)
    if not by_origin:
        raise UnreadableCapture("the HAR holds no frames: export it with the bodies")
    return [_run(origin, each) for origin, each in by_origin.items()]


def _lines_of(name: str, text: str) -> Iterator[int]:
    lines = LineCounter(text)
    return (lines.at(match.start()) for match in re.finditer(rf'"{name}"\s*:\s*\{{', text))


def _entry(value: Any, request_line: int, response_line: int) -> _Entry:
    request, response = value["request"], members(value, "response")
    url, time = urlsplit(request["url"]), 0.0
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value.get("startedDateTime"))).timestamp()
    response_headers = _headers(response)
    return _Entry(
        str(request["method"]),
        url.netloc.rpartition("@")[2],
        url.path + (f"?{url.query}" if url.query else ""),
        time,
        _headers(request),
        Found(request_line, str(member(request, "postData", "text") or "")),
        int(response.get("status") or 0),
        response_headers,
        response_line,
        deque(_messages(value, response_line, response_headers)),
    )


def _headers(message: Any) -> Headers:
    pairs = ((str(it["name"]), str(it["value"])) for it in message.get("headers", ()))
    return [pair for pair in pairs if not pair[0].startswith(":")]  # HTTP/2's own


def _messages(entry: Any, line: int, response_headers: Headers) -> Iterator[Found]:
    content, blank = members(entry, "response", "content"), Found(line, "", "server")
    body = str(content.get("text") or "").encode()
    body = base64.b64decode(body) if content.get("encoding") == "base64" else body
    types = [it for name, it in response_headers if name.lower() == "content-type"]
    is_stream = sse.MEDIA_TYPE in map(headers.media_type, types)
    if not body and "_eventSourceMessages" in entry:  # where Chrome keeps an EventSource's events
        events = [(str(it["eventName"]), str(it["data"])) for it in entry["_eventSourceMessages"]]
    elif is_stream:
        parsed = sse.Parser(len(body) + 2).feed(body + b"\n\n")
        events = [(it.type, it.data.decode(errors="surrogateescape")) for it in parsed]
    else:
        events = [("message", body.decode(errors="surrogateescape"))]
    yield from (replace(blank, event_type=kind, text=text) for kind, text in events if text.strip())
    if not (body or "_eventSourceMessages" in entry) and (is_stream or content.get("size", 0) > 0):
        yield replace(blank, unreadable=_NO_BODY)


def _run(origin: str, entries: list[_Entry]) -> Run:
    """A HAR does not say when a stream's messages came, so each follows what it refers to."""
    run = Run(origin)
    streams: list[_Entry] = []
    opened_by = [_opens(entry.request) for entry in entries]
    last_opened = {key: wire for wire, keys in enumerate(opened_by, 1) for key in keys}
    for wire, entry in enumerate(entries, 1):
        run.time, entry.wire = entry.time, wire
        run.add_request(wire, entry.verb, entry.target, entry.request_headers, entry.request)
        run.add_response_head(entry.response_line, wire, entry.status, entry.response_headers)
        streams = [*(it for it in streams if it.waiting), entry]
        for stream in streams:
            stream.opened.update(opened_by[wire - 1])
            while stream.waiting:
                key = _refers_to(stream.waiting[0]) if stream.verb == "GET" else None
                if key not in stream.opened and last_opened.get(key, 0) > wire:
                    break
                run.add_message(stream.waiting.popleft(), stream.wire)
    return run


def _opens(request: Found) -> list[Hashable]:
    value = json_text.parse(request.data).value
    if not isinstance(method := member(value, "method"), str):
        return []
    named = [("id", value.get("id")), ("token", meta.of(value).get("progressToken"))]
    if method == "resources/subscribe":
        named.append(("uri", member(value, "params", "uri")))
    return [key for key in named if is_id(key[1])]


def _refers_to(message: Found) -> Hashable:
    value = json_text.parse(message.data).value
    named = (
        ("id", None if member(value, "method") else member(value, "id")),
        ("token", member(value, "params", "progressToken")),
        ("uri", member(value, "params", "uri")),
    )
    return next((key for key in named if is_id(key[1])), None)
