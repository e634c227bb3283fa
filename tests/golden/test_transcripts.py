"""The review in each revision and on each transport, byte for byte.

A transcript has a line for each line on the wire, `>` from the client and `<` to it, with `\\r`
written out. Only the date, the session id and our version are masked. After a change that is meant,
run with REWRITE_GOLDEN=1 and read the diff.
"""

import json
import os
import re
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mcp_sub_server import __version__
from tests.support.wire import LEGACY, MODERN, REVIEW, REVISIONS, Peer, Stdio, notification

LISTEN = "subscriptions/listen"


class Transcript:
    def __init__(self):
        self.text = ""

    def add(self, arrow, data):
        lines = data.decode().replace("\r", "\\r").removesuffix("\n").split("\n")
        self.text += "".join(f"{arrow} {line}".rstrip(" ") + "\n" for line in lines)

    def compare(self, name):
        text = re.sub(r"Date: \w{3}, \d\d \w{3} \d{4} [\d:]{8} GMT", "Date: DATE", self.text)
        text = re.sub(r"\b[0-9a-f]{32}\b", "SESSION", text).replace(__version__, "VERSION")
        path = Path(__file__).with_name(f"{name}.txt")
        if os.environ.get("REWRITE_GOLDEN"):
            path.write_text(text, "utf-8", newline="\n")
        assert text == path.read_text("utf-8")


def compact(message):
    return json.dumps(message, separators=(",", ":")).encode()


def steps(peer):
    """The requests before the update, and those after it."""
    about = {"uri": REVIEW}
    if peer.modern:
        before = [peer.request("server/discover")]
    else:
        before = [peer.initialize_request(), notification("notifications/initialized")]
    before += [peer.request("resources/list"), peer.request("resources/read", about)]
    if peer.modern:
        before.append(peer.request(LISTEN, {"notifications": {"resourceSubscriptions": [REVIEW]}}))
    else:
        before.append(peer.request("resources/subscribe", about))
    after = [peer.request("resources/read", about), peer.request("resources/read", {"uri": "a:b"})]
    return before, after + ([] if peer.modern else [peer.request("resources/unsubscribe", about)])


class Sockets(Transcript, ExitStack):
    """A connection for each request. A chunk's size is checked, and written as SIZE."""

    def __init__(self, url, peer):
        Transcript.__init__(self)
        ExitStack.__init__(self)
        self._address, self._peer = ("127.0.0.1", urlsplit(url).port), peer

    def send(self, verb, target, headers, message=None):
        """Returns the response's head, and the file that the rest of it is read from."""
        body = compact(message) if message else b""
        if body:
            headers = headers | {"Content-Type": "application/json", "Content-Length": len(body)}
        lines = [f"{verb} {target} HTTP/1.1", "Host: localhost"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        data = "\r\n".join([*lines, "", ""]).encode() + body
        sock = self.enter_context(socket.create_connection(self._address, 30))
        sock.sendall(data)
        self.add(">", data)
        file = self.enter_context(sock.makefile("rb"))
        head = b"".join(iter(file.readline, b"\r\n")) + b"\r\n"
        self.add("<", head)
        return head.decode(), file

    def chunk(self, file):
        size = file.readline()
        data = file.read(int(size, 16))
        assert re.fullmatch(rb"[0-9a-f]+\r\n", size)
        self.add("<", (b"SIZE\r\n" if data else size) + data + file.readline())
        for frame in re.findall(rb"data: (\{.*)", data):
            self._peer.checked(json.loads(frame))
        return data

    def chunks(self, file):
        while self.chunk(file):
            pass


@pytest.fixture
def run(new_server):
    return new_server(update_on="manual", strict=True, keep_alive_seconds=3600).default


@pytest.mark.parametrize("revision", REVISIONS)
def test_streamable_http(run, revision):
    peer = Peer(revision)
    headers = {"Accept": "application/json, text/event-stream"}
    version = {"MCP-Protocol-Version": revision} if revision >= "2025-06-18" else {}
    before, after = steps(peer)
    with Sockets(run.url, peer) as wire:

        def post(message):
            mirrored = version | {"Mcp-Method": message["method"]} if peer.modern else {}
            if peer.modern and "uri" in message["params"]:
                mirrored["Mcp-Name"] = message["params"]["uri"]
            head, file = wire.send("POST", "/mcp", headers | mirrored, message)
            if session := re.search(r"Mcp-Session-Id: (\w+)", head):
                headers.update(version, **{"Mcp-Session-Id": session[1]})
            if "id" in message and message["method"] != LISTEN:
                wire.chunks(file)
            return file

        *_, stream = map(post, before)
        if not peer.modern:
            _, stream = wire.send("GET", "/mcp", headers)
        run.advance()
        while b"resources/updated" not in wire.chunk(stream):
            pass
        for message in after:
            post(message)
        if peer.modern:
            run.end_streams()
        else:
            wire.send("DELETE", "/mcp", headers)
        wire.chunks(stream)
    wire.compare(f"http-{revision}")


def test_http_sse(run):
    peer = Peer(LEGACY[0])
    before, after = steps(peer)
    with Sockets(run.url, peer) as wire:
        _, stream = wire.send("GET", "/sse", {"Accept": "text/event-stream"})
        endpoint = wire.chunk(stream).decode().split()[-1]
        for message in (*before, None, *after):
            if message:
                wire.send("POST", endpoint, {}, message)
            else:
                run.advance()
            if not message or "id" in message:
                wire.chunk(stream)
    wire.compare(f"sse-{LEGACY[0]}")


@pytest.mark.parametrize("revision", [LEGACY[-1], MODERN])
def test_stdio(revision):
    peer, wire = Stdio(revision, "--update-delay", 0), Transcript()
    before, after = steps(peer)
    for message in (*before, None, *after):
        if message:
            peer.tell(compact(message))
            wire.add(">", compact(message))
        if not message or "id" in message:
            peer.next()
            wire.add("<", peer.lines[-1])
    peer.finish()
    while peer.next():
        wire.add("<", peer.lines[-1])
    wire.compare(f"stdio-{revision}")
