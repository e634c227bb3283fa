"""A small stdio-to-HTTP bridge: `fake_bridge.py [--defect NAME] URL`.

It shares no code with the product. It speaks the legacy era, and relays each frame unchanged.
"""

import argparse
import json
import os
import signal
import sys
import threading
from contextlib import suppress

from fake_agent import post

DEFECTS = ("lf-only", "silent-on-error", "killed-by-error", "exits-on-error")


class Bridge:
    def __init__(self, url, defect):
        self.url, self.defect = url, defect
        self.headers = {"Accept": "application/json, text/event-stream"}
        self.writing = threading.Lock()

    def write(self, frame):
        with self.writing:
            sys.stdout.buffer.write(frame.strip() + b"\n")
            sys.stdout.buffer.flush()

    def refuse(self, request, code, why):
        error = {"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": why}}
        self.write(json.dumps(error).encode())

    def frames(self, response):
        if "event-stream" not in response.getheader("Content-Type", ""):
            yield response.read()
        for line in response:
            is_lost = self.defect == "lf-only" and line.endswith(b"\r\n")
            if line.startswith(b"data: {") and not is_lost:
                yield line[6:]

    def forward(self, request):
        with suppress(Exception):
            response = post(self.url, request, self.headers)
            if session := response.getheader("Mcp-Session-Id"):
                self.headers["Mcp-Session-Id"] = session
            for frame in self.frames(response) if response.status == 200 else ():
                if request["method"] == "initialize":
                    version = json.loads(frame)["result"]["protocolVersion"]
                    self.headers["MCP-Protocol-Version"] = version
                self.write(frame)
                if b'"method"' not in frame:
                    return
        if self.defect == "killed-by-error":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.defect == "exits-on-error":
            os._exit(1)
        elif self.defect != "silent-on-error":
            self.refuse(request, -32000, "the server gave no answer")

    def relay_stream(self, response):
        for frame in self.frames(response):
            self.write(frame)

    def run(self):
        for message in map(json.loads, sys.stdin.buffer):
            if "id" in message and "method" in message:
                threading.Thread(target=self.forward, args=[message], daemon=True).start()
            else:
                post(self.url, message, self.headers).read()
            if message.get("method") == "notifications/initialized":
                stream = post(self.url, None, self.headers, "GET")
                threading.Thread(target=self.relay_stream, args=[stream], daemon=True).start()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("--defect", choices=DEFECTS)
    Bridge(**vars(parser.parse_args())).run()
