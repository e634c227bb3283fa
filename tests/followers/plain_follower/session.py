"""JSON-RPC and the handshake of either era, on one thread that reads a link's inbox."""

import itertools
import json
import queue
import sys
import time

from . import Failure, Lost
from .links import STREAM, HttpSse, Refusal
from .switches import on

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PREFIX = "io.modelcontextprotocol/"
# Under the fuzzer's deadline, so that an answer which never comes is an error and no hang.
TIMEOUT_SECONDS = 3

_INFO = {"name": "plain", "version": "1"}
_META = {
    f"{PREFIX}protocolVersion": MODERN,
    f"{PREFIX}clientInfo": _INFO,
    f"{PREFIX}clientCapabilities": {},
}
_MODERN_ERRORS = (-32020, -32021, -32022)
_KNOWN_MEMBERS = {"contents", "resultType", "ttlMs", "cacheScope", "_meta"}
_KNOWN_CAPABILITIES = {"resources", "tools", "prompts", "logging", "completions", "experimental"}
# These defects come with no timeout, as they did in the clients that had them.
_PATIENT = (
    "hangs-on-bad-json",
    "swallows-http-errors",
    "ignores-stream-end",
    "never-reads-stderr",
    "ignores-exit",
)


class Timeout(Failure):
    pass


def same_id(one, other):
    if on("loose-ids"):
        return str(one) == str(other)
    return type(one) is type(other) and one == other


def _not_json(word):
    raise ValueError(f"{word} is not JSON")


