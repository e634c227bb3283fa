"""An adapter for the official Python SDK 1.x."""

import os
import warnings
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from typing import Any

import anyio
import httpx
from commands import Connection, Json, Unsupported, as_json, defaults, serve, whole_list
from mcp import ClientSession, McpError, StdioServerParameters, stdio_client, types
from mcp.client.auth import OAuthClientProvider
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken
from pydantic import AnyUrl, BaseModel, FileUrl

REDIRECT_URIS = [AnyUrl("http://127.0.0.1:8976/callback")]
SESSION_TERMINATED = 32600  # the SDK's own code for an HTTP 404, which has no minus sign
RELATED_TASK = "io.modelcontextprotocol/related-task"


async def elicit(context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
    result = types.ElicitResult(action="accept")
    if params.mode != "url":
        result.content = defaults(params.requestedSchema)
    # The SDK leaves it to the handler to name the task.
    if params.meta and (task := as_json(params.meta).get(RELATED_TASK)):
        result.meta = {RELATED_TASK: task}
    return result


async def sample(context: object, params: object) -> types.CreateMessageResult:
    text = types.TextContent(type="text", text="sampled")
    return types.CreateMessageResult(role="assistant", content=text, model="adapter")


async def list_roots(context: object) -> types.ListRootsResult:
    return types.ListRootsResult(roots=[types.Root(uri=FileUrl("file:///project"))])


class SignIn:
    """The SDK's TokenStorage, and a stand-in for the browser."""

    tokens: OAuthToken | None = None
    client_info: OAuthClientInformationFull | None = None

    async def get_tokens(self) -> OAuthToken | None:
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.client_info

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.client_info = client_info

    async def redirect(self, url: str) -> None:
        async with httpx.AsyncClient() as browser:
            self.location = httpx.URL((await browser.get(url)).headers["location"])

    async def callback(self) -> tuple[str, str | None]:
        return self.location.params.get("code", ""), self.location.params.get("state")


def make_auth(command: Json) -> OAuthClientProvider:
    sign_in = SignIn()
    if "client_id" in command:
        sign_in.client_info = OAuthClientInformationFull(
            client_id=command["client_id"],
            client_secret=command.get("client_secret"),
            redirect_uris=REDIRECT_URIS,
            token_endpoint_auth_method=command.get("token_endpoint_auth_method"),
        )
    return OAuthClientProvider(
        command["url"],
        OAuthClientMetadata(client_name="adapter", redirect_uris=REDIRECT_URIS),
        sign_in,
        sign_in.redirect,
        sign_in.callback,
        client_metadata_url=command.get("client_metadata_url"),
    )


class SdkConnection(Connection):
    @asynccontextmanager
    async def open(self, command: Json) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            transport: Any
            match command["transport"]:
                case "streamable-http":
                    http = create_mcp_http_client(auth=make_auth(command))  # the SDK's timeouts
                    await stack.enter_async_context(http)
                    transport = streamable_http_client(command["url"], http_client=http)
                case "http+sse":
                    transport = sse_client(command["url"], auth=make_auth(command))
                case "stdio":
                    server = StdioServerParameters(command=command["command"], env=dict(os.environ))
                    transport = stdio_client(server)
                case _:
                    raise Unsupported
            read, write, *_ = await stack.enter_async_context(transport)
            self.session = ClientSession(
                read,
                write,
                sampling_callback=sample,
                list_roots_callback=list_roots,
                elicitation_callback=elicit,
                message_handler=self.on_message,
            )
            await stack.enter_async_context(self.session)
            await self.session.initialize()
            yield

    async def on_message(self, message: object) -> None:
        match message:
            case Exception():
                self.warn(message)
            case types.ServerNotification(root=root) if root.method != "notifications/progress":
                params = as_json(root.params) if root.params else {}
                self.emit("notification", method=root.method, params=params)

    async def request(self, command: Json) -> BaseModel | Json:
        params, seconds = command.get("params", {}), command.get("timeout")
        if command["method"] != "tools/call" or "task" in params:
            with anyio.fail_after(seconds):  # only call_tool has an option for it
                return await self.call(command["method"], params)
        timeout = None if seconds is None else timedelta(seconds=seconds)
        name, arguments, meta = params["name"], params.get("arguments"), params.get("_meta")
        progress = self.on_progress(command)
        return await self.session.call_tool(name, arguments, timeout, progress, meta=meta)

    async def call(self, method: str, params: Json) -> BaseModel | Json:
        session, tasks = self.session, self.session.experimental
        match method:
            case "tools/list":
                return await whole_list("tools", session.list_tools)
            case "resources/list":
                return await whole_list("resources", session.list_resources)
            case "resources/templates/list":
                return await whole_list("resourceTemplates", session.list_resource_templates)
            case "resources/read":
                return await session.read_resource(AnyUrl(params["uri"]))
            case "resources/subscribe":
                return await session.subscribe_resource(AnyUrl(params["uri"]))
            case "resources/unsubscribe":
                return await session.unsubscribe_resource(AnyUrl(params["uri"]))
            case "prompts/list":
                return await whole_list("prompts", session.list_prompts)
            case "prompts/get":
                return await session.get_prompt(params["name"], params.get("arguments"))
            case "completion/complete":
                asked = types.CompleteRequestParams.model_validate(params)
                known = asked.context.arguments if asked.context else None
                return await session.complete(asked.ref, params["argument"], known)
            case "logging/setLevel":
                return await session.set_logging_level(params["level"])
            case "ping":
                return await session.send_ping()
            case "tools/call":
                return await tasks.call_tool_as_task(
                    params["name"],
                    params.get("arguments"),
                    meta=params.get("_meta"),
                    **params["task"],
                )
            case "tasks/list":
                return await whole_list("tasks", tasks.list_tasks)
            case "tasks/get":
                return await tasks.get_task(params["taskId"])
            case "tasks/result":
                return await tasks.get_task_result(params["taskId"], types.CallToolResult)
            case "tasks/cancel":
                return await tasks.cancel_task(params["taskId"])
        raise Unsupported

    async def subscribe(self, uris: list[str], lists: list[str]) -> None:
        for uri in uris:
            await self.session.subscribe_resource(AnyUrl(uri))

    def details(self, error: Exception) -> Json:
        if not isinstance(error, McpError):
            return {}
        code = error.error.code
        return {"session_gone": True} if code == SESSION_TERMINATED else {"code": code}


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)  # of the experimental tasks
    anyio.run(serve, SdkConnection)
