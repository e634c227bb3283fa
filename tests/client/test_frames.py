"""Answers to a request over HTTP: awkward ones are understood, and bad ones fail cleanly."""

import codecs
import gzip

import pytest
from aiohttp import web

from mcp_sub_server.client import (
    Client,
    ConnectionLost,
    HttpError,
    InvalidMessage,
    RequestTimeout,
    ServerError,
)
from mcp_sub_server.client.transports import http, streamable
from tests.client.mock import (
    MODERN,
    STREAM_HEAD,
    URI,
    contents,
    event,
    hold,
    line,
    notification,
    status,
    stream,
)

READ = "resources/read"
TEXT = "é\u2028\u0085😀"
CHUNKED = STREAM_HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def good(x):
    return x.result(contents(TEXT))


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def typed(body, media_type="application/json", **headers):
    return web.Response(body=body, headers={"Content-Type": media_type, **headers})


async def held_open(x):
    await x.write(good(x))
    await hold()


LEGAL = {
    "bom": lambda x: x.write(codecs.BOM_UTF8 + event(good(x))),
    "cr": lambda x: x.write(event(good(x)).replace(b"\n", b"\r")),
    "bytewise crlf": lambda x: x.raw(
        STREAM_HEAD + b"\r\n", *(bytes([b]) for b in event(good(x)).replace(b"\n", b"\r\n"))
    ),
    "many data lines": lambda x: x.write(event(good(x)).replace(b", ", b",\ndata: ")),
    "priming, comment, named event": lambda x: x.write(
        b"id: 1\ndata: \n\n: x\n\nevent: beat\ndata: {}\n\n", good(x)
    ),
    "log first": lambda x: x.write(notification("message", level="info", data=1), good(x)),
    "held open": held_open,
    "cut after the response": lambda x: x.raw(CHUNKED + chunk(event(good(x)))),
    "media type": lambda x: typed(event(good(x)), "Text/Event-Stream; charset=utf-8"),
    "gzip": lambda x: typed(gzip.compress(line(good(x))), **{"Content-Encoding": "gzip"}),
    "long header": lambda x: typed(line(good(x)), Padding="x" * 20_000),
    "early hints": lambda x: x.raw(
        b"HTTP/1.1 103 Early Hints\r\n\r\n", STREAM_HEAD + b"\r\n" + event(good(x))
    ),
    "id as a float": lambda x: {**good(x), "id": float(x.id)},
    "no resultType or hints": lambda x: {**good(x), "result": contents(TEXT)},
    "unknown members": lambda x: {**x.result({**contents(TEXT), "new": [[1.5]]}), "new": None},
}


@pytest.mark.rule("sse.lines", "sse.fields", "c.reply-types", "c.result-type", "http.semantics")
@pytest.mark.parametrize("name", LEGAL)
async def test_legal_answer_is_understood(either, name):
    either.once(READ, LEGAL[name])
    async with Client(either.url) as client:
        assert await client.read_resource(URI) == [{"uri": URI, "text": TEXT}]


@pytest.mark.rule("rpc.schema", "json.syntax")
async def test_junk_before_the_answer_is_skipped(either):
    def junk_first(x):
        decoy = x.result(contents("decoy"))
        return x.write(
            *(b"data: %b\n\n" % junk for junk in (b"{", b"null", b"\xff", b"[]", b"[" * 5000)),
            *({**decoy, "id": wrong} for wrong in (str(x.id), True, None, [x.id], x.id + 1)),
            {**decoy, "method": "ping"},
            {"jsonrpc": "2.0", "method": ["x"]},
            {"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": []},
            notification("cancelled", requestId=x.id),
            [decoy],
            b"event: other\n" + event(decoy),
            good(x),
            decoy,
        )

    either.once(READ, junk_first)
    async with Client(either.url) as client:
        assert (await client.read_resource(URI))[0]["text"] == TEXT


