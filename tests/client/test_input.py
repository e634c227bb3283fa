"""What a server asks of the client: requests in the legacy era, `inputRequests` in the modern."""

import asyncio

import pytest

from mcp_sub_server.client import Client, InvalidMessage, NotSupportedError
from mcp_sub_server.protocol import meta
from tests.client.mock import URI, contents, hold, notification

pytestmark = pytest.mark.usefixtures("short_pauses")
READ, ELICIT = "resources/read", "elicitation/create"
FORM = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
LINK = {"mode": "url", "message": "Go", "url": "test://page", "elicitationId": "1"}
ACCEPTED = {"action": "accept", "content": {"name": "Ada"}}


async def accept(params):
    return ACCEPTED


async def misbehave(params):
    return {"action": "shrug"}


def needs(params=None, **state):
    requests = {"inputRequests": {"k": {"method": ELICIT, "params": params}}} if params else {}
    return lambda x: x.result({"resultType": "input_required", **requests, **state})


@pytest.mark.mcp_run("conformance")
@pytest.mark.parametrize("revision", ["2025-06-18", "2025-11-25", "2026-07-28"])
async def test_two_forms_in_a_row_from_our_own_server(mcp_run, revision):
    async def fill(params):
        fields = params["requestedSchema"]["properties"]
        return {"action": "accept", "content": {name: f"my {name}" for name in fields}}

    async with Client(mcp_run.url, revision=revision, on_elicitation=fill) as client:
        result = await client.call_tool("test_input_required_result_multi_round")
    assert "my name" in result["content"][0]["text"]
    assert "my color" in result["content"][0]["text"]
    assert mcp_run.findings() == []


async def test_each_retry_carries_only_what_the_latest_result_asked_for(mock):
    mock.once(READ, needs(FORM, requestState=""), needs(requestState="é"), needs(FORM))
    async with Client(mock.url, on_elicitation=accept) as client:
        await client.read_resource(URI)
        await client.read_resource(URI)
    sent = [(x.params.get("requestState"), x.params.get("inputResponses")) for x in mock.seen[READ]]
    answers = {"k": ACCEPTED}
    assert sent == [(None, None), ("", answers), ("é", None), (None, answers), (None, None)]
    for x in mock.seen[READ]:
        assert meta.of(x.message)[meta.CLIENT_CAPABILITIES] == {"elicitation": {"form": {}}}


@pytest.mark.parametrize(
    ("answer", "handler", "error"),
    [
        (needs(LINK), accept, NotSupportedError),
        (needs(FORM), None, NotSupportedError),
        (needs(FORM), misbehave, ValueError),
        (needs(FORM), accept, InvalidMessage),
    ],
)
async def test_input_that_cannot_be_given_or_never_suffices(mock, answer, handler, error):
    mock.always(READ, answer)
    async with Client(mock.url, on_elicitation=handler) as client:
        with pytest.raises(error):
            await client.read_resource(URI)


def request(method, params):
    return {"jsonrpc": "2.0", "id": "s1", "method": method, "params": params}


@pytest.mark.rule("rpc.reply")
@pytest.mark.parametrize(
    ("method", "params", "handler", "code"),
    [
        ("x/unknown", {}, accept, -32601),
        ("roots/list", {}, accept, -32601),
        ("sampling/createMessage", {}, accept, -32601),
        (ELICIT, FORM, None, -32601),
        (ELICIT, LINK, accept, -32602),
        (ELICIT, {}, accept, -32602),
        (ELICIT, FORM, misbehave, -32603),
        ("ping", [], None, -32600),
    ],
)
async def test_a_legacy_request_that_cannot_be_served(legacy, method, params, handler, code):
    legacy.once(READ, lambda x: x.write(request(method, params), x.result(contents("one"))))
    async with Client(legacy.url, on_elicitation=handler) as client:
        await client.read_resource(URI)
    [response] = legacy.seen["response"]
    assert (response.id, response.message["error"]["code"]) == ("s1", code)


async def test_a_cancelled_form_stops_its_handler_and_gets_no_response(legacy):
    shown, stopped = asyncio.Event(), asyncio.Event()

    async def wait_for_the_user(params):
        shown.set()
        try:
            await hold()
        finally:
            stopped.set()

    async def ask_then_cancel(x):
        await x.write(request(ELICIT, FORM))
        await shown.wait()
        await x.write(notification("cancelled", requestId="s1"))
        await stopped.wait()
        await x.write(x.result(contents("one")))

    legacy.once(READ, ask_then_cancel)
    async with Client(legacy.url, on_elicitation=wait_for_the_user) as client:
        await client.read_resource(URI)
    assert "response" not in legacy.order


@pytest.mark.rule("c.body")
async def test_a_request_in_the_modern_era_is_not_answered(mock):
    mock.once(READ, lambda x: x.write(request(ELICIT, FORM), x.result(contents("one"))))
    async with Client(mock.url, on_elicitation=accept) as client:
        await client.read_resource(URI)
    assert mock.order == ["server/discover", READ]
