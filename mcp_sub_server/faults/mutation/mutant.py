"""A mutation as a case, whose class is decided by validating the frame that it is about to send."""

from dataclasses import dataclass, replace
from typing import Any

import orjson

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import Case, On, accepted_by_class
from mcp_sub_server.faults.context import TAG, FaultContext
from mcp_sub_server.faults.mutation import mutate
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Kind
from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import BUILT_IN

# The members that decide a client's next step. If one is changed, it may rightly wait for ever.
_DECIDING_MEMBERS = {
    "hello": (
        "result capabilities resources",
        "result capabilities tools",
        "result protocolVersion",
        "result supportedVersions",
    ),
    "list": ("result resources 0 uri", "result tools 0 name", "result nextCursor"),
    "subscribed": ("params notifications resourceSubscriptions",),
    "update": (),
    "read": (),
}
# What makes a frame the one that the client is waiting for.
_IDENTITY = ("jsonrpc", "id", "method", TAG)


@dataclass(frozen=True, slots=True)
class Mutant:
    # The injection point, as a replay file names it under "moment".
    point: str
    edits: list[Json]

    def __str__(self) -> str:
        return f"In the {self.point} frame: {', '.join(map(mutate.describe, self.edits))}."

    def as_case(self, case_id: str) -> Case:
        trigger = On(InjectionPoint.from_stored_name(self.point), self._fault)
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
        passes_for_original = schema.check_envelope(value) is None and _agree(
            value, ctx.message, _IDENTITY
        )
        # If a client could not take the mutant for the frame it waits for, the real frame follows.
        replaces_original = kind == "legal" or (passes_for_original and self.point != "update")
        ctx.terms = replace(
            ctx.terms,
            kind=kind,
            accepts=accepted_by_class(kind),
            sole_answer=replaces_original and kind == "illegal",
            intact=kind == "legal" or self.point != "read",
            misleads=value is not None
            and not _agree(value, ctx.message, _DECIDING_MEMBERS[self.point]),
            flaw="not JSON" if value is None else violation.path if violation else "",
        )
        evidence = replace(self.as_case(ctx.terms.case), kind=kind).evidence(ctx.workload)
        ctx.terms = replace(ctx.terms, evidence=evidence)
        return ctx.instead(data) if replaces_original else ctx.before(data)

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
