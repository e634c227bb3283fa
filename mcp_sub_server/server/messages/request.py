"""A request that has passed its era's checks. It is all that a handler is given."""

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.rules.checks.http import Header
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.messages.sender import Sender
from mcp_sub_server.server.store.base import SHARED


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
        self, sender: Sender, message: Json, outlet: Outlet, header: Header | None = None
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
        message, about = jsonrpc.notification(method, params), {"step": "frame", "method": method}
        if frame := self.run.frames.make(self.revision, message, about):
            await self.outlet.send(frame)
            await self.outlet.drained()
