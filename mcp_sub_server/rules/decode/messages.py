"""The decoder's output: messages, and the HTTP exchanges that carried them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_sub_server.protocol.jsonrpc import Json, RequestId, is_id, member
from mcp_sub_server.protocol.oauth import parameters_in
from mcp_sub_server.rules.model import Side

Transport = Literal["streamable-http", "http+sse", "stdio"]


@dataclass(slots=True, eq=False)
class HttpExchange:
    """One request and its response. The decoder fills in the response as its records come."""

    # Empty where the trace or the capture lacks the request.
    verb: str = ""
    target: str = ""
    # By lower-case name, with repeats joined and credentials redacted.
    request_headers: dict[str, str] = field(default_factory=dict)
    # 0 until the response's head has come.
    status: int = 0
    response_headers: dict[str, str] = field(default_factory=dict)
    closed_by: Side | None = None
    # The numbers of the records of the request, the response's head and the close. 0 for none.
    request_record: int = 0
    response_record: int = 0
    close_record: int = 0
    response_time: float = 0
    close_time: float = 0
    # What an event stream had set when it closed.
    last_event_id: str | None = None
    retry_ms: int | None = None
    # For a request of a sign-in: which step it is. See `decoder.sign_in_step`.
    sign_in_step: str = ""

    @property
    def query(self) -> dict[str, str]:
        return parameters_in(self.target.partition("?")[2])

    def header(self, name: str) -> str | None:
        return self.request_headers.get(name.lower())

    def response_header(self, name: str) -> str | None:
        return self.response_headers.get(name.lower())

    def was_closed_before(self, record: int) -> bool:
        return 0 < self.close_record < record


@dataclass(slots=True, eq=False)
class DecodedMessage:
    """One JSON-RPC message, or bytes sent in place of one. A batch has one for each member."""

    # The number and the time of the record that completes it.
    record: int
    time: float
    wire: int
    # None where a capture does not say.
    sender: Side | None
    # The scope of ids and subscriptions: a session, a pair of pipes, or else one exchange.
    conversation: Hashable
    # None where a capture does not say.
    transport: Transport | None = None
    exchange: HttpExchange | None = None
    # Any JSON value. None also where it `has_no_value`.
    value: Any = None
    # Its text without the framing; for a member of a batch, that of the whole batch.
    data: bytes = b""
    batch: list[Any] | None = None
    index_in_batch: int = 0
    # Why `data` is not JSON.
    not_json: str = ""
    # Why the message is not read, although its sender may not be at fault.
    unreadable: str = ""
    # True for the head of an HTTP response, or of a request with no body: see `Decoder`.
    head_only: bool = False
    # A step of a sign-in is no JSON-RPC, so it is `head_only`. This is its query, form or JSON.
    document: Json | None = None
    # The SSE stream's last event id as of this message.
    event_id: str | None = None
    # The conversation is known to begin with this message.
    is_first: bool = False
    # How many times records were lost before it.
    gaps: int = 0

    @property
    def after_gap(self) -> bool:
        """If so, nothing follows from the absence of an earlier message."""
        return self.gaps > 0

    @property
    def has_no_value(self) -> bool:
        return bool(self.not_json or self.unreadable or self.head_only)

    @property
    def method(self) -> str | None:
        method = member(self.value, "method")
        return method if isinstance(method, str) else None

    @property
    def id(self) -> RequestId | None:
        """None also for an id that is neither a string nor an integer."""
        value = member(self.value, "id")
        return value if is_id(value) else None

    @property
    def is_request(self) -> bool:
        return self.method is not None and "id" in self.value

    @property
    def is_response(self) -> bool:
        return isinstance(self.value, dict) and "method" not in self.value
