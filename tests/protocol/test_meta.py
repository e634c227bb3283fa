import json

import pytest

from mcp_sub_server.protocol import meta
from tests.support.official import official


@pytest.mark.parametrize("message", [None, [], {}, {"params": []}, {"params": {"_meta": "text"}}])
def test_a_message_of_any_shape_has_an_object(message):
    assert meta.of(message) == {}


def test_the_object_is_that_of_params():
    assert meta.of({"_meta": {"a": 1}, "params": {"_meta": {"b": 2}}}) == {"b": 2}


def test_each_key_is_spelled_as_in_the_official_schema():
    keys = [value for name, value in vars(meta).items() if name.isupper()]
    keys.remove(meta.RELATED_TASK)  # which 2025-11-25 names in a description only
    assert meta.RELATED_TASK in json.dumps(official("2025-11-25").document)
    text = json.dumps(official("2026-07-28").document)
    assert len(keys) == 6 and all(f'"{key}":' in text for key in keys)
