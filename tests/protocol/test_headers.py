import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_sub_server.protocol import headers
from tests.protocol.invariants import hold_headers
from tests.protocol.strategies import bytes_of, json_values, seeded


@pytest.mark.rule("c.headers")
@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("test://a/b c", "test://a/b c"),
        ("", ""),
        ("é", "=?base64?w6k=?="),
        (" a", "=?base64?IGE=?="),
        ("a\r\nb", "=?base64?YQ0KYg==?="),
        ("=?base64?YQ==?=", "=?base64?PT9iYXNlNjQ/WVE9PT89?="),
        ("=?BASE64?YQ==?=", "=?BASE64?YQ==?="),
    ],
)
def test_a_value_is_wrapped_only_when_it_must_be(value, sent):
    assert headers.encode_value(value) == sent
    assert headers.decode_value(sent) == value


@pytest.mark.rule("http.header-mismatch")
@pytest.mark.parametrize(
    "sent", ["é", "a\n", "\x7f", "\udcff", "=?base64?YQ?=", "=?base64?Y Q==?=", "=?base64?/w==?="]
)
def test_a_malformed_value_is_refused(sent):
    with pytest.raises(ValueError, match="base64"):
        headers.decode_value(sent)


def test_marked_arguments_are_found_through_properties_alone():
    marked = {"type": "string", "x-mcp-header": "Zone"}
    schema = {
        "properties": {
            "place": {"properties": {"zone": marked}},
            "absent": {"x-mcp-header": "Absent"},
            "list": {"items": {"x-mcp-header": "Item"}},
            "anything": True,
        }
    }
    found = headers.mirrored_arguments(schema, {"place": {"zone": "z"}, "list": ["i"]})
    assert found == {"Mcp-Param-Zone": "z", "Mcp-Param-Absent": None}


@pytest.mark.rule("http.semantics")
@pytest.mark.parametrize(
    ("accept", "types"),
    [
        ("application/json, text/event-stream", {"application/json", "text/event-stream"}),
        ("Text/Event-Stream ; q=0.5,*/*", {"text/event-stream", "*/*"}),
        ("*/*;q=0, text/*;Q=0.000 , application/*;q=0.001", {"application/*"}),
        ("a/b,,text/*", {"text/*"}),
        ("", set()),
    ],
)
def test_accept_lists_the_types_with_a_weight(accept, types):
    assert headers.accepted_types(accept) == types


@seeded
@given(bytes_of(b"=?base64?", b"?=", b"YQ==", b"w6k=", b" ", b",", b";q=0", b"\t", b"A/b"))
def test_arbitrary_bytes(data):
    hold_headers(data.decode(errors="surrogateescape"))  # as aiohttp hands them over


@seeded
@given(st.text())
def test_arbitrary_text(text):
    hold_headers(text)


@seeded
@given(json_values)
def test_arguments_of_any_shape(value):
    schema = {"properties": {"id": {"x-mcp-header": "Id", "properties": value}}}
    expected = value.get("id") if isinstance(value, dict) else None
    assert headers.mirrored_arguments(schema, value) == {"Mcp-Param-Id": expected}
