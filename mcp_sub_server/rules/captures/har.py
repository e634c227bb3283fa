"""HAR, the HTTP archive that browsers and proxies export.

A HAR holds all that a page loaded, so only the entries of MCP endpoints are read. Each entry gives
a request, a response's head and the response's messages, at the times in its `timings`.

Exporters differ on event streams. Firefox keeps the body, with no time for each event. Chromium
lists the events with their times in `_eventSourceMessages`, keeps the body only of a stream that
has ended, and by default leaves out each event's data.
"""

import base64
import re
from collections import deque
from collections.abc import Container, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf
from typing import Any
from urllib.parse import urlsplit

from mcp_sub_server.protocol import headers, meta, sse
from mcp_sub_server.protocol.jsonrpc import is_id, member, members
from mcp_sub_server.protocol.oauth import Url, bearer_challenge, strings_in
from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures import logs
from mcp_sub_server.rules.captures.capture import (
    CapturedRun,
    Found,
    HeaderList,
    LineCounter,
    UnreadableCapture,
    bounded,
    to_bytes,
)
from mcp_sub_server.rules.checks.message import sender_of
from mcp_sub_server.rules.decoder import sign_in_step

_MARKS_OF_HAR = (r'"log"\s*:\s*\{', r'"entries"\s*:\s*\[', r'"request"\s*:|"creator"\s*:')
_NO_BODY = "the HAR does not hold this body"
_NO_DATA = "the HAR leaves out this event's data: in Chrome, export the HAR with sensitive data"


@dataclass(slots=True)
class _HarEntry:
    verb: str
    origin: str
    target: str
    time: float
    request_headers: HeaderList
    request: Found
    status: int
    response_headers: HeaderList
    response_line: int
    response_time: float
    # The response's messages that have not been added to the run yet.
    waiting: deque[Found]
    wire: int = 0
    # The ids, tokens and URIs of the requests since this one began: see `_opens`.
    opened: set[Hashable] = field(default_factory=set)

    @property
    def endpoint(self) -> tuple[str, str]:
        return self.origin, self.target.partition("?")[0]

    @property
    def has_mcp_header(self) -> bool:
        return any(name.lower().startswith("mcp-") for name, _ in self.request_headers)

    def is_sign_in(self, metadata_paths: Container[str]) -> bool:
        return sign_in_step(self.verb, self.target, self.request.data, metadata_paths) is not None

    @property
    def is_page_load(self) -> bool:
        is_stream = _is_stream(self.response_headers)
        return self.verb == "GET" and not (is_stream or self.has_mcp_header)


def read(text: str) -> list[CapturedRun]:
    """A run for each origin that has an MCP endpoint."""
    if not all(re.search(mark, text) for mark in _MARKS_OF_HAR):
        return []
    document = parse_json(to_bytes(text))
    if not isinstance(listed := member(document.value, "log", "entries"), list):
        why = document.not_json or document.beyond_limit or "log.entries is not a list"
        raise UnreadableCapture(f"it is not a whole HAR: {why}")
    requests, responses = _lines_of("request", text), _lines_of("response", text)
    entries = []
    for number, value in enumerate(bounded(listed), 1):
        try:
            entries.append(_entry(value, next(requests, 1), next(responses, 1)))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UnreadableCapture(f"entry {number} of the HAR is damaged: {cause}") from None
    entries.sort(key=lambda entry: entry.time)
    _restore_endpoint_events(entries)
    named = set(_metadata_paths(entries))
    steps = [entry for entry in entries if entry.is_sign_in(named)]
    endpoints = {each.endpoint for each in entries if _is_mcp(each) and not each.is_sign_in(named)}
    by_origin: dict[str, list[_HarEntry]] = {}
    for entry in entries:
        if entry.endpoint in endpoints and not entry.is_page_load:
            by_origin.setdefault(entry.origin, []).append(entry)
    if not by_origin:
        raise UnreadableCapture("the HAR holds no frames: none of its requests is to an MCP server")
    return [
        _run(origin, _with_sign_in(origin, group, steps)) for origin, group in by_origin.items()
    ]


def _metadata_paths(entries: list[_HarEntry]) -> Iterator[str]:
    for entry in entries:
        for name, value in entry.response_headers:
            if name.lower() == "www-authenticate":
                yield Url.of(member(bearer_challenge(value), "resource_metadata")).path


