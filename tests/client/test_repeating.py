"""A request is sent a second time only where it cannot take effect twice."""

import asyncio
import sys
from pathlib import Path

import pytest
from aiohttp import web

from mcp_sub_server.client import (
    Client,
    ClientError,
    ConnectionLost,
    InvalidMessage,
    ServerError,
)
from tests.client.mock import MODERN, URI, hold, status, stream

LIST, CALL = "tools/list", "tools/call"
MAY_HAVE_RUN = "; the tool 'pay' may have run$"


def listing(**members):
    tool = {"name": "pay", "inputSchema": {"type": "object"}, **members}
    return lambda x: x.result({"tools": [tool]})


def paid(exchange):
    return exchange.result({"content": []})


def refusal(code):
    data = {"supported": [MODERN], "requested": MODERN}
    return lambda x: web.json_response(x.error(code, data=data), status=400)


async def call(mock, **options):
    async with Client(mock.url, **options) as client:
        await client.list_tools()
        return await client.call_tool("pay")


@pytest.mark.parametrize(
    "failure",
    [stream(b"data: {"), lambda x: x.raw(), status(500), status(503), status(200, text="paid")],
    ids=["stream-ends", "connection-closes", "500", "503", "not-json"],
)
async def test_an_unanswered_call_is_not_repeated(either, failure):
    either.always(LIST, listing(annotations={"readOnlyHint": False, "destructiveHint": False}))
    either.once(CALL, failure, paid)
    with pytest.raises(ClientError, match=MAY_HAVE_RUN):
        await call(either)
    assert len(either.seen[CALL]) == 1


async def test_a_call_that_times_out_may_have_run(legacy):
    legacy.once(CALL, hold)
    async with Client(legacy.url, timeout=1) as client:
        with pytest.raises(TimeoutError, match=MAY_HAVE_RUN):
            await client.call_tool("pay")


@pytest.mark.rule("c.reissue")
@pytest.mark.parametrize("hint", ["readOnlyHint", "idempotentHint"])
async def test_a_tool_that_is_safe_to_repeat_is_called_again(mock, hint):
    mock.always(LIST, listing(annotations={hint: True}))
    mock.once(CALL, stream(b"data: {"), paid)
    assert (await call(mock))["content"] == []
    first, second = mock.seen[CALL]
    assert first.id != second.id


@pytest.mark.parametrize("code", [404, 405])
async def test_a_call_whose_stream_cannot_be_resumed_is_not_repeated(legacy, code):
    async with Client(legacy.url) as client:
        legacy.once(CALL, stream(b"id: 7\ndata:\n\n"), paid)
        legacy.once("GET", status(code))
        with pytest.raises(ClientError, match=MAY_HAVE_RUN):
            await client.call_tool("pay")
    assert len(legacy.seen[CALL]) == 1


async def test_a_call_that_was_refused_unread_is_repeated(either):
    either.always(LIST, listing())
    either.once(CALL, refusal(-32022) if either.revision == MODERN else status(404), paid)
    assert (await call(either))["content"] == []


async def test_a_refusal_of_the_list_after_a_call_does_not_repeat_the_call(either):
    strict = listing(outputSchema={"type": "object", "required": ["receipt"]})
    either.once(LIST, strict, refusal(-32022) if either.revision == MODERN else status(404))
    either.always(LIST, strict)
    either.always(CALL, paid)
    with pytest.raises(InvalidMessage, match="invalid result"):
        await call(either)
    assert len(either.seen[CALL]) == 1


@pytest.mark.parametrize("code", [-32020, -32022])
async def test_a_refusal_of_a_later_round_does_not_start_the_call_over(mock, code):
    more = {"resultType": "input_required", "requestState": "charged"}
    mock.always(LIST, listing())
    mock.once(CALL, lambda x: x.result(more), refusal(code), paid)
    with pytest.raises(ServerError, match=MAY_HAVE_RUN):
        await call(mock)
    assert len(mock.seen[CALL]) == 2


@pytest.mark.parametrize("answer", [status(401), lambda x: x.error(-32602)])
async def test_a_refused_call_is_not_said_to_have_run(either, answer):
    either.always(LIST, listing())
    either.once(CALL, answer)
    with pytest.raises(ClientError) as raised:
        await call(either)
    assert "may have run" not in str(raised.value)


async def test_a_call_is_not_repeated_to_a_restarted_process():
    server = [sys.executable, Path(__file__).with_name("stdio_mock.py"), "plain"]
    async with Client(server) as client:
        called, read = await asyncio.gather(
            client.call_tool("pay"), client.read_resource("do:exit"), return_exceptions=True
        )
        assert isinstance(called, ConnectionLost)
        assert str(called).endswith("the tool 'pay' may have run")
        assert "may have run" not in str(read)
        assert CALL not in (await client.read_resource(URI))[0]["text"]
