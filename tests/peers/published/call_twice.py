"""Lists and calls twice with either Python SDK: call_twice.py URL...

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


async def call_twice(url):
    def show(text):
        print(json.dumps([url, text]), flush=True)

    try:
        async with getattr(mcp, "Client", sdk_1_client)(url) as client:
            await client.list_tools()
            for _ in range(2):
                try:
                    show((await client.call_tool("get_review_status", {})).content[0].text)
                except Exception as error:
                    show(f"error: {error}")
    except ExceptionGroup:
        show("error: the client has ended")


async def main():
    await asyncio.gather(*map(call_twice, sys.argv[1:]))


asyncio.run(main())
