"""What a run serves: its scenario's state, and the resources that the control API has set.

A scope is one copy of that state. Most runs have only the shared scope. In the default run of a
scenario that starts over, each legacy session has a scope of its own, so that every new client sees
the scenario from its beginning.

For each scope, the store holds one object with these members:

- `scenario`: the scenario's own state;
- `due`: when its next timed step is to be taken;
- `overrides`: the resources that the control API has set (`overrides.py`), and `override_bytes`,
  their size as JSON;
- `grants`, in the shared scope of a protected run: what its authorization server has issued.

A session's scope holds overrides only for the scenario's own resources, since each session updates
those in its own time. Any other resource is held once, in the shared scope.

Every change goes through `edit`, which commits the new state and its notifications together.
"""

import base64
import heapq
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import islice

import orjson

from mcp_sub_server.protocol.changes import Change, ResourcesListChanged
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server import overrides
from mcp_sub_server.server.overrides import Overrides, Table
from mcp_sub_server.server.scenarios.base import (
    BY_URI,
    Contents,
    Draft,
    Edit,
    Failure,
    Resource,
    Scenario,
    State,
)
from mcp_sub_server.server.store.base import DEFAULT_RUN, SHARED, Commit, RunStore
from mcp_sub_server.trace.recorder import Recorder

MAX_STATE_BYTES = 16 * 2**20
RESTART_IDLE_SECONDS = 30


