import pytest
from hypothesis import given

from mcp_sub_server.protocol.transports import LineSplitter
from tests.protocol.invariants import hold_lines
from tests.protocol.strategies import bytes_of, chunk_sizes, seeded


@pytest.mark.rule("stdio.lines")
def test_only_a_line_feed_ends_a_line():
    splitter = LineSplitter(100)
    assert splitter.feed("a\u2028b\r\n\nc".encode()) == ["a\u2028b\r".encode(), b""]
    assert splitter.feed(b"d\n") == [b"cd"]


def test_a_long_line_is_reported_at_once_and_once():
    splitter = LineSplitter(3)
    assert splitter.feed(b"abc\nabcd") == [b"abc", None]
    assert splitter.feed(b"efghij") == []
    assert splitter.feed(b"k\nok\n") == [b"ok"]


@seeded
@given(bytes_of(b"\n", b"\r", b"x" * 20), chunk_sizes)
def test_arbitrary_bytes_cut_anywhere(data, size):
    hold_lines(data, size)
