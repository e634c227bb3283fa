import jsonschema
import pytest

from mcp_sub_server.protocol import jsonrpc, meta, revisions
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.revisions import NEWEST, V2024_11_05, V2025_11_25
from mcp_sub_server.protocol.schema import BUILT_IN, Schemas
from tests.support.outside import official_schemas
from tests.support.samples import Generator, near_misses

META = {meta.PROTOCOL_VERSION: "2026-07-28", meta.CLIENT_CAPABILITIES: {}}
UNSUPPORTED = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32022, "message": "m"}}


@pytest.mark.parametrize("revision", revisions.ALL, ids=str)
def test_each_revision_is_a_valid_json_schema(revision):
    jsonschema.Draft202012Validator.check_schema(BUILT_IN[revision].document)
    assert "x-since" not in str(BUILT_IN[revision].document)


@pytest.mark.rule("rpc.schema")
@pytest.mark.parametrize(
    ("revision", "message", "answers", "path"),
    [
        # The first six pass the official JSONRPCMessage.
        (V2025_11_25, jsonrpc.request(None, "ping"), None, "$.id"),
        (V2025_11_25, jsonrpc.request(1, "resources/read", {"uri": 1}), None, "$.params.uri"),
        (V2025_11_25, {**UNSUPPORTED, "result": {}}, None, "$"),
        (V2025_11_25, jsonrpc.result(1, {}), "resources/read", "$.result.contents"),
        (V2024_11_05, jsonrpc.notification("ping"), None, "$.id"),
        (V2024_11_05, jsonrpc.request(1, "notifications/initialized"), None, "$.id"),
        (NEWEST, jsonrpc.request(1, "tools/list", {}), None, "$.params._meta"),
        (NEWEST, jsonrpc.request(1, "tools/list", {"_meta": META}), None, None),
        (NEWEST, UNSUPPORTED, None, "$.error.data"),
        (V2025_11_25, UNSUPPORTED, None, None),
        (NEWEST, jsonrpc.result(1, {"resultType": "input_required"}), "tools/call", None),
        (NEWEST, jsonrpc.result(1, {"resultType": "input_required"}), "tools/list", "$.result."),
    ],
)
def test_the_envelope_and_then_the_methods_own_definition(revision, message, answers, path):
    violation = BUILT_IN[revision].check(message, answers)
    assert violation is None if path is None else violation.path.startswith(path)


def test_an_unknown_method_has_no_definition():
    schema = BUILT_IN[NEWEST]
    assert schema.definition_of(jsonrpc.request(1, "ping")) is None
    assert schema.definition_of(jsonrpc.result(1, {}), "ping") is None


@pytest.mark.parametrize("revision", revisions.ALL, ids=str)
def test_the_official_files_can_stand_in_for_ours(revision):
    ours, theirs = BUILT_IN[revision], Schemas(official_schemas())[revision]
    generator = Generator(ours.definitions, seed=1)
    for method in METHODS[revision].values():
        frames = [generator.sample(method.definition, 0)]
        if method.result:
            frames.append(jsonrpc.result(1, generator.sample(method.result, 0)))
        for frame in frames:
            assert theirs.check(frame, method.name) is None
            for key in frame:
                broken = {**frame, key: None}
                assert theirs.check(broken, method.name) and ours.check(broken, method.name)


@pytest.mark.parametrize("revision", revisions.ALL, ids=str)
def test_both_validators_give_one_answer(revision):
    schema, answers = BUILT_IN[revision], set()
    generator = Generator(schema.definitions, seed=revision.name)
    for name in schema.definitions:
        checker = schema.checker(name)
        for number, value in enumerate(near_misses(generator.sample(name, 0.5), set())):
            if number % 23 == 0:  # jsonschema is slow; the stride walks through all the probes
                answer = checker.is_valid(value)
                assert checker.explainer.is_valid(value) == answer, (name, value)
                answers.add(answer)
    assert answers == {True, False}
