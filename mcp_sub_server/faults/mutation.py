"""A mutation: edits to the members and the bytes of a valid message. `generator.py` draws them."""

from collections.abc import Mapping, Sequence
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
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.wire.steps import Frame, Message

UNKNOWN_MEMBER = "somethingNew"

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
