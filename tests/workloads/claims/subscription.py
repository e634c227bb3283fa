import re

from tests.workloads.claims import words
from tests.workloads.claims.words import (
    LIST_CHANGED,
    TAG,
    code,
    delivers,
    is_decoy,
    is_held,
    is_real,
    looks,
    on,
    preceded_by,
    spoiled,
    tag,
)
from tests.workloads.script import ACKNOWLEDGED, UPDATED, texts

CANCELLED = "notifications/cancelled"
_NAMES = {ACKNOWLEDGED: "ack", UPDATED: "update", CANCELLED: "cancelled"}


def told(p, listen_id=None):
    """The messages of one subscription, in a word each, and then how its stream ended."""
    words = []
    for message in p.objects:
        if "method" in message and (listen_id is None or tag(message) == listen_id):
            words.append("decoy" if is_decoy(message) else _NAMES[message["method"]])
        elif "method" not in message and message["id"] == listen_id:
            words.append("result" if "result" in message else "error")
    return " ".join([*words, p.ending or "open"])


def listen_is(expected):
    """On stdio a subscription has no stream of its own to end."""

    def claim(t):
        wanted = re.sub(" end$", " open", expected) if t.transport == "stdio" else expected
        return told(t.stream, t.subscribed.id) == wanted

    return claim


def stream_ends(ending):
    return lambda t: (
        t.stream.ending == ending
        and is_real(t.stream.calls(UPDATED)[0])
        and (not t.modern or "result" not in told(t.stream, t.subscribed.id))
    )


def ack(t):
    [only] = t.subscribed.calls(ACKNOWLEDGED)
    return only


def granted(t):
    return ack(t)["params"]["notifications"]


def names_stranger(t):
    return preceded_by(
        lambda m: m["method"] == UPDATED and not m["params"]["uri"].startswith(t.uri)
    )(t.update)


def has_second_text(p):
    return is_real(p.answer)


def ack_with_update(t):
    first, second = words.exactly(2, t.subscribed.messages)
    is_of_part = second["params"]["uri"].startswith(f"{t.uri}/")
    return first is ack(t) and is_of_part and len(t.subscribed.writes) == 1


def foreign_ack(t):
    other, own = words.exactly(2, t.stream.calls(ACKNOWLEDGED))
    return tag(other) != tag(own) == t.subscribed.id


def update_during_read(t):
    stale = "version: 1" in texts(t.first_read)[0]
    return t.update.began_at < t.first_read.done_at and delivers(t.update) and stale


def flood_of_many(t):
    uris = [it["params"]["uri"] for it in t.update.messages[:-1]]
    are_parts = all(it.startswith(f"{t.uri}/") for it in uris)
    return len(set(uris)) == 1100 and are_parts and delivers(t.update)


def refused(t):
    return code(t.subscribed) == -32603 and (not t.modern or code(t.comeback) == -32603)


def repeated_closes(t):
    expected = "ack end" if t.modern else "end"
    return told(t.stream) == expected == told(t.comeback) and t.comeback.status == 200


def replays(t):
    return t.comeback.sent_headers["Last-Event-ID"] and delivers(t.comeback)


def hangs_up(p):
    return looks(p.body, rb"id: \S+\ndata: ?\n\nretry: \d+\n\n") and p.ending == "end"


