"""A 2026-07-28 server whose resources each fail in their own way, over HTTP or on stdio."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORKS, STALE, SILENT, IGNORED = URIS = ("a://works", "a://stale", "a://silent", "a://ignored")
FATAL = "a://fatal"
_TAG = "io.modelcontextprotocol/subscriptionId"


class Resources:
    def __init__(self):
        self.version = 1

    def answer(self, request):
        """The response, or for a listen its acknowledgment."""
        params = request["params"]
        if request["method"] == "subscriptions/listen":
            asked = params["notifications"].get("resourceSubscriptions", [])
            honoured = {"resourceSubscriptions": [uri for uri in asked if uri != IGNORED]}
            return _tagged(request, "subscriptions/acknowledged", notifications=honoured)
        text = str(1 if params.get("uri") == STALE else self.version)
        capabilities = {"resources": {"subscribe": True}}
        result = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
            "resources/list": {"resources": [{"uri": uri, "name": uri} for uri in URIS]},
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": text}]},
        }[request["method"]]
        result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        result["_meta"] = {"io.modelcontextprotocol/serverInfo": {"name": "faulty", "version": "1"}}
        return {"jsonrpc": "2.0", "id": request["id"], "result": result}

    def change(self, listen):
        self.version += 1
        return [_tagged(listen, "resources/updated", uri=uri) for uri in (WORKS, STALE)]


def _tagged(listen, method, **params):
    params["_meta"] = {_TAG: listen["id"]}
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


@contextmanager
def over_http(tls):
    """Gives its port, and an event that changes the resources when it is set."""
    resources, changes, stops = Resources(), threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.send_event(resources.answer(request))
            if request["method"] == "subscriptions/listen":
                changes.wait()
                for update in resources.change(request):
                    self.send_event(update)
                stops.wait()

        def send_event(self, message):
            self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_port, changes
        finally:
            server.shutdown()
            changes.set()
            stops.set()


if __name__ == "__main__":
    resources = Resources()
    for request in map(json.loads, sys.stdin):
        if request["params"].get("uri") == FATAL:
            sys.exit(7)
        if "id" in request:
            print(json.dumps(resources.answer(request)), flush=True)
