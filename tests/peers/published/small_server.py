"""A server on the standard library alone, with each fault behind a bug on the scoreboard.

It shares no code with the product, so what it shows does not rest on our server or our verdicts.
A URL's path names the fault. One that spoils an answer spoils that of the first call.
"""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EVENTS, JSON = "text/event-stream", "application/json"
TOOL = {"name": "get_review_status", "description": "Status.", "inputSchema": {"type": "object"}}
# The text of the first call, and of each later one.
FIRST, LATER = "status: running\nversion: 1", "status: reviewed\nversion: 2"


def dump(**message):
    return json.dumps({"jsonrpc": "2.0", **message})


def having(**properties):
    return {"type": "object", "properties": properties}


# In a body, %(answer)s is the right response.
BODIES = {
    "bom": (200, EVENTS, "\ufeffdata: %(answer)s\n\n"),
    "empty-stream": (200, EVENTS, ""),
    "400": (400, "text/plain", "unsupported"),
}
UNDER_ANOTHER_ID = dump(id="server-error", error={"code": -32600, "message": "no session"})
# What a server answers once it has forgotten the session.
SESSION_GONE = {
    "404": (404, "text/plain", "session not found"),
    "404-with-error": (404, JSON, UNDER_ANOTHER_ID),
}
LEGACY_ONLY = {*SESSION_GONE, "400", "204", "get-withheld"}
_ONE_INTEGER = {"type": "array", "prefixItems": [{"type": "integer"}], "items": False}
TOOL_LISTS = {"2020-12": [TOOL | {"outputSchema": having(one=_ONE_INTEGER)}]}
RESULT_MEMBERS = {"2020-12": {"structuredContent": {"one": [1]}}}


class Handler(BaseHTTPRequestHandler):
    @property
    def fault(self):
        return self.path.strip("/")

    @property
    def heard(self):
        return self.server.heard[self.fault]

    def do_GET(self):
        self.heard.append("GET")
        if self.fault == "get-withheld":
            self.server.closing.wait()
        else:
            self.reply(405)

    def do_DELETE(self):
        self.reply(405)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method = asked.get("method", "response")
        self.heard.append(method)
        is_too_early = method == "tools/list" and "initialize" not in self.heard
        if self.fault == "probe-legacy" and is_too_early:
            self.reply(400, "text/plain", "initialize first")
        elif "id" not in asked or method == "response":
            self.reply(204 if self.fault == "204" else 202)
        elif method == "server/discover" and self.fault == "probe-500":
            self.reply(500, JSON, "{}")
        elif method == "server/discover" and self.fault == "probe-other-id":
            self.reply(400, JSON, UNDER_ANOTHER_ID)
        elif method == "server/discover" and self.fault in LEGACY_ONLY:
            self.reply(400, "text/plain", "initialize first")
        elif method == "prompts/list" and self.fault == "prompts-fail":
            self.reply(200, JSON, dump(id=asked["id"], error={"code": -32603, "message": "broken"}))
        elif method == "tools/call" and self.is_session_gone():
            self.reply(*SESSION_GONE[self.fault])
        elif method == "tools/call" and self.heard.count(method) == 1:
            self.first_call(asked["id"])
        elif (result := self.result(method, asked.get("params") or {})) is None:
            error = {"code": -32601, "message": "no such method"}
            self.reply(404, JSON, dump(id=asked["id"], error=error))
        else:
            self.reply(200, EVENTS, f"data: {dump(id=asked['id'], result=result)}\n\n")

    def is_session_gone(self):
        return self.fault in SESSION_GONE and self.heard.count("initialize") == 1

    def result(self, method, params):
        prompts = {"prompts": {}} if self.fault == "prompts-fail" else {}
        offer = {"capabilities": {"tools": {}, **prompts}}
        version = "2025-11-25" if self.fault == "probe-legacy" else "2026-07-28"
        if method == "initialize":
            info = {"name": "small", "version": "1"}
            return offer | {"protocolVersion": params["protocolVersion"], "serverInfo": info}
        results = {
            "server/discover": offer | {"supportedVersions": [version]},
            "tools/list": {"tools": TOOL_LISTS.get(self.fault, [TOOL])},
            "tools/call": self.tool_result(LATER),
            "ping": {},
        }
        if method not in results:
            return None
        is_modern = self.headers["MCP-Protocol-Version"] == "2026-07-28"
        hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return results[method] | (hints if is_modern else {})

    def tool_result(self, text):
        return {"content": [{"type": "text", "text": text}]} | RESULT_MEMBERS.get(self.fault, {})

    def first_call(self, request_id):
        padding = "." * 2**21 if self.fault == "2-mib" else ""
        result = self.result("tools/call", {}) | self.tool_result(FIRST + padding)
        answer = dump(id=request_id, result=result)
        status, media_type, body = BODIES.get(self.fault, (200, EVENTS, "data: %(answer)s\n\n"))
        self.reply(status, media_type, body % {"answer": answer})

    def reply(self, status, media_type=None, body=""):
        self.send_response(status)
        if media_type:
            self.send_header("Content-Type", media_type)
        if self.headers["MCP-Protocol-Version"] != "2026-07-28":
            self.send_header("Mcp-Session-Id", f"session-{self.heard.count('initialize')}")
        self.end_headers()
        self.wfile.write(body.encode())

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        # Fault -> the method of each message that came, or "response" or "GET".
        self.heard = defaultdict(list)
        self.closing = threading.Event()

    def url(self, fault):
        return f"http://127.0.0.1:{self.server_port}/{fault}"


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
