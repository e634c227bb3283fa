"""Tool arguments that a modern HTTP request mirrors in Mcp-Param-* headers."""

import json

import pytest

from tests.conformance.peer import MODERN, NEWEST_LEGACY, Stdio, failure_of, text_of

TOOL = "test_header_arguments"


async def call(peer, arguments, headers):
    headers = {f"Mcp-Param-{k}": v for k, v in {"Region": "eu", **headers}.items() if v is not None}
    return await peer.tool(TOOL, {"region": "eu", **arguments}, headers)


@pytest.mark.rule("tool.header")
@pytest.mark.parametrize(
    ("arguments", "headers"),
    [
        ({}, {"Unknown": "ignored"}),
        ({"region": ""}, {"Region": ""}),
        ({"region": " é"}, {"Region": "=?base64?IMOp?="}),
        ({"shard": -7}, {"shard": "-7"}),
        ({"shard": 42}, {"Shard": "42.0"}),
        ({"shard": 42.0}, {"Shard": "42"}),
        ({"options": {"dry_run": False}}, {"Dry-Run": "false"}),
    ],
)
async def test_headers_that_mirror_the_arguments_are_accepted(connect, arguments, headers):
    response = await call(await connect(MODERN), arguments, headers)
    assert json.loads(text_of(response)) == {"region": "eu", **arguments}


@pytest.mark.rule("http.header-mismatch")
@pytest.mark.parametrize(
    ("arguments", "headers"),
    [
        ({}, {"Region": None}),
        ({}, {"Region": "EU"}),
        ({}, {"Region": "=?base64?ZXU?="}),
        ({}, {"Shard": "1"}),
        ({"region": "é"}, {"Region": "é"}),
        ({"region": "42"}, {"Region": "42.0"}),
        ({"shard": 10}, {"Shard": "1_0"}),
        ({"shard": 2**53 - 1}, {"Shard": f"{2**53 - 1}.1"}),
        ({"options": {"dry_run": True}}, {"Dry-Run": "True"}),
        ({"options": {"dry_run": True}}, {"Dry-Run": "1"}),
    ],
)
async def test_a_param_header_unlike_its_argument_is_refused(connect, arguments, headers):
    peer = await connect(MODERN)
    error = (await call(peer, arguments, headers))["error"]
    assert (peer.status, error["code"]) == (400, -32020)
    assert f"Mcp-Param-{next(iter(headers))}" in error["message"]
    assert [finding["rule"] for finding in peer.run.findings()] == ["c.headers"]


async def test_null_needs_no_header(connect):
    response = await call(await connect(MODERN), {"shard": None}, {})
    assert "arguments.shard: expected integer" in failure_of(response)


@pytest.mark.parametrize(("revision", "transport"), [(NEWEST_LEGACY, None), (MODERN, Stdio)])
async def test_no_header_is_expected_of_a_session_or_a_pipe(connect, revision, transport):
    peer = await connect(revision, transport)
    assert text_of(await peer.tool(TOOL, {"region": "eu"})) == '{"region":"eu"}'
