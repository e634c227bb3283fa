"""The line and the headers of an HTTP request."""

from collections.abc import Callable
from functools import lru_cache

from aiohttp import HttpVersion, web
from multidict import CIMultiDict

from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE, accepted_types, media_type
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.wire.capacity import FREE_BYTES

RawHeaders = tuple[tuple[bytes, bytes], ...]


class RequestHead:
    __slots__ = (
        "accepted",
        "fields",
        "header",
        "is_json",
        "is_preflight",
        "size",
        "verb",
    )

    def __init__(self, verb: str, target: str, version: HttpVersion, headers: RawHeaders) -> None:
        values: CIMultiDict[str] = CIMultiDict()
        self.size = 0
        for raw_name, raw_value in headers:
            self.size += len(raw_name) + len(raw_value)
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            if name in values:
                value = f"{values[name]}, {value}"
            values[name] = value.strip(" \t")
        self.verb = verb
        # Looks up a header. Repeats are joined as HTTP joins them, and each byte is one character.
        self.header: Callable[[str], str | None] = values.get
        self.is_preflight = verb == "OPTIONS" and "Access-Control-Request-Method" in values
        self.accepted = accepted_types(values.get("Accept", ""))
        self.is_json = media_type(values.get("Content-Type", "")) == JSON_MEDIA_TYPE
        # For the trace.
        self.fields: Json = {
            "verb": verb,
            "target": target.encode(errors="surrogateescape"),
            "http": "1.1" if version.minor else "1.0",
            "headers": headers,
            "head_bytes": self.size,
        }


_recent = lru_cache(maxsize=256)(RequestHead)


def head_of(request: web.BaseRequest) -> RequestHead:
    """A client's requests mostly have the same head, which they and their records then share."""
    head = _recent(request.method, request.raw_path, request.version, request.raw_headers)
    if head.size > FREE_BYTES:  # too large to keep
        _recent.cache_clear()
        accepted_types.cache_clear()
    return head
