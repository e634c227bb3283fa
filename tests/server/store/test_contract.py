"""The promises of store/base.py. `here` and `there` are one run, as two replicas see it.

With the memory store they are the same object.
"""

import asyncio
import time
from types import SimpleNamespace

import pytest

from mcp_sub_server.protocol.changes import ResourcesListChanged, ResourceUpdated
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.server.store import base
from mcp_sub_server.server.store.base import (
    DEFAULT_RUN,
    SHARED,
    Commit,
    Session,
    StoredEvent,
    StoreLimits,
)
from mcp_sub_server.server.store.memory import MemoryStore
from tests.support.redis_server import RedisServer
from tests.support.stores import Ears, eventually, note, put

A, BELOW_A, AB = map(ResourceUpdated, ["x://a", "x://a/1", "x://ab"])
LIST = ResourcesListChanged()
ODD_TEXT = ["", " ", "a\tb", "a\nb", 'a"b', "a\\", "\0", "é\U0001f600", "%d*[", "a:b"]
# What Lua's own JSON would spoil.
ODD_JSON = {"list": [], "map": {}, "big": 2**53 + 1, "float": 0.1, "null": None, "text": ODD_TEXT}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["memory", "redis"])
def server(request):
    return request.getfixturevalue("redis") if request.param == "redis" else None


@pytest.fixture
async def replicas(server):
    stores = []

    async def start(**limits):
        if server:
            from mcp_sub_server.server.store.redis import RedisStore

            server.client.flushall()
            stores.extend(RedisStore(server.url, StoreLimits(**limits)) for _ in range(2))
        else:
            stores.append(MemoryStore(StoreLimits(**limits)))
        for store in stores:
            await store.start()
        here = await stores[0].create_run("r", ODD_JSON)
        there = await stores[-1].open_run("r")
        ears = Ears(there)
        if here is not there:
            Ears(here)
        return SimpleNamespace(one=stores[0], other=stores[-1], here=here, there=there, ears=ears)

    yield start
    for store in stores:
        await store.close()


@pytest.fixture
async def it(replicas):
    return await replicas()


async def join(run, session_id, *interests, scope=SHARED):
    await run.add_session(Session(session_id, "2025-11-25", scope))
    for interest in interests:
        await run.subscribe(session_id, interest)


async def heard(it):
    """A replica that has had an answer has heard of all that came before it."""
    await it.other.check()
    return it.ears.heard


# Runs


async def test_a_run_is_made_once(it):
    assert (it.there.id, it.there.settings) == ("r", ODD_JSON)
    assert await it.other.create_run("r", {"other": 1}) is it.there
    assert await it.other.open_run("r") is it.there
    assert await it.other.run_ids() == ["r"]
    for unknown in [*ODD_TEXT, "\udcff"]:
        assert await it.other.open_run(unknown) is None


async def test_runs_are_apart(it):
    second = await it.one.create_run("second", {})
    await join(second, "s", A)
    await put(second, A, state={"n": 1})
    await second.signal({})
    second.append(note(1))
    assert await second.claim("x")
    assert await it.there.claim("x")
    assert await it.there.state(SHARED) is None
    assert await it.there.session("s") is None
    assert await it.there.records() == []
    assert await heard(it) == []


async def test_the_default_run_is_outside_the_limit(replicas):
    it = await replicas(max_runs=1)
    with pytest.raises(ProtocolError, match="too many runs: the limit is 1"):
        await it.other.create_run("second", {})
    await it.other.create_run(DEFAULT_RUN, {})
    await it.one.delete_run("r")
    await it.other.create_run("second", {})  # nobody listens to it
    await it.one.delete_run("second")
    assert await it.one.run_ids() == [DEFAULT_RUN]


async def test_a_deleted_run_leaves_nothing_to_the_next_of_its_name(replicas):
    it = await replicas(max_sessions=1)
    await join(it.here, "s", A)
    await it.one.delete_run("r")
    assert await heard(it) == [("close",), ("session-end", "s", "run-ended")]
    assert await it.other.open_run("r") is None
    again = await it.other.create_run("r", {})
    await put(it.there, A, state={"late": True})
    await join(it.there, "late")
    assert again is not it.there
    assert await again.state(SHARED) is None
    await join(again, "new")
    assert [session.id for session in await again.sessions()] == ["new"]


async def test_idle_runs_and_sessions_expire(replicas):
    it = await replicas(run_idle_seconds=0.01, session_idle_seconds=0.01)
    default = await it.other.create_run(DEFAULT_RUN, {})
    ears = Ears(default)
    await join(default, "s")
    await asyncio.sleep(0.03)
    await it.one.expire()
    assert await heard(it) == [("close",)]
    assert ears.heard == [("session-end", "s", "idle")]
    assert await it.other.run_ids() == [DEFAULT_RUN]


