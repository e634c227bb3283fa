"""What only the Redis store has to cope with: replicas that die, and a Redis that does."""

import asyncio
import random
import subprocess
import time
import traceback

import pytest

from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.server.store.base import (
    DEFAULT_RUN,
    SHARED,
    Commit,
    Session,
    StoreLimits,
    StoreUnavailable,
)
from mcp_sub_server.server.store.memory import MemoryStore
from mcp_sub_server.trace.records import Record
from tests.support import outside
from tests.support.redis_server import RedisServer, free_port
from tests.support.stores import Ears, eventually, note, put

pytest.importorskip("redis")
from mcp_sub_server.server.store.redis import RedisStore, link
from mcp_sub_server.server.store.redis import store as store_module

A = ResourceUpdated("x://a")
PASSWORD = "hunter2"


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
async def replica(redis):
    stores = []

    async def start(url=redis.url):
        stores.append(RedisStore(url, StoreLimits()))
        await stores[-1].start()
        return stores[-1]

    yield start
    for store in stores:
        await store.close()


async def die(store):
    """End with no farewell, as a killed process does."""
    store._keeper.cancel()
    await store._link.close()


async def fill(store):
    """A run that uses every kind of key."""
    await store.secret("token")
    run = await store.create_run("r", {})
    await run.add_session(Session("s", "2025-11-25", SHARED))
    await run.subscribe("s", A)
    await run.use_id("s", 1)
    await run.remember("s", "g", b"x", {})
    await put(run, A)
    await run.take_pending("s")
    await put(run, A, due=time.time() + 600)
    await run.touch(SHARED)
    await run.claim("x")
    await run.open_listen(1, "k", [A.uri])
    run.append(note(1))
    await run.records()
    return run


def expiry_times(redis):
    return {key.decode(): redis.client.pexpiretime(key) for key in redis.client.keys("*")}


async def test_keys_carry_the_version_and_expire_together(redis, replica):
    store = await replica()
    await fill(store)
    times = expiry_times(redis)
    assert len(times) == 21
    assert all(key.startswith("mcp-sub-server:v1:") for key in times)
    (moment,) = set(times.values())
    assert 3600 < moment / 1000 - time.time() <= 7200

    await store.delete_run("r")
    left = {key.removeprefix(link.PREFIX) for key in expiry_times(redis)}
    assert left == {"meta", "replicas", "secrets"}


async def test_a_living_replica_renews_every_key(redis, replica):
    await fill(await replica())
    before = expiry_times(redis)
    soon = int(time.time() + 60) * 1000
    with redis.client.pipeline() as transaction:
        for key in before:
            transaction.pexpireat(key, soon)
        transaction.hset(f"{link.PREFIX}meta", "expires", soon).execute()
    await eventually(lambda: redis.client.pexpiretime(f"{link.PREFIX}meta") > soon)
    after = expiry_times(redis)
    assert after.keys() == before.keys()
    assert len(set(after.values())) == 1


async def test_an_ended_session_leaves_no_key(redis, replica):
    run = await fill(await replica())
    await run.end_session("s", "deleted")
    assert not [key for key in expiry_times(redis) if key.endswith((":s", "subscribed"))]


async def play(store, seed):
    """The answers to a seeded series of calls, and what the listener heard."""
    pick = random.Random(seed).choice
    run = await store.create_run(f"r{seed}", {})
    ears, answers = Ears(run), []
    changes = [ResourceUpdated(f"x://{path}") for path in ("a", "a/", "a/1", "a/1/2", "ab")]
    for n in range(400):
        who, change, stream = pick("stu"), pick(changes), pick(["g1", "g2", "p1"])
        scope, commit = pick([SHARED, who]), Commit({"n": n}, [change, pick(changes)])
        if await run.session(who) is None:
            await run.add_session(Session(who, "", scope))
        name, *arguments = pick(
            [
                *[("subscribe", who, change)] * 3,
                *[("commit", scope, lambda _, it=commit: it)] * 3,
                ("unsubscribe", who, change),
                ("take_pending", who),
                ("repeat_all", who),
                ("end_session", who, "deleted"),
                ("state", scope),
                ("use_id", who, n % 7),
                ("remember", who, stream, b"%d" % n, {}),
                ("replay", who, stream, n % 3),
                ("subscribers", pick([None, change.uri]), pick([None, scope])),
                ("open_listen", n % 3, "k", [change.uri]),
            ]
        )
        answers.append((name, await getattr(run, name)(*arguments)))
    return answers, ears.heard


@pytest.mark.parametrize("seed", range(3))
async def test_any_series_of_calls_goes_as_it_does_in_memory(replica, seed):
    assert await play(await replica(), seed) == await play(MemoryStore(StoreLimits()), seed)


async def test_databases_are_apart(redis, replica):
    one, other = await replica(f"{redis.url}/1"), await replica(f"{redis.url}/2")
    ears = Ears(await other.create_run("mine", {}))
    await fill(one)
    assert await other.run_ids() == ["mine"]
    assert ears.heard == []


