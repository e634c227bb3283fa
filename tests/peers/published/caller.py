"""Lists and calls three times with either Python SDK: caller.py URL...

Each URL has a client of its own, and all run at once. Each step's result is printed as it comes.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import mcp
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def sdk_1_client(url):
    async with streamable_http_client(url) as ends, mcp.ClientSession(*ends[:2]) as session:
        await session.initialize()
        yield session


async def call_three_times(url):
    def show(**result):
        print(json.dumps([url, result]), flush=True)

    try:
        async with getattr(mcp, "Client", sdk_1_client)(url) as client:
            await client.list_tools()
            for _ in range(3):
                try:
                    result = await client.call_tool("get_review_status", {})
                    show(text=result.content[0].text)
                except Exception as error:
                    show(error=str(error))
    except ExceptionGroup:
        show(error="the client has ended")


async def main():
    await asyncio.gather(*map(call_three_times, sys.argv[1:]))


asyncio.run(main())
