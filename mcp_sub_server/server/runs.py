"""The runs that this replica has open."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import suppress

from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server.environment import Environment
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import DEFAULT_RUN, RunStore, StoreUnavailable
from mcp_sub_server.server.store_listener import StoreListener


def no_such_run(run_id: str) -> ProtocolError:
    return refusal(f"there is no run {show(run_id)}: it may have expired", 404)


class Runs:
    def __init__(self, environment: Environment, defaults: RunSettings) -> None:
        self.environment = environment
        # The settings of the default run, which is the one at plain /mcp.
        self.defaults = defaults
        self._store = environment.store
        self._open: dict[RunStore, Run] = {}
        # The record numbers of closed runs, so that a run which is opened again goes on from there.
        self._numbers: dict[str, Iterator[int]] = {}

    @property
    def local(self) -> list[Run]:
        return list(self._open.values())

    async def create(self, settings: RunSettings, scenario: Scenario | None = None) -> Run:
        """A scenario that the settings do not name exists on this replica alone."""
        scenario = scenario or self.environment.make_scenario(settings)
        store = await self._store.create_run(secrets.token_hex(8), settings.to_json())
        return self._adopt(store, scenario)

    async def start_default(self) -> Run:
        return self._adopt(await self._store.create_run(DEFAULT_RUN, self.defaults.to_json()))

    async def default(self) -> Run:
        return await self.get(DEFAULT_RUN) or await self.start_default()

    async def get(self, run_id: str) -> Run | None:
        """Also keeps the run from expiring. The default run is started again if it is gone."""
        store = await self._store.open_run(run_id)
        if store is None:
            return await self.start_default() if run_id == DEFAULT_RUN else None
        run = self._open.get(store)
        if run is None:
            run = self._adopt(store)
            await run.state.catch_up()
        return run

    async def ids(self) -> list[str]:
        return await self._store.run_ids()

    async def peek(self, run_id: str) -> Run | None:
        """As `get`, but without keeping a run from expiring where that can be helped."""
        return next((run for run in self.local if run.id == run_id), None) or await self.get(run_id)

    async def stop_work(self) -> None:
        for run in self.local:
            await run.tasks.stop()
        await asyncio.gather(*(run.live_check.stop() for run in self.local))

    async def delete(self, run: Run) -> None:
        await run.live_check.stop()
        await self._store.delete_run(run.id)

    def _adopt(self, store: RunStore, scenario: Scenario | None = None) -> Run:
        run = self._open.get(store)
        if run is None:
            run = self._open[store] = Run(self.environment, store, scenario)
            store.attach(StoreListener(run, lambda: self._forget(store)))
            run.recorder.numbers = self._numbers.pop(run.id, run.recorder.numbers)
        return run

    def _forget(self, store: RunStore) -> None:
        if run := self._open.pop(store, None):
            self._numbers[run.id] = run.recorder.numbers
            if len(self._numbers) > self.environment.limits.max_runs + 1:
                del self._numbers[next(iter(self._numbers))]

    async def expire(self) -> None:
        """End idle runs and sessions. One with an open stream is not idle."""
        with suppress(StoreUnavailable):
            for run in self.local:
                if run.streams:
                    await self._store.open_run(run.id)
                for session_id in {stream.session_id for stream in run.streams}:
                    if session_id is not None:
                        await run.store.session(session_id)
            await self._store.expire()
