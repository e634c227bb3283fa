"""schemas/ gives the same answers as the official files. See docs/reference/schemas.md."""

import copy
import json
import re
from functools import cache

import pytest

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.schema import BUILT_IN, Schema
from tests.support.official import Official, official
from tests.support.outside import official_schemas
from tests.support.samples import Generator, near_misses

every_revision = pytest.mark.parametrize("revision", revisions.ALL, ids=str)

# How full each generated value is: mostly whole, so that every branch of a union is reached.
FULLNESS = (0.0, 0.5, *[1.0] * 22)


@cache
def oracle(revision):
    """The official schema with the deliberate differences made, and no other."""
    schema = Official(revision.name, copy.deepcopy(official(revision.name).document))
    definitions = schema.definitions
    if "JSONValue" in definitions:
        definitions["JSONValue"]["anyOf"].append({"type": ["number", "null"]})
    if "ElicitResult" in definitions:
        answer = definitions["ElicitResult"]["properties"]["content"]["additionalProperties"]
        answer.get("anyOf", [answer])[-1]["type"].append("number")
    # The oldest three define a request without its envelope, where ours include it.
    if "JSONRPCError" in definitions:
        for name, node in definitions.items():
            if kind := re.fullmatch("(?!JSONRPC).+(Request|Notification)", name):
                node["allOf"] = [{"$ref": schema.pointer(f"JSONRPC{kind[1]}")}]
    return schema


def shared_names(revision):
    return [name for name in BUILT_IN[revision].definitions if name in oracle(revision).definitions]


def values_for(name, *sources):
    for definitions in sources:
        generator, seen = Generator(definitions, seed=name), set()
        for fullness in FULLNESS:
            yield from near_misses(generator.sample(name, fullness), seen, generator.choices)


def compare(ours, name, values):
    """The first value that gets two answers, as text, and the answers given until then."""
    theirs = oracle(ours.revision)
    ours_accepts = ours.checker(name).is_valid
    theirs_accepts = theirs.validator({"$ref": theirs.pointer(name)}).is_valid
    answers = set()
    for value in values:
        answer = ours_accepts(value)
        if answer != theirs_accepts(value):
            return f"only {'ours' if answer else 'the official'} {name} accepts {value}", answers
        answers.add(answer)
    return None, answers


def difference(ours, name):
    values = values_for(name, ours.definitions, oracle(ours.revision).definitions)
    return compare(ours, name, values)


def reached_from(names, definitions):
    reached, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += re.findall(r'"#/\$defs/(\w+)"', json.dumps(definitions[name]))
    return reached


@every_revision
def test_generated_and_mutated_values_get_the_same_answer(revision):
    for name in shared_names(revision):
        found, answers = difference(BUILT_IN[revision], name)
        assert found is None
        assert answers == {True, False}, f"{name} was tried from one side only"


@every_revision
def test_no_definition_escapes_the_comparison(revision):
    # Some have no official name in this revision, and are compared as part of those that do.
    definitions = BUILT_IN[revision].definitions
    assert reached_from(shared_names(revision), definitions) == set(definitions)


def test_official_examples_are_valid_and_their_near_misses_get_the_same_answer():
    ours = BUILT_IN[revisions.NEWEST]
    files = sorted((official_schemas() / revisions.NEWEST.name / "examples").glob("*/*.json"))
    assert len(files) == 129
    compared, invalid = 0, {}
    for file in files:
        name, example = file.parent.name, json.loads(file.read_text("utf-8"))
        if name.endswith("ResultResponse") and name not in ours.definitions:
            assert ours.check_envelope(example) is None, file
            name, example = name.removesuffix("Response"), example["result"]
        if name in ours.definitions:
            if violation := ours.checker(name).check(example):
                invalid[file.name] = violation.path
            assert compare(ours, name, near_misses(example, set()))[0] is None
            compared += 1
    assert compared == 122
    # It passes officially only because its envelope's union accepts any result.
    assert invalid == {"read-resource-result-response.json": "$.ttlMs"}


