"""A replica's view of the runs in Redis, which it drops and rebuilds whenever contact breaks."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from mcp_sub_server.protocol.errors import limit_reached
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.store.base import (
    DEFAULT_RUN,
    DUE_AGAIN_SECONDS,
    StoreLimits,
    StoreUnavailable,
)
from mcp_sub_server.server.store.redis.link import Address, Link
from mcp_sub_server.server.store.redis.run import RedisRun, load_change

BEAT_SECONDS = 0.5
RECONNECT_SECONDS = 0.25
WIRES_PER_BLOCK = 1_000_000
_LEAVE_SECONDS = 0.5


class RedisStore:
    def __init__(
        self, url: str, limits: StoreLimits, report: Callable[[str], None] = lambda _: None
    ) -> None:
        """`report` is told when contact is lost, and when it is back."""
        self._report = report
        self.limits = limits
        self._url = url
        self._link: Link | None = None
        self._failure = "Redis is not connected yet"
        self._keeper: asyncio.Task[None] | None = None
        # By the key that the script knows them by.
        self._runs: dict[str, RedisRun] = {}
        self._secrets: dict[str, str] = {}
        self._has_set_default = False
        self._heartbeat_now = asyncio.Event()
        self._next_wire = self._end_of_wires = 1

    async def start(self) -> None:
        """Raises StoreUnavailable if the URL is bad or nothing answers there."""
        address = Address(self._url)
        link = await self._connect(address, "")
        self._keeper = asyncio.create_task(self._stay_connected(address, link))

    async def _connect(self, address: Address, former_id: str) -> Link:
        link = Link(address, self._on_event)
        try:
            await link.open(former_id)
            await self._reserve_wires(link)
            # If Redis came back empty, the token that clients hold must stay good.
            for name, value in list(self._secrets.items()):
                await link.call("secret", name, value)
        except BaseException:
            await link.close()
            raise
        link.keep_doing(lambda: self._heartbeat(link))
        self._link = link
        return link

    async def _stay_connected(self, address: Address, link: Link) -> None:
        while True:
            await link.ended.wait()
            self._failure = str(link.failure)
            self._report(self._failure)
            await self._disconnect()
            while self._link is None:
                try:
                    link = await self._connect(address, link.id)
                except StoreUnavailable as error:
                    self._failure = str(error)
                    await asyncio.sleep(RECONNECT_SECONDS)
            self._report("Redis is available again")

    async def _disconnect(self) -> None:
        link, self._link = self._link, None
        for key in list(self._runs):
            self._close_run(key)
        if link:
            await asyncio.shield(link.close())

    async def close(self) -> None:
        """Leave the runs to the other replicas."""
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        if link := self._link:
            for run in self._runs.values():
                run.send_records()
            await asyncio.wait([link.call("leave", link.id)], timeout=_LEAVE_SECONDS)
        self._failure = "the server is stopping"
        await self._disconnect()

    def _connected(self) -> Link:
        if self._link is None:
            raise StoreUnavailable(self._failure)
        return self._link

    def _close_run(self, key: str) -> None:
        self._on_event(0, key, "close", ())

    def _on_event(self, event: int, key: str, kind: str, *details: Any) -> None:
        run = self._runs.pop(key, None) if kind == "close" else self._runs.get(key)
        if run is None or run.listener is None:
            return
        # Through the loop, which keeps the order, so that a listener's error cannot end the link.
        tell, listener = asyncio.get_running_loop().call_soon, run.listener
        if kind == "changes":
            scope, changes, sessions = details
            tell(listener.on_changes, scope, [*map(load_change, changes)], list(sessions))
        elif kind == "signal":
            tell(listener.on_signal, orjson.loads(details[0]))
        elif kind == "session-end":
            tell(run.on_session_end_event, event, *details)
        elif kind == "due":
            tell(listener.on_due, *details)
        elif kind == "close":
            tell(listener.on_close)
            for session_id in details[0]:
                tell(listener.on_session_end, session_id, "run-ended")

    async def _heartbeat(self, link: Link) -> None:
        """Renew this replica's lease, fire the timers that are due, and wait for the next."""
        self._heartbeat_now.clear()
        keys = [key for key, run in self._runs.items() if run.listener]
        now = time.time()
        answers = await link.call("beat", now, now + DUE_AGAIN_SECONDS, orjson.dumps(keys))
        wake_at = now + BEAT_SECONDS
        for key, answer in zip(keys, answers, strict=True):
            if answer is None:  # It ended just as it was being opened here.
                self._close_run(key)
                continue
            for scope in answer[0]:
                self._on_event(0, key, "due", scope.decode())
            wake_at = min(wake_at, float(answer[1]))
        if self._end_of_wires - self._next_wire < WIRES_PER_BLOCK // 2:
            await self._reserve_wires(link)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(BEAT_SECONDS, wake_at - time.time())):
                await self._heartbeat_now.wait()

    async def _reserve_wires(self, link: Link) -> None:
        least = max(self._next_wire, self._end_of_wires)
        self._next_wire = await link.call("reserve_wires", least, WIRES_PER_BLOCK)
        self._end_of_wires = self._next_wire + WIRES_PER_BLOCK

    def next_wire(self) -> int:
        self._next_wire += 1
        return self._next_wire - 1

    async def check(self) -> None:
        await self._connected().call("check")

    async def create_run(self, run_id: str, settings: Json) -> RedisRun:
        link, limit = self._connected(), self.limits.max_runs
        # The default run's settings are a command line's, and the newest of those must hold.
        replace = run_id == DEFAULT_RUN and not self._has_set_default
        found = await link.call(
            "create_run",
            run_id,
            secrets.token_hex(8),
            orjson.dumps(settings, option=orjson.OPT_SORT_KEYS),
            limit,
            "replace" if replace else "open",
        )
        if found is None:
            raise limit_reached("runs", limit)
        self._has_set_default |= replace
        return self._follow(link, run_id, *found)

    async def open_run(self, run_id: str) -> RedisRun | None:
        link = self._connected()
        found = await link.call("open_run", run_id)
        return self._follow(link, run_id, *found) if found else None

    def _follow(self, link: Link, run_id: str, raw_key: bytes, settings: bytes) -> RedisRun:
        if link.ended.is_set():
            raise StoreUnavailable(str(link.failure))
        key = raw_key.decode()
        if key not in self._runs:
            self._runs[key] = RedisRun(
                link, key, run_id, orjson.loads(settings), self.limits, self._heartbeat_now.set
            )
        return self._runs[key]

    async def run_ids(self) -> list[str]:
        return [run_id.decode() for run_id in await self._connected().call("run_ids")]

    async def delete_run(self, run_id: str) -> None:
        await self._connected().call("delete_run", run_id)

    async def expire(self) -> None:
        idle = (self.limits.run_idle_seconds * 1000, self.limits.session_idle_seconds * 1000)
        await self._connected().call("expire", *idle)

    async def secret(self, name: str) -> str:
        candidate = self._secrets.get(name) or secrets.token_urlsafe(24)
        self._secrets[name] = (await self._connected().call("secret", name, candidate)).decode()
        return self._secrets[name]
