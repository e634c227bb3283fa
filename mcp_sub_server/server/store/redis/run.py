"""A run in Redis. Each method calls the operation of the same name in lua/.

The script answers None for a run or a session that has ended. `store/base.py` says what each method
promises.
"""

import asyncio
import dataclasses
import hashlib
import json
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import orjson

from mcp_sub_server.protocol.changes import (
    LIST_CHANGES,
    Change,
    ResourceUpdated,
    matching_interests,
)
from mcp_sub_server.protocol.errors import limit_reached
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.server.store.base import (
    SHARED,
    Commit,
    Listener,
    Session,
    StoredEvent,
    StoreLimits,
    StoreUnavailable,
    cut,
    id_text,
    with_gap,
)
from mcp_sub_server.server.store.redis.link import MAX_WAITING_BYTES, Argument, Link
from mcp_sub_server.trace.records import Record

MAX_COMMIT_ATTEMPTS = 200
_RECORDS_PER_CALL = 256
# Stands for every listen, whatever URIs it names.
_ANY = ""


class _Versioned(NamedTuple):
    version: bytes
    state: Json | None


_UNKNOWN = _Versioned(b"", None)


class RedisRun:
    def __init__(
        self,
        link: Link,
        key: str,
        run_id: str,
        settings: Json,
        limits: StoreLimits,
        look_at_timers: Callable[[], None],
    ) -> None:
        self.id = run_id
        self.settings = settings
        self.listener: Listener | None = None
        self._link = link
        self._key = key
        self._limits = limits
        self._look_at_timers = look_at_timers
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._listens: dict[tuple[int, str], bytes] = {}
        self._unsent: list[Record] = []
        self._dropped = 0
        # The shared state as it was last read. It can be megabytes, and a session's is small.
        self._shared = _UNKNOWN

    def _call(self, operation: str, *arguments: Argument) -> asyncio.Future[Any]:
        # Records go first, so that they stand before whatever this call makes a replica record.
        self.send_records()
        return self._link.call(operation, self._key, *arguments)

    def attach(self, listener: Listener) -> None:
        self.listener = listener
        self._look_at_timers()

    async def state(self, scope: str) -> Json | None:
        present = await self._read(scope)
        return present.state if present else None

    async def _read(self, scope: str) -> _Versioned | None:
        """Redis is always asked, but sends the shared state only if ours is out of date."""
        known = self._shared if scope == SHARED else _UNKNOWN
        answer = await self._call("state", scope, known.version)
        return known if answer == [known.version] else self._load(scope, answer)

    def _load(self, scope: str, answer: list[bytes] | None) -> _Versioned | None:
        if answer is None:
            return None
        present = _Versioned(answer[0], orjson.loads(answer[1]) if answer[1] else None)
        if scope == SHARED:
            self._shared = present
        return present

    async def commit(self, scope: str, edit: Callable[[Json | None], Commit | None]) -> None:
        # Taking turns here leaves only other replicas to collide with.
        async with self._turns.setdefault(scope, asyncio.Lock()):
            present = await self._read(scope)
            for attempt in range(MAX_COMMIT_ATTEMPTS):
                if present is None or (commit := edit(present.state)) is None:
                    return
                present = self._load(scope, await self._write(scope, present.version, commit))
                if present and attempt % 4 == 3:
                    await asyncio.sleep(random.uniform(0, 0.01))
                    present = await self._read(scope)
        raise StoreUnavailable("other replicas keep changing the state")

    def _write(self, scope: str, version: bytes, commit: Commit) -> asyncio.Future[Any]:
        answer = self._call(
            "commit",
            scope,
            version,
            orjson.dumps(commit.state),
            "" if commit.due is None else commit.due,
            _dump_matching_interests(commit.changes),
            self._limits.max_backlog,
            self._limits.backlog_stall_seconds * 1000,
        )
        if commit.due is not None:
            self._look_at_timers()
        return answer

    async def touch(self, scope: str) -> float:
        return (await self._call("touch", scope) or 0) / 1000

    async def signal(self, signal: Json) -> None:
        await self._call("signal", orjson.dumps(signal))

    async def claim(self, name: str) -> bool:
        return bool(await self._call("claim", name))

    async def forget_claims(self) -> None:
        await self._call("forget_claims")

    async def add_session(self, session: Session) -> None:
        limit = self._limits.max_sessions
        fields = _dump_fields(dataclasses.asdict(session))
        if await self._call("add_session", limit, session.id, session.scope, *fields) == b"full":
            raise limit_reached("sessions", limit)

    async def session(self, session_id: str) -> Session | None:
        found = await self._call("session", session_id)
        return _load_session(found) if found else None

    async def sessions(self) -> list[Session]:
        return [_load_session(found) for found in await self._call("sessions") or ()]

    async def update_session(self, session_id: str, **fields: Any) -> None:
        if fields:
            await self._call("update_session", session_id, *_dump_fields(fields))

    async def end_session(self, session_id: str, reason: str) -> None:
        await self._call("end_session", session_id, reason)

    async def use_id(self, session_id: str, request_id: RequestId) -> bool:
        return bool(await self._call("use_id", session_id, _digest(request_id)) != b"reused")

    async def subscribe(self, session_id: str, interest: Change) -> None:
        limit = self._limits.max_subscriptions
        if await self._call("subscribe", session_id, _dump_change(interest), limit) == b"full":
            raise limit_reached("subscriptions in a session", limit)

    async def unsubscribe(self, session_id: str, interest: Change) -> None:
        if pending := await self._call("unsubscribe", session_id, _dump_change(interest)):
            await self._call(
                "drop_unwanted", session_id, _dump_matching_interests(_changes(pending))
            )

    async def take_pending(self, session_id: str) -> list[Change]:
        def put_back(answer: asyncio.Future[Any]) -> None:
            if not answer.exception() and (taken := _changes(answer.result())):
                self.settle_pending(session_id, taken)

        answer = self._call("take_pending", session_id)
        try:
            return _changes(await asyncio.shield(answer))
        except asyncio.CancelledError:
            # The stream that took these has closed, so the session's next one must get them.
            answer.add_done_callback(put_back)
            raise

    def settle_pending(self, session_id: str, unsent: Sequence[Change]) -> None:
        self._call("settle_pending", session_id, _dump_matching_interests(unsent))

    async def repeat_all(self, session_id: str) -> None:
        await self._call("repeat_all", session_id)

    async def remember(
        self, session_id: str, stream: str, data: bytes, about: Json, *, last: bool = False
    ) -> int:
        details = orjson.dumps([about, last])
        name = _quoted(stream)
        return await self._call("remember", session_id, stream[0], name, details, data) or 0

    async def replay(self, session_id: str, stream: str, since: int) -> list[StoredEvent]:
        entries = await self._call("replay", session_id, stream[0], _quoted(stream), since)
        return [_load_stored_event(entry) for entry in entries or ()]

    async def open_listen(self, wire: int, key: str, uris: Sequence[str]) -> None:
        self.close_listen(wire, key)
        names = self._listens[wire, key] = orjson.dumps([_ANY, *map(_quoted, set(uris))])
        await self._call("count_listen", 1, names)

    def close_listen(self, wire: int, key: str) -> None:
        if names := self._listens.pop((wire, key), None):
            self._call("count_listen", -1, names)

    async def subscribers(self, uri: str | None, scope: str | None = None) -> int:
        name = _ANY if uri is None else _quoted(uri)
        return await self._call("subscribers", name, scope or _ANY) or 0

    def append(self, record: Record) -> None:
        self._unsent.append(record)
        if len(self._unsent) == 1:
            asyncio.get_running_loop().call_soon(self.send_records)
        elif len(self._unsent) == _RECORDS_PER_CALL:
            self.send_records()

    def on_session_end_event(self, event: int, session_id: str, reason: str) -> None:
        self.send_records()
        if self.listener:
            self.listener.on_session_end(session_id, reason)
        records, self._unsent = self._unsent, []
        if records:
            self._call("append_once", event, *map(_dump_record, records))

    def send_records(self) -> None:
        if not self._unsent and not self._dropped:
            return
        unsent, self._unsent = self._unsent, []
        # Records are dropped long before the link reaches its limit and fails.
        room = MAX_WAITING_BYTES // 2 - self._link.waiting_bytes
        lines: list[bytes] = []
        if self._dropped and room > 0:
            lines.append(_dump_record(_gap_record(self._dropped)))
            self._dropped = 0
        for record in unsent:
            if room > 0:
                lines.append(_dump_record(record))
                room -= len(lines[-1])
            else:
                self._dropped += 1
        if lines:
            self._link.call("append", self._key, *lines)

    async def records(self, after: int = 0) -> list[Record]:
        self.send_records()
        if self._dropped:
            await self._link.call("check")  # waits until there is room for the `gap` record
        first, lines = await self._call("records", after) or (0, ())
        return with_gap([_load_record(*entry) for entry in enumerate(lines, first)], after)