@every_revision
def test_the_table_of_methods_is_the_official_one_but_for_tasks(revision):
    theirs = official(revision.name)
    expected = {
        (side.lower(), method, kind == "Request")
        for side in ("Client", "Server")
        for kind in ("Request", "Notification")
        for method in theirs.methods(side + kind)
        if not re.search("tasks/|elicitation/complete", method)
    }
    methods = METHODS[revision].values()
    assert expected == {
        (sender, method.name, method.result is not None)
        for method in methods
        for sender in method.senders
    }
    for method in methods:
        assert theirs.definitions[method.definition]["properties"]["method"]["const"] == method.name
        own_result = method.definition.removesuffix("Request") + "Result"
        if method.result:
            assert method.result == (
                own_result if own_result in theirs.definitions else "EmptyResult"
            )


@pytest.mark.parametrize(
    ("revision", "name", "value"),
    [
        (revisions.V2026_07_28, "JSONObject", {"ratio": 0.5}),
        (revisions.V2026_07_28, "JSONObject", {"nothing": None}),
        *[
            (revision, "ElicitResult", {"action": "accept", "content": {"ratio": 0.5}})
            for revision in revisions.span(revisions.V2025_06_18)
        ],
    ],
    ids=str,
)
def test_each_deliberate_difference_is_still_one(revision, name, value):
    theirs = official(revision.name)
    assert BUILT_IN[revision].checker(name).is_valid(value)
    assert not theirs.validator({"$ref": theirs.pointer(name)}).is_valid(value)


def changes(node):
    """(node, keyword, new value) for each small change that could be made to a definition."""
    for keyword, value in node.items():
        if keyword == "required" and isinstance(value, list):
            for name in value:
                if name != "method":  # the envelope requires it too, so nothing would change
                    yield node, keyword, [other for other in value if other != name]
        elif keyword == "enum":
            yield node, keyword, value[:-1]
        elif keyword == "type" and value != "object":
            yield node, keyword, {"integer": "number", "number": "integer"}.get(str(value), "null")
        elif keyword in ("minimum", "maximum", "maxItems"):
            yield node, keyword, value + 1
        elif keyword in ("const", "format"):
            yield node, keyword, "another"
        elif keyword == "properties":
            for child in value.values():
                yield from changes(child)
        elif keyword in ("items", "additionalProperties"):
            yield from changes(value)
        elif keyword in ("anyOf", "allOf"):
            for child in value:
                yield from changes(child)


def is_caught(revision, document, name, change):
    node, keyword, value = change
    original, node[keyword] = node[keyword], value
    try:
        changed = Schema(revision, document)
        names = [name] if name in shared_names(revision) else shared_names(revision)
        users = (user for user in names if name in reached_from([user], changed.definitions))
        return any(difference(changed, user)[0] for user in users)
    finally:
        node[keyword] = original


@every_revision
def test_every_small_change_to_our_schema_is_caught(revision):
    document = copy.deepcopy(BUILT_IN[revision].document)
    made = [(name, change) for name, node in document["$defs"].items() for change in changes(node)]
    assert len(made) > 200
    assert [entry for entry in made if not is_caught(revision, document, *entry)] == []


@pytest.mark.parametrize(
    ("name", "older", "newer"),
    [
        ("ServerCapabilities", revisions.V2024_11_05, revisions.V2025_03_26),
        ("Resource", revisions.V2025_03_26, revisions.V2025_06_18),
        ("Implementation", revisions.V2025_06_18, revisions.V2025_11_25),
        ("CompleteResult", revisions.V2025_11_25, revisions.V2026_07_28),
    ],
    ids=str,
)
def test_a_member_given_to_the_wrong_revision_is_caught(name, older, newer):
    assert difference(Schema(older, BUILT_IN[newer].document), name)[0]
    assert difference(Schema(newer, BUILT_IN[older].document), name)[0]
