"""Content, schemas and completion, as each revision has them."""

import base64
import io
import json
import re
import wave

import jsonschema
import pytest

from mcp_sub_server.client.tools import header_problem_in
from mcp_sub_server.server.scenarios.base import Tool
from mcp_sub_server.server.scenarios.conformance import always
from tests.conformance.peer import MODERN, NEWEST_LEGACY, failure_of, text_of
from tests.support.official import REVISIONS

every_revision = pytest.mark.parametrize("revision", REVISIONS)


async def content_of(peer, tool):
    return (await peer.tool(tool))["result"]["content"]


async def tools_of(peer):
    return (await peer.request("tools/list"))["result"]["tools"]


async def complete(peer, ref, name, value):
    params = {"ref": ref, "argument": {"name": name, "value": value}}
    return await peer.request("completion/complete", params)


@pytest.mark.rule("caps.declare")
@every_revision
async def test_logging_and_completions_are_declared_where_the_revision_can(connect, revision):
    declared = (await connect(revision)).greeting["capabilities"]
    assert declared["logging"] == {}
    assert declared.get("completions") == (None if revision == "2024-11-05" else {})


@every_revision
async def test_the_default_scenario_offers_none_of_it(connect, revision):
    peer = await connect(revision, scenario="review")
    assert list(peer.greeting["capabilities"]) == ["resources"]
    refused = await complete(peer, {"type": "ref/prompt", "name": "p"}, "a", "")
    assert refused["error"]["code"] == -32601
    # With no capability to look for, the first revision's client did nothing wrong by trying.
    blamed = revision not in ("2024-11-05", MODERN)
    assert [it["rule"] for it in peer.run.findings()] == (["c.caps"] if blamed else [])
    assert (await peer.request("logging/setLevel", {"level": "info"}))["error"]["code"] == -32601


@pytest.mark.rule("caps.negotiated")
@every_revision
async def test_text_stands_in_for_content_that_the_revision_lacks(connect, revision):
    peer = await connect(revision)
    (audio,) = await content_of(peer, "test_audio_content")
    (link,) = await content_of(peer, "test_resource_link")
    if revision == "2024-11-05":
        assert audio == {"type": "text", "text": "[audio/wav, left out: 2024-11-05 has no audio]"}
    else:
        assert (audio["type"], audio["mimeType"]) == ("audio", "audio/wav")
        with wave.open(io.BytesIO(base64.b64decode(audio["data"]))) as sound:
            assert sound.getnframes() == 8
    if revision < "2025-06-18":
        assert link == {"type": "text", "text": "test://static-text"}
    else:
        assert (link["type"], link["uri"]) == ("resource_link", "test://static-text")


@pytest.mark.rule("tool.embedded")
@every_revision
async def test_an_embedded_resource_is_one_that_the_server_serves(connect, revision):
    peer = await connect(revision)
    blocks = await content_of(peer, "test_multiple_content_types")
    assert [block["type"] for block in blocks] == ["text", "image", "resource"]
    assert "resources" in peer.greeting["capabilities"]
    read = await peer.request("resources/read", {"uri": blocks[2]["resource"]["uri"]})
    assert read["result"]["contents"] == [blocks[2]["resource"]]


@pytest.mark.rule("prompt.content")
@every_revision
async def test_media_in_a_prompt_is_base64_with_its_type(connect, revision):
    peer = await connect(revision)
    got = await peer.request("prompts/get", {"name": "test_prompt_with_image"})
    image, text = (message["content"] for message in got["result"]["messages"])
    assert (image["type"], image["mimeType"], text["type"]) == ("image", "image/png", "text")
    assert base64.b64decode(image["data"], validate=True).startswith(b"\x89PNG\r\n\x1a\n")

    params = {"name": "test_prompt_with_embedded_resource"}
    params["arguments"] = {"resourceUri": "test://static-binary"}
    got = await peer.request("prompts/get", params)
    assert got["result"]["messages"][0]["content"]["resource"]["blob"] == image["data"]
    params["arguments"] = {"resourceUri": "no URI"}
    assert (await peer.request("prompts/get", params))["error"]["code"] == -32602


