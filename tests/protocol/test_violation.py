import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.schema import BUILT_IN, Checker, json_path, show
from tests.protocol.strategies import json_values, near_messages, seeded

SCHEMA = BUILT_IN[revisions.NEWEST]


@pytest.mark.parametrize(
    ("definition", "value", "text"),
    [
        ("RequestId", None, "$: expected string or integer, got null"),
        ("Resource", {"uri": "a:b"}, "$.name: expected a value, got nothing"),
        ("Root", {"uri": "a b"}, '$.uri: expected a uri, got "a b"'),
        ("Root", {"uri": "a:b\n"}, '$.uri: expected a uri, got "a:b\\n"'),
        ("Role", "me", '$: expected one of "user", "assistant", got "me"'),
        ("Annotations", {"priority": 2}, "$.priority: expected maximum 1, got 2"),
        ("BlobResourceContents", {"uri": "a:b", "blob": "é"}, '$.blob: expected base64, got "é"'),
        (
            "ContentBlock",
            {"type": "image", "data": ""},
            "$.mimeType: expected a value, got nothing",
        ),
        ("ContentBlock", {"type": "text", "text": 1}, "$.text: expected string, got 1"),
        (
            "ContentBlock",
            {"type": "video", "text": ""},
            '$.type: expected one of "text", "image", "audio", "resource_link", "resource", '
            'got "video"',
        ),
    ],
)
def test_says_where_what_was_expected_and_what_came(definition, value, text):
    assert str(SCHEMA.checker(definition).check(value)) == text


def test_a_member_too_many_is_named():
    checker = Checker("T", {"properties": {"a": {}}, "additionalProperties": False})
    assert str(checker.check({"b": 1})) == '$: expected only the members a, got "b"'


def test_a_large_value_wrong_in_many_places_gets_a_short_answer():
    value = {"resultType": "complete", "roots": [{"uri": 1}] * 50_000}
    violation = SCHEMA.checker("ListRootsResult").check(value, "$.result")
    assert (violation.path, violation.got) == ("$.result.roots[0].uri", "1")


def test_a_peers_text_is_quoted_and_cut():
    assert json_path(["a", 0, "b/c", "\x1b\n"]) == '$.a[0]["b/c"]["\\u001b\\n"]'
    assert len(show("x" * 10_000)) < 100


@seeded
@given(json_values | near_messages, st.sampled_from(["JSONRPCRequest", "RequestId", "JSONObject"]))
def test_both_validators_give_one_answer_for_arbitrary_json(value, definition):
    value = orjson.loads(json.dumps(value))  # as it would arrive: long integers become floats
    checker = SCHEMA.checker(definition)
    assert (
        checker.is_valid(value) == checker.explainer.is_valid(value) == (not checker.check(value))
    )
