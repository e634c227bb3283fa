"""A bare client for any transport and revision. It holds each frame to the official schema."""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from urllib.parse import urljoin

import aiohttp

from tests.support.official import REVISIONS, assert_official
from tests.support.server import COMMAND, environment

*LEGACY, MODERN = REVISIONS
NEWEST_LEGACY = LEGACY[-1]
EVERYTHING = {"sampling": {}, "elicitation": {}, "roots": {}}
KEY = "io.modelcontextprotocol/"

SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Paris"}}
ROOTS = {"roots": [{"uri": "file:///project"}]}


def accept(**values):
    return {"action": "accept", "content": values}


def text_of(response):
    (block,) = response["result"]["content"]
    return block["text"]


def failure_of(response):
    assert response["result"]["isError"] is True
    return text_of(response)


async def events(response):
    fields = {}
    async for line in response.content:
        if line.strip():
            name, _, value = line.decode().partition(":")
            fields[name] = value.strip()
        else:
            yield fields
            fields = {}


class Channel:
    """Messages in the order in which they came: of one HTTP response, or of a whole connection."""

    def __init__(self, peer, source, response=None):
        self.response = response
        self.events = []
        self._peer = peer
        self._source = source

    async def next(self):
        """None at the end."""
        async with asyncio.timeout(30):
            async for event in self._source:
                self.events.append(event)
                if event.get("data"):
                    message = json.loads(event["data"])
                    answers = self._peer.methods.get(message.get("id"))
                    assert_official(message, self._peer.revision, answers)
                    return message
        return None

    async def until_response(self):
        """The messages up to a response, and that."""
        before = []
        while "method" in (message := await self.next()):
            before.append(message)
        return before, message


class Peer:
    def __init__(self, revision, capabilities):
        self.revision = revision
        self.capabilities = capabilities
        self.methods = {}
        self.last_id = None
        self._ids = itertools.count(1)

    async def start(self, method, params=None, meta=None, headers=None):
        """Send a request, and return the channel that its answer comes by."""
        self.last_id = next(self._ids)
        self.methods[self.last_id] = method
        meta = dict(meta or {})
        if self.revision == MODERN:
            meta[f"{KEY}protocolVersion"] = MODERN
            meta[f"{KEY}clientCapabilities"] = self.capabilities
            meta[f"{KEY}clientInfo"] = {"name": "peer", "version": "1"}
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        return await self.send({"id": self.last_id, "method": method, "params": params}, headers)

    async def request(self, method, params=None, meta=None, headers=None):
        """The response, with nothing before it."""
        channel = await self.start(method, params, meta, headers)
        before, response = await channel.until_response()
        assert (before, response["id"]) == ([], self.last_id)
        self.status = channel.response and channel.response.status
        return response

    async def start_tool(self, name, arguments=None, meta=None):
        return await self.start("tools/call", {"name": name, "arguments": arguments or {}}, meta)

    async def tool(self, name, arguments=None, headers=None, **params):
        params = {"name": name, "arguments": arguments or {}, **params}
        return await self.request("tools/call", params, headers=headers)

    async def answer(self, request, result):
        await self.send({"id": request["id"], "result": result})

    async def cancel(self, request_id):
        await self.send({"method": "notifications/cancelled", "params": {"requestId": request_id}})

    async def converse(self, method, params, answer):
        """Answer each input request as the era does. Returns those and the response."""
        asked, more = [], {}
        while self.revision == MODERN:
            response = await self.request(method, {**params, **more})
            result = response.get("result", {})
            if result.get("resultType") != "input_required":
                return asked, response
            asked += result["inputRequests"].values()
            more = {"inputResponses": {k: answer(v) for k, v in result["inputRequests"].items()}}
            if "requestState" in result:
                more["requestState"] = result["requestState"]
        channel = await self.start(method, params)
        while "method" in (message := await channel.next()):
            asked.append(message)
            await self.answer(message, answer(message))
        return asked, message

    async def meet(self, initialized=True):
        if self.revision == MODERN:
            self.greeting = (await self.request("server/discover"))["result"]
            return
        info = {"name": "peer", "version": "1"}
        params = {"protocolVersion": self.revision, "capabilities": self.capabilities}
        self.greeting = (await self.request("initialize", {**params, "clientInfo": info}))["result"]
        assert self.greeting["protocolVersion"] == self.revision
        if initialized:
            await self.send({"method": "notifications/initialized"})


