"""A protected run in the test's own event loop, whose responses the test varies as a case would."""

from contextlib import asynccontextmanager

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.client import Client, OAuth, without_browser
from mcp_sub_server.faults.injector import EFFECTS, Plan
from mcp_sub_server.faults.points import points_of
from mcp_sub_server.faults.triggers import from_json, to_json
from mcp_sub_server.rules.clients import events
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace import records

SPRINT = "board://sprint"


class _Triggers(Plan):
    def __init__(self, triggers):
        super().__init__()
        self._triggers = from_json(to_json(triggers))  # they are data

    async def locate(self, outgoing, injector):
        return points_of(outgoing, "resources/read", "resources/list")

    def triggers(self, outgoing):
        return {"test": self._triggers}


class Protected:
    def __init__(self, server, run):
        self.run = run
        self.url, self.sse_url = server.url_of(run), server.url_of(run, "sse")
        self.issuer = self.url.removesuffix("/mcp")

    def client(self, url=None, revision=None, timeout=30, headers=None, **oauth):
        settings = OAuth(**{"authorize": without_browser} | oauth)
        options = {"revision": revision, "timeout": timeout, "headers": headers}
        return Client(url or self.url, oauth=settings, **options)

    async def cause(self, effect):
        await EFFECTS[effect](self.run)

    async def saved(self):
        """The trace as it is read from a file, and so redacted."""
        text = records.dump("run", await self.run.store.records()).decode()
        return records.load(text).get("run", [])

    async def events(self, *steps):
        names = [f"oauth/{step}" for step in steps]
        return [each.to_json() for each in events(await self.run.store.records(), *names)]

    async def count(self, *steps):
        return [len(await self.events(step)) for step in steps]

    async def broken(self, side="client"):
        """The same in the live trace and in the saved one."""
        live, saved = (
            sorted(finding.rule for finding in findings(trace, side))
            for trace in (await self.run.store.records(), await self.saved())
        )
        assert live == saved
        return live


@asynccontextmanager
async def protected(triggers=(), **oauth):
    async with Server(ServerSettings(port=0, log_level="silent")) as server:
        run = await server.runs.create(RunSettings(scenario="board", oauth=oauth))
        if triggers:
            server.injector_of(run).add(_Triggers(triggers))
        yield Protected(server, run)
        assert events(await run.store.records(), "error") == []
