"""Checking a frame against its revision: the envelope, then the method's own definition.

Validating against the official unions proves little, since they accept nearly any object.
"""

from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import orjson

from mcp_sub_server.protocol import errors, revisions
from mcp_sub_server.protocol.jsonrpc import Json, Kind, classify
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import Checker, Violation, show

_ERROR_DEFINITIONS = {
    errors.HEADER_MISMATCH: "HeaderMismatchError",
    errors.MISSING_CAPABILITY: "MissingRequiredClientCapabilityError",
    errors.UNSUPPORTED_VERSION: "UnsupportedProtocolVersionError",
}


class Schema:
    """The definitions of one revision, each compiled when it is first needed."""

    def __init__(self, revision: Revision, document: Json) -> None:
        self.revision = revision
        self.document = document
        self._section = "$defs" if "$defs" in document else "definitions"
        self.definitions: Json = document[self._section]
        self._methods = METHODS[revision]
        self._envelopes = {
            Kind.REQUEST: "JSONRPCRequest",
            Kind.NOTIFICATION: "JSONRPCNotification",
            Kind.RESULT: revision.result_envelope,
            Kind.ERROR: revision.error_envelope,
        }
        # Each is compiled once.
        self.checker = cache(self._checker)
        self.envelope_checker = cache(self._envelope_checker)
        self.notification_checker = cache(self._notification_checker)
        self.result_checker = cache(self._result_checker)

    def _checker(self, definition: str) -> Checker:
        return Checker(definition, {**self.document, **self._reference(definition)})

    def _envelope_checker(self, kind: Kind) -> Checker:
        return self.checker(self._envelopes[kind])

    def _notification_checker(self, method: str) -> Checker:
        """The envelope and the definition of a known notification, checked in one pass."""
        definition = self._methods[method].definition
        both = [self._reference(self._envelopes[Kind.NOTIFICATION]), self._reference(definition)]
        return Checker(definition, {**self.document, "allOf": both})

    def _result_checker(self, method: str) -> Checker:
        """The envelope and the complete result of a known request, checked in one pass."""
        definition = self._methods[method].result
        assert definition is not None
        result = {"properties": {"result": self._reference(definition)}}
        both = [self._reference(self._envelopes[Kind.RESULT]), result]
        return Checker(definition, {**self.document, "allOf": both})

    def _reference(self, definition: str) -> Json:
        return {"$ref": f"#/{self._section}/{definition}"}

    def check_envelope(self, message: Any) -> Violation | None:
        kind = classify(message)
        if kind is None:
            expected = "an object with exactly one of method, result and error"
            return Violation("JSONRPCMessage", "$", expected, show(message))
        return self.envelope_checker(kind).check(message)

    def definition_of(self, message: Json, answers: str | None = None) -> str | None:
        """The definition that a sound envelope must also meet, or None if we have none for it.

        A response does not name its method, so `answers` does.
        """
        if "method" in message:
            method = self._methods.get(message["method"])
            return method.definition if method else None
        if "error" in message:
            special = self.revision.modern and _ERROR_DEFINITIONS.get(message["error"]["code"])
            return special or self.revision.error_envelope
        method = self._methods.get(answers or "")
        if method is None:
            return None
        unfinished = message["result"].get("resultType") == "input_required"
        if unfinished and method.may_need_input and self.revision.modern:
            return "InputRequiredResult"
        return method.result

    def check_body(self, message: Json, definition: str) -> Violation | None:
        if "result" in message:
            return self.checker(definition).check(message["result"], "$.result")
        if "method" in message and (violation := self._check_id(message, definition)):
            return violation
        return self.checker(definition).check(message)

    def check(self, message: Any, answers: str | None = None) -> Violation | None:
        """The first thing wrong with a frame. An unknown method has only its envelope checked."""
        if violation := self.check_envelope(message):
            return violation
        definition = self.definition_of(message, answers)
        return self.check_body(message, definition) if definition else None

    def _check_id(self, message: Json, definition: str) -> Violation | None:
        # No definition forbids an id on a notification, and older ones demand none of a request.
        is_request = definition.endswith("Request")
        if is_request == ("id" in message):
            return None
        if is_request:
            return Violation(definition, "$.id", "a value", "nothing")
        return Violation(definition, "$.id", "no id on a notification", show(message["id"]))


class Schemas(dict[Revision, Schema]):
    """A schema for each revision: ours, or the official ones if `folder` holds them."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self._folder = folder

    def __missing__(self, revision: Revision) -> Schema:
        if self._folder is None:
            document = _our_document(revision)
        else:
            text = (self._folder / revision.name / "schema.json").read_text("utf-8-sig")
            document = orjson.loads(text)
        schema = self[revision] = Schema(revision, document)
        return schema


BUILT_IN = Schemas()


@cache
def _our_definitions() -> Json:
    files = (resources.files("mcp_sub_server") / "schemas").iterdir()
    documents = [orjson.loads(file.read_bytes()) for file in files if file.name.endswith(".json")]
    return dict(sorted(item for document in documents for item in document["$defs"].items()))


def _our_document(revision: Revision) -> Json:
    definitions = _narrow(_our_definitions(), revision)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "$defs": definitions}


def _narrow(node: Any, revision: Revision) -> Any:
    """Keep what `x-since` and `x-until` give to `revision`, and join the files into one."""
    if isinstance(node, list):
        return [_narrow(item, revision) for item in node if _belongs(item, revision)]
    if not isinstance(node, dict):
        return node
    kept = {
        key: _narrow(value, revision)
        for key, value in node.items()
        if key not in ("x-since", "x-until") and _belongs(value, revision)
    }
    if "$ref" in kept:
        kept["$ref"] = "#" + kept["$ref"].partition("#")[2]
    if kept.get("allOf") == []:
        del kept["allOf"]
    return kept


def _belongs(node: Any, revision: Revision) -> bool:
    if not isinstance(node, dict) or not ("x-since" in node or "x-until" in node):
        return True
    first = revisions.BY_NAME[node.get("x-since", revisions.ALL[0].name)]
    last = revisions.BY_NAME[node.get("x-until", revisions.NEWEST.name)]
    return revision in revisions.span(first, last)
