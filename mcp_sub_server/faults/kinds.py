"""Every kind of fault, in the order in which faults are applied.

    the message -> what stands around it -> its JSON text -> its framing -> HTTP -> the writes

Several kinds take *parts* to send. A part is one of these:

    a JSON value, or "${name}"    a message, framed for the transport
    bytes                         the text of a message, framed likewise
    Edited(value, *faults)        a message with faults of its own
    Repeat(times, value)          many messages in one write. ${n} counts them
    Raw(bytes)                    bytes as they are
    END, Drop(), or one of the actions in `rewrite.py`, such as Pause()
"""

import gzip
import random
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from itertools import cycle, islice, pairwise
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

import orjson

from mcp_sub_server.faults.rewrite import (
    REMOVED,
    Ask,
    DoesNotFit,
    Fault,
    Part,
    Pause,
    Rewrite,
    StagedMessage,
    StopListening,
    Until,
    conditions_hold,
    member_at,
    with_member,
)
from mcp_sub_server.protocol import era, headers
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.wire.steps import END, Drop, End, Head, Raw

_STRING = rb'"(?:[^"\\]|\\.)*"'
_ENDINGS = End | Drop | StopListening
# What a fault decides that replaces the whole response.
_EVERYTHING = ("message", "body", "head", "writes")


@dataclass(frozen=True, init=False)
class Edited:
    value: Any
    faults: tuple[Fault, ...]

    def __init__(self, value: Any, *faults: Fault) -> None:
        vars(self).update(value=value, faults=faults)


@dataclass(frozen=True)
class Repeat:
    times: int
    value: Any


@dataclass(frozen=True, init=False)
class WithParts(Fault):
    parts: tuple[Any, ...]

    def __init__(self, *parts: Any) -> None:
        vars(self).update(parts=parts)

    def decides(self) -> Sequence[str]:
        waits = any(isinstance(part, Pause | Ask | Until) for part in self.parts)
        ends = any(isinstance(part, _ENDINGS) for part in self.parts)
        if any(isinstance(part, Raw) and part.purpose == "stderr" for part in self.parts):
            return ("body timing +",)  # it is a write of its own, on another pipe
        return ["body more +", *["body timing +"] * waits, *["body end"] * ends]

    def resolved(self, rewrite: Rewrite) -> list[Part]:
        return [each for part in self.parts for each in _resolve(part, rewrite)]


def _resolve(part: Any, rewrite: Rewrite) -> Iterator[Part]:
    match part:
        case dict() | list() | str():
            yield StagedMessage(rewrite.fill(part), rewrite.is_events)
        case bytes():
            message = StagedMessage(None, rewrite.is_events)
            message.text = rewrite.fill_bytes(part)
            yield message
        case Edited(value, faults):
            inner = copy(rewrite)
            inner.main = StagedMessage(rewrite.fill(value), rewrite.is_events)
            inner.parts = [inner.main]
            yield from inner.apply(faults).parts
        case Repeat(times, value):
            data = b""
            for rewrite.outgoing.values["n"] in range(times):
                messages = _resolve(value, rewrite)
                data += b"".join(m.data for m in messages if isinstance(m, StagedMessage))
            yield Raw(data)
        case Raw(data, purpose):
            yield Raw(rewrite.fill_bytes(data), purpose)
        case Ask(request):
            yield Ask(rewrite.fill(request))
        case _:
            yield part


@dataclass(frozen=True)
class IfFits(Fault):
    """A fault that is left out, while the others of its trigger apply, where it does not fit."""

    fault: Fault
    # As in a trigger.
    when: Json = field(default_factory=dict)

    @property
    def stage(self) -> int:
        return self.fault.stage

    def decides(self) -> Sequence[str]:
        return self.fault.decides()

    def apply(self, rewrite: Rewrite) -> None:
        with suppress(DoesNotFit):
            if conditions_hold(self.when, rewrite.outgoing.values):
                self.fault.apply(rewrite)


@dataclass(frozen=True)
class Reorder(Fault):
    """The calls in flight are answered in this order. The first call is number 1.

    It changes no bytes. The workload, which holds the calls, releases them in this order.
    """

    order: tuple[int, ...]

    def apply(self, rewrite: Rewrite) -> None:
        pass


# Another response altogether


