"""Sends the page what it shows, of a live trace or of a file that it uploads.

The analysis is imported on first use, so that a server which nobody watches starts no slower. It
runs on a thread, one job at a time, so that clients are served meanwhile.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import orjson
from aiohttp import web

from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.web.site import SiteRequest
from mcp_sub_server.web.viewer.page import MAX_FILE_BYTES
from mcp_sub_server.wire.listener import read_body

if TYPE_CHECKING:
    from mcp_sub_server.web.viewer.reading import TraceReading

_WAIT_SECONDS = 2
# A page that has asked within this time is still open, and gets this long to take the last records.
_LAST_RECORDS_SECONDS = 3
# A type that no web form can send.
_UPLOAD_MEDIA_TYPE = "application/jsonl"


class Feed:
    def __init__(self) -> None:
        self._readings: WeakKeyDictionary[LiveCheck, TraceReading] = WeakKeyDictionary()
        self._refreshing = asyncio.Lock()
        self._reading_a_file = asyncio.Lock()
        # The last record that a page said it has, and when it said so.
        self._shown_until, self._asked_at = 0, 0.0
        self._was_asked = asyncio.Event()

    async def of_check(
        self, request: SiteRequest, check: LiveCheck, source: Json | None = None
    ) -> web.Response:
        """What has changed since the record `after`, once anything has. With no `after`, all."""
        if (after := request.after) is not None:
            self._shown_until, self._asked_at = after, time.monotonic()
            self._was_asked.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(check.recorder.next_records(after), _WAIT_SECONDS)
        return await _in_turn(self._refreshing, lambda: self.refresh(check, after, source))

    async def refresh(
        self, check: LiveCheck, after: int | None, source: Json | None = None
    ) -> web.Response:
        from mcp_sub_server.web.viewer.reading import TraceReading

        if (reading := self._readings.get(check)) is None:
            reading = self._readings[check] = TraceReading()
        records, checks = await check.read_changes(reading.last)
        if not records and not checks and reading.last == after:
            return web.Response(status=204)

        def read() -> Json:
            began = time.perf_counter()
            reading.add(records, checks)
            reading.forget_oldest()
            found = reading.since(after)
            return {**found, "source": source, "seconds": time.perf_counter() - began}

        return await _on_a_thread(read)

    async def wait_until_shown(self, last: int) -> None:
        """For a process that is about to exit: let an open page take the record `last` first."""
        if time.monotonic() - self._asked_at > _LAST_RECORDS_SECONDS:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_RECORDS_SECONDS):
                while self._shown_until < last:
                    self._was_asked.clear()
                    await self._was_asked.wait()

    async def of_upload(self, request: SiteRequest) -> web.Response:
        from mcp_sub_server.rules.captures.capture import UnreadableCapture
        from mcp_sub_server.web.viewer import saved

        if request.http.content_type != _UPLOAD_MEDIA_TYPE:
            raise refusal(f"Content-Type must be {_UPLOAD_MEDIA_TYPE}", 415)
        data = await read_body(request.http, MAX_FILE_BYTES)
        try:
            return await _in_turn(
                self._reading_a_file, lambda: _on_a_thread(lambda: saved.read(data))
            )
        except UnreadableCapture as error:
            raise refusal(str(error)) from None


async def _in_turn(
    lock: asyncio.Lock, job: Callable[[], Coroutine[Any, Any, web.Response]]
) -> web.Response:
    """A thread cannot be cancelled. So a job that has begun keeps the lock if its page hangs up."""
    await lock.acquire()
    work = asyncio.create_task(job())
    work.add_done_callback(lambda _: lock.release())
    return await asyncio.shield(work)


async def _on_a_thread(analyse: Callable[[], Json]) -> web.Response:
    body = await asyncio.to_thread(lambda: orjson.dumps(analyse()))
    return web.Response(body=body, content_type="application/json")
