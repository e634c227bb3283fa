"""Sound messages to build captures from, and a short way to say what a check found."""

import json

from mcp_sub_server.protocol import meta, revisions
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules import report
from mcp_sub_server.rules.captures import reader

URI = "test://review/status"
INFO = {"name": "n", "version": "1"}
EVERYTHING = {"resources": {"subscribe": True, "listChanged": True}, "tools": {}}
WATCH = {"resourceSubscriptions": [URI]}
UPDATED = "notifications/resources/updated"
CONTENTS = [{"uri": URI, "text": "é\u2028"}]
HINTS = {"ttlMs": 0, "cacheScope": "private"}


def ask(request_id, method, own_meta=(), **params):
    """A modern request."""
    keys = {meta.PROTOCOL_VERSION: "2026-07-28", meta.CLIENT_CAPABILITIES: {}}
    keys |= {meta.CLIENT_INFO: INFO, **dict(own_meta)}
    return request(request_id, method, {"_meta": keys, **params})


def answer(request_id, own_meta=(), **members):
    """A modern result."""
    keys = {meta.SERVER_INFO: INFO, **dict(own_meta)}
    return result(request_id, {"resultType": "complete", "_meta": keys, **members})


def failure(request_id, code, **more):
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": "m", **more}}


def tagged(tag, method, **params):
    return notification(method, {"_meta": {meta.SUBSCRIPTION_ID: tag}, **params})


def listen(tag=1, wanted=WATCH):
    return ask(tag, "subscriptions/listen", notifications=wanted)


def ack(tag=1, honoured=WATCH):
    return tagged(tag, "notifications/subscriptions/acknowledged", notifications=honoured)


def update(tag=1, uri=URI):
    return tagged(tag, UPDATED, uri=uri)


def goodbye(request_id=1, tag=1):
    return answer(request_id, {meta.SUBSCRIPTION_ID: tag})


def handshake(version="2025-11-25", server=EVERYTHING, client=()):
    asked = {"protocolVersion": "2025-11-25", "capabilities": dict(client), "clientInfo": INFO}
    return [
        request(0, "initialize", asked),
        result(0, {"protocolVersion": version, "capabilities": server, "serverInfo": INFO}),
        notification("notifications/initialized"),
    ]


def json_lines(messages):
    return "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in messages).encode()


def entries(messages, revision=None, answers=None):
    """Of a list of messages, or of a file's text or bytes."""
    data = json_lines(messages) if isinstance(messages, list) else messages
    capture = reader.read(data.encode() if isinstance(data, str) else data)
    return report.check_capture(capture, revisions.BY_NAME.get(revision), answers)


def checked(messages, **options):
    return [entry.checked for entry in entries(messages, **options)]


def found(messages, **options):
    """ "3 c.id" for an error on line 3, "3 c.id?" for a warning, and "3 -" for not checked."""
    said = []
    for line, _, each in entries(messages, **options):
        for problem in each.problems:
            said.append(f"{line} {problem.rule}{'?' * (each.severity(problem) == 'warning')}")
        said += [f"{line} -"] * (each.status == "not checked")
    return said


def notes(messages):
    return [f"{line} {note}" for line, _, each in entries(messages) for note in each.notes]
