"""Clients that speak by hand, over real sockets and pipes, and share no code with the server.

Each frame that they receive is held to the official schemas, wherever those have been fetched.
"""

import itertools
import json
import queue
import subprocess
import threading
import time
from functools import cache
from http.client import HTTPConnection
from urllib.parse import urljoin, urlsplit

import pytest

from tests.support.official import REVISIONS, assert_official
from tests.support.outside import official_schemas
from tests.support.server import COMMAND, environment

*LEGACY, MODERN = REVISIONS
NEWEST_LEGACY = LEGACY[-1]
# The revisions that define sessions and resumption.
WITH_SESSIONS = LEGACY[1:]
ERAS = (NEWEST_LEGACY, MODERN)

REVIEW = "test://review/status"
PENDING = "status: pending\nversion: 1\nmessage: Waiting for simulated review result."
REVIEWED = "status: reviewed\nversion: 2\nmessage: Simulated review result is now available."
SPRINT = "board://sprint"

MCP = "io.modelcontextprotocol/"
TAG = f"{MCP}subscriptionId"
UPDATED = "notifications/resources/updated"
LIST_CHANGED = "notifications/resources/list_changed"
CLIENT_INFO = {"name": "by-hand", "version": "1"}
PATIENCE = 30

# Whatever a test has opened. conftest.py closes it.
OPEN = []


@cache
def _have_official_schemas():
    try:
        return bool(official_schemas())
    except pytest.skip.Exception:
        return False


def check(message, revision, answers=None):
    __tracebackhide__ = True
    if _have_official_schemas():
        assert_official(message, revision, answers)
    return message


def check_trace(records, revision):
    """Check the frames that went to a client that is not one of these, and return them."""
    sent = [it for it in records if it.get("step") == "frame"]
    assert sent, "the server sent nothing"
    assert not events(records, "error")
    return [
        check(json.loads(it["text"].rpartition("\ndata: ")[2]), revision, it.get("answers"))
        for it in sent
    ]


def events(records, name):
    return [it for it in records if it.get("event") == name]


def broken_rules(run):
    return [finding["rule"] for finding in run.findings()]


def until(condition):
    """The first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {})


def gist(message):
    """The URI of an update, or else the method."""
    return message["params"]["uri"] if message["method"] == UPDATED else message["method"]


def told(run, stream):
    """All that a stream has been told by now. This ends the run's streams."""
    run.end_streams()
    return [gist(message) for message in stream.rest() if "method" in message]


def _encode(message):
    return message if isinstance(message, bytes | None) else json.dumps(message).encode()


class Reply:
    """One HTTP response, read as far as the test wants."""

    def __init__(self, url, verb="GET", body=None, headers=(), peer=None):
        parts = urlsplit(url)
        self._peer = peer
        self._buffer = b""
        self.last_id = None
        self.connection = HTTPConnection(parts.netloc, timeout=PATIENCE)
        OPEN.append(self)
        target = parts.path + (f"?{parts.query}" if parts.query else "")
        given = {name: value for name, value in dict(headers).items() if value is not None}
        self._response = None
        self.connection.request(verb, target, _encode(body), given)

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    @property
    def status(self):
        return self.response.status

    @property
    def headers(self):
        return self.response.headers

    @property
    def is_stream(self):
        return self.headers["Content-Type"] == "text/event-stream"

    @property
    def body(self):
        self._buffer += self.response.read()
        return self._buffer

    def block(self):
        """The next SSE block, as its fields. None at a proper end; a drop raises."""
        while b"\n\n" not in self._buffer:
            if not (chunk := self.response.read1()):
                assert not self._buffer, "the stream ended within an event"
                return None
            self._buffer += chunk
        block, _, self._buffer = self._buffer.partition(b"\n\n")
        lines = [line.partition(":") for line in block.decode().split("\n")]
        fields = {name: value.removeprefix(" ") for name, _, value in lines}
        self.last_id = fields.get("id", self.last_id)
        return fields

    def next(self):
        """The stream's next message, or None at its end."""
        deadline = time.monotonic() + PATIENCE  # comments keep the socket from timing out
        while (fields := self.block()) is not None:
            assert time.monotonic() < deadline, "no message came"
            if fields.get("data"):
                assert fields["event"] == "message"
                return self._peer.checked(json.loads(fields["data"]))
        return None

    def rest(self):
        return list(iter(self.next, None))

    @property
    def message(self):
        """The only message of the response."""
        if not hasattr(self, "_message"):
            if self.is_stream:
                [self._message] = self.rest()
            else:
                assert self.headers["Content-Type"] == "application/json"
                self._message = message = json.loads(self.body)
                if self.status >= 400 and "id" not in message:
                    check(message, MODERN)  # an HTTP error's body, which answers no request
                elif self._peer:
                    self._peer.checked(message)
        return self._message

    @property
    def refusal(self):
        return self.status, self.message["error"]["code"]

    @property
    def complaint(self):
        return self.message["error"]["message"]

    def close(self):
        if self._response:
            self._response.close()
        self.connection.close()