# fmt: off
CLAIMS = {
    "ack-late": lambda t: is_held(t, t.subscribed, 0.8) and ack(t),
    "ack-partial": lambda t: granted(t) == {"resourceSubscriptions": [t.uri]},
    "ack-grants-nothing": lambda t: granted(t) == {} and not t.stream.calls(UPDATED),
    "ack-spells-out-false": lambda t: granted(t)["toolsListChanged"] is granted(t)["promptsListChanged"] is False,
    "ack-with-update": ack_with_update,
    "ack-missing": listen_is("update open"),
    "update-before-ack": listen_is("decoy ack update update open"),
    "ack-twice": listen_is("ack ack update update open"),
    "ack-untagged": lambda t: TAG not in ack(t)["params"].get("_meta", {}),
    "ack-foreign-id": foreign_ack,
    "ack-retyped-id": lambda t: tag(ack(t)) == str(t.subscribed.id),
    "ack-without-filter": lambda t: "notifications" not in ack(t)["params"],
    "ack-wider-than-asked": lambda t: granted(t)["resourceSubscriptions"] == [t.uri, t.stream.calls(UPDATED)[0]["params"]["uri"]],
    "update-untagged": on("update", spoiled(lambda m: set(m["params"]) == {"uri"})),
    "update-foreign-id": lambda t: spoiled(lambda m: str(tag(m)) != str(t.subscribed.id))(t.update),
    "update-retyped-id": lambda t: spoiled(lambda m: tag(m) == str(t.subscribed.id))(t.update),
    "result-foreign-id": lambda t: preceded_by(lambda m: m["id"] == tag(m) not in t.asked and "result" in m)(t.update),
    "cancelled-foreign-id": lambda t: preceded_by(lambda m: m["method"] == CANCELLED and m["params"]["requestId"] not in t.asked)(t.update),
    "uri-outside-filter": names_stranger,
    "uri-not-subscribed": names_stranger,
    "kind-outside-filter": on("update", preceded_by(lambda m: m["method"] == "notifications/prompts/list_changed" and tag(m))),
    "log-on-listen": on("update", preceded_by(lambda m: m["method"] == "notifications/message" and tag(m))),
    "update-on-request-stream": on("read", spoiled(lambda m: m["method"] == UPDATED)),
    "update-without-uri": on("update", preceded_by(lambda m: m["method"] == UPDATED and set(m["params"]) <= {"_meta"})),
    "update-with-uri-list": on("update", spoiled(lambda m: isinstance(m["params"]["uri"], list))),
    "update-as-request": on("update", spoiled(lambda m: m["method"] == UPDATED and m["id"])),
    "subscribe-result-with-meta": lambda t: list(t.subscribed.result) == ["_meta"],
    "update-before-subscribed": on("subscribed", lambda p: is_real(p.messages[0]) and p.messages[1]["result"] == {}),
    "sub-resource": lambda t: [it["params"]["uri"] for it in t.update.messages] == [f"{t.uri}/part"],
    "update-twice": on("update", lambda p: p.frames == p.frames[:1] * 2 and len(p.writes) == 1 and delivers(p)),
    "update-behind-list-change": on("update", lambda p: preceded_by(lambda m: m["method"] == LIST_CHANGED)(p) and len(p.writes) == 1),
    "update-during-read": update_during_read,
    "change-before-response": on("read", preceded_by(lambda m: m["method"] == LIST_CHANGED)),
    "long-silence": lambda t: is_held(t, t.update, 6) and looks(t.update.body, rb"PLAIN") and delivers(t.update),
    "update-on-post-stream": lambda t: is_real(t.first_read.messages[0]) and len(t.stream.frames) == len(t.last_update.frames) == 1,
    "flood-of-one": lambda t: len(t.stream.calls(UPDATED)) == 2000 + 1 and all(map(is_real, t.stream.calls(UPDATED))),
    "flood-of-many": flood_of_many,
    "ends-with-result": listen_is("ack update result end"),
    "ends-with-cancelled": listen_is("ack update cancelled end"),
    "ends-with-both": listen_is("ack update cancelled result end"),
    "ends-with-error": listen_is("ack update error end"),
    "result-then-silence": listen_is("ack update result open"),
    "update-after-result": listen_is("ack update result decoy end"),
    "stream-closes": stream_ends("end"),
    "stream-drops": stream_ends("cut"),
    "stream-resets": stream_ends("reset"),
    "stream-drops-mid-event": on("update", lambda p: looks(p.body, rb"event: message\ndata: \{.+[^}\n]") and p.ending == "cut"),
    "result-before-ack": listen_is("result end"),
    "cancelled-before-ack": listen_is("cancelled end"),
    "closes-before-ack": on("subscribed", lambda p: (p.status, p.body, p.ending) == (200, b"", "end")),
    "drops-before-ack": on("subscribed", lambda p: (p.status, p.body, p.ending) == (200, b"", "cut")),
    "refused": refused,
    "listen-not-found": lambda t: (t.subscribed.status, code(t.subscribed)) == (404, -32601) and t.reread.result,
    "change-during-gap": lambda t: listen_is("ack result end")(t) and told(t.comeback) == "ack open" and has_second_text(t.reread),
    "repeated-results": lambda t: listen_is("ack result end")(t) and told(t.comeback, t.comeback.id).startswith("ack result"),
    "repeated-closes": repeated_closes,
    "reopening-refused": lambda t: (t.stream.ending, t.comeback.status) == ("end", 409),
    "session-expires": lambda t: (told(t.stream), t.comeback.status, t.reread.status) == ("end", 404, 404),
    "resume-after-gap": lambda t: told(t.stream) == "cut" and replays(t),
    "retry-is-honoured": lambda t: (t.update.body, t.update.ending) == (b"retry: 1200\n\n", "end") and replays(t),
    "response-after-resuming": lambda t: hangs_up(t.read) and has_second_text(t.resumed),
    "resuming-never-answers": lambda t: hangs_up(t.read) and (t.resumed.status, t.resumed.body, t.resumed.ending) == (200, b"", "end"),
    "retry-on-request-stream": lambda t: hangs_up(t.read) and b"retry: 1200" in t.read.body and has_second_text(t.resumed),
    "update-overtakes-cacheable-read": lambda t: update_during_read(t) and t.first_read.result["ttlMs"] == 3_600_000,
    "other-listen-ends": lambda t: told(t.stream, t.other_listen.id) == "ack result open" and listen_is("ack update update open")(t),
    "other-listen-cancelled": lambda t: told(t.stream, t.other_listen.id) == "ack cancelled open" and listen_is("ack update update open")(t),
}
# fmt: on