def _changes(texts: list[bytes] | None) -> list[Change]:
    return [load_change(text.decode()) for text in texts or ()]


def _digest(request_id: RequestId) -> bytes:
    return hashlib.blake2b(id_text(request_id).encode(), digest_size=8).digest()


# Values as they are stored in Redis

_LIST_CHANGES = {change.method: change for change in LIST_CHANGES.values()}
_AGREED = b"agreed:"
# A session's scope is stored under the name "copy".
_STORED_NAMES = {"scope": "copy"}


def _quoted(text: str) -> str:
    """Any text as ASCII with no tab or newline, which the script uses as separators."""
    return json.dumps(text)


def _dump_change(change: Change) -> str:
    return _quoted(change.uri) if isinstance(change, ResourceUpdated) else change.method


def load_change(text: str) -> Change:
    return _LIST_CHANGES.get(text) or ResourceUpdated(json.loads(text))


def _dump_matching_interests(changes: Iterable[Change]) -> bytes:
    return orjson.dumps([[*map(_dump_change, matching_interests(change))] for change in changes])


def _dump_fields(fields: Mapping[str, Any]) -> list[bytes]:
    """Some of a session's fields, as arguments for HSET. Lua would not keep their JSON intact."""
    flat = []
    for name, value in fields.items():
        flat += [_AGREED + _STORED_NAMES.get(name, name).encode(), orjson.dumps(value)]
    return flat


def _load_session(flat: list[bytes]) -> Session:
    fields = {
        name.removeprefix(_AGREED).decode(): orjson.loads(value)
        for name, value in zip(flat[::2], flat[1::2], strict=True)
        if name.startswith(_AGREED)
    }
    return Session(scope=fields.pop(_STORED_NAMES["scope"]), **fields)


def _load_stored_event(entry: bytes) -> StoredEvent:
    head, _, data = entry.partition(b"\n")
    _, number, details = head.split(b"\t")
    about, last = orjson.loads(details)
    return StoredEvent(int(number), data, about, last)


def _dump_record(record: Record) -> bytes:
    line = cut(record).to_json()
    del line["n"]
    try:
        return orjson.dumps(line)
    except orjson.JSONEncodeError:  # which must not cost the records that travel with it
        return _dump_record(_gap_record(1))


def _gap_record(dropped: int) -> Record:
    return Record(0, time.time(), "gap", 0, {"dropped": dropped})


def _load_record(number: int, line: bytes) -> Record:
    return Record.from_json({**orjson.loads(line), "n": number})