class Streamable(Peer):
    async def open(self, stack, run):
        self.url = run.url
        self.headers = {"Accept": "application/json, text/event-stream"}
        self.headers["MCP-Protocol-Version"] = self.revision
        self._http = await stack.enter_async_context(aiohttp.ClientSession())
        self._stack = stack

    async def send(self, message, headers=None):
        headers = self.headers | (headers or {})
        if self.revision == MODERN:
            headers["Mcp-Method"] = message["method"]
            if name := message["params"].get("name") or message["params"].get("uri"):
                headers["Mcp-Name"] = name
        body = {"jsonrpc": "2.0", **message}
        response = await self._http.post(self.url, json=body, headers=headers)
        if "Mcp-Session-Id" in response.headers:
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        if "method" not in message or "id" not in message:
            assert (response.status, await response.read()) == (202, b"")
        return self._channel(response)

    async def get(self, last_event_id=None):
        headers = self.headers | ({"Last-Event-ID": last_event_id} if last_event_id else {})
        return self._channel(await self._http.get(self.url, headers=headers))

    def _channel(self, response):
        async def whole():
            yield {"data": await response.text()}

        self._stack.callback(response.close)
        is_stream = response.content_type == "text/event-stream"
        return Channel(self, events(response) if is_stream else whole(), response)


class HttpSse(Peer):
    async def open(self, stack, run):
        self._http = await stack.enter_async_context(aiohttp.ClientSession())
        source = events(await stack.enter_async_context(self._http.get(run.sse_url)))
        self._endpoint = urljoin(run.sse_url, (await anext(source))["data"])
        self._channel = Channel(self, source)

    async def send(self, message, headers=None):
        async with self._http.post(self._endpoint, json={"jsonrpc": "2.0", **message}) as response:
            assert response.status == 202
        return self._channel


class Stdio(Peer):
    async def open(self, stack, settings):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        self._process = await asyncio.create_subprocess_exec(
            *[*COMMAND, "--stdio", "--scenario=conformance", "--log-level=error", *flags],
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=environment(),
        )
        stack.push_async_callback(self._process.wait)
        stack.callback(self._process.stdin.close)
        self._write = self._process.stdin.write
        self._channel = Channel(self, ({"data": line} async for line in self._process.stdout))

    async def send(self, message, headers=None):
        self._write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        return self._channel

    @contextmanager
    def holding_back(self):
        lines = []
        self._write = lines.append
        yield
        self._write = self._process.stdin.write
        self._write(b"".join(lines))


@asynccontextmanager
async def connected(
    control,
    revision,
    transport=None,
    *,
    capabilities=EVERYTHING,
    scenario="conformance",
    initialized=True,
    **settings,
):
    """A peer in a run of its own, by default on the HTTP transport that its revision defines."""
    transport = transport or (HttpSse if revision == LEGACY[0] else Streamable)
    peer = transport(revision, capabilities)
    async with AsyncExitStack() as stack:
        if transport is Stdio:
            await peer.open(stack, settings)
        else:
            peer.run = control.create_run(scenario, **settings)
            stack.callback(peer.run.delete)
            await peer.open(stack, peer.run)
        await peer.meet(initialized)
        yield peer


async def recorded(run, **members):
    """Wait for a record of the trace that has these members."""
    async with asyncio.timeout(30):
        while not any(members.items() <= record.items() for record in run.trace()):
            await asyncio.sleep(0.01)
