"""The rules that one side has broken in a trace: the rule engine's problems, gathered by rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_sub_server.protocol.jsonrpc import Json, RequestId, is_id, member
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.decode.decoder import decode
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.rules.model import Problem, Side
from mcp_sub_server.trace.records import Record

MAX_CITED = 10


@dataclass(frozen=True, slots=True)
class Finding:
    """One rule, however often it was broken. `detail` and `revision` are of the first time."""

    rule: str
    level: str
    detail: str
    count: int
    # Of the messages that broke it.
    records: tuple[int, ...]
    revision: Revision | None = None

    def to_json(self) -> Json:
        return {
            "rule": self.rule,
            "level": self.level,
            "detail": self.detail,
            "count": self.count,
            "records": list(self.records),
            "link": RULES[self.rule].link_in(self.revision) if self.rule in RULES else None,
        }


def findings(records: Sequence[Record], side: Side = "client") -> list[Finding]:
    return findings_in(check_trace(records), side)


def findings_in(messages: Sequence[CheckedMessage], side: Side | None = "client") -> list[Finding]:
    """For a caller that has the result of `check_trace` already. None is an unknown sender."""
    by_rule: dict[tuple[str, str], list[tuple[CheckedMessage, Problem]]] = {}
    for checked in messages:
        for problem in checked.problems if checked.sender == side else ():
            by_rule.setdefault((problem.rule, checked.level(problem)), []).append(
                (checked, problem)
            )
    found = []
    for (rule, level), times in by_rule.items():
        first, problem = times[0]
        cited = tuple(dict.fromkeys(checked.message.record for checked, _ in times))[:MAX_CITED]
        found.append(Finding(rule, level, problem.detail, len(times), cited, first.revision))
    return found


def cancels_too_late(records: Sequence[Record]) -> bool:
    """Whether the client cancelled a request that was answered. A race allows it: no finding."""
    answered: set[RequestId | None] = set()
    for message in decode(records):
        named = member(message.value, "params", "requestId")
        if message.sender == "server":
            answered.update([message.id] if message.is_response else [])
        elif message.is_request:
            answered.discard(message.id)
        elif message.method == CANCELLED and is_id(named) and named in answered:
            return True
    return False
