"""The workload as our own client does it."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from mcp_sub_server.client import Change, Client, ClientError, ToolsListChanged
from mcp_sub_server.workloads.common.program import Show

TOOL = "get_review_status"


@asynccontextmanager
async def notifications(client: Client) -> AsyncIterator[Callable[[], list[Change]]]:
    """A function that gives the changes which the server has reported since it was last called."""
    async with AsyncExitStack() as stack:
        arrived: Callable[[], list[Change]] = list
        if not client.modern:
            arrived = client.changes().drain
        elif client.capabilities.get("tools", {}).get("listChanged"):
            with suppress(ClientError):  # the tools can be called all the same
                listen = client.listen(tools_list_changed=True)
                arrived = (await stack.enter_async_context(listen)).drain
        yield arrived


async def list_other_features(client: Client) -> None:
    """As an agent does when it starts. A list that fails must not cost the tools."""
    for capability, list_all in (
        ("prompts", client.list_prompts),
        ("resources", client.list_resources),
        ("resources", client.list_resource_templates),
    ):
        if capability in client.capabilities:
            with suppress(ClientError):
                await list_all()


async def call_until_reviewed(client: Client, show: Show, name: str = TOOL) -> int:
    """Returns the exit code."""
    await list_other_features(client)
    async with notifications(client) as arrived:
        for calls in range(6):
            if ToolsListChanged() in arrived() or calls == 0:
                tools = {tool["name"]: tool for tool in await client.list_tools()}
                show(tools=list(tools))
            if name not in tools:
                break
            examples = tools[name]["inputSchema"].get("examples") or [{}]
            try:
                result = await client.call_tool(name, examples[0], on_progress=lambda _: None)
            except ClientError as error:
                show(error=f"{type(error).__name__}: {error}")
                continue
            text = "\n".join(b["text"] for b in result["content"] if b["type"] == "text")
            show(text=text)
            if "status: reviewed" in text:
                return 0
    return 3
