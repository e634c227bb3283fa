"""`mcp_sub_server.testing` and the pytest plugin, beyond what every other test does with them."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.client import Client
from mcp_sub_server.testing import ControlError, Fuzzer, serving
from mcp_sub_server.workloads.tools.client import call_until_reviewed
from tests.grading.trials import PLAIN
from tests.support.server import COMMAND, environment
from tests.support.wire import MODERN, REVIEW, SPRINT, Reply, connect


def test_the_fixture_gives_a_review(mcp_server, mcp_run):
    assert mcp_run.url == f"{mcp_server.origin}/r/{mcp_run.id}/mcp"
    assert connect(mcp_run).uris() == [REVIEW]


@pytest.mark.mcp_run("board", [MODERN], json_response=True)
def test_the_marker_sets_the_run_up(mcp_run):
    client = connect(mcp_run)
    assert client.uris() == [SPRINT]
    assert not client.post(client.request("tools/list")).is_stream
    assert Reply(mcp_run.sse_url).status == 404


def test_a_refusal_raises_with_its_cause(mcp_server, mcp_run):
    with pytest.raises(ControlError, match='got "colour"'):
        mcp_server.create_run(colour="red")
    mcp_run.delete()
    with pytest.raises(ControlError, match="no run") as refused:
        mcp_run.wait_for_subscriber()
    assert refused.value.status == 404


def test_leaving_the_block_closes_streams_gracefully():
    with serving() as control:
        stream = connect(control.default).listen()
    assert "result" in stream.message


def test_a_server_that_cannot_start_raises():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = ServerSettings(port=taken.getsockname()[1])
        with pytest.raises(OSError), serving(settings):
            pass


def test_the_plugin_costs_other_projects_no_imports():
    code = "import sys, mcp_sub_server.pytest_plugin; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


UNREACHED = """
import pytest
from mcp_sub_server.client import Client
import asyncio

async def call(url):
    async with Client(url) as client:
        await client.call_tool("get_review_status")

@pytest.mark.mcp_run(tool=True)
def test_reached(mcp_run):
    mcp_run.inject("sse/crlf")
    asyncio.run(call(mcp_run.url))

@pytest.mark.mcp_run(tool=True)
def test_one_part(mcp_run):
    mcp_run.inject("sse/crlf+tools/cursor-is-empty", on="ping")

@pytest.mark.mcp_run(case="sse/comments")
def test_own_case(mcp_run):
    pass
