"""A tap as a process, and an upstream whose every byte the test writes."""

import http.client
import socket
from urllib.parse import urlsplit

from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.trace import records
from tests.support.server import COMMAND, server_process

TAP = [*COMMAND, "tap"]
PATIENCE = 60


def tap(url, *options, **variables):
    return server_process(url, *options, command=TAP, **variables)


def judged(trace):
    return [
        it for run in records.load(trace.read_text("utf-8")).values() for it in check_trace(run)
    ]


def send(tap, verb="POST", target="/mcp", body=b"{}", **headers):
    """Sends a request with no header but Host, Content-Length and those given."""
    connection = http.client.HTTPConnection(urlsplit(tap.url).netloc, timeout=PATIENCE)
    connection.putrequest(verb, target, skip_host="Host" in headers, skip_accept_encoding=True)
    for name, value in headers.items():
        connection.putheader(name.replace("_", "-"), value)
    if verb == "POST":
        connection.putheader("Content-Length", len(body))
    connection.endheaders(body if verb == "POST" else None)
    return connection


class Upstream:
    def __init__(self, tls=None):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE)
        self.host = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self._tls = tls

    def accept(self):
        peer, _ = self.listener.accept()
        peer.settimeout(PATIENCE)
        return Request(self._tls.wrap_socket(peer, server_side=True) if self._tls else peer)


class Request:
    """One request as the upstream got it. Leaving the block closes its connection."""

    def __init__(self, peer):
        self.socket = peer
        with peer.makefile("rb") as file:
            self.line = file.readline().decode().strip()
            self.headers = dict(http.client.parse_headers(file))
            self.body = file.read(int(self.headers.get("Content-Length", 0)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def answer(self, status, *headers, body=b""):
        head = [f"HTTP/1.1 {status} X", "Connection: close", *headers, "", ""]
        self.socket.sendall("\r\n".join(head).encode() + body)

    def stream(self, *headers):
        self.answer(200, "Content-Type: text/event-stream", "Transfer-Encoding: chunked", *headers)

    def chunk(self, data):
        self.socket.sendall(b"%x\r\n%b\r\n" % (len(data), data))
