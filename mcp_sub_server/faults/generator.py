"""Seeded trials. Each is a list of faults at the points of one conversation.

`spellings` are the legal half, drawn from `grammar.py`. `mutations` are the other half: edits to
the members of one message, guided by the schema, and to its bytes. Both go on without end, and the
same arguments give the same ones.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mcp_sub_server.faults.grammar import Feature, members_of, parts_of
from mcp_sub_server.faults.mutation import UNKNOWN_MEMBER, Definitions, Mutate
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN


class PlacedFault(NamedTuple):
    point: str
    fault: Fault
    # What it does, in words.
    description: str
    # The rule that says how a client has to take it.
    rule: str = "rpc.schema"


Faults = tuple[PlacedFault, ...]
# The features of the message at each point.
Grammar = Mapping[str, Sequence[Feature]]

# The share of its features that a message gets. Many at once find what needs several together, and
# few find what another feature would mask.
_DENSITIES = (0, 0.1, 0.3, 0.5)


def spellings(seed: int, grammar: Grammar) -> Iterator[Faults]:
    chance = random.Random(seed)
    while True:
        drawn = (_spelling(chance, point, features) for point, features in grammar.items())
        if faults := tuple(fault for of_message in drawn for fault in of_message):
            yield faults


def _spelling(
    chance: random.Random, point: str, features: Sequence[Feature]
) -> Iterator[PlacedFault]:
    density, used = chance.choice(_DENSITIES), set[str]()
    for feature in features:
        if used.isdisjoint(feature.excludes):
            names = list(feature.alternatives)
            for name in names if feature.can_repeat else [chance.choice(names)]:
                if chance.random() < density * feature.weight:
                    used.add(feature.name)
                    yield PlacedFault(point, feature.alternatives[name], name, feature.rule)


# Mutations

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


def mutations(seed: int, revision: Revision, places: Definitions) -> Iterator[Faults]:
    chance, definitions = random.Random(seed), BUILT_IN[revision].definitions
    while True:
        point = chance.choice(list(places))
        edits = [
            _byte_edit(chance) if chance.random() < 0.3
            else _member_edit(chance, places[point], definitions)
            for _ in range(chance.choice((1, 1, 2, 3)))
        ]  # fmt: skip
        yield mutation(point, edits)


def mutation(point: str, edits: Sequence[Json]) -> Faults:
    """A fault for each edit, so that each can be left out."""
    return tuple(PlacedFault(point, Mutate([edit]), str(Mutate([edit]))) for edit in edits)


def _member_edit(chance: random.Random, places: Mapping[str, str], definitions: Json) -> Json:
    place = chance.choice(list(places))
    members = members_of(definitions[places[place]], definitions)
    name = chance.choice([*sorted(members), UNKNOWN_MEMBER])
    path, roll = f"{place} {name}".strip(), chance.random()
    if name in members and roll < 0.2:
        return {"remove": path}
    if name in members and roll < 0.45:
        return {"set": path, "to": _example(members[name], definitions)}
    return {"set": path, "to": chance.choice(_AWKWARD)}


def _example(schema: Json, definitions: Json) -> Any:
    """A value of the right shape, though not the one that was there."""
    for part in parts_of(schema, definitions):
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
