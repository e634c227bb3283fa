"""What the scripts for an adapter share. See `drivers/script.py`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp_sub_server.drivers.script import Adapter, AdapterClient, LibraryError, OnEvent
from mcp_sub_server.protocol.jsonrpc import Json


async def with_second_session(
    adapter: Adapter,
    work: Callable[[AdapterClient, bool], Awaitable[int]],
    on_event: OnEvent = lambda _: None,
    **more: Any,
) -> int:
    """Connects, does `work` and closes, and reports each warning on the way.

    Some libraries leave it to their user to connect again when a session has ended. For those,
    `work` is done a second time. Its second argument says whether that may still happen.
    `more` goes into each `connect` command.
    """

    def take(event: Json) -> None:
        if event["event"] == "warning":
            adapter.report(warning=str(event.get("text")))
        on_event(event)

    client = None
    try:
        code = await work(client := await adapter.connect(take, **more), True)
    except LibraryError as error:
        if not error.session_gone:
            raise
        if client:
            with suppress(LibraryError):
                await client.close()
        code = await work(client := await adapter.connect(take, **more), False)
    await client.close()
    return code


def objects_in(value: object) -> list[Json]:
    """A library that checks nothing may return anything in place of a list of objects."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
