"""The modern era's input_required rounds, and the state that joins them."""

import asyncio
import base64
import json

import pytest

from tests.conformance.peer import MODERN, ROOTS, SAMPLED, accept, failure_of, text_of

ROUNDS = "test_input_required_result"
CONFIRM = f"{ROUNDS}_request_state"
CONFIRMED = {"confirm": accept(ok=True)}


async def state_for(peer, tool=CONFIRM, arguments=None):
    return (await peer.tool(tool, arguments))["result"]["requestState"]


def asked_in(response):
    assert response["result"]["resultType"] == "input_required"
    return list(response["result"]["inputRequests"])


def assert_refused(response, why="altered"):
    assert response["error"]["code"] == -32602
    assert response["error"]["message"].startswith("$.params.requestState: ")
    assert why in response["error"]["message"]


@pytest.mark.rule("rpc.no-requests", "input.result")
async def test_each_input_request_is_a_result_and_never_a_request(connect):
    peer = await connect(MODERN)
    tools = (await peer.request("tools/list"))["result"]["tools"]
    asking = [it["name"] for it in tools if "elicitation" in it["name"] or ROUNDS in it["name"]]
    assert len(asking) == 12
    for name in [*asking, "test_sampling", "test_missing_capability"]:
        stream = await peer.start_tool(name, {"prompt": "?", "message": "?"})
        assert asked_in(await stream.next())
        assert await stream.next() is None


@pytest.mark.rule("input.result")
@pytest.mark.parametrize("method", ["tools/list", "prompts/list", "resources/list"])
async def test_a_list_takes_no_part_in_rounds(connect, method):
    peer = await connect(MODERN)
    params = {"inputResponses": CONFIRMED, "requestState": await state_for(peer)}
    assert (await peer.request(method, params))["result"]["resultType"] == "complete"


@pytest.mark.rule("meta.capability", "input.declared")
@pytest.mark.parametrize(
    ("declared", "required"),
    [
        ({}, {"elicitation": {}, "sampling": {}, "roots": {}}),
        ({"elicitation": {"form": {}}, "roots": {}}, {"sampling": {}}),
        ({"elicitation": {"url": {}}, "sampling": {}, "roots": {}}, {"elicitation": {"form": {}}}),
    ],
)
async def test_a_missing_capability_is_named_with_400(connect, declared, required):
    peer = await connect(MODERN)
    assert asked_in(await peer.tool(f"{ROUNDS}_multiple_inputs"))
    peer.capabilities = declared  # what the last request declared counts for nothing
    error = (await peer.tool(f"{ROUNDS}_multiple_inputs"))["error"]
    assert (peer.status, error["code"]) == (400, -32021)
    assert error["data"] == {"requiredCapabilities": required}


@pytest.mark.rule("input.state")
async def test_an_altered_state_is_refused(connect):
    peer = await connect(MODERN)
    state = await state_for(peer)
    version, payload, signature = state.split(".")
    forged = {**json.loads(base64.urlsafe_b64decode(payload)), "results": CONFIRMED}
    forged = base64.urlsafe_b64encode(json.dumps(forged).encode()).decode()
    for altered in ("", "é.é", state[:-1], f"{state}=", f"2{state[1:]}", f"1.{forged}.{signature}"):
        assert_refused(await peer.tool(CONFIRM, inputResponses=CONFIRMED, requestState=altered))
    assert version == "1"
    assert "state-ok" in text_of(
        await peer.tool(CONFIRM, inputResponses=CONFIRMED, requestState=state)
    )


@pytest.mark.rule("input.state")
async def test_a_state_is_good_only_for_its_own_request_and_run(connect):
    peer, stranger = await connect(MODERN), await connect(MODERN)
    arguments = {"a": 1, "b": 2}
    more = {"inputResponses": CONFIRMED, "requestState": await state_for(peer, CONFIRM, arguments)}
    assert_refused(await peer.tool(f"{ROUNDS}_tampered_state", arguments, **more))
    assert_refused(await peer.tool(CONFIRM, {"a": 1, "b": 3}, **more))
    assert_refused(await stranger.tool(CONFIRM, arguments, **more))
    assert "state-ok" in text_of(await peer.tool(CONFIRM, {"b": 2, "a": 1}, **more))


async def test_a_state_expires(connect):
    peer = await connect(MODERN, input_timeout_seconds=0.01)
    state = await state_for(peer)
    await asyncio.sleep(0.05)
    response = await peer.tool(CONFIRM, inputResponses=CONFIRMED, requestState=state)
    assert_refused(response, "expired")


async def test_a_signed_input_request_is_asked_again_unless_its_state_comes_back(connect):
    peer = await connect(MODERN)
    assert asked_in(await peer.tool(CONFIRM, inputResponses=CONFIRMED)) == ["confirm"]


async def test_an_unsigned_input_request_has_no_state(connect):
    peer, tool = await connect(MODERN), f"{ROUNDS}_list_roots"
    assert "requestState" not in (await peer.tool(tool))["result"]
    assert "file:///project" in text_of(
        await peer.tool(tool, inputResponses={"client_roots": ROOTS})
    )


async def test_only_what_is_missing_is_asked_again_and_answers_stand(connect):
    peer, tool = await connect(MODERN), f"{ROUNDS}_multiple_inputs"
    answers = {"user_name": accept(name="Ada"), "client_roots": ROOTS, "other": ROOTS}
    second = await peer.tool(tool, inputResponses=answers, requestState=await state_for(peer, tool))
    assert asked_in(second) == ["greeting"]
    answers = {"greeting": SAMPLED, "user_name": accept(name="Eve")}
    state = second["result"]["requestState"]
    assert '"Ada"' in text_of(await peer.tool(tool, inputResponses=answers, requestState=state))


async def test_an_answer_of_the_wrong_kind_is_refused_by_its_path(connect):
    peer = await connect(MODERN)
    response = await peer.tool(f"{ROUNDS}_elicitation", inputResponses={"user_name": ROOTS})
    assert response["error"]["code"] == -32602
    assert "$.params.inputResponses.user_name.action" in response["error"]["message"]


async def test_answers_too_large_to_carry_fail_the_tool(connect):
    peer, tool = await connect(MODERN), f"{ROUNDS}_multi_round"
    answers = {"step1": accept(name="a" * 2**18)}
    state = await state_for(peer, tool)
    response = await peer.tool(tool, inputResponses=answers, requestState=state)
    assert "over the limit of 262144 bytes" in failure_of(response)