class Session:
    def __init__(self, link, on_notification):
        self.link = link
        self.modern = False
        # The source of the long-lived stream or the listen, and why it has ended, if it has.
        self.stream = self.ended = None
        self._on_notification = on_notification
        self._ids = (f"r{n}" if on("string-ids") else n for n in itertools.count(1))
        self._awaited = self._outcome = None

    def greet(self):
        self.modern = not (on("legacy-only") or isinstance(self.link, HttpSse))
        greeting = self._discover() if self.modern else None
        if greeting is None:
            self.modern = False
            params = {"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": _INFO}
            greeting = self.request("initialize", params)
            if greeting.get("protocolVersion") not in LEGACY:
                raise Failure("the server offers an unknown version")
        capabilities = greeting.get("capabilities")
        if type(capabilities) is not dict or type(capabilities.get("resources")) is not dict:
            raise Failure("the server offers no resources")
        if on("closed-capabilities") and (unknown := capabilities.keys() - _KNOWN_CAPABILITIES):
            raise Failure(f"unknown capabilities {sorted(unknown)}")
        self.link.version = MODERN if self.modern else greeting["protocolVersion"]
        if not self.modern:
            self.send(method="notifications/initialized")

    def _discover(self):
        """None if the server is of the legacy era."""
        try:
            greeting = self.request("server/discover")
        except Failure as error:
            code = getattr(error, "code", None)
            if code in _MODERN_ERRORS or (isinstance(error, Lost) and self.link.fragile):
                raise
            if on("falls-back-on-one-code") and code not in (-32600, -32601):
                raise
            return None
        versions = greeting.get("supportedVersions")
        if type(versions) is not list or MODERN not in versions:
            raise Failure("there is no common version")
        return greeting

    def send(self, **members):
        try:
            self.link.send({"jsonrpc": "2.0", **members})
        except OSError as error:
            raise Lost(str(error)) from None

    def ask(self, method, params=None):
        """Send a request, and return its id."""
        if on("slow"):
            time.sleep(0.8)
        request_id = next(self._ids)
        meta = _META if self.modern else {}
        if on("asks-for-progress") and method == "resources/read":
            meta = {**meta, "progressToken": request_id}
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        self.send(id=request_id, method=method, params=params)
        return request_id

    def request(self, method, params=None):
        self._outcome = None
        self._awaited = self.ask(method, params)
        try:
            self.wait_for(lambda: self._outcome is not None, method)
        finally:
            if isinstance(self._outcome, Failure | None) or not self.modern:
                self.link.drop(self._awaited)
            self._awaited = None
        if isinstance(self._outcome, Failure):
            raise self._outcome
        if "error" in self._outcome:
            raise Refusal(f"{method} was refused", self._outcome["error"])
        result = self._outcome.get("result", {})
        if result.get("resultType", "complete") != "complete" and not on("ignores-result-type"):
            raise Failure(f"{method} has no complete result")
        if on("crashes-on-unknown-member") and "contents" in result:
            for name in result.keys() - _KNOWN_MEMBERS:
                raise TypeError(f"ReadResult() got an unexpected keyword argument {name!r}")
        return result

    def wait_for(self, condition, what):
        due = time.monotonic() + (3600 if any(map(on, _PATIENT)) else TIMEOUT_SECONDS)
        while not condition():
            if not self.take(max(0, due - time.monotonic())):
                raise Timeout(f"no answer to {what}")

    def take(self, seconds):
        """Deal with the next thing in the inbox. False if nothing came in time."""
        try:
            source, item = self.link.inbox.get(timeout=seconds)
        except queue.Empty:
            return False
        if not isinstance(item, Failure):
            for message in self._parse(item):
                self._dispatch(message)
        elif source is STREAM:
            self.link.version = None
            raise item
        elif source == self._awaited and self._outcome is None:
            self._outcome = item
        elif source == self.stream and not (self.modern and on("ignores-listen-result")):
            self.ended = self.ended or item
        return True

    def _parse(self, text):
        if on("chatty"):
            print(f"received: {text[:300]!a}", flush=True)
            print(json.dumps({"level": "debug", "text": text[:300]}), flush=True)
            print(f"error? no: {text[:300]!a}", file=sys.stderr)
        if on("caps-at-1-mib") and len(text) > 2**20:
            raise Failure("a message is over the limit of 1 MiB")
        try:
            value = json.loads(text, parse_constant=_not_json)
        except (ValueError, RecursionError):
            if on("crashes-on-stray-line") or on("parses-priming"):
                raise
            return self._skip("a frame is not JSON")
        if type(value) is list and self.link.version == "2025-03-26" and not on("no-batches"):
            return value
        return [value]

    def _skip(self, why):
        if on("strict"):
            raise Failure(why)
        return []

    def _dispatch(self, message):
        if not on("assumes-object") and type(message) is not dict:
            self._skip("a frame is no object")
        elif message.get("jsonrpc") != "2.0":
            self._skip("a frame is not JSON-RPC")
        elif on("first-frame-is-response") and self._awaited and self._outcome is None:
            self._outcome = message
        elif "method" not in message:
            self._response(message)
        elif type(message["method"]) is not str or type(message.get("params", {})) is not dict:
            self._skip("a frame is neither a request nor a notification")
        elif "id" not in message or (on("falsy-id") and not message["id"]):
            self._notification(message["method"], message.get("params", {}))
        elif self.modern or type(message["id"]) not in (int, str):
            self._skip("a request cannot be answered")
        elif message["method"] == "ping" and not on("refuses-ping"):
            self.send(id=message["id"], result={})
        else:
            self.send(id=message["id"], error={"code": -32601, "message": "method not found"})

    def _response(self, message):
        outcomes = [message[name] for name in ("result", "error") if name in message]
        if len(outcomes) != 1 or type(outcomes[0]) is not dict or message.get("id") is None:
            self._skip("a response is malformed")
        elif same_id(message["id"], self._awaited) and self._outcome is None:
            self._outcome = message
        elif same_id(message["id"], self.stream) and not on("ignores-listen-result"):
            self.ended = self.ended or Lost("the listen has ended")

    def _notification(self, method, params):
        if self.modern:
            meta = params.get("_meta")
            tag = meta.get(f"{PREFIX}subscriptionId") if type(meta) is dict else None
            if method == "notifications/cancelled" and same_id(
                params.get("requestId"), self.stream
            ):
                self.ended = self.ended or Lost("the listen was cancelled")
            if not same_id(tag, self.stream) and not on("ignores-tag"):
                return
        if not self._on_notification(method, params) and on("answers-notifications"):
            self.send(id=None, error={"code": -32601, "message": "method not found"})
