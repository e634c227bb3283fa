"""Seeded changes to a valid frame: to its members, guided by the schema, and to its bytes."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from mcp_sub_server.faults.context import REMOVE, put
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN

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


def _places(revision: Revision, workload: str) -> dict[str, dict[str, str]]:
    """For each injection point: the objects of its frame, by path, and the definition of each."""
    response, notification = {"": revision.result_envelope}, {"": "JSONRPCNotification"}
    hello = {"result": "DiscoverResult" if revision.modern else "InitializeResult"}
    if revision.modern:
        subscribed = {**notification, "params": "NotificationParams"}
        subscribed["params notifications"] = "SubscriptionFilter"
    else:
        hello["result serverInfo"] = "Implementation"
        subscribed = {**response, "result": "EmptyResult"}
    hello = {**response, **hello, "result capabilities": "ServerCapabilities"}
    if workload != "subscribe":
        listed = {**response, "result": "ListToolsResult", "result tools 0": "Tool"}
        called = {**response, "result": "CallToolResult", "result content 0": "TextContent"}
        # A program that makes one call need not list.
        return {"hello": hello, **({"list": listed} if workload == "tools" else {}), "read": called}
    return {
        "hello": hello,
        "list": {**response, "result": "ListResourcesResult", "result resources 0": "Resource"},
        "subscribed": subscribed,
        "update": {**notification, "params": "ResourceUpdatedNotificationParams"},
        "read": {
            **response,
            "result": "ReadResourceResult",
            "result contents 0": "TextResourceContents",
        },
    }


def mutations(
    seed: int, revision: Revision, workload: str = "subscribe"
) -> Iterator[tuple[str, list[Json]]]:
    """Injection points and their edits, without end. The same arguments give the same ones."""
    chance, places = random.Random(seed), _places(revision, workload)
    definitions = BUILT_IN[revision].definitions
    while True:
        point = chance.choice(list(places))
        edits = [
            _byte_edit(chance) if chance.random() < 0.3
            else _member_edit(chance, places[point], definitions)
            for _ in range(chance.choice((1, 1, 2, 3)))
        ]  # fmt: skip
        yield point, edits


def _member_edit(chance: random.Random, places: dict[str, str], definitions: Json) -> Json:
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
    return {name: it for part in parts for name, it in part.get("properties", {}).items()}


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


def apply(message: Json, edits: list[Json]) -> bytes:
    for edit in edits:
        # An earlier edit may have taken its place away.
        with suppress(LookupError, TypeError, AttributeError):
            if "remove" in edit:
                message = put(message, edit["remove"], REMOVE)
            elif "set" in edit:
                message = put(message, edit["set"], edit["to"])
    data = orjson.dumps(message)
    for edit in edits:
        if "at" in edit:
            at = int(edit["at"] * len(data))
            data = data[:at] + bytes.fromhex(edit["insert"]) + data[at + int(edit["drop"]) :]
    return data


def describe(edit: Json) -> str:
    if "at" not in edit:
        path = "$." + (edit.get("set") or edit["remove"]).replace(" ", ".")
        value = orjson.dumps(edit.get("to")).decode()
        shown = value if len(value) < 40 else f"{len(value):,} bytes"
        return f"remove {path}" if "remove" in edit else f"set {path} to {shown}"
    where = f"at {edit['at']:.1%}"
    if edit["drop"] >= 2**20:
        return f"cut off {where}"
    return f"replace {edit['drop']} bytes {where} with {edit['insert'] or 'nothing'}"
