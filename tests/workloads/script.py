"""One conversation, the same for every case, that passes each point at which a fault can fire.

It does all that any case `needs` of a client. It stops at the first step that cannot be taken.
"""

import asyncio
import itertools
import json
import re
import time
from contextlib import AsyncExitStack, suppress
from urllib.parse import urljoin, urlsplit

from tests.workloads.wires import HttpWire, Part, Wire, events

# Only a case that holds something back for ever makes the script wait this out.
PATIENCE = 10
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
UPDATED = "notifications/resources/updated"
_PREFIX = "io.modelcontextprotocol/"
_ANSWERED = ("ping", "example/ask", "elicitation/create", "roots/list")
_CLIENT = {"name": "script", "version": "1"}


class Stuck(Exception):
    pass


def texts(part):
    with suppress(LookupError, TypeError):
        return [it["text"] for it in part.result["contents"] if isinstance(it.get("text"), str)]
    return []


class Script:
    """Afterwards, each step that was reached is an attribute that holds its `Part`."""

    probe = hello = initialized = stream = pong = listing = subscribed = first_read = None
    update = read = retry = resumed = last_update = final = comeback = reread = None
    other_listen = deleted = first_post = stale_post = None
    was_left_waiting = False

    def __init__(self, run, revision, transport, case):
        modes = {"form": {}, **({"url": {}} if "URL" in case.needs else {})}
        self.capabilities = {"elicitation": modes}
        # For a request that may never be answered.
        self._patience = 2 if case.expected.ends or case.expected.times_out_on else PATIENCE
        self._meets_a_real_server = case.group == "servers"
        self.revision, self.transport = revision, transport
        self.modern = revision == "2026-07-28"
        self.pages, self.parts = [], []
        # Request id -> method.
        self.asked = {}
        self.stderr = b""
        self._run = run
        self._ids = itertools.count(1)
        self._stirred = asyncio.Event()
        self._stack = AsyncExitStack()
        self._session = self._shared = self._process = None
        self._answered = set()

    async def play(self, target):
        async with self._stack:
            with suppress(Stuck):
                await self._connect(target)
                await self._greet()
                await self._follow()
                own = [it for it in self.parts if it.request and it.wire is not self._stream_wire]
                await self._until(lambda: all(it.ending for it in own if it is not self.comeback))
            await self._settle()
            for part in filter(None, (*self.parts, self.stream, self.comeback, self.resumed)):
                part.stop = len(part.wire.body) if part.stop is None else part.stop
                part.ending = part.wire.ending  # our own closing is no ending
        return self

    # The conversation

    async def _greet(self):
        if self.modern:
            await self._ask("hello", "server/discover")
            return self._need(self.hello)
        if self.transport != "http+sse":
            await self._ask("probe", "server/discover", revision="2026-07-28")
        offer = {
            "protocolVersion": self.revision,
            "capabilities": self.capabilities,
            "clientInfo": _CLIENT,
        }
        await self._ask("hello", "initialize", offer)
        self._need(self.hello)
        self._session = self.hello.header("Mcp-Session-Id")
        await self._tell({"method": "notifications/initialized"}, "initialized")
        if self.transport == "streamable-http":
            self.stream = await self._get()
            await self._until(lambda: self.stream.status or self._has_event("stream/open"))
        return await self._ask("pong", "ping")

    async def _follow(self):
        await self._list()
        if self.modern and self._shared:
            lists = {"notifications": {"resourcesListChanged": True}}
            self.other_listen = await self._send(None, "subscriptions/listen", lists)
            await self._finish(self.other_listen, lambda: self.other_listen.calls(ACKNOWLEDGED))
        if self.modern:
            await self._listen("subscribed")
            is_live = not self._has_ended(self.subscribed)
        else:
            await self._ask("subscribed", "resources/subscribe", {"uri": self.uri})
            is_live = "result" in self.subscribed.answer
        if not is_live:
            return await self._come_back()
        quiet = self._step(None, self._stream_wire) if not self._shared else None
        await self._read("first_read")
        if "status: reviewed" in "".join(texts(self.first_read)):
            return await self._come_back() if self.stream.ending else None
        early = next((it for it in (quiet, self.first_read) if it and it.calls(UPDATED)), None)
        self.update = early
        if not early and not await self._change("update"):
            return await self._come_back()
        if not await self._read("read"):
            return await self._insist()
        if (not early and self._has_ended(self.update)) or not await self._change("last_update"):
            return await self._come_back()
        return await self._read("final")

    async def _list(self):
        params = {}
        while len(self.pages) < 4:
            self.pages.append(await self._ask(None, "resources/list", params))
            self.listing = self.pages[0]
            page = self._need(self.pages[-1])
            if page.get("nextCursor") is None:
                break
            params = {"cursor": page["nextCursor"]}
        self.uri = page["resources"][-1]["uri"]

    async def _listen(self, name):
        wanted = {"resourcesListChanged": True, "resourceSubscriptions": [self.uri]}
        part = await self._send(name, "subscriptions/listen", {"notifications": wanted})
        self.stream = self.stream or self._whole(part.wire)
        await self._finish(part, lambda: self._is_acknowledged(part) or self._has_ended(part))

    def _is_acknowledged(self, part):
        return any("'another'" not in repr(it) for it in part.calls(ACKNOWLEDGED)) or any(
            b'"another"' not in it for it in part.frames if ACKNOWLEDGED.encode() in it
        )

    async def _read(self, name, path=None):
        params = {"uri": self.uri, "_meta": {"progressToken": name}}
        part = await self._ask(name, "resources/read", params, path=path)
        return part.answer is not None and part.status in (None, 200)

    async def _change(self, name):
        """Whether word of it came, before the subscription ended."""
        part = self._step(name, self._stream_wire)

        def is_told():
            named = [it.get("params") for it in part.calls(UPDATED)]
            return any(isinstance(it, dict) and it.get("uri") in ours for it in named)

        def is_between_frames():
            return part.body.endswith((b"\n", b"\r"))

        ours = (self.uri, f"{self.uri}/part")
        await self._run.advance()
        await self._finish(
            part, lambda: (is_told() and is_between_frames()) or self._has_ended(part)
        )
        return is_told()

    async def _insist(self):
        """After a read with no answer: resume it, or follow its redirect, or ask once more."""
        if self._last_id(self.read):
            self.resumed = await self._get(self._last_id(self.read))
            self.resumed.request = self.read.request
            await self._until(lambda: self.resumed.ending)
        elif self.transport == "streamable-http":
            await self._read("retry", self.read.header("Location"))

    async def _come_back(self):
        if self._shared and self._shared.ending:
            if self._meets_a_real_server:
                await self._post_alone("stale_post", "ping")
            return
        if self.modern:
            await self._listen("comeback")
        elif self.transport == "streamable-http":
            part = self.comeback = await self._get(self._last_id(self.stream))
            replays = self._last_id(self.stream)
            await self._until(lambda: part.ending or (part.frames if replays else part.status))
        await self._read("reread")

    def _has_ended(self, part):
        if part.ending or not self.modern:
            return bool(part.ending)
        listen = (part if part is self.comeback else self.subscribed).id
        cancelled = [it["params"]["requestId"] for it in part.calls("notifications/cancelled")]
        return listen in cancelled or any(it.get("id") == listen for it in part.objects)

    def _need(self, part):
        if not part.answer or "result" not in part.answer:
            raise Stuck
        return part.result

    def _last_id(self, part):
        ids = re.findall(rb"^id: (.+)$", part.body, re.M)
        return ids[-1].decode() if ids else None

    # Steps

    async def _ask(self, name, method, params=None, **more):
        part = await self._send(name, method, params, **more)
        await self._finish(part, lambda: part.answer or part.ending)
        return part

    async def _send(self, name, method, params, revision=None, path=None):
        params, revision = dict(params or {}), revision or self.revision
        if revision == "2026-07-28":
            ours = {
                f"{_PREFIX}protocolVersion": revision,
                f"{_PREFIX}clientCapabilities": self.capabilities,
            }
            params["_meta"] = {**params.get("_meta", {}), **ours, f"{_PREFIX}clientInfo": _CLIENT}
        request = {"id": next(self._ids), "method": method, "params": params}
        self.asked[request["id"]] = method
        part = self._shared and self._step(name, self._shared, request)
        wire = await self._post(request, revision, path)
        if part and wire:  # on HTTP+SSE, what the POST itself gets
            part.post = self._whole(wire)
        return part or self._step(name, wire, request)

    async def _post_alone(self, name, method):
        """On HTTP+SSE, a request whose POST is expected to be refused."""
        request = {"id": next(self._ids), "method": method}
        part = self._step(name, await self._post(request, self.revision), request)
        await self._until(lambda: part.ending)

    async def _tell(self, message, name=None):
        if wire := await self._post(message, self.revision):
            self._step(name, wire)
            await self._until(lambda: wire.ending)

    def _step(self, name, wire, request=None):
        """It takes over from the last step on the same wire."""
        for earlier in self.parts:
            if earlier.wire is wire and earlier.stop is None:
                earlier.stop = len(wire.body)
        self.parts.append(Part(wire, request))
        if wire is not self._shared and request:
            self.parts[-1].start, self.parts[-1].began_at = 0, wire.sent_at
        if name:
            setattr(self, name, self.parts[-1])
        return self.parts[-1]

    def _whole(self, wire):
        part = Part(wire)
        part.start = 0
        return part

    @property
    def _stream_wire(self):
        stream = self.stream or self.subscribed
        return stream and stream.wire

    async def _finish(self, part, condition, seconds=PATIENCE):
        async def answer_requests():
            for asked in (it for method in _ANSWERED for it in part.calls(method)):
                if repr(asked["id"]) not in self._answered:
                    self._answered.add(repr(asked["id"]))
                    await self._tell({"id": asked["id"], "result": {}})

        await self._until(condition, answer_requests, seconds)
        part.done_at = time.monotonic()
        await self._settle()

    async def _until(self, condition, meanwhile=None, seconds=PATIENCE):
        try:
            async with asyncio.timeout(seconds):
                while True:
                    self._stirred.clear()
                    self._records = await self._run.store.records()
                    if meanwhile:
                        await meanwhile()
                    if condition():
                        return
                    with suppress(TimeoutError):  # the trace can change without stirring us
                        await asyncio.wait_for(self._stirred.wait(), 0.25)
        except TimeoutError:
            raise Stuck from None

    def _has_event(self, name):
        return any(it.fields.get("event") == name for it in self._records)

    async def _settle(self):
        """A pipe keeps no trace of where a write began, so the server's own is held against it."""
        if not self._process:
            return

        def written(*, on_stderr):
            out = [it for it in self._records if it.kind == "out"]
            return [it.data for it in out if (it.fields["step"] == "stderr") == on_stderr]

        def has_come():
            sizes = [sum(map(len, written(on_stderr=it))) for it in (False, True)]
            return len(self._shared.body) >= sizes[0] and len(self.stderr) >= sizes[1]

        await self._until(has_come)
        self._shared.starts = list(itertools.accumulate(map(len, written(on_stderr=False))))

    # Transports

    async def _connect(self, target):
        if self.transport == "stdio":
            return await self._start(target)
        self._url = urlsplit(target)
        self._path = self._url.path
        if self.transport == "http+sse":
            if self._meets_a_real_server:
                await self._post_alone("first_post", "initialize")
            self.stream = await self._get()
            self._shared = self.stream.wire
            await self._until(lambda: self.stream.ending or b"\n\n" in self.stream.body)
            named = dict(events(self.stream.body.removeprefix(b"\xef\xbb\xbf")))
            if b"endpoint" not in named:
                raise Stuck
            self.endpoint = named[b"endpoint"].decode()
            self._path = urljoin(target, self.endpoint).removeprefix(f"http://{self._url.netloc}")
        return None

    async def _start(self, program):
        script, wire = self, Wire(self._stirred)

        class Pipes(asyncio.SubprocessProtocol):
            def pipe_data_received(self, fd, data):
                if fd == 1:
                    wire.body += data
                else:
                    script.stderr += data
                wire.stirred.set()

            def connection_lost(self, error):
                wire.ending, wire.exit_code = "exit", script._process.get_returncode()
                wire.stirred.set()

        async def stop():
            self._process.get_pipe_transport(0).close()
            with suppress(Stuck):
                await self._until(lambda: wire.ending)
            self._process.close()

        self._shared, self.stream = wire, Part(wire)
        self._process, _ = await asyncio.get_running_loop().subprocess_exec(Pipes, program)
        self._stack.push_async_callback(stop)

    async def _post(self, message, revision, path=None):
        data = json.dumps({"jsonrpc": "2.0", **message}).encode()
        if self._process:
            return self._process.get_pipe_transport(0).write(data + b"\n")
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Accept-Encoding": "gzip",
        }
        if revision >= "2025-06-18" and message.get("method") != "initialize":
            headers["MCP-Protocol-Version"] = revision
        if revision == "2026-07-28":
            headers["Mcp-Method"] = message["method"]
            if name := message["params"].get("uri") or message["params"].get("name"):
                headers["Mcp-Name"] = name
        return await self._http("POST", path or self._path, headers, data)

    async def _get(self, last_event_id=None):
        headers = {"Accept": "text/event-stream", "MCP-Protocol-Version": self.revision}
        if last_event_id:
            headers["Last-Event-ID"] = last_event_id
        wire = await self._http("GET", self._path, headers, b"")
        self.parts.append(self._whole(wire))
        return self._whole(wire)

    async def _http(self, verb, path, headers, body):
        headers = {"Host": self._url.netloc, **headers}
        if self._session:
            headers["Mcp-Session-Id"] = self._session
        wire = HttpWire(self._stirred, verb, path, headers, body)
        wire.sent_at = time.monotonic()
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: wire, self._url.hostname, self._url.port)
        self._stack.callback(wire.transport.abort)
        return wire
