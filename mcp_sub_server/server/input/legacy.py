"""Legacy input requests: the server sends them on the stream of the request being served."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.server.input import requests
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.scenarios.base import NoInput
from mcp_sub_server.server.scenarios.input_requests import InputRequest
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.store.base import StoreUnavailable

# A client that has stopped reading must not hold up the end of a request.
_WITHDRAW_SECONDS = 1


async def ask(request: Request, asked: Mapping[str, InputRequest]) -> dict[str, Any]:
    """All are sent at once. Whatever ends the wait, those still open are cancelled."""
    session_id = await _check_can_ask(request, asked)
    # Any replica may send requests in this session, so a counter would repeat an id.
    keys = {secrets.token_hex(8): key for key in asked}
    responses: asyncio.Queue[Json] = asyncio.Queue(len(keys))
    unanswered: dict[str, InputRequest] = {}
    answers: dict[str, Any] = {}

    def receive(request_id: str, signal: Json) -> None:
        if unanswered.pop(request_id, None):  # a second response is ignored
            responses.put_nowait(signal["message"])

    seconds = request.run.settings.input_timeout_seconds
    reason = "the request that needed it has ended"
    try:
        with ExitStack() as waits:
            async with asyncio.timeout(seconds):
                for request_id, key in keys.items():
                    to = address("response", session_id, request_id)
                    waits.enter_context(
                        request.run.signals.handle(to, partial(receive, request_id))
                    )
                    message = _message(request, request_id, asked[key])
                    unanswered[request_id] = asked[key]
                    await _send(request, message)
                for _ in keys:
                    response = await responses.get()
                    key = keys[response["id"]]
                    answers[key] = _read(request, asked[key], response)
    except TimeoutError:  # req.timeout
        reason = f"no answer within {seconds:g} seconds"
        methods = ", ".join(map(requests.method_of, unanswered.values()))
        raise NoInput(f"{methods}: {reason}") from None
    finally:
        with suppress(TimeoutError, StoreUnavailable):
            async with asyncio.timeout(_WITHDRAW_SECONDS):
                for request_id in unanswered:
                    await request.notify(CANCELLED, {"requestId": request_id, "reason": reason})
    return {key: answers[key] for key in asked}


async def _check_can_ask(request: Request, asked: Mapping[str, InputRequest]) -> str:
    assert request.sender.session is not None
    if missing := requests.missing_capabilities(request, asked.values()):  # caps.negotiated
        if "elicitation" in missing and not request.revision.elicitation:
            raise NoInput(f"this needs elicitation, which {request.revision} does not have")
        names = (" ".join([*modes, name]) for name, modes in missing.items())
        raise NoInput(f"this needs {' and '.join(names)}, which the client has not declared")
    if not request.outlet.may_stream:
        raise NoInput("this request is answered as JSON, so there is no stream to ask on")
    session = await request.run.store.session(request.sender.session.id)
    if session is None or not session.initialized:  # init.quiet
        raise NoInput("the server may send no request before notifications/initialized")
    return session.id


def _message(request: Request, request_id: str, wanted: InputRequest) -> Json:
    params = requests.params_of(wanted, request.revision)
    return jsonrpc.request(request_id, requests.method_of(wanted), params or None)


async def _send(request: Request, message: Json) -> None:
    frame = request.run.frames.make(
        request.revision, message, {"step": "frame", "method": message["method"]}
    )
    if frame is None:
        raise ValueError("the input request fails its schema")
    request.sender.record_event("input/ask", method=message["method"])
    await request.outlet.send(frame)


def _read(request: Request, wanted: InputRequest, response: Json) -> Any:
    method = requests.method_of(wanted)
    if error := response.get("error"):
        raise NoInput(f"{method}: the client said {error['code']}: {shorten(error['message'])}")
    if violation := requests.check_result(request, wanted, response["result"], "$.result"):
        raise NoInput(f"{method}: {violation}")
    return requests.answer_from(wanted, response["result"], request.revision)
