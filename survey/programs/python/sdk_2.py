"""A server on the Python SDK 2. Usage: sdk_2.py SETUP PORT"""

import sys

from mcp.server import MCPServer

setup, port = sys.argv[1], int(sys.argv[2])
server = MCPServer("survey")


@server.tool()
def hello() -> str:
    """Say hello."""
    return "hello"


if setup == "stdio":
    server.run()
elif setup == "sse":
    server.run("sse", host="127.0.0.1", port=port)
else:
    server.run("streamable-http", host="127.0.0.1", port=port, stateless_http=setup == "stateless")
