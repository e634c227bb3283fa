"""The requests that take more than one message each way.

A list has pages. A multi round-trip request is sent again, with input, until its result is
complete. A task is polled until it ends. A listen is acknowledged, and then brings changes.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcp_sub_server.client import input_requests
from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.errors import (
    ClientError,
    InvalidMessage,
    RequestTimeout,
    ServerError,
    SubscriptionLost,
    quote,
)
from mcp_sub_server.client.options import RequestOptions
from mcp_sub_server.client.pacing import RateLimit
from mcp_sub_server.client.subscription import (
    Backlog,
    Filter,
    Interests,
    Subscription,
)
from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.errors import INVALID_PARAMS
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN

# Lists

# Each list's method, with the member of its result that has the items.
LIST_MEMBERS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "tasks/list": "tasks",
}
MAX_PAGES = 1000
# A cursor is opaque, so one that comes again is not yet proof of a loop (c.cursor).
MAX_CURSOR_USES = 3


async def list_all(
    connection: Connection, method: str, params: Json, timeout: float | None = None
) -> list[Json]:
    """All pages come over one connection, since a cursor is not valid in another session."""
    connection.require_capability(method)
    items: list[Json] = []
    uses: Counter[str] = Counter()
    position: Json = {}
    may_restart = True
    for _ in range(MAX_PAGES):
        try:
            page = await connection.request(
                method, params | position or None, RequestOptions(timeout)
            )
        except ServerError as error:
            if not (position and may_restart and error.code == INVALID_PARAMS):
                raise
            # The cursor is no longer valid, so the pages before it may be out of date too.
            items, position, may_restart = [], {}, False
            continue
        items += page[LIST_MEMBERS[method]]
        if (cursor := page.get("nextCursor")) is None:  # "" is a cursor
            return items
        uses[cursor] += 1
        if uses[cursor] > MAX_CURSOR_USES:
            raise InvalidMessage(f"{method} loops: its cursor {quote(cursor)} recurs")
        position = {"cursor": cursor}
    raise InvalidMessage(f"{method} has more pages than the limit of {MAX_PAGES}")


# Multi round-trip requests

MAX_ROUNDS = 10


async def complete_with_input(
    connection: Connection, method: str, params: Json, options: RequestOptions
) -> Json:
    connection.require_capability(method)
    revision, rate_limit = connection.revision, RateLimit()
    result: Json = {}
    for rounds_done in range(MAX_ROUNDS):
        # Only the latest result counts: nothing is carried over from the rounds before it.
        added = await input_requests.retry_params(result, revision, connection.options)
        await rate_limit.wait(method)
        try:
            result = await connection.request(method, params | added, options)
        except ClientError as error:
            error.was_accepted |= rounds_done > 0
            raise
        if not revision.modern or result["resultType"] == "complete":
            return result
    raise InvalidMessage(f"{method} is still incomplete after {MAX_ROUNDS} rounds")


# Tasks, in 2025-11-25. The client declares none, so it is only ever the requestor.

_DEFAULT_POLL_MS, _MIN_POLL_MS = 500, 50
# How long a call that is given up may take to cancel its task.
_CANCEL_SECONDS = 1.0


def offers_tasks(connection: Connection) -> bool:
    requests = connection.capabilities.get("tasks", {}) if connection.revision.tasks else {}
    return "call" in requests.get("requests", {}).get("tools", {})


async def call_as_task(connection: Connection, params: Json, options: RequestOptions) -> Json:
    """Create the task, poll it, and fetch its result. The timeout is for the whole task."""
    seconds = options.timeout or connection.options.timeout
    request = connection.request("tools/call", {"task": {}, **params}, options)
    # It outlives a cancellation, since only its result says which task to cancel.
    creating = asyncio.create_task(request)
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
            task = await connection.request("tasks/get", which, RequestOptions(timeout))
        return await connection.request("tasks/result", which, RequestOptions(timeout))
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


# Listens


@asynccontextmanager
async def listen(connection: Connection, wanted: Filter) -> AsyncIterator[Subscription]:
    """One `subscriptions/listen` request. The block runs from its acknowledgment, and ends it."""
    interests, backlog = Interests(wanted.to_json()), Backlog()
    honored: asyncio.Future[Filter] = asyncio.Future()
    request = connection.start(LISTEN, {"notifications": wanted.to_json()})

    def take(message: Json) -> None:
        method, params = message["method"], message.get("params", {})
        if method == CANCELLED:
            # Only a result says that the end is graceful.
            connection.settle(request, SubscriptionLost("the server cancelled the subscription"))
        elif not honored.done():
            # Whatever comes before the acknowledgment is dropped (listen.ack-first).
            if method == ACKNOWLEDGED:
                honored.set_result(Filter.from_json(params["notifications"]))
        elif (change := changes.from_notification(method, params)) and change in interests:
            try:
                backlog.put(change)
            except SubscriptionLost as overflow:
                connection.abandon(request, overflow)

    def end(outcome: asyncio.Future[Json | ClientError]) -> None:
        if isinstance(outcome.result(), ClientError):
            backlog.interrupt(SubscriptionLost(str(outcome.result())), lasting=True)
        else:
            backlog.close()

    request.on_notification = take
    request.outcome.add_done_callback(end)
    timeout = connection.options.timeout
    try:
        with suppress(TimeoutError):
            async with connection.options.deadline(timeout):
                await asyncio.wait((honored, request.outcome), return_when=asyncio.FIRST_COMPLETED)
        if honored.done():
            yield Subscription(request.id, honored.result(), backlog)
        elif not request.outcome.done():
            raise RequestTimeout(f"no acknowledgment within {timeout:g} s{request.hint}")
        elif isinstance(outcome := request.outcome.result(), ClientError):
            raise outcome
        else:
            raise SubscriptionLost("the server closed the subscription without acknowledging it")
    finally:
        connection.abandon(request, {})
