"""The legacy era's requests to the client."""

import pytest

from tests.conformance.peer import (
    LEGACY,
    NEWEST_LEGACY,
    ROOTS,
    SAMPLED,
    Stdio,
    accept,
    failure_of,
    text_of,
)

THREE_AT_ONCE = "test_input_required_result_multiple_inputs"
everywhere = pytest.mark.parametrize(
    ("revision", "transport"), [*((it, None) for it in LEGACY), (NEWEST_LEGACY, Stdio)]
)


async def start_sampling(peer):
    channel = await peer.start_tool("test_sampling", {"prompt": "Capital?"})
    input_request = await channel.next()
    assert input_request["method"] == "sampling/createMessage"
    assert input_request["params"]["messages"][0]["content"]["text"] == "Capital?"
    return channel, input_request


def withdrawn(messages):
    assert {message["method"] for message in messages} <= {"notifications/cancelled"}
    return [message["params"]["requestId"] for message in messages]


@pytest.mark.rule("req.timeout", "cancel.own")
@everywhere
async def test_an_input_request_times_out_and_is_cancelled(connect, revision, transport):
    peer = await connect(revision, transport, input_timeout_seconds=0.05)
    channel, input_request = await start_sampling(peer)
    before, response = await channel.until_response()
    assert withdrawn(before) == [input_request["id"]]
    assert failure_of(response) == "sampling/createMessage: no answer within 0.05 seconds"
    await peer.answer(input_request, SAMPLED)  # too late, and harmless
    assert (await peer.request("ping"))["result"] == {}


@pytest.mark.rule("cancel.stop")
@everywhere
async def test_cancelling_a_call_withdraws_its_input_request(connect, revision, transport):
    peer = await connect(revision, transport)
    channel, input_request = await start_sampling(peer)
    await peer.cancel(peer.last_id)
    assert withdrawn([await channel.next()]) == [input_request["id"]]
    assert (await peer.request("ping"))["result"] == {}
    if channel.response:
        assert await channel.next() is None


async def test_answers_may_come_in_any_order_and_twice(connect):
    peer = await connect(NEWEST_LEGACY)
    stream = await peer.start_tool(THREE_AT_ONCE)
    form, sample, roots = [await stream.next() for _ in range(3)]
    await peer.answer(roots, ROOTS)
    await peer.answer(roots, {"roots": []})
    await peer.answer(sample, SAMPLED)
    await peer.answer(form, accept(name="Ada"))
    lines = text_of(await stream.next()).splitlines()
    assert lines[1:] == ['greeting: "Paris"', 'client_roots: ["file:///project"]']


async def test_an_error_from_the_client_fails_the_tool_and_withdraws_the_rest(connect):
    peer = await connect(NEWEST_LEGACY)
    stream = await peer.start_tool(THREE_AT_ONCE)
    form, sample, roots = [await stream.next() for _ in range(3)]
    await peer.answer(roots, ROOTS)
    await peer.send({"id": sample["id"], "error": {"code": -1, "message": "the user said no"}})
    before, response = await stream.until_response()
    assert withdrawn(before) == [form["id"]]
    assert failure_of(response) == "sampling/createMessage: the client said -1: the user said no"


async def test_a_result_that_fails_its_schema_is_a_finding(connect):
    peer = await connect(NEWEST_LEGACY)
    stream, input_request = await start_sampling(peer)
    await peer.answer(input_request, {**SAMPLED, "model": 4})
    assert "$.result.model" in failure_of(await stream.next())
    assert [finding["rule"] for finding in peer.run.findings()] == ["rpc.schema"]


async def test_another_session_cannot_answer(connect):
    peer = await connect(NEWEST_LEGACY)
    stream, input_request = await start_sampling(peer)
    own = peer.headers.pop("Mcp-Session-Id")
    await peer.meet()
    await peer.answer(input_request, {**SAMPLED, "content": {"type": "text", "text": "Rome"}})
    peer.headers["Mcp-Session-Id"] = own
    await peer.answer(input_request, SAMPLED)
    assert text_of(await stream.next()) == 'sample: "Paris"'


@pytest.mark.rule("caps.negotiated")
@pytest.mark.parametrize(
    ("revision", "options", "why"),
    [
        (NEWEST_LEGACY, {"capabilities": {}}, "needs elicitation, which the client has not"),
        (NEWEST_LEGACY, {"capabilities": {"elicitation": {"url": {}}}}, "needs form elicitation"),
        ("2025-03-26", {}, "which 2025-03-26 does not have"),
        (NEWEST_LEGACY, {"json_response": True}, "no stream to ask on"),
    ],
)
async def test_a_tool_that_cannot_ask_says_why(connect, revision, options, why):
    peer = await connect(revision, **options)
    assert why in failure_of(await peer.tool("test_elicitation", {"message": "?"}))
    refused = await peer.request("prompts/get", {"name": "test_input_required_result_prompt"})
    assert refused["error"]["code"] == -32603
    assert why in refused["error"]["message"]


@pytest.mark.rule("init.quiet")
@pytest.mark.parametrize("revision", LEGACY)
async def test_nothing_is_asked_before_initialized(connect, revision):
    peer = await connect(revision, initialized=False)
    response = await peer.tool("test_sampling", {"prompt": "?"})
    assert "before notifications/initialized" in failure_of(response)
    await peer.send({"method": "notifications/initialized"})
    await start_sampling(peer)