def _with_sign_in(origin: str, own: list[_HarEntry], steps: list[_HarEntry]) -> list[_HarEntry]:
    """A browser signs in to other things too, so only the server's own issuers count."""
    origins = {origin}
    for entry in steps:
        for found in entry.waiting if entry.origin == origin else ():
            issuers = member(parse_json(found.data).value, "authorization_servers")
            origins.update(
                Url.of(issuer).origin.partition("//")[2] for issuer in strings_in(issuers)
            )
    # Copies, since two servers may share an issuer.
    added = [replace(step, waiting=step.waiting.copy()) for step in steps if step.origin in origins]
    for entry in own + added if added else ():
        if all(name.lower() != "host" for name, _ in entry.request_headers):  # as in HTTP/2
            entry.request_headers = [("Host", entry.origin), *entry.request_headers]
    return sorted(own + added, key=lambda entry: (entry.time, entry.request.line)) if added else own


def _lines_of(name: str, text: str) -> Iterator[int]:
    lines = LineCounter(text)
    return (lines.at(match.start()) for match in re.finditer(rf'"{name}"\s*:\s*\{{', text))


def _entry(value: Any, request_line: int, response_line: int) -> _HarEntry:
    request, response = value["request"], members(value, "response")
    url, start = urlsplit(request["url"]), 0.0
    with suppress(ValueError):
        start = datetime.fromisoformat(str(value.get("startedDateTime"))).timestamp()

    def time_after(*phases: str) -> float:
        """A phase that did not happen has the time -1."""
        milliseconds = [max(member(value, "timings", phase) or 0, 0) for phase in phases]
        return start + sum(milliseconds) / 1000 if start and any(milliseconds) else 0

    before_body = ("blocked", "dns", "connect", "send", "wait")
    sent = Found(request_line, str(member(request, "postData", "text") or ""))
    _excuse_cut(sent, len(sent.data) < (request.get("bodySize") or 0))
    return _HarEntry(
        str(request["method"]),
        url.netloc.rpartition("@")[2],
        url.path + (f"?{url.query}" if url.query else ""),
        start,
        _headers(request),
        sent,
        int(response.get("status") or 0),
        _headers(response),
        response_line,
        time_after(*before_body) or start,
        deque(_messages(value, response_line, time_after(*before_body, "receive"))),
    )


def _headers(message: Any) -> HeaderList:
    pairs = ((str(header["name"]), str(header["value"])) for header in message.get("headers", ()))
    return [pair for pair in pairs if not pair[0].startswith(":")]  # HTTP/2's pseudo-headers


def _is_stream(response_headers: HeaderList) -> bool:
    types = [value for name, value in response_headers if name.lower() == "content-type"]
    return sse.MEDIA_TYPE in map(headers.media_type, types)


def _messages(entry: Any, line: int, end_time: float) -> list[Found]:
    def message(data: bytes, event_type: str = "message", unreadable: str = "") -> Found:
        return Found(line, data.decode(errors="surrogateescape"), "server", unreadable, event_type)

    content = members(entry, "response", "content")
    body, size = str(content.get("text") or "").encode(), content.get("size") or 0
    body = base64.b64decode(body) if content.get("encoding") == "base64" else body
    is_stream = _is_stream(_headers(members(entry, "response")))
    events = []
    for listed in entry.get("_eventSourceMessages") or ():
        data, event_type = str(listed.get("data", "")), str(listed.get("eventName") or "message")
        events.append(message(data.encode(), event_type, "" if "data" in listed else _NO_DATA))
        events[-1].time = float(listed.get("time") or 0)
    if not body:
        is_missing = not events and (is_stream or size > 0)
        messages = [message(b"", unreadable=_NO_BODY)] if is_missing else events
    elif is_stream:
        parser = sse.Parser(len(body) + 2)
        messages = [message(event.data, event.type) for event in parser.feed(body)]
        if len(events) == len(messages):
            for found, event in zip(messages, events, strict=True):
                found.time = event.time
        for unfinished in parser.feed(b"\n\n"):
            messages.append(message(unfinished.data, unfinished.type))
            _excuse_cut(messages[-1], is_cut=True)
    else:
        messages = [message(body)]
        _excuse_cut(messages[0], len(body) < size or bool(member(entry, "response", "_error")))
    # A POST's response ends with its last message. A GET's stream may stay open long after.
    if messages and entry["request"]["method"] != "GET":
        messages[-1].time = messages[-1].time or end_time
    return [found for found in messages if found.text.strip() or found.unreadable]