"""


def test_a_fault_that_was_never_reached_fails_the_test(tmp_path):
    (tmp_path / "test_theirs.py").write_text(UNREACHED)
    command = [sys.executable, "-m", "pytest", "-q"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100).stdout
    assert "2 failed, 1 passed" in said
    assert "never reached the fault of sse/crlf, tools/cursor-is-empty," in said
    assert "never reached the fault of sse/comments," in said


def test_a_command_gets_the_result_that_fuzz_gives():
    client, case = (
        [*PLAIN, "--workload", "tools", "--defect", "keeps-bom"],
        "sse/bom-opens-response",
    )
    fuzz = [*COMMAND, "fuzz", "--workload", "tools", "--cases", case, "--json"]
    fuzz += ["--revision", "2026-07-28", "--", *client]
    printed = subprocess.run(fuzz, env=environment(), capture_output=True, timeout=100).stdout
    (wanted,) = json.loads(printed)["results"]
    got = Fuzzer(client, workload="tools").verdict(case, "2026-07-28")
    assert got["verdict"] == "fail"
    assert got | {"records": []} == wanted | {"records": []}


def test_a_must_that_is_broken_with_no_fault_fails_any_case():
    client = [*PLAIN, "--defect", "never-sends-initialized"]
    got = Fuzzer(client).verdict("sse/crlf", "2025-11-25")
    assert (got["case"], got["verdict"], got["requirement"]) == ("control", "fail", "c.initialized")


def test_an_adapter_gets_a_verdict_too():
    adapter = [sys.executable, "-m", "mcp_sub_server.adapters.reference"]
    result = Fuzzer(adapter, workload="tools", adapter=True).verdict("sse/crlf", MODERN)
    assert result["verdict"] == "pass"
    assert "--adapter" in result["command"]


async def caller(url, show):
    async with Client(url) as client:
        return await call_until_reviewed(client, show)


def test_the_worse_of_the_two_eras_is_the_verdict():
    async def garbles_if_legacy(url, show):
        async with Client(url) as client:
            return await call_until_reviewed(client, show if client.modern else damaging(show))

    fuzzer = Fuzzer(garbles_if_legacy, workload="tools")
    assert fuzzer.verdict("http/json-is-utf-8", MODERN)["verdict"] == "pass"
    result = fuzzer.verdict("http/json-is-utf-8")
    assert (result["verdict"], result["revision"]) == ("fail", "2025-11-25")


def test_a_case_of_an_era_that_the_client_lacks_is_refused():
    async def only_modern(url, show):
        async with Client(url, revision=MODERN) as client:
            return await call_until_reviewed(client, show)

    with pytest.raises(ValueError, match="the client chose 2026-07-28"):
        Fuzzer(only_modern, workload="tools").verdict("lifecycle/session-gone-at-request")


async def test_a_function_is_run_in_a_revision_that_has_the_case():
    fuzzer = Fuzzer(caller, workload="tools")
    results = [fuzzer.verdict(case) for case in ("sse/crlf", "lifecycle/session-gone-at-request")]
    assert [(each["verdict"], each["revision"]) for each in results] == [
        ("pass", "2026-07-28"),
        ("pass", "2025-11-25"),
    ]


def damaging(show):
    def damaged(**line):
        show(**{"text": line["text"].replace("ü", "?")} if "text" in line else line)

    return damaged


def garbles(url, show):
    return asyncio.run(caller(url, damaging(show)))


async def crashes(url, show):
    return await caller(url, lambda **line: {}[line["error"]] if "error" in line else show(**line))


@pytest.mark.parametrize(
    ("client", "case", "wanted"),
    [
        (garbles, "http/json-is-utf-8", ("fail", "garbled")),
        (crashes, "http/error-500", ("fragile", "crashed")),
    ],
)
def test_a_function_is_judged_by_what_it_shows_and_how_it_ends(client, case, wanted):
    result = Fuzzer(client, workload="tools").verdict(case)
    assert (result["verdict"], result["outcome"]) == wanted


def test_a_function_that_hangs_is_cancelled():
    cancelled = []

    async def hangs_after_an_error(url, show):
        lines = []
        code = await caller(url, lambda **line: (lines.extend(line), show(**line)))
        if "error" in lines:
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(True)
        return code

    result = Fuzzer(hangs_after_an_error, workload="tools", deadline=0.5).verdict("http/error-500")
    assert "nothing within 0.5 s" in result["reason"]
    assert cancelled


def test_a_failed_control_run_is_the_reason():
    result = Fuzzer(lambda url, show: 1 / 0).verdict("sse/crlf")
    assert result["verdict"] == "inconclusive"
    assert "control run failed" in result["reason"] and "ZeroDivisionError" in result["reason"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sse/none"], "there is no case"),
        (["tools/cursor-is-empty"], "needs the workload tools"),
        (["stdio/character-split"], "needs the transport stdio"),
        (["lifecycle/session-gone-at-request", MODERN], "not for 2026-07-28"),
    ],
)
def test_a_case_that_cannot_apply_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Fuzzer(caller).verdict(*arguments)


@pytest.mark.parametrize("workload", ["subscribe", "tools"])
def test_a_trace_that_lost_its_handshake_blames_no_step(monkeypatch, workload):
    client, place = [*PLAIN, "--workload", workload], ("sse/crlf", "2025-11-25")
    controlled = Fuzzer(client, workload=workload)
    assert controlled.verdict(*place)["verdict"] == "pass"
    monkeypatch.setattr("mcp_sub_server.server.store.base.MAX_TRACE_RECORDS", 30)
    assert controlled.verdict(*place)["reason"] == "the trace is incomplete"
    assert "more than a trace holds" in Fuzzer(client, workload=workload).verdict(*place)["reason"]
