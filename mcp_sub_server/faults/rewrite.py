"""Correct output on its way to becoming faulty output.

A `Rewrite` is a list of parts: an HTTP head, messages, bytes, pauses. One of them is the *main*
message, which the server meant to send. That message passes through the stages of encoding, and a
fault can replace it at any of them:

    value -> JSON text -> lines -> bytes -> writes

Each stage is computed from the one before when it is first needed. Faults run in the order of the
stages, so a fault sees what earlier ones did, and faults compose.

A fault's arguments can hold placeholders, which are filled in from `Outgoing.values`:

    ${id}                        the value of that name. Alone in a string, it keeps its type
    ${message result tools 0}    a member of it
    ${retyped id}                the nearest value of another type, such as "1" for 1
    ${quoted id}                 the value as JSON text
    ${abc*1000}                  that text, so many times
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any, ClassVar

import orjson

from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.wire.steps import Head, Message, Raw, Step

_PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
_REPETITION = re.compile(r"(.+)\*(\d{1,8})", re.DOTALL)


class DoesNotFit(LookupError):
    """This output lacks what a fault would change, such as a head that has already been sent."""


class Fault:
    """One change to the output. Each kind is a frozen dataclass in `kinds.py`."""

    # Faults are applied in the order in which their kinds are defined.
    KINDS: ClassVar[list[type["Fault"]]] = []
    # Paths such as "head Content-Type". See `triggers.contradiction`.
    DECIDES: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        Fault.KINDS.append(cls)

    @property
    def stage(self) -> int:
        return Fault.KINDS.index(type(self))

    def decides(self) -> Sequence[str]:
        """A kind overrides this where its arguments matter."""
        return self.DECIDES

    def apply(self, rewrite: "Rewrite") -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Pause:
    """Wait between two writes. The default makes them arrive as two reads, and 0 may not."""

    seconds: float = 0.03


@dataclass(frozen=True)
class Ask:
    """Send the client a request, and wait a while for its response."""

    request: Json


@dataclass(frozen=True)
class Until:
    """Wait up to `seconds` for one more such event in the trace. For "fault", any one will do."""

    event: str
    seconds: float


@dataclass(frozen=True)
class Effect:
    """Change the run itself. `injector.EFFECTS` has the names."""

    name: str


@dataclass(frozen=True)
class StopListening:
    """End a subscription's stream. On stdio, where it has none of its own, it only goes silent."""


# These need a run of our own server. Steps and pauses can be applied to any server's output.
RunAction = Ask | Until | Effect | StopListening
Action = Step | Pause | RunAction


class StagedMessage:
    """One message, at each stage of its encoding."""

    def __init__(self, value: Any, is_event: bool, original: Message | None = None) -> None:
        self.value = value
        self.line_ends: Sequence[bytes] = (b"\n",)
        # The offsets in `data` at which a new write begins.
        self.cuts: set[int] = set()
        self._is_event = is_event
        self._original = original

    @cached_property
    def text(self) -> bytes:
        if self._original and self.value is self._original.frame.message:
            return self._original.frame.data
        return orjson.dumps(self.value)

    @cached_property
    def lines(self) -> list[bytes]:
        if not self._is_event:
            return [self.text]
        event_id = self._original and self._original.event_id
        data = (b"data: " + line if line else b"data" for line in self.text.split(b"\n"))
        return [*([b"id: " + event_id.encode()] if event_id else []), b"event: message", *data, b""]

    @cached_property
    def data(self) -> bytes:
        return b"".join(map(bytes.__add__, self.lines, cycle(self.line_ends)))

    @cached_property
    def writes(self) -> list[Action]:
        # The trace marks only a message that is unchanged as a frame.
        if self._original and self.data == self._original.encode():
            return [self._original]
        return [Raw(self.data)]


Part = StagedMessage | Action


