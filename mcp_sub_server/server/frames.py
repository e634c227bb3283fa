"""A message that has passed its schema, and the place that it is sent to."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import orjson

from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.jsonrpc import Json

_MAX_KEPT_BYTES = 512


class Frame(NamedTuple):
    """Each message in one has been through `Run.frame` or its two siblings, which validate."""

    message: Any
    data: bytes
    # For the trace: the `method` and `uri` that it has, or the method that it `answers`.
    about: Json
    # The HTTP status of a response that is the whole answer to a POST.
    status: int = 200


def encode(message: Any) -> bytes:
    """A copy, since what orjson returns takes 4 KiB however short it is, and frames are kept."""
    return memoryview(orjson.dumps(message)).tobytes()


class LastFrame:
    """A resource that changes again makes the very same frame, so a stream keeps its last one."""

    __slots__ = ("_change", "_frame")

    def __init__(self) -> None:
        self._change: Change | None = None
        self._frame: Frame | None = None

    def of(self, change: Change, make: Callable[[Change], Frame | None]) -> Frame | None:
        if change == self._change:
            return self._frame
        frame = make(change)
        if frame and len(frame.data) <= _MAX_KEPT_BYTES:
            self._change, self._frame = change, frame
        return frame


class Outlet(Protocol):
    """The way back to a client, whichever transport it came by."""

    wire_id: int
    # All of the client's messages come by this one wire, so we see them in the order sent.
    ordered: bool

    @property
    def congested(self) -> bool:
        """The client has stopped taking bytes. Hold back what can wait."""

    async def drained(self) -> bool:
        """Wait out congestion. False if the client is gone, or stalled for too long."""

    def write(self, frame: Frame) -> None:
        """Send at once, with no way to resume."""

    async def send(self, frame: Frame) -> bool:
        """Keep for a client that resumes, where the transport has that, and then write.

        It waits for the store, never for the client. False if the connection had ended by then.
        """

    async def interrupt(self) -> None:
        """Close the connection but not the stream, where the client can come back for the rest."""

    def drop(self) -> None:
        """Break the connection, with no goodbye."""
