"""What a handler is given: the `Request`, and the `Sender`, which is the client that sent it.

A transport makes the `Sender` first, from whatever it knows of the client. Even a message that
cannot be parsed has one, since the form of an error depends on the client's revision. The `Request`
is made once the message has passed the checks of its era (`dispatch.py`).
"""

from dataclasses import dataclass
from typing import Any

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    ProtocolError,
    refusal,
    shorten,
)
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import NEWEST, Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.rules.checks.http import HeaderLookup
from mcp_sub_server.rules.messages import Problem
from mcp_sub_server.server.frames import Outlet, about_a_message
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import SHARED, Session, StoreUnavailable
from mcp_sub_server.wire.steps import Frame


@dataclass(slots=True)
class Sender:
    run: Run
    revision: Revision
    wire_id: int
    # None in the modern era, and in the legacy era until initialize has made one.
    session: Session | None = None
    # The client's own name for itself, once it has given one.
    name: str = ""

    def record_event(self, event: str, /, **details: Any) -> None:
        fields = {"event": event, **details, "client": self.name}
        if self.session:
            fields["session"] = self.session.id
        self.run.recorder.record("event", self.wire_id, fields)

    def enforce(self, problem: Problem | None, status: int = 400) -> None:
        """For a strict run: refuse a request that breaks a MUST of its revision."""
        if problem is None:
            return
        rule = RULES[problem.rule]
        if self.revision in rule.revisions and rule.level_in(self.revision) == "MUST":
            raise refusal(f"{problem.detail} (rule {rule.id})", status, rule.id)

    def refuse(self, error: Exception, message: Any) -> Frame:
        """Record that `message` is refused, and make the error response for the caller to send.

        `message` is None if it could not be parsed.
        """
        method, request_id = shorten(jsonrpc.method_of(message)), jsonrpc.readable_id(message)
        # A notification is owed no response, but over HTTP it may need an error body. That has no
        # id at all, which is how the newest revision writes it.
        revision = self.revision if jsonrpc.expects_reply(message, self.revision) else NEWEST
        return self._refuse(error, revision, method, request_id)

    def refuse_http_request(self, error: Exception) -> Frame:
        """As `refuse`, for an HTTP request from which no message was read."""
        return self._refuse(error, NEWEST, "", None)

    def _refuse(
        self, error: Exception, revision: Revision, method: str, request_id: RequestId | None
    ) -> Frame:
        if isinstance(error, StoreUnavailable):
            error = unavailable(error)
        elif not isinstance(error, ProtocolError):  # our own bug: the client still gets an answer
            self.run.recorder.event("error", self.wire_id, message=f"internal error: {error!r}")
            error = ProtocolError(INTERNAL_ERROR, "internal error", status=500)
        details: Json = {"method": method, "code": error.code, "message": error.message}
        if error.broken:  # the rule engine sees neither our schemas nor our revisions and tools
            details |= {"rule": error.broken, "revision": self.revision.name}
            details["id"] = None if request_id is None else shorten(str(request_id))
        self.record_event("refused", **details)
        return self.run.frames.error(revision, request_id, error, method)


def header_mismatch(problem: Problem) -> ProtocolError:
    return ProtocolError(
        HEADER_MISMATCH,
        problem.detail,
        status=400,
        rule="http.header-mismatch",
        broken=problem.rule,
    )


def unavailable(error: StoreUnavailable) -> ProtocolError:
    return ProtocolError(INTERNAL_ERROR, f"try again later: {error}", status=503)


class Request:
    __slots__ = (
        "header",
        "id",
        "message",
        "method",
        "outlet",
        "params",
        "revision",
        "run",
        "scope",
        "sender",
    )

    def __init__(
        self, sender: Sender, message: Json, outlet: Outlet, header: HeaderLookup | None = None
    ) -> None:
        """`header` is for modern requests over HTTP, whose headers repeat part of the message."""
        self.sender = sender
        self.message = message
        self.outlet = outlet
        self.header = header
        self.id: RequestId = message["id"]
        self.method: str = message["method"]
        self.params: Json = message.get("params", {})
        self.run = sender.run
        self.revision = sender.revision
        # Which instance of the scenario's state this client sees.
        self.scope = sender.session.scope if sender.session else SHARED

    async def notify(self, method: str, params: Json) -> None:
        """Send a notification that concerns this request, ahead of its response."""
        message = jsonrpc.notification(method, params)
        if frame := self.run.frames.make(self.revision, message, about_a_message(method)):
            await self.outlet.send(frame)
            await self.outlet.drained()
