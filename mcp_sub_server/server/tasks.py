"""A run's work that belongs to no connection."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from mcp_sub_server.protocol.errors import ProtocolError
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
