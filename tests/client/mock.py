"""A plain MCP server over HTTP, any of whose answers a test can replace."""

import asyncio
import json
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from aiohttp import web

from mcp_sub_server.protocol import meta

URI = "test://doc"
MODERN, LEGACY = "2026-07-28", "2025-11-25"
HINTS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
CAPABILITIES = {"resources": {"subscribe": True, "listChanged": True}, "tools": {}, "prompts": {}}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"


def line(message):
    return json.dumps(message, ensure_ascii=False).encode()


def event(message):
    return b"data: %b\n\n" % line(message)


def notification(method, tag=None, **params):
    if tag is not None:
        params["_meta"] = {meta.SUBSCRIPTION_ID: tag}
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def updated(uri=URI, tag=None):
    return notification("resources/updated", tag, uri=uri)


def contents(text, uri=URI):
    return {"contents": [{"uri": uri, "text": text}]}


@dataclass
class Exchange:
    request: web.Request
    message: dict
    time: float
    response: web.StreamResponse = None

    @property
    def id(self):
        return self.message.get("id")

    @property
    def params(self):
        return self.message.get("params", {})

    @property
    def headers(self):
        return self.request.headers

    def result(self, value):
        hints = HINTS if meta.PROTOCOL_VERSION in meta.of(self.message) else {}
        return {"jsonrpc": "2.0", "id": self.id, "result": {**hints, **value}}

    def error(self, code, **more):
        return {"jsonrpc": "2.0", "id": self.id, "error": {"code": code, "message": "no", **more}}

    def acknowledgment(self, honored=None):
        honored = self.params["notifications"] if honored is None else honored
        return notification("subscriptions/acknowledged", self.id, notifications=honored)

    def farewell(self):
        return self.result({"_meta": {meta.SUBSCRIPTION_ID: self.id}})

    async def write(self, *parts):
        """Write events, or bytes as they stand, to an event stream."""
        if self.response is None:
            self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await self.response.prepare(self.request)
        for part in parts:
            await self.response.write(part if isinstance(part, bytes) else event(part))

    async def raw(self, *parts, close=True):
        """Write beneath HTTP, each part in a packet of its own."""
        for part in parts:
            self.request.transport.write(part)
            await asyncio.sleep(0.002)
        if close:
            self.request.transport.close()
        await hold()


async def hold(_=None):
    """Keep an exchange open until the client hangs up."""
    await asyncio.Event().wait()


def stream(*parts):
    return lambda exchange: exchange.write(*parts)


def status(code, **options):
    return lambda _: web.Response(status=code, **options)


class Mock:
    def __init__(self):
        self.url = None
        self.revision = MODERN
        self.capabilities = CAPABILITIES
        self.texts = {URI: "one"}
        self.sessions = 0
        # By method, or by verb, or "response".
        self.seen = defaultdict(list)
        self.order = []
        self.hung_up = []
        self.streams = []
        self._once = defaultdict(deque)
        self._always = {}
        self._stirred = asyncio.Event()

    def once(self, name, *handlers):
        self._once[name].extend(handlers)

    def always(self, name, handler):
        self._always[name] = handler

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition():
                self._stirred.clear()
                await self._stirred.wait()

    async def publish(self, uri, text):
        self.texts[uri] = text
        await self.until(lambda: self.streams)
        await self.streams[-1].write(updated(uri, self.streams[-1].id))

    async def handle(self, request):
        message = await request.json() if request.method == "POST" else {}
        name = message.get("method", "response") if message else request.method
        exchange = Exchange(request, message, time.monotonic())
        self.seen[name].append(exchange)
        self.order.append(name)
        self._stirred.set()
        script = self._once[name]
        handler = script.popleft() if script else self._always.get(name, self.usual)
        try:
            answer = handler(exchange)
            while asyncio.iscoroutine(answer):
                answer = await answer
        except asyncio.CancelledError:
            self.hung_up.append(name)
            self._stirred.set()
            raise
        if isinstance(answer, dict | list):
            return web.json_response(answer)
        return exchange.response if answer is None else answer

    async def keep_open(self, exchange, *parts):
        await exchange.write(*parts)
        self.streams.append(exchange)
        self._stirred.set()
        try:
            await hold()
        finally:
            self.streams.remove(exchange)

    def usual(self, exchange):
        session = exchange.headers.get("Mcp-Session-Id")
        if session not in (None, f"s{self.sessions}"):
            return web.Response(status=404)
        match exchange.message.get("method", exchange.request.method):
            case "server/discover" if self.revision == MODERN:
                found = {"supportedVersions": [MODERN], "capabilities": self.capabilities}
                return exchange.result(found)
            case "initialize":
                self.sessions += 1
                headers = {"Mcp-Session-Id": f"s{self.sessions}"}
                return web.json_response(self.welcome(exchange), headers=headers)
            case "GET":
                return self.keep_open(exchange)
            case "subscriptions/listen":
                return self.keep_open(exchange, exchange.acknowledgment())
            case "resources/list":
                listed = [{"uri": uri, "name": "doc"} for uri in self.texts]
                return exchange.result({"resources": listed})
            case "resources/read" if (uri := exchange.params["uri"]) in self.texts:
                return exchange.result(contents(self.texts[uri], uri))
            case "resources/read":
                return exchange.error(-32602)
            case "resources/subscribe" | "resources/unsubscribe":
                return exchange.result({})
            case "server/discover":
                return web.Response(status=400)
        return web.Response(status=202)

    def welcome(self, exchange):
        agreed = {"protocolVersion": self.revision, "capabilities": self.capabilities}
        return exchange.result({**agreed, "serverInfo": {"name": "mock", "version": "1"}})
