"""JSON-RPC and the handshake of either era, on one thread that reads a link's inbox."""

import itertools
import json
import queue
import sys
import time

from . import Failure, Lost
from .checks import need
from .links import STREAM, Fatal, HttpSse, Refusal, parse
from .switches import assume, on

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PREFIX = "io.modelcontextprotocol/"
# Under the fuzzer's deadline, so that an answer which never comes is an error and no hang.
TIMEOUT_SECONDS = 3

_INFO = {"name": "plain", "version": "1"}
_META = {
    f"{PREFIX}protocolVersion": MODERN,
    f"{PREFIX}clientInfo": _INFO,
}
_MODERN_ERRORS = (-32020, -32021, -32022)
_KNOWN_MEMBERS = {"contents", "resultType", "ttlMs", "cacheScope", "_meta"}
_KNOWN_CAPABILITIES = {"resources", "tools", "prompts", "logging", "completions", "experimental"}
_KNOWN_CAPABILITIES |= {"extensions"}
# These defects come with no timeout, as they did in the clients that had them.
_PATIENT = (
    "hangs-on-bad-json",
    "swallows-http-errors",
    "ignores-stream-end",
    "never-reads-stderr",
    "ignores-exit",
    "swallows-transport-errors",
    "ignores-post-status",
    "waits-for-probe",
    "waits-for-greeting",
    "resumes-for-ever",
    "redirects-for-ever",
    "reads-to-end",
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
    def __init__(self, link, on_notification, on_elicitation=None):
        self.link = link
        self.modern = False
        self.offers = {}
        # The source of the long-lived stream or the listen, and why it has ended, if it has.
        self.stream = self.ended = None
        self._on_notification = on_notification
        self._ids = (f"r{n}" if on("string-ids") else n for n in itertools.count(1))
        self._awaited = self._outcome = self._last_id = None
        self._on_elicitation = on_elicitation
        modes = {"form": {}, **({"url": {}} if on("declares-url") else {})}
        self._capabilities = {"elicitation": modes} if on_elicitation else {}
        # A listen for list changes alone, beside the one for updates.
        self.other_listen = None
        self._notifications = 0

    def greet(self, capability="resources"):
        self.modern = not (on("legacy-only") or isinstance(self.link, HttpSse))
        greeting = self._discover() if self.modern else None
        if greeting is None:
            self.modern = False
            params = {
                "protocolVersion": LEGACY[0],
                "capabilities": self._capabilities,
                "clientInfo": _INFO,
            }
            greeting = self.request("initialize", params)
            need(
                type(greeting.get("protocolVersion")) is str and "serverInfo" in greeting,
                "greeting",
            )
            known = LEGACY[:2] if on("knows-two-versions") else LEGACY
            if greeting["protocolVersion"] not in known and not on("takes-any-version"):
                raise Failure("the server offers an unknown version")
        capabilities = greeting.get("capabilities")
        need(
            type(capabilities) is dict and type(capabilities.get(capability)) is dict,
            "capabilities",
        )
        self.offers = capabilities
        assume("greeting", greeting)
        if on("closed-capabilities") and (unknown := capabilities.keys() - _KNOWN_CAPABILITIES):
            raise Failure(f"unknown capabilities {sorted(unknown)}")
        self.link.version = MODERN if self.modern else greeting["protocolVersion"]
        if not self.modern:
            if not on("never-sends-initialized"):
                self.send(method="notifications/initialized")
            if on("pings"):
                self.request("ping")

    def _discover(self):
        """None if the server is of the legacy era."""
        try:
            greeting = self.request("server/discover")
        except Failure as error:
            code = getattr(error, "code", None)
            is_modern = code in _MODERN_ERRORS and not on("falls-back-on-any-error")
            if on("crashes-on-error") and code != -32600 and isinstance(error, Refusal):
                raise
            if is_modern or isinstance(error, Fatal):
                raise
            if isinstance(error, Lost) and self.link.fragile:
                if on("never-restarts-after-probe") or on("crashes-on-ending"):
                    raise
                self.link = self.link.restarted()
            elif isinstance(error, Lost) and on("probe-needs-a-response"):
                raise Fatal("the server does not answer") from None
            if on("falls-back-only-on-400") and getattr(error, "status", None) != 400:
                raise
            if on("falls-back-on-one-code") and code not in (-32600, -32601):
                raise
            return None
        versions = greeting.get("supportedVersions")
        need(type(versions) is list, "supportedVersions")
        if MODERN in versions:
            return greeting
        if on("discovery-means-modern") or not any(version in LEGACY for version in versions):
            raise Failure("there is no common version")
        return None

    def send(self, **members):
        try:
            self.link.send({"jsonrpc": "2.0", **members})
        except OSError as error:
            raise Lost(str(error)) from None

    def ask(self, method, params=None):
        """Send a request, and return its id."""
        if on("slow"):
            time.sleep(0.8)
        request_id = self._last_id = next(self._ids)
        meta = {**_META, f"{PREFIX}clientCapabilities": self._capabilities} if self.modern else {}
        if on("asks-for-progress") and method in ("resources/read", "tools/call"):
            meta = {**meta, "progressToken": request_id}
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        self.send(id=request_id, method=method, params=params)
        return request_id

    def repeat_id(self):
        self._ids = itertools.chain([self._last_id], self._ids)

    def request(self, method, params=None, input_allowed=False):
        self._outcome = None
        self._awaited = self.ask(method, params)
        try:
            self.wait_for(lambda: self._outcome is not None, method)
        except Timeout:
            if self.link.fragile and method not in ("initialize", "server/discover"):
                self.send(method="notifications/cancelled", params={"requestId": self._awaited})
            raise
        finally:
            if isinstance(self._outcome, Failure | None) or not self.modern:
                self.link.drop(self._awaited)
            self._awaited = None
        if isinstance(self._outcome, Failure):
            raise self._outcome
        if on("falsy-error-code") and not self._outcome.get("error", {}).get("code"):
            return self._outcome["result"]
        if "error" in self._outcome:
            raise Refusal(f"{method} was refused", self._outcome["error"])
        result = self._outcome.get("result", {})
        kinds = ("complete", "input_required") if input_allowed else ("complete",)
        need(
            result.get("resultType", "complete") in kinds or on("ignores-result-type"), "resultType"
        )
        if on("crashes-on-unknown-member") and "contents" in result:
            for name in result.keys() - _KNOWN_MEMBERS:
                raise TypeError(f"ReadResult() got an unexpected keyword argument {name!r}")
        return result

    def wait_for(self, condition, what):
        seconds = 0.35 if on("short-timeout") else TIMEOUT_SECONDS
        due = time.monotonic() + (3600 if any(map(on, _PATIENT)) else seconds)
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
                self._dispatch(message, source)
        elif source is STREAM:
            self.link.version = None
            raise item
        elif source == self._awaited and self._outcome is None:
            is_refused_probe = getattr(item, "status", None) == 400
            if self.offers or is_refused_probe or not on("waits-for-greeting"):
                self._outcome = item
        elif source == self.stream and not (self.modern and on("ignores-listen-result")):
            if on("stream-loss-ends-session") and not self.modern:
                raise SystemExit(3)
            self.ended = self.ended or item
        return True

    def _parse(self, text):
        if on("chatty"):
            print(f"received: {text[:300]!a}", flush=True)
            print(json.dumps({"level": "debug", "text": text[:300]}), flush=True)
            print(f"error? no: {text[:300]!a}", file=sys.stderr)
        if on("caps-at-1-mib") and len(text) > 2**20:
            raise Failure("a message is over the limit of 1 MiB")
        assume("text", text)
        try:
            text.encode()  # which fails if it had bytes that are not UTF-8
            value = parse(text, parse_constant=None if on("takes-nan") else _not_json)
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
        if on("crashes-on-malformed"):
            raise TypeError(why)
        return []

    def _dispatch(self, message, source):
        if not on("assumes-object") and type(message) is not dict:
            return self._skip("a frame is no object")
        if message.get("jsonrpc") != "2.0":
            return self._skip("a frame is not JSON-RPC")
        assume("message", message)
        is_waiting = self._awaited and self._outcome is None
        has_its_id = on("one-id-space") and same_id(message.get("id"), self._awaited)
        params = message.get("params", {})
        if is_waiting and (on("first-frame-is-response") or has_its_id):
            self._outcome = message
        elif "method" not in message:
            self._response(message)
        elif type(message["method"]) is not str or not _has_sound_meta(params):
            self._skip("a frame is neither a request nor a notification")
        elif "id" not in message or (on("falsy-id") and not message["id"]):
            self._notification(message["method"], params, source)
        elif (self.modern and not on("answers-in-modern-era")) or type(message["id"]) not in (
            int,
            str,
        ):
            self._skip("a request cannot be answered")
        else:
            self._answer(message["id"], message["method"], params)
        return None

    def _answer(self, request_id, method, params):
        if on("numeric-ids") and str(request_id).isdecimal():
            request_id = int(request_id)
        if method == "ping" and not on("refuses-ping"):
            self.send(id=request_id, result={})
        elif method == "elicitation/create" and self._on_elicitation:
            modes = self._capabilities["elicitation"]
            if params.get("mode", "form") in modes or on("ignores-declared-modes"):
                self.send(id=request_id, result=self._on_elicitation(params))
            else:
                self.send(id=request_id, error={"code": -32602, "message": "undeclared mode"})
        elif on("accepts-unknown-requests"):
            self.send(id=request_id, result={})
        elif not on("ignores-unknown-requests"):
            self.send(id=request_id, error={"code": -32601, "message": "method not found"})

    def _response(self, message):
        outcomes = [message[name] for name in ("result", "error") if name in message]
        is_sound = len(outcomes) == 1 and _has_sound_meta(outcomes[0])
        is_mine = same_id(message.get("id"), self._awaited) or on("takes-any-response")
        if not is_sound or type(message.get("error", {"code": 0}).get("code")) is not int:
            self._skip("a response is malformed")
        elif message.get("id") is None:
            self._skip("a response has no id")
        elif is_mine and self._outcome is None:
            self._outcome = message
        elif same_id(message["id"], self.stream) and not on("ignores-listen-result"):
            self.ended = self.ended or Lost("the listen has ended")
        elif same_id(message["id"], self.other_listen) and on("any-end-ends-all"):
            raise Failure("a listen has ended")
        elif on("crashes-on-unknown-id"):
            raise KeyError(message["id"])
        elif on("leaves-on-unknown-id"):
            raise Failure("a response has an unknown id")

    def _notification(self, method, params, source):
        self._notifications += 1
        if on("queues-100-notifications") and self._notifications > 100:
            raise Failure("too many notifications wait")
        is_expected = method.endswith(("/updated", "/acknowledged")) and source != self._awaited
        if on("crashes-on-notification") and not is_expected:
            raise KeyError(method)
        if method == "notifications/cancelled":
            self._cancelled(params.get("requestId"))
        if self.modern:
            tag = params.get("_meta", {}).get(f"{PREFIX}subscriptionId")
            is_any_ack = on("takes-any-ack") and method.endswith("/acknowledged")
            # Over HTTP, only the listen's own stream can speak for it.
            is_its_own = same_id(tag, self.stream) and source in (STREAM, self.stream)
            if not (is_its_own or on("ignores-tag") or is_any_ack):
                return
        if not self._on_notification(method, params) and on("answers-notifications"):
            self.send(id=None, error={"code": -32601, "message": "method not found"})

    def _cancelled(self, request_id):
        if on("obeys-any-cancellation"):
            raise Failure("the server has cancelled")
        if self.modern and same_id(request_id, self.stream):
            self.ended = self.ended or Lost("the listen was cancelled")
        elif same_id(request_id, self.other_listen) and on("any-end-ends-all"):
            raise Failure("a listen was cancelled")


def _has_sound_meta(value):
    return type(value) is dict and type(value.get("_meta", {})) is dict