class Peer:
    """What is the same on every transport."""

    def __init__(self, revision):
        self.revision = revision
        self.modern = revision == MODERN
        self._ids = itertools.count(1)
        self._asked = {}

    def request(self, method, params=None, id=None):
        message = {"jsonrpc": "2.0", "id": next(self._ids) if id is None else id, "method": method}
        self._asked[message["id"]] = method
        if self.modern:
            meta = {
                f"{MCP}protocolVersion": self.revision,
                f"{MCP}clientInfo": CLIENT_INFO,
                f"{MCP}clientCapabilities": {},
            }
            params = {"_meta": meta, **(params or {})}
        return message if params is None else {**message, "params": params}

    def initialize_request(self, version=None):
        params = {
            "protocolVersion": version or self.revision,
            "capabilities": {},
            "clientInfo": CLIENT_INFO,
        }
        return self.request("initialize", params)

    def checked(self, message):
        answers = self._asked if isinstance(message, list) else self._asked.get(message.get("id"))
        return check(message, self.revision, answers)

    def connect(self):
        if self.modern:
            self.hello = self.result("server/discover")
        else:
            self.hello = self.exchange(self.initialize_request())["result"]
            self.tell(notification("notifications/initialized"))
        return self

    def ask(self, method, params=None):
        request = self.request(method, params)
        response = self.exchange(request)
        assert response["id"] == request["id"]
        return response

    def result(self, method, **params):
        response = self.ask(method, params or None)
        assert "result" in response, response
        return response["result"]

    def error(self, method, **params):
        response = self.ask(method, params or None)
        assert "error" in response, response
        return response["error"]

    def read(self, uri):
        [contents] = self.result("resources/read", uri=uri)["contents"]
        assert contents["uri"] == uri
        return contents["text"]

    def uris(self):
        return [it["uri"] for it in self.result("resources/list")["resources"]]

    def call(self, tool, **arguments):
        return self.result("tools/call", name=tool, arguments=arguments)

    def listen(self, *uris, id=None, **kinds):
        """An acknowledged stream. Its `honored` is what the acknowledgment held."""
        wanted = kinds | ({"resourceSubscriptions": list(uris)} if uris else {})
        request = self.request("subscriptions/listen", {"notifications": wanted}, id)
        stream = self._open_listen(request)
        first = stream.next()
        assert first.get("method") == "notifications/subscriptions/acknowledged", first
        assert first["params"]["_meta"] == {TAG: request["id"]}
        stream.id, stream.honored = request["id"], first["params"]["notifications"]
        return stream

    def follow(self, *uris):
        """A stream of updates to `uris` and of all list changes, in either era."""
        if self.modern:
            lists = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")
            return self.listen(*uris, **dict.fromkeys(lists, True))
        stream = self.get()
        for uri in uris:
            assert self.result("resources/subscribe", uri=uri) == {}
        return stream


