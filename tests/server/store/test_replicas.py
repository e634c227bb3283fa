"""Two server processes on one Redis, with each request sent where it is least expected."""

import asyncio
import itertools
import subprocess
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import orjson
import pytest

from mcp_sub_server.protocol import meta, sse
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.testing import Control, ControlError, RunControl
from mcp_sub_server.trace import records
from tests.support import wire
from tests.support.redis_server import RedisServer
from tests.support.server import COMMAND, environment, server_process
from tests.support.stores import eventually

UPDATED = "notifications/resources/updated"
ACCEPT = {"Accept": "application/json, text/event-stream"}
CLIENT = {"name": "test", "version": "1"}
CAN = {"sampling": {}}
SAMPLE = {"name": "test_sampling", "arguments": {"prompt": "?"}}
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "forty-two"}, "model": "m"}
IDS = itertools.count(1)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with (
        RedisServer(tmp_path_factory.mktemp("redis")) as redis,
        server_process("--redis", redis.url) as one,
        server_process("--redis", redis.url) as other,
    ):
        yield one, other


@pytest.fixture
def run(pair):
    """A board, made on replica `a`, and the same one on replica `b`."""
    a = pair[0].control.create_run("board")
    return SimpleNamespace(a=a, b=same_run(a, pair[1]))


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(headers=ACCEPT) as session:
        yield session


def same_run(run, replica):
    return RunControl(replica.control, run.id, f"{replica.origin}/r/{run.id}/mcp")


def request(method, **params):
    return {"jsonrpc": "2.0", "id": next(IDS), "method": method, "params": params}


def initialize(revision):
    return request("initialize", protocolVersion=revision, capabilities=CAN, clientInfo=CLIENT)


def modern(method, **params):
    about = {
        meta.PROTOCOL_VERSION: "2026-07-28",
        meta.CLIENT_CAPABILITIES: CAN,
        meta.CLIENT_INFO: CLIENT,
    }
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    if name := params.get("uri") or params.get("name"):
        headers["Mcp-Name"] = name
    return {"json": request(method, _meta=about, **params), "headers": headers}


