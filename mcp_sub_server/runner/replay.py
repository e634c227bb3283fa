"""A replay file: one mutation, and where it was found. docs/reference/fuzz.md has the format."""

import json
from typing import Any, NamedTuple

import orjson

from mcp_sub_server import workloads
from mcp_sub_server.faults.mutation import Mutate
from mcp_sub_server.faults.triggers import once
from mcp_sub_server.grading.case import GREY, Case
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Checker
from mcp_sub_server.protocol.transports import TRANSPORTS

FORMAT = "mcp-sub-server-replay"
VERSION = 1


class Mutation(NamedTuple):
    point: str
    fault: Mutate

    def __str__(self) -> str:
        return f"In the {self.point} frame: {self.fault}."

    def to_json(self) -> Json:
        return {"moment": self.point, "edits": self.fault.edits}

    def as_case(self, case_id: str) -> Case:
        """It is grey until it fires, and its message is validated."""
        return Case(case_id, GREY, str(self), "rpc.schema", once(self.point, self.fault))


class Replay(NamedTuple):
    mutation: Mutation
    revision: str
    transport: str
    workload: str = workloads.DEFAULT
    # The client chose its revision from all of them, and was not held to that one.
    all_revisions_offered: bool = False


def to_replay(replay: Replay, **notes: Any) -> bytes:
    where = replay._asdict()
    what = where.pop("mutation").to_json()
    document = {"format": FORMAT, "version": VERSION, **where, **what, **notes}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def from_replay(data: bytes) -> Replay:
    """Raises ValueError."""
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
        "moment": {"enum": ["hello", "list", "subscribed", "update", "read"]},
        "edits": {"type": "array", "items": edit, "minItems": 1, "maxItems": 100},
    }
    optional = {
        "workload": {"enum": list(workloads.NAMES)},
        "all_revisions_offered": {"type": "boolean"},
    }
    schema = {"type": "object", "properties": members | optional, "required": list(members)}
    if violation := Checker("replay", schema).check(document):
        raise ValueError(str(violation))
    try:
        orjson.dumps(document["edits"])
    except orjson.JSONEncodeError as error:
        raise ValueError(f"an edit has a value that cannot be sent: {error}") from None
    mutation = Mutation(document["moment"], Mutate(document["edits"]))
    given = {name: document[name] for name in optional if name in document}
    return Replay(mutation, document["revision"], document["transport"], **given)


def _exactly(members: Json) -> Json:
    return {
        "type": "object",
        "properties": members,
        "required": list(members),
        "additionalProperties": False,
    }
