"""What a run serves: its scenario's state, under any resources that the control API has set."""

import base64
import time
from collections.abc import Callable, Sequence

import orjson

from mcp_sub_server.protocol.changes import Change, ResourcesListChanged
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.scenarios.base import Contents, Draft, Edit, Failure, Resource, Scenario, State
from mcp_sub_server.store.base import DEFAULT_RUN, SHARED, Commit, RunStore
from mcp_sub_server.trace.recorder import Recorder

MAX_STATE_BYTES = 8 * 2**20
RESTART_IDLE_SECONDS = 30


class ScenarioState:
    """A stored state has the `scenario`'s own part, the time that is `due`, and `overrides`.

    An override is a resource with its `text` or `blob`, or None for one that was removed.
    """

    def __init__(self, scenario: Scenario, store: RunStore, recorder: Recorder) -> None:
        self._recorder = recorder
        self._store = store
        self._scenario = scenario
        self._initial: Json = {"scenario": scenario.initial(), "due": None, "overrides": {}}
        self._unlogged: dict[object, tuple[str, Draft]] = {}
        # Then each legacy session has a scope of its own, and the shared one can restart.
        self.starts_over = scenario.starts_over and store.id == DEFAULT_RUN

    async def state(self, scope: str) -> State:
        state: State = (await self._store.state(scope) or self._initial)["scenario"]
        return state

    async def resources(self, scope: str) -> list[Resource]:
        whole = await self._store.state(scope) or self._initial
        overrides = whole["overrides"]
        own = self._scenario.resources(whole["scenario"])
        return [
            *(resource for resource in own if resource.uri not in overrides),
            *(Resource(uri, it["name"], it["mime_type"]) for uri, it in overrides.items() if it),
        ]

    async def peek(self, scope: str, uri: str) -> Contents | None:
        """Read without the scenario taking notice."""
        return await self._contents(await self._store.state(scope) or self._initial, uri)

    async def _contents(self, whole: Json, uri: str) -> Contents | None:
        if uri not in whole["overrides"]:
            return await self._scenario.read(whole["scenario"], uri)
        if (override := whole["overrides"][uri]) is None:
            return None
        body = override["text"] if "text" in override else base64.b64decode(override["blob"])
        return Contents(body, override["mime_type"], override["version"])

    async def was_read(self, scope: str, uri: str, contents: Contents) -> None:
        if edit := self._scenario.after_read(await self.state(scope), uri, contents):
            await self.edit(scope, edit)

    async def was_subscribed(self, scope: str, uris: Sequence[str]) -> None:
        state = await self.state(scope)
        for uri in uris:
            if edit := self._scenario.after_subscribe(state, uri):
                await self.edit(scope, edit)

    async def edit(self, scope: str, edit: Edit) -> None:
        def apply(whole: Json, draft: Draft) -> None:
            edit(draft)
            for uri in draft.versions:  # the latest word on a resource stands
                whole["overrides"].pop(uri, None)

        await self._commit(scope, apply)

    async def advance(self, scope: str, *, only_if_due: bool = False) -> None:
        """Take the scenario's next timed step."""

        def step(draft: Draft) -> None:
            # Another replica may have been first.
            if not only_if_due or (draft.due is not None and draft.due <= draft.now):
                draft.due = None
                self._scenario.on_due(draft)

        await self.edit(scope, step)
        await self.touch(scope)

    async def catch_up(self) -> None:
        """Take a step that fell due while no replica had the run open."""
        due = (await self._store.state(SHARED) or self._initial)["due"]
        if due is not None and due <= time.time():
            await self.advance(SHARED, only_if_due=True)

    async def announce(self, scope: str, change: Change) -> None:
        """Tell subscribers of a change, though nothing has changed."""
        await self.edit(scope, lambda draft: draft.changes.append(change))

    async def override(self, scope: str, uri: str, resource: Json | None) -> None:
        """Put a resource in place of the scenario's own, or with None take it away."""
        listed = {item.uri: item for item in await self.resources(scope)}.get(uri)
        try:
            before = await self.peek(scope, uri)
        except Failure:
            before = None
        if resource is not None:
            media_type = "text/plain" if "text" in resource else "application/octet-stream"
            resource = {"name": listed.name if listed else uri, "mime_type": media_type} | resource
        entry = Resource(uri, resource["name"], resource["mime_type"]) if resource else None
        version = before.version + 1 if before else 1

        def apply(whole: Json, draft: Draft) -> None:
            whole["overrides"][uri] = resource and {**resource, "version": version}
            draft.updated(uri, version)
            if entry != listed:
                draft.changes.append(ResourcesListChanged())

        await self._commit(scope, apply)

    async def scopes(self) -> list[str]:
        sessions = await self._store.sessions() if self.starts_over else ()
        return [SHARED, *(session.scope for session in sessions)]

    async def add_scope(self, scope: str) -> None:
        """A story from its beginning, among the resources that were set for everyone."""
        shared = await self._store.state(SHARED) or self._initial
        fresh = Commit({**self._initial, "overrides": shared["overrides"]})
        await self._store.commit(scope, lambda _: fresh)

    async def reset(self) -> None:
        await self._store.commit(SHARED, lambda _: Commit(self._initial))

    async def touch(self, scope: str = SHARED) -> float:
        return await self._store.touch(scope) if self.starts_over and scope == SHARED else 0

    async def start_over_if_finished(self, *, newcomer: bool) -> None:
        """Modern clients have no session, so all that can mark a new one is discover, or time."""
        if await self.touch() < RESTART_IDLE_SECONDS and not newcomer:
            return
        uri = self._scenario.ending(await self.state(SHARED))
        if uri is None or await self._store.subscribers(uri, SHARED):
            return

        def restart(whole: Json | None) -> Commit | None:
            if whole is None or self._scenario.ending(whole["scenario"]) is None:
                return None
            return Commit({**self._initial, "overrides": whole["overrides"]})

        await self._store.commit(SHARED, restart)
        self._recorder.event("review/restart")

    async def _commit(self, scope: str, apply: Callable[[Json, Draft], None]) -> None:
        def edit(stored: Json | None) -> Commit:
            whole = orjson.loads(orjson.dumps(stored or self._initial))
            draft = Draft(whole["scenario"], time.time(), whole["due"])
            apply(whole, draft)
            whole.update(scenario=draft.state, due=draft.due)
            if len(orjson.dumps(whole)) > MAX_STATE_BYTES:
                raise Failure(f"the run would hold more than its limit of {MAX_STATE_BYTES} bytes")
            self._unlogged[edit] = scope, draft
            return Commit(whole, draft.changes, draft.due)

        try:
            await self._store.commit(scope, edit)
            self._log(edit)
        finally:
            self._unlogged.pop(edit, None)

    def record_updates(self, scope: str, changes: Sequence[Change]) -> None:
        """A store may announce a commit before it returns, yet the update is logged first."""
        for key, (its_scope, draft) in self._unlogged.items():
            if its_scope == scope and draft.changes == list(changes):
                self._log(key)
                return

    def _log(self, key: object) -> None:
        if key in self._unlogged:
            scope, draft = self._unlogged.pop(key)
            whose = {} if scope == SHARED else {"session": scope}
            for uri, version in draft.versions.items():
                self._recorder.event("resource/update", uri=uri, version=version, **whose)