def listen(uri):
    return modern("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})


async def events_of(response):
    assert response.status == 200, await response.text()
    parser = sse.Parser()
    async for chunk in response.content.iter_any():
        for event in parser.feed(chunk):
            yield SimpleNamespace(id=event.id, data=event.data.decode())


@asynccontextmanager
async def stream(pending):
    async with asyncio.timeout(60), pending as response:
        yield events_of(response)


async def message(events):
    """The next one, or None at the end of the stream."""
    async for event in events:
        if event.data:
            return orjson.loads(event.data)
    return None


async def result(pending):
    async with stream(pending) as events:
        return (await message(events))["result"]


async def status(pending):
    async with pending as response:
        return response.status


async def open_session(http, first_url, then_url):
    async with http.post(first_url, json=initialize("2025-11-25")) as response:
        headers = {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}
    headers["MCP-Protocol-Version"] = "2025-11-25"
    initialized = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert await status(http.post(then_url, json=initialized, headers=headers)) == 202
    return headers


def named(run, name):
    return [record for record in run.trace() if record.get("event") == name]


async def test_a_listen_hears_a_tool_that_ran_elsewhere(http, run):
    async with stream(http.post(run.b.url, **listen("board://sprint"))) as events:
        assert (await message(events))["method"] == "notifications/subscriptions/acknowledged"
        assert run.a.wait_for_subscriber("board://sprint") == 1
        arguments = {"board": "sprint", "task": "design"}
        await result(
            http.post(run.a.url, **modern("tools/call", name="complete_task", arguments=arguments))
        )
        assert (await message(events))["params"]["uri"] == "board://sprint"
        read = await result(http.post(run.b.url, **modern("resources/read", uri="board://sprint")))
        assert read["contents"][0]["text"].startswith("[x] design")
        run.a.end_streams()
        assert "result" in await message(events)


async def test_a_legacy_session_wanders(http, run):
    headers = await open_session(http, run.a.url, run.b.url)
    subscribe = request("resources/subscribe", uri="x://a")
    await result(http.post(run.a.url, json=subscribe, headers=headers))
    run.a.set_resource("x://a", "before any stream was open")
    async with stream(http.get(run.b.url, headers=headers)) as events:
        assert (await message(events))["method"] == UPDATED
        assert (await message(events))["method"] == "notifications/resources/list_changed"
        await result(http.post(run.b.url, json=subscribe, headers=headers))
        assert await status(http.delete(run.a.url, headers=headers)) == 200
        assert await message(events) is None
    assert await status(http.post(run.b.url, json=request("ping"), headers=headers)) == 404

    assert [finding["rule"] for finding in run.b.findings()] == ["c.id"]
    assert len(named(run.a, "session/end")) == len(named(run.b, "session/end")) == 1
    numbers = [record["n"] for record in run.a.trace()]
    assert numbers == list(range(1, len(numbers) + 1))


async def test_a_stream_is_resumed_elsewhere_and_the_first_gives_way(http, run):
    headers = await open_session(http, run.a.url, run.a.url)
    subscribe = request("resources/subscribe", uri="x://a")
    await result(http.post(run.a.url, json=subscribe, headers=headers))
    async with stream(http.get(run.a.url, headers=headers)) as first:
        resume = {**headers, "Last-Event-ID": (await anext(first)).id}
        run.b.publish(UPDATED, "x://a/1")
        missed = await anext(first)
        async with stream(http.get(run.b.url, headers=resume)) as second:
            assert await anext(second) == missed
            run.a.publish(UPDATED, "x://a/2")
            assert (await message(second))["params"]["uri"] == "x://a/2"
        assert await message(first) is None


@pytest.mark.parametrize("hangs_up", [False, True])
def test_an_update_on_its_way_into_redis_is_not_lost_to_a_resumption(
    new_server, tmp_path, monkeypatch, hangs_up
):
    remember = pytest.importorskip("mcp_sub_server.server.store.redis.run").RedisRun.remember
    reached, resumed = threading.Event(), threading.Event()

    async def slow_once(*arguments, **options):
        if not reached.is_set():
            reached.set()
            await asyncio.to_thread(resumed.wait, wire.PATIENCE)
        return await remember(*arguments, **options)

    with RedisServer(tmp_path) as redis:
        one, other = (new_server(redis=redis.url) for _ in range(2))
        run = one.create_run("board")
        client = wire.connect(run, wire.NEWEST_LEGACY)
        first = client.follow("x://a")
        first.block()
        monkeypatch.setattr("mcp_sub_server.server.store.redis.run.RedisRun.remember", slow_once)
        run.publish(UPDATED, "x://a/1")
        assert reached.wait(wire.PATIENCE)
        if hangs_up:
            first.close()
            wire.until(lambda: any(it.get("how") == "disconnect" for it in run.trace()))
        client.url = client.url.replace(one.origin, other.origin)
        second = client.get(first.last_id)
        run.publish(UPDATED, "x://a/2")
        heard = []
        while "x://a/2" not in heard:  # so the replay is over
            heard.append(wire.gist(second.next()))
        resumed.set()
        if "x://a/1" not in heard:
            assert wire.gist(second.next()) == "x://a/1"


async def test_a_response_is_resumed_elsewhere(http, run):
    headers = await open_session(http, run.a.url, run.a.url)
    async with stream(http.post(run.a.url, json=request("ping"), headers=headers)) as events:
        priming, response = await anext(events), await anext(events)
    resume = {**headers, "Last-Event-ID": priming.id}
    async with stream(http.get(run.b.url, headers=resume)) as events:
        assert [event async for event in events] == [response]


async def test_posts_reach_an_sse_stream_elsewhere(http, run, pair):
    async with stream(http.get(run.a.sse_url)) as events:
        url = pair[1].origin + (await anext(events)).data
        for each in (initialize("2024-11-05"), request("resources/subscribe", uri="x://a")):
            assert await status(http.post(url, json=each)) == 202
            assert (await message(events))["id"] == each["id"]
        run.b.publish(UPDATED, "x://a")
        assert (await message(events))["method"] == UPDATED

    async def gone():
        return await status(http.post(url, json=request("ping"))) == 404

    await eventually(gone)


async def test_the_servers_request_is_answered_elsewhere(http, pair):
    a = pair[0].control.create_run("conformance")
    b = same_run(a, pair[1])
    headers = await open_session(http, a.url, b.url)
    call = request("tools/call", **SAMPLE)
    async with stream(http.post(a.url, json=call, headers=headers)) as events:
        answer = {"jsonrpc": "2.0", "id": (await message(events))["id"], "result": SAMPLED}
        assert await status(http.post(b.url, json=answer, headers=headers)) == 202
        assert "forty-two" in (await message(events))["result"]["content"][0]["text"]

    async with stream(http.post(a.url, json=call | {"id": "again"}, headers=headers)) as events:
        await message(events)
        cancel = {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": "again"}}
        assert await status(http.post(b.url, json=cancel, headers=headers)) == 202
        assert (await message(events))["method"] == CANCELLED
        assert await message(events) is None


async def test_a_request_state_is_good_elsewhere(http, pair):
    a = pair[0].control.create_run("conformance")
    asked = await result(http.post(a.url, **modern("tools/call", **SAMPLE)))
    again = modern(
        "tools/call",
        **SAMPLE,
        requestState=asked["requestState"],
        inputResponses=dict.fromkeys(asked["inputRequests"], SAMPLED),
    )
    done = await result(http.post(same_run(a, pair[1]).url, **again))
    assert "forty-two" in done["content"][0]["text"]


async def test_a_run_is_reset_and_deleted_from_elsewhere(http, run, pair):
    assert run.a.id in [it["id"] for it in pair[1].control.request("GET", "/api/runs")["runs"]]
    for end in (run.b.reset, run.b.delete):
        async with stream(http.post(run.a.url, **listen("x://a"))) as events:
            await message(events)
            end()
            assert "result" in await message(events)
    assert await status(http.post(run.a.url, **modern("server/discover"))) == 404


async def test_a_timer_fires_once_with_both_replicas_watching(http, pair):
    a = pair[0].control.create_run(update_delay_seconds=0.3)
    b = same_run(a, pair[1])
    headers = await open_session(http, a.url, b.url)
    async with stream(http.get(b.url, headers=headers)) as events:
        await result(
            http.post(a.url, json=request("resources/subscribe", uri=URI), headers=headers)
        )
        assert (await message(events))["method"] == UPDATED
        b.end_streams()
        assert await message(events) is None
    assert len(await eventually(lambda: named(a, "resource/update"))) == 1


async def test_a_step_that_fell_due_with_no_replica_watching_is_not_late(http, tmp_path):
    with RedisServer(tmp_path) as redis, server_process("--redis", redis.url) as survivor:
        with server_process("--redis", redis.url) as victim:
            run = victim.control.create_run(update_on="read", update_delay_seconds=0.5)
            await result(http.post(run.url, **modern("resources/read", uri=URI)))
            victim.process.kill()
        await asyncio.sleep(0.5)
        url = same_run(run, survivor).url
        read = await result(http.post(url, **modern("resources/read", uri=URI)))
        assert "version: 2" in read["contents"][0]["text"]


async def test_the_newest_flags_hold_and_the_token_is_made_once(http, tmp_path):
    with RedisServer(tmp_path) as redis:
        # A token is made only beyond loopback. This spelling of 127.0.0.1 is taken for that.
        flags = ("--redis", redis.url, "--host", "127.1")
        with (
            server_process(*flags) as old,
            server_process(*flags, "--initial-status", "queued") as new,
        ):
            origins = [it.origin.replace("127.1", "127.0.0.1") for it in (old, new)]
            (token,) = {it.wait_for_line("?token=").partition("=")[2] for it in (old, new)}
            read = await result(http.post(f"{origins[0]}/mcp", **modern("resources/read", uri=URI)))
            assert read["contents"][0]["text"].startswith("status: queued")
            redis.client.flushall()
            for replica, origin in zip((old, new), origins, strict=True):
                replica.wait_for_line("[store] Redis is available again")
                Control(origin, token).create_run()
                with pytest.raises(ControlError, match="a token is needed"):
                    Control(origin).create_run()


@pytest.mark.parametrize("outage", ["crash", "stall"])
async def test_redis_goes_away_and_comes_back(http, tmp_path, outage):
    trace = tmp_path / "trace.jsonl"
    with RedisServer(tmp_path, password="hunter2") as redis:
        url = redis.url.replace("//", "//:hunter2@")
        with server_process("--redis", url, "--trace", trace) as server:
            headers = await open_session(http, server.url, server.url)
            asker = server.control.create_run("conformance").url
            call = {"json": request("tools/call", **SAMPLE)}
            call["headers"] = await open_session(http, asker, asker)
            async with (
                stream(http.post(server.url, **listen("x://a"))) as listening,
                stream(http.get(server.url, headers=headers)) as following,
                stream(http.get(f"{server.origin}/sse")) as old_style,
                stream(http.post(asker, **call)) as asking,
            ):
                await message(asking)
                for events in (listening, following, old_style):
                    await anext(events)
                server.control.default.wait_for_subscriber()
                redis.kill() if outage == "crash" else redis.freeze()
                assert "result" in await message(listening)
                assert await message(following) is await message(old_style) is None
                assert "try again later" in (await message(asking))["error"]["message"]
            for pending in (
                http.get(f"{server.origin}/healthz"),
                http.get(f"{server.origin}/api/runs"),
                http.post(server.url, **modern("server/discover")),
                http.post(server.url, json=request("ping"), headers=headers),
            ):
                async with pending as response:
                    text = await response.text()
                assert response.status == 503
                assert response.url.path == "/healthz" or response.headers["Retry-After"] == "1"
                assert f"Redis at 127.0.0.1:{redis.port} is unavailable" in text
                assert "hunter2" not in text

            redis.start() if outage == "crash" else redis.thaw()
            server.wait_for_line("[store] Redis is available again")
            assert await status(http.get(f"{server.origin}/healthz")) == 200
            ping = await status(http.post(server.url, json=request("ping"), headers=headers))
            assert ping == (404 if outage == "crash" else 200)
            async with stream(http.post(server.url, **listen("x://a"))) as events:
                await message(events)
                server.control.default.publish(UPDATED, "x://a")
                assert (await message(events))["method"] == UPDATED
            server.wait_for_line("[notification/send] " + UPDATED)
        assert server.process.returncode == 0
        assert [line for line in server.lines if not line.startswith("[")][2:] == []
        assert not [line for line in server.lines if "hunter2" in line or "[error]" in line]
    numbers = [record.n for record in records.load(trace.read_text("utf-8"))["default"]]
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.parametrize(
    ("flag", "cause"), [("--port=0", "password is wrong"), ("--stdio", "cannot go with --stdio")]
)
def test_a_replica_that_cannot_start_says_why(tmp_path, flag, cause):
    with RedisServer(tmp_path, password="right") as redis:
        command = [*COMMAND, flag, "--redis", redis.url.replace("//", "//:hunter2@")]
        done = subprocess.run(command, capture_output=True, text=True, env=environment(), input="")
    (line,) = (done.stdout + done.stderr).splitlines()
    assert done.returncode != 0
    assert cause in line
    assert "hunter2" not in line
