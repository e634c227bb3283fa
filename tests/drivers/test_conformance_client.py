"""`fuzz --conformance-client`, with a program that keeps to the official suite's contract."""

import json
import subprocess
import sys

import pytest

from tests.support.server import COMMAND

# Like most of its kind, it prints no result.
SILENT = """
import asyncio, os, sys
from mcp_sub_server.client import Client

async def tools_call():
    async with Client(sys.argv[-1], revision=os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]) as c:
        if len(await c.list_tools()) > 100:
            sys.exit("too many tools")
        await c.call_tool("add_numbers", {"a": 5, "b": 3})

asyncio.run(globals()[os.environ["MCP_CONFORMANCE_SCENARIO"]]())
"""


def fuzz(*options):
    command = [*COMMAND, "fuzz", "--conformance-client", *options, "--", sys.executable, "-c"]
    return subprocess.run([*command, SILENT], capture_output=True, text=True, timeout=110)


def test_it_passes_only_where_the_wire_shows_that_it_went_on():
    expected = {
        "lifecycle/instructions": "pass",
        "sse/crlf": "inconclusive",
        "tools/many-tools": "tolerated",
    }
    done = fuzz("--json", "--revision=2025-06-18", f"--cases={','.join(expected)}")
    results = json.loads(done.stdout)["results"]
    assert {result["case"]: result["verdict"] for result in results} == expected
    assert "--conformance-client --" in results[0]["command"]


@pytest.mark.parametrize(
    ("option", "told"),
    [
        ("--workload=tools", "use an adapter"),
        ("--transport=stdio", "needs streamable-http"),
        ("--adapter", "exclude each other"),
    ],
)
def test_what_it_cannot_do_is_refused(option, told):
    done = fuzz(option)
    assert (done.returncode, told in done.stderr) == (2, True)
