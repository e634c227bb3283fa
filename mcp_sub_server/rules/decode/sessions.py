"""Which conversation, and which transport, an HTTP exchange belongs to."""

from collections.abc import Hashable
from typing import NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit

from mcp_sub_server.protocol import headers
from mcp_sub_server.rules.decode.messages import HttpExchange, Transport
from mcp_sub_server.rules.decode.recent import Recent
from mcp_sub_server.trace.redaction import REDACTED


class _Address(NamedTuple):
    path: str
    query: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, url: str, base: str = "") -> "_Address":
        try:
            parts = urlsplit(urljoin(base, url))
        except ValueError:
            return cls(url, ())
        return cls(parts.path.rstrip("/"), tuple(sorted(parse_qsl(parts.query))))

    def hidden_like(self, other: "_Address") -> "_Address":
        """Redacted wherever the other is."""
        hidden = {name for name, value in other.query if value == REDACTED}
        query = tuple((name, REDACTED if name in hidden else value) for name, value in self.query)
        return self._replace(query=query)


class Sessions:
    """A session's conversation is that of the exchange in which the server named it."""

    def __init__(self) -> None:
        self._by_id: Recent[str, Hashable] = Recent()
        self._by_endpoint: Recent[_Address, Hashable] = Recent()
        self._endpoint_paths: Recent[str, None] = Recent()
        self._mcp_paths: Recent[str, None] = Recent()

    def place(self, exchange: HttpExchange) -> tuple[Transport, Hashable]:
        """The transport of a request, and its session's conversation or None."""
        if session_id := exchange.header(headers.SESSION_ID):
            return "streamable-http", self._by_id.get(session_id, session_id)
        address = _Address.of(exchange.target)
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
        address = _Address.of(url.strip(), stream.target)
        self._by_endpoint[address] = conversation
        self._endpoint_paths[address.path] = None

    def is_mcp(self, exchange: HttpExchange, body: bytes) -> bool:
        """False for other traffic to the same server, such as OAuth or a browser's."""
        address = _Address.of(exchange.target)
        if b"jsonrpc" in body or any(name.startswith("mcp-") for name in exchange.request_headers):
            self._mcp_paths[address.path] = None
        return (
            address.path.endswith("/mcp")
            or address.path in self._mcp_paths
            or address.path in self._endpoint_paths
            or "text/event-stream" in (exchange.header("Accept") or "")
        )

    def _stream_of(self, address: _Address) -> Hashable:
        if address in self._by_endpoint or address.path not in self._endpoint_paths:
            return self._by_endpoint.get(address)
        for endpoint in reversed(self._by_endpoint):
            if endpoint.hidden_like(address) == address.hidden_like(endpoint):
                return self._by_endpoint[endpoint]
        return None