async def test_use_puts_off_expiry(replicas):
    it = await replicas(run_idle_seconds=1, session_idle_seconds=1)
    await it.one.create_run("idle", {})
    await join(it.here, "used")
    await join(it.here, "idle")
    await asyncio.sleep(1.05)
    await asyncio.gather(it.other.open_run("r"), it.there.session("used"), it.other.expire())
    assert await it.one.run_ids() == ["r"]
    assert [session.id for session in await it.here.sessions()] == ["used"]


async def test_secrets_and_wires(it):
    first, second = await asyncio.gather(it.one.secret("token"), it.other.secret("token"))
    assert first == second != await it.one.secret("another")
    assert len(first) >= 32
    wires = {store.next_wire() for store in (it.one, it.other) for _ in range(100)}
    assert len(wires) == 200
    assert min(wires) == 1


async def test_closing_tells_listeners(it):
    await it.other.close()
    assert it.ears.heard == [("close",)]


# State


async def test_a_commit_is_stored_and_announced(it):
    changes = [A, LIST, *map(ResourceUpdated, [*ODD_TEXT, LIST.method])]
    await put(it.here, *changes, state=ODD_JSON)
    assert await it.there.state(SHARED) == ODD_JSON
    assert it.ears.heard == [("changes", SHARED, changes, [])]


async def test_an_edit_that_declines_or_fails_changes_nothing(it):
    await put(it.here, state={"n": 1})
    await it.here.commit(SHARED, lambda _: None)
    with pytest.raises(ZeroDivisionError):
        await it.here.commit(SHARED, lambda _: 1 / 0)
    await it.here.commit(SHARED, lambda state: Commit({"n": state["n"] + 1}))
    assert await it.there.state(SHARED) == {"n": 2}
    assert it.ears.heard == []


async def test_racing_commits_all_count_and_are_heard_in_order(it):
    def count(state):
        n = (state or {"n": 0})["n"] + 1
        return Commit({"n": n}, [ResourceUpdated(str(n))])

    await asyncio.gather(*(run.commit(SHARED, count) for run in [it.here, it.there] * 100))
    assert await it.there.state(SHARED) == {"n": 200}
    assert [int(event[2][0].uri) for event in it.ears.heard] == list(range(1, 201))


async def test_a_sessions_own_copy_goes_with_it(it):
    await join(it.here, "s", A, scope="s")
    await put(it.here, state={"n": 1}, scope="s", due=time.time() + 60)
    assert [await it.there.state(scope) for scope in ("s", SHARED)] == [{"n": 1}, None]
    await it.here.end_session("s", "deleted")
    await it.here.end_session("s", "twice")
    await put(it.here, A, state={"n": 2}, scope="s")
    assert await it.there.state("s") is None
    assert it.ears.heard == [("session-end", "s", "deleted")]


async def test_a_timer_is_never_early_and_repeats_until_it_is_cleared(it):
    fired = []
    it.ears.on_due = lambda scope: fired.append((scope, time.time()))
    it.here.attach(it.ears)
    await join(it.here, "s", scope="s")
    await put(it.here, scope="s", due=time.time() + 1.5)
    await put(it.there, scope="s")
    due = time.time() + 0.05
    await put(it.here, due=due)
    await eventually(lambda: len(fired) >= 2)
    assert {scope for scope, _ in fired} == {SHARED}
    assert fired[0][1] >= due
    assert fired[1][1] >= due + base.DUE_AGAIN_SECONDS


async def test_touch_tells_the_time_since_the_last(it):
    assert await it.here.touch(SHARED) == 0
    await asyncio.sleep(0.05)
    assert 0.03 < await it.there.touch(SHARED) < 30


async def test_signals_reach_this_replica_too(it):
    await it.here.signal(ODD_JSON)
    await it.there.signal({"n": 2})
    assert it.ears.heard == [("signal", ODD_JSON), ("signal", {"n": 2})]


async def test_one_claim_wins(it):
    assert sum(await asyncio.gather(*(run.claim("x") for run in [it.here, it.there] * 5))) == 1
    await it.here.forget_claims()
    assert await it.there.claim("x")


# Sessions


async def test_a_session_is_the_same_everywhere(it):
    await it.here.add_session(Session("s", "", SHARED, capabilities=ODD_JSON))
    await asyncio.gather(
        it.here.update_session("s", revision="2025-06-18", log_level="info"),
        it.there.update_session("s", initialized=True, client_info={"name": "c"}),
    )
    expected = Session("s", "2025-06-18", SHARED, {"name": "c"}, ODD_JSON, True, "info")
    assert await it.there.session("s") == expected
    assert await it.here.sessions() == [expected]


