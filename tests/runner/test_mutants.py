"""Mutations as values: what a seed gives, what an edit does, and replay files."""

import json
from itertools import islice

import pytest

from mcp_sub_server.faults.generator import mutations
from mcp_sub_server.faults.mutation import Mutate
from mcp_sub_server.protocol.revisions import ALL, NEWEST
from mcp_sub_server.runner.replay import Replay, from_replay, to_replay
from mcp_sub_server.workloads.subscribe.workload import Subscribe

FRAME = {"id": 1, "result": {"contents": [{"text": "hi"}]}}
# As the first release wrote it. Every later one must open it.
VERSION_1 = b"""{
  "format": "mcp-sub-server-replay", "version": 1,
  "revision": "2026-07-28", "transport": "stdio", "moment": "read",
  "edits": [{"set": "result x", "to": null}, {"remove": "id"}, {"at": 0, "drop": 1, "insert": "5b"}]
}"""


def first(count, seed, revision=NEWEST):
    return list(islice(mutations(seed, revision, Subscribe.definitions(revision)), count))


@pytest.mark.parametrize("revision", ALL, ids=str)
def test_a_seed_gives_the_same_mutations_and_each_survives_a_replay_file(revision):
    mutations = first(200, 7, revision)
    assert mutations == first(200, 7, revision) != first(200, 8, revision)
    assert {faults[0].point for faults in mutations} == {
        "hello",
        "list",
        "subscribed",
        "update",
        "read",
    }
    for faults in mutations[:30]:
        replay = Replay(
            faults, False, revision.name, "stdio", "subscribe", all_revisions_offered=True
        )
        assert from_replay(to_replay(replay)) == replay


def test_edits_name_only_the_members_of_their_revision():
    def paths(revision):
        edits = [each.fault.edits[0] for faults in first(2000, 1, revision) for each in faults]
        return {edit.get("set") or edit.get("remove") for edit in edits}

    assert {"result ttlMs", "params uri", "result contents 0 mimeType", "id"} <= paths(NEWEST)
    assert "result ttlMs" not in paths(ALL[0])


@pytest.mark.parametrize(
    ("edits", "data"),
    [
        (
            [{"set": "result contents 0 text", "to": 0}],
            b'{"id":1,"result":{"contents":[{"text":0}]}}',
        ),
        ([{"remove": "result"}], b'{"id":1}'),
        ([{"set": "result", "to": 0}, {"remove": "result contents"}], b'{"id":1,"result":0}'),
        ([{"at": 0.5, "drop": 1, "insert": "ff"}, {"remove": "result"}], b'{"id\xff:1}'),
    ],
)
def test_what_edits_do(edits, data):
    assert Mutate(edits).edited(FRAME) == data
    assert FRAME["result"] == {"contents": [{"text": "hi"}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_replay_file_of_version_1_opens(encoding):
    replay = from_replay(VERSION_1.decode().replace("\n", "\r\n").encode(encoding))
    assert (*replay.by_point(), *replay[1:]) == (
        "read",
        False,
        "2026-07-28",
        "stdio",
        "subscribe",
        False,
    )
    [[fault]] = [trigger.faults for trigger in replay.as_case("old").triggers]
    assert fault.edited({"id": 1, "result": {}}) == b'["result":{"x":null}}'


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "version"),
        ({"moment": "later"}, "moment"),
        ({"edits": []}, "edits"),
        ({"edits": [{"at": 0, "drop": 0, "insert": "xyz"}]}, "edits"),
        ({"edits": [{"set": "id", "to": 10**30}]}, "64"),
    ],
)
def test_a_bad_replay_file_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        from_replay(json.dumps(json.loads(VERSION_1) | change).encode())
