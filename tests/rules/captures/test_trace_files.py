"""Traces that the real server wrote, of the official SDK's client and of lines on stdin."""

import asyncio
import json
import subprocess
import urllib.request

import pytest
from mcp import Client

from mcp_sub_server.protocol.jsonrpc import request
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.testing import serving
from mcp_sub_server.trace import records
from tests.rules.frames import URI, ask, checked, entries, found, handshake, json_lines, listen
from tests.support.server import COMMAND, environment


@pytest.fixture(scope="module")
def control():
    with serving() as control:
        yield control


def trace_of(control, run):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{control.origin}/api/runs/{run.id}/trace?format=jsonl") as response:
        return response.read()


@pytest.fixture(scope="module")
def stdio_trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.jsonl"
    hello = handshake()
    messages = [hello[0], hello[2], ask(1, "resources/read", uri=URI), listen(2)]
    stdin = json_lines([*messages, request(3, "resources/read", {"uri": 5})]) + b"oops\n"
    command = [*COMMAND, "--stdio", "--trace", path]
    subprocess.run(command, input=stdin, capture_output=True, check=True, env=environment())
    return path.read_bytes()


@pytest.mark.parametrize("json_response", [False, True])
@pytest.mark.parametrize("revision", ["2025-03-26", "2025-11-25", "2026-07-28"])
async def test_two_clients_with_the_same_ids_are_kept_apart(control, revision, json_response):
    run = control.create_run(revisions=[revision], json_response=json_response)

    async def read():
        async with Client(run.url) as client:
            await client.read_resource(URI)

    await asyncio.gather(read(), read())
    messages = checked(trace_of(control, run))
    assert [each for each in messages if each.problems] == []
    reads = [each for each in messages if each.definition == "ReadResourceResult"]
    assert [(each.status, str(each.revision)) for each in reads] == [("valid", revision)] * 2


def test_each_problem_is_at_the_line_of_its_record(stdio_trace):
    lines = stdio_trace.split(b"\n")
    problems = [
        (json.loads(lines[e.line - 1]), p) for e in entries(stdio_trace) for p in e.checked.problems
    ]
    assert [(record["kind"], p.rule, p.got) for record, p in problems] == [
        ("in", "rpc.schema", "5"),
        ("in", "json.syntax", '"oops"'),
    ]
    assert {each.status for each in checked(stdio_trace)} == {"valid", "invalid"}


def test_records_can_be_judged_by_their_numbers(stdio_trace):
    run = records.load(stdio_trace.decode())["default"]
    by_number = {record.n: record for record in run}
    messages = check_trace(run)
    read = next(each for each in messages if each.definition == "ReadResourceResult")
    assert b'"contents"' in by_number[read.message.record].data
    assert b'"id": 1, "method": "resources/read"' in by_number[read.request.message.record].data


def test_the_servers_bytes_are_judged_too(stdio_trace):
    changed = stdio_trace.replace(rb"\"ttlMs\":0", rb"\"ttlMs\":-1")
    assert sum("cache.hints" in each for each in found(changed)) == 1


def test_nothing_is_concluded_from_what_a_gap_may_hide(stdio_trace):
    lines = stdio_trace.split(b"\n")
    index = next(n for n, line in enumerate(lines) if b"subscriptions/acknowledged" in line)
    gap = {"run": "default", "n": 0, "time": 0, "kind": "gap", "wire": 0, "dropped": 1}
    lost = found(b"\n".join([*lines[:index], *lines[index + 1 :]]))
    marked = found(b"\n".join([*lines[:index], json.dumps(gap).encode(), *lines[index + 1 :]]))
    assert any("listen.ack-first" in each for each in lost)
    assert not any("listen." in each or "rpc.reply" in each for each in marked)


def test_a_trace_as_windows_saves_it(stdio_trace):
    assert found(b"\xef\xbb\xbf" + stdio_trace.replace(b"\n", b"\r\n")) == found(stdio_trace)


@pytest.mark.parametrize(
    "line",
    [
        b"[]",
        b'{"run":"r","n":1,"time":0,"kind":"request","wire":1,"headers":3}',
        b'{"run":"r","n":"1","time":0,"kind":"in","wire":1}',
    ],
)
def test_a_record_of_the_wrong_shape_is_named(stdio_trace, line):
    with pytest.raises(UnreadableCapture, match="line 2 is not a trace record"):
        reader.read(stdio_trace.partition(b"\n")[0] + b"\n" + line)


def test_a_cut_last_line_costs_only_its_record(stdio_trace):
    (whole,), cut = reader.read(stdio_trace).runs, reader.read(stdio_trace[:-20])
    assert cut.runs[0].records == whole.records[:-1]
    assert cut.warnings == [f"line {len(whole.records) + 1} is cut or damaged, and was left out"]


def test_a_damaged_line_in_the_middle_is_a_gap(stdio_trace):
    lines = stdio_trace.split(b"\n")
    index = next(n for n, line in enumerate(lines) if b"subscriptions/acknowledged" in line)
    lines[index] = lines[index][:50] + b"\xe9"
    problems = [each for each in found(b"\n".join(lines)) if not each.endswith("-")]
    assert problems == found(stdio_trace)


def test_a_trace_that_was_appended_to_a_cut_one_is_a_run_of_its_own(stdio_trace):
    first, second = reader.read(stdio_trace[:-20] + stdio_trace).runs
    assert (first.records, second.name) == (second.records[:-1], "default (2)")