@pytest.mark.parametrize("unknown", ["gone", "", "\udcff"])
async def test_an_unknown_session_is_harmless(it, unknown):
    run = it.here
    await run.update_session(unknown, initialized=True)
    await run.subscribe(unknown, A)
    await run.unsubscribe(unknown, A)
    await run.repeat_all(unknown)
    assert await run.use_id(unknown, 1)
    assert await run.remember(unknown, "g", b"x", {}) == 0
    assert await run.replay(unknown, "g", 0) == await run.take_pending(unknown) == []
    assert await run.session(unknown) is None
    assert await run.subscribers(None) == 0


async def test_the_limit_on_sessions_is_for_all_runs(replicas):
    it = await replicas(max_sessions=1)
    second = await it.other.create_run("second", {})
    await join(it.here, "s")
    with pytest.raises(ProtocolError, match="too many sessions: the limit is 1"):
        await join(second, "t")
    await it.there.end_session("s", "deleted")
    await join(second, "t")


async def test_request_ids(it):
    await join(it.here, "s")
    assert [await it.here.use_id("s", each) for each in (1, "1", 1.0)] == [True, True, False]
    await asyncio.gather(*(it.there.use_id("s", -n) for n in range(base.MAX_REMEMBERED_IDS - 1)))
    assert [await it.here.use_id("s", each) for each in ("1", 1)] == [False, True]


async def test_changes_wait_for_those_who_subscribed(it):
    await join(it.here, "a", A, BELOW_A, LIST)
    await join(it.here, "ab", AB)
    await join(it.here, "own", A, scope="own")
    await put(it.here, BELOW_A, LIST, A, BELOW_A)
    assert await heard(it) == [("changes", SHARED, [BELOW_A, LIST, A, BELOW_A], ["a"])]
    takers = await asyncio.gather(it.here.take_pending("a"), it.there.take_pending("a"))
    assert sorted(takers, key=len) == [[], [BELOW_A, LIST, A]]
    assert await it.there.take_pending("ab") == await it.there.take_pending("own") == []


async def test_what_was_taken_but_not_sent_waits_again_if_still_wanted(it):
    await join(it.here, "s", A, AB, LIST)
    await put(it.here, LIST, BELOW_A, AB)
    _, *unsent = await it.there.take_pending("s")
    await it.here.unsubscribe("s", AB)
    it.there.settle_pending("s", unsent)
    assert (await heard(it))[-1] == ("changes", SHARED, [], ["s"])
    assert await it.here.take_pending("s") == [BELOW_A]


async def test_a_sessions_end_is_recorded_once(it):
    for run in (it.here, it.there):
        Ears(run).on_session_end = lambda session_id, _, run=run: run.append(note(1, of=session_id))
    for session_id in "st":
        await join(it.here, session_id)
    await asyncio.gather(it.here.end_session("s", "idle"), it.there.end_session("t", "idle"))
    await asyncio.gather(it.one.check(), it.other.check())
    await it.here.records()
    assert sorted(record.fields["of"] for record in await it.there.records()) == ["s", "t"]


async def test_no_uri_is_taken_for_another(it):
    for n, uri in enumerate(ODD_TEXT):
        await join(it.here, f"s{n}", ResourceUpdated(uri))
    for n, uri in enumerate(ODD_TEXT):
        await put(it.there, ResourceUpdated(uri))
        assert it.ears.heard[-1][3] == [f"s{n}"]
        assert await it.here.take_pending(f"s{n}") == [ResourceUpdated(uri)]
        assert await it.here.subscribers(uri) == 1


async def test_unsubscribing_drops_what_only_that_interest_wanted(it):
    await join(it.here, "s", A, BELOW_A, AB)
    await put(it.here, A, BELOW_A, AB)
    await it.there.unsubscribe("s", A)
    await put(it.here, A)
    assert await it.here.take_pending("s") == [BELOW_A, AB]
    await it.there.repeat_all("s")
    assert await it.here.take_pending("s") == [BELOW_A, AB]


async def test_a_state_is_loaded_again_only_once_it_has_changed(it):
    await put(it.here, state={"n": 1})
    assert await it.there.state(SHARED) is await it.there.state(SHARED)
    await put(it.here, state={"n": 2})
    assert await it.there.state(SHARED) == {"n": 2}


async def test_a_burst_is_taken_in_parts_and_what_is_put_back_keeps_its_place(replicas):
    it = await replicas(max_backlog=2, backlog_stall_seconds=3600)
    burst = [ResourceUpdated(f"{A.uri}/{number}") for number in range(base.MAX_TAKEN_CHANGES + 5)]
    await join(it.here, "s", A)
    await put(it.here, *burst)
    taken = await it.there.take_pending("s")
    assert taken == burst[:-5]
    it.there.settle_pending("s", taken[-3:])
    assert await it.there.take_pending("s") == burst[-8:]


