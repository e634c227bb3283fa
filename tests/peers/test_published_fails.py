"""Each fail in docs/results/sdk-results.md, shown without the fuzzer, the server or a follower.

The server here is a few lines of the standard library, and shares no code with the product. Each
test has a twin without the fault. When an SDK is mended its test fails: then rewrite that page.
"""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import outside

BOM = b"\xef\xbb\xbf"
HINTS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
OFFER = {"capabilities": {"resources": {"subscribe": True}}}
RESULTS = {
    "initialize": OFFER
    | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}},
    "server/discover": OFFER | HINTS | {"supportedVersions": ["2026-07-28"]},
    "resources/read": HINTS | {"contents": [{"uri": "test://a", "text": "the text"}]},
}

FIRST_UPDATE = """
import asyncio, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

async def main():
    heard = asyncio.Queue()
    async with streamable_http_client(sys.argv[1]) as (read, write, _):
        async with ClientSession(read, write, message_handler=heard.put) as session:
            await session.initialize()
            print((await heard.get()).root.params.uri)

asyncio.run(main())
"""
READ = """
import asyncio, sys
from mcp import Client

async def main():
    async with Client(sys.argv[1]) as client:
        try:
            print((await client.read_resource("test://a")).contents[0].text)
        except Exception as error:
            print(error)

asyncio.run(main())
"""


def event(**message):
    return b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", **message}).encode()


@contextmanager
def serving(opening=b"", result_type="complete"):
    """`opening` starts the GET stream, and the stream that answers a read."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            method = "notifications/resources/updated"
            updates = (event(method=method, params={"uri": f"test://{it}"}) for it in "ab")
            self.answer(200, opening + b"".join(updates))

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "id" not in asked:
                self.answer(202, b"")
            elif asked["method"] == "resources/read":
                result = RESULTS["resources/read"] | {"resultType": result_type}
                self.answer(200, opening + event(id=asked["id"], result=result))
            else:
                self.answer(200, event(id=asked["id"], result=RESULTS[asked["method"]]))

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Mcp-Session-Id", "one")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


def printed(python, script, **fault):
    with serving(**fault) as url:
        return subprocess.check_output([python, "-c", script, url], text=True, timeout=100).strip()


@pytest.mark.parametrize(("opening", "first_heard"), [(b"", "test://a"), (BOM, "test://b")])
def test_python_1_loses_the_event_after_a_byte_order_mark(opening, first_heard):
    assert printed(outside.python_sdk_1(), FIRST_UPDATE, opening=opening) == first_heard


@pytest.mark.parametrize(
    ("opening", "outcome"), [(b"", "the text"), (BOM, "SSE stream ended without a response")]
)
def test_python_2_loses_the_response_after_a_byte_order_mark(opening, outcome):
    assert printed(sys.executable, READ, opening=opening) == outcome


def test_python_2_takes_a_result_of_an_unknown_type():
    assert printed(sys.executable, READ, result_type="partial") == "the text"
