"""The trace's stored form and its bounds."""

import os

import pytest

from mcp_sub_server.trace import records
from mcp_sub_server.trace.log import Log, Spool, wire_lines
from mcp_sub_server.trace.records import Record
from tests.support.wire import connect, until


def request(target=b"/mcp", headers=(), body=b""):
    fields = {"verb": "POST", "target": target, "http": "1.1", "headers": headers}
    return Record(1, 1.5, "request", 7, fields, body)


@pytest.mark.parametrize("data", [b"", "é\u2028\r\n".encode(), b"\xff\0"])
def test_any_bytes_survive_a_file(data):
    record = Record(1, 1.5, "out", 7, {"step": "raw"}, data)
    assert records.load(records.dump("a", [record]).decode()) == {"a": [record]}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not a trace"),
        ('{"n":1}', "not a trace"),
        ('{"format":"mcp-sub-server-trace","version":2}', "version 1 only"),
        (records.header_line().decode() + '{"run":"a"', "line 2"),
    ],
)
def test_what_is_no_trace(text, complaint):
    with pytest.raises(records.TraceError, match=complaint):
        records.load(text)


def test_each_wire_line_is_marked_and_escaped():
    assert wire_lines(request(headers=[(b"Via", b"\x9b")], body=b"a\n[initialize]\r\x1b\xff")) == [
        "#7 > POST /mcp HTTP/1.1",
        "#7 > Via: \\x9b",
        "#7 >",
        "#7 > a",
        "#7 > [initialize]\\r\\x1b\\xff",
    ]


def test_a_gap_in_a_run_s_trace_is_itself_recorded(review, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.store.base.MAX_TRACE_RECORDS", 3)
    connect(review)
    gap, *kept = review.trace()
    assert (gap["kind"], gap["dropped"], len(kept)) == ("gap", kept[0]["n"] - 1, 3)


def test_a_blocked_log_drops_lines_and_says_so(monkeypatch):
    monkeypatch.setattr("mcp_sub_server.trace.log.MAX_UNWRITTEN_BYTES", 0)
    reading, writing = os.pipe()
    spool = Spool(writing)
    log, long = Log(spool, "debug"), "x" * 2**20
    for text in (long, "lost", "lost"):
        log.print(text)
    with open(reading) as output:
        assert output.readline() == f"{long}\n"
        until(lambda: spool.write(b""))
        log.print("next")
        spool.close(30)
        os.close(writing)
        assert output.read() == "[log] dropped=2 while output was blocked\nnext\n"
