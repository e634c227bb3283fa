"""Sampling, roots, URL elicitation, logging, completion, timeouts and tasks."""

import asyncio

import pytest

from mcp_sub_server.client import (
    Client,
    ConnectionLost,
    InvalidMessage,
    NotSupportedError,
    RequestTimeout,
    SamplingRejected,
    ServerError,
)
from mcp_sub_server.protocol import meta, revisions
from tests.client.mock import CAPABILITIES, MODERN, URI, contents, hold, notification, status

READ, CALL, SAMPLE = "resources/read", "tools/call", "sampling/createMessage"
PROMPT = {"messages": [], "maxTokens": 9}
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "m"}
LINK = {"mode": "url", "message": "Go", "url": "test://page", "elicitationId": "e1"}
DONE = {"content": [{"type": "text", "text": "done"}]}
ROOTS = ["file:///project"]


async def sample(params):
    return SAMPLED


async def consent(params):
    return {"action": "accept"}


def request(method, params):
    return {"jsonrpc": "2.0", "id": "s1", "method": method, "params": params}


async def response_to(legacy, message, **options):
    legacy.once(READ, lambda x: x.write(message, x.result(contents("one"))))
    async with Client(legacy.url, **options) as client:
        await client.read_resource(URI)
        await legacy.until(lambda: legacy.seen["response"])
    return legacy.seen["response"][0].message


@pytest.mark.mcp_run("conformance")
@pytest.mark.parametrize("revision", revisions.BY_NAME)
async def test_each_feature_against_our_own_server(mcp_run, revision):
    logged = []
    options = {"on_sampling": sample, "roots": ROOTS, "on_url_elicitation": consent}
    options["on_notification"] = lambda method, params: logged.append(params["level"])
    async with Client(mcp_run.url, revision=revision, **options) as client:
        sampled = await client.call_tool("test_input_required_result_sampling")
        await client.set_roots(["file:///moved"])
        listed = await client.call_tool("test_input_required_result_list_roots")
        await client.set_log_level("info")
        await client.call_tool("test_tool_with_logging")
        await client.set_log_level("error")
        await client.call_tool("test_tool_with_logging")
        ref = {"type": "ref/prompt", "name": "test_prompt_with_arguments"}
        params = {"ref": ref, "argument": {"name": "arg1", "value": ""}}
        completed = await client.request("completion/complete", params)
    assert "Paris" in sampled["content"][0]["text"]
    assert "file:///moved" in listed["content"][0]["text"]
    assert logged == ["info"] * 3
    assert isinstance(completed["completion"]["values"], list)
    assert mcp_run.findings() == []


async def test_a_legacy_server_is_told_of_new_roots_and_in_each_session_of_the_log_level(legacy):
    legacy.capabilities = {**CAPABILITIES, "logging": {}}
    legacy.always("logging/setLevel", lambda x: x.result({}))
    legacy.once(READ, status(404))
    async with Client(legacy.url, roots=ROOTS) as client:
        await client.set_log_level("notice")
        await client.set_roots([])
        await client.read_resource(URI)
    assert legacy.seen["initialize"][0].params["capabilities"] == {"roots": {"listChanged": True}}
    assert len(legacy.seen["notifications/roots/list_changed"]) == 1
    levels = [(x.headers["Mcp-Session-Id"], x.params) for x in legacy.seen["logging/setLevel"]]
    assert levels == [("s1", {"level": "notice"}), ("s2", {"level": "notice"})]


@pytest.mark.parametrize("method", ["completion/complete", "tasks/list", "logging/setLevel"])
async def test_what_a_server_has_not_declared_is_not_asked_of_it(legacy, method):
    async with Client(legacy.url) as client:
        with pytest.raises(NotSupportedError):
            await (client.set_log_level("info") if "Level" in method else client.request(method))
    assert method not in legacy.order


async def reject(params):
    raise SamplingRejected


@pytest.mark.parametrize(
    ("params", "handler", "code"), [(PROMPT, reject, -1), (PROMPT | {"tools": []}, sample, -32602)]
)
async def test_sampling_that_is_refused(legacy, params, handler, code):
    response = await response_to(legacy, request(SAMPLE, params), on_sampling=handler)
    assert response["error"]["code"] == code


async def test_an_answer_names_the_task_that_its_request_named(legacy):
    related = {"_meta": {meta.RELATED_TASK: {"taskId": "t"}}}
    response = await response_to(legacy, request(SAMPLE, PROMPT | related), on_sampling=sample)
    assert response["result"] == SAMPLED | related


