"""Checking a message against the JSON Schema of its revision, and saying why it fails.

`Schema.check` validates the JSON-RPC envelope first, and then the definition of the message's own
method. Validating against the official unions would prove little, since they accept nearly any
object. Our definitions are in schemas/, one set for all revisions, which `x-since` and `x-until`
narrow to each.

A `Checker` holds one definition in two validators. jsonschema-rs says whether a value is valid,
fast enough for every message. If it is not, jsonschema says why, and that becomes a `Violation`:
where, what was expected, and what came.
"""

import base64
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jsonschema_rs
import orjson

from mcp_sub_server.protocol import errors, revisions
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind, classify
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.revisions import Revision

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

# jsonschema takes about a hundred times longer than jsonschema-rs, too long for a large frame.
_MAX_EXPLAINED_BYTES = 8192


@dataclass(frozen=True, slots=True)
class Violation:
    definition: str
    path: str
    expected: str
    got: str

    def __str__(self) -> str:
        return f"{self.path}: expected {self.expected}, got {self.got}"

    def to_json(self) -> Json:
        return asdict(self)


def show(value: Any) -> str:
    try:
        return shorten(orjson.dumps(value).decode(), 80)
    except TypeError:
        return "a value that cannot be shown as JSON"


def json_path(parts: Iterable[str | int], root: str = "$") -> str:
    return root + "".join(
        f".{part}" if isinstance(part, str) and part.isidentifier() and len(part) < 80
        else f"[{show(part)}]"
        for part in parts
    )  # fmt: skip


def _is_base64(text: str) -> bool:
    try:
        base64.b64decode(text, validate=True)
    except ValueError:
        return False
    return True


@cache
def format_checks() -> dict[str, Callable[[str], bool]]:
    """The formats that MCP's schemas use. Both validators call these, so they cannot differ."""
    built_in = {
        name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid
        for name in ("uri", "uri-template")
    }
    return {**built_in, "byte": _is_base64}


class Checker:
    """One compiled schema."""

    def __init__(self, name: str, schema: Json) -> None:
        self.name = name
        self._schema = schema
        self._fast = jsonschema_rs.validator_for(
            schema, validate_formats=True, formats={"byte": _is_base64}, mask="the value"
        )
        self.is_valid = self._fast.is_valid

    def check(self, value: Any, root: str = "$") -> Violation | None:
        """The first thing wrong with `value`, which stands at `root` in its frame."""
        if self.is_valid(value):
            return None
        if len(orjson.dumps(value)) <= _MAX_EXPLAINED_BYTES:
            for error in self.explainer.iter_errors(value):
                return self._describe(_nearest(error), root)
        return self._locate(value, root)

    @cached_property
    def explainer(self) -> "Validator":
        import jsonschema  # only now: it would add a fifth to the start-up time

        formats = jsonschema.FormatChecker(())
        for name, check in format_checks().items():
            formats.checks(name)(_on_strings(check))
        dialect = jsonschema.validators.validator_for(self._schema)
        return dialect(self._schema, format_checker=formats)

    def _describe(self, error: "ValidationError", root: str) -> Violation:
        path, got, wanted = list(error.absolute_path), show(error.instance), error.validator_value
        match error.validator, wanted:
            case "required", list():
                present: Any = error.instance
                path.append(next(name for name in wanted if name not in present))
                expected, got = "a value", "nothing"
            case "type", str():
                expected = wanted
            case "type", list():
                expected = " or ".join(wanted)
            case "const", _:
                expected = show(wanted)
            case "enum", list():
                expected = "one of " + ", ".join(map(show, wanted))
            case "format", _:
                expected = "base64" if wanted == "byte" else f"a {wanted}"
            case "additionalProperties", False:
                schema: Any = error.schema
                members: Any = error.instance
                known = schema.get("properties", ())
                got = show(next(name for name in members if name not in known))
                expected = "only the members " + ", ".join(known) if known else "no members"
            case _:
                expected = f"{error.validator} {show(wanted)}"
        return Violation(self.name, json_path(path, root), expected, got)

    def _locate(self, value: Any, root: str) -> Violation | None:
        try:
            self._fast.validate(value)
        except jsonschema_rs.ValidationError as error:
            path = json_path(error.instance_path, root)
            expected = f"a valid value ({shorten(error.message)})"
            return Violation(self.name, path, expected, show(error.instance))
        return None


def _on_strings(check: Callable[[str], bool]) -> Callable[[object], bool]:
    return lambda value: not isinstance(value, str) or check(value)


def _nearest(error: "ValidationError") -> "ValidationError":
    """Follow a failed union into the alternative that the value comes closest to."""
    while error.context:
        branches: dict[Any, list[ValidationError]] = {}
        for cause in error.context:
            branches.setdefault(cause.relative_schema_path[0], []).append(cause)
        if tag := _unknown_tag(list(branches.values())):
            return tag
        error = min(branches.values(), key=_distance)[0]
    return error


def _unknown_tag(branches: list[list["ValidationError"]]) -> "ValidationError | None":
    """If the value has no alternative's constant, such as a `type`, an error that lists them."""
    tags = [error for errors in branches for error in errors if error.validator == "const"]
    if len(tags) != len(branches) or len({tuple(tag.absolute_path) for tag in tags}) != 1:
        return None
    listing: Any = tags[0]
    listing.validator, listing.validator_value = "enum", [tag.validator_value for tag in tags]
    return tags[0]


def _distance(errors: list["ValidationError"]) -> tuple[bool, int]:
    # A wrong `const`, such as a content block's `type`, shows that another alternative was meant.
    return any(error.validator == "const" for error in errors), len(errors)


# The definitions of each revision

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
