"""What goes into a check, and what comes out."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.errors import PARSE_ERROR, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.violation import show

# More than the server takes, and less than orjson can write again.
MAX_DEPTH = 200

Side = Literal["client", "server"]
SIDES: tuple[Side, Side] = ("client", "server")
Status = Literal["valid", "invalid", "not checked"]


class UnreadableCapture(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Frame:
    """One message or batch, with what its capture says about it."""

    line: int
    value: Any = None
    # The text, quoted, if it is not JSON.
    not_json: str = ""
    sender: Side | None = None
    # Ids and subscriptions count within one conversation: a session, a pipe or an HTTP exchange.
    conversation: Hashable = None
    # The capture holds the conversation from its first byte.
    from_start: bool = False
    # Frames before it were lost, so nothing follows from what is absent.
    after_gap: bool = False
    version_header: str = ""
    # Why no client would take it for a message, or why we cannot.
    passed_over: str = ""

    @classmethod
    def parse(cls, line: int, data: bytes, sender: Side | None = None) -> "Frame":
        try:
            return cls(line, jsonrpc.parse(data, MAX_DEPTH), sender=sender)
        except ProtocolError as error:
            if error.code != PARSE_ERROR:  # our limit, which no rule holds the sender to
                return cls(line, sender=sender, passed_over=error.message)
            return cls(line, not_json=show(data[:100].decode(errors="replace")), sender=sender)

    @classmethod
    def of_event(cls, line: int, event: sse.Event) -> "Frame":
        if event.type == "message":
            return cls.parse(line, event.data, "server")
        return cls(line, sender="server", passed_over=f"an event of the type {show(event.type)}")


@dataclass(frozen=True, slots=True)
class Problem:
    """One way in which one message breaks a rule."""

    rule: str
    # A JSON path such as `$.params.uri`, or `header NAME`, or `status`.
    path: str
    expected: str
    got: str
    # The frame may have a good reason that it cannot show, so this is a warning at most.
    doubtful: bool = False
    # One sentence, where that says it better than the path, `expected` and `got`.
    summary: str = ""

    @property
    def detail(self) -> str:
        return self.summary or f"{self.path}: expected {self.expected}, got {self.got}"

    def is_error(self, revision: Revision | None) -> bool:
        rule = RULES[self.rule]
        level = rule.level_in(revision) if revision else rule.level
        return level == "MUST" and not self.doubtful


@dataclass(slots=True)
class Judgement:
    line: int
    # The message's own method, or the one that it answers.
    method: str | None = None
    sender: Side | None = None
    revision: Revision | None = None
    # Nothing said which revision this is.
    assumed: bool = False
    definition: str | None = None
    # For a response, where the request that it answers stands.
    request_line: int | None = None
    # Why it was not held to a definition of its own.
    unchecked: str = ""
    problems: list[Problem] = field(default_factory=list)

    @property
    def status(self) -> Status:
        if any(problem.is_error(self.revision) for problem in self.problems):
            return "invalid"
        return "not checked" if self.unchecked else "valid"

    def severity(self, problem: Problem) -> str:
        return "error" if problem.is_error(self.revision) else "warning"


def member(value: Any, *path: str) -> Any:
    """What stands at `path` in a value that has not been validated, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def members(value: Any, *path: str) -> Json:
    found = member(value, *path)
    return found if isinstance(found, dict) else {}
