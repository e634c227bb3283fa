"""Sends the page what it shows, of a live trace or of a file that it uploads.

The analysis is imported on first use, so that a server which nobody watches starts no slower.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from aiohttp import web

from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.web.site import Request
from mcp_sub_server.web.viewer.page import MAX_FILE_BYTES
from mcp_sub_server.wire.listener import read_body

_WAIT_SECONDS = 2
# Rows that are sent again, since a later record can change what an earlier one means.
_OVERLAP = 100
# A type that no web form can send.
_UPLOAD_MEDIA_TYPE = "application/jsonl"


class Feed:
    def __init__(self) -> None:
        self._analysing = asyncio.Lock()

    async def of_check(self, request: Request, check: LiveCheck) -> web.Response:
        """The rows beyond `after`, once there are any. With no `after`, all of them at once."""
        from mcp_sub_server.web.viewer import reading

        after = request.after
        if after is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(check.recorder.next_records(after), _WAIT_SECONDS)
        records, messages = await check.read()
        last = records[-1].n if records else 0
        if last == after:
            return web.Response(status=204)
        # A trace that has started over, or has dropped what the page has yet to see, is sent whole.
        whole = after is None or last < after or (records[0].kind == "gap" and records[0].n > after)
        # The first may be a gap, which must not replace a record that the page has.
        since = 0 if whole or not after else max(after - _OVERLAP, records[0].n)

        def read() -> Json:
            began = time.perf_counter()
            found = reading.describe(records, messages, since)
            return {**found, "whole": whole, "seconds": time.perf_counter() - began}

        return await self._on_a_thread(read)

    async def of_upload(self, request: Request) -> web.Response:
        from mcp_sub_server.rules.captures.capture import UnreadableCapture
        from mcp_sub_server.web.viewer import saved

        if request.http.content_type != _UPLOAD_MEDIA_TYPE:
            raise refusal(f"Content-Type must be {_UPLOAD_MEDIA_TYPE}", 415)
        data = await read_body(request.http, MAX_FILE_BYTES)
        try:
            return await self._on_a_thread(lambda: saved.read(data))
        except UnreadableCapture as error:
            raise refusal(str(error)) from None

    async def _on_a_thread(self, analyse: Callable[[], Any]) -> web.Response:
        """One at a time, so that clients are served while a long trace is analysed."""
        await self._analysing.acquire()
        work = asyncio.get_running_loop().run_in_executor(None, lambda: orjson.dumps(analyse()))
        # A thread cannot be cancelled. So if the page hangs up, the lock is held until it ends,
        # and requests that are abandoned meanwhile start no thread of their own.
        work.add_done_callback(lambda _: self._analysing.release())
        return web.Response(body=await asyncio.shield(work), content_type="application/json")
