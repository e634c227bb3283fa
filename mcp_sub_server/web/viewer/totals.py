"""What holds for a whole trace: the broken rules, the counts, and the state of a tapped server."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.rules.engine import MAX_CITED
from mcp_sub_server.rules.messages import SIDES, CheckedMessage
from mcp_sub_server.trace.records import Record

# Further ways to break one rule are counted together.
MAX_DETAILS = 5
_OTHER_DETAILS = "in other ways: see each row"
# How the `error` event begins that comes before an answer of the tap's own.
_TAPS_ANSWER = re.compile(r"(\d{3}): (.*)", re.DOTALL)


class _Breach(NamedTuple):
    side: str | None
    rule: str
    level: str
    detail: str
    revision: str | None


class Share(NamedTuple):
    """What the messages of one record add to the totals. A later record can change it."""

    statuses: tuple[str, ...] = ()
    breaches: tuple[_Breach, ...] = ()

    @classmethod
    def of(cls, checks: Sequence[CheckedMessage]) -> "Share":
        return cls(
            tuple(checked.status for checked in checks if not checked.message.head_only),
            tuple(
                _Breach(
                    checked.sender,
                    problem.rule,
                    checked.level(problem),
                    problem.detail,
                    checked.revision.name if checked.revision else None,
                )
                for checked in checks
                for problem in checked.problems
            ),
        )


@dataclass(slots=True)
class _Tally:
    revision: str | None
    count: int = 0
    records: list[int] = field(default_factory=list)


class Totals:
    def __init__(self) -> None:
        self.refused = 0
        self.has_gap = False
        self._statuses: Counter[str] = Counter()
        # By side, rule and level, and then by detail.
        self._findings: dict[tuple[str | None, str, str], dict[str, _Tally]] = {}

    def add(self, record: int, share: Share) -> None:
        for status in share.statuses:
            self._statuses[status] += 1
        for breach in share.breaches:
            details = self._findings.setdefault(breach[:3], {})
            is_listed = breach.detail in details or len(details) < MAX_DETAILS
            detail = breach.detail if is_listed else _OTHER_DETAILS
            finding = details.setdefault(detail, _Tally(breach.revision))
            finding.count += 1
            finding.records = sorted({*finding.records, record})[:MAX_CITED]

    def remove(self, record: int, share: Share) -> None:
        self._statuses.subtract(share.statuses)
        for breach in share.breaches:
            details = self._findings[breach[:3]]
            detail = breach.detail if breach.detail in details else _OTHER_DETAILS
            if finding := details.get(detail):
                finding.count -= 1
                finding.records = [n for n in finding.records if n != record]
                if not finding.count:
                    del details[detail]

    def findings(self) -> list[Json]:
        return [
            {"side": side, "rule": rule, "level": level, "detail": detail}
            | {"count": finding.count, "records": finding.records, "revision": finding.revision}
            for wanted in (*SIDES, None)  # a log may not say who sent a message
            for (side, rule, level), details in self._findings.items()
            if side == wanted
            for detail, finding in details.items()
        ]

    def counts(self) -> Json:
        return {
            "messages": self._statuses.total(),
            "not_checked": self._statuses["not checked"],
            "refused": self.refused,
            "dropped": self.has_gap,
        }


def is_refusal(checked: CheckedMessage) -> bool:
    """True once for each request that the server refused, by its HTTP status or by an error."""
    message, exchange = checked.message, checked.message.exchange
    if checked.sender != "server" or (exchange and exchange.sign_in_step):
        return False
    if exchange and exchange.status >= 400:
        # A server need offer neither a GET stream nor DELETE.
        return message.head_only and (exchange.status != 405 or exchange.verb == "POST")
    return member(message.value, "error") is not None


def taps_answer(record: Record) -> tuple[int, str] | None:
    """The status and the reason, if the record says that the tap answers in the server's place."""
    is_error = record.fields.get("event") == "error"
    match = _TAPS_ANSWER.fullmatch(str(record.fields.get("message"))) if is_error else None
    return (int(match[1]), match[2]) if match else None


def exit_in_words(code: object) -> str:
    is_signal = isinstance(code, int) and code < 0
    return f"was ended by signal {str(code)[1:]}" if is_signal else f"exited with {code}"


class ServerState:
    """Whether a tapped server still answers. The tap asks it nothing, so only traffic shows it."""

    def __init__(self) -> None:
        self._trouble: Json | None = None
        self._last_heard: float | None = None

    def take(self, record: Record, checks: Sequence[CheckedMessage], *, by_tap: bool) -> None:
        fields, state = record.fields, self._trouble and self._trouble["state"]
        since = {"time": record.time, "record": record.n}
        if fields.get("event") == "tap/exit":
            code = fields.get("code")
            self._trouble = {"state": "exited", "code": code, "how": exit_in_words(code), **since}
        elif answer := taps_answer(record):
            if answer[0] == 502 and state != "down":
                self._trouble = {"state": "down", "reason": answer[1], **since}
            elif state == "waiting":  # the request never went to the server
                self._trouble = None
        elif fields.get("event") == "error" and state != "down":
            self._trouble = {"state": "broke off", **since}
        elif record.kind == "out" and not by_tap and fields.get("step") != "stderr":
            self._trouble, self._last_heard = None, record.time
        elif not state and any(
            checked.sender == "client" and checked.message.is_request for checked in checks
        ):
            self._trouble = {"state": "waiting", **since}

    def to_json(self) -> Json:
        return {"last_heard": self._last_heard, **(self._trouble or {})}
