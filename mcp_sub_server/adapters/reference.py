"""The adapter for this package's own client: python -m mcp_sub_server.adapters.reference"""

import asyncio
import json
import platform
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from mcp_sub_server import __version__
from mcp_sub_server.client import (
    Change,
    Client,
    OAuth,
    ServerError,
    SubscriptionLost,
    without_browser,
)
from mcp_sub_server.client.client import REQUEST_METHODS
from mcp_sub_server.protocol.changes import params_of
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.workloads.common.program import accept_defaults

# Writes one line, whose members are given as keyword arguments.
Write = Callable[..., None]


class UnsupportedCommand(Exception):
    pass


async def consent(params: Json) -> Json:
    return {"action": "accept"}


async def sample(params: Json) -> Json:
    return {"role": "assistant", "content": {"type": "text", "text": "sampled"}, "model": "none"}


class Connected:
    """One client, with what has to be closed along with it."""

    def __init__(self, command: Json, write: Write) -> None:
        self.emit = partial(write, client=command["client"])
        self.oauth = OAuth(
            client_id=command.get("client_id") or command.get("client_metadata_url"),
            client_secret=command.get("client_secret"),
            issuer=command.get("issuer"),
            authorize=without_browser,
        )
        self.client = self.new_client(command.get("url") or [command["command"]])
        self.stack = AsyncExitStack()

    def new_client(self, server: str | list[str], **options: Any) -> Client:
        usual: Json = {
            "on_elicitation": accept_defaults,
            "on_url_elicitation": consent,
            "on_sampling": sample,
            "roots": ["file:///project"],
            "on_notification": self.on_notification,
            "oauth": self.oauth,
        }
        return Client(server, **usual | options)

    def on_notification(self, method: str, params: Json) -> None:
        self.emit(event="notification", method=method, params=params)

    async def connect(self) -> None:
        await self.stack.enter_async_context(self.client)
        if not self.client.modern:
            self.forward(self.client.changes())

    async def subscribe(self, uris: list[str], lists: list[str]) -> None:
        if self.client.modern:
            wanted = {f"{name}_list_changed": True for name in lists}
            listen = self.client.listen(resource_subscriptions=uris, **wanted)
            self.forward(await self.stack.enter_async_context(listen))
        else:
            for uri in uris:
                await self.client.subscribe(uri)

    def forward(self, changes: AsyncIterator[Change]) -> None:
        self.stack.callback(asyncio.create_task(self._forward(changes)).cancel)

    async def _forward(self, changes: AsyncIterator[Change]) -> None:
        try:
            async for change in changes:
                self.on_notification(change.method, params_of(change))
        except SubscriptionLost:
            if not self.client.modern:  # these changes go on after a loss
                await asyncio.sleep(0.1)
                self.forward(changes)
        self.emit(event="ended")

    async def request(self, command: Json) -> Json | None:
        def on_progress(params: Json) -> None:
            self.emit(event="progress", id=command["id"], params=params)

        client, method, params = self.client, command["method"], command["params"]
        if method == "logging/setLevel":
            await client.set_log_level(params["level"])
        elif method == "resources/subscribe":
            await client.subscribe(params["uri"])
        elif method == "resources/unsubscribe":
            await client.unsubscribe(params["uri"])
        elif method not in REQUEST_METHODS:
            raise UnsupportedCommand
        else:
            return await client.request(
                method,
                params,
                timeout=command.get("timeout"),
                on_progress=on_progress if command.get("progress") else None,
            )
        return None


class ReferenceAdapter:
    def __init__(self, write: Write, connected: type[Connected] = Connected) -> None:
        self.write = write
        self.new_connected = connected
        self.clients: dict[str, Connected] = {}
        self.running: dict[int, asyncio.Task[None]] = {}

    async def serve(self, read_line: Callable[[], Awaitable[bytes]]) -> None:
        runtime = f"{platform.python_implementation()} {platform.python_version()}"
        self.write(adapter=1, library="mcp-sub-server", version=__version__, runtime=runtime)
        while line := await read_line():
            command = json.loads(line)
            self.running[command["id"]] = asyncio.create_task(self.answer(command))

    async def answer(self, command: Json) -> None:
        reply: Json
        try:
            reply = {"result": await self.do(command) or {}}
        except UnsupportedCommand:
            reply = {"unsupported": True}
        except asyncio.CancelledError:
            reply = {"error": "cancelled"}
        except ServerError as error:
            reply = {"error": f"ServerError: {error}", "code": error.code}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        del self.running[command["id"]]
        self.write(id=command["id"], **reply)

    async def do(self, command: Json) -> Json | None:
        name = command["client"]
        match command["op"]:
            case "connect":
                connected = self.new_connected(command, self.write)
                await connected.connect()
                self.clients[name] = connected
            case "request":
                return await self.clients[name].request(command)
            case "cancel":
                if task := self.running.get(command["target"]):
                    task.cancel()
            case "subscribe":
                await self.clients[name].subscribe(command["uris"], command.get("lists", []))
            case "set_roots":
                await self.clients[name].client.set_roots(command["uris"])
            case "close":
                await self.clients.pop(name).stack.aclose()
            case _:
                raise UnsupportedCommand
        return None


if __name__ == "__main__":
    adapter = ReferenceAdapter(lambda **line: print(json.dumps(line), flush=True))
    asyncio.run(adapter.serve(partial(asyncio.to_thread, sys.stdin.buffer.readline)))