class Http(Peer):
    """Streamable HTTP. A header that is given as None is left out."""

    def __init__(self, url, revision=MODERN, headers=()):
        super().__init__(revision)
        self.url = url
        self.session = None
        self._always = dict(headers)

    def send(self, verb, message=None, headers=()):
        usual = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": self.session}
        if message is not None:
            usual["Content-Type"] = "application/json"
        if self.modern or (self.session and self.revision >= "2025-06-18"):
            usual["MCP-Protocol-Version"] = self.revision
        if self.modern and isinstance(message, dict) and isinstance(message.get("method"), str):
            usual["Mcp-Method"] = message["method"]
            params = message.get("params")
            name = params.get("uri", params.get("name")) if isinstance(params, dict) else None
            usual["Mcp-Name"] = name if isinstance(name, str) else None
        return Reply(self.url, verb, message, usual | self._always | dict(headers), self)

    def post(self, message, headers=()):
        return self.send("POST", message, headers)

    def get(self, last_id=None):
        reply = self.send("GET", None, {"Accept": "text/event-stream", "Last-Event-ID": last_id})
        assert (reply.status, reply.is_stream) == (200, True)
        return reply

    def exchange(self, message):
        reply = self.post(message)
        self.session = reply.headers.get("Mcp-Session-Id", self.session)
        answer = reply.message
        reply.close()
        return answer

    def tell(self, message):
        reply = self.post(message)
        assert (reply.status, reply.body) == (202, b"")

    _open_listen = post


class _OneChannel(Peer):
    """All output comes by one channel, so it is its own stream of notifications."""

    def __init__(self, revision):
        super().__init__(revision)
        self._set_aside = []

    def exchange(self, message):
        self.tell(message)
        while "method" in (answer := self._receive()):
            self._set_aside.append(answer)
        return answer

    def next(self):
        return self._set_aside.pop(0) if self._set_aside else self._receive()

    def rest(self):
        return list(iter(self.next, None))

    def get(self):
        return self

    def _open_listen(self, request):
        self.tell(request)
        return self


class HttpSse(_OneChannel):
    def __init__(self, url, revision=LEGACY[0]):
        super().__init__(revision)
        self.stream = Reply(url, headers={"Accept": "text/event-stream"}, peer=self)
        self.opening = self.stream.block()
        self.endpoint = urljoin(url, self.opening["data"])
        self._receive = self.stream.next

    def post(self, message):
        return Reply(self.endpoint, "POST", message, {"Content-Type": "application/json"}, self)

    def tell(self, message):
        reply = self.post(message)
        assert (reply.status, reply.body) == (202, b"")


class Stdio(_OneChannel):
    """Starts a server of its own."""

    def __init__(self, revision, *arguments):
        super().__init__(revision)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*COMMAND, "--stdio", *map(str, arguments)]
        self.process = subprocess.Popen(command, env=environment(), **pipes)
        OPEN.append(self)
        self.lines = []
        self._unread, self._log = queue.SimpleQueue(), queue.SimpleQueue()
        for work in (self._read, lambda: self._log.put(self.process.stderr.read())):
            threading.Thread(target=work, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._unread.put(line)
        self._unread.put(None)

    def _receive(self):
        if (line := self._unread.get(timeout=PATIENCE)) is None:
            return None
        self.lines.append(line)
        return self.checked(json.loads(line))

    def tell(self, message):
        self.process.stdin.write(_encode(message) + b"\n")
        self.process.stdin.flush()

    def finish(self):
        """End the input. Returns the lines of stderr, once the server has exited with 0."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0
        return self._log.get(timeout=PATIENCE).decode().splitlines()

    def close(self):
        self.process.kill()
        self.process.wait()


def connect(run, revision=MODERN, transport="http"):
    peer = Http(run.url, revision) if transport == "http" else HttpSse(run.sse_url, revision)
    return peer.connect()


# Each revision on each HTTP transport that speaks it.
ROUTES = [*((it, "http") for it in REVISIONS), *((it, "sse") for it in LEGACY)]
