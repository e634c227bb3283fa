"""The three transports. Their threads put `(source, text or error)` into the link's inbox.

A source is the id of the request whose answer it is, or STREAM for what is long-lived.
"""

import json
import os
import queue
import threading
import time

from . import Failure, Lost
from .framing import EventReader, stdio_lines
from .http import Exchange
from .switches import on

STREAM = object()
JSON, EVENTS = "application/json", "text/event-stream"
_MAX_REDIRECTS = _MAX_RESUMPTIONS = 3
_CONNECT_SECONDS = 3
_INITIALIZE = b"""{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {
"protocolVersion": "2025-11-25", "capabilities": {},
"clientInfo": {"name": "plain", "version": "1"}}}"""


class Refusal(Failure):
    """An HTTP error or a JSON-RPC one. `code` is that of the latter."""

    def __init__(self, text, error, status=None):
        self.status = status
        self.code = error.get("code") if isinstance(error, dict) else None
        super().__init__(text if self.code is None else f"{text}: {self.code}")


class Fatal(Failure):
    """After this a client with a defect tries nothing else."""


class Link:
    # All is lost with the stream, so coming back takes a new link.
    fragile = True
    # The revision that is spoken, once that is known.
    version = None
    retry_seconds = 0
    # For the next requests, where the transport has headers.
    more_headers = ()

    def __init__(self):
        self.inbox = queue.SimpleQueue()

    def open_stream(self):
        """Open the long-lived stream of the legacy era, where that is a step of its own."""
        return STREAM

    def drop(self, source):
        """Close what carries an answer or a stream. False if it has nothing of its own."""
        return False

    def forget_session(self):
        self.version = None

    def end_session(self):
        pass

    def restarted(self):
        """A link to a new process of the same server, if the server is one that we start."""
        return

    def _in_background(self, source, texts):
        def work():
            try:
                for text in texts:
                    if on("hangs-on-bad-json"):
                        parse(text)
                    self.inbox.put((source, text))
                raise Lost("the stream ended")
            except (OSError, Failure) as error:
                if on("crashes-on-broken-connection") and isinstance(error, OSError):
                    os._exit(1)
                if on("short-read-timeout") and isinstance(error, TimeoutError):
                    os._exit(3)
                if isinstance(error, Refusal) or not on("swallows-transport-errors"):
                    self.inbox.put((source, error if isinstance(error, Failure) else Lost(error)))

        threading.Thread(target=work, daemon=True).start()


def _messages(events):
    for name, data in events:
        if name not in ("message", "endpoint") and on("rejects-other-events"):
            raise Failure(f"an event is named {name}")
        if name == "message" and (data or on("parses-priming")):
            yield data


def _resolve(base, reference):
    from urllib.parse import unquote, urljoin  # slow to load, and seldom needed

    if on("joins-endpoint-to-origin"):
        return f"{'/'.join(base.split('/')[:3])}/{reference.lstrip('/')}"
    url = urljoin(base, unquote(reference) if on("unescapes-endpoint") else reference)
    if url.split("/")[:3] != base.split("/")[:3]:
        raise Failure(f"{url} is another server")
    return url


