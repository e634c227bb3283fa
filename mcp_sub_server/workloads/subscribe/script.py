"""The follower's contract, done through an adapter, with the choices of the ready-made ones.

After a warning it goes on waiting, since the library may recover. If that does not happen by the
deadline, the judge takes the warning for giving up.
"""

import asyncio
from collections import deque

from mcp_sub_server.drivers.script import Adapter, AdapterClient, LibraryError
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, members
from mcp_sub_server.workloads.common.scripts import objects_in, with_second_session

# Before each new subscription, when one has ended. Together they outlast a fault of 1.5 s.
_PAUSES = (0.15, 0.3, 0.6, 1.0)
_MAX_UNPRINTED = 10_000


async def follow_until_reviewed(adapter: Adapter) -> int:
    follower = _ScriptedFollower(adapter)
    return await with_second_session(adapter, follower.follow, follower.take)


class _ScriptedFollower:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        # The URIs to read, in order and without repeats.
        self._due: dict[str, None] = {}
        # The updates whose resource the library has read by itself. To read it again would hide
        # what the library made of its own read.
        self._already_read: deque[Json] = deque(maxlen=_MAX_UNPRINTED)
        # The event that says that the subscription has ended.
        self._end: Json | None = None
        self._has_news = asyncio.Event()

    def take(self, event: Json) -> None:
        uri = _uri_of(members(event, "params"))
        is_update = event.get("method") == ResourceUpdated.method
        if is_update and event.get("contents") is not None:
            self._already_read.append(event)
        elif is_update and uri:
            self._due[uri] = None
        elif event["event"] == "ended":
            self._end = event
        self._has_news.set()

    async def follow(self, client: AdapterClient, may_reconnect: bool) -> int:
        listed = objects_in((await client.request("resources/list")).get("resources"))
        uris = [uri for resource in listed if (uri := _uri_of(resource))]
        if not uris:
            raise LibraryError({"error": "no resource is listed"})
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
        while not client.session_gone:
            if self._already_read:
                result = self._already_read.popleft()
            elif self._due:
                del self._due[uri := next(iter(self._due))]
                result = await client.request("resources/read", {"uri": uri}, progress=True)
            elif self._end:
                return False
            else:
                self._has_news.clear()
                await self._has_news.wait()
                continue
            for item in objects_in(result.get("contents")):
                if isinstance(text := item.get("text"), str):
                    self._adapter.report(uri=item.get("uri"), text=text)
                    if "status: reviewed" in text:
                        return True
        raise client.session_gone


def _uri_of(value: Json) -> str:
    """Empty if there is none, which is also what some libraries make of a missing one."""
    return uri if isinstance(uri := value.get("uri"), str) else ""
