import pytest

from mcp_sub_server.protocol import errors


def test_data_is_left_out_only_when_there_is_none():
    assert errors.ProtocolError(1, "m").to_json() == {"code": 1, "message": "m"}
    assert errors.ProtocolError(1, "m", {}).to_json() == {"code": 1, "message": "m", "data": {}}


@pytest.mark.rule("rpc.codes")
def test_our_own_code_is_outside_the_reserved_range():
    failure = errors.limit_reached("streams", 3)
    assert not -32768 <= failure.code <= -32000
    assert (failure.status, failure.message) == (429, "too many streams: the limit is 3")


def test_only_long_text_is_cut():
    assert [errors.shorten(text, 3) for text in ("abc", "abcd")] == ["abc", "abc..."]
