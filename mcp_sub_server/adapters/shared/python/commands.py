"""The half of a Python adapter that knows no library: commands in, replies and events out.

Each command is a task with its own cancel scope. A client of either SDK lives in an `async with`
block, so the task of `connect` replies from inside that block, and stays there until `close`.
"""

import json
import os
import platform
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from importlib import metadata
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus
from pydantic import BaseModel

Json = dict[str, Any]
# Neither SDK follows cursors, and a server's list may have no end.
MAX_PAGES = 64
INVALID_PARAMS = -32602


class Unsupported(Exception):
    """The library lacks this operation, method or transport. A message names anything else."""


def send(line: Json) -> None:
    print(json.dumps(line), flush=True)


def as_json(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


def defaults(schema: Json) -> Json:
    fields = schema.get("properties", {})
    return {name: field["default"] for name, field in fields.items() if "default" in field}


async def whole_list(key: str, fetch: Callable[[str | None], Awaitable[BaseModel]]) -> Json:
    """What this loop does when the cursors lead nowhere says nothing of the library."""
    items, cursor = [], None
    for _ in range(MAX_PAGES):
        try:
            page = as_json(await fetch(cursor))
        except Exception as error:
            refusal = getattr(error, "error", None)
            if cursor is None or getattr(refusal, "code", None) != INVALID_PARAMS:
                raise
            raise Unsupported("a refused cursor: the library leaves paging to its user") from error
        items += page[key]
        if (cursor := page.get("nextCursor")) is None:
            return page | {key: items}
    raise Unsupported("a list with no end: the library leaves paging to its user")


class Connection(ABC):
    """One client of the library, under the name that the bench gave it."""

    tasks: TaskGroup  # for what runs until the client closes

    def __init__(self, name: str) -> None:
        self.name = name
        self.running: dict[int, anyio.CancelScope] = {}
        self.closing, self.closed = anyio.Event(), anyio.Event()
        self.failure: Exception | None = None

    @abstractmethod
    def open(self, command: Json) -> AbstractAsyncContextManager[object]: ...

    @abstractmethod
    async def request(self, command: Json) -> BaseModel | Json: ...

    @abstractmethod
    async def subscribe(self, uris: list[str], lists: list[str]) -> None:
        """`lists` names those whose changes are wanted, such as "tools"."""

    @abstractmethod
    def details(self, error: Exception) -> Json:
        """The `code` and `session_gone` of an error reply or a warning."""

    def emit(self, event: str, **members: object) -> None:
        send({"client": self.name, "event": event, **members})

    def warn(self, error: Exception) -> None:
        self.emit("warning", text=repr(error), **self.details(error))

    def on_progress(self, command: Json) -> Callable[..., Coroutine[Any, Any, None]] | None:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            given = {"progress": progress, "total": total, "message": message}
            params = {key: value for key, value in given.items() if value is not None}
            self.emit("progress", id=command["id"], params=params)

        return report if command.get("progress") else None

    async def hold(self, command: Json, *, task_status: TaskStatus[None]) -> None:
        connected = False
        try:
            async with self.open(command), anyio.create_task_group() as self.tasks:
                connected = True
                task_status.started()
                await self.closing.wait()
                self.tasks.cancel_scope.cancel()
        except Exception as error:
            self.failure = error
            if not connected:
                raise
            # A user's calls are inside the block, so what it raises ends them too.
            self.warn(error)
            self.emit("ended")
            for scope in self.running.values():
                scope.cancel()
        finally:
            self.closed.set()

    async def perform(self, command: Json, tasks: TaskGroup) -> BaseModel | Json:
        match command["op"]:
            case "request" | "subscribe" if self.failure:
                raise self.failure
            case "connect":
                await tasks.start(self.hold, command)
            case "request":
                return await self.request(command)
            case "subscribe":
                await self.subscribe(command["uris"], command.get("lists", []))
            case "cancel":
                if scope := self.running.get(command["target"]):
                    scope.cancel()
            case "close":
                self.closing.set()
                await self.closed.wait()
            case _:
                raise Unsupported
        return {}

    async def answer(self, command: Json, tasks: TaskGroup) -> None:
        try:
            with self.running[command["id"]] as scope:
                result = await self.perform(command, tasks)
            if scope.cancelled_caught:
                raise self.failure or RuntimeError("cancelled")
            reply: Json = {"result": as_json(result) if isinstance(result, BaseModel) else result}
        except Unsupported as lacking:
            reply = {"unsupported": True, "lacks": str(lacking)}
        except Exception as error:
            reply = {"error": repr(error), **self.details(error)}
        del self.running[command["id"]]
        send({"id": command["id"], **reply})


async def serve(connection_type: Callable[[str], Connection]) -> None:
    # No server of `fuzz` has TLS. Each HTTP client would spend 50 ms loading certificates, unless
    # it is given a folder, in which it looks only when it needs one.
    os.environ.pop("SSL_CERT_FILE", None)
    os.environ["SSL_CERT_DIR"] = os.getcwd()
    runtime = f"{platform.python_implementation()} {platform.python_version()}"
    send({"adapter": 1, "library": "mcp", "version": metadata.version("mcp"), "runtime": runtime})
    connections: dict[str, Connection] = {}
    async with anyio.create_task_group() as tasks:
        async for line in anyio.wrap_file(sys.stdin.buffer):
            try:
                command = json.loads(line)
                number, name, op = command["id"], command.get("client"), command["op"]
            except (ValueError, TypeError, KeyError):
                continue
            if op == "connect":
                connections[name] = connection_type(name)
            if not (connection := connections.get(name)):
                send({"id": number, "error": f"no client {name!r}"})
                continue
            if op == "close":
                del connections[name]
            connection.running[number] = anyio.CancelScope()
            tasks.start_soon(connection.answer, command, tasks)
        tasks.cancel_scope.cancel()
