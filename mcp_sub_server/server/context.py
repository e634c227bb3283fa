"""What a tool or a prompt can do while it runs for a request."""

from mcp_sub_server.scenarios.base import Contents, Edit, State
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.resources import look_up


class CallContext:
    def __init__(self, call: Call) -> None:
        self._call = call

    async def state(self) -> State:
        return await self._call.run.world.state(self._call.copy)

    async def edit(self, edit: Edit) -> None:
        await self._call.run.world.edit(self._call.copy, edit)

    async def read(self, uri: str) -> Contents | None:
        return await look_up(self._call, uri)
