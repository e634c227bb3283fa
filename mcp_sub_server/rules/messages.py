"""What the rule engine works on, and what it gives back.

The decoder turns a trace's records into `DecodedMessage`s, each with the `HttpExchange` that
carried it, if any. The engine wraps each in a `CheckedMessage`, which adds what was inferred about
it, such as its sender and its revision, and the `Problem`s that were found in it.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_sub_server.protocol.jsonrpc import Json, RequestId, is_id, member
from mcp_sub_server.protocol.oauth import parameters_in
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES, Level

Side = Literal["client", "server"]
SIDES: tuple[Side, Side] = ("client", "server")
OTHER_SIDE: dict[Side, Side] = {"client": "server", "server": "client"}


@dataclass(frozen=True, slots=True)
class Problem:
    """One way in which one message breaks a rule."""

    rule: str
    # A JSON path such as `$.params.uri`, or `header NAME`, or `status`.
    path: str
    expected: str
    got: str
    # The sender may have a good reason that the message cannot show, so this is a warning at most.
    doubtful: bool = False
    # One sentence, where that says it better than the path, `expected` and `got`.
    summary: str = ""

    @property
    def detail(self) -> str:
        return self.summary or f"{self.path}: expected {self.expected}, got {self.got}"


TransportName = Literal["streamable-http", "http+sse", "stdio"]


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
    transport: TransportName | None = None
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
        """After a gap, an earlier message that seems to be missing may only have been lost."""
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


Status = Literal["valid", "invalid", "not checked"]


@dataclass(slots=True, eq=False)
class CheckedMessage:
    message: DecodedMessage
    # Inferred from the method or the request, where the capture does not say.
    sender: Side | None = None
    # The message's own method, or the one that it answers.
    method: str | None = None
    revision: Revision | None = None
    # The revision is a guess, since no message named one.
    assumed: bool = False
    # The schema definition that it was checked against, or else why there was none.
    definition: str | None = None
    not_checked: str = ""
    # For a response: the request that it answers.
    request: "CheckedMessage | None" = None
    # For a notification: the subscriptions/listen or resources/subscribe that asked for it.
    subscription: DecodedMessage | None = None
    problems: list[Problem] = field(default_factory=list)
    # What breaks no rule but may explain a failure, such as a request that got no answer.
    notes: list[str] = field(default_factory=list)

    @property
    def value(self) -> Any:
        return self.message.value

    @property
    def status(self) -> Status:
        if any(self.severity(problem) == "error" for problem in self.problems):
            return "invalid"
        return "not checked" if self.not_checked else "valid"

    def level(self, problem: Problem) -> Level:
        rule = RULES[problem.rule]
        level = rule.level_in(self.revision) if self.revision else rule.level
        return "SHOULD" if problem.doubtful and level == "MUST" else level

    def severity(self, problem: Problem) -> Literal["error", "warning"]:
        return "error" if self.level(problem) == "MUST" else "warning"

    def add(self, *problems: Problem | None) -> None:
        """Add those of the problems whose rule exists in the message's revision."""
        for problem in filter(None, problems):
            if self.revision is None or self.revision in RULES[problem.rule].revisions:
                self.problems.append(problem)