async def test_only_an_open_url_elicitation_is_reported_complete(legacy):
    completed = []
    ends = [notification("elicitation/complete", elicitationId=name) for name in ("e1", "x", "e1")]
    required = {"elicitations": [LINK | {"elicitationId": "e2"}]}
    later = notification("elicitation/complete", elicitationId="e2")
    legacy.once(
        READ,
        lambda x: x.write(
            request("elicitation/create", LINK), *ends, x.error(-32042, data=required)
        ),
        lambda x: x.write(later, x.result(contents("one"))),
    )
    options = {"on_notification": lambda _, params: completed.append(params["elicitationId"])}
    async with Client(legacy.url, on_url_elicitation=consent, **options) as client:
        with pytest.raises(ServerError) as refusal:
            await client.read_resource(URI)
        await client.read_resource(URI)
    assert (refusal.value.data, completed) == (required, ["e1", "e2"])
    assert legacy.seen["initialize"][0].params["capabilities"] == {"elicitation": {"url": {}}}
    assert legacy.seen["response"][0].message["result"] == {"action": "accept"}


async def test_one_request_has_its_own_timeout_and_meta_and_is_cancelled_in_the_eras_way(either):
    either.once(READ, hold)
    async with Client(either.url) as client:
        params = {"uri": URI, "_meta": {"test/tag": 1}}
        with pytest.raises(RequestTimeout, match=r"within 0\.5 s"):
            await client.request(READ, params, timeout=0.5, on_progress=print)
        await either.until(lambda: READ in either.hung_up)
    [read] = either.seen[READ]
    assert {"test/tag", "progressToken"} <= read.params["_meta"].keys()
    told = [x.params["requestId"] for x in either.seen["notifications/cancelled"]]
    assert told == ([] if either.revision == MODERN else [read.id])


def task(state="working"):
    times = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
    return {"taskId": "t", "status": state, "ttl": None, "pollInterval": 60, **times}


@pytest.fixture
def tasks(legacy):
    offered = {"cancel": {}, "requests": {"tools": {"call": {}}}}
    legacy.capabilities = {**CAPABILITIES, "tasks": offered}
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "execution": {"taskSupport": name}}
        for name in ("required", "optional", "forbidden")
    ]
    legacy.always("tools/list", lambda x: x.result({"tools": tools}))
    legacy.always(CALL, lambda x: x.result({"task": task()} if "task" in x.params else DONE))
    legacy.always("tasks/get", lambda x: x.result(task()))
    legacy.always("tasks/result", lambda x: x.result(DONE))
    legacy.always("tasks/cancel", lambda x: x.result(task("cancelled")))
    return legacy


@pytest.mark.parametrize("last", ["completed", "failed", "input_required"])
async def test_a_tool_that_requires_a_task_is_polled_and_keeps_its_progress_token(tasks, last):
    def with_progress(x):
        token = tasks.seen[CALL][0].params["_meta"]["progressToken"]
        return x.write(notification("progress", progressToken=token, progress=1), x.result(task()))

    tasks.once("tasks/get", with_progress, lambda x: x.result(task(last)))
    progress = []
    async with Client(tasks.url) as client:
        assert await client.call_tool("required", on_progress=progress.append) == DONE
    first, second = tasks.seen["tasks/get"]
    assert second.time - first.time >= 0.05
    assert [params["progress"] for params in progress] == [1]


async def test_a_task_is_asked_for_only_where_the_server_and_the_tool_allow_it(tasks):
    async with Client(tasks.url) as client:
        assert await client.call_tool("optional") == DONE
        assert await client.request(CALL, {"name": "optional", "task": {}}) == {"task": task()}
        with pytest.raises(NotSupportedError):
            await client.request(CALL, {"name": "forbidden", "task": {}})
    tasks.capabilities = CAPABILITIES
    async with Client(tasks.url) as client:
        await client.list_tools()
        assert await client.call_tool("required") == DONE
    assert ["task" in x.params for x in tasks.seen[CALL]] == [False, True, False]


async def test_a_task_is_cancelled_by_tasks_cancel_even_before_its_id_is_known(tasks):
    async def cancel_then_create(x):
        call.cancel()
        await asyncio.sleep(0)
        return x.result({"task": task()})

    tasks.once(CALL, cancel_then_create)
    async with Client(tasks.url) as client:
        call = asyncio.create_task(client.call_tool("required"))
        await asyncio.wait([call])
    assert call.cancelled()
    assert [x.params for x in tasks.seen["tasks/cancel"]] == [{"taskId": "t"}]
    assert "notifications/cancelled" not in tasks.order


@pytest.mark.parametrize(
    ("poll", "error", "cancels"),
    [
        (lambda x: x.result(task()), RequestTimeout, 1),
        (lambda x: x.result(task("bored")), InvalidMessage, 0),
        (status(404), ConnectionLost, 0),
    ],
)
async def test_a_task_that_goes_wrong_is_not_started_again(tasks, poll, error, cancels):
    tasks.always("tasks/get", poll)
    async with Client(tasks.url) as client:
        with pytest.raises(error, match="may have run"):
            await client.call_tool("required", timeout=1)
    assert (len(tasks.seen[CALL]), len(tasks.seen["tasks/cancel"])) == (1, cancels)
