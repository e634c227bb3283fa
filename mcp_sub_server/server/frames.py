"""How a message leaves the server.

`FrameMaker` validates the message against the client's revision and encodes it, which makes it a
frame. A message that fails its schema is our own bug, so it is logged and not sent. The frame is
written to an `Outlet`, which each transport implements.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Protocol

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.changes import Change, params_of
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import Schemas
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.steps import Frame, encode

# A stream keeps a frame to send again only if it is no larger than this.
MAX_REUSED_BYTES = 512


@dataclass(frozen=True, slots=True, eq=False)
class Notification:
    """What is the same in every subscriber's notification of one change."""

    change: Change
    method: str
    params: Json
    # For the trace.
    about: Json


@lru_cache(maxsize=256)
def notification_of(change: Change) -> Notification:
    """The same object for a change that comes again, so that a stream can compare with `is`."""
    params = params_of(change)
    about = {"step": "frame", "method": change.method, **params}
    return Notification(change, change.method, params, about)


@cache
def _about_a_result(method: str) -> Json:
    """One for each method that we serve, shared by all its records in the trace."""
    return {"step": "frame", "answers": method}


@cache
def about_a_message(method: str) -> Json:
    """The same for a request or a notification of ours."""
    return {"step": "frame", "method": method}


class FrameMaker:
    """The only way from a message to bytes. None means that the message fails its schema."""

    def __init__(self, schemas: Schemas, recorder: Recorder) -> None:
        self._schemas = schemas
        self._recorder = recorder
        # A legacy notification has no subscription id, so all sessions can share one frame.
        self.legacy_notification = lru_cache(maxsize=16)(self._legacy_notification)

    def make(self, revision: Revision, message: Json, about: Json) -> Frame | None:
        if violation := self._schemas[revision].check(message, about.get("answers")):
            self._recorder.event(
                "error", message=f"withheld a frame that fails its schema: {violation}"
            )
            return None
        return Frame(message, encode(message), about)

    # Results and notifications are validated in one pass. If that fails, `make` says why.

    def result(
        self, revision: Revision, request_id: RequestId, method: str, result: Json
    ) -> Frame | None:
        message, about = jsonrpc.result(request_id, result), _about_a_result(method)
        is_complete = result.get("resultType") != "input_required"
        if is_complete and self._schemas[revision].result_checker(method).is_valid(message):
            return Frame(message, encode(message), about)
        return self.make(revision, message, about)

    def notification(
        self, revision: Revision, method: str, params: Json | None, about: Json
    ) -> Frame | None:
        message = jsonrpc.notification(method, params)
        if self._schemas[revision].notification_checker(method).is_valid(message):
            return Frame(message, encode(message), about)
        return self.make(revision, message, about)

    def _legacy_notification(self, revision: Revision, shared: Notification) -> Frame | None:
        return self.notification(revision, shared.method, shared.params or None, shared.about)

    def error(
        self, revision: Revision, request_id: RequestId | None, error: ProtocolError, answers: str
    ) -> Frame:
        about = {"step": "frame", "answers": answers}
        message = jsonrpc.error(request_id, error, revision)
        if self.make(revision, jsonrpc.checkable(message, revision), about) is None:
            error = ProtocolError(INTERNAL_ERROR, "internal error")
            message = jsonrpc.error(request_id, error, revision)
        return Frame(message, encode(message), about, error.status)


class Outlet(Protocol):
    """Where a handler writes its messages to the client, on any transport."""

    wire_id: int
    # False if the answer is to be one JSON body, which has room for nothing but the response.
    may_stream: bool

    @property
    def congested(self) -> bool:
        """The client has stopped taking bytes. Hold back what can wait."""

    async def drained(self) -> bool:
        """Wait until it is not congested. False if the client is gone, or stalled for too long."""

    def write(self, frame: Frame) -> None:
        """Write at once. The message is not stored for a client that resumes."""

    async def send(self, frame: Frame) -> bool:
        """Store the message for replay, if the transport can resume, and then write it.

        It waits for the store, never for the client. False if the connection had ended by then.
        """

    async def interrupt(self) -> None:
        """Close the connection but not the stream, if the client can resume the stream."""

    def drop(self) -> None:
        """Break the connection, with no closing message."""