@dataclass(frozen=True)
class Respond(Fault):
    """Another HTTP response, which keeps only the session id."""

    status: int
    media_type: str = ""
    body: Any = b""
    headers: dict[str, str] = field(default_factory=dict)

    DECIDES = _EVERYTHING

    def apply(self, rewrite: Rewrite) -> None:
        is_bytes = isinstance(self.body, bytes)
        data = rewrite.fill_bytes(self.body) if is_bytes else orjson.dumps(rewrite.fill(self.body))
        session = [pair for pair in rewrite.head.headers if pair[0] == headers.SESSION_ID]
        head = Head(self.status, (*session, *rewrite.fill(self.headers).items()), len(data))
        rewrite.parts, rewrite.main = [head, Raw(data), END] if data else [head, END], None
        rewrite.set_header("Content-Type", self.media_type)


@dataclass(frozen=True)
class Refuse(Fault):
    """An error response. A modern request over HTTP gets it under the status that it calls for."""

    error: Json
    status: int

    DECIDES = _EVERYTHING

    def apply(self, rewrite: Rewrite) -> None:
        if rewrite.outgoing.head and era.has_modern_meta(rewrite.outgoing.request):
            Respond(self.status, headers.JSON_MEDIA_TYPE, self.error).apply(rewrite)
        else:
            Instead(self.error).apply(rewrite)


class Only(WithParts):
    """These parts in place of everything, the HTTP head included."""

    def decides(self) -> Sequence[str]:
        return _EVERYTHING

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.parts, rewrite.main = self.resolved(rewrite), None


class Body(WithParts):
    """These parts in place of everything after the HTTP head."""

    def decides(self) -> Sequence[str]:
        return ("message", "body", "writes")

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.parts, rewrite.main = [rewrite.head, *self.resolved(rewrite)], None


# The message


class Instead(WithParts):
    """These parts in place of the message. The last message among them becomes the main one."""

    def decides(self) -> Sequence[str]:
        if not any(isinstance(part, dict | list | str | Edited) for part in self.parts):
            return ("message", "body", "writes")
        return ("message", *(super().decides() if len(self.parts) > 1 else ()))

    def apply(self, rewrite: Rewrite) -> None:
        at, parts = rewrite.parts.index(rewrite.message), self.resolved(rewrite)
        rewrite.parts[at : at + 1] = parts
        messages = (part for part in reversed(parts) if isinstance(part, StagedMessage))
        rewrite.main = next(messages, None)


@dataclass(frozen=True)
class AtMember(Fault):
    """Changes one member of the message. Spaces separate the steps of its path."""

    path: str

    def decides(self) -> Sequence[str]:
        return (f"message value {self.path}",)

    def apply(self, rewrite: Rewrite) -> None:
        message, path = rewrite.message, rewrite.fill(self.path)
        message.value = with_member(message.value, path, self.new_value(rewrite, path))

    def new_value(self, rewrite: Rewrite, path: str) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Set(AtMember):
    value: Any

    def new_value(self, rewrite: Rewrite, path: str) -> Any:
        return rewrite.fill(self.value)


class Remove(AtMember):
    def new_value(self, rewrite: Rewrite, path: str) -> Any:
        return REMOVED


@dataclass(frozen=True)
class Merge(AtMember):
    """Adds members to an object, or replaces them."""

    members: Json | str

    def decides(self) -> Sequence[str]:
        names = self.members if isinstance(self.members, dict) else ("+",)
        return [f"message value {self.path} {name}" for name in names]

    def new_value(self, rewrite: Rewrite, path: str) -> Any:
        return member_at(rewrite.message.value, path) | rewrite.fill(self.members)


@dataclass(frozen=True)
class Append(AtMember):
    """Adds to the end of a string, which need not be there yet."""

    text: str

    def decides(self) -> Sequence[str]:
        return (f"message value {self.path} +",)

    def new_value(self, rewrite: Rewrite, path: str) -> Any:
        try:
            return member_at(rewrite.message.value, path) + rewrite.fill(self.text)
        except (DoesNotFit, TypeError):
            return rewrite.fill(self.text)


@dataclass(frozen=True)
class Prepend(AtMember):
    """Puts items at the start of an array."""

    items: list[Any]

    def decides(self) -> Sequence[str]:
        return (f"message value {self.path} +",)

    def new_value(self, rewrite: Rewrite, path: str) -> Any:
        return [*rewrite.fill(self.items), *member_at(rewrite.message.value, path)]


def _reordered(value: Any, order: Callable[[Json], Iterable[str]]) -> Any:
    if isinstance(value, dict):
        return {name: _reordered(value[name], order) for name in order(value)}
    return [_reordered(item, order) for item in value] if isinstance(value, list) else value


