"""What a client does in this workload: list the tools, and call one until the review is done.

The first text may end in a line that asks for more:

    then: {"calls": 4}                    so many calls of a second tool, all at once
    then: {"calls": 1, "cancel": true}    the same, cancelled while the token is being refreshed
    then: {"follow": "test://..."}        subscribe to this resource, and read it on each update

It is written once, for an adapter and for our own client. As a program, it runs behind a bridge.
"""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Protocol

from mcp_sub_server import client as own
from mcp_sub_server.drivers import script
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.faults.points import REFRESH
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.workloads.common.program import Show, main
from mcp_sub_server.workloads.common.review import MAX_CALLS
from mcp_sub_server.workloads.common.scripts import objects_in, with_second_session

DETAILS = "get_review_details"
THEN = "then: "
_REVIEWED = "status: reviewed"
# After each error. Together they outlast the 5 s for which a library may back off from a refresh.
_PAUSES = (0.3, 0.6, 1.2, 2, 2)
# Our client behind a bridge cannot see a refresh begin, and cancels after so long.
_CANCEL_SECONDS = 0.6
_ERRORS = (script.LibraryError, own.ClientError)


class _Library(Protocol):
    async def request(self, method: str, params: Json, cancel: bool = False) -> Json: ...

    def updates(self, uri: str) -> AsyncGenerator[None, None]:
        """Subscribes. Yields then, and on each update, until the subscription ends."""


async def _work(library: _Library, show: Show) -> int:
    listed = objects_in((await library.request("tools/list", {})).get("tools"))
    show(tools=[tool.get("name") for tool in listed])
    pauses, texts = iter(_PAUSES), 0
    while texts < MAX_CALLS:
        if (text := await _call(library, show, TOOL.name)) is None:
            if (pause := next(pauses, None)) is None:
                break
            await asyncio.sleep(pause)
            continue
        if _REVIEWED in text:
            return 0
        texts += 1
        then = json.loads(text.partition(THEN)[2] or "{}")
        if "follow" in then:
            return await _follow(library, show, then["follow"])
        if count := then.get("calls"):
            show(at_once=count)
            calls = (_call(library, show, DETAILS, "cancel" in then) for _ in range(count))
            await asyncio.gather(*calls)
    return GAVE_UP


async def _call(library: _Library, show: Show, name: str, cancel: bool = False) -> str | None:
    try:
        result = await library.request("tools/call", {"name": name, "arguments": {}}, cancel)
    except _ERRORS as error:
        if isinstance(error, script.LibraryError) and error.session_gone and name != DETAILS:
            raise
        show(error=str(error))
        return None
    show(text=(text := _text_in(result.get("content"))))
    return text


async def _follow(library: _Library, show: Show, uri: str) -> int:
    for pause in (0, *_PAUSES):
        await asyncio.sleep(pause)
        try:
            async with aclosing(library.updates(uri)) as updates:
                async for _ in updates:
                    result = await library.request("resources/read", {"uri": uri})
                    show(text=(text := _text_in(result.get("contents"))))
                    if _REVIEWED in text:
                        return 0
        except _ERRORS as error:
            show(error=str(error))
    return GAVE_UP


def _text_in(items: object) -> str:
    return "\n".join(str(item.get("text", "")) for item in objects_in(items))


class _Adapted:
    def __init__(self, adapter: script.Adapter, client: script.AdapterClient) -> None:
        self._adapter, self._client = adapter, client

    async def request(self, method: str, params: Json, cancel: bool = False) -> Json:
        command = self._client.request(method, params)
        if cancel:
            refresh = self._adapter.record_where(lambda each: each.fields.get("event") == REFRESH)
            await first_of(refresh, command.replied.wait())
            await self._client.cancel(command)
        return await command

    async def updates(self, uri: str) -> AsyncGenerator[None, None]:
        events = self._client.events
        seen = len(events)
        await self._client.subscribe([uri])
        yield
        while True:
            event = await self._client.event_where(lambda _: True, seen)
            seen += 1
            if event["event"] == "ended":
                return
            if event.get("method") == ResourceUpdated.method:
                yield


async def with_adapter(adapter: script.Adapter) -> int:
    async def work(client: script.AdapterClient, may_reconnect: bool) -> int:
        return await _work(_Adapted(adapter, client), adapter.report)

    given: Json = adapter.case.serves.get("connect", {})
    issuer: Json = {"issuer": adapter.run.origins[0]} if "client_id" in given else {}
    try:
        return await with_second_session(adapter, work, **(given | issuer))
    except script.LibraryError as error:
        adapter.report(error=str(error))
        return GAVE_UP


class _Own:
    def __init__(self, client: own.Client) -> None:
        self._client = client

    async def request(self, method: str, params: Json, cancel: bool = False) -> Json:
        timeout = _CANCEL_SECONDS if cancel else None
        return await self._client.request(method, params, timeout=timeout)

    async def updates(self, uri: str) -> AsyncGenerator[None, None]:
        with suppress(own.SubscriptionLost):
            if self._client.modern:
                async with self._client.listen(resource_subscriptions=[uri]) as changes:
                    yield
                    async for _ in changes:
                        yield
            else:
                await self._client.subscribe(uri)
                yield
                async for _ in self._client.changes():
                    yield


async def with_own_client(client: own.Client, show: Show) -> int:
    return await _work(_Own(client), show)


if __name__ == "__main__":
    main(with_own_client, oauth=own.OAuth(authorize=own.without_browser))
