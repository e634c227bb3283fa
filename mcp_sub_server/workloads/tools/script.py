"""The caller's contract, done through an adapter."""

from mcp_sub_server.drivers.model import example_arguments
from mcp_sub_server.drivers.script import Adapter, AdapterClient, LibraryError
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.changes import ToolsListChanged
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.workloads.common.review import MAX_CALLS
from mcp_sub_server.workloads.common.scripts import objects_in, with_second_session


async def call_until_reviewed(adapter: Adapter) -> int:
    return await with_second_session(adapter, _Caller(adapter).call)


class _Caller:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._calls_left = MAX_CALLS

    async def call(self, client: AdapterClient, may_reconnect: bool) -> int:
        tool, events_seen = None, 0
        while self._calls_left:
            news, events_seen = client.events[events_seen:], len(client.events)
            if not tool or any(event.get("method") == ToolsListChanged.method for event in news):
                tool = await self._listed_tool(client)
            if not tool:
                return GAVE_UP
            arguments = example_arguments(tool.get("inputSchema"), tool.get("description"))
            params = {"name": TOOL.name, "arguments": arguments or {}}
            self._calls_left -= 1
            try:
                result = await client.request("tools/call", params, progress=True)
            except LibraryError as error:
                self._adapter.report(error=str(error))
                if error.session_gone and may_reconnect:
                    raise
                continue
            blocks = objects_in(result.get("content"))
            text = "\n".join(str(b.get("text", "")) for b in blocks if b.get("type") == "text")
            self._adapter.report(text=text)
            if "status: reviewed" in text:
                return 0
        return GAVE_UP

    async def _listed_tool(self, client: AdapterClient) -> Json | None:
        tools = objects_in((await client.request("tools/list")).get("tools"))
        self._adapter.report(tools=[tool.get("name") for tool in tools])
        return next((tool for tool in tools if tool.get("name") == TOOL.name), None)
