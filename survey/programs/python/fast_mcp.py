"""A server on FastMCP. Usage: fast_mcp.py SETUP PORT"""

import sys

import fastmcp

setup, port = sys.argv[1], int(sys.argv[2])
# The banner would ask PyPI for the newest version.
fastmcp.settings.check_for_updates = "off"
server = fastmcp.FastMCP("survey")


@server.tool
def hello() -> str:
    """Say hello."""
    return "hello"


if setup == "stdio":
    server.run()
elif setup == "sse":
    server.run("sse", host="127.0.0.1", port=port)
else:
    server.run("http", host="127.0.0.1", port=port, stateless_http=setup == "stateless")
