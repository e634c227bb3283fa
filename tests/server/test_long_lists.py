"""Runs with many resources: the work of a page, and the blocks in which set resources are kept."""

import random
import sys
from contextlib import asynccontextmanager

import orjson
import pytest

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.server import overrides, resources
from mcp_sub_server.server.handshake import open_session
from mcp_sub_server.server.request import Request, Sender
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios import files
from mcp_sub_server.server.scenarios.conformance import Conformance
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import SHARED, Commit


@asynccontextmanager
async def default_run(**settings):
    async with Server(
        ServerSettings(RunSettings(**settings), stdio=True, log_level="silent")
    ) as server:
        yield await server.runs.default()


async def page(run, after=None, session=None):
    params = {"cursor": resources._cursor("resources", after)} if after else {}
    message = {"id": 1, "method": "resources/list", "params": params}
    result = await resources.list_resources(Request(Sender(run, NEWEST, 1, session), message, None))
    return [resource["uri"] for resource in result["resources"]]


async def work_of(job):
    """The lines of Python that it runs, and the comparisons of `Counted` URIs that C makes."""
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1
        return count

    tracer = sys.gettrace()
    sys.settrace(count)
    try:
        await job
    finally:
        sys.settrace(tracer)
    return steps


class Counted(str):
    __hash__ = str.__hash__

    def __lt__(self, other):
        return str.__lt__(self, other)


def uri_of(number):
    return Counted(f"file:///{number:06}")


async def with_set_resources(run, numbers):
    for number in numbers:
        await run.state.override(uri_of(number), {"text": ""})


async def with_files(run, numbers):
    """As the watcher does, with nothing on disk."""
    scan = files.Scan(None, set(), {f"{number:06}": (number, 0, 0, 0) for number in numbers})
    await run.state.edit(SHARED, run.scenario._index.update(scan, set(scan.files), set()))


@pytest.mark.parametrize("source", ["control API", "session", "board", "files"])
async def test_a_page_takes_no_more_work_in_a_longer_list(source, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "uri_of", lambda name: Counted(f"file:///{name}"))

    async def work_with(count):
        async with default_run(scenario="board" if source == "board" else "review") as default:
            run, add = default, with_set_resources
            if source == "files":
                store = await default.environment.store.create_run("files", {})
                run, add = Run(default.environment, store, files.Files(tmp_path)), with_files
            await add(run, range(count))
            session = await open_session(run) if source == "session" else None
            late = uri_of(count - 200)
            work = [await work_of(page(run, after, session)) for after in (None, late)]
            work.append(await work_of(add(run, [count])))
            work.append(await work_of(page(run, late, session)))
            assert await page(run, late, session) == [uri_of(count - 199 + n) for n in range(100)]
            return work

    for short, long in zip(await work_with(400), await work_with(400 + 1536), strict=True):
        assert long < 1.2 * short


async def test_resources_that_were_set_and_removed_leave_nothing_to_skip():
    async with default_run() as run:
        await with_set_resources(run, range(600))
        for uri in (URI, *map(uri_of, range(600))):
            await run.state.override(uri, None)
        table = (await run.store.state(SHARED))["overrides"]
        assert list(overrides.following(table, "")) == [(URI, None)]
        assert await page(run) == []


async def test_a_removed_resource_stays_hidden_where_the_scenario_would_answer():
    async with default_run(scenario="board") as run:
        task = "board://sprint/tasks/design"
        await run.state.override(task, {"text": ""})
        await run.state.override(task, None)
        assert await run.state.peek(SHARED, task) is None


async def test_a_stored_state_with_one_large_object_of_resources_opens():
    entry = {"name": "n", "mime_type": "text/plain", "text": "old", "version": 1}
    uris = [f"a:{number:04}" for number in range(1000)]
    async with default_run() as run:
        stored = {"scenario": run.scenario.initial(), "due": None}
        stored["overrides"] = dict.fromkeys(reversed(uris), entry)
        await run.store.commit(SHARED, lambda _: Commit(stored))
        assert await page(run, uris[449]) == uris[450:550]
        await run.state.override(uris[500], None)
        assert await page(run, uris[449]) == uris[450:500] + uris[501:551]
        assert (await run.state.peek(SHARED, uris[999])).body == "old"


def test_blocks_hold_what_one_object_would(monkeypatch):
    monkeypatch.setattr(overrides, "MAX_BLOCK", 3)
    draw, uris = random.Random(1), [f"a:{number}" for number in range(40)]
    table, model = {}, {}
    for step in range(400):
        removed = draw.sample(uris, draw.randrange(8))
        added = {uri: draw.choice([None, {"n": step}]) for uri in draw.sample(uris, step % 5)}
        before = orjson.dumps(table)
        changed = overrides.replace(table, removed, added)
        assert orjson.dumps(table) == before
        table = orjson.loads(orjson.dumps(changed))  # as through Redis
        model = {uri: model[uri] for uri in model if uri not in removed} | added
        after = draw.choice(["", *uris])
        expected = [entry for entry in sorted(model.items()) if entry[0] > after]
        assert list(overrides.following(table, after)) == expected
        assert overrides.pick(table, uris) == model


async def test_scenarios_list_their_resources_in_order():
    async with default_run(scenario="board") as run:
        boards = {"boards": dict.fromkeys(["z", "é", "a b", "a-b"])}
        for listed in (run.scenario.resources(boards), Conformance().resources({})):
            uris = [resource.uri for resource in listed]
            assert uris == sorted(uris)
