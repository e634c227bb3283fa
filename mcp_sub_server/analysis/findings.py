"""The client rules that a trace shows to be broken.

The server records those that one message shows. The rest need the whole trace, because HTTP
requests overtake each other. Where the evidence could be a race or is incomplete, nothing is said.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mcp_sub_server.analysis.clients import events
from mcp_sub_server.protocol import headers, jsonrpc, meta
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.methods import CANCELLED, INITIALIZED
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.trace.records import Record

# By then, a message that was sent has arrived.
IN_FLIGHT_SECONDS = 2.0
MAX_CITED = 10

_WORK = ("resources/list", "resources/read", "resources/subscribe", "tools/list", "tools/call")
_RESTING_ON_THE_GREETING = (
    "c.version-header",
    "c.version-agreed",
    "c.caps",
    "c.session",
    "c.initialized",
)
_Message = tuple[Record, Json]
# The rule, what happened, and the record that shows it.
_Breach = tuple[str, str, Record]


@dataclass(frozen=True, slots=True)
class Finding:
    """One rule, however often it was broken. `detail` is of the first time."""

    rule: str
    level: str
    detail: str
    count: int
    records: tuple[int, ...]

    def to_json(self) -> Json:
        return {
            "rule": self.rule,
            "level": self.level,
            "detail": self.detail,
            "count": self.count,
            "records": list(self.records),
            "link": RULES[self.rule].link if self.rule in RULES else None,
        }


def findings(records: Sequence[Record]) -> list[Finding]:
    by_rule: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for record in records:
        if record.kind == "finding":
            key = record.fields["rule"], record.fields["level"]
            by_rule.setdefault(key, []).append((record.fields["detail"], record.n))
    recorded = {rule for rule, _ in by_rule}
    for rule, detail, record in _of_the_whole(records):
        if rule not in recorded:
            by_rule.setdefault((rule, RULES[rule].level), []).append((detail, record.n))
    excused = _excused_by_a_case(records)
    return [
        Finding(rule, level, times[0][0], len(times), tuple(n for _, n in times[:MAX_CITED]))
        for (rule, level), times in by_rule.items()
        if rule not in excused
    ]


def _excused_by_a_case(records: Sequence[Record]) -> set[str]:
    """The server goes by what it meant to send, but the client by what a case made of that."""
    excused = set()
    for record in records:
        if record.kind == "out" and record.data.startswith(b"HTTP/1.1 307"):
            excused.add("c.id")  # a redirected request must be sent again as it was
        elif record.kind == "fault" and record.fields.get("moment") == "hello":
            excused.update(_RESTING_ON_THE_GREETING)
    return excused


def cancels_too_late(records: Sequence[Record]) -> bool:
    """Whether the client cancelled a request that was answered. A race allows it: no finding."""
    answered = {it.wire: it.n for it in records if it.kind == "out" and "answers" in it.fields}
    answered_at: dict[Any, int | None] = {}
    for record, message in _messages(records) or ():
        if jsonrpc.classify(message) is Kind.REQUEST and jsonrpc.is_id(message["id"]):
            answered_at[message["id"]] = answered.get(record.wire)
        elif (answered_at.get(_cancelled_id(message)) or record.n) < record.n:
            return True
    return False


def _messages(records: Sequence[Record]) -> list[_Message] | None:
    """Every message from the client. None if some are lost or cannot be read."""
    found: list[_Message] = []
    for record in records:
        if record.kind == "gap":
            return None
        if record.kind in ("request", "in") and record.data.strip():
            try:
                value = jsonrpc.parse(record.data)
            except ProtocolError:
                return None
            batch = value if isinstance(value, list) else [value]
            found += [(record, message) for message in batch if isinstance(message, dict)]
    return found


def _cancelled_id(message: Json) -> Any:
    """The id that a message cancels, or None."""
    params = message.get("params")
    named = params.get("requestId") if isinstance(params, dict) else None
    return named if message.get("method") == CANCELLED and jsonrpc.is_id(named) else None


def _of_the_whole(records: Sequence[Record]) -> Iterator[_Breach]:
    if not (sent := _messages(records)):
        return
    yield from _keeps_dead_session(records, sent)
    # A client that exits by itself has sent all that it meant to.
    finished = any(it.kind == "exit" and not it.fields.get("ended") for it in records)
    for breach in (*_never_initialized(records, sent), *_cancels_nothing(sent)):
        if finished or records[-1].time - breach[2].time >= IN_FLIGHT_SECONDS:
            yield breach


def _keeps_dead_session(records: Sequence[Record], sent: list[_Message]) -> Iterator[_Breach]:
    handshakes = events(records, "initialize")
    sessions = {record.fields.get("session") for record in handshakes} - {None}
    not_found = {
        it.wire: it
        for it in records
        if it.fields.get("step") == "head" and it.data.startswith(b"HTTP/1.1 404 ")
    }
    # A client that hung up may not have seen the status.
    unheard = {it.wire for it in records if it.kind == "close" and it.fields.get("by") == "client"}
    last_try = max(
        (it.n for it, message in sent if message.get("method") == "initialize"), default=0
    )
    refused_at: dict[str, float] = {}
    for record, message in sent:
        if record.wire not in not_found or record.wire in unheard or record.n < last_try:
            continue
        named = {name.lower(): value for name, value in record.to_json().get("headers", ())}
        session = named.get(headers.SESSION_ID.lower(), "")
        modern = meta.PROTOCOL_VERSION in meta.of(message)
        if session in sessions and not modern and jsonrpc.classify(message) is Kind.REQUEST:
            since = record.time - refused_at.setdefault(session, not_found[record.wire].time)
            if since >= IN_FLIGHT_SECONDS:
                detail = f"a session was still in use {since:.1f} s after its 404, with no new one"
                yield "c.reinit-404", detail, record


def _never_initialized(records: Sequence[Record], sent: list[_Message]) -> Iterator[_Breach]:
    if any(message.get("method") == INITIALIZED for _, message in sent):
        return
    sessions = {record.fields.get("session") for record in events(records, "initialize")} - {None}
    for record in events(records, *_WORK):
        if record.fields.get("session") in sessions:
            sessions.remove(record.fields["session"])
            detail = f"{record.fields['event']} was sent, and {INITIALIZED} never was"
            yield "c.initialized", detail, record


def _cancels_nothing(sent: list[_Message]) -> Iterator[_Breach]:
    # Cancelling an answered request is not here: the client may not have had the answer yet.
    ids = {
        message["id"]
        for _, message in sent
        if jsonrpc.classify(message) is Kind.REQUEST and jsonrpc.is_id(message["id"])
    }
    for record, message in sent:
        if (named := _cancelled_id(message)) is not None and named not in ids:
            yield "c.cancel", f"{show(named)} is the id of no request", record
