"""What a transport writes, and what it writes to.

A wire is one HTTP response, or one stdout. A transport never handles bytes or sockets: it sends
steps to a wire, such as a `Head`, then a `Message`, then `END`. The wire encodes each step, writes
it, and records it in the trace. A fault is injected by wrapping the wire and changing the steps,
so the server itself has no code for faults.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import orjson

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json

Headers = tuple[tuple[str, str], ...]


class Frame(NamedTuple):
    """A message and its bytes. The server makes one only through `FrameMaker`, which validates."""

    message: Any
    data: bytes
    # For the trace: the `method` and `uri` that it has, or the method that it `answers`.
    about: Json
    # The HTTP status of a response that is the whole answer to a POST.
    status: int = 200


def encode(message: Any) -> bytes:
    """A copy, since what orjson returns takes 4 KiB however short it is, and frames are kept."""
    return b"%b" % orjson.dumps(message)


@dataclass(frozen=True, slots=True)
class Head:
    """An HTTP response's status line and headers."""

    status: int
    headers: Headers = ()
    # How the body is delimited: by this length, by chunks, or by closing the connection.
    body: int | Literal["chunked", "close"] = 0


@dataclass(slots=True)
class Message:
    """A JSON-RPC message, as a whole body, an SSE event or a line."""

    frame: Frame
    framing: Literal["json", "sse", "line"]
    event_id: str | None = None

    def encode(self) -> bytes:
        if self.framing == "sse":
            return sse.encode(self.frame.data, event_id=self.event_id)
        return self.frame.data + b"\n" if self.framing == "line" else self.frame.data


@dataclass(frozen=True, slots=True)
class Raw:
    """Bytes of a body that are not a message, such as an SSE comment."""

    data: bytes
    # For the trace.
    purpose: str = "raw"


@dataclass(frozen=True, slots=True)
class End:
    """The proper end of a response, or of stdout."""


@dataclass(frozen=True, slots=True)
class Drop:
    """Break the connection: with a FIN, or with a reset."""

    reset: bool = False


Step = Head | Message | Raw | End | Drop

END = End()
KEEP_ALIVE = Raw(sse.KEEP_ALIVE, "keep-alive")


# Wires

# A client that takes no byte for this long, while we have some for it, is dropped.
STALL_SECONDS = 30.0
# So is a client for which this much output is waiting.
MAX_UNSENT_BYTES = 64 * 2**20


class Wire(Protocol):
    id: int

    @property
    def open(self) -> bool:
        """Neither side has ended it."""

    @property
    def congested(self) -> bool:
        """Output is waiting, because the client reads more slowly than we write."""

    def send(self, *steps: Step) -> None:
        """Record and write, without waiting. What is sent after the end is ignored."""

    async def drained(self) -> bool:
        """Wait until all that was sent has left. False if the wire is no longer open."""


class Arrival(Protocol):
    """The request that a wire answers. A fault case uses it to decide whether to fire."""

    # One of `TRANSPORTS`.
    transport: str
    # The HTTP method, or nothing on stdio.
    verb: str

    @property
    def message(self) -> Any:
        """What was posted, once it has been read."""

    @property
    def path(self) -> str: ...

    def header(self, name: str) -> str | None: ...