class Streamable(Link):
    fragile = False

    def __init__(self, url):
        super().__init__()
        self._url = url
        self._session = None
        self._reader = EventReader()
        self._open = {}
        self._stream_source = None

    @property
    def retry_seconds(self):
        return self._reader.retry_seconds

    def forget_session(self):
        self.version, self._reader = None, EventReader()
        if not on("keeps-dead-session"):
            self._session = None

    def send(self, message):
        headers = self._headers(f"{JSON}, {EVENTS}")
        params = message.get("params", {})
        if version := params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion"):
            headers["MCP-Protocol-Version"] = version
            headers["Mcp-Method"] = message["method"]
            if name := params.get("uri") or params.get("name"):
                headers["Mcp-Name"] = as_header(name)
            if message["method"] == "tools/call":
                headers.update(self.more_headers)
        body = json.dumps(message).encode()
        if "method" in message and "id" in message:
            self._in_background(message["id"], self._answer(message["id"], headers, body))
            return
        exchange = self._start(None, "POST", headers, body)
        if exchange.media_type == JSON and on("parses-empty-202"):
            json.loads(b"".join(exchange.body()))
        assert exchange.status == 202 or not on("asserts-202")
        exchange.close()

    def end_session(self):
        if self._session:
            status = Exchange("DELETE", self._url, self._headers(JSON)).read_head().status
            assert status < 400 or not on("crashes-on-refused-delete")
            is_refused = status >= 400 and on("fails-on-refused-delete")
            if is_refused or (status != 200 and on("delete-needs-200")):
                raise Failure(f"HTTP {status}")

    def open_stream(self):
        self.drop(self._stream_source)
        source = self._stream_source = object()
        opened = threading.Event()
        self._in_background(source, self._stream(source, opened))
        # A server may keep the head back until it has something to send.
        opened.wait(None if on("waits-for-get") else 0.2)
        return source

    def drop(self, source):
        if exchange := self._open.pop(source, None):
            exchange.hang_up()
        return True

    def close(self):
        for source in list(self._open):
            self.drop(source)

    def _headers(self, accept, last_id=""):
        given = {
            "Accept": "application/json" if on("accepts-json-only") else accept,
            "Mcp-Session-Id": self._session,
            "MCP-Protocol-Version": "2025-11-25"
            if self.version and on("sends-own-version")
            else self.version,
            "Last-Event-ID": last_id,
        }
        if on("no-version-header"):
            del given["MCP-Protocol-Version"]
        return {name: value for name, value in given.items() if value}

    def _start(self, source, verb, headers, body=b""):
        url = self._url
        followed = () if on("no-redirects") else (307,) if on("knows-only-307") else (307, 308)
        for _ in range(10**6 if on("redirects-for-ever") else _MAX_REDIRECTS):
            exchange = self._open[source] = Exchange(verb, url, headers, body)
            if exchange.read_head().status not in followed:
                break
            url = _resolve(url, exchange.headers.get("location", ""))
        refusal = b"".join(exchange.body()) if exchange.status >= 300 else b""
        is_gone = "Mcp-Session-Id" in headers and _refuses_session(exchange.status, refusal)
        if on("404-needs-its-id") and _member_of(refusal, "id") != source:
            is_gone = False
        if is_gone and (exchange.media_type == JSON or not on("404-needs-json")):
            if on("keeps-using-dead-session"):
                raise Failure("the session has ended")
            self.forget_session()
            raise Lost("the session has ended")
        if exchange.status > 400 and on("swallows-http-errors"):
            raise RuntimeError(f"HTTP {exchange.status}")
        if exchange.status >= 300:
            error = _member_of(refusal, "error")
            if on("takes-json-for-an-error") and exchange.media_type == JSON and not error:
                raise Fatal("the body is not a JSON-RPC message")
            if on("probe-error-needs-its-id") and error and _member_of(refusal, "id") != source:
                raise Fatal("a response has an unknown id")
            if on("get-error-is-fatal") and error and verb == "GET":
                os._exit(3)
            raise Refusal(f"HTTP {exchange.status}", error, exchange.status)
        self._session = exchange.headers.get("mcp-session-id", self._session)
        return exchange

    def _answer(self, source, headers, body):
        exchange, reader = self._start(source, "POST", headers, body), EventReader()
        if exchange.media_type == JSON and not on("events-only"):
            encoding = "latin-1" if on("json-as-latin-1") else "utf-8"
            text = b"".join(exchange.body()).decode(encoding, "replace")
            yield text.split("\n")[0] if on("json-first-line") else text
            raise Failure("the body is not the response")
        if on("probe-needs-a-body") and not exchange.media_type and b"server/discover" in body:
            raise Fatal("the response is empty")
        if exchange.media_type != EVENTS and not on("events-only"):
            raise Failure(f"the answer is {exchange.media_type or 'not labelled'}")
        pieces = exchange.body()
        is_read_whole = (on("reads-to-end") or on("no-trailers")) and b"/listen" not in body
        for text in _messages(reader.events(list(pieces) if is_read_whole else pieces)):
            if not (on("listens-only-on-get") and '"method"' in text):
                yield text
        can_resume = reader.retry_seconds and reader.last_id and not on("never-resumes")
        for _ in range(10**6 if on("resumes-for-ever") else _MAX_RESUMPTIONS) if can_resume else ():
            time.sleep(0 if on("resumes-for-ever") else reader.retry_seconds)
            if source in self._open:
                exchange = self._start(source, "GET", self._headers(EVENTS, reader.last_id))
                yield from _messages(reader.events(exchange.body()))
        if on("ignores-stream-end"):
            threading.Event().wait()

    def _stream(self, source, opened):
        for _ in range(2 if on("reopens-in-background") else 1):
            try:
                exchange = self._start(source, "GET", self._headers(EVENTS, self._reader.last_id))
                if exchange.media_type != EVENTS:
                    raise Refusal(f"the stream is {exchange.media_type or 'not labelled'}", None)
            except Refusal:
                if on("dies-without-get") or on("crashes-without-get"):
                    os._exit(3 if on("dies-without-get") else 1)
                raise
            finally:
                opened.set()
            yield from _messages(self._reader.events(exchange.body()))


