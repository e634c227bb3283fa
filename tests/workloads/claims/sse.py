import re
from itertools import pairwise
from urllib.parse import urlsplit

from tests.workloads.claims import words
from tests.workloads.claims.words import both, delivers, looks, on, passed_over, spelled, text
from tests.workloads.wires import BOM, NOT_JSON

PRIMING = rb"id: \S+\ndata: ?\n\n"


def crlf_split(t):
    def has_split_ends(p):
        writes = t.stream.writes if p.wire is t.stream.wire else p.writes
        pairs = pairwise(writes)
        split = sum(a.endswith(b"\r") and b.startswith(b"\n") for a, b in pairs)
        return split >= 3 and not any(b"\r\n" in it for it in writes) and delivers(p)

    return both(has_split_ends)(t)


def bom_opens_stream(t):
    body = t.stream.body
    return body.startswith((BOM + b"data:", BOM + b"event: endpoint")) and body.count(BOM) == 1


def multi_line(p):
    return p.body.count(b"\ndata:") > 5 and b'\n  "' in p.frames[0] and delivers(p)


def unfinished(p):
    return looks(p.body, rb"event: message\ndata: DECOY\n") and not p.frames


# fmt: off
CLAIMS = {
    "crlf": both(spelled(rb"event: message\r\ndata: MESSAGE\r\n\r\n")),
    "bare-cr": both(spelled(rb"event: message\rdata: MESSAGE\r\r:.*\n")),
    "cr-is-last-byte": lambda t: any(looks(it, rb"event: message\rdata: MESSAGE\r\r") for it in t.read.writes) and 0.2 in t.announced_waits,
    "mixed-line-ends": both(lambda p: set(re.findall(rb"\r\n|\r|\n", p.body)) == {b"\r", b"\r\n", b"\n"} and delivers(p)),
    "crlf-split": crlf_split,
    "bom-opens-stream": bom_opens_stream,
    "bom-opens-response": on("read", spelled(BOM + rb"data: MESSAGE\n\n")),
    "unicode-line-separators": words.has_raw_separators,
    "character-split": words.splits_a_character,
    "byte-by-byte": words.byte_by_byte,
    "comments": both(spelled(rb"(:.*\n+)+event: message\n:.*\ndata: MESSAGE\n\n")),
    "comment-holds-message": both(passed_over(rb":data: DECOY\n\n")),
    "multi-line-data": both(multi_line),
    "no-space": both(spelled(rb"event:message\ndata:MESSAGE\n\n")),
    "no-event-name": both(spelled(rb"data: MESSAGE\n\n")),
    "empty-event-name": both(spelled(rb"event: ?\ndata: MESSAGE\n\n")),
    "name-after-data": both(spelled(rb"event: (?!message)\w+\ndata: MESSAGE\nevent: message\n\n")),
    "name-does-not-linger": both(spelled(rb"event: (?!message)\w+\n\ndata: MESSAGE\n\n")),
    "unknown-fields": both(lambda p: len(set(re.findall(rb"^(\w+):", p.body, re.M)) - {b"event", b"data", b"id", b"retry"}) > 1 and delivers(p)),
    "field-name-case": both(passed_over(rb"Data: DECOY\n\n")),
    "field-without-colon": both(lambda p: b"\ndata\n" in p.body and b"\n\n" in p.frames[0] and delivers(p)),
    "extra-blank-lines": both(spelled(rb"\n+PLAIN\n+")),
    "retry-not-a-number": both(spelled(rb"retry: [a-z]+\nPLAIN")),
    "field-names-in-text": lambda t: all(it in text(t.read) for it in ("\n\ndata: ", "\nevent: ", "\nid: ")),
    "priming": lambda t: all(re.match(PRIMING, p.body) for p in (t.hello, t.stream, t.read)),
    "id-without-data": both(passed_over(rb"id: .+\n\n")),
    "heartbeat-event": both(passed_over(rb"event: keepalive\ndata: \{\}\n\n")),
    "message-in-other-event": both(passed_over(rb"event: (?!message)\w+\ndata: DECOY\n\n")),
    "long-comment": both(passed_over(rb":.{262144}\n\n")),
    "cut-mid-event": on("read", lambda p: looks(p.body, rb"event: message\ndata: \{.+[^}\n]") and p.ending == "end"),
    "empty-data": both(passed_over(rb"event: message\ndata: ?\n\n")),
    "done-marker": both(lambda p: words.ahead(p) == b"[DONE]"),
    "two-messages-in-one-event": both(lambda p: looks(words.ahead(p), rb"DECOY\nDECOY") and p.messages[0] == NOT_JSON),
    "no-field-name": both(passed_over(rb"DECOY\n\n")),
    "bom-mid-stream": both(passed_over(rb".+\n" + BOM + rb"data: DECOY\n\n")),
    "unfinished-at-end": on("read", lambda p: unfinished(p) and p.ending == "end"),
    "unfinished-held-open": on("read", lambda p: unfinished(p) and p.ending is None),
    "endpoint-absolute": lambda t: urlsplit(t.endpoint).scheme == "http" and t.hello.result,
    "endpoint-relative": lambda t: "/" not in t.endpoint and t.hello.result,
    "endpoint-missing": on("stream", lambda p: (p.status, p.body, p.ending) == (200, b"", "end")),
    "endpoint-with-more-query": lambda t: "%26" in t.endpoint and "&" in t.endpoint and t.hello.result,
    "post-gets-200": on("read", lambda p: (p.post.status, p.post.body) == (200, b"Accepted") and delivers(p)),
    "post-gets-500": on("read", lambda p: p.post.status == 500 and not p.frames),
    "answer-in-post-body": on("read", lambda p: p.post.status == 200 and words.is_decoy(p.post.body) and p.post.messages[0]["id"] == p.id and not p.frames),
}
# fmt: on
