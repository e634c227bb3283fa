"""test_schemas_equal_official.py holds the table to the official unions."""

import json

import pytest

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.schema import BUILT_IN
from tests.support.official import official


@pytest.mark.parametrize("revision", revisions.ALL, ids=str)
def test_each_method_has_its_definitions(revision):
    methods = METHODS[revision].values()
    named = {name for method in methods for name in (method.definition, method.result) if name}
    assert named <= set(BUILT_IN[revision].definitions)


def test_input_may_be_asked_for_where_the_official_schema_says():
    definitions = official(revisions.NEWEST.name).definitions
    for method in METHODS[revisions.NEWEST].values():
        response = json.dumps(definitions.get(f"{method.result}Response"))
        assert method.may_need_input == ("InputRequiredResult" in response), method.name
