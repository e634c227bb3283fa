"""Values as they stand in Redis."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from mcp_sub_server.protocol.changes import (
    LIST_CHANGES,
    Change,
    ResourceUpdated,
    matching_interests,
)
from mcp_sub_server.server.store.base import Session, StoredEvent
from mcp_sub_server.server.store.buffers import cut
from mcp_sub_server.trace.records import Record

_LIST_CHANGES = {change.method: change for change in LIST_CHANGES.values()}
_AGREED = b"agreed:"
# A session's scope is stored under the name "copy".
_STORED_NAMES = {"scope": "copy"}


def quoted(text: str) -> str:
    """Any text as ASCII with no tab or newline, which the script uses as separators."""
    return json.dumps(text)


def dump_change(change: Change) -> str:
    return quoted(change.uri) if isinstance(change, ResourceUpdated) else change.method


def load_change(text: str) -> Change:
    return _LIST_CHANGES.get(text) or ResourceUpdated(json.loads(text))


def dump_matching_interests(changes: Iterable[Change]) -> bytes:
    return orjson.dumps([[*map(dump_change, matching_interests(change))] for change in changes])


def dump_fields(fields: Mapping[str, Any]) -> list[bytes]:
    """Some of a session's fields, as arguments for HSET. Lua would not keep their JSON intact."""
    flat = []
    for name, value in fields.items():
        flat += [_AGREED + _STORED_NAMES.get(name, name).encode(), orjson.dumps(value)]
    return flat


def load_session(flat: list[bytes]) -> Session:
    fields = {
        name.removeprefix(_AGREED).decode(): orjson.loads(value)
        for name, value in zip(flat[::2], flat[1::2], strict=True)
        if name.startswith(_AGREED)
    }
    return Session(scope=fields.pop(_STORED_NAMES["scope"]), **fields)


def load_stored_event(entry: bytes) -> StoredEvent:
    head, _, data = entry.partition(b"\n")
    _, number, details = head.split(b"\t")
    about, last = orjson.loads(details)
    return StoredEvent(int(number), data, about, last)


def dump_record(record: Record) -> bytes:
    line = cut(record).to_json()
    del line["n"]
    try:
        return orjson.dumps(line)
    except orjson.JSONEncodeError:  # which must not cost the records that travel with it
        return dump_record(gap(1))


def gap(dropped: int) -> Record:
    return Record(0, time.time(), "gap", 0, {"dropped": dropped})


def load_record(number: int, line: bytes) -> Record:
    return Record.from_json({**orjson.loads(line), "n": number})
