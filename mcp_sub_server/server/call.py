"""One message from a client, with all that is known of where it came from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import PARSE_ERROR, ProtocolError, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import NEWEST, Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.run import Run
from mcp_sub_server.store.base import SHARED, Session
from mcp_sub_server.wire.steps import Frame


@dataclass(slots=True)
class Call:
    run: Run
    revision: Revision
    # Any JSON value, until `dispatch.check_envelope` has passed it.
    message: Any
    outlet: Outlet
    session: Session | None = None
    # The client's own name for itself.
    client: str = ""
    # Looks up a header. None where the transport mirrors nothing in headers.
    header: Callable[[str], str | None] | None = None
    # False where the answer is to be one JSON body, which has room for nothing but the response.
    streamed: bool = True
    # Whether the client may have sent a request with this id. Only a pipe can rule that out: over
    # HTTP a cancellation can overtake its request.
    may_have_sent: Callable[[RequestId], bool] | None = None

    @property
    def method(self) -> str:
        """Empty for a message that has none."""
        method = self.message.get("method") if type(self.message) is dict else None
        return method if type(method) is str else ""

    @property
    def params(self) -> Json:
        params: Json = self.message.get("params", {})
        return params

    @property
    def scope(self) -> str:
        """Which scope of the scenario's state this client sees."""
        return self.session.scope if self.session else SHARED

    @property
    def expects_reply(self) -> bool:
        """False for what is plainly a notification or a response, however faulty (rpc.reply)."""
        message = self.message
        if type(message) is list and message and self.revision.batches:
            return any(
                type(it) is list or replace(self, message=it).expects_reply for it in message
            )
        if type(message) is not dict:
            return True
        if "method" in message:
            return "id" in message or not self.method
        return "result" not in message and "error" not in message

    def event(self, event: str, /, **fields: Any) -> None:
        self.run.recorder.record(
            "event", self.outlet.wire_id, self._with_sender({"event": event, **fields})
        )

    def finding(self, rule_id: str, detail: str) -> bool:
        """Record that the client broke a rule, if its revision has it. True for a MUST."""
        rule = RULES[rule_id]
        if self.revision not in rule.revisions:
            return False
        level = rule.level_in(self.revision)
        fields = {"rule": rule_id, "level": level, "detail": detail, "revision": self.revision.name}
        self.run.recorder.record("finding", self.outlet.wire_id, self._with_sender(fields))
        return level == "MUST"

    def tolerate(self, rule_id: str, detail: str, status: int = 400) -> None:
        """A finding that need not stop us from serving, though a strict run stops."""
        if self.finding(rule_id, detail) and self.run.settings.strict:
            raise refusal(f"{detail} (rule {rule_id})", status, rule_id)

    def misplaced(self, what: str) -> None:
        """Record something that may not be sent at all, under the rule of its transport."""
        posted = self.revision.streamable_http and not self.outlet.ordered
        self.finding("c.body" if posted else "c.channel", f"{what} was sent")

    def refuse(self, error: ProtocolError) -> Frame:
        """Record a refusal, and make its error response. Sending that is up to the caller."""
        if error.code == PARSE_ERROR:
            self.finding("json.syntax", error.message)
        method = shorten(self.method)
        self.event("refused", method=method, code=error.code, message=error.message)
        # What is owed no reply may still need an HTTP error body, which has no id at all.
        revision = self.revision if self.expects_reply else NEWEST
        return self.run.frames.error(revision, jsonrpc.readable_id(self.message), error, method)

    async def notify(self, method: str, params: Json) -> None:
        """Send a notification that concerns this request, ahead of its response."""
        message = jsonrpc.notification(method, params)
        if frame := self.run.frames.make(
            self.revision, message, {"step": "frame", "method": method}
        ):
            await self.outlet.send(frame)
            await self.outlet.drained()

    def _with_sender(self, fields: Json) -> Json:
        fields["client"] = self.client
        if self.session:
            fields["session"] = self.session.id
        return fields