@dataclass(frozen=True)
class ReverseMembers(Fault):
    DECIDES = ("message order",)

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.message.value = _reordered(rewrite.message.value, reversed)


@dataclass(frozen=True)
class ShuffleMembers(Fault):
    seed: int

    DECIDES = ("message order",)

    def apply(self, rewrite: Rewrite) -> None:
        chance = random.Random(self.seed)

        def shuffled(names: Json) -> list[str]:
            return sorted(names, key=lambda _: chance.random())

        rewrite.message.value = _reordered(rewrite.message.value, shuffled)


# What stands around the message


class First(WithParts):
    """These parts ahead of everything, the HTTP head included."""

    def decides(self) -> Sequence[str]:
        return ()

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.parts[:0] = self.resolved(rewrite)


class Before(WithParts):
    """These parts, and then the message. A client that reads that message has survived."""

    def apply(self, rewrite: Rewrite) -> None:
        at = rewrite.parts.index(rewrite.message)
        rewrite.parts[at:at] = self.resolved(rewrite)


class After(WithParts):
    """The message, and then these parts."""

    def apply(self, rewrite: Rewrite) -> None:
        endings = (at for at, part in enumerate(rewrite.parts) if isinstance(part, _ENDINGS))
        at = next(endings, len(rewrite.parts))
        rewrite.parts[at:at] = self.resolved(rewrite)


@dataclass(frozen=True)
class HoldOpen(Fault):
    """The response does not end."""

    DECIDES = ("body end",)

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.parts = [part for part in rewrite.parts if part != END]


# The JSON text


@dataclass(frozen=True)
class Indent(Fault):
    """Each member is indented, after this white space. More may stand around the message."""

    separator: bytes = b"\n"
    before: bytes = b""
    after: bytes = b""

    DECIDES = ("message white space",)

    def apply(self, rewrite: Rewrite) -> None:
        text = orjson.dumps(rewrite.message.value, option=orjson.OPT_INDENT_2)
        rewrite.message.text = self.before + text.replace(b"\n", self.separator) + self.after


@dataclass(frozen=True)
class BreakLine(Fault):
    """So many line breaks follow the first comma between two members."""

    count: int = 1

    DECIDES = ("message white space",)

    def apply(self, rewrite: Rewrite) -> None:
        text = rewrite.message.text
        at = next(token.end() for token in re.finditer(_STRING + b"|,", text) if token[0] == b",")
        rewrite.message.text = text[:at] + b"\n" * self.count + text[at:]


@dataclass(frozen=True)
class Pad(Fault):
    """White space stands before and after each of these punctuation marks."""

    marks: bytes
    before: bytes = b""
    after: bytes = b""

    DECIDES = ("message white space",)

    def apply(self, rewrite: Rewrite) -> None:
        def padded(token: re.Match[bytes]) -> bytes:
            return self.before + token[1] + self.after if token[1] else token[0]

        tokens = b"%b|([%b])" % (_STRING, re.escape(self.marks))
        rewrite.message.text = re.sub(tokens, padded, rewrite.message.text)


def _escaped(text: str, *, capitals: bool = False) -> str:
    units = text.encode("utf-16-be").hex()
    return re.sub("(....)", r"\\u\1", units.upper() if capitals else units)


@dataclass(frozen=True)
class Escape(Fault):
    """Each match becomes \\u escapes. It must be text that JSON has only within its strings."""

    pattern: str
    capitals: bool = False

    DECIDES = ("message characters",)

    def apply(self, rewrite: Rewrite) -> None:
        def escaped(match: re.Match[str]) -> str:
            return _escaped(match[0], capitals=self.capitals)

        rewrite.message.text = re.sub(self.pattern, escaped, rewrite.message.text.decode()).encode()


@dataclass(frozen=True)
class EscapeAll(Fault):
    """Each character of each name and string is a \\u escape."""

    DECIDES = ("message characters",)

    def apply(self, rewrite: Rewrite) -> None:
        def escaped(string: re.Match[bytes]) -> bytes:
            return b'"%b"' % _escaped(orjson.loads(string[0])).encode()

        rewrite.message.text = re.sub(_STRING, escaped, rewrite.message.text)


@dataclass(frozen=True)
class Substitute(Fault):
    """Replaces each match of a regular expression in the JSON text."""

    pattern: bytes
    replacement: bytes

    DECIDES = ("message characters",)

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.message.text = re.sub(self.pattern, self.replacement, rewrite.message.text)


