"""The viewer's routes. Those under /viewer/api serve this release's page, and nothing else.

What they need is imported on first use, so that a server which nobody watches starts no slower.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson
from aiohttp import web

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.scenarios.settings import SCENARIOS
from mcp_sub_server.server import operations
from mcp_sub_server.store.base import SHARED
from mcp_sub_server.trace.records import TraceError
from mcp_sub_server.web.site import Request, Route
from mcp_sub_server.wire.body import read_body

if TYPE_CHECKING:
    from mcp_sub_server.web.viewer.player import Player

MAX_PLAYERS = 8
MAX_LISTED_URIS = 200
_WAIT_SECONDS = 2
# Rows that are sent again, since a later record can change what an earlier one means.
_OVERLAP = 100

_RUN = r"/viewer/api/runs/(?P<run>[\w-]{1,64})"
_TRACE_MEDIA_TYPE = "application/jsonl"
# Not from `mimetypes`, which on Windows believes whatever the registry says of .js.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    # The page's address may hold the token.
    "Referrer-Policy": "same-origin",
}


@cache
def _static_files() -> dict[str, Path]:
    folder = Path(__file__).with_name("static")
    return {path.name: path for path in folder.iterdir() if path.suffix in _MEDIA_TYPES}


async def _file(request: Request) -> web.Response:
    name = request.path.get("name", "index.html")
    if (path := _static_files().get(name)) is None:
        raise refusal(f"the viewer has no file {show(name)}", 404)
    return web.Response(
        body=path.read_bytes(),
        content_type=_MEDIA_TYPES[path.suffix],
        charset="utf-8",
        headers=_PAGE_HEADERS,
    )


class Viewer:
    def __init__(self, mcp_token: str | None, saved: Json | None = None) -> None:
        """`saved` is a trace file's name and runs, for the page to open on."""
        self._mcp_token = mcp_token
        self._saved = saved
        self._players: dict[str, Player] = {}
        self._changing_players = asyncio.Lock()
        self._reading = asyncio.Lock()

    @property
    def routes(self) -> tuple[Route, ...]:
        revision = {"revision": {"enum": list(revisions.BY_NAME)}}
        return (
            Route("GET", "", _file),
            Route("GET", r"/viewer/(?P<name>[\w-]+\.(?:css|js|svg))", _file, public=True),
            Route("GET", "/viewer/api/start", self._start),
            Route("POST", "/viewer/api/read", self._read_upload, reads_body=True),
            Route("GET", f"{_RUN}/feed", self._feed),
            Route("GET", f"{_RUN}/state", self._state),
            Route("POST", f"{_RUN}/player", self._play, revision, ["revision"]),
            Route("DELETE", f"{_RUN}/player", self._stop),
        )

    async def _start(self, request: Request) -> Json:
        has_root = request.runs.defaults.scenario == "files"
        return {
            "scenarios": [name for name in SCENARIOS if name != "files" or has_root],
            "rules": {
                rule.id: {"level": rule.level, "text": rule.text, "link": rule.link}
                for rule in RULES.values()
            },
            "saved": self._saved,
        }

    async def _read_upload(self, request: Request) -> web.Response:
        from mcp_sub_server.web.viewer import saved

        # A type that no web form can send.
        if request.http.content_type != _TRACE_MEDIA_TYPE:
            raise refusal(f"Content-Type must be {_TRACE_MEDIA_TYPE}", 415)
        data = await read_body(request.http, saved.MAX_BYTES)
        try:
            return await self._on_a_thread(lambda: saved.read(data))
        except TraceError as error:
            raise refusal(str(error)) from None

    async def _feed(self, request: Request) -> web.Response:
        """The rows beyond `after`, once there are any. With no `after`, all of them at once."""
        from mcp_sub_server.web.viewer import reading

        run, given = await request.run(), request.http.query.get("after")
        if given is not None and not (given.isascii() and given.isdigit() and len(given) < 19):
            raise refusal(f"after must be the number of a record, not {show(given)}")
        after = int(given or 0)
        if given is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(run.recorder.next_records(after), _WAIT_SECONDS)
        records = await run.store.records(0)
        last = records[-1].n if records else 0
        if given is not None and last == after:
            return web.Response(status=204)
        # A run that has started over, or has dropped what the page has yet to see, is sent whole.
        whole = given is None or last < after or (records[0].kind == "gap" and records[0].n > after)
        # The first may be a gap, which must not replace a record that the page has.
        since = 0 if whole or not after else max(after - _OVERLAP, records[0].n)

        def read() -> Json:
            began = time.perf_counter()
            found = reading.read(records, since)
            return {**found, "whole": whole, "seconds": time.perf_counter() - began}

        return await self._on_a_thread(read)

    async def _on_a_thread(self, make: Callable[[], Any]) -> web.Response:
        """One at a time, so that clients are served while a long trace is judged."""
        async with self._reading:
            body = await asyncio.to_thread(lambda: orjson.dumps(make()))
        return web.Response(body=body, content_type="application/json")

    async def _state(self, request: Request) -> Json:
        run = await request.run()
        player = self._players.get(run.id)
        resources = await run.state.resources(SHARED)
        return {
            "uris": [resource.uri for resource in resources[:MAX_LISTED_URIS]],
            "player": player and player.to_json(),
        }

    async def _play(self, request: Request) -> Json:
        from mcp_sub_server.web.viewer.player import Player, own_url

        run, revision = await request.run(), revisions.BY_NAME[request.body["revision"]]
        url = own_url(request, run, revision)
        async with self._changing_players:
            if earlier := self._players.get(run.id):
                await earlier.stop()
            # One that has given up stays as long as its run, to say why.
            self._players = {name: it for name, it in self._players.items() if not it.run.closed}
            if sum(it.playing for it in self._players.values()) >= MAX_PLAYERS:
                raise refusal(f"the client is playing in {MAX_PLAYERS} runs: stop one first", 429)
            # Most faults fire only once, and a verdict is on one client.
            if run.settings.case and await run.store.records(0):
                await operations.reset(run)
            self._players[run.id] = Player(run, url, revision, self._mcp_token)
        return await self._state(request)

    async def _stop(self, request: Request) -> Json:
        if player := self._players.get((await request.run()).id):
            await player.stop()
        return await self._state(request)
