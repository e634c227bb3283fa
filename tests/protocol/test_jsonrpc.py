import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Kind
from tests.protocol.invariants import hold_jsonrpc
from tests.protocol.strategies import bytes_of, json_values, near_messages, seeded


def failure_of(data):
    with pytest.raises(ProtocolError) as caught:
        jsonrpc.parse(data)
    return caught.value


@pytest.mark.rule("json.syntax", "rpc.errors")
@pytest.mark.parametrize(
    "data",
    [b"", b"{", b"{}{}", b"\xef\xbb\xbf{}", b'"\xff"', b'"\\ud800"', b"NaN", b"[1,]", b'"\n"'],
)
def test_what_is_not_json_is_a_parse_error(data):
    assert (failure_of(data).code, failure_of(data).status) == (-32700, 400)


@pytest.mark.rule("json.syntax")
def test_every_spelling_is_read():
    data = b' {\r\n"\\u0069d"\t: 1E0, "s":"\\ud83d\\ude00\\/\xe2\x80\xa8"} '
    assert jsonrpc.parse(data) == {"id": 1, "s": "\U0001f600/\u2028"}


@pytest.mark.rule("json.limits")
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_nesting_is_refused_just_past_the_limit(opening, closing):
    assert jsonrpc.parse(opening * 64 + b"1" + closing * 64)
    for levels in (65, 100_000):
        failure = failure_of(opening * levels + b"1" + closing * levels)
        assert (failure.code, failure.status) == (-32600, 400)
        assert "the limit is 64" in failure.message


def test_many_brackets_are_not_depth():
    value = [[]] * 100 + ["[" * 100]
    assert jsonrpc.parse(json.dumps(value).encode()) == value


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ({"method": "m", "id": 1}, Kind.REQUEST),
        ({"method": "m", "id": None}, Kind.REQUEST),
        ({"method": "m"}, Kind.NOTIFICATION),
        ({"result": None}, Kind.RESULT),
        ({"error": None}, Kind.ERROR),
        ({"result": {}, "error": {}}, None),
        ({"method": "m", "result": {}}, None),
        ({"id": 1}, None),
        (["method"], None),
    ],
)
def test_a_message_is_classified_by_its_members(message, kind):
    assert jsonrpc.classify(message) is kind


@pytest.mark.parametrize(
    ("spelled", "echoed"),
    [
        *[(b"0", 0), (b'""', ""), (b"1.0", 1), (b"18446744073709551615", 2**64 - 1)],
        *[(bad, None) for bad in (b"true", b"null", b"1.5", b"[]", b"18446744073709551617")],
    ],
)
def test_an_id_is_echoed_only_if_it_would_go_back_unchanged(spelled, echoed):
    assert jsonrpc.readable_id(jsonrpc.parse(b'{"method":"m","id":%b}' % spelled)) == echoed


def test_a_response_has_no_id_to_answer():
    assert jsonrpc.readable_id({"id": 1, "result": {}}) is None


def test_builders_leave_out_absent_params_and_keep_empty_ones():
    assert jsonrpc.request(0, "m") == {"jsonrpc": "2.0", "id": 0, "method": "m"}
    assert jsonrpc.notification("m", {}) == {"jsonrpc": "2.0", "method": "m", "params": {}}
    assert jsonrpc.result("", {}) == {"jsonrpc": "2.0", "id": "", "result": {}}


def test_an_unreadable_id_is_null_until_it_may_be_left_out():
    ids = [jsonrpc.error(None, refusal("no"), each).get("id", "absent") for each in revisions.ALL]
    assert ids == [None, None, None, "absent", "absent"]


@seeded
@given(st.binary() | bytes_of(b"{", b"}", b"[", b"]", b'"id"', b":", b",", b"1", b"e9", b"\\u"))
def test_arbitrary_bytes(data):
    hold_jsonrpc(data)


@seeded
@given(json_values | near_messages)
def test_arbitrary_json(value):
    hold_jsonrpc(json.dumps(value).encode())
