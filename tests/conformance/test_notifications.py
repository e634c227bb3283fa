"""Progress and log messages, on the stream of the request that they concern."""

import pytest

from mcp_sub_server.server.scenarios.base import Tool
from tests.conformance.peer import KEY, LEGACY, MODERN, NEWEST_LEGACY, Stdio, text_of
from tests.support.official import REVISIONS

LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]


async def notified(peer, tool, meta=None):
    before, response = await (await peer.start_tool(tool, meta=meta)).until_response()
    assert text_of(response) == "Done."
    return [message["params"] for message in before]


async def levels_logged(peer, meta=None):
    return [params["level"] for params in await notified(peer, "test_logging_tool", meta)]


@pytest.mark.rule("progress.order")
@pytest.mark.parametrize(
    ("revision", "transport"), [*((it, None) for it in REVISIONS), (MODERN, Stdio)]
)
async def test_progress_rises_under_the_requests_own_token(connect, revision, transport):
    peer = await connect(revision, transport)
    sent = await notified(peer, "test_tool_with_progress", {"progressToken": 0})
    assert [(it["progressToken"], it["progress"], it["total"]) for it in sent] == [
        (0, done, 100) for done in (0, 50, 100)
    ]
    assert {"message" in params for params in sent} == {revision != "2024-11-05"}
    assert await notified(peer, "test_tool_with_progress") == []


@pytest.mark.rule("progress.order")
async def test_progress_that_does_not_rise_is_left_out(connect, serve_tool):
    async def stumble(context, arguments):
        for done in (1, 1, 0.5, 2):
            await context.progress(done)
        return "Done."

    serve_tool(Tool("stumble", "", stumble))
    sent = await notified(await connect(MODERN), "stumble", {"progressToken": "t"})
    assert sent == [{"progressToken": "t", "progress": done} for done in (1, 2)]


async def test_a_flood_of_messages_is_cut_and_the_result_still_comes(connect, serve_tool):
    async def flood(context, arguments):
        for number in range(5000):
            await context.log("info", number)
        return "Done."

    serve_tool(Tool("flood", "", flood))
    sent = await notified(await connect(MODERN), "flood", {f"{KEY}logLevel": "info"})
    assert 200 <= len(sent) < 5000


@pytest.mark.rule("http.related", "http.stream-end")
@pytest.mark.parametrize("revision", REVISIONS[1:])
async def test_concurrent_requests_each_get_only_their_own_messages(connect, revision):
    peer = await connect(revision)
    meta = {f"{KEY}logLevel": "debug"} if revision == MODERN else {}
    calls = [
        ("test_tool_with_progress", "progressToken", "a"),
        ("test_tool_with_logging", "logger", "test_tool_with_logging"),
        ("test_tool_with_progress", "progressToken", "c"),
    ]
    streams = [
        await peer.start_tool(tool, meta={**meta, "progressToken": own}) for tool, _, own in calls
    ]
    for stream, (_, member, own) in zip(streams, calls, strict=True):
        before, _ = await stream.until_response()
        assert [message["params"][member] for message in before] == [own] * 3
        assert await stream.next() is None


@pytest.mark.parametrize("revision", [NEWEST_LEGACY, MODERN])
async def test_an_answer_in_json_holds_only_the_response(connect, revision):
    peer = await connect(revision, json_response=True)
    for tool in ("test_tool_with_progress", "test_reconnection"):
        answer = await peer.start_tool(tool, meta={"progressToken": 1})
        assert answer.response.content_type == "application/json"
        assert text_of(await answer.next()) == "Done."


@pytest.mark.rule("log.filter", "log.level")
@pytest.mark.parametrize("revision", LEGACY)
async def test_a_session_hears_the_level_that_it_set_and_above(connect, revision):
    peer = await connect(revision)
    assert await levels_logged(peer) == LEVELS
    assert (await peer.request("logging/setLevel", {"level": "error"}))["result"] == {}
    assert (await peer.request("logging/setLevel", {"level": "loud"}))["error"]["code"] == -32602
    assert await levels_logged(peer) == LEVELS[4:]


@pytest.mark.rule("log.opt-in", "log.filter", "log.level", "meta.stateless")
@pytest.mark.parametrize("transport", [None, Stdio])
async def test_a_modern_request_hears_only_the_level_that_it_names(connect, transport):
    peer = await connect(MODERN, transport)
    assert await levels_logged(peer, {f"{KEY}logLevel": "alert"}) == ["alert", "emergency"]
    assert await levels_logged(peer) == []
    params = {"name": "test_logging_tool"}
    refused = await peer.request("tools/call", params, {f"{KEY}logLevel": "loud"})
    assert refused["error"]["code"] == -32602


@pytest.mark.rule("log.opt-in", "listen.filter")
async def test_a_listen_stream_carries_no_other_requests_logs(connect):
    peer, meta = await connect(MODERN), {f"{KEY}logLevel": "debug"}
    wanted = {"notifications": {"toolsListChanged": True}}
    listen = await peer.start("subscriptions/listen", wanted, meta)
    await listen.next()
    assert await levels_logged(peer, meta) == LEVELS
    await peer.tool("test_trigger_tool_change")
    assert (await listen.next())["method"] == "notifications/tools/list_changed"


@pytest.mark.rule("log.secrets")
@pytest.mark.parametrize("tool", ["test_logging_tool", "test_tool_with_logging"])
async def test_log_messages_hold_nothing_that_the_client_sent(connect, tool):
    peer = await connect(NEWEST_LEGACY)
    peer.headers["Authorization"] = "Bearer hunter2"
    before, _ = await (await peer.start_tool(tool, {"password": "hunter2"})).until_response()
    assert len(before) >= 3
    assert "hunter2" not in str(before)
    assert peer.headers["Mcp-Session-Id"] not in str(before)
