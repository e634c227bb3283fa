"""How the tasks of a run are started, woken and cancelled, and how one reaches another.

A request often concerns work that began on another connection: a cancellation names a running
request, and a response answers a waiting one. That work may be on another replica, so the request
sends a signal through the store. A signal is a JSON object whose `to` member is an `address`.
Every replica receives it, and one that has no handler for the address ignores it.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.server.store.base import StoreUnavailable
from mcp_sub_server.trace.recorder import Recorder

T = TypeVar("T")


class Tasks:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, StoreUnavailable | ProtocolError):
            self._recorder.event("error", message=f"internal error: {error!r}")

    async def stop(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


class Wakeup:
    __slots__ = ("_is_set", "_sleeper")

    def __init__(self) -> None:
        self._is_set = False
        self._sleeper: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        if self._sleeper is not None and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def wait(self) -> None:
        """Returns at once if it was set since the last wait. For one task at a time."""
        if not self._is_set:
            self._sleeper = asyncio.get_running_loop().create_future()
            await self._sleeper
        self._is_set = False


def address(topic: str, session_id: str, key: RequestId = "") -> str:
    # The id 1 is not "1", but it is 1.0.
    return f"{topic}/{session_id}/{repr(key) if isinstance(key, str) else int(key)}"


class Signals:
    """A signal is an object whose `to` is an address. One that nobody waits for is dropped."""

    def __init__(self) -> None:
        self._handlers: dict[str, list[Callable[[Json], object]]] = {}

    @contextmanager
    def handle(self, to: str, handler: Callable[[Json], object]) -> Iterator[None]:
        """Within the `with` block, call `handler` for each signal to this address."""
        handlers = self._handlers.setdefault(to, [])
        handlers.append(handler)
        try:
            yield
        finally:
            handlers.remove(handler)
            if not handlers:
                del self._handlers[to]

    def deliver(self, signal: Json) -> None:
        """The newest handler is called first."""
        for handler in self._handlers.get(signal["to"], [])[::-1]:
            handler(signal)


class CancellableRequests:
    def __init__(self) -> None:
        # A session's id -> its tasks, each with its request's id. Under None are those that no
        # client can cancel: initialize, and what comes before it.
        self._sessions: dict[str | None, dict[asyncio.Task[Any], RequestId]] = {}

    def add_current_task(self, session_id: str | None, request_id: RequestId) -> asyncio.Task[Any]:
        task = asyncio.current_task()
        assert task is not None
        self._sessions.setdefault(session_id, {})[task] = request_id
        return task

    def remove(self, session_id: str | None, task: asyncio.Task[Any]) -> None:
        tasks = self._sessions[session_id]
        del tasks[task]
        if not tasks:
            del self._sessions[session_id]

    def cancel(self, to: str) -> None:
        """`to` is the `address` of a request. An unknown one is ignored (cancel.ignore)."""
        session_id = to.split("/")[1]
        for task, request_id in self._sessions.get(session_id, {}).items():
            if address("cancel", session_id, request_id) == to:
                task.cancel()

    def cancel_session(self, session_id: str) -> None:
        for task in self._sessions.get(session_id, ()):
            task.cancel()

    def cancel_all(self) -> None:
        for session_id in self._sessions:
            if session_id is not None:
                self.cancel_session(session_id)