async def test_the_newest_replica_sets_the_default_run(replica):
    old, same, new = await replica(), await replica(), await replica()
    ears = Ears(await old.create_run(DEFAULT_RUN, {"a": 1, "b": 2}))
    await same.create_run(DEFAULT_RUN, {"b": 2, "a": 1})
    await old.check()
    assert ears.heard == []
    await new.create_run(DEFAULT_RUN, {"a": 3})
    assert (await old.create_run(DEFAULT_RUN, {"a": 1, "b": 2})).settings == {"a": 3}
    assert ears.heard == [("close",)]


async def test_wire_numbers_stay_unique_across_blocks(replica, monkeypatch):
    monkeypatch.setattr(store_module, "WIRES_PER_BLOCK", 10)
    one, other = await replica(), await replica()
    wires = [store.next_wire() for store in (one, other) for _ in range(6)]
    await eventually(lambda: min(one._next_wire, other._next_wire) > 20)
    wires += [store.next_wire() for store in (one, other) for _ in range(6)]
    assert len(set(wires)) == 24


async def test_a_timer_outlives_the_replica_that_armed_it_and_one_that_took_it(replica):
    armer, taker, survivor = await replica(), await replica(), await replica()
    await put(await armer.create_run("r", {}), state={"armed": True}, due=time.time() + 0.1)
    await die(armer)
    taken = Ears(await taker.open_run("r"))
    await eventually(lambda: taken.heard)
    await die(taker)
    run = await survivor.open_run("r")
    ears = Ears(run)
    await eventually(lambda: ears.heard)
    await run.commit(SHARED, lambda state: Commit({}, [A]) if state["armed"] else None)
    assert ears.heard == [("due", SHARED), ("changes", SHARED, [A], [])]


async def test_a_replicas_listens_go_with_it(replica, monkeypatch):
    watcher, leaver = await replica(), await replica()
    run = await watcher.create_run("r", {})
    await (await leaver.open_run("r")).open_listen(1, "k", [A.uri])
    assert await run.subscribers(A.uri) == 1
    await leaver.close()
    assert await run.subscribers(A.uri) == 0

    monkeypatch.setattr(link, "LEASE_SECONDS", 1)
    victim = await replica()
    await (await victim.open_run("r")).open_listen(2, "k", [A.uri])
    assert await run.subscribers(A.uri) == 1
    await die(victim)

    async def forgotten():
        return await run.subscribers(A.uri) == 0

    await eventually(forgotten)


async def test_changes_taken_for_a_caller_that_left_wait_again(replica):
    run = await fill(await replica())
    ears = Ears(run)
    taker = asyncio.create_task(run.take_pending("s"))
    await asyncio.sleep(0)
    taker.cancel()
    await eventually(lambda: ears.heard)
    assert ears.heard == [("changes", SHARED, [], ["s"])]
    assert await run.take_pending("s") == [A]


@pytest.mark.parametrize(("settled", "owed"), [(False, [A]), (True, [])])
async def test_changes_that_a_replica_took_with_it_are_made_up_for(replica, settled, owed):
    leaver = await replica()
    run = await fill(leaver)
    assert await run.take_pending("s") == [A]
    if settled:
        run.settle_pending("s", [])
    await leaver.close()
    assert await (await (await replica()).open_run("r")).take_pending("s") == owed


async def test_redis_dies_and_comes_back_empty(redis, replica):
    store = await replica()
    run = await fill(store)
    ears, token, wire = Ears(run), await store.secret("token"), store.next_wire()
    redis.kill()
    await eventually(lambda: ears.heard == [("close",)])
    for call in (store.check, store.run_ids, run.sessions, run.records):
        with pytest.raises(StoreUnavailable, match=f"Redis at 127.0.0.1:{redis.port} is unav"):
            await call()
    run.append(note(2))
    run.close_listen(1, "k")

    redis.start()
    await eventually(lambda: store.create_run("new", {}))
    assert await store.run_ids() == ["new"]
    newcomer = await replica()
    assert await newcomer.secret("token") == token
    assert wire < store.next_wire() < newcomer.next_wire()


async def test_redis_stalls_and_goes_on(redis, replica, monkeypatch):
    store = await replica()
    run = await fill(store)
    ears = Ears(run)
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.6)
    redis.freeze()
    with pytest.raises(StoreUnavailable, match="it does not answer"):
        await run.state(SHARED)
    await eventually(lambda: ears.heard == [("close",)])
    monkeypatch.undo()
    redis.thaw()
    again = await eventually(lambda: store.open_run("r"))
    assert again is not run
    assert await again.take_pending("s") == [A]
    assert await again.subscribers(A.uri) == 1  # the session, but no longer the listen


