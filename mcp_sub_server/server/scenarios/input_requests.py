"""What a tool or a prompt can ask of the client, and what it gets back."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True, slots=True)
class Sample:
    """A prompt for the client's model. The answer is its text."""

    prompt: str
    max_tokens: int = 100


@dataclass(frozen=True, slots=True)
class Form:
    """Fields for the client's user to fill in. The answer is a `FormResult`."""

    message: str
    # Name -> JSON Schema, of the kinds that the newest revision allows in a form.
    fields: dict[str, dict[str, Any]]
    required: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Roots:
    """The folders that the client works in. The answer is a list of URIs."""


class FormResult(NamedTuple):
    action: Literal["accept", "decline", "cancel"]
    # They meet the form. Empty unless the user accepted.
    values: dict[str, Any]


InputRequest = Sample | Form | Roots