# The framing: an SSE event, a line on stdio, or a JSON body


@dataclass(frozen=True)
class EventName(Fault):
    """These lines stand in place of `event: message`, and those after the data."""

    before_data: tuple[bytes, ...] = ()
    after_data: tuple[bytes, ...] = ()

    DECIDES = ("body event name",)

    def apply(self, rewrite: Rewrite) -> None:
        if b"event: message" in (lines := rewrite.message.lines):
            at = lines.index(b"event: message")
            lines[at : at + 1] = self.before_data
            lines[-1:-1] = self.after_data


@dataclass(frozen=True)
class EventLines(Fault):
    """More lines: ahead of the event's own, ahead of its data, and after its blank line."""

    first: tuple[bytes, ...] = ()
    before_data: tuple[bytes, ...] = ()
    last: tuple[bytes, ...] = ()

    DECIDES = ("body event lines +",)

    def apply(self, rewrite: Rewrite) -> None:
        lines = rewrite.message.lines
        at = next(at for at, line in enumerate(lines) if line.startswith(b"data:"))
        lines[at:at] = self.before_data
        lines[:] = [*map(rewrite.fill_bytes, self.first), *lines, *self.last]


@dataclass(frozen=True)
class NoSpace(Fault):
    """No space follows the colon of a field."""

    DECIDES = ("body event space",)

    def apply(self, rewrite: Rewrite) -> None:
        lines = rewrite.message.lines
        lines[:] = [re.sub(rb"^(\w+): ", rb"\1:", line) for line in lines]


@dataclass(frozen=True)
class LineEnds(Fault):
    """The message's lines end in these, in turn."""

    ends: tuple[bytes, ...]
    # For the last line, in place of the one whose turn it is.
    last: bytes = b""

    DECIDES = ("body line ends",)

    def apply(self, rewrite: Rewrite) -> None:
        ends = list(islice(cycle(self.ends), len(rewrite.message.lines)))
        rewrite.message.line_ends = [*ends[:-1], self.last or ends[-1]]


@dataclass(frozen=True)
class JsonBody(Fault):
    """The message is the whole body, as JSON."""

    DECIDES = ("body",)

    def apply(self, rewrite: Rewrite) -> None:
        message = rewrite.message
        message.data = message.text
        ahead = rewrite.parts[: rewrite.parts.index(rewrite.head) + 1]
        rewrite.parts = [*ahead, message, END]
        rewrite.change_head(body=len(message.data))
        rewrite.set_header("Content-Type", headers.JSON_MEDIA_TYPE)


@dataclass(frozen=True)
class Truncate(Fault):
    """Only the first bytes of the framed message are sent. A negative length leaves some out."""

    length: int

    DECIDES = ("body event", "body line ends", "body more")

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.message.data = rewrite.message.data[: self.length]


@dataclass(frozen=True)
class ByteOrderMark(Fault):
    """A byte order mark opens the body."""

    DECIDES = ("body start",)

    def apply(self, rewrite: Rewrite) -> None:
        for at, part in enumerate(rewrite.parts):
            if isinstance(part, StagedMessage):
                part.data = BOM_UTF8 + part.data
                return
            if isinstance(part, Raw | Ask):
                rewrite.parts.insert(at, Raw(BOM_UTF8))
                return


# HTTP


@dataclass(frozen=True)
class Encode(Fault):
    """The body has this content coding."""

    coding: Literal["gzip", "reversed"]

    DECIDES = ("head Content-Encoding", "body timing", "body end", "writes")

    def apply(self, rewrite: Rewrite) -> None:
        body = rewrite.join_body()
        body.data = gzip.compress(body.data, mtime=0) if self.coding == "gzip" else body.data[::-1]
        rewrite.set_header("Content-Encoding", self.coding)
        rewrite.change_head(body=len(body.data))


@dataclass(frozen=True)
class Delimit(Fault):
    """The body ends with its last chunk, or with the connection."""

    by: Literal["chunked", "close"]

    DECIDES = ("head length",)

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.change_head(body=self.by)


@dataclass(frozen=True)
class ContentLength(Fault):
    """The body has a Content-Length, and the connection closes if bytes are `missing`."""

    missing: int = 0

    DECIDES = ("head length", "body timing", "body end")

    def apply(self, rewrite: Rewrite) -> None:
        length = len(rewrite.join_body().data) + self.missing
        rewrite.change_head(body="close" if self.missing else length)
        rewrite.set_header("Content-Length", str(length) if self.missing else "")