@pytest.mark.parametrize(
    "command",
    [
        "FLUSHALL",
        "SCRIPT FLUSH",
        "CLIENT KILL TYPE pubsub",
        "CLIENT KILL TYPE normal",
    ],
)
async def test_whatever_breaks_the_link_closes_listeners(redis, replica, command):
    store = await replica()
    ears = Ears(await fill(store))
    redis.client.execute_command(*command.split())
    await eventually(lambda: ears.heard == [("close",)])
    run = await eventually(lambda: store.create_run("r", {}))
    ears = Ears(run)
    await run.signal({})
    assert ears.heard == [("signal", {})]


async def test_a_full_redis_is_named(redis, replica):
    store = await replica()
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailable, match="out of memory"):
        await store.create_run("r", {})
    redis.client.config_set("maxmemory", 0)
    assert await eventually(lambda: store.create_run("r", {}))


async def test_a_trace_that_outruns_redis_has_a_gap(replica):
    run = await (await replica()).create_run("r", {})
    data = b"x" * 2**20
    for n in range(50):
        run.append(note(n, data))
    *_, last, gap = await run.records(30)
    assert (last.n, gap.kind, gap.fields) == (32, "gap", {"dropped": 18})


async def test_a_record_that_is_not_json_is_a_gap_of_one(replica):
    run = await (await replica()).create_run("r", {})
    for record in (note(1, text="\udcff"), note(2)):
        run.append(record)
    gap, kept = await run.records()
    assert (gap.kind, gap.fields, kept) == ("gap", {"dropped": 1}, note(2))


async def test_credentials_stay_out_of_redis(redis, replica):
    run = await (await replica()).create_run("r", {})
    headers = [(b"Authorization", f"Bearer {PASSWORD}".encode()), (b"Accept", b"*/*")]
    run.append(Record(1, 0, "request", 1, {"target": f"/?token={PASSWORD}", "headers": headers}))
    await run.records()
    (key,) = redis.client.keys("*:trace")
    (line,) = redis.client.lrange(key, 0, -1)
    assert b"*/*" in line
    assert PASSWORD.encode() not in line


async def refusal(url):
    with pytest.raises(StoreUnavailable) as caught:
        await RedisStore(url, StoreLimits()).start()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_a_password_is_used_and_never_shown(tmp_path, replica):
    with RedisServer(tmp_path, password=f"{PASSWORD}/@") as redis:
        place = f"127.0.0.1:{redis.port}"
        assert await (await replica(f"redis://:{PASSWORD}%2F%40@{place}")).run_ids() == []
        assert "password is wrong" in await refusal(f"redis://:{PASSWORD}@{place}")
        assert "password is wrong" in await refusal(f"redis://{place}?password={PASSWORD}")
        assert "or missing" in await refusal(f"redis://{place}")
    assert "refused" in await refusal(f"redis://:{PASSWORD}@{place}")
    with RedisServer(tmp_path, "--rename-command", "AUTH", "") as redis:
        assert "unknown command" in await refusal(f"redis://:{PASSWORD}@127.0.0.1:{redis.port}")


@pytest.mark.parametrize(
    "url",
    [
        "{place}",
        "http://:{password}@{place}",
        "redis://:{password}/x@{place}",
        "redis://{place}/{password}@{place}",
        "redis://{place}#{password}@{place}",
        "redis://{place}?password=x&{password}=y",
        "redis://{place}/{password}",
        "redis://[{password}@{place}",
    ],
)
async def test_a_bad_url_is_explained_and_not_quoted(redis, url):
    url = url.format(password=PASSWORD, place=f"127.0.0.1:{redis.port}")
    assert (await refusal(url)).startswith("the Redis URL must be")


async def test_tls(tmp_path, replica):
    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    command = [outside.program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"]
    command += ["-newkey", "rsa:2048", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = ["--tls-port", str(port), "--tls-auth-clients", "no"]
    with RedisServer(tmp_path, *options, "--tls-cert-file", certificate, "--tls-key-file", key):
        url = f"rediss://127.0.0.1:{port}"
        await fill(await eventually(lambda: replica(f"{url}?ssl_ca_certs={certificate}")))
        assert "TLS failed: CERTIFICATE_VERIFY_FAILED" in await refusal(url)


async def test_a_unix_socket(tmp_path_factory, replica):
    folder = tmp_path_factory.mktemp("s")
    with RedisServer(folder, "--unixsocket", str(folder / "r")):
        await eventually((folder / "r").exists)
        await fill(await replica(f"unix://{folder}/r?db=3"))
        assert await (await replica(f"unix://{folder}/r?db=3")).run_ids() == ["r"]


async def test_the_documented_acl_is_enough(redis, replica):
    rules = "~mcp-sub-server:* &mcp-sub-server:* +@all -@dangerous"
    redis.client.execute_command("ACL", "SETUSER", "u", "on", f">{PASSWORD}", *rules.split())
    store = await replica(f"redis://u:{PASSWORD}@127.0.0.1:{redis.port}/1")
    await fill(store)
    await store.expire()
    await store.delete_run("r")
    assert redis.client.acl_log() == []
