"""A counter server written by hand, which can be told to make one mistake.

`python counter.py [MISTAKE]` serves stdio. `http_app` serves Streamable HTTP.
"""

import asyncio
import itertools
import json
import sys
from dataclasses import dataclass

URI = "counter://value"
TAG = "io.modelcontextprotocol/subscriptionId"
INFO = {"name": "counter", "version": "1"}
UPDATED = "notifications/resources/updated"

# These differ only in when, or whether, an update follows a change.
TIMINGS = (
    *("first-change-only", "second-client-once", "greets-late", "finishes-silently"),
    *("finishes-aloud", "drops-the-third", "coalesces", "notices-on-read", "changes-once"),
    *("toggles", "ends-each-listen"),
)


@dataclass
class Subscription:
    client: object
    # None in the legacy era.
    id: object
    uris: list
    send: object


class Counter:
    def __init__(self, mistake=None):
        self.mistake = mistake
        self.subscriptions = []
        self.calls = []
        self._greetings = []
        self._values = {}
        self._was_read = asyncio.Event()
        self._clock = itertools.count()
        self._is_unannounced = False

    async def answer(self, request, client, send, standalone):
        """`send` writes to the request's own stream, and `standalone` to the session's."""
        method, params = request["method"], request.get("params", {})
        modern = "_meta" in params
        if method == "notifications/cancelled" and self.mistake != "ignores-unsubscribe":
            self.end(lambda each: each.id == params["requestId"])
        if "id" not in request:
            return
        response = {"jsonrpc": "2.0", "id": request["id"]}
        refuses = self.mistake in ("refuses", "offers-none") or (
            self.mistake == "modern-only-subscriptions" and not modern
        )
        if (self.mistake, method) == ("discover-internal-error", "server/discover"):
            send(response | {"error": {"code": -32603, "message": "Internal error"}})
        elif (refuses and "subscri" in method) or (modern and self.mistake == "legacy-only"):
            send(response | {"error": {"code": -32601, "message": "Method not found"}})
        elif method == "subscriptions/listen":
            self._listen(Subscription(client, request["id"], [], send), params["notifications"])
        else:
            result = await self._result(method, params, client, standalone)
            if modern:
                result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
                result["_meta"] = {"io.modelcontextprotocol/serverInfo": INFO}
                if self.mistake == "no-cache-hints" and method == "resources/read":
                    del result["ttlMs"]
            send(response | {"result": result})

    def end(self, which):
        self.subscriptions = [each for each in self.subscriptions if not which(each)]

    def _capabilities(self, modern):
        if self.mistake == "no-resources-capability":
            return {"tools": {}}
        undeclared = self.mistake in ("undeclared", "offers-none") or (
            self.mistake == "modern-only-subscriptions" and not modern
        )
        return {"tools": {}, "resources": {"subscribe": not undeclared}}

    async def _result(self, method, params, client, standalone):
        scope = client if self.mistake == "state-per-session" else None
        match method:
            case "server/discover":
                return {"supportedVersions": ["2026-07-28"], "capabilities": self._capabilities(1)}
            case "initialize":
                if self.mistake == "tells-every-session":
                    self._add(Subscription(client, None, [URI], standalone))
                agreed = {"protocolVersion": params["protocolVersion"], "serverInfo": INFO}
                return agreed | {"capabilities": self._capabilities(0)}
            case "tools/list":
                names = ("bump", "erase")
                return {
                    "tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]
                }
            case "resources/read":
                self._was_read.set()
                if self.mistake == "notices-on-read" and self._is_unannounced:
                    self._is_unannounced = False
                    self._announce(client)
                text = str(self._values.get(scope, 0))
                if self.mistake == "timestamps":
                    text += f" at {next(self._clock)}"
                return {"contents": [{"uri": URI, "text": text}]}
            case "resources/subscribe":
                self._add(Subscription(client, None, [params["uri"]], standalone))
            case "resources/unsubscribe" if self.mistake != "ignores-unsubscribe":
                self.end(lambda each: each.client == client or self.mistake == "unsubscribes-all")
            case "tools/call":
                self.calls.append(params["name"])
                await self._bump(scope, client)
                return {"content": [], "isError": self.mistake == "tool-fails"}
        return {}

    def _add(self, subscription):
        if self.mistake == "one-subscriber":
            self.end(lambda each: each.client != subscription.client and subscription.uris == [URI])
        self.subscriptions.append(subscription)
        if self.mistake == "greets-only":
            self._notify(subscription, UPDATED, uri=URI)
        if self.mistake == "greets-late" and URI in subscription.uris:
            # Just after the first change, where an update for that change would be.
            self._greetings.append(subscription)

    def _listen(self, subscription, wanted):
        subscription.uris = wanted.get("resourceSubscriptions", [])
        honoured = {"resourceSubscriptions": subscription.uris} if subscription.uris else {}
        if self.mistake != "no-ack":
            honoured = {} if self.mistake == "empty-ack" else honoured
            method = "notifications/subscriptions/acknowledged"
            self._notify(subscription, method, notifications=honoured)
        self._add(subscription)

    async def _bump(self, scope, client):
        if self.mistake in TIMINGS:
            self._values[scope] = len(self.calls)
            self._announce_with_timing(client)
            return
        if self.mistake in ("notifies-early", "notifies-twice", "throttles"):
            self._was_read.clear()
            self._announce(client)
            if any(URI in each.uris for each in self.subscriptions):
                await self._was_read.wait()
        if self.mistake not in ("never-changes", "tool-fails"):
            self._values[scope] = self._values.get(scope, 0) + 1
        if self.mistake == "throttles":  # for longer than the audit's `settle`
            asyncio.get_running_loop().call_later(0.6, self._announce, client)
        elif self.mistake not in ("notifies-early", "never-notifies", "greets-only"):
            self._announce(client)

    def _announce_with_timing(self, client):
        loop, number = asyncio.get_running_loop(), len(self.calls)

        def finish(text, announces):
            self._values[None] = text
            if announces:
                self._announce(client)

        match self.mistake:
            case "first-change-only" if number == 1:
                self._announce(client)
            case "second-client-once":
                self._announce(client)
                self.end(lambda other: other.client != client)
            case "greets-late":
                while self._greetings:
                    self._notify(self._greetings.pop(), UPDATED, uri=URI)
            case "finishes-silently" | "finishes-aloud":
                finish("pending", True)
                # Once the subscriber has read "pending".
                self._was_read.clear()
                self._job = asyncio.create_task(self._was_read.wait())
                aloud = self.mistake == "finishes-aloud"
                self._job.add_done_callback(lambda _: loop.call_later(0.1, finish, "done", aloud))
            case "drops-the-third" if number != 3:
                self._announce(client)
            case "coalesces":
                loop.call_later(0.5, self._announce, client)
            case "notices-on-read":
                self._is_unannounced = True
            case "changes-once":
                finish("changed", True)
            case "toggles":
                finish(number % 2, True)
            case "ends-each-listen":
                self._announce(client)
                meta = {"io.modelcontextprotocol/serverInfo": INFO}
                for listen in [each for each in self.subscriptions if URI in each.uris]:
                    result = {"resultType": "complete", "_meta": meta | {TAG: listen.id}}
                    listen.send({"jsonrpc": "2.0", "id": listen.id, "result": result})
                self.end(lambda other: URI in other.uris)

    def _announce(self, caller):
        uris = {"wrong-uri": "counter://values", "sub-resource": f"{URI}/digits"}
        audience = [
            each for each in self.subscriptions if URI in each.uris or self.mistake == "tells-all"
        ]
        if self.mistake in ("tells-the-caller", "state-per-session"):
            audience = [each for each in audience if each.client == caller]
        for subscription in audience:
            self._notify(subscription, UPDATED, uri=uris.get(self.mistake, URI))
            if self.mistake == "other-kind":
                self._notify(subscription, "notifications/prompts/list_changed")

    def _notify(self, subscription, method, **params):
        if subscription.id is not None and (self.mistake, method) != ("untagged", UPDATED):
            as_text = self.mistake == "id-as-text"
            params["_meta"] = {TAG: str(subscription.id) if as_text else subscription.id}
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if (self.mistake, method) == ("update-has-id", UPDATED):
            message["id"] = 99
        subscription.send(message)


