"""From the injector's output to the steps of a script, such as ("chunk", b"data: ...\\n\\n").

A fault may spell an id in any way, and may cut a message anywhere. So the ids are found by
comparing: the conversation is rehearsed twice, with other ids of one digit each, and the bytes that
differ become placeholders. A length that covers an id is left for the script to count.
"""

import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mcp_sub_server.faults.injector import ANSWER_SECONDS
from mcp_sub_server.faults.kinds import IfFits, OneChunk
from mcp_sub_server.faults.rewrite import Action, Ask, Effect, Pause, Until
from mcp_sub_server.faults.wire import HOLD_SECONDS
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.methods import LISTEN
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO
from mcp_sub_server.runner.export import CannotExport
from mcp_sub_server.runner.export.rehearsal import (
    END_SESSION,
    IN_ENDED_SESSION,
    UPDATE,
    Ids,
    Output,
    Place,
    Turn,
)
from mcp_sub_server.wire.http_wire import encode_head
from mcp_sub_server.wire.steps import Drop, End, Head, Message, Raw, encode

# What to do, and with what.
Step = tuple[str, Any]

FIRST_IDS, SECOND_IDS = Ids(1, 3, 5), Ids(2, 4, 6)
SESSION = "0123456789abcdef" * 2
MAX_BYTES = 32 * 2**20

_ID_NAMES = {b"12": b"ID", b"34": b"LISTEN ID", b"56": b"TOKEN"}
_PLACEHOLDER = re.compile(rb"<(?:RETYPED )?(?:ID|LISTEN ID|TOKEN|HOST|DATE|SESSION|LENGTH[+\d-]*)>")
_SESSION_ID = re.compile(rb"(?<=session[=])[0-9a-f]{32}|(?<=[Ii]d: )[0-9a-f]{32}(?=\r\n)")
_EVENT_ID = re.compile(rb"(\bid: ?[a-z])\d+(?=-\d+[\r\n])")
_CONTENT_LENGTH = re.compile(rb"(?i)(?<=\r\ncontent-length: )\d+")
# As in the Language Server Protocol.
_LENGTH_HEADER = b"Content-Length: %d\r\n\r\n%b\n"
_LAST_CHUNK = b"0\r\n\r\n"
ENDINGS = ("end", "close", "reset")


class Gzip(bytes):
    """The script compresses it, once the ids are in it."""


class Sized(NamedTuple):
    """The template takes the size of the data, and the data."""

    template: bytes
    data: bytes


class ExportedAnswer(NamedTuple):
    key: str
    steps: list[Step]
    is_fault: bool


def answers_of(first: Sequence[Turn], second: Sequence[Turn], place: Place) -> list[ExportedAnswer]:
    """The turns are those of rehearsals with `FIRST_IDS` and with `SECOND_IDS`."""
    ones, others = _Converter(place, first).answers(), _Converter(place, second).answers()
    _require_alike(len(ones) == len(others))
    return [
        one._replace(steps=_with_placeholders(one.steps, other.steps))
        for one, other in zip(ones, others, strict=True)
    ]


