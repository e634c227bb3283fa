"""The `call` workload: what a program's output can show, and no more."""

import asyncio
import json

import pytest

from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers.driver import CommandDriver
from mcp_sub_server.runner.campaign import together
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Subject
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS
from tests.grading.trials import MODERN, PLAIN, verdict_of
from tests.support.outside import program

REVISION, TRANSPORT = MODERN
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
CALL = {"name": "get_review_status", "_meta": META}
CURL_OPTIONS = (
    *("--silent", "--fail", "--noproxy", "*", "{url}"),
    *("-H", "Content-Type: application/json", "-H", "Accept: application/json, text/event-stream"),
    *("-H", f"MCP-Protocol-Version: {REVISION}"),
    *("-H", "Mcp-Method: tools/call", "-H", "Mcp-Name: get_review_status"),
    *("-d", json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": CALL})),
)
AS_IT_CAME = "inconclusive: prints the response as it came"
NOT_REACHED = "inconclusive: the fault was never reached: the client would have to use HTTP/1.1"

EXPECTED = {
    ("parses", "sse/crlf"): "pass: coped, and printed the token",
    ("parses", "jsonrpc/id-retyped"): "pass: survived, and printed the token",
    ("parses", "http/error-500"): "pass: gave up after the response to its call",
    ("parses", "tools/structured-breaks-schema"): "inconclusive: the fault was never reached",
    ("raw", "http/trailers"): "pass: coped, and printed the token",
    ("raw", "http/error-500"): "pass: gave up after the response to its call",
    ("raw", "http/stream-ends-unanswered"): "inconclusive: exited 0 after the response to its call",
    ("raw", "sse/comment-holds-message"): AS_IT_CAME,
    ("raw", "jsonrpc/id-retyped"): AS_IT_CAME,
    ("raw", "jsonrpc/everything-escaped"): "inconclusive: exited 0 after the response to its call",
    ("silent", "sse/crlf"): "inconclusive: exited 0, but it prints no result",
    ("silent", "tools/error-32000"): "inconclusive: exited 0, but it prints no result",
    ("HTTP/1.0", "sse/crlf"): "pass: coped, and printed the token",
    ("HTTP/1.0", "http/trailers"): NOT_REACHED,
    ("HTTP/1.0", "http/chunk-extensions"): NOT_REACHED,
    ("HTTP/1.0", "http/early-hints"): NOT_REACHED,
    ("HTTP/1.0", "http/json-in-chunks"): NOT_REACHED,
}


@pytest.fixture(scope="module")
def runs():
    curl = (program("curl"), *CURL_OPTIONS)
    commands = {
        "parses": (*PLAIN, "--workload", "call"),
        "raw": curl,
        "silent": (*curl, "--output", "/dev/null"),
        "HTTP/1.0": (*curl, "--http1.0"),
    }

    async def run_one(runner, name, case):
        subject = Subject(
            name, CommandDriver(commands[name]), TRANSPORT, WORKLOADS["call"], REVISION
        )
        subject = await runner.control(subject)
        assert not subject.habits.problem, name
        return (name, case), await runner.run(subject, CASES[case])

    async def run_all():
        async with open_runner(DEFAULT_DEADLINE, jobs=8) as runner:
            return dict(await together(run_one(runner, *key) for key in EXPECTED))

    return asyncio.run(run_all())


@pytest.mark.parametrize("key", EXPECTED, ids=" ".join)
def test_a_verdict_claims_only_what_the_program_shows(runs, key):
    verdict = verdict_of(runs[key])
    assert f"{verdict.grade}: {verdict.reason}".startswith(EXPECTED[key]), verdict
