"""The official schemas as an oracle. It uses none of the package, so it shares none of its bugs."""

import base64
import json
from functools import cache

import jsonschema_rs

from tests.support.outside import official_schemas

REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")

_MODERN_ERRORS = {
    -32020: "HeaderMismatchError",
    -32021: "MissingRequiredClientCapabilityError",
    -32022: "UnsupportedProtocolVersionError",
}
# These hold a tool author's JSON Schema, in which any keyword may stand.
_FREE_FORM = ("inputSchema", "outputSchema")


def assert_official(message, revision_name, answers=None):
    """Fail unless a server may send `message` in that revision, with no newer field in it.

    `answers` is the method that a result answers. For a batch it may map each id to its method.
    """
    __tracebackhide__ = True
    schema = official(str(revision_name))
    if isinstance(message, list):
        assert "JSONRPCBatchResponse" in schema.definitions, f"{schema.name} has no batches"
        assert message, "a batch is empty"
        for item in message:
            method = answers.get(item.get("id")) if isinstance(answers, dict) else answers
            assert_official(item, revision_name, method)
        return
    assert isinstance(message, dict), f"not an object: {message!r}"
    assert len({"method", "result", "error"} & set(message)) == 1, f"of no one kind: {message}"
    if "error" in message and message.get("id", 0) is None and schema.name < "2025-11-25":
        # The one exception: JSON-RPC's null id, where the schema leaves no valid frame.
        message = {**message, "id": 0}

    parts = schema.parts(message, answers)
    for path, value, name in parts:
        for error in schema.validator({"$ref": schema.pointer(name)}).iter_errors(value):
            where = _spell((*path, *error.instance_path))
            raise AssertionError(f"{name} of {schema.name}, at {where}: {error.message}\n{message}")
    leaked = sorted(map(_spell, _leaks(schema, parts)))
    assert not leaked, f"newer than {schema.name}: {', '.join(leaked)}\n{message}"


class Official:
    """One official schema file."""

    def __init__(self, name, document):
        self.name = name
        self.document = document
        self._section = "$defs" if "$defs" in document else "definitions"
        self.definitions = document[self._section]
        self._validators = {}

    def pointer(self, name):
        return f"#/{self._section}/{name}"

    def validator(self, node):
        key = json.dumps(node)
        if key not in self._validators:
            self._validators[key] = jsonschema_rs.validator_for(
                {**self.document, "allOf": [node]},
                validate_formats=True,
                formats={"byte": _is_base64},
            )
        return self._validators[key]

    def methods(self, union):
        """Method -> definition, for a union such as ServerNotification."""
        node = self.definitions.get(union, {})
        if "properties" in node:  # a union of one is written out
            return {node["properties"]["method"]["const"]: union}
        names = [_target(branch) for branch in node.get("anyOf", ())]
        return {self.definitions[name]["properties"]["method"]["const"]: name for name in names}

    def parts(self, message, answers):
        """(path, value, definition) for the envelope, and for the method's own definition."""
        if "method" in message:
            kind = "Request" if "id" in message else "Notification"
            name = self.methods(f"Server{kind}").get(message["method"])
            assert name, f"no server {kind.lower()} {message['method']!r} in {self.name}"
            return [((), message, f"JSONRPC{kind}"), ((), message, name)]
        if "error" in message:
            parts = [((), message, self._first("JSONRPCErrorResponse", "JSONRPCError"))]
            error = message["error"]
            name = _MODERN_ERRORS.get(error.get("code")) if isinstance(error, dict) else None
            return [*parts, ((), message, name)] if name in self.definitions else parts
        envelope = self._first("JSONRPCResultResponse", "JSONRPCResponse")
        result = message["result"]
        return [((), message, envelope), (("result",), result, self._result_name(result, answers))]

    def _result_name(self, result, answers):
        assert answers, "say which method this result answers"
        request = self.methods("ClientRequest").get(answers)
        assert request, f"no client request {answers!r} in {self.name}"
        stem = request.removesuffix("Request")
        if "InputRequiredResult" in self.definitions and isinstance(result, dict):
            result_type = result.get("resultType", "complete")
            if result_type != "complete":
                allowed = json.dumps(self.definitions.get(f"{stem}ResultResponse"))
                assert result_type == "input_required" and "InputRequiredResult" in allowed, (
                    f"{answers} cannot have the resultType {result_type!r}"
                )
                return "InputRequiredResult"
        return self._first(f"{stem}Result", "EmptyResult")

    def _first(self, *names):
        return next(name for name in names if name in self.definitions)

    def walk(self, path, value, node):
        """(path, value, node) for each schema node that describes `value` or something in it."""
        yield path, value, node
        if "$ref" in node:
            yield from self.walk(path, value, self.definitions[_target(node)])
        for branch in node.get("allOf", ()):
            yield from self.walk(path, value, branch)
        for branch in node.get("anyOf", ()):
            if self.validator(branch).is_valid(value):
                yield from self.walk(path, value, branch)
        if isinstance(value, list) and "items" in node:
            for index, item in enumerate(value):
                yield from self.walk((*path, index), item, node["items"])
        if isinstance(value, dict) and not (path and path[-1] in _FREE_FORM):
            for key, item in value.items():
                child = node.get("properties", {}).get(key, node.get("additionalProperties"))
                if key in node.get("properties", {}) or (child and isinstance(child, dict)):
                    yield from self.walk((*path, key), item, child)


@cache
def official(name):
    path = official_schemas() / name / "schema.json"
    return Official(name, json.loads(path.read_text("utf-8")))


def _leaks(schema, parts):
    """The paths that a newer revision's definitions name and this one's do not."""
    steps = [
        step
        for path, value, name in parts
        for step in schema.walk(path, value, {"$ref": schema.pointer(name)})
    ]
    named = [(path, value, _target(node)) for path, value, node in steps if "$ref" in node]
    in_newer = {
        found
        for newer in map(official, REVISIONS[REVISIONS.index(schema.name) + 1 :])
        for path, value, name in named
        # JSONRPCResponse became a union, whose branches no older frame would meet.
        if name in newer.definitions and name != "JSONRPCResponse"
        for found, _, _ in newer.walk(path, value, newer.definitions[name])
    }
    return in_newer - {path for path, _, _ in steps}


def _target(node):
    return node["$ref"].rpartition("/")[2]


def _spell(path):
    return "$" + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)


def _is_base64(text):
    try:
        base64.b64decode(text, validate=True)
    except ValueError:
        return False
    return True
