"""Sampling, elicitation and roots: what is the same in both eras."""

import json

import pytest

from mcp_sub_server.server.scenarios.base import Form, Tool
from tests.conformance.peer import (
    MODERN,
    NEWEST_LEGACY,
    ROOTS,
    SAMPLED,
    HttpSse,
    Stdio,
    accept,
    failure_of,
    text_of,
)
from tests.support.official import REVISIONS

ROUNDS = "test_input_required_result"
ANSWERS = {
    "sampling/createMessage": SAMPLED,
    "elicitation/create": accept(name="Ada", color="red", context="tea"),
    "roots/list": ROOTS,
}
each_era = pytest.mark.parametrize("revision", [NEWEST_LEGACY, MODERN])


def oblige(input_request):
    return ANSWERS[input_request["method"]]


async def converse(peer, tool, answer=oblige):
    return await peer.converse("tools/call", {"name": tool}, answer)


def answers_in(response):
    lines = (line.partition(": ") for line in text_of(response).splitlines())
    return {key: json.loads(value) for key, _, value in lines}


@pytest.mark.parametrize(
    ("revision", "transport"),
    [
        *((revision, None) for revision in REVISIONS[2:]),
        (NEWEST_LEGACY, HttpSse),
        (NEWEST_LEGACY, Stdio),
        (MODERN, Stdio),
    ],
)
async def test_one_tool_asks_alike_in_each_era_and_on_each_transport(connect, revision, transport):
    peer = await connect(revision, transport)
    name = {"action": "accept", "values": {"name": "Ada"}}
    asked, response = await converse(peer, f"{ROUNDS}_multiple_inputs")
    assert sorted(input_request["method"] for input_request in asked) == sorted(ANSWERS)
    assert answers_in(response) == {
        "user_name": name,
        "greeting": "Paris",
        "client_roots": ["file:///project"],
    }
    asked, response = await converse(peer, f"{ROUNDS}_multi_round")
    assert len(asked) == 2
    assert answers_in(response) == {"step1": name, "step2": {**name, "values": {"color": "red"}}}


@each_era
async def test_a_prompt_can_ask_too(connect, revision):
    peer = await connect(revision)
    _, response = await peer.converse("prompts/get", {"name": f"{ROUNDS}_prompt"}, oblige)
    assert '"context":"tea"' in response["result"]["messages"][0]["content"]["text"]


@pytest.mark.rule("input.declared", "caps.negotiated")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("capability", ["sampling", "elicitation", "roots"])
async def test_a_client_is_asked_only_what_it_has_declared(connect, revision, capability):
    peer = await connect(revision, capabilities={capability: {}})
    asked, response = await converse(peer, f"{ROUNDS}_capabilities")
    exists = capability != "elicitation" or revision >= "2025-06-18"
    assert [it["method"].partition("/")[0] for it in asked] == ([capability] if exists else [])
    assert "isError" not in response["result"]


@each_era
@pytest.mark.parametrize("action", ["decline", "cancel"])
async def test_a_user_may_say_no(connect, revision, action):
    peer = await connect(revision)
    _, response = await converse(peer, f"{ROUNDS}_elicitation", lambda _: {"action": action})
    assert answers_in(response) == {"user_name": {"action": action, "values": {}}}


@each_era
@pytest.mark.parametrize("answer", [{"action": "accept"}, accept(name=1)])
async def test_an_answer_must_meet_its_form(connect, revision, answer):
    peer = await connect(revision)
    _, response = await converse(peer, f"{ROUNDS}_elicitation", lambda _: answer)
    assert "does not meet the form: $.content.name" in failure_of(response)


@each_era
async def test_a_sample_may_be_several_blocks_and_not_all_text(connect, revision):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    answer = {**SAMPLED, "content": [SAMPLED["content"], image]}
    _, response = await converse(await connect(revision), f"{ROUNDS}_sampling", lambda _: answer)
    assert answers_in(response) == {"capital_question": "Paris\n[image]"}


@pytest.mark.parametrize("revision", REVISIONS[2:])
async def test_forms_are_plain_in_the_first_revision_that_has_them(connect, revision):
    async def fields_of(tool):
        (input_request,), _ = await converse(peer, tool, lambda _: accept())
        return input_request["params"]["requestedSchema"]["properties"]

    peer = await connect(revision)
    defaults = await fields_of("test_elicitation_sep1034_defaults")
    choices = await fields_of("test_elicitation_sep1330_enums")
    with_default = [name for name, field in defaults.items() if "default" in field]
    if revision == "2025-06-18":
        assert with_default == ["verified"]
        assert list(choices) == ["untitledSingle", "titledSingle", "legacyEnum"]
        assert choices["titledSingle"] == {
            "type": "string",
            "enum": ["value1", "value2", "value3"],
            "enumNames": ["One", "Two", "Three"],
        }
    else:
        assert (len(with_default), len(choices)) == (5, 5)


async def test_a_required_multiple_choice_cannot_be_made_plain(connect, serve_tool):
    field = {"type": "array", "items": {"type": "string", "enum": ["a"]}}
    form = Form("?", {"tags": field}, ("tags",))
    serve_tool(Tool("tag", "", lambda context, _: context.ask({"form": form})))
    response = await (await connect("2025-06-18")).tool("tag")
    assert "multiple choice, which 2025-06-18 does not have" in failure_of(response)
