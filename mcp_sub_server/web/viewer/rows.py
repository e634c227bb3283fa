"""Records as rows of a sequence: what each one is, what it belongs to, and how it was judged."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import orjson

from mcp_sub_server.analysis import conversation, report
from mcp_sub_server.analysis.decode import traces
from mcp_sub_server.analysis.model import Frame, Judgement, member
from mcp_sub_server.protocol import changes, meta, sse
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, is_id
from mcp_sub_server.protocol.methods import LISTEN
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.trace.records import Record
from mcp_sub_server.web.viewer import labels

_SENDERS = {"request": "client", "in": "client", "out": "server"}
# Of one record, which may be a batch of thousands.
MAX_CHECKS = 50


def rows(records: Sequence[Record], after: int = 0) -> list[Json]:
    """A row for each record beyond `after`. The earlier ones are needed to make sense of them."""
    every = traces.frames_of(records)
    touched = {frame.conversation for frame in every if frame.line > after}
    frames = [frame for frame in every if frame.conversation in touched]
    frames_at: dict[int, list[Frame]] = {}
    for frame in frames:
        frames_at.setdefault(frame.line, []).append(frame)
    judgements_at: dict[int, list[Judgement]] = {}
    for judgement in conversation.check(frames):
        judgements_at.setdefault(judgement.line, []).append(judgement)
    subscriptions = _subscriptions(frames)
    wires = _Wires({frame.line for frame in every if member(frame.value, "method") == LISTEN})

    found = []
    for record in records:
        n = record.n
        ties = wires.take(record, frames_at.get(n, ()), subscriptions.get(n))
        if n > after:
            found.append(_row(record, frames_at.get(n, []), judgements_at.get(n, []), ties))
    return found


def _row(record: Record, frames: list[Frame], judgements: list[Judgement], ties: Json) -> Json:
    sender = record.fields.get("by") if record.kind == "close" else _SENDERS.get(record.kind)
    row: Json = {"record": record.to_json(), "from": sender, **ties}
    if not frames:
        label = labels.of_record(record)
    else:
        first = frames[0]
        if first.not_json or first.passed_over:
            label = labels.Label("bytes", "not JSON" if first.not_json else "not checked")
            label = label._replace(gist=first.not_json or first.passed_over)
        else:
            label = labels.of_message(first.value, judgements[0].method)
        if isinstance(first.value, dict) and "id" in first.value:
            row["id"] = show(first.value["id"])
        row["json"] = [
            # A client's own spelling of numbers, and any repeated member, are worth seeing.
            record.data.decode() if frame.sender == "client" else orjson.dumps(frame.value).decode()
            for frame in frames[:MAX_CHECKS]
            if not (frame.not_json or frame.passed_over)
        ]
        row["answers"] = sorted({each.request_line for each in judgements if each.request_line})
        if len(judgements) > MAX_CHECKS:
            judgements = sorted(judgements, key=lambda each: each.status != "invalid")
        row["checks"] = report.as_json(judgements[:MAX_CHECKS])["messages"]
    if ties.get("injected") and ties.get("status") != "200":  # it may be all there is to see
        label = label._replace(minor=False)
    return row | label._asdict()


def _subscriptions(frames: Sequence[Frame]) -> dict[int, int]:
    """The record of each notification -> that of the request which asked for it."""
    # By a listen's id, or in the legacy era by the resource's URI.
    asked: dict[tuple[Hashable, Hashable], int] = {}
    found = {}
    for frame in frames:
        for message in frame.value if isinstance(frame.value, list) else [frame.value]:
            method, uri = member(message, "method"), member(message, "params", "uri")
            change = changes.ResourceUpdated(shorten(uri, 2048) if isinstance(uri, str) else "")
            keys: Sequence[Hashable] = ()
            if method == LISTEN and is_id(message.get("id")):
                asked[frame.conversation, message["id"]] = frame.line
            elif method == "resources/subscribe":
                asked[frame.conversation, change] = frame.line
            elif is_id(tag := meta.of(message).get(meta.SUBSCRIPTION_ID)):
                keys = [tag]
            elif method == change.method:
                keys = changes.audience(change)
            if lines := [line for key in keys if (line := asked.get((frame.conversation, key)))]:
                found[frame.line] = max(lines)
    return found


@dataclass(slots=True)
class _Wire:
    # Each is the number of a record. A pair of pipes has no request.
    request: int | None = None
    lane: int | None = None
    fault: int | None = None
    # The number that a record has if it was written along with the fault.
    with_fault: int | None = None
    may_last: bool = False


def _of_the_fault(wire: _Wire, record: Record) -> Json:
    """A fault shows in what the server does straight after it, and in a case's own bytes."""
    if wire.fault is None or record.fields.get("by") == "client":
        return {"fault": wire.fault}
    step = record.fields.get("step")
    if record.n == wire.with_fault and step == "head":
        wire.with_fault = record.n + 1
        return {"fault": wire.fault, "injected": True}
    return {"fault": wire.fault, "injected": record.n == wire.with_fault or step == "raw"}


class _Wires:
    """Ties each record to its HTTP request, its long-lived stream and any fault before it."""

    def __init__(self, listens: set[int]) -> None:
        self._listens = listens
        self._wires: dict[int, _Wire] = {}
        # On pipes all shares one wire, so a lane is a listen.
        self._piped_listens: dict[tuple[int, Hashable], int] = {}

    def take(self, record: Record, frames: Sequence[Frame], subscription: int | None) -> Json:
        if record.kind == "request":
            may_last = record.fields["verb"] == "GET" or record.n in self._listens
            self._wires[record.wire] = _Wire(record.n, may_last=may_last)
            return {}
        if not record.wire:
            return {}
        wire = self._wires.setdefault(record.wire, _Wire())
        ties: Json = {"request": wire.request, "subscription": subscription}
        if record.kind == "fault":
            wire.fault, wire.with_fault = record.n, record.n + 1
        elif record.kind == "event" and record.n == wire.with_fault:  # the case notes what it does
            wire.with_fault = record.n + 1
        elif record.kind in ("out", "close"):
            if record.fields.get("step") == "head":
                ties["status"] = record.data[9:12].decode("latin-1")
                if wire.may_last and sse.MEDIA_TYPE.encode() in record.data.lower():
                    wire.lane = wire.request
            ties |= {"lane": wire.lane, "ends": record.kind == "close"}
            ties |= _of_the_fault(wire, record)
        if wire.request is None:
            ties |= self._on_pipes(record, frames, subscription)
        return {name: value for name, value in ties.items() if value}

    def _on_pipes(self, record: Record, frames: Sequence[Frame], subscription: int | None) -> Json:
        if record.n in self._listens and frames and is_id(key := member(frames[0].value, "id")):
            self._piped_listens[record.wire, key] = record.n
        elif record.fields.get("event") == "subscriptions/end" and is_id(record.fields.get("id")):
            lane = self._piped_listens.pop((record.wire, record.fields["id"]), None)
            return {"lane": lane, "ends": True}
        return {"lane": subscription} if subscription in self._listens else {}
