"""What a tool or a prompt can do while it runs for a request."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from mcp_sub_server.protocol import jsonrpc, meta
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.input import legacy, requests
from mcp_sub_server.server.input.modern import Round
from mcp_sub_server.server.limits import RateLimit
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.methods import logs
from mcp_sub_server.server.methods.resources import look_up
from mcp_sub_server.server.scenarios.base import Contents, Context, Edit, LogLevel, State
from mcp_sub_server.server.scenarios.input_requests import InputRequest

T = TypeVar("T")

# Of progress and log messages together, for one request. Any more are left out.
MAX_NOTIFICATIONS_PER_SECOND = 200


async def run_in_context(request: Request, work: Callable[[Context, Any], Awaitable[T]]) -> T:
    """Run a tool or a prompt on the request's arguments. May raise InputRequired."""
    this_round = Round(request) if request.revision.modern else None
    if this_round and request.run.scenario.uses_request_state:
        await this_round.resume()
    try:
        return await work(_RequestContext(request, this_round), request.params.get("arguments", {}))
    except asyncio.CancelledError:
        request.sender.record_event("request/stopped", name=request.params["name"])
        raise


class _RequestContext:
    def __init__(self, request: Request, this_round: Round | None) -> None:
        self._request = request
        self._round = this_round
        self._progress = -math.inf
        self._rate = RateLimit("notifications in a second", MAX_NOTIFICATIONS_PER_SECOND)

    async def state(self) -> State:
        return await self._request.run.state.state(self._request.scope)

    async def edit(self, edit: Edit) -> None:
        await self._request.run.state.edit(self._request.scope, edit)

    async def read(self, uri: str) -> Contents | None:
        return await look_up(self._request, uri)

    async def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        token = meta.of(self._request.message).get("progressToken")
        if not jsonrpc.is_id(token) or done <= self._progress:  # progress.order
            return
        self._progress = done
        params: Json = {"progressToken": token, "progress": done}
        if total is not None:
            params["total"] = total
        if message and self._request.revision.progress_message:
            params["message"] = message
        await self._notify("notifications/progress", params)

    async def log(self, level: LogLevel, data: Any) -> None:
        if await logs.is_wanted(self._request, level):
            params = {"level": level, "logger": self._request.params["name"], "data": data}
            await self._notify("notifications/message", params)

    def can_ask(self, input_request: InputRequest) -> bool:
        return not requests.missing_capabilities(self._request, [input_request])

    async def ask(
        self, asked: Mapping[str, InputRequest], *, signed: bool = True
    ) -> dict[str, Any]:
        if self._round:
            return await self._round.ask(asked, signed=signed)
        return await legacy.ask(self._request, asked)

    async def interrupt(self) -> None:
        if self._request.outlet.may_stream:
            await self._request.outlet.interrupt()

    async def _notify(self, method: str, params: Json) -> None:
        if self._request.outlet.may_stream:
            with suppress(ProtocolError):
                self._rate.count()
                await self._request.notify(method, params)
