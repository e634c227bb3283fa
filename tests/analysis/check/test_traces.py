"""Traces that the real server wrote, of the official SDK's client and of lines on stdin."""

import asyncio
import gzip
import json
import subprocess
import urllib.request

import pytest
from mcp import Client

from mcp_sub_server.analysis import conversation
from mcp_sub_server.analysis.decode import captures as capture
from mcp_sub_server.analysis.decode import traces
from mcp_sub_server.analysis.model import UnreadableCapture
from mcp_sub_server.protocol.jsonrpc import request
from mcp_sub_server.testing import serving
from mcp_sub_server.trace import records
from tests.analysis.check.frames import URI, ask, found, handshake, json_lines, judge, listen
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
    judgements = judge(trace_of(control, run))
    assert [each for each in judgements if each.problems] == []
    reads = [each for each in judgements if each.definition == "ReadResourceResult"]
    assert [(each.status, str(each.revision)) for each in reads] == [("valid", revision)] * 2


def test_each_problem_is_at_the_line_of_its_record(stdio_trace):
    lines = stdio_trace.split(b"\n")
    problems = [(json.loads(lines[e.line - 1]), p) for e in judge(stdio_trace) for p in e.problems]
    assert [(record["kind"], p.rule, p.got) for record, p in problems] == [
        ("in", "rpc.schema", "5"),
        ("in", "json.syntax", '"oops\\n"'),
    ]
    assert {each.status for each in judge(stdio_trace)} == {"valid", "invalid"}


def test_records_can_be_judged_by_their_numbers(stdio_trace):
    run = records.load(stdio_trace.decode())["default"]
    by_number = {record.n: record for record in run}
    judgements = conversation.check(traces.frames_of(run))
    read = next(each for each in judgements if each.definition == "ReadResourceResult")
    assert b'"contents"' in by_number[read.line].data
    assert b'"id": 1, "method": "resources/read"' in by_number[read.request_line].data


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
    "line", [b"{", b"[]", b'{"run":"r","n":1,"time":0,"kind":"request","wire":1,"headers":3}']
)
def test_a_damaged_record_is_named(stdio_trace, line):
    with pytest.raises(UnreadableCapture, match="line 2 is not a trace record"):
        capture.read(stdio_trace.partition(b"\n")[0] + b"\n" + line)


RESULT = b'{"jsonrpc":"2.0","id":1,"result":{}}'


@pytest.mark.parametrize(
    ("media_type", "coding", "body", "why"),
    [
        ("application/json", "gzip", gzip.compress(RESULT), ""),
        ("text/event-stream", "GZIP", gzip.compress(b"data: %b\n\n" % RESULT), ""),
        ("application/json", "gzip", RESULT, 'coding "gzip" that does not inflate'),
        ("application/json", "gzip", gzip.compress(RESULT + b" " * 2**20), "more than 20 times"),
        ("application/json", "br", RESULT, 'coding "br"'),
    ],
    ids=range(5),
)
def test_a_body_with_a_coding_is_decoded_or_passed_over(media_type, coding, body, why):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Encoding: {coding}\r\n\r\n"
    request = {"verb": "POST", "target": "/mcp", "http": "1.1", "headers": []}
    (frame,) = traces.frames_of(
        [
            records.Record(1, 0, "request", 1, request),
            records.Record(2, 0, "out", 1, {"step": "head"}, head.encode()),
            records.Record(3, 0, "out", 1, {"step": "raw"}, body),
        ]
    )
    assert frame.value == (None if why else json.loads(RESULT))
    assert why in frame.passed_over
    assert not frame.not_json