class _Converter:
    def __init__(self, place: Place, turns: Sequence[Turn]) -> None:
        self._place = place
        self._turns = turns
        self._ends_session = any(turn.key.endswith(IN_ENDED_SESSION) for turn in turns)
        self._stream_is_chunked = place.transport != STDIO
        self._asked: list[Any] = []
        self._wire_numbers: dict[int, int] = {}
        self._size = 0
        # The run's own address, as in "127.0.0.1:4567" and "/r/abc".
        arrival = turns[0].outputs[0].outgoing.arrival
        self._host = (arrival.header("Host") or "").encode()
        self._prefix = arrival.path.rpartition("/")[0].encode()

    def answers(self) -> list[ExportedAnswer]:
        return [self._answer(turn) for turn in self._turns]

    def _answer(self, turn: Turn) -> ExportedAnswer:
        transport, steps = self._place.transport, list[Step]()
        for output in turn.outputs:
            if transport == HTTP_SSE and turn.message and output.outgoing.arrival.verb == "GET":
                steps.insert(0, ("on the stream", self._steps(output)))
            else:
                steps += self._steps(output)
        stream_has_use = self._place.has_updates or transport == HTTP_SSE or self._ends_session
        stays_open = not any(action in ENDINGS for action, _ in steps)
        if turn.key in ("GET", LISTEN) and transport != STDIO and stream_has_use and stays_open:
            steps.append(("listen", None))
            actions = turn.outputs[0].actions
            self._stream_is_chunked = any(getattr(a, "body", "") == "chunked" for a in actions)
        is_refusal = turn.key.endswith(IN_ENDED_SESSION)
        is_fault = any(is_refusal or not firing.trigger.setup for firing in turn.firings)
        return ExportedAnswer(turn.key, steps, is_fault)

    def _steps(self, output: Output) -> list[Step]:
        steps: list[Step] = []
        head, head_at = None, 0
        is_on_stream = output.outgoing.head is None
        for action in output.actions:
            if isinstance(action, Head):
                head, head_at = action, len(steps)
            chunked = head.body == "chunked" if head else is_on_stream and self._stream_is_chunked
            steps += self._step(action, head, chunked)
            if isinstance(action, End | Drop):
                break
        self._check_bytes(steps)
        if head:
            steps[head_at:] = _with_counted_body(steps[head_at:])
        number = self._wire_numbers.setdefault(output.outgoing.wire_id, len(self._wire_numbers) + 1)
        return [
            (action, _sized(self._without_run(value, number), output))
            if type(value) is bytes
            else (action, value)
            for action, value in _with_single_bytes_joined(steps)
        ]

    def _step(self, action: Action, head: Head | None, chunked: bool) -> Iterator[Step]:
        write = "chunk" if chunked else "send"
        match action:
            case Head(status, fields, body):
                yield "send", encode_head(status, fields, body, body != "close", 0)
            case Message():
                yield write, action.encode()
            case Raw(data, purpose):
                if data:
                    yield "stderr" if purpose == "stderr" else write, data
            case End() if head and head.body == "close":
                yield "close", b""
            case End():
                yield "end", _LAST_CHUNK * chunked
            case Drop(reset):
                yield "reset" if reset else "close", b""
            case Pause(seconds):
                yield "pause", _seconds(seconds)
            case Ask(request) if request["id"] not in self._asked:
                self._asked.append(request["id"])
                data = encode(request)
                yield write, data + b"\n" if self._place.transport == STDIO else sse.encode(data)
                yield "await response", ANSWER_SECONDS
            case Ask():
                pass  # as in the injector, since two responses could not be told apart
            case Until("fault", seconds):
                yield "wait for", ("fault", _seconds(seconds))
            case Until("resource/update", seconds):
                # Where there are no updates, it is the first call that changes the text.
                event = UPDATE if self._place.has_updates else self._place.workload.method
                yield "wait for", (event, _seconds(seconds))
            case Effect() if action == END_SESSION and self._ends_session:
                yield "end the session", None
            case Effect(name):
                raise CannotExport(f"the server has to {name}, and a script only sends answers")
            case _:
                raise CannotExport("it needs the server's own subscriptions and events")

    def _check_bytes(self, steps: Sequence[Step]) -> None:
        data = b"".join(value for _, value in steps if isinstance(value, bytes))
        self._size += len(data)
        if self._size > MAX_BYTES:
            raise CannotExport(f"it sends more than {MAX_BYTES // 2**20} MiB")
        if found := _PLACEHOLDER.search(data):
            raise CannotExport(f"it sends {found[0].decode()}, which a script would fill in")

    def _without_run(self, data: bytes, wire_number: int) -> bytes:
        """Without what differs from one run to the next."""
        if self._host:
            data = data.replace(self._host, b"<HOST>").replace(self._prefix, b"")
        if data.startswith(b"HTTP/1.1 "):
            data = re.sub(rb"(?<=\r\nDate: )[^\r]+ 1970 [^\r]+", b"<DATE>", data)
        if len(data) < 2**16:
            data = _SESSION_ID.sub(b"<SESSION>" if self._ends_session else SESSION.encode(), data)
            data = _EVENT_ID.sub(rb"\g<1>%d" % wire_number, data)
        return data