async def test_only_a_session_that_takes_nothing_is_ended_for_its_backlog(replicas):
    it = await replicas(max_backlog=2, backlog_stall_seconds=0.05)
    burst = [ResourceUpdated(f"{A.uri}/{number}") for number in range(base.MAX_TAKEN_CHANGES + 5)]
    await join(it.here, "reads", A)
    await join(it.here, "stalls", A)
    await put(it.here, *burst)
    await asyncio.sleep(0.06)  # any longer gives the same result
    await it.there.take_pending("reads")
    await put(it.here, A)
    assert [session.id for session in await it.here.sessions()] == ["reads"]


async def test_limits_on_a_sessions_subscriptions_and_backlog(replicas):
    it = await replicas(max_subscriptions=1, max_backlog=2, backlog_stall_seconds=0)
    await join(it.here, "s", A, A)
    with pytest.raises(ProtocolError, match="too many subscriptions in a session"):
        await it.there.subscribe("s", AB)
    await put(it.here, A, BELOW_A, A)
    assert await it.there.session("s")
    await put(it.here, ResourceUpdated("x://a/2"))
    assert (await heard(it))[-1] == ("session-end", "s", "backlog")
    assert await it.there.subscribers(None) == 0


async def test_subscribers_are_counted_everywhere(it):
    await join(it.here, "both", A, AB)
    await join(it.here, "lists", LIST)
    await join(it.here, "own", A, scope="own")
    await it.here.open_listen(1, "k", [A.uri, A.uri])
    await it.there.open_listen(2, "k", [])
    asked = [(None, None), (A.uri, None), (A.uri, SHARED), (A.uri, "own"), (BELOW_A.uri, None)]
    assert [await it.there.subscribers(*each) for each in asked] == [4, 3, 2, 1, 0]
    it.here.close_listen(1, "k")
    it.here.close_listen(1, "k")
    assert [await it.here.subscribers(*each) for each in asked] == [3, 2, 1, 1, 0]


async def test_replay(it):
    await join(it.here, "s")
    assert await it.here.remember("s", "g1", b"", {}) == 1
    assert await it.there.remember("s", "g10", b"other", {}) == 2
    assert await it.here.remember("s", "g1", b"\t\n\xff", ODD_JSON, last=True) == 3
    last = StoredEvent(3, b"\t\n\xff", ODD_JSON, True)
    assert await it.there.replay("s", "g1", 1) == [StoredEvent(1, b"", {}, False), last]
    assert await it.there.replay("s", "g1", 2) == [last]
    assert await it.there.replay("s", "g1", 10**30) == await it.there.replay("s", "p", 0) == []


async def test_replay_is_bounded_for_each_kind_of_stream(it):
    await join(it.here, "s")
    await it.here.remember("s", "g", b"kept", {})
    for _ in range(base.MAX_REPLAY_EVENTS + 1):
        await it.here.remember("s", "p", b"x", {})
    assert len(await it.there.replay("s", "p", 0)) == base.MAX_REPLAY_EVENTS
    huge = await it.here.remember("s", "p2", bytes(base.MAX_REPLAY_BYTES + 1), {})
    assert await it.there.replay("s", "p", 0) == []
    assert [sent.number for sent in await it.there.replay("s", "p2", 0)] == [huge]
    await it.here.remember("s", "p", bytes(base.MAX_REPLAY_BYTES - 1), {})
    await it.here.remember("s", "p", b"x", {})
    assert len(await it.there.replay("s", "p", 0)) == 2
    assert len(await it.there.replay("s", "g", 0)) == 1


# The trace


async def test_records_come_back_as_they_were(it):
    records = [note(1, b"\xff\n"), note(2, "é\n".encode(), odd=ODD_JSON), note(3)]
    for record in records:
        it.here.append(record)
    assert await it.here.records() == records
    assert await it.there.records(2) == records[2:]
    assert await it.there.records(3) == await it.there.records(10**30) == []


async def test_the_trace_is_bounded_by_count(it):
    for n in range(1, base.MAX_TRACE_RECORDS + 11):
        it.here.append(note(n))
    gap, first, *rest = await it.here.records(4)
    assert (gap.n, gap.kind, gap.fields) == (10, "gap", {"dropped": 6})
    assert (first, len(rest)) == (note(11), base.MAX_TRACE_RECORDS - 1)


async def test_the_trace_is_bounded_by_size(it):
    for n in range(1, 11):
        it.here.append(note(n, b"x" * (base.MAX_RECORD_BYTES + 5)))
    gap, *kept = await it.here.records()
    assert (gap.kind, kept[-1].n, kept[-1].fields["omitted"]) == ("gap", 10, 5)
    size = sum(len(record.data) for record in kept)
    assert base.MAX_TRACE_BYTES - base.MAX_RECORD_BYTES <= size <= base.MAX_TRACE_BYTES
