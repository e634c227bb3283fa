"""What the grammar generates is legal, by parsers that we did not write and by `check`."""

import gzip
import json
import os
from dataclasses import replace
from itertools import islice

import httpx2
import pytest

from mcp_sub_server.faults.generator import spellings
from mcp_sub_server.faults.grammar import Position, features
from mcp_sub_server.protocol.revisions import ALL, BY_NAME
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE, TRANSPORTS
from mcp_sub_server.rules.engine import Engine
from mcp_sub_server.runner.replay import Replay, from_replay, to_replay
from mcp_sub_server.workloads.catalogue import WORKLOADS
from tests.support.outside import official_schemas
from tests.workloads.test_bytes import converse, flaws, reaches_the_end
from tests.workloads.wires import BOM

# For each revision and workload. On stdio each conversation starts a process.
COUNTS = {STREAMABLE: 8, HTTP_SSE: 2, STDIO: 1}
SCALE = 10 if os.environ.get("FAULTS_EVERYWHERE") else 1


def grammar(revision, transport, name):
    workload = WORKLOADS[name]
    return {
        point: features(Position(revision, transport, point, objects, workload.in_flight), 0.001)
        for point, objects in workload.definitions(revision).items()
    }


def replays(count, seed, revision, transport, workload):
    drawn = islice(spellings(seed, grammar(revision, transport, workload)), count)
    return [Replay(faults, True, revision.name, transport, workload) for faults in drawn]


def messages_by_httpx(body):
    """It does not know the byte order mark, and it dispatches events that have no data."""
    headers = {"Content-Type": "text/event-stream"}
    request = httpx2.Request("GET", "http://127.0.0.1/")  # it is never sent
    response = httpx2.Response(
        200, headers=headers, content=body.removeprefix(BOM), request=request
    )
    events = httpx2.EventSource(response)
    return [json.loads(each.data) for each in events if each.event == "message" and each.data]


def complaints(case, script):
    found = flaws(script)
    for part in script.parts:
        if part.media_type == "text/event-stream":
            is_gzip = part.header("Content-Encoding") == "gzip"
            body = gzip.decompress(part.body) if is_gzip else part.body
            if messages_by_httpx(body) != part.messages:
                found.append(f"httpx reads other messages from {part}")
    for checked in Engine().feed_all(script.records).messages():
        if checked.sender == "server" and (checked.problems or checked.message.unreadable):
            found.append(f"check: {checked.problems or checked.message.unreadable}")
    fired = {record.fields["moment"] for record in script.records if record.kind == "fault"}
    found += [f"{it.points} did not fire" for it in case.triggers if it.points[0] not in fired]
    found += [] if reaches_the_end(script) else ["the final text never came"]
    place = f"{case.id} {script.revision} {script.transport} {script.workload}"
    return [f"{place}: {each}" for each in found]


@pytest.mark.parametrize("workload", ["subscribe", "tools"])
async def test_each_generated_conversation_is_legal(workload):
    official_schemas()
    trials = [
        (replay.as_case(f"{seed}-{n}"), revision.name, transport, workload)
        for seed, revision in enumerate(ALL)
        for transport in TRANSPORTS
        if not (revision.modern and transport == HTTP_SSE)
        for n, replay in enumerate(
            replays(COUNTS[transport] * SCALE, seed, revision, transport, workload)
        )
    ]
    found = [line for lines in await converse(trials, complaints) for line in lines]
    assert not found, "\n".join(found[:20])


async def test_an_illegal_spelling_would_be_noticed():
    official_schemas()
    [replay] = replays(1, 1, ALL[-1], STREAMABLE, "tools")
    case = replay._replace(faults=()).as_case("illegal")
    [[fault]] = [
        [feature.alternatives["$.result.isError is false"]]
        for feature in grammar(ALL[-1], STREAMABLE, "tools")["read"]
        if feature.name == "result isError"
    ]
    trigger = replace(case.triggers[-1], faults=(replace(fault, value="no"),))
    trial = replace(case, triggers=(trigger,)), ALL[-1].name, STREAMABLE, "tools"
    [[by_official_schema, by_check]] = await converse([trial], complaints)
    assert "isError" in by_official_schema
    assert "check:" in by_check


def test_optional_members_are_those_of_the_revision():
    def names(revision):
        return {each.name for each in grammar(BY_NAME[revision], STDIO, "tools")["list"]}

    newer = {"result tools 0 title", "result tools 0 icons", "result tools 0 annotations title"}
    assert newer <= names("2025-11-25")
    assert newer.isdisjoint(names("2024-11-05"))
    assert {"result nextCursor", "result tools 0 name"}.isdisjoint(names("2025-11-25"))


@pytest.mark.parametrize("workload", ["subscribe", "session"])
def test_a_seed_gives_the_same_trials_and_each_survives_a_replay_file(workload):
    where = BY_NAME["2025-11-25"], STREAMABLE, workload
    trials = replays(20, 7, *where)
    assert trials == replays(20, 7, *where) != replays(20, 8, *where)
    assert [from_replay(to_replay(each)) for each in trials] == trials


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"moment": "update"}, "moment"),
        ({"rule": "none"}, "rule"),
        ({"fault": {"$kind": "Explode"}}, "Explode is no known kind"),
        ({"fault": {"$kind": "Pad", "marks": ","}}, "the marks of Pad has the wrong type"),
        ({"fault": {"$kind": "Reorder", "order": [7]}}, "must name each"),
        ({"fault": 1}, "1 is no fault"),
    ],
)
def test_a_bad_fault_in_a_replay_file_is_refused_with_its_cause(change, cause):
    saved = json.loads(to_replay(*replays(1, 1, ALL[-1], STDIO, "session")))
    saved["faults"][0] |= change
    with pytest.raises(ValueError, match=cause):
        from_replay(json.dumps(saved).encode())
