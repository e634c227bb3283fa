"""The workload as our own client does it."""

from contextlib import aclosing

from mcp_sub_server.client import Client, follow
from mcp_sub_server.workloads.common.program import SECONDS, Show


async def follow_until_reviewed(client: Client, show: Show) -> int:
    # Strict, so that it either copes with a bad message or gives up, and never skips one.
    async with aclosing(follow(client, patience=SECONDS, strict=True)) as readings:
        async for reading in readings:
            if reading.text is not None:
                show(uri=reading.uri, text=reading.text)
                if "status: reviewed" in reading.text:
                    break
    return 0
