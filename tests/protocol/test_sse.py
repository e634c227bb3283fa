import json

import pytest
from hypothesis import given

from mcp_sub_server.protocol import sse
from tests.protocol.invariants import hold_sse, pieces
from tests.protocol.strategies import bytes_of, chunk_sizes, json_values, seeded

BOM = b"\xef\xbb\xbf"


def test_the_bytes_that_are_written():
    assert sse.encode(b"{}") == b"event: message\ndata: {}\n\n"
    assert (
        sse.encode(b"/m", event="endpoint", event_id="7") == b"id: 7\nevent: endpoint\ndata: /m\n\n"
    )
    assert sse.priming("7") == b"id: 7\ndata:\n\n"
    assert sse.retry(500) == b"retry: 500\n\n"


@pytest.mark.rule("sse.lines", "sse.fields")
@pytest.mark.parametrize(
    ("stream", "data"),
    [
        (b"data: a\r\n\r\ndata: b\r\rdata: c\n\n", [b"a", b"b", b"c"]),
        (b"data:a\ndata\ndata:  b\n\n", [b"a\n\n b"]),
        (BOM + b"data: a\n\n" + BOM + b"data: b\n\n", [b"a"]),
        (BOM * 2 + b"data: a\n\n", []),
        (b": data: a\nData: b\ndata : c\n\n", []),
        (sse.KEEP_ALIVE + sse.priming("1"), [b""]),
        ("data: a\u2028b\x85c\n\n".encode(), ["a\u2028b\x85c".encode()]),
        (b"data: never ended\n", []),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_streams_are_read_as_the_standard_says(stream, data, size):
    parser = sse.Parser()
    assert [event.data for piece in pieces(stream, size) for event in parser.feed(piece)] == data


def test_an_id_lasts_and_a_type_does_not():
    stream = b"id: 1\nevent: e\ndata: a\n\nid: \0\ndata: b\n\nid\ndata: c\n\n"
    assert sse.Parser().feed(stream) == [
        sse.Event("e", b"a", "1", 3),
        sse.Event("message", b"b", "1", 6),
        sse.Event("message", b"c", None, 9),
    ]


def test_the_id_of_an_unfinished_event_is_not_one_to_resume_from():
    parser = sse.Parser()
    parser.feed(b"id: 1\n\nid: 2\ndata: cut")
    assert parser.last_event_id == "1"
    assert [event.id for event in parser.feed(b"\n\n")] == ["2"]


def test_retry_is_digits_alone():
    parser = sse.Parser()
    parser.feed(b"retry: 20\nretry: -1\nretry: 1.5\nretry:\nretry: " + b"9" * 5000 + b"\n")
    assert parser.retry_ms == 20


@pytest.mark.parametrize("stream", [b"x" * 101, b"data: x\n" * 60, b"id: " + b"x" * 101 + b"\n"])
@pytest.mark.parametrize("size", [1, 1000])
def test_the_limit_holds_however_the_bytes_arrive(stream, size):
    parser = sse.Parser(100)
    with pytest.raises(sse.EventTooLarge, match="100 bytes"):
        for piece in pieces(stream, size):
            parser.feed(piece)


@seeded
@given(
    bytes_of(*b"data: |data:x\n|id:|event:|retry:1|\n|\n\n|\r|\r\n|:| |\0".split(b"|"), BOM),
    chunk_sizes,
)
def test_arbitrary_bytes_cut_anywhere(data, size):
    hold_sse(data, size)


@seeded
@given(json_values)
def test_any_json_comes_through(value):
    data = json.dumps(value, ensure_ascii=False).encode()
    assert [event.data for event in sse.Parser().feed(sse.encode(data))] == [data]