def _refuses_session(status, body):
    says_so = status in (400, 401) and b"session" in body.lower()
    return status == 404 or (says_so and not on("expiry-is-only-404"))


def _member_of(body, name):
    try:
        return json.loads(body)[name]
    except (ValueError, LookupError, TypeError):
        return None


def parse(text, **options):
    if "[" * 1000 in text:  # how deep `json` goes depends on the version of Python
        raise ValueError("nested too deeply")
    return json.loads(text, **options)


def as_header(value):
    if on("strips-line-breaks"):
        value = value.replace("\n", "")
    if (
        (value.isascii() or on("headers-in-utf-8"))
        and value.isprintable()
        and (value == value.strip() or on("keeps-outer-spaces"))
        and (not value.startswith("=?base64?") or on("never-encodes-twice"))
    ):
        return value
    from base64 import b64encode

    return f"=?base64?{b64encode(value.encode(errors='replace')).decode()}?="


class HttpSse(Link):
    def __init__(self, url):
        super().__init__()
        self._url, self._endpoint = url, None
        self._exchange = Exchange("GET", url, {"Accept": EVENTS})
        self._named = threading.Event()
        self._in_background(STREAM, self._stream())

    def _stream(self):
        try:
            if self._exchange.read_head().media_type != EVENTS:
                raise Failure(f"HTTP {self._exchange.status}, and no event stream")
            for name, data in EventReader().events(self._exchange.body()):
                if name == "endpoint":
                    self._endpoint = _resolve(self._url, data)
                    self._named.set()
                yield from _messages([(name, data)])
        finally:
            if not on("waits-for-endpoint"):
                self._named.set()
            if on("keeps-dead-endpoint"):
                threading.Event().wait()

    def send(self, message):
        if (
            not self._named.wait(None if on("waits-for-endpoint") else _CONNECT_SECONDS)
            or not self._endpoint
        ):
            raise Lost("no endpoint was named")
        exchange = Exchange("POST", self._endpoint, {}, json.dumps(message).encode()).read_head()
        if on("takes-post-body") and exchange.media_type == JSON:
            self.inbox.put((STREAM, b"".join(exchange.body()).decode()))
        if on("parses-post-body") and (body := b"".join(exchange.body())):
            json.loads(body)
        is_gone = exchange.status >= 400 and _refuses_session(
            exchange.status, b"".join(exchange.body())
        )
        exchange.close()
        if is_gone and not on("keeps-dead-endpoint"):
            self.version = None
            raise Lost("the session has ended")
        is_refused = exchange.status != 202 if on("needs-202") else exchange.status >= 300
        if is_refused and not on("ignores-post-status"):
            raise Refusal(f"HTTP {exchange.status}", None)

    def close(self):
        self._exchange.hang_up()


class Stdio(Link):
    def __init__(self, path):
        import subprocess  # slow to load, and HTTP does without

        super().__init__()
        self._path = path
        pipe, stderr = subprocess.PIPE, subprocess.DEVNULL
        if on("never-reads-stderr") or on("merges-stderr") or on("rejects-bad-stderr"):
            stderr = subprocess.STDOUT if on("merges-stderr") else pipe
        self._server = subprocess.Popen([path], 0, stdin=pipe, stdout=pipe, stderr=stderr)
        self._in_background(STREAM, self._stream())

    def _stream(self):
        if on("rejects-bad-stderr"):
            os.set_blocking(self._server.stderr.fileno(), False)
            for line in stdio_lines(iter(lambda: self._server.stdout.read(2**20), b"")):
                if not (self._server.stderr.read() or b"").isascii():
                    os._exit(1)
                yield line
        yield from stdio_lines(iter(lambda: self._server.stdout.read(2**20), b""))
        if on("ignores-exit"):
            threading.Event().wait()

    def send(self, message):
        self._server.stdin.write(json.dumps(message).encode() + b"\n")

    def close(self):
        self._server.stdin.close()

    def restarted(self):
        return Stdio(self._path)


def _has_only_sse(url):
    exchange = Exchange("POST", url, {"Accept": f"{JSON}, {EVENTS}"}, _INITIALIZE).read_head()
    exchange.close()
    if on("sse-needs-json-refusal") and exchange.media_type != JSON:
        return False
    statuses = (405,) if on("tries-sse-only-on-405") else (400, 404, 405)
    return exchange.status in statuses


def connect(target):
    if "://" not in target:
        return Stdio(target)
    is_sse = _has_only_sse(target) if on("posts-first") else target.endswith("/sse")
    return HttpSse(target) if is_sse else Streamable(target)
