import gzip
import re
import zlib

from tests.workloads.claims.words import (
    EVENTS,
    JSON,
    code,
    delivers,
    is_decoy,
    is_held,
    looks,
    on,
    text,
)
from tests.workloads.script import ACKNOWLEDGED
from tests.workloads.wires import parse


def replies(t):
    return t.hello, t.listing, t.first_read, t.read


def labelled(label, parts):
    return all(p.header("Content-Type") == label and p.frames for p in parts)


def gets(p, status, media_type, pattern=rb""):
    return (p.status, p.media_type, p.ending) == (status, media_type, "end") and looks(
        p.body, pattern
    )


def is_close_delimited(p):
    return not p.header("Content-Length") and not p.header("Transfer-Encoding") and p.frames


def gzipped(media_type):
    return lambda p: p.media_type == media_type and p.body[:2] == b"\x1f\x8b" and delivers(p)


def corrupt_gzip(t):
    assert t.read.header("Content-Encoding") == "gzip"
    try:
        gzip.decompress(t.read.body)
    except zlib.error:
        return True
    return False


def without_get(check):
    return lambda t: check(t.stream) and t.first_read.result


# fmt: off
CLAIMS = {
    "json-replies": lambda t: labelled(JSON, replies(t)),
    "json-indented": on("read", lambda p: p.media_type == JSON and p.body.count(b"\n") > 3 and p.body.endswith(b"\n") and delivers(p)),
    "json-with-charset": lambda t: labelled("application/json; charset=utf-8", replies(t)),
    "json-is-utf-8": on("read", lambda p: labelled(JSON, [p]) and not p.body.isascii() and not text(p).isascii()),
    "events-with-charset": lambda t: labelled("text/event-stream; charset=utf-8", (*replies(t), t.stream)),
    "media-type-case": lambda t: all(p.media_type == EVENTS != p.header("Content-Type") and ";" not in p.header("Content-Type") for p in (*replies(t), t.stream)),
    "header-name-case": lambda t: all("content-type" in dict(p.headers) for p in (*replies(t), t.stream)) and (t.modern or "mcp-session-id" in dict(t.hello.headers)),
    "events-with-length": on("read", lambda p: p.media_type == EVENTS and p.header("Content-Length") == str(len(p.body)) and delivers(p)),
    "close-delimited": lambda t: all(map(is_close_delimited, (*replies(t), t.stream))) and t.read.ending == "end",
    "json-in-chunks": on("read", lambda p: p.media_type == JSON and len(p.writes) == 2 and p.seconds > 0.02 and delivers(p)),
    "chunk-extensions": on("read", lambda p: re.search(rb"\r\n\r\n0+[0-9A-Fa-f]+;\w+=\w+\r\n", p.raw) and p.ending == "end" and delivers(p)),
    "trailers": on("read", lambda p: p.trailers and delivers(p)),
    "early-hints": on("read", lambda p: (p.interim, p.status) == ([103], 200) and delivers(p)),
    "head-before-body": lambda t: is_held(t, t.read, 0.5) and t.read.done_at - t.read.head_at > 0.1 and delivers(t.read),
    "gzip": on("read", gzipped(JSON)),
    "gzip-events": on("read", gzipped(EVENTS)),
    "get-head-withheld": lambda t: t.stream.head_at > t.first_read.done_at and delivers(t.update),
    "unknown-coding": on("read", lambda p: p.status == 200 and p.header("Content-Encoding") not in (None, "identity", "gzip") and not p.objects),
    "large-header": on("read", lambda p: max(len(value) for _, value in p.headers) == 32 * 1024 and delivers(p)),
    "stream-outlives-response": lambda t: all(p.result and p.ending is None for p in replies(t)),
    "stream-ends-unanswered": lambda t: gets(t.read, 200, EVENTS),
    "reset-before-head": on("read", lambda p: (p.raw, p.ending) == (b"", "reset")),
    "drop-after-head": on("read", lambda p: (p.status, p.body, p.ending) == (200, b"", "cut")),
    "drop-after-response": on("read", lambda p: p.ending == "cut" and delivers(p)),
    "corrupt-gzip": corrupt_gzip,
    "body-shorter-than-length": on("read", lambda p: p.header("Content-Length") == str(len(p.body) + 10) and p.ending == "cut"),
    "bad-chunk-size": on("read", lambda p: (p.header("Transfer-Encoding"), p.body, p.ending) == ("chunked", b"", "malformed")),
    "not-http": on("read", lambda p: looks(p.raw, rb"(?!HTTP)[ -~]+\s+") and p.ending == "malformed"),
    "no-content-type": lambda t: gets(t.read, 200, "", rb"DECOY"),
    "json-labelled-events": lambda t: gets(t.read, 200, EVENTS, rb"DECOY"),
    "events-labelled-json": lambda t: gets(t.read, 200, JSON, rb"event: message\ndata: DECOY\n\n"),
    "json-with-other-id": lambda t: gets(t.read, 200, JSON, rb"DECOY") and t.read.objects[0]["id"] not in t.asked,
    "json-is-a-notification": on("read", lambda p: p.media_type == JSON and "method" in p.objects[0] and "id" not in p.objects[0]),
    "listen-answered-as-json": on("subscribed", lambda p: p.media_type == JSON and parse(p.body)["method"] == ACKNOWLEDGED),
    "error-500": on("read", lambda p: p.status == 500 and code(p) == -32603),
    "error-502-page": lambda t: gets(t.read, 502, "text/html", rb"<.*>"),
    "error-503-for-a-while": lambda t: gets(t.read, 503, "") and gets(t.retry, 503, ""),
    "error-429": on("read", lambda p: p.status == 429 and p.header("Retry-After").isdigit()),
    "error-401": on("read", lambda p: p.status == 401 and p.header("WWW-Authenticate").startswith("Bearer")),
    "error-403-without-id": on("read", lambda p: p.status == 403 and set(parse(p.body)) == {"jsonrpc", "error"}),
    "redirect": lambda t: (t.read.status, t.read.header("Location")) == (307, t.read.path + "/") and delivers(t.retry),
    "redirect-loop": lambda t: (t.read.status, t.retry.status, t.retry.header("Location")) == (307, 307, t.retry.path),
    "page-with-200": lambda t: gets(t.read, 200, "text/html", rb"<.*>"),
    "empty-200": lambda t: gets(t.read, 200, JSON),
    "request-gets-202": lambda t: gets(t.read, 202, ""),
    "result-with-500": on("read", lambda p: p.status == 500 and is_decoy(p.result)),
    "empty-202-labelled-json": lambda t: gets(t.initialized, 202, JSON),
    "empty-202-in-chunks": on("initialized", lambda p: gets(p, 202, "") and p.header("Transfer-Encoding") == "chunked"),
    "notification-gets-200": lambda t: gets(t.initialized, 200, JSON, rb"null"),
    "notification-gets-204": lambda t: gets(t.initialized, 204, ""),
    "notification-gets-error": lambda t: t.initialized.status == 200 and [(m["id"], m["error"]["code"]) for m in t.initialized.messages] == [(None, -32601)],
    "notification-gets-reply": lambda t: t.initialized.messages == [{"jsonrpc": "2.0", "id": None, "result": {}}],
    "get-405": without_get(lambda p: p.status == 405 and "POST" in p.header("Allow")),
    "get-405-on-reopening": lambda t: gets(t.stream, 200, EVENTS) and t.comeback.status == 405 and t.reread.result,
    "get-400": without_get(lambda p: p.status == 400),
    "get-plain-text": without_get(lambda p: gets(p, 200, "text/plain", rb".{1,80}")),
    "redirect-308": lambda t: (t.read.status, t.read.header("Location")) == (308, t.read.path + "/") and delivers(t.retry),
}
# fmt: on