def http_app(counter):
    from aiohttp import web

    sessions = {}

    async def stream(request, messages, headers=()):
        head = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no", **dict(headers)}
        response = web.StreamResponse(headers=head)
        await response.prepare(request)
        while True:
            message = await messages.get()
            await response.write(f"data: {json.dumps(message)}\n\n".encode())
            if "method" not in message:
                return response

    async def post(request):
        message, answers = await request.json(), asyncio.Queue()
        session, headers = request.headers.get("Mcp-Session-Id"), {}
        if message.get("method") == "initialize":
            session = headers["Mcp-Session-Id"] = f"session-{len(sessions)}"
            sessions[session] = asyncio.Queue()
        if "method" not in message or "id" not in message:
            return web.Response(status=202)
        if counter.mistake == "rate-limited" and "subscri" in message["method"]:
            return web.Response(status=429)
        if counter.mistake == f"{message['method']} gets 500":
            return web.Response(status=500)
        if counter.mistake == f"{message['method']} gets 429":
            return web.Response(status=429)
        standalone = session and sessions[session].put_nowait
        await counter.answer(message, session, answers.put_nowait, standalone)
        try:
            return await stream(request, answers, headers)
        finally:
            counter.end(lambda each: each.send == answers.put_nowait)

    async def get(request):
        if counter.mistake == "no-get-stream":
            return web.Response(status=405)
        return await stream(request, sessions[request.headers["Mcp-Session-Id"]])

    app = web.Application()
    app.add_routes([web.post("/mcp", post), web.get("/mcp", get)])
    return app


async def serve_stdio(mistake=None):
    counter, tasks = Counter(mistake), []

    def send(message):
        print(json.dumps(message), flush=True)

    if mistake == "prints-a-banner":
        print("Counter ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        if mistake == "crashes" and counter.calls and "tools/call" in line:
            return
        tasks.append(asyncio.create_task(counter.answer(json.loads(line), None, send, send)))


if __name__ == "__main__":
    asyncio.run(serve_stdio(*sys.argv[1:]))
