"""Calling a tool as a task, in 2025-11-25: create it, poll it, and fetch its result.

The client is only ever the requestor. It declares no tasks, so a server asks it for none.
"""

import asyncio
from contextlib import suppress

from mcp_sub_server.client.connection.connection import Connection
from mcp_sub_server.client.errors import ClientError, RequestTimeout, ServerError
from mcp_sub_server.client.options import RequestOptions
from mcp_sub_server.protocol.jsonrpc import Json

_DEFAULT_POLL_MS, _MIN_POLL_MS = 500, 50
# How long a call that is given up may take to cancel its task.
_CANCEL_SECONDS = 1.0


def are_offered(connection: Connection) -> bool:
    requests = connection.capabilities.get("tasks", {}) if connection.revision.tasks else {}
    return "call" in requests.get("requests", {}).get("tools", {})


async def create(connection: Connection, params: Json, options: RequestOptions) -> Json:
    return await connection.request(
        "tools/call", {"task": {}, **params}, None, options.timeout, options.on_progress
    )


async def call(connection: Connection, params: Json, options: RequestOptions) -> Json:
    """The tool's result. The timeout is for the whole task."""
    seconds = options.timeout or connection.options.timeout
    # It outlives a cancellation, since only its result says which task to cancel.
    creating = asyncio.create_task(create(connection, params, options))
    try:
        async with connection.options.deadline(seconds):
            created = await asyncio.shield(creating)
            return await _result(connection, created, seconds) if "task" in created else created
    except asyncio.CancelledError:
        await _cancel(connection, creating)
        raise
    except TimeoutError:
        await _cancel(connection, creating)
        raise RequestTimeout(f"the task did not end within {seconds:g} s") from None


async def _result(connection: Connection, created: Json, timeout: float) -> Json:
    task = created["task"]
    which = {"taskId": task["taskId"]}
    try:
        # Status notifications are optional. On input_required, tasks/result brings the requests.
        while task["status"] == "working":
            pause_ms = max(task.get("pollInterval", _DEFAULT_POLL_MS), _MIN_POLL_MS)
            await asyncio.sleep(pause_ms / 1000)
            task = await connection.request("tasks/get", which, timeout=timeout)
        return await connection.request("tasks/result", which, timeout=timeout)
    except ClientError as error:
        if not isinstance(error, ServerError):
            error.was_accepted = True  # a new session must not start the task again
        raise
    finally:
        connection.task_calls.pop(which["taskId"], None)


async def _cancel(connection: Connection, creating: asyncio.Task[Json]) -> None:
    with suppress(ClientError, TimeoutError):
        async with asyncio.timeout(_CANCEL_SECONDS):
            if task := (await creating).get("task"):
                connection.task_calls.pop(task["taskId"], None)
                connection.require_capability("tasks/cancel")
                await connection.request("tasks/cancel", {"taskId": task["taskId"]})