class Rewrite:
    def __init__(self, outgoing: Outgoing) -> None:
        self.outgoing = outgoing
        self.is_events = outgoing.arrival.transport != STDIO and not outgoing.is_sign_in
        steps = (_as_chunks if outgoing.is_sign_in else _as_events)(outgoing.steps)
        self.parts: list[Part] = [self._staged(step) for step in steps]
        self.main = next((part for part in self.parts if isinstance(part, StagedMessage)), None)
        # What a fault has found out about itself, for the trace.
        self.notes: Json = {}

    def _staged(self, step: Step) -> Part:
        if isinstance(step, Message):
            return StagedMessage(step.frame.message, self.is_events, step)
        if isinstance(step, Raw) and step.purpose == "endpoint":
            event = StagedMessage(None, is_event=True)
            event.lines = step.data.split(b"\n")[:-1]
            return event
        return step

    def apply(self, faults: Iterable[Fault]) -> "Rewrite":
        """Raises `DoesNotFit`."""
        for fault in sorted(faults, key=lambda fault: fault.stage):
            fault.apply(self)
        return self

    def actions(self) -> list[Action]:
        return [
            action
            for part in self.parts
            for action in (part.writes if isinstance(part, StagedMessage) else [part])
        ]

    @property
    def message(self) -> StagedMessage:
        if self.main is None:
            raise DoesNotFit("there is no message")
        return self.main

    @property
    def head(self) -> Head:
        for part in self.parts:
            if isinstance(part, Head):
                return part
        raise DoesNotFit("there is no HTTP head, or it has been sent")

    def change_head(self, **changes: Any) -> None:
        self.parts[self.parts.index(self.head)] = replace(self.head, **changes)

    def set_header(self, name: str, value: str) -> None:
        """An empty value removes the header."""
        others = tuple(pair for pair in self.head.headers if pair[0].lower() != name.lower())
        self.change_head(headers=((name, value), *others) if value else others)

    def join_body(self) -> StagedMessage:
        """Makes all the bytes of the body one part, which becomes the main one."""
        body = [part for part in self.parts if isinstance(part, StagedMessage | Raw)]
        if body != [self.message]:
            at = self.parts.index(body[0])
            self.main = StagedMessage(self.message.value, self.is_events)
            self.main.data = b"".join(part.data for part in body)
            self.parts[at:] = [self.main, *(part for part in self.parts[at:] if part not in body)]
        return self.message

    def fill(self, template: Any) -> Any:
        """A JSON value with its placeholders filled in. Bytes in it are JSON as it is spelled."""
        if isinstance(template, dict):
            return {name: self.fill(value) for name, value in template.items()}
        if isinstance(template, list | tuple):
            return [self.fill(item) for item in template]
        if isinstance(template, bytes):
            return orjson.Fragment(self.fill_bytes(template))
        if not isinstance(template, str):
            return template
        values = self.outgoing.values
        if whole := _PLACEHOLDER.fullmatch(template):
            return look_up(values, whole[1])
        return _PLACEHOLDER.sub(lambda name: _as_text(look_up(values, name[1])), template)

    def fill_bytes(self, template: bytes) -> bytes:
        text = _as_text(self.fill(template.decode(errors="surrogateescape")))
        return text.encode(errors="surrogateescape")


def look_up(values: Json, placeholder: str) -> Any:
    if repetition := _REPETITION.fullmatch(placeholder):
        return repetition[1] * int(repetition[2])
    if placeholder.startswith("quoted "):
        return orjson.dumps(look_up(values, placeholder.removeprefix("quoted "))).decode()
    if placeholder.startswith("retyped "):
        value = look_up(values, placeholder.removeprefix("retyped "))
        if not isinstance(value, str):
            return str(value)
        return int(value) if value.isdecimal() and len(value) < 18 else [value]
    return member_at(values, placeholder)


def conditions_hold(when: Json, values: Json) -> bool:
    return all(look_up(values, name) == wanted for name, wanted in when.items())


def member_at(value: Any, path: str) -> Any:
    """Spaces separate the steps of a path."""
    try:
        for step in _steps_of(path):
            value = value[step]
    except (LookupError, TypeError):
        raise DoesNotFit(f"there is no {path}") from None
    return value


REMOVED = object()


def with_member(value: Any, path: str, new: Any) -> Any:
    """A copy with one member set, or `REMOVED`. Objects that the path lacks are added."""
    if not path:
        return new
    step, _, rest = path.partition(" ")
    [key] = _steps_of(step)
    try:
        copy = value.copy()
        if rest:
            inner = copy[key] if isinstance(key, int) else copy.get(key, {})
            copy[key] = with_member(inner, rest, new)
        elif new is not REMOVED:
            copy[key] = new
        elif isinstance(key, int) or key in copy:
            del copy[key]
    except (LookupError, TypeError, AttributeError):
        raise DoesNotFit(f"there is no place for {path}") from None
    return copy


def _steps_of(path: str) -> list[int | str]:
    return [int(step) if step.isdecimal() else step for step in path.split()]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _as_chunks(steps: Sequence[Step]) -> Sequence[Step]:
    """OAuth's JSON stays JSON, but a fault may change its length."""
    return [replace(step, body="chunked") if isinstance(step, Head) else step for step in steps]


def _as_events(steps: Sequence[Step]) -> Sequence[Step]:
    """Faults begin from an event stream, so a response in a JSON body is made one."""
    if not any(isinstance(step, Message) and step.framing == "json" for step in steps):
        return steps
    converted: list[Step] = []
    for step in steps:
        if isinstance(step, Head):
            replaced = ("content-type", "content-length")
            kept = tuple(pair for pair in step.headers if pair[0].lower() not in replaced)
            step = Head(step.status, (("Content-Type", sse.MEDIA_TYPE), *kept), "chunked")
        converted.append(Message(step.frame, "sse") if isinstance(step, Message) else step)
    return converted
