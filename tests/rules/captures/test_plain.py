import json

import pytest
from hypothesis import given

from mcp_sub_server.protocol import sse
from mcp_sub_server.rules import report
from mcp_sub_server.rules.captures import capture, plain, reader
from mcp_sub_server.rules.captures.capture import UnreadableCapture
from tests.protocol.strategies import bytes_of, seeded
from tests.rules.frames import ack, checked, entries, found, goodbye, json_lines, notes, update

MESSAGES = [ack(), {**update(), "note": "a\u2028b\x85c"}, goodbye()]
LINES = json_lines(MESSAGES)
STREAM = sse.KEEP_ALIVE + sse.priming("0") + b"".join(map(sse.encode, LINES.splitlines()))
HEAD = b"HTTP/1.1 200 OK\nContent-Type: text/event-stream\n\n"

FORMS = {
    "lines": (LINES, [1, 2, 3]),
    "array": (json.dumps(MESSAGES).encode(), [1, 1, 1]),
    "indented array": (json.dumps(MESSAGES, indent=1).encode(), [2, 16, 27]),
    "indented values": ("\n".join(json.dumps(m, indent=1) for m in MESSAGES).encode(), [1, 15, 26]),
    "event stream": (STREAM, [7, 10, 13]),
    "curl -i": (HEAD + STREAM, [10, 13, 16]),
}
SAVED = {
    "clean": lambda data: data,
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "trailing spaces": lambda data: data.replace(b"\n", b" \t\n"),
    "trimmed": bytes.rstrip,
    "blank lines after": lambda data: data + b"\n \n\t\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("saved", SAVED)
def test_each_form_gives_the_same_frames_however_it_was_saved(form, saved):
    data, lines = FORMS[form]
    read = [(line, each.value) for line, _, each in entries(SAVED[saved](data))]
    assert read == list(zip(lines, MESSAGES, strict=True))


@pytest.mark.parametrize("data", [LINES, STREAM])
def test_blank_lines_move_only_the_line_numbers(data):
    assert [each.value for each in checked(b"\n" + data.replace(b"\n", b"\n\n"))] == MESSAGES


@pytest.mark.rule("json.syntax")
def test_noise_among_messages_is_an_error_and_the_rest_is_still_checked():
    data = b"Server started\n" + json_lines([ack(), update(2)]) + b'{"a":NaN}\n'
    assert found(data) == ["1 json.syntax", "3 listen.tag?", "4 json.syntax"]
    assert notes(data)[0].startswith("1 the server wrote something other than JSON-RPC to stdout")


def test_a_start_scripts_banner_before_the_servers_frames_is_an_error():
    assert found(b"\n> jars@1.0.0 start\n\n" + LINES) == ["2 json.syntax"]


def test_an_event_stream_is_the_servers_from_its_first_byte():
    assert found(sse.encode(json.dumps(update()).encode())) == ["2 listen.ack-first"]
    assert found(b'data: {"jsonrpc":"2.0","id":1,"method":"tools/list"}') == ["1 rpc.schema"]


def test_only_message_events_are_messages():
    stream = b"event: endpoint\ndata: /messages\n\nevent: other\ndata: {}\n\ndata: x\n\n"
    assert found(stream) == ["5 -", "7 json.syntax"]


def pings(*ids):
    return b"".join(
        b'{"jsonrpc":"2.0","id":%b,"method":"ping"}\n' % request_id for request_id in ids
    )


@pytest.mark.parametrize(
    ("second", "said"),
    [
        (b'2,"params":{"a":%b}' % (b"[" * 300 + b"]" * 300), "2 -"),
        (b'2,"params":{"a":%b}' % (b"[" * 100_000 + b"]" * 100_000), "2 -"),
        (b'2,"params":{"a":1e400}', "2 -"),
        (rb'"\ud800"', "2 -"),
        ('"café"'.encode("latin-1"), "2 json.syntax"),
        (b'2,"params":{"a":"so...[41 chars truncated]...":1}', "2 -"),
    ],
    ids=range(6),
)
def test_a_line_that_cannot_be_read_costs_only_itself(second, said):
    assert found(pings(b"1", second, b"null")) == [said, "3 c.id"]


def test_a_lone_frame_that_is_not_json_is_an_error():
    assert found(pings(b"1,")) == ["1 json.syntax"]


def test_a_file_may_end_inside_a_frame():
    assert found(pings(b"1", b"2")[:-9]) == ["2 -"]
    assert found(pings(b"1")[:-9] + b"\n" + pings(b"2")) == ["1 json.syntax"]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b""])
def test_joined_files_give_what_each_gives_alone(end):
    data = b"".join(b"\xef\xbb\xbf" + pings(n).strip() + end for n in (b"1", b"2"))
    assert [(each.value["id"], each.status) for each in checked(data)] == [
        (1, "valid"),
        (2, "valid"),
    ]


def test_a_code_fence_is_not_part_of_what_was_pasted():
    assert found(b"```json\n" + LINES + b"```\n") == []


def test_a_frame_outside_the_data_of_an_event_stream_is_still_found():
    assert len(checked(STREAM + LINES)) == 6


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "no frames"),
        (b" []\n", "no frames"),
        (sse.KEEP_ALIVE, "no frames"),
        (b"name,count\njars,1\n", "no frames.*was found$"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "it is not a text file$"),
        (b"PK\x03\x04\x14\0\0\0", "it is not a text file$"),
        (b'{"hello": 1}', "no frames"),
        (b'{\n "a": [\n  {}\n ],,\n}', "line 4 is not JSON"),
        (LINES.decode().encode("utf-16"), "save the file as UTF-8"),
        (b"[" * 100_000, "no frames"),
        (b'{"format":"mcp-sub-server-trace","version":99}', "version 1 only"),
        (b'{"run":"r","n":7,"time":0,"kind":"in","wire":1}', "part of a trace"),
        (b'{"version":1,"records":[]}', "format=jsonl"),
    ],
    ids=range(13),
)
def test_unreadable_input_names_the_cause(data, complaint):
    with pytest.raises(UnreadableCapture, match=complaint):
        reader.read(data)


def test_size_is_refused_before_anything_is_read(monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 2**20)
    with pytest.raises(UnreadableCapture, match="limit of 1 MiB"):
        reader.read(b" " * 2**20 + LINES)


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        (LINES + b"\n" * 101, "100 lines"),
        (LINES + b"{}" * 101, "100 brackets and commas"),
        (LINES + b"{\n" * 21, "20 messages"),
        (LINES + b"[%b]" % b",".join([b"1"] * 21), "20 messages"),
        (b"data: 1\n\n" * 21, "20 messages"),
        (b"sent " + pings(b"1").strip() * 21, "20 messages"),
    ],
    ids=range(6),
)
def test_a_file_of_too_many_small_parts_is_refused(monkeypatch, data, limit):
    monkeypatch.setattr(reader, "MAX_LINES", 100)
    monkeypatch.setattr(reader, "MAX_VALUES", 100)
    for module in (capture, plain):
        monkeypatch.setattr(module, "MAX_MESSAGES", 20)
    with pytest.raises(UnreadableCapture, match=f"limit of {limit}"):
        reader.read(data)


@seeded
@given(bytes_of(b"{", b"}", b"[", b"]", b",", b"\n", b"data:", b"1", HEAD, LINES, STREAM))
def test_arbitrary_bytes_get_a_report_or_a_refusal(data):
    try:
        report.as_json(entries(data))
    except UnreadableCapture as error:
        assert str(error)
