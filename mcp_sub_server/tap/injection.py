"""`tap --case`: puts a fault into the upstream's answers to one method.

The injector changes steps, such as a head or a message (`wire/steps.py`), but a tap has only the
upstream's raw bytes. So `AnswerFinder` splits those into frames. It hands the answer that it is
looking for to the injector as a `Message`, and passes all other bytes on unchanged.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol import headers, jsonrpc, sse
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.transports import STDIO, STREAMABLE
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.steps import END, Frame, Head, Message, Raw, Step, Wire

# Past either limit, answers pass with no fault.
MAX_ANSWER_BYTES = 32 * 2**20
MAX_AWAITED = 1000

Framing = Literal["json", "sse", "line"]
_FRAMINGS: dict[str, Framing] = {headers.JSON_MEDIA_TYPE: "json", sse.MEDIA_TYPE: "sse"}
_FRAME_ENDS = {"sse": sse.BLANK_LINE, "line": re.compile(rb"\n")}


@dataclass(frozen=True, slots=True)
class FaultOptions:
    case: Case
    method: str
    times: int = 1


@dataclass(slots=True)
class TappedRequest:
    transport: str
    verb: str = ""
    path: str = ""
    header: Callable[[str], str | None] = lambda _: None
    message: Any = None


class TapInjector:
    def __init__(self, fault: FaultOptions, recorder: Recorder) -> None:
        # Late, since most taps inject nothing.
        from mcp_sub_server.faults.injector import Injector
        from mcp_sub_server.workloads import injection

        self.method = fault.method
        self.injector = Injector(recorder)
        self.injector.add(injection.Injection(fault.case, fault.method, fault.times, None))

    def request_in(self, data: bytes) -> Json | None:
        """The request that `data` is, if its answer is to get the fault."""
        message = jsonrpc.members(jsonrpc.parse_or_none(data))
        is_wanted = message.get("method") == self.method and jsonrpc.is_id(message.get("id"))
        return message if is_wanted and self.injector.wants(TappedRequest(STDIO)) else None


class AnswerFinder:
    """A wire for a server's raw output. While it looks for an answer, it passes whole frames."""

    def __init__(self, injection: TapInjector, wire: Wire, arrival: TappedRequest) -> None:
        self.id = wire.id
        self._injection = injection
        self._arrival = arrival
        self._wire = wire
        self._tampered = injection.injector.wrap(wire, arrival)
        self._awaited: dict[RequestId, Json] = {}
        # None when no answer is looked for, and bytes pass as they come.
        self._framing: Framing | None = "line" if arrival.transport == STDIO else None
        self._unfinished = bytearray()
        # The head of a POST's response waits for the first message, so that a fault can replace it.
        self._head: Head | None = None
        self._before_message = bytearray()
        self._has_ended = False

    def expect(self, request: Json | None) -> None:
        if request and len(self._awaited) < MAX_AWAITED:
            self._awaited[request["id"]] = self._arrival.message = request

    @property
    def open(self) -> bool:
        return self._wire.open

    @property
    def congested(self) -> bool:
        return self._wire.congested

    async def drained(self) -> bool:
        return await self._wire.drained()

    def send(self, *steps: Step) -> None:
        for step in steps:
            if self._has_ended:
                return
            if isinstance(step, Head):
                self._take_head(step)
            elif isinstance(step, Raw) and self._framing:
                self._take_bytes(step.data)
            else:
                if self._framing == "json" and step == END:
                    self._take_frame(len(self._unfinished))
                self._stop_looking()
                if not self._has_ended:
                    self._wire.send(step)

    def _take_head(self, head: Head) -> None:
        by_name = {name.lower(): value for name, value in head.headers}
        if "content-encoding" not in by_name:
            self._framing = _FRAMINGS.get(headers.media_type(by_name.get("content-type", "")))
        if self._framing == "sse":  # a fault changes the length
            head = replace(head, body="chunked")
        if self._framing and self._arrival.transport == STREAMABLE:
            self._head = head
        else:
            self._wire.send(head)

    def _take_bytes(self, data: bytes) -> None:
        searched = max(0, len(self._unfinished) - len(b"\r\n\r"))
        self._unfinished += data
        frame_end = _FRAME_ENDS.get(self._framing or "")
        while frame_end and (end := frame_end.search(self._unfinished, searched)):
            self._take_frame(end.end())
            searched = 0
        held = len(self._unfinished) + len(self._before_message)
        if held > MAX_ANSWER_BYTES or not self._injection.injector.wants(self._arrival):
            self._stop_looking()

    def _take_frame(self, length: int) -> None:
        framed = data = bytes(self._unfinished[:length])
        del self._unfinished[:length]
        event_id = None
        if self._framing == "sse":
            events = [event for event in sse.Parser().feed(framed) if event.type == "message"]
            data, event_id = (events[0].data, events[0].id) if events else (b"", None)
        message = jsonrpc.members(jsonrpc.parse_or_none(data))
        is_response = "method" not in message and jsonrpc.is_id(message.get("id"))
        if is_response and (request := self._awaited.pop(message["id"], None)):
            self._arrival.message = request
            about = {"step": "frame", "answers": self._injection.method}
            # A fault expects a frame on one line, and JSON is the same without its line ends.
            frame = Frame(message, re.sub(rb"[\r\n]", b"", data), about)
            self._inject(Message(frame, self._framing or "json", event_id))
        elif self._head and not data:
            self._before_message += framed
        else:
            self._pass(framed)

    def _inject(self, answer: Message) -> None:
        self._wire = self._tampered  # from now on, so that nothing overtakes the answer
        if self._arrival.transport != STREAMABLE:
            self._wire.send(answer)
            return
        head = [_for_a_case(self._head, answer)] if self._head else []
        self._wire.send(*head, answer, END)
        self._head, self._has_ended = None, True
        self._unfinished.clear()
        self._before_message.clear()

    def _pass(self, data: bytes) -> None:
        if self._head:
            self._wire.send(self._head)
        if data := bytes(self._before_message + data):
            self._wire.send(Raw(data))
        self._head = None
        self._before_message.clear()

    def _stop_looking(self) -> None:
        self._pass(bytes(self._unfinished))
        self._framing = None
        self._unfinished.clear()


def _for_a_case(head: Head, answer: Message) -> Head:
    """The head as our own server would write it, which is what the cases start from."""
    spelling = {name.lower(): name for name in (headers.SESSION_ID, "Content-Type")}
    named = tuple((spelling.get(name.lower(), name), value) for name, value in head.headers)
    return Head(
        head.status, named, len(answer.frame.data) if answer.framing == "json" else "chunked"
    )
