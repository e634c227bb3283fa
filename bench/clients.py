"""As much of a client of each era as it takes to read, subscribe and publish."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from bench.link import Link, ask, connect, http

T = TypeVar("T")
OnChunk = Callable[[bytes], None]

BOARD = "board://sprint"
UPDATED = b"notifications/resources/updated"
# All of one length, and no two streams share one.
IDS = itertools.count(10**8)
_INFO = {"name": "bench", "version": "1"}


class Modern:
    revision = "2026-07-28"

    def __init__(self, port: int, path: str = "/mcp") -> None:
        self.port = port
        self.path = path

    async def begin(self, link: Link) -> None:
        """There is no handshake."""

    def post(self, method: str, params: dict[str, Any]) -> bytes:
        meta = {
            "io.modelcontextprotocol/protocolVersion": self.revision,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": _INFO,
        }
        headers = {"MCP-Protocol-Version": self.revision, "Mcp-Method": method}
        if name := params.get("uri") or params.get("name"):
            headers["Mcp-Name"] = name
        message = self._message(method, {"_meta": meta, **params})
        return http(self.port, "POST", self.path, message, headers)

    def read(self, uri: str = BOARD) -> bytes:
        return self.post("resources/read", {"uri": uri})

    def publish(self) -> bytes:
        arguments = {"board": "sprint", "task": "design"}
        return self.post("tools/call", {"name": "complete_task", "arguments": arguments})

    def comment(self, task: str) -> bytes:
        """A change to a resource below the board."""
        arguments = {"board": "sprint", "task": task, "comment": "seen"}
        return self.post("tools/call", {"name": "comment_on_task", "arguments": arguments})

    def listen(self, *uris: str) -> bytes:
        return self.post("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris}})

    async def subscribe(self, uri: str, on_chunk: OnChunk, *, narrow: bool = False) -> Link:
        """A new connection, on which updates of `uri` will now come."""
        link, acknowledged = await connect(self.port, narrow=narrow), asyncio.Event()
        link.on_chunk = lambda chunk: acknowledged.set() if b"acknowledged" in chunk else None
        response = await link.request(self.listen(uri))
        assert response.status == 200, response
        await acknowledged.wait()
        link.on_chunk = on_chunk
        return link

    def _message(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": next(IDS), "method": method, "params": params}


class Legacy(Modern):
    """One session."""

    revision = "2025-11-25"

    def __init__(self, port: int, path: str = "/mcp") -> None:
        super().__init__(port, path)
        self.headers: dict[str, str] = {}

    def initialize(self) -> bytes:
        params = {"protocolVersion": self.revision, "capabilities": {}, "clientInfo": _INFO}
        return self.post("initialize", params)

    async def begin(self, link: Link) -> None:
        response = await link.request(self.initialize())
        session = response.header("mcp-session-id")
        assert session, response
        self.headers = {"Mcp-Session-Id": session, "MCP-Protocol-Version": self.revision}
        done = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        await link.request(http(self.port, "POST", self.path, done, self.headers))

    def post(self, method: str, params: dict[str, Any]) -> bytes:
        return http(self.port, "POST", self.path, self._message(method, params), self.headers)

    def get(self, last_event_id: str | None = None) -> bytes:
        resume = {"Last-Event-ID": last_event_id} if last_event_id else {}
        return http(self.port, "GET", self.path, None, self.headers | resume)

    async def subscribe(self, uri: str, on_chunk: OnChunk, *, narrow: bool = False) -> Link:
        link = await connect(self.port, narrow=narrow)
        await self.begin(link)
        response = await link.request(self.post("resources/subscribe", {"uri": uri}))
        assert "result" in response.json(), response
        link.on_chunk = on_chunk
        response = await link.request(self.get())
        assert response.status == 200, response
        return link


async def control(port: int, verb: str, path: str, body: Any = None) -> Any:
    response = await ask(port, http(port, verb, f"/api/runs{path}", body))
    assert response.status < 300, response
    return response.json()


async def repeat(count: int, work: Callable[[int], Awaitable[T]], at_once: int = 64) -> list[T]:
    """The results of `work(0)` to `work(count - 1)`, a few at a time, as a backlog allows."""
    numbers, results = iter(range(count)), {}

    async def worker() -> None:
        for number in numbers:
            results[number] = await work(number)

    await asyncio.gather(*(worker() for _ in range(at_once)))
    return [results[number] for number in range(count)]
