"""A server on the standard library alone, with each fault behind a bug in docs/results.

It shares no code with the product, so what it shows does not rest on our server or our verdicts.
A URL's path names the fault. One that spoils an answer spoils that of the first call.
"""

import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EVENTS, JSON = "text/event-stream", "application/json"
TOOL = {"name": "get_review_status", "description": "Status.", "inputSchema": {"type": "object"}}
# The text of the first call, and of each later one.
FIRST, LATER = "status: running\nversion: 1", "status: reviewed\nversion: 2"
MAX_PAGES = 300


def dump(**message):
    return json.dumps({"jsonrpc": "2.0", **message})


def having(**properties):
    return {"type": "object", "properties": properties}


# In a body, %(answer)s is the right response and %(stranger)s one with another id.
BODIES = {
    "bom": (200, EVENTS, "\ufeffdata: %(answer)s\n\n"),
    "bare-cr": (200, EVENTS, "event: message\rdata: %(answer)s\r\r:\n"),
    "unknown-field": (200, EVENTS, "colour: red\ndata: %(answer)s\n\n"),
    "no-colon": (200, EVENTS, "data: %(answer)s\ndata\n\n"),
    "two-names": (200, EVENTS, "event: other\nevent: message\ndata: %(answer)s\n\n"),
    "bad-retry": (200, EVENTS, "retry: later\ndata: %(answer)s\n\n"),
    "id-alone": (200, EVENTS, "id: 1\n\ndata: %(answer)s\n\n"),
    "unfinished": (200, EVENTS, "data: %(answer)s\n"),
    "stranger-first": (200, EVENTS, "data: %(stranger)s\n\ndata: %(answer)s\n\n"),
    "empty-stream": (200, EVENTS, ""),
    "json-stranger": (200, JSON, "%(stranger)s"),
    "json-notification": (200, JSON, dump(method="notifications/tools/list_changed")),
    "json-empty": (200, JSON, ""),
    "403": (403, JSON, dump(error={"code": -32600, "message": "forbidden"})),
    "html": (200, "text/html", "<h1>Sign in</h1>"),
    "202": (202, JSON, ""),
}
_ONE_INTEGER = {"type": "array", "prefixItems": [{"type": "integer"}], "items": False}
_MARKED = {"type": "string", "x-mcp-header": "Zone"}
_NESTED = having(where=having(zone=_MARKED))
TOOL_LISTS = {
    "2020-12": [TOOL | {"outputSchema": having(one=_ONE_INTEGER)}],
    "brackets": [TOOL | {"inputSchema": having(**{"ids[]": {"type": "string"}})}],
    "nested-header": [TOOL | {"inputSchema": _NESTED | {"examples": [{"where": {"zone": "a"}}]}}],
    "header-in-items": [TOOL | {"inputSchema": having(zones={"type": "array", "items": _MARKED})}],
    "null-tool": [None, TOOL],
}
_FORM = {"message": "Go on?", "requestedSchema": having()}
# What the server asks before it answers.
REQUESTS = {
    "request": {"method": "roots/list"},
    "form": {"method": "elicitation/create", "params": _FORM},
}
RESULT_MEMBERS = {
    "partial": {"resultType": "partial"},
    "2020-12": {"structuredContent": {"one": [1]}},
}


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
        elif self.fault == "second-get-405" and self.heard.count("GET") == 1:
            self.reply(200, EVENTS)
        else:
            self.reply(405)

    def do_DELETE(self):
        self.reply(405)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method = asked.get("method", "response")
        self.heard.append(method)
        if (asked.get("params") or {}).get("arguments") and "Mcp-Param-Zone" not in self.headers:
            self.heard.append("no header")
        if "id" not in asked or method == "response":
            self.reply(204 if self.fault == "204" else 202)
        elif method == "tools/call" and self.is_session_gone():
            self.reply(404)
        elif method == "tools/call" and self.heard.count(method) == 1:
            self.first_call(asked["id"])
        elif (result := self.result(method, asked.get("params") or {})) is None:
            error = {"code": -32601, "message": "no such method"}
            self.reply(404, JSON, dump(id=asked["id"], error=error))
        else:
            self.reply(200, EVENTS, f"data: {dump(id=asked['id'], result=result)}\n\n")

    def is_session_gone(self):
        return self.fault == "404" and self.heard.count("initialize") == 1

    def result(self, method, params):
        offer = {"capabilities": {"tools": {}}}
        if method == "initialize":
            info = {"name": "small", "version": "1"}
            return offer | {"protocolVersion": params["protocolVersion"], "serverInfo": info}
        results = {
            "server/discover": offer | {"supportedVersions": ["2026-07-28"]},
            "tools/list": self.page(params.get("cursor")),
            "tools/call": self.tool_result(LATER),
            "ping": {},
        }
        if method not in results:
            return None
        is_modern = self.headers["MCP-Protocol-Version"] == "2026-07-28"
        hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return results[method] | (hints if is_modern else {})

    def page(self, cursor):
        if self.fault == "second-page" and cursor is None:
            return {"tools": [TOOL | {"name": "other"}], "nextCursor": "2"}
        if self.fault == "same-cursor" and self.heard.count("tools/list") < MAX_PAGES:
            return {"tools": [TOOL], "nextCursor": "2"}
        return {"tools": TOOL_LISTS.get(self.fault, [TOOL])}

    def tool_result(self, text):
        return {"content": [{"type": "text", "text": text}]} | RESULT_MEMBERS.get(self.fault, {})

    def first_call(self, request_id):
        result = self.result("tools/call", {}) | self.tool_result(FIRST)
        answer, stranger = (dump(id=it, result=result) for it in (request_id, 999))
        status, media_type, body = BODIES.get(self.fault, (200, EVENTS, "data: %(answer)s\n\n"))
        if self.fault in REQUESTS:
            self.reply(200, EVENTS, f"data: {dump(id='ours', **REQUESTS[self.fault])}\n\n")
            self.await_messages("response", 1)
            self.wfile.write(f"data: {answer}\n\n".encode())
            return
        if self.fault == "second-get-405":
            self.await_messages("GET", 2)
            time.sleep(0.5)  # for the 405 to arrive first
        self.reply(status, media_type, body % {"answer": answer, "stranger": stranger})

    def await_messages(self, method, count):
        for _ in range(600):
            if self.heard.count(method) >= count or self.server.closing.wait(0.05):
                return

    def reply(self, status, media_type=None, body=""):
        self.send_response(status)
        if media_type:
            capitals = self.fault == "capitals"
            self.send_header("Content-Type", media_type.title() if capitals else media_type)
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
        # Fault -> the method of each message that came, or "response", "GET" or "no header".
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
