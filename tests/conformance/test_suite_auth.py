"""The reference client in the official suite's auth scenarios, extensions aside.

The suite starts a command for each scenario. That command only hands its URL and its environment
to this process, which runs the client: 27 interpreters that import aiohttp would take too long.
"""

import asyncio
import json
import re
import shlex
import sys

import pytest

from mcp_sub_server.client import Client, ClientError, OAuth, without_browser
from tests.support.outside import node_tool

RELAY = """
import json, os, socket, sys
given = {name[16:]: value for name, value in os.environ.items() if "MCP_CONFORMANCE_" in name}
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps({"URL": sys.argv[2], **given}).encode() + b"\\n")
    sys.exit(test.recv(1) != b"0")
"""
# The suite expects this client id. Nothing fetches it.
METADATA_URL = "https://conformance-test.local/client-metadata.json"


async def run_client(given):
    context = json.loads(given.get("CONTEXT", "{}"))
    oauth = OAuth(
        client_id=context.get("client_id", METADATA_URL if "cimd" in given["SCENARIO"] else None),
        client_secret=context.get("client_secret"),
        issuer=context.get("issuer"),
        authorize=without_browser,
    )
    async with Client(given["URL"], revision=given.get("PROTOCOL_VERSION"), oauth=oauth) as client:
        for tool in await client.list_tools():
            await client.call_tool(tool["name"])


async def serve_relay(reader, writer):
    given = json.loads(await reader.readline())
    try:
        if given["SCENARIO"].startswith("auth/"):
            await run_client(given)
        writer.write(b"0")
    except ClientError as error:  # some scenarios are meant to end so
        print(given["SCENARIO"], error)
    finally:
        writer.close()


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        ("--suite auth --spec-version 2025-11-25", 14),
        ("--suite draft --spec-version 2026-07-28", 11),
        ("--suite backcompat", 2),
    ],
)
async def test_each_scenario_passes_with_no_warning(tmp_path, arguments, count):
    (relay := tmp_path / "relay.py").write_text(RELAY)
    async with await asyncio.start_server(serve_relay, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        command = shlex.join([sys.executable, "-IS", str(relay), str(port)])
        suite = await asyncio.create_subprocess_exec(
            *(node_tool(), node_tool("conformance"), "client", "--command", command),
            *("--timeout", "100000", "-o", tmp_path, *arguments.split()),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output = (await suite.communicate())[0].decode()
    summary = re.findall(r"^(.) (auth/\S+): [1-9]\d* passed, (.*)", output, re.MULTILINE)
    assert len(summary) == count, output
    assert [line for line in summary if (line[0], line[2]) != ("✓", "0 failed")] == []
    checks = [json.loads(path.read_bytes()) for path in tmp_path.glob("auth/*/checks.json")]
    assert {check["status"] for each in checks for check in each} <= {"SUCCESS", "INFO"}
