"""A message that has passed its schema, and the place that it is sent to."""

from collections.abc import Callable
from typing import Protocol

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import Schemas
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.steps import Frame, encode

_MAX_KEPT_BYTES = 512


class FrameMaker:
    """The only way from a message to bytes."""

    def __init__(self, schemas: Schemas, recorder: Recorder) -> None:
        self._schemas = schemas
        self._recorder = recorder

    def make(self, revision: Revision, message: Json, about: Json) -> Frame | None:
        """None if the message fails its schema, which is our own bug."""
        if violation := self._schemas[revision].check(message, about.get("answers")):
            self._recorder.event(
                "error", message=f"withheld a frame that fails its schema: {violation}"
            )
            return None
        return Frame(message, encode(message), about)

    def notification(
        self, revision: Revision, method: str, params: Json | None, about: Json
    ) -> Frame | None:
        """As `make`, but quicker, since one change may make thousands of these."""
        message = jsonrpc.notification(method, params)
        if self._schemas[revision].notification_checker(method).is_valid(message):
            return Frame(message, encode(message), about)
        return self.make(revision, message, about)  # which says what is wrong

    def error(
        self, revision: Revision, request_id: RequestId | None, error: ProtocolError, answers: str
    ) -> Frame:
        about = {"step": "frame", "answers": answers}
        message = jsonrpc.error(request_id, error, revision)
        if self.make(revision, jsonrpc.checkable(message, revision), about) is None:
            error = ProtocolError(INTERNAL_ERROR, "internal error")
            message = jsonrpc.error(request_id, error, revision)
        return Frame(message, encode(message), about, error.status)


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
