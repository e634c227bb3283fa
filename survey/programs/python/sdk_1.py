"""A server on the Python SDK 1. Usage: sdk_1.py SETUP PORT"""

import sys

from mcp.server.fastmcp import FastMCP

setup, port = sys.argv[1], int(sys.argv[2])
server = FastMCP("survey", host="127.0.0.1", port=port, stateless_http=setup == "stateless")


@server.tool()
def hello() -> str:
    """Say hello."""
    return "hello"


server.run(setup if setup in ("stdio", "sse") else "streamable-http")