def _excuse_cut(found: Found, is_cut: bool) -> None:
    if is_cut and found.text and parse_json(found.data).not_json:
        found.unreadable = logs.ENDS_INSIDE


def _is_mcp(entry: _HarEntry) -> bool:
    """A script or a document may mention JSON-RPC, and other protocols use it too."""
    if entry.has_mcp_header or any(found.event_type == "endpoint" for found in entry.waiting):
        return True
    if entry.verb == "POST" and entry.endpoint[1].rstrip("/").endswith("/mcp"):
        return True
    sent = [entry.request, *(() if entry.is_page_load else entry.waiting)]
    values = (parse_json(found.data).value for found in sent)
    batches = (value if isinstance(value, list) else [value] for value in values)
    return any(
        member(frame, "jsonrpc") and sender_of(frame) for batch in batches for frame in batch
    )


def _restore_endpoint_events(entries: list[_HarEntry]) -> None:
    """HTTP+SSE gives its URL in a stream's first event. If that is lost, the next POST shows it."""
    stream = None
    for entry in entries:
        first = entry.waiting[0] if entry.waiting else Found(0, "")
        if entry.verb == "GET" and not entry.is_page_load and not entry.has_mcp_header:
            is_lost = first.unreadable and (first.event_type == "endpoint" or not first.time)
            stream = entry if is_lost else stream
        elif stream and entry.status == 202 and '"initialize"' in entry.request.text:
            lost = stream.waiting[0]
            if lost.event_type == "endpoint":
                stream.waiting.popleft()
            restored = Found(lost.line, entry.target, "server", "", "endpoint", time=lost.time)
            stream.waiting.appendleft(restored)
            stream = None


def _run(origin: str, entries: list[_HarEntry]) -> CapturedRun:
    """A response follows its request. The messages of a GET's stream go where they belong."""
    run = CapturedRun(origin, has_exact_times=True)
    streams: list[_HarEntry] = []
    opened_by = [_opens(entry.request) for entry in entries]
    last_opened = {key: wire for wire, keys in enumerate(opened_by, 1) for key in keys}

    def comes_later(stream: _HarEntry, wire: int) -> bool:
        """By the message's time, or else because it refers to a request that is still to come."""
        message = stream.waiting[0]
        if message.unreadable == _NO_BODY:  # it may have answered any request
            return wire < len(entries)
        if message.event_type == "endpoint":
            return False
        key = _refers_to(message)
        is_early = key not in stream.opened and last_opened.get(key, 0) > wire
        return is_early or message.time > (entries[wire].time if wire < len(entries) else inf)

    for wire, entry in enumerate(entries, 1):
        run.time, entry.wire = entry.time, wire
        run.add_request(wire, entry.verb, entry.target, entry.request_headers, entry.request)
        run.time = entry.response_time
        run.add_response_head(entry.response_line, wire, entry.status, entry.response_headers)
        streams = [entry, *(stream for stream in streams if stream.waiting)]
        for stream in streams:
            stream.opened.update(opened_by[wire - 1])
            while stream.waiting and not (stream.verb == "GET" and comes_later(stream, wire)):
                message = stream.waiting.popleft()
                # Only a reply's time is shown as a duration, so no reply gets one that is a guess.
                is_reply = member(parse_json(message.data).value, "method") is None
                if is_reply and message.event_type == "message" and not message.unreadable:
                    run.time = message.time
                run.add_message(message, stream.wire)
    return run


def _opens(request: Found) -> list[Hashable]:
    """What later messages may refer to: the request's id, progress token and subscribed URI."""
    value = parse_json(request.data).value
    if not isinstance(method := member(value, "method"), str):
        return []
    named = [("id", value.get("id")), ("token", meta.of(value).get("progressToken"))]
    if method == "resources/subscribe":
        named.append(("uri", member(value, "params", "uri")))
    return [key for key in named if is_id(key[1])]


def _refers_to(message: Found) -> Hashable:
    value = parse_json(message.data).value
    named = (
        ("id", None if member(value, "method") else member(value, "id")),
        ("token", member(value, "params", "progressToken")),
        ("uri", member(value, "params", "uri")),
    )
    return next((key for key in named if is_id(key[1])), None)