@dataclass(frozen=True)
class OneChunk(Fault):
    """The body is one chunk. The template takes its size and its data, and ends the body too."""

    template: bytes

    DECIDES = ("head length", "body timing", "body end")

    def apply(self, rewrite: Rewrite) -> None:
        body = rewrite.join_body()
        body.data = self.template % (len(body.data), body.data)
        rewrite.change_head(body="close")  # so that the wire adds no chunks of its own
        rewrite.set_header("Transfer-Encoding", "chunked")


@dataclass(frozen=True)
class Header(Fault):
    """An empty value removes the header."""

    name: str
    value: str

    def decides(self) -> Sequence[str]:
        # The media type has to agree with the framing of the body.
        return (f"head {self.name}", *["body type"] * (self.name == "Content-Type"))

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.set_header(self.name, rewrite.fill(self.value))


@dataclass(frozen=True)
class MediaType(Fault):
    """Another spelling of whichever media type the response has."""

    parameters: str = ""
    capitals: bool = False

    DECIDES = ("head Content-Type",)

    def apply(self, rewrite: Rewrite) -> None:
        name, *rest = dict(rewrite.head.headers).get("Content-Type", "").partition(";")
        spelled = [name.title() if self.capitals else name, *rest, self.parameters]
        rewrite.set_header("Content-Type", "".join(spelled))


@dataclass(frozen=True)
class RedirectParameter(Fault):
    """Sets one parameter in the query of Location. An empty value removes it."""

    name: str
    value: str

    def decides(self) -> Sequence[str]:
        return (f"head Location {self.name}",)

    def apply(self, rewrite: Rewrite) -> None:
        if (location := dict(rewrite.head.headers).get("Location")) is None:
            raise DoesNotFit("there is no redirect")
        url, _, query = location.partition("?")
        parameters = dict(parse_qsl(query)) | {self.name: rewrite.fill(self.value)}
        given = {name: value for name, value in parameters.items() if value}
        rewrite.set_header("Location", f"{url}?{urlencode(given)}")


@dataclass(frozen=True)
class RepeatHeader(Fault):
    """One more line for a header, ahead of any that is there."""

    name: str
    value: str

    def decides(self) -> Sequence[str]:
        return (f"head {self.name} +",)

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.change_head(headers=((self.name, rewrite.fill(self.value)), *rewrite.head.headers))


@dataclass(frozen=True)
class LowerCaseHeaders(Fault):
    DECIDES = ("head names",)

    def apply(self, rewrite: Rewrite) -> None:
        pairs = rewrite.head.headers
        rewrite.change_head(headers=tuple((name.lower(), value) for name, value in pairs))


@dataclass(frozen=True)
class Interim(Fault):
    """A 1xx response precedes the final one."""

    status: int
    headers: dict[str, str]

    def apply(self, rewrite: Rewrite) -> None:
        at = rewrite.parts.index(rewrite.head)
        rewrite.parts.insert(at, Head(self.status, tuple(self.headers.items())))


# The writes


@dataclass(frozen=True)
class OneWrite(Fault):
    """The message and those around it go out together, in one chunk."""

    DECIDES = ("writes", "body timing")

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.join_body()


@dataclass(frozen=True)
class Split(Fault):
    """A pause comes wherever a regular expression matches the framed message."""

    pattern: bytes
    seconds: float = Pause.seconds
    # Only so many matches count.
    at_most: int | None = None

    DECIDES = ("writes",)

    def apply(self, rewrite: Rewrite) -> None:
        data = rewrite.message.data
        matches = list(islice(re.finditer(self.pattern, data, re.DOTALL), self.at_most))
        if not matches:
            raise DoesNotFit("the message has no place to split it")
        rewrite.message.cuts |= {match.start() for match in matches}
        cuts = sorted(rewrite.message.cuts)
        rewrite.message.writes = [Raw(data[: cuts[0]])]
        for start, end in pairwise((*cuts, len(data))):
            rewrite.message.writes += [Pause(self.seconds), Raw(data[start:end])]


@dataclass(frozen=True)
class ByteByByte(Fault):
    DECIDES = ("writes",)

    def apply(self, rewrite: Rewrite) -> None:
        rewrite.message.writes = []
        for at, byte in enumerate(rewrite.message.data):
            # A pause for every byte would add up, on a busy machine, to more than a client waits.
            rewrite.message.writes += [Pause(0 if at % 16 else 0.005), Raw(bytes([byte]))]
