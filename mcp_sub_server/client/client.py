"""The client's public face: what can be asked of a server, in either era."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Self, TypeVar

from yarl import URL

from mcp_sub_server.client import tool_headers
from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.dialer import Dialer
from mcp_sub_server.client.errors import (
    ConnectionLost,
    InvalidMessage,
    ListenNotSupportedError,
    NotSupportedError,
    ServerError,
    SessionExpired,
    quote,
)
from mcp_sub_server.client.listening import Listen
from mcp_sub_server.client.pacing import Backoff
from mcp_sub_server.client.subscription import Backlog, Filter, Subscription
from mcp_sub_server.protocol import errors, revisions
from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.jsonrpc import Json

MAX_PAGES = 1000
# A cursor is opaque, so one that comes again is not yet proof of a loop (c.cursor).
MAX_CURSOR_USES = 3
MAX_ROUNDS = 5

_log = logging.getLogger(__package__)
_NOT_OPEN = "the client is not open: use it in `async with`"
_T = TypeVar("_T")


class Client:
    """A connection to one MCP server, for use with `async with`.

    `server` is a URL, or the command of a stdio server as a list. After a session expires or a
    process exits, the next call connects anew.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        revision: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 30,
    ) -> None:
        self._server = _url(server) if isinstance(server, str) else list(map(os.fsdecode, server))
        if not self._server:
            raise ValueError("the server's command is empty")
        if revision is not None and revision not in revisions.BY_NAME:
            raise ValueError(f"unknown revision {revision!r}: use {', '.join(revisions.BY_NAME)}")
        self._revisions = revisions.ALL if revision is None else (revisions.BY_NAME[revision],)
        self._headers = _checked(headers or {})
        self._timeout = timeout
        self._dialer: Dialer | None = None
        self._latest: Connection | None = None
        self._changes = Backlog()
        self._dialing = asyncio.Lock()
        self._tool_schemas: dict[str, Json] = {}

    async def __aenter__(self) -> Self:
        self._changes = Backlog()
        dialer = Dialer(self._server, self._revisions, self._headers, self._timeout, self._changes)
        try:
            self._latest = await dialer.dial()
        except BaseException:
            await dialer.close()
            raise
        self._dialer = dialer
        return self

    async def __aexit__(self, *exception: object) -> None:
        dialer, self._dialer = self._dialer, None
        self._changes.close()
        try:
            async with self._dialing:
                await self._connection.close()
        finally:
            if dialer:
                await dialer.close()

    @property
    def revision(self) -> str:
        return self._connection.revision.name

    @property
    def modern(self) -> bool:
        return self._connection.revision.modern

    @property
    def transport(self) -> str:
        return self._connection.transport.name

    @property
    def capabilities(self) -> Json:
        return self._connection.capabilities

    @property
    def server_info(self) -> Json | None:
        return self._connection.server_info

    async def list_resources(self) -> list[Json]:
        return await self._list("resources/list", "resources")

    async def list_resource_templates(self) -> list[Json]:
        return await self._list("resources/templates/list", "resourceTemplates")

    async def list_prompts(self) -> list[Json]:
        return await self._list("prompts/list", "prompts")

    async def list_tools(self) -> list[Json]:
        tools = await self._list("tools/list", "tools")
        if not self._mirrors_arguments:
            return tools
        usable = []
        for tool in tools:
            if fault := tool_headers.fault_in(tool["inputSchema"]):
                _log.warning("left out the tool %s: %s", quote(tool["name"]), fault)
            else:
                usable.append(tool)
        self._tool_schemas = {tool["name"]: tool["inputSchema"] for tool in usable}
        return usable

    async def read_resource(self, uri: str) -> list[Json]:
        """The resource's contents, each with a `uri` and a `text` or a base64 `blob`."""
        contents: list[Json] = (await self._ask("resources/read", {"uri": uri}))["contents"]
        return contents

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> Json:
        return await self._ask("prompts/get", {"name": name, "arguments": dict(arguments or {})})

    async def call_tool(self, name: str, arguments: Json | None = None) -> Json:
        """The tool's result. A tool that fails says so with `isError`, which is not raised."""
        params: Json = {"name": name, "arguments": arguments or {}}

        def headers() -> dict[str, str]:
            return tool_headers.for_call(self._tool_schemas.get(name, {}), params["arguments"])

        if self._mirrors_arguments and name not in self._tool_schemas:
            await self.list_tools()
        try:
            return await self._ask("tools/call", params, headers())
        except ServerError as error:
            if error.code != errors.HEADER_MISMATCH or not self._mirrors_arguments:
                raise
        await self.list_tools()  # the tool's schema may have changed
        return await self._ask("tools/call", params, headers())

    @asynccontextmanager
    async def listen(
        self,
        *,
        tools_list_changed: bool = False,
        prompts_list_changed: bool = False,
        resources_list_changed: bool = False,
        resource_subscriptions: Iterable[str] = (),
    ) -> AsyncIterator[Subscription]:
        """Modern era: a subscription that is acknowledged on entry and ended on exit."""
        if isinstance(resource_subscriptions, str):
            raise TypeError("resource_subscriptions takes a list of URIs, not one string")
        connection = await self._connect()
        if not connection.revision.modern:
            raise ListenNotSupportedError(f"{self.revision} has no listen: use subscribe")
        lists = (tools_list_changed, prompts_list_changed, resources_list_changed)
        listen = Listen(connection, Filter(*lists, tuple(resource_subscriptions)))
        try:
            yield await listen.acknowledged()
        finally:
            listen.close()

    async def subscribe(self, uri: str) -> None:
        """Legacy era: have the resource's updates appear in `changes()`."""

        async def subscribe(connection: Connection) -> None:
            _require_subscribe(connection)
            # First, since an update may overtake the response.
            connection.legacy_interests.add(uri)
            await connection.request("resources/subscribe", {"uri": uri})

        await self._in_session(subscribe)

    async def unsubscribe(self, uri: str) -> None:
        async def unsubscribe(connection: Connection) -> None:
            _require_subscribe(connection)
            connection.legacy_interests.discard(uri)
            await connection.request("resources/unsubscribe", {"uri": uri})

        await self._in_session(unsubscribe)

    def changes(self) -> AsyncIterator[Change]:
        """Legacy era: unconsumed changes, then new ones. It goes on after SubscriptionLost."""
        if self.modern:
            raise NotSupportedError(f"{self.revision} sends changes only to a listen")
        return self._changes

    @property
    def _connection(self) -> Connection:
        if self._latest is None:
            raise ConnectionLost(_NOT_OPEN)
        return self._latest

    @property
    def _mirrors_arguments(self) -> bool:
        return self.modern and self._connection.transport.stream_per_request

    async def _connect(self) -> Connection:
        async with self._dialing:
            if self._dialer is None:
                raise ConnectionLost(_NOT_OPEN)
            if self._connection.failure:
                await self._connection.close()
                self._latest = await self._dialer.dial()
            return self._connection

    async def _in_session(self, work: Callable[[Connection], Awaitable[_T]]) -> _T:
        """Do `work`, and do it once more in a new session if this one is gone (c.reinit-404)."""
        try:
            return await work(await self._connect())
        except SessionExpired:
            return await work(await self._connect())

    async def _ask(self, method: str, params: Json, headers: Json | None = None) -> Json:
        async def ask(connection: Connection) -> Json:
            _require_capability(connection, method)
            state: Json = {}
            backoff = Backoff()
            for _ in range(MAX_ROUNDS):
                result = await connection.request(method, params | state, headers)
                if not connection.revision.modern or result["resultType"] == "complete":
                    return result
                if result.get("inputRequests"):
                    raise NotSupportedError(f"{method} needs input, which this client cannot give")
                state = {"requestState": result["requestState"]} if "requestState" in result else {}
                await backoff.wait()
            raise InvalidMessage(f"{method} is still incomplete after {MAX_ROUNDS} rounds")

        return await self._in_session(ask)

    async def _list(self, method: str, member: str) -> list[Json]:
        # All pages are one piece of work, since a cursor dies with its session.
        async def list_all(connection: Connection) -> list[Json]:
            _require_capability(connection, method)
            items: list[Json] = []
            uses: Counter[str] = Counter()
            params = None
            for _ in range(MAX_PAGES):
                page = await connection.request(method, params)
                items += page[member]
                if (cursor := page.get("nextCursor")) is None:  # "" is a cursor
                    return items
                uses[cursor] += 1
                if uses[cursor] > MAX_CURSOR_USES:
                    raise InvalidMessage(f"{method} loops: its cursor {quote(cursor)} recurs")
                params = {"cursor": cursor}
            raise InvalidMessage(f"{method} has more pages than the limit of {MAX_PAGES}")

        return await self._in_session(list_all)


def _url(text: str) -> URL:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"not an http or https URL: {quote(text)}")
    return url


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not tool_headers.TOKEN.fullmatch(name) or not value.isprintable():
            raise ValueError(f"the header {quote(name)} has characters that HTTP does not allow")
    return dict(headers)


def _require_capability(connection: Connection, method: str) -> None:
    capability = method.partition("/")[0]
    if not connection.revision.modern and capability not in connection.capabilities:  # c.caps
        raise NotSupportedError(f"the server offers no {capability}")


def _require_subscribe(connection: Connection) -> None:
    if connection.revision.modern:
        raise NotSupportedError(f"{connection.revision} has no resources/subscribe: use listen")
    if not connection.capabilities.get("resources", {}).get("subscribe"):  # c.caps
        raise NotSupportedError("the server offers no resource subscriptions")
