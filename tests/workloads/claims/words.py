"""The words in which claims are written. `t` is a finished script, and `p` one part of it."""

import json
import re

from tests.workloads.script import UPDATED
from tests.workloads.wires import parse

TAG = "io.modelcontextprotocol/subscriptionId"
LIST_CHANGED = "notifications/resources/list_changed"
JSON, EVENTS = "application/json", "text/event-stream"
SEPARATORS = ("\u2028".encode(), "\u2029".encode(), "\u0085".encode())

_SECOND = r"status: running\nversion: 2\nmessage: [0-9a-f]{16}"
_DECOY = rb"status: decoy|test://review/status/[0-9a-f]{16}"
_PLACEHOLDERS = {
    b"MESSAGE": rb"\{[^\r\n]*(?:review/status\"\}|status: running)[^\r\n]*\}",
    b"DECOY": rb"\{[^\r\n]*?(?:%b)[^\r\n]*?\}" % _DECOY,
    b"PLAIN": rb"(?:event: message\ndata: )?\{[^\r\n]*\}\n\n?",
}


def exactly(count, items):
    assert len(items) == count
    return items


def is_decoy(value):
    return bool(
        re.search(_DECOY, value if isinstance(value, bytes) else json.dumps(value).encode())
    )


def is_real(message):
    """It is the update, or the answer with the second version's text."""
    if "method" in message:
        return message["method"] == UPDATED and message["params"]["uri"] == "test://review/status"
    return bool(
        re.match(
            _SECOND, (message["result"].get("content") or message["result"]["contents"])[-1]["text"]
        )
    )


def delivers(p):
    return is_real(p.messages[-1])


def text(p):
    """What the second version has beyond its usual three lines."""
    return re.fullmatch(f"{_SECOND}(.*)", p.result["contents"][-1]["text"], re.S)[1]


def inner(message):
    return message["params" if "method" in message else "result"]


def tag(message):
    return inner(message)["_meta"][TAG]


def item(p):
    [only] = exactly(1, p.result["contents"])
    return only


def code(p):
    assert p.answer
    return p.answer["error"]["code"]


def looks(data, pattern):
    for name, stands_for in _PLACEHOLDERS.items():
        pattern = pattern.replace(name, stands_for)
    return re.fullmatch(pattern, data)


def ahead(p):
    """The one frame that precedes the real message."""
    frame, _ = exactly(2, p.frames)
    assert delivers(p)
    return frame


def on(step, check):
    return lambda t: check(getattr(t, step))


def both(check):
    """On the long-lived stream, and in answer to a read."""
    return lambda t: check(t.update) and check(t.read)


def spelled(pattern):
    """The real message arrives, and all the bytes are as in the pattern."""
    return lambda p: looks(p.body, pattern) and delivers(p)


def passed_over(pattern):
    """These bytes hold no message, and precede the real one."""
    return lambda p: spelled(pattern + b"PLAIN")(p) and len(p.frames) == 1


def preceded_by(check):
    return lambda p: check(parse(ahead(p)))


def spoiled(check):
    """A decoy, of which this is true, precedes the real message."""
    return lambda p: is_decoy(ahead(p)) and check(parse(ahead(p)))


def is_held(t, p, seconds):
    """A busy machine can make any step slow, so the server must also have said that it waits."""
    return p.seconds >= seconds and seconds in t.announced_waits


def byte_by_byte(t):
    return {len(it) for it in t.update.writes} == {1} and delivers(t.update)


def splits_a_character(t):
    first, middle, last = exactly(3, t.read.writes)
    return len((first[-1:] + middle + last[:1]).decode()) == 1 and delivers(t.read)


def has_raw_separators(t):
    return all(it in t.read.body for it in SEPARATORS) and delivers(t.read)
