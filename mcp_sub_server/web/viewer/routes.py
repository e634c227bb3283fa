"""The viewer on a server's runs. The routes under /viewer/api serve this release's page alone."""

import asyncio
from typing import TYPE_CHECKING

from aiohttp import web

from mcp_sub_server import workloads
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.scenarios.settings import SCENARIOS
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.web.site import Route, SiteRequest
from mcp_sub_server.web.viewer import page
from mcp_sub_server.web.viewer.feed import Feed

if TYPE_CHECKING:
    from mcp_sub_server.web.viewer.player import OpenRunner, Player

MAX_PLAYERS = 8
MAX_LISTED_URIS = 200

_RUN = r"/viewer/api/runs/(?P<run>[\w-]{1,64})"


class Viewer:
    def __init__(
        self, mcp_token: str | None, open_runner: "OpenRunner", saved: Json | None
    ) -> None:
        """`saved` is a file's name and traces, for the page to open on."""
        self._mcp_token = mcp_token
        self._open_runner = open_runner
        self._saved = saved
        self._feed = Feed()
        self._players: dict[str, Player] = {}
        self._changing_players = asyncio.Lock()

    @property
    def routes(self) -> tuple[Route, ...]:
        revision = {"revision": {"enum": list(revisions.BY_NAME)}}
        call = {"name": {"type": "string"}, "arguments": {"type": "object"}}
        return (
            *page.ROUTES,
            Route("GET", "/viewer/api/start", self._start),
            Route("POST", "/viewer/api/read", self._feed.of_upload, reads_body=True),
            Route("GET", f"{_RUN}/feed", self._follow),
            Route("GET", f"{_RUN}/state", self._state),
            Route("POST", f"{_RUN}/player", self._play, revision),
            Route("DELETE", f"{_RUN}/player", self._stop),
            Route("POST", f"{_RUN}/tool", self._call_tool, call, ["name"]),
        )

    async def _start(self, request: SiteRequest) -> Json:
        has_root = request.host.runs.defaults.scenario == "files"
        return {
            **page.references(),
            "scenarios": [name for name in SCENARIOS if name != "files" or has_root],
            "workloads": {
                name: {"task": task, "needs_adapter": workloads.named(name).task.needs_adapter}
                for name, task in workloads.NAMES.items()
            },
            "clients_need_token": self._mcp_token is not None,
            "saved": self._saved,
        }

    async def _follow(self, request: SiteRequest) -> web.Response:
        return await self._feed.of_check(request, request.run.live_check)

    async def _state(self, request: SiteRequest) -> Json:
        from mcp_sub_server.web.viewer.player import playable

        run = request.run
        player = self._players.get(run.id)
        resources = await run.state.resources(SHARED, limit=MAX_LISTED_URIS)
        # With a case, a call from the page would take the fault from the client under test.
        tools = () if run.settings.case else run.scenario.tools(await run.state.state(SHARED))
        return {
            "scenario_tools": [
                {"name": tool.name, "description": tool.description, "schema": tool.input_schema}
                for tool in tools
            ],
            "uris": [resource.uri for resource in resources],
            "revisions": list(playable(run)),
            "player": player and player.to_json(),
        }

    async def _play(self, request: SiteRequest) -> Json:
        from mcp_sub_server.web.viewer.player import Player, endpoint_of

        run, endpoint = request.run, endpoint_of(request)
        async with self._changing_players:
            if earlier := self._players.get(run.id):
                await earlier.stop()
            # One that has given up stays as long as its run, to say why.
            self._players = {
                name: player for name, player in self._players.items() if not player.run.closed
            }
            if sum(player.playing for player in self._players.values()) >= MAX_PLAYERS:
                raise refusal(f"the client is playing in {MAX_PLAYERS} runs: stop one first", 429)
            # Most faults fire only once, and a verdict is on one client.
            if run.settings.case and await run.store.records(0):
                await run.reset()
            self._players[run.id] = Player(run, endpoint, self._mcp_token, self._open_runner)
        return await self._state(request)

    async def _call_tool(self, request: SiteRequest) -> Json:
        from mcp_sub_server.web.viewer.player import call_tool, endpoint_of

        if request.run.settings.case:
            raise refusal("this run has a case, whose fault is for the client under test", 409)
        return await call_tool(request.run, endpoint_of(request), self._mcp_token, request.body)

    async def _stop(self, request: SiteRequest) -> Json:
        if player := self._players.get(request.run.id):
            await player.stop()
        return await self._state(request)
