"""The follower's contract, done through an adapter, with the choices of the ready-made ones."""

import asyncio

from mcp_sub_server.drivers.script import Adapter, AdapterClient, LibraryError
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.workloads.common.scripts import objects_in, with_second_session

# Before each new subscription, when one has ended.
_PAUSES = (0.15, 0.2, 0.3)
# A warning may be all that a library says of a lost stream. It gets so long to recover.
_SECONDS_AFTER_WARNING = 2


async def follow_until_reviewed(adapter: Adapter) -> int:
    follower = _ScriptedFollower(adapter)
    return await with_second_session(adapter, follower.follow, follower.take)


class _ScriptedFollower:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        # The URIs to read, in order and without repeats.
        self._due: dict[str, None] = {}
        # The event that says that the subscription has ended.
        self._end: Json | None = None
        self._has_news = asyncio.Event()
        self._patience: asyncio.Timeout | None = None

    def take(self, event: Json) -> None:
        uri = member(event, "params", "uri")
        if event.get("method") == ResourceUpdated.method and isinstance(uri, str):
            self._due[uri] = None
        elif event["event"] == "ended":
            self._end = event
        elif event["event"] == "warning" and self._patience and self._patience.when() is None:
            self._patience.reschedule(asyncio.get_running_loop().time() + _SECONDS_AFTER_WARNING)
        self._has_news.set()

    async def follow(self, client: AdapterClient, may_reconnect: bool) -> int:
        try:
            async with asyncio.timeout(None) as self._patience:
                return await self._follow(client)
        except TimeoutError:
            warning = next(event for event in client.events if event["event"] == "warning")
            raise LibraryError({"error": warning.get("text")}) from None
        finally:
            self._patience = None

    async def _follow(self, client: AdapterClient) -> int:
        listed = objects_in((await client.request("resources/list")).get("resources"))
        uris = [resource["uri"] for resource in listed if isinstance(resource.get("uri"), str)]
        for pause in (0, *_PAUSES):
            await asyncio.sleep(pause)
            self._end = None
            await client.subscribe(uris, lists=["resources"])
            self._due |= dict.fromkeys(uris)
            if await self._read_until_the_end(client):
                return 0
        raise LibraryError({"error": "the subscription keeps ending"})

    async def _read_until_the_end(self, client: AdapterClient) -> bool:
        """Returns whether the final text came before the subscription ended."""
        while self._due or not self._end:
            if not self._due:
                self._has_news.clear()
                await self._has_news.wait()
                continue
            del self._due[uri := next(iter(self._due))]
            result = await client.request("resources/read", {"uri": uri}, progress=True)
            for item in objects_in(result.get("contents")):
                if isinstance(text := item.get("text"), str):
                    self._adapter.report(uri=item.get("uri"), text=text)
                    if "status: reviewed" in text:
                        return True
        return False