def _seconds(value: float) -> float:
    """A replay file can have anything here."""
    if type(value) not in (int, float):
        raise CannotExport("one of its pauses is not a number")
    return max(0, min(HOLD_SECONDS, value))


def _with_counted_body(steps: list[Step]) -> list[Step]:
    """The first step is the HTTP head."""
    (_, head), *rest = steps
    body = b"".join(value for action, value in rest if action in ("send", "chunk"))
    if body and (declared := _CONTENT_LENGTH.search(head)):
        missing = int(declared[0]) - len(body)
        head = _CONTENT_LENGTH.sub(b"<LENGTH%+d>" % missing if missing else b"<LENGTH>", head)
    with suppress(zlib.error):
        inflated = zlib.decompressobj(wbits=31).decompress(body, MAX_BYTES)
        if gzip.compress(inflated, mtime=0) == body:
            if all(value != body for _, value in rest):
                raise CannotExport("it splits a gzip body, whose bytes depend on the client's ids")
            rest = [(action, Gzip(inflated) if value == body else value) for action, value in rest]
    return [("send", head), *rest]


def _sized(data: bytes, output: Output) -> bytes | Sized:
    """Takes apart bytes that begin with the size of what follows."""
    faults = (fault for firing in output.firings for fault in firing.trigger.faults)
    unwrapped = (fault.fault if isinstance(fault, IfFits) else fault for fault in faults)
    chunks = [fault.template for fault in unwrapped if isinstance(fault, OneChunk)]
    for template in (*chunks, _LENGTH_HEADER):
        opening, _, closing = template.partition(b"%b")
        end = len(data) - len(closing)
        for start in range(min(end, len(opening) + 16)) if data.endswith(closing) else ():
            if data[:start] == opening % (end - start):
                return Sized(template, data[start:end])
    return data


def _with_single_bytes_joined(steps: list[Step]) -> list[Step]:
    """Many writes of one byte, each after a pause, become one step."""
    kinds = "".join(
        "p" if action == "pause" else "b" if type(value) is bytes and len(value) == 1 else "-"
        for action, value in steps
    )
    for run in reversed(list(re.finditer("(pb){16,}", kinds))):
        writes = steps[run.start() + 1 : run.end() : 2]
        data = b"".join(value for _, value in writes)
        steps[run.start() : run.end()] = [(f"{writes[0][0]} each byte", data)]
    return steps


def _with_placeholders(one: Any, other: Any) -> Any:
    """The two are steps, or parts of a step, from the two rehearsals."""
    if one == other:
        return one
    _require_alike(type(one) is type(other) and isinstance(one, bytes | tuple | list))
    _require_alike(len(one) == len(other))
    if not isinstance(one, bytes):
        parts = list(map(_with_placeholders, one, other))
        return Sized(*parts) if isinstance(one, Sized) else type(one)(parts)
    pieces, done = [], 0
    differences = (int.from_bytes(one) ^ int.from_bytes(other)).to_bytes(len(one))
    for at in (match.start() for match in re.finditer(rb"[^\0]", differences)):
        name = _ID_NAMES.get(bytes((one[at], other[at])), b"")
        _require_alike(bool(name))
        # Our ids are integers, so one in quotes has been given another type.
        quotes = int(one[at - 1 : at] == one[at + 1 : at + 2] == b'"')
        pieces += [one[done : at - quotes], b"<%b%b>" % (b"RETYPED " * quotes, name)]
        done = at + 1 + quotes
    return type(one)(b"".join([*pieces, one[done:]]))


def _require_alike(are_alike: bool) -> None:
    if not are_alike:
        raise CannotExport("its bytes depend on the client's ids in a way that no script follows")
