"""`inject`: a case on the next answers of an ordinary run."""

import json

import pytest

from mcp_sub_server.client import Client, ClientError
from mcp_sub_server.faults.points import ANSWER
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.testing import ControlError
from mcp_sub_server.workloads.catalogue import WORKLOADS, find, workloads_of
from mcp_sub_server.workloads.common.program import accept_defaults
from mcp_sub_server.workloads.subscribe.client import follow_until_reviewed
from mcp_sub_server.workloads.tools.client import call_until_reviewed
from tests.support import wire

URI = "test://review/status"
TOOL = "get_review_status"
FITTING = [
    case
    for case in WORKLOADS["call"].cases
    if case.group in ("sse", "http", "jsonrpc") and not case.serves and NEWEST in case.revisions
    if any(ANSWER in trigger.points for trigger in case.triggers)
]


@pytest.fixture
def run(new_run):
    return new_run(tool=True, update_on="manual")


def faults(run):
    return [record["case"] for record in run.trace() if record["kind"] == "fault"]


def call(client):
    return client.post(client.request("tools/call", {"name": TOOL}))


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_it_applies_to_so_many_answers_to_that_method_and_no_others(run, revision):
    client = wire.connect(run, revision)
    run.inject("http/error-502-page", times=2)
    assert client.read(URI).startswith("status: pending")
    assert [call(client).status for _ in range(3)] == [502, 502, 200]
    assert faults(run) == ["http/error-502-page"] * 2


def test_it_keeps_what_the_answer_holds(run):
    run.set_resource("test://own/text", "my own text")
    run.inject("sse/crlf", on="resources/read")
    client = wire.connect(run)
    body = client.post(client.request("resources/read", {"uri": "test://own/text"})).body
    _, data, end = body.split(b"\r\n", 2)
    assert (
        json.loads(data.removeprefix(b"data: "))["result"]["contents"][0]["text"] == "my own text"
    )
    assert end == b"\r\n"


def test_an_answer_in_a_json_body_becomes_an_event_for_a_case_on_events(new_run):
    run = new_run(tool=True, json_response=True)
    run.inject("sse/no-space")
    client = wire.connect(run)
    assert call(client).body.startswith(b"event:message\ndata:{")
    assert call(client).headers["Content-Type"] == "application/json"


def test_an_error_is_an_answer_too(run):
    run.inject("jsonrpc/escaped-slashes", on="resources/read")
    client = wire.connect(run, "2025-11-25")
    body = client.post(client.request("resources/read", {"uri": "test://no/such"})).body
    assert b'"error"' in body and b"test:\\/\\/no\\/such" in body


async def test_it_reaches_a_stream_that_was_open_before(run):
    async with Client(run.sse_url) as client:
        await client.list_tools()
        run.inject("http/error-500")  # which waits, since it is not for this transport
        run.inject("jsonrpc/error-with-data")
        with pytest.raises(ClientError, match="error 7"):
            await client.call_tool(TOOL)
        assert (await client.call_tool(TOOL))["content"][0]["text"].startswith("status: pending")
    assert faults(run) == ["jsonrpc/error-with-data"]


async def test_our_client_gets_the_answer_through_each_legal_case_that_fits(run):
    legal = [it for it in FITTING if it.kind == "legal" and not it.expected.ends]
    legal = [it.id for it in legal if "streamable-http" in it.transports]
    async with Client(run.url) as client:
        for case in legal:
            run.inject(case)
            result = await client.call_tool(TOOL, on_progress=lambda _: None)
            assert result["content"][0]["text"].startswith("status: pending"), case
    assert faults(run) == legal
    assert {"sse/character-split", "http/gzip", "jsonrpc/members-reversed"} <= set(legal)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sse/none"], 'there is no case "sse/none"'),
        (["resource/uri-with-query"], "needs a run of its own"),
        (["subscription/sub-resource"], "needs a sub-resource"),
        (["jsonrpc/log-before-response"], "does not declare logging"),
        (["sse/crlf+sse/bare-cr"], "both decide the body line ends"),
        (["sse/crlf", "tools/cal"], '"tools/cal" is no request'),
        (["sse/crlf", "tools/call", 0], "times"),
    ],
)
def test_what_could_never_fire_is_refused(run, arguments, cause):
    with pytest.raises(ControlError, match=cause):
        run.inject(*arguments)


def test_a_run_with_a_case_of_its_own_takes_no_other(new_run):
    with pytest.raises(ControlError, match="has a case of its own"):
        new_run(case="sse/crlf").inject("sse/crlf")


async def play_ordinary_run(new_run, case):
    """Our client does a workload that has the case, against a run that has no case of its own."""
    name = "tools" if "tools" in workloads_of(case) else "subscribe"
    places = [place for place in WORKLOADS[name].places(case) if place[1] == "streamable-http"]
    run = new_run(revisions=[places[-1][0].name], tool=True, update_delay_seconds=0.1)
    run.inject(case.id)
    assert run.unreached() == case.id.split("+")
    play = call_until_reviewed if name == "tools" else follow_until_reviewed
    async with Client(run.url, on_elicitation=accept_defaults) as client:
        await play(client, lambda **_: None)
    return run


@pytest.mark.parametrize(
    "case",
    [
        "lifecycle/session-gone-at-request",
        "subscription/update-foreign-id",
        "resource/pages",
        "tools/cursor-is-empty",
        "sse/crlf+sse/comments",
        "tools/cursor-is-empty+http/gzip",
    ],
)
async def test_each_group_fires_in_an_ordinary_run(new_run, case):
    run = await play_ordinary_run(new_run, find(case))
    assert run.unreached() == []
    assert {part for fault in faults(run) for part in fault.split("+")} == set(case.split("+"))


def test_a_case_on_a_resource_is_about_the_users_own(run):
    run.set_resource("test://own", "mine")
    run.inject("resource/several-contents")
    client = wire.connect(run)
    body = client.post(client.request("resources/read", {"uri": "test://own"})).body
    assert faults(run) == ["resource/several-contents"]
    assert URI.encode() not in body


def test_a_reset_clears_what_was_injected_before_it(run):
    run.inject("http/error-500")
    run.reset()
    assert run.unreached() == []
    run.inject("http/error-502-page")
    client = wire.connect(run)
    assert [call(client).status for _ in range(2)] == [502, 200]
