"""Seeded changes to a valid message: to its members, guided by the schema, and to its bytes."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from mcp_sub_server.faults import points
from mcp_sub_server.faults.rewrite import (
    REMOVED,
    DoesNotFit,
    Fault,
    Rewrite,
    member_at,
    with_member,
)
from mcp_sub_server.protocol import jsonrpc, meta
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.wire.steps import Frame, Message

UNKNOWN_MEMBER = "somethingNew"

_AWKWARD: tuple[Any, ...] = (
    *(None, True, False, 0, -1, 0.5, 2**53 + 1, -(2**63), 1e308),
    *("", " ", "0", "\x00", "\u2028", "\U0001f9ea", "%", "x" * 5000),
    *([], [None], [[]], {}, {"": None}, {"__proto__": {}}),
)
_BYTES = (
    *(b"\x00", b"\xff", b"\xc3", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\n", b"\r", b" ", b"\n\n"),
    *(b'"', b"\\", b"\\u", b"\\ud800", b",", b":", b"{", b"}", b"[", b"]", b"-", b"e9", b"0"),
)
_OF_FORMAT = {"uri": "test://review/other", "byte": "AAAA"}
_OF_TYPE = {"string": "text", "integer": 1, "number": 0.5, "boolean": False, "array": []}

# The members that decide a client's next step. If one is changed, it may rightly wait for ever.
_DECIDING_MEMBERS = (
    *("result capabilities resources", "result capabilities tools"),
    *("result protocolVersion", "result supportedVersions"),
    *("result resources 0 uri", "result tools 0 name", "result nextCursor"),
    "params notifications resourceSubscriptions",
)
# What makes a message the one that the client is waiting for.
_IDENTITY = ("jsonrpc", "id", "method", f"params _meta {meta.SUBSCRIPTION_ID}")

# For each point: the objects of its message, by path, and the schema definition of each.
Definitions = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Mutate(Fault):
    """Applies the edits, and validates the result to learn whether that is legal."""

    edits: list[Json]

    def __str__(self) -> str:
        return ", ".join(map(_describe, self.edits))

    def decides(self) -> Sequence[str]:
        return ("message", "body", "writes")

    def apply(self, rewrite: Rewrite) -> None:
        outgoing, step = rewrite.outgoing, rewrite.outgoing.step
        if step is None:
            raise DoesNotFit("there is no message")
        data = self.edited(outgoing.message)
        try:
            # A line end inside a message breaks the framing, even where JSON would allow it.
            value = None if b"\n" in data or b"\r" in data else jsonrpc.parse(data)
        except ProtocolError:
            value = None
        schema = BUILT_IN[outgoing.revision]
        violation = schema.check(value, step.frame.about.get("answers"))
        # Any other valid change says something else, and the client may rightly object to that.
        only_adds = all(edit.get("set", "").endswith(f" {UNKNOWN_MEMBER}") for edit in self.edits)
        is_legal = only_adds and not violation
        is_recognizable = not schema.check_envelope(value) and _agree(value, step, _IDENTITY)
        # If a client could not take the mutation for the message it awaits, the real one follows.
        replaces = is_legal or (is_recognizable and points.UPDATE not in outgoing.points)
        at = rewrite.parts.index(rewrite.message)
        rewrite.parts[at : at + replaces] = [
            Message(Frame(value, data, {"step": "raw"}), step.framing)
        ]
        rewrite.notes |= {
            "class": "illegal" if violation else "legal" if is_legal else "grey",
            "sole_answer": replaces and bool(violation),
            "misleads": value is not None and not _agree(value, step, _DECIDING_MEMBERS),
            "intact": is_legal or points.ANSWER not in outgoing.points,
            "flaw": "not JSON" if value is None else violation.path if violation else "",
        }

    def edited(self, message: Json) -> bytes:
        for edit in self.edits:
            with suppress(DoesNotFit):  # an earlier edit may have taken its place away
                if path := edit.get("set") or edit.get("remove"):
                    message = with_member(message, " ".join(path.split()), edit.get("to", REMOVED))
        data = orjson.dumps(message)
        for edit in self.edits:
            if "at" in edit:
                at = int(edit["at"] * len(data))
                data = data[:at] + bytes.fromhex(edit["insert"]) + data[at + int(edit["drop"]) :]
        return data


def _agree(mutated: Any, original: Message, paths: Sequence[str]) -> bool:
    def spelled(value: Any, path: str) -> bytes:
        try:
            return orjson.dumps(member_at(value, path))
        except DoesNotFit:
            return b"null"

    return all(spelled(mutated, path) == spelled(original.frame.message, path) for path in paths)


def mutations(seed: int, revision: Revision, places: Definitions) -> Iterator[tuple[str, Mutate]]:
    """Points and their mutations, without end. The same arguments give the same ones."""
    chance, definitions = random.Random(seed), BUILT_IN[revision].definitions
    while True:
        point = chance.choice(list(places))
        edits = [
            _byte_edit(chance) if chance.random() < 0.3
            else _member_edit(chance, places[point], definitions)
            for _ in range(chance.choice((1, 1, 2, 3)))
        ]  # fmt: skip
        yield point, Mutate(edits)


def _member_edit(chance: random.Random, places: Mapping[str, str], definitions: Json) -> Json:
    place = chance.choice(list(places))
    members = _members(definitions[places[place]], definitions)
    name = chance.choice([*sorted(members), UNKNOWN_MEMBER])
    path, roll = f"{place} {name}".strip(), chance.random()
    if name in members and roll < 0.2:
        return {"remove": path}
    if name in members and roll < 0.45:
        return {"set": path, "to": _example(members[name], definitions)}
    return {"set": path, "to": chance.choice(_AWKWARD)}


def _parts(schema: Json, definitions: Json) -> Iterator[Json]:
    """A schema and all that it builds on. Of alternatives, the first."""
    yield schema
    referred = [definitions[schema["$ref"].rpartition("/")[2]]] if "$ref" in schema else []
    for part in (*referred, *schema.get("allOf", ()), *schema.get("anyOf", ())[:1]):
        yield from _parts(part, definitions)


def _members(schema: Json, definitions: Json) -> Json:
    parts = reversed(list(_parts(schema, definitions)))
    return {name: each for part in parts for name, each in part.get("properties", {}).items()}


def _example(schema: Json, definitions: Json) -> Any:
    """A value of the right shape, though not the one that was there."""
    for part in _parts(schema, definitions):
        if "const" in part or "enum" in part:
            return part.get("enum", [part.get("const")])[-1]
        kind = part.get("type", "object")
        kind = kind[0] if isinstance(kind, list) else kind
        if kind in _OF_TYPE:
            return _OF_FORMAT.get(part.get("format", ""), _OF_TYPE[kind])
    return {}


def _byte_edit(chance: random.Random) -> Json:
    # A share of the frame's length, since that varies with the client's ids.
    at, roll = round(chance.random(), 3), chance.random()
    if roll < 0.15:
        return {"at": at, "drop": 2**20, "insert": ""}
    if roll < 0.4:
        return {"at": at, "drop": chance.randint(1, 12), "insert": ""}
    return {"at": at, "drop": chance.randint(0, 1), "insert": chance.choice(_BYTES).hex()}


def _describe(edit: Json) -> str:
    if "at" not in edit:
        path = "$." + (edit.get("set") or edit["remove"]).replace(" ", ".")
        value = orjson.dumps(edit.get("to")).decode()
        shown = value if len(value) < 40 else f"{len(value):,} bytes"
        return f"remove {path}" if "remove" in edit else f"set {path} to {shown}"
    where = f"at {edit['at']:.1%}"
    if edit["drop"] >= 2**20:
        return f"cut off {where}"
    return f"replace {edit['drop']} bytes {where} with {edit['insert'] or 'nothing'}"
