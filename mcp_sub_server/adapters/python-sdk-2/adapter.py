"""An adapter for the official Python SDK 2.x."""

import os
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import TaskStatus
from commands import Connection, Json, Unsupported, as_json, defaults, serve, whole_list
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPDeprecationWarning, SessionNotFoundError
from pydantic import BaseModel

REDIRECT_URI = "http://127.0.0.1:8976/{issuer_hash}/callback"


async def elicit(context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
    if isinstance(params, types.ElicitRequestURLParams):
        return types.ElicitResult(action="accept")
    return types.ElicitResult(action="accept", content=defaults(params.requested_schema))


async def sample(context: object, params: object) -> types.CreateMessageResult:
    content = types.TextContent(type="text", text="sampled")
    return types.CreateMessageResult(role="assistant", content=content, model="adapter")


async def list_roots(context: object) -> types.ListRootsResult:
    return types.ListRootsResult.model_validate({"roots": [{"uri": "file:///project"}]})


async def authorize(auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
    request = await auth.start_authorization(challenge, session_id="adapter")
    async with httpx2.AsyncClient() as browser:
        location = (await browser.get(request.url)).headers["location"]
    await auth.finish_authorization(location, session_id="adapter")


async def make_auth(command: Json) -> oauth.UserAuth:
    def with_settings(settings: oauth.ServerSettings) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "adapter",
            store=oauth.InMemoryOAuthStore(),
            redirect_uri=REDIRECT_URI,
            authorization_handler=authorize,
            client_metadata_url=command.get("client_metadata_url"),
            server_settings={command["url"]: settings},
        )
        return app.auth(command["url"], user_id="adapter")

    auth = with_settings(oauth.ServerSettings())
    if "client_id" not in command:
        return auth
    # The SDK takes a pre-registered client only together with its issuer.
    client = oauth.RegisteredClient(
        issuer=command.get("issuer") or (await auth.discover()).authorization_server.issuer,
        client_id=command["client_id"],
        client_secret=command.get("client_secret"),
        token_endpoint_auth_method=command.get("token_endpoint_auth_method"),
    )
    return with_settings(oauth.ServerSettings(client=client))


class SdkConnection(Connection):
    @asynccontextmanager
    async def open(self, command: Json) -> AsyncIterator[None]:
        server: Any
        auth = None
        match command["transport"]:
            case "streamable-http":
                server, auth = command["url"], await make_auth(command)
            case "http+sse":
                server = sse_client(command["url"], auth=await make_auth(command))
            case "stdio":
                server = StdioServerParameters(command=command["command"], env=dict(os.environ))
            case _:
                raise Unsupported
        async with Client(
            server,
            auth=auth,
            message_handler=self.on_message,
            elicitation_callback=elicit,
            sampling_callback=sample,
            list_roots_callback=list_roots,
        ) as self.client:
            yield

    async def on_message(self, message: types.ServerNotification | Exception) -> None:
        if isinstance(message, Exception):
            self.warn(message)
        elif not isinstance(message, types.ProgressNotification):
            params = as_json(message.params) if message.params else {}
            self.emit("notification", method=message.method, params=params)

    async def request(self, command: Json) -> BaseModel | Json:
        method, params = command["method"], command.get("params", {})
        if method == "tools/call" and "task" not in params:
            return await self.client.call_tool(
                params["name"],
                params.get("arguments"),
                read_timeout_seconds=command.get("timeout"),
                progress_callback=self.on_progress(command),
                meta=params.get("_meta"),
            )
        with anyio.fail_after(command.get("timeout")):  # only call_tool has an option for it
            return await self.call(method, params)

    async def call(self, method: str, params: Json) -> BaseModel | Json:
        client, meta = self.client, params.get("_meta")
        lists: dict[str, tuple[str, Any]] = {
            "tools/list": ("tools", client.list_tools),
            "prompts/list": ("prompts", client.list_prompts),
            "resources/list": ("resources", client.list_resources),
            "resources/templates/list": ("resourceTemplates", client.list_resource_templates),
        }
        match method:
            case _ if method in lists:
                key, fetch = lists[method]
                return await whole_list(key, lambda cursor: fetch(cursor=cursor, meta=meta))
            case "resources/read":
                return await client.read_resource(params["uri"], meta=meta)
            case "resources/subscribe":
                return await client.subscribe_resource(params["uri"], meta=meta)
            case "resources/unsubscribe":
                return await client.unsubscribe_resource(params["uri"], meta=meta)
            case "prompts/get":
                return await client.get_prompt(params["name"], params.get("arguments"), meta=meta)
            case "completion/complete":
                ref = types.CompleteRequestParams.model_validate(params).ref
                context = params.get("context", {}).get("arguments")
                return await client.complete(ref, params["argument"], context)
            case "logging/setLevel":
                return await client.set_logging_level(params["level"], meta=meta)
            case "ping":
                return await client.send_ping(meta=meta)
        raise Unsupported

    async def subscribe(self, uris: list[str], lists: list[str]) -> None:
        try:
            await self.tasks.start(self.listen, uris, lists)
        except ListenNotSupportedError:
            for uri in uris:
                await self.client.subscribe_resource(uri)

    async def listen(
        self, uris: list[str], lists: list[str], *, task_status: TaskStatus[None]
    ) -> None:
        wanted = {f"{name}_list_changed": True for name in lists}
        async with self.client.listen(resource_subscriptions=uris, **wanted) as events:
            task_status.started()
            with suppress(SubscriptionLost):
                async for _ in events:
                    pass  # on_message is given each one too, with all of its params
        self.emit("ended")

    def details(self, error: Exception) -> Json:
        if isinstance(error, SessionNotFoundError):
            return {"code": error.code, "session_gone": True}
        return {"code": error.code} if isinstance(error, MCPError) else {}


if __name__ == "__main__":
    warnings.simplefilter("ignore", MCPDeprecationWarning)  # a legacy server leaves no choice
    anyio.run(serve, SdkConnection)
