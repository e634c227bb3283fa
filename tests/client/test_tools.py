"""Calling tools: results, output schemas, list changes and progress."""

import asyncio

import pytest

from mcp_sub_server.client import Client, InvalidMessage, RequestTimeout
from tests.client.mock import notification

LIST, CALL = "tools/list", "tools/call"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def listing(**output_schema):
    tool = {"name": "t", "inputSchema": {"type": "object"}}
    if output_schema:
        tool["outputSchema"] = {"type": "object", **output_schema}
    return lambda x: x.result({"tools": [tool]})


def returning(**members):
    return lambda x: x.result({"content": [], **members})


async def call(mock):
    async with Client(mock.url) as client:
        await client.list_tools()
        return await client.call_tool("t")


def of_n(schema, **more):
    return {"properties": {"n": schema}, **more}


async def test_each_kind_of_block_comes_back_as_it_was_sent(either):
    blocks = [
        {"type": "text", "text": ""},
        {"type": "image", "data": "AA==", "mimeType": "image/png"},
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "test://a", "name": "a"},
        {"type": "resource", "resource": {"uri": "test://a", "blob": "AA=="}},
    ]
    either.always(LIST, listing())
    either.once(CALL, returning(content=blocks))
    assert (await call(either))["content"] == blocks


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (of_n({"type": "integer"}), 1, "1"),
        (of_n({"prefixItems": [{"type": "string"}]}), ["a", 1], [1]),
        (of_n({"items": [{"type": "string"}]}, **{"$schema": DRAFT_7}), ["a", 1], [1]),
        (of_n({"$ref": "#/$defs/n"}, **{"$defs": {"n": {"enum": [1]}}}), 1, 2),
        (of_n({"type": "string", "format": "email"}), "only an annotation", 1),
    ],
)
async def test_structured_content_is_checked_in_the_declared_dialect(either, schema, good, bad):
    either.always(LIST, listing(**schema))
    either.once(CALL, *(returning(structuredContent={"n": n}) for n in (good, bad)))
    assert (await call(either))["structuredContent"] == {"n": good}
    with pytest.raises(InvalidMessage, match=r"structuredContent\.n.*: expected"):
        await call(either)


async def test_only_an_error_may_lack_structured_content(either):
    either.always(LIST, listing(required=["n"]))
    either.once(CALL, returning(isError=True), returning())
    assert (await call(either))["isError"]
    with pytest.raises(InvalidMessage, match="got nothing"):
        await call(either)


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
async def test_a_schema_on_the_network_is_refused_and_not_fetched(mock, keyword):
    mock.always(LIST, listing(**{keyword: f"{mock.url}/schema.json"}))
    mock.once(CALL, returning(structuredContent={}))
    with pytest.raises(InvalidMessage, match="unsupported dialect or refers to another document"):
        await call(mock)
    assert "GET" not in mock.order


async def test_a_schema_that_would_take_too_long_is_not_applied(mock, caplog):
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    mock.always(LIST, listing(**{"$defs": {**levels, "d40": False}, "$ref": "#/$defs/d0"}))
    mock.once(CALL, returning(structuredContent={}))
    assert (await call(mock))["structuredContent"] == {}
    assert "is not applied: it is too large" in caplog.text


async def test_a_result_is_not_refused_for_a_schema_that_has_since_changed(either):
    either.once(LIST, listing(required=["old"]), listing(required=["new"]))
    either.once(CALL, returning(structuredContent={"new": 1}))
    assert (await call(either))["structuredContent"] == {"new": 1}


async def test_a_list_change_makes_the_next_call_list_again(legacy):
    legacy.always(LIST, listing())
    legacy.once(CALL, lambda x: x.write(notification("tools/list_changed"), returning()(x)))
    legacy.always(CALL, returning())
    async with Client(legacy.url) as client:
        await client.list_tools()
        for _ in range(3):
            await client.call_tool("t")
    assert [name for name in legacy.order if "tools" in name] == [LIST, CALL, LIST, CALL, CALL]


def progress(exchange, done):
    token = exchange.params["_meta"]["progressToken"]
    return notification("progress", progressToken=token, progress=done)


@pytest.mark.rule("c.token")
async def test_progress_reaches_only_its_own_call(either):
    def work(x):
        foreign = notification("progress", progressToken="other", progress=0)
        return x.write(foreign, progress(x, x.params["arguments"]["n"]), returning()(x))

    either.always(LIST, listing())
    either.always(CALL, work)
    seen = [], []
    async with Client(either.url) as client:
        await asyncio.gather(
            *(client.call_tool("t", {"n": n}, on_progress=seen[n].append) for n in (0, 1))
        )
    assert [[params["progress"] for params in each] for each in seen] == [[0], [1]]


@pytest.mark.rule("req.timeout")
async def test_progress_does_not_put_off_the_timeout(legacy):
    async def endless(x):
        for done in range(10_000):
            await x.write(progress(x, done))
            await asyncio.sleep(0.05)

    legacy.once(CALL, endless)
    async with Client(legacy.url, timeout=1) as client:
        with pytest.raises(RequestTimeout):
            await client.call_tool("t", on_progress=lambda params: None)
    [cancellation] = legacy.seen["notifications/cancelled"]
    assert cancellation.params["requestId"] == legacy.seen[CALL][0].id
