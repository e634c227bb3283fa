"""A trigger says at which points, and how often, some faults are injected.

Triggers and faults are saved as JSON objects whose "$kind" is the name of their class, and whose
other members are their arguments.
"""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from itertools import product
from typing import Any

from mcp_sub_server.faults.kinds import Edited, Repeat, WithParts
from mcp_sub_server.faults.rewrite import (
    Ask,
    Effect,
    Fault,
    Pause,
    RunAction,
    StopListening,
    Until,
)
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.wire.steps import Drop, End, Raw


@dataclass(frozen=True)
class Trigger:
    points: tuple[str, ...]
    faults: tuple[Fault, ...] = ()
    # How often it fires at each point. None: every time.
    times: int | None = 1
    # Or every time for so many seconds, which a client that backs off can outwait.
    seconds: float = 0
    # Placeholders, without their ${}, and the values that they must have.
    when: Json = field(default_factory=dict)
    # It only prepares for another trigger, so to meet it is not to have reached the fault.
    setup: bool = False
    # The client is meant to send the same request again, and then gets the same response.
    retried: bool = False

    @property
    def needs_our_server(self) -> bool:
        with_parts = (fault for fault in self.faults if isinstance(fault, WithParts))
        return any(isinstance(part, RunAction) for fault in with_parts for part in fault.parts)


def once(points: str | tuple[str, ...], *faults: Fault, **more: Any) -> tuple[Trigger, ...]:
    """A tuple, so that `+` joins the triggers of a case."""
    return (Trigger((points,) if isinstance(points, str) else points, faults, **more),)


def always(points: str | tuple[str, ...], *faults: Fault, **more: Any) -> tuple[Trigger, ...]:
    """For legal traffic: it fires every time, so that a client cannot pass by retrying."""
    return once(points, *faults, times=None, **more)


def contradiction(one: Sequence[Trigger], other: Sequence[Trigger]) -> str:
    """Why the two cannot be injected together. Empty if they can.

    Each fault names what it decides, as paths such as "body line ends". Two faults at one point
    contradict each other if a path of one begins a path of the other. A path that ends in "+" only
    adds something, which any number of faults can do.
    """
    for first, second in product(one, other):
        shared = [point for point in first.points if point in second.points]
        for a, b in product(first.faults, second.faults) if shared else ():
            if a != b and (decided := next(_decided_by_both(a, b), "")):
                return f"both decide the {decided} at the point {shared[0]}"
    return ""


def _decided_by_both(one: Fault, other: Fault) -> Iterator[str]:
    for paths in product(one.decides(), other.decides()):
        shorter, longer = sorted(paths, key=len)
        if f"{longer} ".startswith(f"{shorter} ") and not shorter.endswith("+"):
            yield longer.removesuffix(" +")


_PARTS = (Trigger, Edited, Repeat, Raw, End, Drop, Pause, Ask, Until, Effect, StopListening)


def to_json(value: Any) -> Any:
    """Arguments that have their default value are left out."""
    if isinstance(value, Revision):
        return {"$revision": value.name}
    if is_dataclass(value):
        members: Json = {"$kind": type(value).__name__}
        for member in fields(value):
            default = member.default_factory() if member.default_factory is not MISSING else None
            given = getattr(value, member.name)
            if given != (member.default if default is None else default):
                members[member.name] = to_json(given)
        return members
    if isinstance(value, bytes):
        return {"$bytes": value.decode("latin-1")}
    if isinstance(value, dict):
        return {name: to_json(member) for name, member in value.items()}
    return list(map(to_json, value)) if isinstance(value, list | tuple) else value


@cache
def _constructor(name: str, more: tuple[type, ...]) -> tuple[Any, inspect.Signature, set[str]]:
    """The class, its signature, and the members that are tuples. A trial has dozens of faults."""
    kind: Any = {kind.__name__: kind for kind in (*Fault.KINDS, *_PARTS, *more)}[name]
    tuples = {member.name for member in fields(kind) if str(member.type).startswith("tuple")}
    return kind, inspect.signature(kind), tuples


def from_json(value: Any, *more_kinds: type) -> Any:
    """The reverse of `to_json`. Raises ValueError."""
    if isinstance(value, list):
        return [from_json(item, *more_kinds) for item in value]
    if not isinstance(value, dict):
        return value
    if "$bytes" in value:
        return str(value["$bytes"]).encode("latin-1")
    if "$revision" in value:
        return BY_NAME[value["$revision"]]
    members = {name: from_json(member, *more_kinds) for name, member in value.items()}
    if (name := members.pop("$kind", None)) is None:
        return members
    try:
        kind, signature, tuples = _constructor(name, more_kinds)
        if unknown := members.keys() - signature.parameters.keys():
            raise KeyError(min(unknown))
        members |= {member: tuple(members[member]) for member in tuples & members.keys()}
        call = inspect.BoundArguments(signature, members)
        return kind(*call.args, **call.kwargs)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{name} is no known kind, or has a wrong argument: {error}") from None
