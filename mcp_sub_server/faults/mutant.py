"""A mutation as a case, which learns its own class by validating what it is about to send."""

import json
from dataclasses import dataclass
from typing import Any

import orjson

from mcp_sub_server.faults import mutate
from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import TRANSPORTS, Case, Kind, On, accepted_outcomes
from mcp_sub_server.faults.context import TAG, FaultContext, InjectionPoint
from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.protocol.violation import Checker

FORMAT = "mcp-sub-server-replay"
VERSION = 1

# What a client steers by. One that is told something else here may be right to wait for ever.
_STEERING = {
    "hello": (
        "result capabilities resources",
        "result protocolVersion",
        "result supportedVersions",
    ),
    "list": ("result resources 0 uri", "result nextCursor"),
    "subscribed": ("params notifications resourceSubscriptions",),
    "update": (),
    "read": (),
}
# What makes a frame the one that the client is waiting for.
_IDENTITY = ("jsonrpc", "id", "method", TAG)


@dataclass(frozen=True, slots=True)
class Mutant:
    moment: str
    edits: list[Json]

    def __str__(self) -> str:
        return f"In the {self.moment} frame: {', '.join(map(mutate.describe, self.edits))}."

    def as_case(self, case_id: str) -> Case:
        trigger = On(InjectionPoint[self.moment.upper()], self._fault)
        return Case(case_id, "grey", str(self), "rpc.schema", (trigger,))

    def _fault(self, ctx: FaultContext) -> list[Action]:
        data = mutate.apply(ctx.message, self.edits)
        try:
            # A line end inside a frame breaks the framing, even where JSON would allow it.
            value = None if b"\n" in data or b"\r" in data else jsonrpc.parse(data)
        except ProtocolError:
            value = None
        schema = BUILT_IN[ctx.revision]
        violation = schema.check(value, ctx.step.frame.about.get("answers"))
        kind: Kind = "illegal" if violation else "legal" if self._only_adds() else "grey"
        stands_in = schema.check_envelope(value) is None and _agree(value, ctx.message, _IDENTITY)
        # Whatever a client could not take for the frame that it waits for, that frame follows.
        alone = kind == "legal" or (stands_in and self.moment != "update")
        ctx.terms.update(
            {"class": kind},
            accepts=accepted_outcomes(kind),
            sole_answer=alone and kind == "illegal",
            intact=kind == "legal" or self.moment != "read",
            misleads=value is not None and not _agree(value, ctx.message, _STEERING[self.moment]),
            flaw="not JSON" if value is None else violation.path if violation else "",
        )
        return ctx.instead(data) if alone else ctx.before(data)

    def _only_adds(self) -> bool:
        """Any other valid change says something else, and the client may rightly object to that."""
        return all(edit.get("set", "").endswith(f" {mutate.UNKNOWN_MEMBER}") for edit in self.edits)


def _agree(one: Any, other: Any, paths: tuple[str, ...]) -> bool:
    return all(orjson.dumps(_at(one, path)) == orjson.dumps(_at(other, path)) for path in paths)


def _at(value: Any, path: str) -> Any:
    try:
        for step in path.split():
            value = value[int(step) if step.isdigit() else step]
    except (LookupError, TypeError):
        return None
    return value


def to_replay(mutant: Mutant, revision: str, transport: str, **notes: Any) -> bytes:
    where = {"revision": revision, "transport": transport, "moment": mutant.moment}
    document = {"format": FORMAT, "version": VERSION, **where, "edits": mutant.edits, **notes}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def from_replay(data: bytes) -> tuple[Mutant, str, str]:
    """The mutant, its revision and its transport. Raises ValueError."""
    document = json.loads(data)
    path = {"type": "string", "pattern": r"\S"}
    bytes_edit = {
        "at": {"type": "number", "minimum": 0, "maximum": 1},
        "drop": {"type": "integer", "minimum": 0},
        "insert": {"type": "string", "pattern": "^([0-9a-fA-F]{2})*$"},
    }
    edit = {
        "anyOf": [
            _exactly({"remove": path}),
            _exactly({"set": path, "to": {}}),
            _exactly(bytes_edit),
        ]
    }
    members = {
        "format": {"const": FORMAT},
        "version": {"const": VERSION},
        "revision": {"enum": list(revisions.BY_NAME)},
        "transport": {"enum": list(TRANSPORTS)},
        "moment": {"enum": list(_STEERING)},
        "edits": {"type": "array", "items": edit, "minItems": 1, "maxItems": 100},
    }
    schema = {**_exactly(members), "additionalProperties": True}
    if violation := Checker("replay", schema).check(document):
        raise ValueError(str(violation))
    try:
        orjson.dumps(document["edits"])
    except orjson.JSONEncodeError as error:
        raise ValueError(f"an edit has a value that cannot be sent: {error}") from None
    mutant = Mutant(document["moment"], document["edits"])
    return mutant, document["revision"], document["transport"]


def _exactly(members: Json) -> Json:
    return {
        "type": "object",
        "properties": members,
        "required": list(members),
        "additionalProperties": False,
    }
