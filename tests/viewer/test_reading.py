"""From records to rows, and from a file to records."""

import subprocess

import orjson
import pytest
from click.testing import CliRunner

from mcp_sub_server.cli import view
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace import records
from mcp_sub_server.web.viewer import page, reading, saved
from mcp_sub_server.web.viewer.rows import MAX_CHECKS
from tests.support.server import COMMAND, environment
from tests.viewer.support import acknowledged, flood, listen, piped, tagged

TWO_LISTENS = piped(
    ("in", listen(1)),
    ("in", listen("1")),
    ("out", acknowledged(1)),
    ("out", acknowledged("1")),
    ("out", tagged("1", uri=URI)),
    ("event", {"event": "subscriptions/end", "id": 1, "how": "client"}),
    ("fault", {"case": "some/case"}),
    ("out", tagged(2, uri=URI)),
)


def rows(its_records):
    return reading.read(its_records)["rows"]


def test_each_listen_on_a_pipe_has_its_own_lane():
    found = rows(TWO_LISTENS)
    assert [row.get("lane") for row in found] == [None, None, 1, 2, 2, 1, None, None]
    assert [row.get("subscription") for row in found] == [None, None, 1, 2, 2, None, None, None]
    assert [row["record"]["n"] for row in found if row.get("ends")] == [6]


def test_a_frame_after_a_fault_names_it_and_is_judged():
    *_, stray = rows(TWO_LISTENS)
    assert (stray["fault"], stray["injected"]) == (7, True)
    assert [problem["rule"] for problem in stray["checks"][0]["problems"]] == ["listen.tag"]


def test_a_fault_that_leaves_something_out_marks_no_later_frame():
    entries = [("fault", {"case": "some/case"}), ("in", listen(1)), ("out", acknowledged(1))]
    *_, later = rows(piped(*entries))
    assert (later["fault"], later.get("injected")) == (1, None)


def test_a_fault_that_is_only_a_head_is_not_hidden():
    fault, head = piped(("fault", {"case": "http/redirect"}), ("out", None))
    head = head._replace(fields={"step": "head"}, data=b"HTTP/1.1 307 Temporary Redirect\r\n\r\n")
    *_, row = rows([fault, head])
    assert (row["title"], row["injected"], row["minor"]) == ("307 Temporary Redirect", True, False)


def test_relayed_chunks_are_joined_and_only_the_first_after_a_fault_is_injected():
    ack, update = (orjson.dumps(it) + b"\n" for it in (acknowledged(1), tagged(1, uri=URI)))
    chunks = [ack[:9], ack[9:] + update, update]
    first, *_ = start = piped(("in", listen(1)), ("fault", {"case": "some/case"}))
    relayed = [
        first._replace(n=n, kind="out", fields={"step": "raw"}, data=chunk)
        for n, chunk in enumerate(chunks, 3)
    ]
    assert [(it["title"], it.get("injected")) for it in rows([*start, *relayed])[2:]] == [
        ("bytes", True),
        ("2 messages", None),
        ("notifications/resources/updated", None),
    ]


def test_a_long_batch_keeps_its_invalid_member():
    pings = [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in range(200)]
    (row,) = rows(piped(("in", [*pings, {"jsonrpc": "1.0", "id": 200, "method": "ping"}])))
    assert (row["title"], len(row["checks"])) == ("batch of 201", MAX_CHECKS)
    assert row["checks"][0]["problems"][0]["path"] == "$[200].jsonrpc"


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n").rstrip(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(resave):
    assert saved.read(resave(flood(4))) == saved.read(flood(4))


def test_joined_traces_stay_apart():
    runs = saved.read(flood(4) + flood(3) + records.dump("other", TWO_LISTENS))
    sizes = {run["id"]: len(run["rows"]) for run in runs["traces"]}
    assert sizes == {"default": 4, "default (2)": 3, "other": 8}


def with_record(**members):
    line = {"run": "a", "n": 1, "time": 0, "kind": "out", "wire": 1} | members
    return records.header_line() + orjson.dumps(line)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "holds no frames"),
        (records.header_line(), "it holds no records"),
        (flood(3).decode().encode("utf-16"), "save the file as UTF-8"),
        (flood(3).replace(b'"version":1', b'"version":2', 1), "version 1 only"),
        (with_record(time="noon"), "line 2"),
        (with_record(kind="event", event="trial"), "run a has a damaged record"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(UnreadableCapture, match=cause):
        saved.read(data)


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(UnreadableCapture, match="limit of 64 MiB"):
        saved.read(bytes(page.MAX_FILE_BYTES + 1))


def test_view_exits_2_for_a_file_with_no_frame():
    result = CliRunner().invoke(view.command, ["-"], input=b"hello")
    assert result.exit_code == 2
    assert "it holds no frames" in result.output


def test_view_names_a_port_that_is_taken(mcp_server):
    port = mcp_server.origin.rpartition(":")[2]
    command = [*COMMAND, "view", "-", "--port", port]
    result = subprocess.run(command, input=flood(3), capture_output=True, env=environment())
    assert result.returncode == 1
    assert f"cannot listen on port {port}" in result.stderr.decode()
