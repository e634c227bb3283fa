"""Links each record to its HTTP request, long-lived stream and session, and to any fault.

The page draws a lane for each long-lived stream. A lane's name is the number of the record that
opened it: an HTTP request, or on stdio a `subscriptions/listen`.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.protocol.jsonrpc import Json, is_id
from mcp_sub_server.protocol.methods import LISTEN
from mcp_sub_server.rules.decoder import Recent
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage, HttpExchange
from mcp_sub_server.trace.records import Record


@dataclass(slots=True)
class _WireLinks:
    # These three are numbers of records. A pair of pipes has no request.
    request: int | None = None
    lane: int | None = None
    fault: int | None = None
    # The number that a record has if it was written along with the fault.
    with_fault: int | None = None
    # The request's first message, or its head.
    opening: DecodedMessage | None = None
    # The answer is the tap's own, and not the server's.
    by_tap: bool = False


class RecordLinks:
    def __init__(self) -> None:
        # Our server writes `raw` bytes only for a case, but the tap relays everything as such.
        self.raw_is_injected = False
        self._wires: Recent[int, _WireLinks] = Recent(100_000)
        self._stdio_listens: Recent[tuple[int, Hashable], int] = Recent()

    def of(self, record: Record, checks: Sequence[CheckedMessage], *, by_tap: bool) -> Json:
        """Takes every record in order, with the messages that it completes."""
        if record.fields.get("event") == "session/end":
            return {"ended_session": record.fields.get("session")}
        if record.kind == "request":
            opening = checks[0].message if checks else None
            self._wires[record.wire] = _WireLinks(record.n, opening=opening)
            return {"session": _session(opening)} if opening and _session(opening) else {}
        if not record.wire:
            return {}
        wire = self._wires[record.wire] = self._wires.get(record.wire) or _WireLinks()
        wire.by_tap |= by_tap
        subscription = next(
            (checked.subscription.record for checked in checks if checked.subscription), None
        )
        links: Json = {"request": wire.request, "subscription": subscription, "by_tap": wire.by_tap}
        if record.kind == "fault":
            wire.fault, wire.with_fault = record.n, record.n + 1
        elif record.kind == "event" and record.n == wire.with_fault:  # the case notes what it does
            wire.with_fault = record.n + 1
        elif record.kind in ("out", "close"):
            links |= _of_the_response(wire, record, checks) | self._of_the_fault(wire, record)
        if wire.request is None:
            links |= self._on_stdio(record, checks)
        elif record.kind == "close":
            wire.opening = None  # which holds the request's body
        return {name: value for name, value in links.items() if value}

    def _of_the_fault(self, wire: _WireLinks, record: Record) -> Json:
        """A fault shows in what the server does straight after it, and in a case's own bytes."""
        if wire.fault is None or record.fields.get("by") == "client":
            return {"fault": wire.fault}
        step = record.fields.get("step")
        injected = record.n == wire.with_fault or (step == "raw" and self.raw_is_injected)
        if record.n == wire.with_fault and step == "head":
            wire.with_fault = record.n + 1
        return {"fault": wire.fault, "injected": injected}

    def _on_stdio(self, record: Record, checks: Sequence[CheckedMessage]) -> Json:
        """Everything shares one wire there, so each listen gets a lane."""
        if record.fields.get("event") == "subscriptions/end" and is_id(record.fields.get("id")):
            return self._end_of_listen(record.wire, record.fields["id"])
        for checked in checks:
            if checked.message.method == LISTEN:
                self._stdio_listens[record.wire, checked.message.id] = record.n
            elif checked.request and checked.request.method == LISTEN:
                return self._end_of_listen(record.wire, checked.request.message.id)
            elif checked.subscription and checked.subscription.method == LISTEN:
                return {"lane": checked.subscription.record}
        return {}

    def _end_of_listen(self, wire: int, listen_id: Hashable) -> Json:
        lane = self._stdio_listens.pop((wire, listen_id), None)
        return {"lane": lane, "ends": lane is not None}


def _of_the_response(wire: _WireLinks, record: Record, checks: Sequence[CheckedMessage]) -> Json:
    opening = wire.opening
    exchange = next((checked.message.exchange for checked in checks), opening and opening.exchange)
    links: Json = {"ends": record.kind == "close"}
    if exchange and exchange.response_record == record.n:
        links["status"] = exchange.status
        if opening and _is_long_lived(opening, exchange):
            wire.lane = wire.request
        if exchange.status == 404 or (exchange.verb == "DELETE" and exchange.status < 300):
            links["ended_session"] = opening and _session(opening)
    elif opening and wire.lane and record.kind == "close":
        # An HTTP+SSE session ends with its stream. On other transports this name matches none.
        links["ended_session"] = _sse_session(opening)
    return links | {"lane": wire.lane}


def _is_long_lived(opening: DecodedMessage, exchange: HttpExchange) -> bool:
    is_stream = headers.media_type(exchange.response_header("Content-Type") or "") == sse.MEDIA_TYPE
    return is_stream and (exchange.verb == "GET" or opening.method == LISTEN)


def _session(opening: DecodedMessage) -> str | None:
    """A name for the legacy session that an HTTP request is part of."""
    exchange = opening.exchange
    if exchange is None:
        return None
    if opening.transport == "http+sse" and exchange.verb == "POST":
        return _sse_session(opening)
    return exchange.header(headers.SESSION_ID)


def _sse_session(message: DecodedMessage) -> str:
    return f"http+sse {message.conversation}"
