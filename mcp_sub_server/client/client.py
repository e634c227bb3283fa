"""The client's public API: what can be asked of a server, in either era."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Self, TypeVar

from yarl import URL

from mcp_sub_server.client import requests
from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.connector import Connector, supported_versions
from mcp_sub_server.client.errors import (
    ConnectionLost,
    ListenNotSupportedError,
    NotSupportedError,
    ServerError,
    SessionExpired,
    quote,
)
from mcp_sub_server.client.oauth.authorizer import authorizer_for
from mcp_sub_server.client.oauth.grants import OAuth
from mcp_sub_server.client.options import (
    ClientOptions,
    Handler,
    NotificationHandler,
    ProgressHandler,
    RequestOptions,
)
from mcp_sub_server.client.subscription import Backlog, Filter, Subscription
from mcp_sub_server.client.tools import ToolDefinitions
from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.errors import UNSUPPORTED_VERSION
from mcp_sub_server.protocol.headers import TOKEN
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.recorder import Recorder

_NOT_OPEN = "the client is not open: use it in `async with`"
_T = TypeVar("_T")
_MAY_NEED_INPUT = ("resources/read", "prompts/get")
_SENT_AS_GIVEN = ("completion/complete", "ping", "tasks/get", "tasks/result", "tasks/cancel")
REQUEST_METHODS = (*requests.LIST_MEMBERS, "tools/call", *_MAY_NEED_INPUT, *_SENT_AS_GIVEN)
_LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")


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
        on_elicitation: Handler | None = None,
        on_url_elicitation: Handler | None = None,
        on_sampling: Handler | None = None,
        roots: Iterable[str] | None = None,
        on_notification: NotificationHandler | None = None,
        oauth: OAuth | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self._server = _url(server) if isinstance(server, str) else list(map(os.fsdecode, server))
        if not self._server:
            raise ValueError("the server's command is empty")
        if revision is not None and revision not in revisions.BY_NAME:
            raise ValueError(f"unknown revision {revision!r}: use {', '.join(revisions.BY_NAME)}")
        ours = revisions.ALL if revision is None else (revisions.BY_NAME[revision],)
        self._options = ClientOptions(
            ours, _checked(headers or {}), timeout, on_elicitation, recorder
        )
        self._options.on_url_elicitation = on_url_elicitation
        self._options.on_sampling = on_sampling
        self._options.roots = None if roots is None else _file_uris(roots)
        self._options.on_notification = on_notification
        self._options.authorizer = authorizer_for(self._server, self._options.headers, oauth)
        self._connector: Connector | None = None
        self._latest: Connection | None = None
        self._connecting = asyncio.Lock()
        self._changes = Backlog()
        self._tools = ToolDefinitions()

    async def __aenter__(self) -> Self:
        connector = Connector(self._server, self._options)
        try:
            self._latest = await connector.connect()
        except BaseException:
            await connector.close()
            raise
        self._connector, self._changes = connector, connector.legacy_changes
        return self

    async def __aexit__(self, *exception: object) -> None:
        connector, self._connector = self._connector, None
        if connector is None:
            return
        self._changes.close()
        try:
            async with self._connecting:
                await self._connection.close()
        finally:
            await connector.close()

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

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        on_progress: ProgressHandler | None = None,
    ) -> Json:
        """A request's complete result: a list has all pages, and any input has been given."""
        if method not in REQUEST_METHODS:
            raise ValueError(f"unknown method {method!r}: use {', '.join(REQUEST_METHODS)}")
        given, options = params or {}, RequestOptions(timeout, on_progress)

        async def work(connection: Connection) -> Json:
            if method == "tools/list":
                return {"tools": await self._tools.list(connection, given, timeout)}
            if member := requests.LIST_MEMBERS.get(method):
                return {member: await requests.list_all(connection, method, given, timeout)}
            if method == "tools/call":
                return await self._tools.call(connection, given, options)
            if method in _MAY_NEED_INPUT:
                return await requests.complete_with_input(connection, method, given, options)
            connection.require_capability(method)
            return await connection.request(method, params or None, options)

        return await self._with_connection(work)

    async def list_resources(self) -> list[Json]:
        return await self._list("resources/list")

    async def list_resource_templates(self) -> list[Json]:
        return await self._list("resources/templates/list")

    async def list_prompts(self) -> list[Json]:
        return await self._list("prompts/list")

    async def list_tools(self) -> list[Json]:
        return await self._list("tools/list")

    async def read_resource(self, uri: str) -> list[Json]:
        """The resource's contents, each with a `uri` and a `text` or a base64 `blob`."""
        contents: list[Json] = (await self.request("resources/read", {"uri": uri}))["contents"]
        return contents

    async def get_prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> Json:
        return await self.request("prompts/get", {"name": name, "arguments": dict(arguments or {})})

    async def call_tool(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        timeout: float | None = None,
        on_progress: ProgressHandler | None = None,
    ) -> Json:
        """The tool's result. A tool that fails says so with `isError`, which is not raised."""
        params = {"name": name, "arguments": arguments or {}}
        return await self.request("tools/call", params, timeout=timeout, on_progress=on_progress)

    async def set_log_level(self, level: str) -> None:
        """Have the server's log messages, from this level up, go to `on_notification`."""
        if level not in _LOG_LEVELS:
            raise ValueError(f"unknown log level {level!r}: use {', '.join(_LOG_LEVELS)}")
        await self._with_connection(lambda connection: _send_log_level(connection, level))
        self._options.log_level = level

    async def set_roots(self, roots: Iterable[str]) -> None:
        if self._options.roots is None:
            raise NotSupportedError("the client was made without roots, so it has declared none")
        self._options.roots = _file_uris(roots)
        if not self.modern:  # where the server asks each time
            changed = jsonrpc.notification("notifications/roots/list_changed")
            await self._with_connection(lambda connection: connection.outbox.send(changed))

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
        wanted = Filter(*lists, tuple(resource_subscriptions))
        async with requests.listen(connection, wanted) as subscription:
            yield subscription

    async def subscribe(self, uri: str) -> None:
        """Legacy era: have the resource's updates appear in `changes()`."""

        async def subscribe(connection: Connection) -> None:
            _require_subscribe(connection)
            # Add the URI before the request, since an update may overtake the response.
            connection.legacy_interests.add(uri)
            await connection.request("resources/subscribe", {"uri": uri})

        await self._with_connection(subscribe)

    async def unsubscribe(self, uri: str) -> None:
        async def unsubscribe(connection: Connection) -> None:
            _require_subscribe(connection)
            connection.legacy_interests.discard(uri)
            await connection.request("resources/unsubscribe", {"uri": uri})

        await self._with_connection(unsubscribe)

    def changes(self) -> Backlog:
        """Legacy era: unconsumed changes, then new ones. It goes on after SubscriptionLost."""
        if self.modern:
            raise NotSupportedError(f"{self.revision} sends changes only to a listen")
        return self._changes

    @property
    def _connection(self) -> Connection:
        if self._latest is None:
            raise ConnectionLost(_NOT_OPEN)
        return self._latest

    async def _connect(self) -> Connection:
        async with self._connecting:
            if self._connector is None:
                raise ConnectionLost(_NOT_OPEN)
            connector = self._connector
            if self._connection.failure:
                await self._connection.close()
                self._latest = await connector.connect()
                if level := self._options.log_level:
                    with suppress(NotSupportedError, ServerError):
                        await _send_log_level(self._latest, level)
            return self._connection

    async def _with_connection(self, work: Callable[[Connection], Awaitable[_T]]) -> _T:
        """Do `work`, and do it once more if the server refused its session or its version."""
        connection = await self._connect()
        try:
            return await work(connection)
        except SessionExpired as error:  # c.reinit-404
            if error.was_accepted:
                raise
        except ServerError as error:
            if not self._adopt_version(connection, error) or error.was_accepted:
                raise
        return await work(await self._connect())

    def _adopt_version(self, connection: Connection, error: ServerError) -> bool:
        """After -32022, have the next connection use a version that it lists (c.version-retry)."""
        if error.code != UNSUPPORTED_VERSION or not (
            connection.revision.modern and self._connector
        ):
            return False
        theirs = supported_versions(error) or []
        common = [revision for revision in self._options.revisions if revision.name in theirs]
        if common and connection.revision not in common:
            self._connector.expected = common
            connection.lose(ConnectionLost(f"the server no longer speaks {connection.revision}"))
        return bool(common)

    async def _list(self, method: str) -> list[Json]:
        items: list[Json] = (await self.request(method))[requests.LIST_MEMBERS[method]]
        return items


def _url(text: str) -> URL:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError(f"not an http or https URL: {quote(text)}")
    return url


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not TOKEN.fullmatch(name) or not value.isprintable():
            raise ValueError(f"the header {quote(name)} has characters that HTTP does not allow")
    return dict(headers)


def _file_uris(roots: Iterable[str]) -> tuple[str, ...]:
    uris = tuple(roots)
    if not all(uri.startswith("file://") for uri in uris):
        raise ValueError("roots takes a list of file:// URIs")
    return uris


async def _send_log_level(connection: Connection, level: str) -> None:
    if not connection.revision.modern:  # where each request carries it instead
        connection.require_capability("logging/setLevel")
        await connection.request("logging/setLevel", {"level": level})


def _require_subscribe(connection: Connection) -> None:
    if connection.revision.modern:
        raise NotSupportedError(f"{connection.revision} has no resources/subscribe: use listen")
    if not connection.capabilities.get("resources", {}).get("subscribe"):  # c.caps
        raise NotSupportedError("the server offers no resource subscriptions")
