"""Requests and traces for the viewer to show."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import orjson

from mcp_sub_server.protocol import meta
from mcp_sub_server.scenarios.review import URI
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record

POSTING = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
UPDATED = "notifications/resources/updated"


def send(verb, url, body=None, headers=None):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request(verb, url.partition(parts.netloc)[2], body, headers or {})
        response = connection.getresponse()
        response.body = response.read()
    return response


def post(url, message, **headers):
    body = message if isinstance(message, bytes) else orjson.dumps(message)
    return send("POST", url, body, POSTING | headers)


def initialize(name, request_id=1):
    client = {"name": name, "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    return {"jsonrpc": "2.0", "id": request_id, "method": "initialize", "params": params}


def listen(request_id):
    about = {
        meta.PROTOCOL_VERSION: "2026-07-28",
        meta.CLIENT_CAPABILITIES: {},
        meta.CLIENT_INFO: {"name": "piped", "version": "1"},
    }
    params = {"_meta": about, "notifications": {"resourceSubscriptions": [URI]}}
    return {"jsonrpc": "2.0", "id": request_id, "method": "subscriptions/listen", "params": params}


def tagged(request_id, method=UPDATED, **params):
    params["_meta"] = {meta.SUBSCRIPTION_ID: request_id}
    return {"jsonrpc": "2.0", "method": method, "params": params}


def acknowledged(request_id):
    honoured = {"resourceSubscriptions": [URI]}
    return tagged(request_id, "notifications/subscriptions/acknowledged", notifications=honoured)


def piped(*entries):
    """Records of one pair of pipes, 10 ms apart. Each entry is a kind, and a message or fields."""
    return [
        Record(n, 1000 + n / 100, kind, 1, {"step": "frame"}, orjson.dumps(value) + b"\n")
        if kind in ("in", "out")
        else Record(n, 1000 + n / 100, kind, 1, value)
        for n, (kind, value) in enumerate(entries, 1)
    ]


def flood(count):
    """A trace file of `count` records, nearly all of them updates."""
    updates = [("out", tagged(7, uri=f"{URI}/{n}.")) for n in range(3, count + 1)]
    return records.dump("default", piped(("in", listen(7)), ("out", acknowledged(7)), *updates))


def row(page, text):
    """The rows whose title is `text`."""
    return page.locator(".row", has=page.locator(".title").get_by_text(text, exact=True))


def open_file(page, data, name="trace.jsonl"):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open file").click()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": data})


def copied_curl(page):
    page.evaluate("navigator.clipboard.writeText('')")
    page.get_by_role("button", name="Copy as curl").click()
    while not (command := page.evaluate("navigator.clipboard.readText()")):
        pass
    return command
