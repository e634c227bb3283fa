import base64
import re
import unicodedata
from urllib.parse import urlsplit

from tests.workloads.claims import words
from tests.workloads.claims.words import code, delivers, is_decoy, item, on, text


def in_text(*pieces):
    return lambda t: all(it in text(t.read) for it in pieces)


def many_scripts(t):
    names = {unicodedata.name(it, "").split(" ")[0] for it in text(t.read)}
    is_mixed = not any(unicodedata.is_normalized(form, text(t.read)) for form in ("NFC", "NFD"))
    return {"ARABIC", "CJK", "WOMAN"} <= names and is_mixed


def other_item(t):
    other, _ = words.exactly(2, t.read.result["contents"])
    assert delivers(t.read)
    return other


def of_size(size):
    return on("read", lambda p: size < len(p.frames[0]) < size + 1024 and delivers(p))


def decoy(check):
    return on("read", lambda p: is_decoy(p.result) and len(p.frames) == 1 and check(p))


def uri(check):
    """And the review is followed under that spelling."""
    return lambda t: (
        check(t.uri) and item(t.read)["uri"] == t.update.objects[0]["params"]["uri"] == t.uri
    )


def entries(t):
    return t.listing.result["resources"]


def pages(t):
    return [(len(p.result["resources"]), p.result.get("nextCursor")) for p in t.pages]


def odd_cursor(t):
    (_, cursor), last = words.exactly(2, pages(t))
    return all(it in cursor for it in (" ", '{"', "%", "\n")) and last == (1, None)


# fmt: off
CLAIMS = {
    "text-in-many-scripts": many_scripts,
    "text-with-control-characters": in_text("\0", "\x1b", '"', "\\"),
    "text-with-line-ends": lambda t: re.search(r"\r\n.*\r[^\n].*\s$", text(t.read), re.S),
    "several-contents": lambda t: other_item(t)["text"] == "",
    "blob-beside-text": lambda t: base64.b64decode(other_item(t)["blob"], validate=True),
    "no-mime-type": on("read", lambda p: set(item(p)) == {"uri", "text"} and delivers(p)),
    "mime-type-with-parameters": lambda t: re.fullmatch(r'\w+/[\w.]+\+\w+; \w+="[\w-]+".*', item(t.read)["mimeType"]),
    "not-found": lambda t: code(t.read) == (-32602 if t.modern else -32002) and delivers(t.update),
    "fresh-for-an-hour": lambda t: t.first_read.result["ttlMs"] == 60 * 60 * 1000 and delivers(t.update),
    "text-over-64-kib": of_size(64 * 1024),
    "text-of-2-mib": of_size(2 * 1024**2),
    "text-of-11-mib": of_size(11 * 1024**2),
    "no-contents": lambda t: t.read.result["contents"] == [],
    "text-and-blob": decoy(lambda p: {"text", "blob"} <= set(item(p))),
    "contents-missing": lambda t: "contents" not in t.read.result,
    "contents-an-object": decoy(lambda p: "text" in p.result["contents"]),
    "text-an-object": decoy(lambda p: isinstance(item(p)["text"], dict)),
    "item-without-uri": decoy(lambda p: "uri" not in item(p)),
    "mime-type-null": decoy(lambda p: item(p)["mimeType"] is None),
    "blob-not-base64": lambda t: re.search(r"[^A-Za-z0-9+/=]", other_item(t)["blob"]),
    "ttl-negative": decoy(lambda p: p.result["ttlMs"] < 0),
    "cache-hints-missing": decoy(lambda p: {"ttlMs", "cacheScope"}.isdisjoint(p.result)),
    "uri-without-authority": uri(lambda it: it.startswith("urn:")),
    "uri-with-escapes": uri(lambda it: {"%20", "%2F", "%25"} <= set(re.findall("%..", it))),
    "uri-with-query": uri(lambda it: urlsplit(it).port and "+" in urlsplit(it).query),
    "uri-not-normalized": uri(lambda it: not urlsplit(it).netloc.islower() and "/./" in it),
    "entry-in-full": lambda t: entries(t)[0]["size"] == 0 and entries(t)[0]["title"] and entries(t)[0]["annotations"],
    "pages": lambda t: [count for count, _ in pages(t)] == [0, 0, 1] and pages(t)[-1][1] is None,
    "cursor-is-opaque": odd_cursor,
    "cursor-is-empty": lambda t: pages(t) == [(0, "second"), (0, ""), (1, None)],
    "cursor-repeats": lambda t: len(t.pages) == 4 and len(set(pages(t))) == 1,
    "listed-twice": lambda t: entries(t) == entries(t)[:1] * 2,
    "cursor-null": lambda t: t.listing.result["nextCursor"] is None,
    "entry-without-uri": lambda t: "uri" not in entries(t)[0] and entries(t)[1] is None,
    "entry-without-name": lambda t: "name" not in entries(t)[-1],
    "list-not-found": lambda t: code(t.listing) == -32601 and t.hello.result["capabilities"]["resources"],
}
# fmt: on
