"""The bugs in docs/results/sdk-results.md that need stdio, shown without our fuzzer or server."""

import subprocess
import sys

from tests.support import outside

# In the legacy era it exits once the client is idle. In the modern era it sends an update for
# a subscription that the client does not have, and then one for its own.
SERVER = """
import json, sys

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

def notify(method, tag, **params):
    params["_meta"] = {"io.modelcontextprotocol/subscriptionId": tag}
    send(method=f"notifications/{method}", params=params)

offer = {"capabilities": {"resources": {"subscribe": True}}}
for asked in map(json.loads, sys.stdin):
    method, request_id = asked["method"], asked.get("id")
    if method == "initialize":
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}}
        send(id=request_id, result=offer | about)
    elif method == "notifications/initialized":
        sys.exit()
    elif method == "server/discover":
        hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        send(id=request_id, result=offer | hints | {"supportedVersions": ["2026-07-28"]})
    elif method == "subscriptions/listen":
        granted = asked["params"]["notifications"]
        notify("subscriptions/acknowledged", request_id, notifications=granted)
        notify("resources/updated", "another", uri="test://a/foreign")
        notify("resources/updated", request_id, uri="test://a/own")
"""

FIRST_UPDATE = """
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [command, ...args] = process.argv.slice(1);
const client = new Client({ name: "c", version: "1" }, { versionNegotiation: { mode: "auto" } });
const method = "notifications/resources/updated";
const first = new Promise((resolve) => client.setNotificationHandler(method, resolve));
await client.connect(new StdioClientTransport({ command, args }));
await client.listen({ resourceSubscriptions: ["test://a"] });
console.log((await first).params.uri);
await client.close();
"""

WHILE_IDLE = """
import asyncio, sys
from mcp import ClientSession, StdioServerParameters, stdio_client

async def main():
    heard = asyncio.Queue()
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with stdio_client(server) as ends:
        async with ClientSession(*ends, message_handler=heard.put) as session:
            await session.initialize()
            await asyncio.sleep(3)
            print("told" if heard.qsize() else "not told")
            try:
                await session.send_ping()
            except Exception:
                print("gone")

asyncio.run(main())
"""


def printed(*client):
    command = [*client, sys.executable, "-c", SERVER]
    return subprocess.check_output(command, text=True, timeout=100, cwd=outside.PEERS).splitlines()


def test_typescript_2_delivers_the_update_of_another_subscription():
    node = outside.node_tool(), "--input-type=module", "--eval", FIRST_UPDATE, "--"
    assert printed(*node) == ["test://a/foreign"]


def test_python_1_does_not_tell_an_idle_client_that_the_server_has_exited():
    assert printed(outside.python_sdk_1(), "-c", WHILE_IDLE) == ["not told", "gone"]
