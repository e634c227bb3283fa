"""The line and the headers of an HTTP request."""

from functools import lru_cache

from aiohttp import HttpVersion, web

from mcp_sub_server.protocol.headers import accepted_types
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.wire.capacity import FREE_BYTES

RawHeaders = tuple[tuple[bytes, bytes], ...]


class RequestHead:
    __slots__ = ("_values", "accepted", "fields", "is_preflight", "size")

    def __init__(self, verb: str, target: str, version: HttpVersion, headers: RawHeaders) -> None:
        self._values: dict[str, str] = {}
        self.size = 0
        for raw_name, raw_value in headers:
            self.size += len(raw_name) + len(raw_value)
            name, value = raw_name.lower().decode("latin-1"), raw_value.decode("latin-1")
            if name in self._values:
                value = f"{self._values[name]}, {value}"
            self._values[name] = value.strip(" \t")
        self.is_preflight = verb == "OPTIONS" and "access-control-request-method" in self._values
        self.accepted = accepted_types(self._values.get("accept", ""))
        # For the trace.
        self.fields: Json = {
            "verb": verb,
            "target": target.encode(errors="surrogateescape"),
            "http": "1.1" if version.minor else "1.0",
            "headers": headers,
            "head_bytes": self.size,
        }

    def header(self, name: str) -> str | None:
        """A header's value, repeats joined as HTTP joins them, each byte as one character."""
        return self._values.get(name.lower())


_recent = lru_cache(maxsize=256)(RequestHead)


def head_of(request: web.BaseRequest) -> RequestHead:
    """A client's requests mostly have the same head, which they and their records then share."""
    head = _recent(request.method, request.raw_path, request.version, request.raw_headers)
    if head.size > FREE_BYTES:  # too large to keep
        _recent.cache_clear()
        accepted_types.cache_clear()
    return head
