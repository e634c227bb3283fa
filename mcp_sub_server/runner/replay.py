"""A generated trial with all that it takes to run it again, and its form as a replay file.

docs/reference/fuzz.md has the format.
"""

import json
from dataclasses import fields
from typing import Any, NamedTuple

import orjson

from mcp_sub_server import workloads
from mcp_sub_server.faults.generator import Faults, PlacedFault, mutation
from mcp_sub_server.faults.kinds import IfFits, Reorder
from mcp_sub_server.faults.mutation import Mutate
from mcp_sub_server.faults.points import HELLO
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import Trigger, from_json, once, to_json
from mcp_sub_server.grading.case import GREY, LEGAL, Case
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.schema import Checker, show
from mcp_sub_server.protocol.transports import TRANSPORTS

FORMAT = "mcp-sub-server-replay"
VERSION = 2

_MAX_FAULTS, _MAX_DESCRIBED = 1000, 8


class Replay(NamedTuple):
    faults: Faults
    # A legal spelling. Otherwise it is a mutation, whose faults are edits to one message.
    is_legal: bool
    revision: str
    transport: str
    workload: str = workloads.DEFAULT
    # The client chose its revision from all of them, and was not held to that one.
    all_revisions_offered: bool = False

    @property
    def edits(self) -> list[Json]:
        faults = (each.fault for each in self.faults)
        return [edit for fault in faults if isinstance(fault, Mutate) for edit in fault.edits]

    @property
    def description(self) -> str:
        if len(self.faults) > _MAX_DESCRIBED:
            return f"{len(self.faults)} {'legal spellings' if self.is_legal else 'edits'} at once."
        handshake = {HELLO: "the result of initialize or server/discover"}
        places = {**workloads.named(self.workload).judge.points, **handshake}
        sentences = [
            f"In {places.get(point, point)}: {'; '.join(each.description for each in faults)}."
            for point, faults in self.by_point().items()
        ]
        return " ".join(sentences) or "The plain spelling."

    def by_point(self) -> dict[str, list[PlacedFault]]:
        found: dict[str, list[PlacedFault]] = {}
        for each in self.faults:
            found.setdefault(each.point, []).append(each)
        return found

    def as_case(self, name: str) -> Case:
        if not self.is_legal:  # it is grey until it fires, and its message is validated
            mutated = once(self.faults[0].point, Mutate(self.edits))
            return Case(f"mutation/{name}", GREY, self.description, "rpc.schema", mutated)
        workload, revision = workloads.named(self.workload), BY_NAME[self.revision]
        # With no fault it fires at every point, which shows the points that the client reaches.
        by_point = self.by_point() or {point: [] for point in workload.definitions(revision)}
        triggers = tuple(
            Trigger((point,), tuple(each.fault for each in faults), times=None)
            for point, faults in by_point.items()
        )
        return Case(
            f"explore/{name}",
            LEGAL,
            self.description,
            self.faults[-1].rule if self.faults else "rpc.schema",
            triggers,
            revisions=(revision,),  # in any other, or over another transport, it may be illegal
            transports=(self.transport,),
            serves=workload.serves_for(triggers),
        )


def to_replay(replay: Replay, **notes: Any) -> bytes:
    faults = [
        {"moment": point, "description": description, "rule": rule, "fault": to_json(fault)}
        for point, fault, description, rule in replay.faults
    ]
    where = {name: value for name, value in replay._asdict().items() if name != "faults"}
    document = {"format": FORMAT, "version": VERSION, **where, **notes, "faults": faults}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def from_replay(data: bytes) -> Replay:
    """Raises ValueError."""
    document = json.loads(data)
    required = {
        "format": {"const": FORMAT},
        "version": {"enum": [1, VERSION]},
        "revision": {"enum": list(BY_NAME)},
        "transport": {"enum": list(TRANSPORTS)},
    }
    optional = {
        "workload": {"enum": list(workloads.NAMES)},
        "all_revisions_offered": {"type": "boolean"},
    }
    _check(document, _object(required, optional))
    where = {name: document[name] for name in optional if name in document}
    replay = Replay((), False, document["revision"], document["transport"], **where)
    workload = workloads.named(replay.workload)
    moment = {"enum": list(workload.definitions(BY_NAME[replay.revision]))}
    if document["version"] == 1:  # it held one mutation
        _check(document, _object({"moment": moment, "edits": _EDITS}))
        return replay._replace(faults=mutation(document["moment"], document["edits"]))

    is_legal = document.get("is_legal")
    members = {
        "moment": moment,
        "description": {"type": "string"},
        "rule": {"enum": list(RULES)},
        "fault": {} if is_legal else _object({"$kind": {"const": "Mutate"}, "edits": _EDITS}),
    }
    faults = {"type": "array", "items": _object(members), "minItems": 1, "maxItems": _MAX_FAULTS}
    _check(document, _object({"is_legal": {"type": "boolean"}, "faults": faults}))
    placed = tuple(
        PlacedFault(each["moment"], from_json(each["fault"]), each["description"], each["rule"])
        for each in document["faults"]
    )
    for each in placed:
        _check_arguments(each.fault, len(workload.in_flight))
    replay = replay._replace(faults=placed, is_legal=is_legal)
    if not is_legal and len(replay.by_point()) > 1:
        raise ValueError("the faults of a mutation must all have the same moment")
    return replay


def _check(document: Any, schema: Json) -> None:
    try:
        orjson.dumps(document)
    except orjson.JSONEncodeError as error:
        raise ValueError(f"it has a value that cannot be sent: {error}") from None
    if violation := Checker("replay", schema).check(document):
        raise ValueError(str(violation))


def _check_arguments(fault: Any, calls: int) -> None:
    if not isinstance(fault, Fault):
        raise ValueError(f"{show(to_json(fault))} is no fault")
    dataclass: Any = fault
    for member in fields(dataclass):
        wanted: Any = (int, float) if member.type is float else member.type
        is_simple = member.type in (str, bytes, int, float, bool)
        if is_simple and not isinstance(getattr(fault, member.name), wanted):
            raise ValueError(f"the {member.name} of {type(fault).__name__} has the wrong type")
    if isinstance(fault, Reorder) and sorted(fault.order) != list(range(1, calls + 1)):
        raise ValueError(f"the order of Reorder must name each of the workload's {calls} calls")
    if isinstance(fault, IfFits):
        _check_arguments(fault.fault, calls)


def _object(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "properties": required | (optional or {}), "required": list(required)}


_PATH = {"type": "string", "pattern": r"\S"}
_EDIT_FORMS: tuple[Json, ...] = (
    {"remove": _PATH},
    {"set": _PATH, "to": {}},
    {
        "at": {"type": "number", "minimum": 0, "maximum": 1},
        "drop": {"type": "integer", "minimum": 0},
        "insert": {"type": "string", "pattern": "^([0-9a-fA-F]{2})*$"},
    },
)
_EDITS = {
    "type": "array",
    "items": {"anyOf": [_object(form) | {"additionalProperties": False} for form in _EDIT_FORMS]},
    "minItems": 1,
    "maxItems": 100,
}
