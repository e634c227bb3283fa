"""A legacy server with one tool, whose answers a test lists. It shares no code with the product."""

import json
import queue
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = "get_review_status"
REFUSAL = {"error": {"code": -32603, "message": "out of order"}}
HTTP_ERROR = object()
# Says that the tools changed, asks the user for a name, and gives the user's answer as its text.
ASKING = object()
FORM = {"type": "object", "properties": {"name": {"type": "string", "default": "Ada"}}}


def status(word):
    return f"status: {word}\nversion: 1\nmessage: é"


def result(*texts, **more):
    return {"result": {"content": [{"type": "text", "text": text} for text in texts], **more}}


@contextmanager
def serving(*answers, names=("other", TOOL), page_size=9):
    """Gives its URL, and a list that fills with the arguments of each call."""
    answers, arguments = iter(answers), []
    from_the_user = queue.SimpleQueue()
    schema = {"type": "object", "examples": [{"depth": 1}, {"depth": 2}]}

    def answer(method, params):
        if method == "initialize":
            offer = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": True}},
            }
            return {"result": offer | {"serverInfo": {"name": "scripted", "version": "1"}}}
        if method == "tools/list":
            start = int(params.get("cursor", 0))
            end = start + page_size
            tools = [{"name": name, "inputSchema": schema} for name in names[start:end]]
            return {"result": {"tools": tools} | ({"nextCursor": str(end)} if names[end:] else {})}
        if method == "tools/call":
            arguments.append(params["arguments"])
            return next(answers, REFUSAL)
        return {"error": {"code": -32601, "message": "Method not found"}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.respond(405)

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "id" not in asked:
                return self.respond(202)
            if "method" not in asked:
                from_the_user.put(asked.get("result") or asked)
                return self.respond(202)
            reply = answer(asked["method"], asked.get("params") or {})
            if reply is ASKING:
                return self.ask(asked["id"])
            if reply is HTTP_ERROR:
                return self.respond(500)
            return self.respond(200, json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}))

        def ask(self, call_id):
            def send(**message):
                self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode())

            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            send(method="notifications/tools/list_changed")
            question = {"message": "Who are you?", "requestedSchema": FORM}
            send(id="question", method="elicitation/create", params=question)
            send(id=call_id, **result(json.dumps(from_the_user.get(timeout=100), sort_keys=True)))

        def respond(self, code, body=""):
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp", arguments
        finally:
            server.shutdown()
