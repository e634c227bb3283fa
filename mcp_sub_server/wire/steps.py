"""The steps of a response: all that a transport can write. Faults change only these."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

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
    return memoryview(orjson.dumps(message)).tobytes()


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