BAD = {
    "empty stream": (stream(), ConnectionLost, "ended with no response"),
    "unfinished event": (lambda x: x.write(event(good(x))[:-1]), ConnectionLost, "no response"),
    "junk alone": (stream(b"data: {\n\n"), ConnectionLost, "not JSON"),
    "cut chunk": (lambda x: x.raw(CHUNKED, b"ff\r\ndata"), ConnectionLost, "no response"),
    "bad chunk": (lambda x: x.raw(CHUNKED, b"zz\r\n", close=False), ConnectionLost, "no response"),
    "not http": (lambda x: x.raw(b"hello\r\n\r\n"), ConnectionLost, "broke"),
    "hang-up": (lambda x: x.raw(), ConnectionLost, "broke"),
    "bad gzip": (lambda x: typed(b"{}", **{"Content-Encoding": "gzip"}), ConnectionLost, "broke"),
    "other id": (lambda x: {**good(x), "id": 99}, InvalidMessage, "does not answer"),
    "202": (status(202), InvalidMessage, "status 202"),
    "html": (lambda x: typed(b"<p>", "text/html"), InvalidMessage, "text/html"),
    "no version": (lambda x: {**good(x), "jsonrpc": "1.0"}, InvalidMessage, "jsonrpc"),
    "result and error": (lambda x: good(x) | x.error(1), InvalidMessage, "exactly one"),
    "bad contents": (lambda x: x.result({"contents": 1}), InvalidMessage, "contents"),
    "error with null id": (lambda x: {**x.error(-32603), "id": None}, ServerError, "-32603"),
    "error under 400": (lambda x: web.json_response(x.error(7), status=400), ServerError, "7"),
    "500": (status(500, text="oh\x1b[2J"), HttpError, r"500: 'oh\\x1b"),
    "303": (status(303, headers={"Location": "/other"}), HttpError, "303"),
    "redirect loop": (status(307, headers={"Location": "/mcp"}), HttpError, "loop"),
    "bad location": (status(307, headers={"Location": "http://[x"}), HttpError, "redirected"),
}


@pytest.mark.rule("http.framing")
@pytest.mark.parametrize("name", BAD)
async def test_bad_answer_fails_that_request_alone(either, name):
    handler, error, reason = BAD[name]
    is_sent_again = error is ConnectionLost and either.revision == MODERN
    either.once(READ, *[handler] * (2 if is_sent_again else 1))
    async with Client(either.url, timeout=5) as client:
        with pytest.raises(error, match=reason):
            await client.read_resource(URI)
        assert (await client.read_resource(URI))[0]["text"] == "one"


@pytest.mark.rule("c.result-type")
async def test_unknown_result_type_is_invalid(mock):
    mock.once(READ, lambda x: x.result({**contents(TEXT), "resultType": "later"}))
    async with Client(mock.url) as client:
        with pytest.raises(InvalidMessage, match="resultType"):
            await client.read_resource(URI)


@pytest.mark.rule("json.limits")
@pytest.mark.parametrize("answer", [good, lambda x: x.write(good(x))], ids=["json", "sse"])
async def test_size_limit_is_named(mock, monkeypatch, answer):
    mock.once(READ, answer)
    async with Client(mock.url) as client:
        for module in (http, streamable):
            monkeypatch.setattr(module, "MAX_MESSAGE_BYTES", 50)
        with pytest.raises(InvalidMessage, match="limit of 50 bytes"):
            await client.read_resource(URI)


async def test_large_event(mock):
    mock.once(READ, lambda x: x.write(x.result(contents("x" * 11_000_000))))
    async with Client(mock.url) as client:
        assert len((await client.read_resource(URI))[0]["text"]) == 11_000_000


@pytest.mark.parametrize("code", [301, 302, 307, 308])
async def test_redirect_keeps_the_message(either, code):
    either.once(READ, status(code, headers={"Location": "mcp/?a=%2F"}))
    async with Client(either.url) as client:
        assert (await client.read_resource(URI))[0]["text"] == "one"
    assert [x.request.raw_path for x in either.seen[READ]] == ["/mcp", "/mcp/?a=%2F"]


async def test_headers_do_not_follow_a_redirect_to_another_origin(mock):
    mock.once(READ, status(307, headers={"Location": mock.url.replace("127.0.0.1", "localhost")}))
    async with Client(mock.url, headers={"Authorization": "Bearer x"}) as client:
        with pytest.raises(HttpError, match="another origin"):
            await client.read_resource(URI)
    assert [x.headers["Authorization"] for x in mock.seen[READ]] == ["Bearer x"]


@pytest.mark.rule("req.timeout", "c.cancel")
async def test_timeout_cancels_as_the_era_says(either):
    either.once(READ, hold)
    async with Client(either.url, timeout=1) as client:
        with pytest.raises(RequestTimeout, match="within 1 s"):
            await client.read_resource(URI)
        await either.until(lambda: READ in either.hung_up)
    cancelled = [x.params["requestId"] for x in either.seen["notifications/cancelled"]]
    assert cancelled == ([] if client.modern else [either.seen[READ][0].id])