class ScenarioState:
    def __init__(self, scenario: Scenario, store: RunStore, recorder: Recorder) -> None:
        self._recorder = recorder
        self._store = store
        self._scenario = scenario
        self._initial: Json = {"scenario": scenario.initial(), "due": None, "overrides": {}}
        # Commits that are under way, whose updates have yet to be recorded.
        self._unrecorded: dict[object, tuple[str, Draft]] = {}
        # If True, each legacy session has a scope of its own, and the shared scope can restart.
        self.starts_over = scenario.starts_over and store.id == DEFAULT_RUN
        own = scenario.resources(self._initial["scenario"]) if self.starts_over else ()
        self._per_session_uris = {resource.uri for resource in own}

    # Reading

    async def state(self, scope: str) -> State:
        state: State = (await self._stored(scope))["scenario"]
        return state

    async def resources(
        self, scope: str, after: str = "", limit: int | None = None
    ) -> list[Resource]:
        """The first resources beyond a URI, in order. The cost depends on `limit` alone."""
        stored = await self._stored(scope)
        table = stored["overrides"]
        if scope != SHARED:
            shared, per_session = (await self._stored(SHARED))["overrides"], self._per_session_uris
            table = overrides.replace(shared, per_session, overrides.pick(table, per_session))
        all_own = self._scenario.resources(stored["scenario"])
        start = bisect_right(all_own, after, key=BY_URI)
        own = (all_own[index] for index in range(start, len(all_own)))
        kept = (entry for entry in own if entry.uri not in overrides.block_for(table, entry.uri))
        added = (
            _as_listed(uri, entry) for uri, entry in overrides.following(table, after) if entry
        )
        return list(islice(heapq.merge(kept, added, key=BY_URI), limit))

    async def listed(self, scope: str, uri: str) -> Resource | None:
        """The entry that `resources` has for a URI."""
        stored = await self._stored(scope if uri in self._per_session_uris else SHARED)
        if uri not in (block := overrides.block_for(stored["overrides"], uri)):
            return self._listed_by_scenario(stored["scenario"], uri)
        return _as_listed(uri, override) if (override := block[uri]) else None

    def _listed_by_scenario(self, state: State, uri: str) -> Resource | None:
        own = self._scenario.resources(state)
        index = bisect_left(own, uri, key=BY_URI)
        return own[index] if index < len(own) and own[index].uri == uri else None

    async def peek(self, scope: str, uri: str) -> Contents | None:
        """Read a resource without telling the scenario, which may react to a read."""
        holder = scope if uri in self._per_session_uris else SHARED
        stored = await self._store.state(holder) or self._initial
        if uri not in (block := overrides.block_for(stored["overrides"], uri)):
            return await self._scenario.read(stored["scenario"], uri)
        if (override := block[uri]) is None:
            return None
        body = override["text"] if "text" in override else base64.b64decode(override["blob"])
        return Contents(body, override["mime_type"], override["version"])

    async def _stored(self, scope: str) -> Json:
        return await self._store.state(scope) or self._initial

    # What the scenario does

    async def was_read(self, scope: str, uri: str, contents: Contents) -> None:
        stored = await self._store.state(scope) or self._initial
        if edit := self._scenario.after_read(stored["scenario"], uri, contents):
            await self.edit(scope, edit)

    async def was_subscribed(self, scope: str, uris: Sequence[str]) -> None:
        state = await self.state(scope)
        for uri in uris:
            if edit := self._scenario.after_subscribe(state, uri):
                await self.edit(scope, edit)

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
        due = (await self._stored(SHARED))["due"]
        if due is not None and due <= time.time():
            await self.advance(SHARED, only_if_due=True)

    # What the control API does

    async def announce(self, scope: str, change: Change) -> None:
        """Tell subscribers of a change, though nothing has changed."""
        await self.edit(scope, lambda draft: draft.changes.append(change))

    async def override(self, uri: str, resource: Json | None) -> None:
        """In every scope, put a resource in place of the scenario's own, or with None remove it."""
        if uri in self._per_session_uris:
            for scope in await self.scopes():
                await self.edit(scope, *await self._plan_override(scope, uri, resource))
            return
        announce, new = await self._plan_override(SHARED, uri, resource)
        for scope in await self.scopes():
            await self.edit(scope, announce, new if scope == SHARED else None)

    async def _plan_override(
        self, scope: str, uri: str, resource: Json | None
    ) -> tuple[Edit, Overrides]:
        listed = await self.listed(scope, uri)
        try:
            before = await self.peek(scope, uri)
        except Failure:
            before = None
        version = before.version + 1 if before else 1
        if resource is not None:
            media_type = "text/plain" if "text" in resource else "application/octet-stream"
            defaults = {"name": listed.name if listed else uri, "mime_type": media_type}
            resource = {**defaults, **resource, "version": version}

        def announce(draft: Draft) -> None:
            draft.updated(uri, version)
            if (_as_listed(uri, resource) if resource else None) != listed:
                draft.changes.append(ResourcesListChanged())

        # A removal is kept only to hide a resource of the scenario's, or every page would skip it.
        is_kept = resource is not None or await self._scenario_has(scope, uri)
        return announce, {uri: resource} if is_kept else {}

    async def _scenario_has(self, scope: str, uri: str) -> bool:
        state = await self.state(scope)
        try:
            return bool(
                self._listed_by_scenario(state, uri) or await self._scenario.read(state, uri)
            )
        except Failure:
            return True

    async def reset(self) -> None:
        await self._store.commit(SHARED, lambda _: Commit(self._initial))

    # What the authorization server does

    async def grants(self) -> Json | None:
        return (await self._stored(SHARED)).get("grants")

    async def edit_grants(self, edit: Callable[[Json | None], Json]) -> None:
        def make_commit(stored: Json | None) -> Commit:
            stored = stored or self._initial
            return Commit({**stored, "grants": edit(stored.get("grants"))}, due=stored["due"])

        await self._store.commit(SHARED, make_commit)

    # Scopes, and starting over

    async def scopes(self) -> list[str]:
        """The shared scope is first."""
        sessions = await self._store.sessions() if self.starts_over else ()
        return [SHARED, *(session.scope for session in sessions)]

    async def add_scope(self, scope: str) -> None:
        """The scenario from its beginning, with what the control API has set for everyone."""
        shared = (await self._stored(SHARED))["overrides"]
        state = {**self._initial, "overrides": overrides.pick(shared, self._per_session_uris)}
        await self._store.commit(scope, lambda _: Commit(state))

    async def touch(self, scope: str = SHARED) -> float:
        """Note that the scope is in use, and return for how many seconds it was idle."""
        return await self._store.touch(scope) if self.starts_over and scope == SHARED else 0

    async def start_over_if_finished(self, *, is_new_client: bool) -> None:
        """Modern clients have no session, so only discover or idle time can mark a new one."""
        if await self.touch() < RESTART_IDLE_SECONDS and not is_new_client:
            return
        uri = self._scenario.ending(await self.state(SHARED))
        if uri is None or await self._store.subscribers(uri, SHARED):
            return

        def restart(stored: Json | None) -> Commit | None:
            if stored is None or self._scenario.ending(stored["scenario"]) is None:
                return None
            return Commit({**stored, "scenario": self._initial["scenario"], "due": None})

        await self._store.commit(SHARED, restart)
        self._recorder.event("review/restart")

    # Changing the state

    async def edit(self, scope: str, edit: Edit, new_overrides: Overrides | None = None) -> None:
        def make_commit(stored: Json | None) -> Commit:
            stored = stored or self._initial
            own_copy = orjson.loads(orjson.dumps(stored["scenario"]))
            draft = Draft(own_copy, time.time(), stored["due"])
            edit(draft)
            table, size = _overrides_after(stored, draft, new_overrides or {})
            if size + len(orjson.dumps(draft.state)) > MAX_STATE_BYTES:
                raise Failure(f"the run would hold more than its limit of {MAX_STATE_BYTES} bytes")
            self._unrecorded[make_commit] = scope, draft
            state = {"scenario": draft.state, "due": draft.due, "overrides": table}
            return Commit({**stored, **state, "override_bytes": size}, draft.changes, draft.due)

        try:
            await self._store.commit(scope, make_commit)
            self._record(make_commit)
        finally:
            self._unrecorded.pop(make_commit, None)

    def record_updates(self, scope: str, changes: Sequence[Change]) -> None:
        """A store may announce a commit before `edit` resumes. Its updates are recorded first."""
        for key, (draft_scope, draft) in self._unrecorded.items():
            if draft_scope == scope and draft.changes == list(changes):
                self._record(key)
                return

    def _record(self, key: object) -> None:
        if key in self._unrecorded:
            scope, draft = self._unrecorded.pop(key)
            whose = {} if scope == SHARED else {"session": scope}
            for uri, version in draft.versions.items():
                self._recorder.event("resource/update", uri=uri, version=version, **whose)


def _as_listed(uri: str, override: Json) -> Resource:
    return Resource(uri, override["name"], override["mime_type"])


def _overrides_after(stored: Json, draft: Draft, new: Overrides) -> tuple[Table, int]:
    """The overrides and their size after an edit. A resource that it updates loses its old one."""
    table: Table = stored["overrides"]
    size = stored["override_bytes"] if "override_bytes" in stored else _size_of(table)
    old = overrides.pick(table, draft.versions)
    if not old and not new:
        return table, size
    return overrides.replace(table, old, new), size - _size_of(old) + _size_of(new)


def _size_of(table: Table) -> int:
    return sum(len(orjson.dumps(entry)) for entry in overrides.following(table, ""))