@pytest.mark.parametrize("name", ["", "a/b", "%zz", "a b"])
async def test_the_template_serves_only_what_it_could_expand_to(connect, name):
    peer = await connect(NEWEST_LEGACY)
    found = await peer.request("resources/read", {"uri": "test://template/a%20b/data"})
    assert json.loads(found["result"]["contents"][0]["text"]) == {"id": "a b"}
    missed = await peer.request("resources/read", {"uri": f"test://template/{name}/data"})
    assert missed["error"]["code"] in (-32002, -32602)


@pytest.mark.rule("tool.output")
@every_revision
async def test_structured_content_meets_its_schema_and_is_repeated_as_text(connect, revision):
    peer = await connect(revision)
    tool = next(it for it in await tools_of(peer) if it["name"] == "test_structured_content")
    response = await peer.tool(tool["name"], {"text": "two words"})
    counts = {"words": 2, "characters": 9}
    assert json.loads(text_of(response)) == counts
    if revision < "2025-06-18":
        assert "outputSchema" not in tool
        assert "structuredContent" not in response["result"]
    else:
        assert response["result"]["structuredContent"] == counts
        jsonschema.validate(counts, tool["outputSchema"])


@pytest.mark.rule("tool.output")
@pytest.mark.parametrize("output", [{"other": 1}, "text"])
async def test_output_that_fails_its_schema_is_withheld(connect, serve_tool, output):
    schema = {"type": "object", "required": ["count"]}
    serve_tool(Tool("faulty", "", always(output), output_schema=schema))
    peer = await connect(MODERN)
    assert (await peer.tool("faulty"))["error"]["code"] == -32603


@pytest.mark.rule("tool.name", "tool.schema", "tool.header")
@pytest.mark.parametrize("revision", [NEWEST_LEGACY, MODERN])
@pytest.mark.parametrize(
    ("scenario", "adds_a_tool"),
    [("review", None), ("board", "enable_reports"), ("conformance", "test_trigger_tool_change")],
)
async def test_each_listed_tool_is_well_formed(connect, revision, scenario, adds_a_tool):
    peer = await connect(revision, scenario=scenario, tool=True)
    if adds_a_tool:
        await peer.tool(adds_a_tool)
    tools = await tools_of(peer)
    assert len({tool["name"] for tool in tools}) == len(tools) > 0
    for tool in tools:
        assert re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", tool["name"])
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        assert header_problem_in(tool["inputSchema"]) is None
    marks = json.dumps(tools).count("x-mcp-header")
    assert marks == (3 if (revision, scenario) == (MODERN, "conformance") else 0)


@pytest.mark.rule("tool.schema")
@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"address": {"city": "Lima"}, "email": "e"}, None),
        ({"locker": "7", "express": True, "phone": "p"}, None),
        ({"address": {"city": 1}, "email": "e"}, "arguments.address.city"),
        ({"locker": "7", "express": True, "email": "e"}, "arguments.phone"),
        ({"locker": "7", "email": "e", "gift": True}, "gift"),
    ],
)
async def test_arguments_are_held_to_the_keywords_of_2020_12(connect, arguments, fault):
    response = await (await connect(MODERN)).tool("json_schema_2020_12_tool", arguments)
    if fault:
        assert fault in failure_of(response)
    else:
        assert json.loads(text_of(response)) == arguments


@every_revision
async def test_completion_suggests_by_prefix_and_at_most_a_hundred(connect, revision):
    peer = await connect(revision)
    prompt = {"type": "ref/prompt", "name": "test_prompt_with_arguments"}
    template = {"type": "ref/resource", "uri": "test://template/{id}/data"}
    cities = (await complete(peer, prompt, "arg1", "par"))["result"]["completion"]
    assert cities == {"values": ["Paris", "Parma"], "total": 2, "hasMore": False}
    ids = (await complete(peer, template, "id", ""))["result"]["completion"]
    assert (len(ids["values"]), ids["total"], ids["hasMore"]) == (100, 250, True)
    plain = await complete(peer, {**template, "uri": "test://static-text"}, "id", "")
    assert plain["result"]["completion"]["values"] == []
    for ref, name in [
        (prompt, "arg3"),
        ({**prompt, "name": "none"}, "arg1"),
        ({**template, "uri": "test://{none}"}, "id"),
    ]:
        assert (await complete(peer, ref, name, ""))["error"]["code"] == -32602
