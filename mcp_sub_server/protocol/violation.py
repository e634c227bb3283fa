"""Saying why a value fails a schema: where, what was expected, and what came."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import jsonschema_rs
import orjson

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json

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
        return {
            "definition": self.definition,
            "path": self.path,
            "expected": self.expected,
            "got": self.got,
        }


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
    """One compiled schema. jsonschema-rs answers "valid?", and jsonschema says why not."""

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
    """If every alternative wants another constant in one place, an error that lists them."""
    tags = [error for errors in branches for error in errors if error.validator == "const"]
    if len(tags) != len(branches) or len({tuple(tag.absolute_path) for tag in tags}) != 1:
        return None
    listing: Any = tags[0]
    listing.validator, listing.validator_value = "enum", [tag.validator_value for tag in tags]
    return tags[0]


def _distance(errors: list["ValidationError"]) -> tuple[bool, int]:
    # A wrong `const` is a wrong tag, such as another block's `type`: not the one that was meant.
    return any(error.validator == "const" for error in errors), len(errors)
