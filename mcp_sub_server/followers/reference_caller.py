"""A caller on the reference client: python reference_caller.py [OPTIONS] URL-OR-PROGRAM"""

import argparse
import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, TextIO

from mcp_sub_server.client import Change, Client, ClientError, ToolsListChanged

TOOL = "get_review_status"
# Short, so that giving up takes well under the fuzzer's deadline.
SECONDS = 2


async def accept_defaults(params: dict[str, Any]) -> dict[str, Any]:
    fields = params["requestedSchema"]["properties"]
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {"action": "accept", "content": content}


@asynccontextmanager
async def notifications(client: Client) -> AsyncIterator[Callable[[], list[Change]]]:
    """Yields a function that returns the changes reported since its previous call."""
    async with AsyncExitStack() as stack:
        arrived: Callable[[], list[Change]] = list
        if not client.modern:
            arrived = client.changes().drain
        elif client.capabilities.get("tools", {}).get("listChanged"):
            with suppress(ClientError):  # the tools can be called all the same
                listen = client.listen(tools_list_changed=True)
                arrived = (await stack.enter_async_context(listen)).drain
        yield arrived


async def call_until_reviewed(client: Client, show: Callable[..., None], name: str = TOOL) -> int:
    """Returns the exit code."""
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
            text = "\n".join(part["text"] for part in result["content"] if part["type"] == "text")
            show(text=text)
            if "status: reviewed" in text:
                return 0
    return 3


async def main(
    target: str, out: TextIO = sys.stdout, timeout: float = SECONDS, revision: str | None = None
) -> int:
    def show(**line: object) -> None:
        print(json.dumps(line), file=out, flush=True)

    server = target if "://" in target else [target]
    client = Client(server, revision=revision, timeout=timeout, on_elicitation=accept_defaults)
    async with client:
        return await call_until_reviewed(client, show)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("target")
    parser.add_argument("--timeout", type=float, default=SECONDS)
    parser.add_argument("--revision")
    try:
        sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
    except ClientError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(3)
