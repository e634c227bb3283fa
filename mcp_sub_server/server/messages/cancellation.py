"""The legacy requests that are being served on this replica, so that they can be cancelled."""

import asyncio
from typing import Any

from mcp_sub_server.protocol.jsonrpc import RequestId
from mcp_sub_server.server.signals import address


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
