"""Requests and traces for the viewer to show."""

import itertools
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import orjson
from playwright.sync_api import expect

from mcp_sub_server.protocol import meta
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record
from tests.support.server import COMMAND, environment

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


def initialize(name, request_id=1, revision="2025-11-25"):
    client = {"name": name, "version": "1"}
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": client}
    return {"jsonrpc": "2.0", "id": request_id, "method": "initialize", "params": params}


def modern(url, name, method, /, **params):
    """Sends one 2026-07-28 request as the client `name`."""
    return post(url, modern_request(name, method, params), **modern_headers(method, params))


def modern_request(name, method, params, request_id=1):
    about = {
        meta.PROTOCOL_VERSION: "2026-07-28",
        meta.CLIENT_CAPABILITIES: {},
        meta.CLIENT_INFO: {"name": name, "version": "1"},
    }
    params = {"_meta": about, **params}
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def modern_headers(method, params):
    named = params.get("uri") or params.get("name")
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    return headers | ({"Mcp-Name": named} if named else {})


def listen(request_id, name="piped"):
    wanted = {"notifications": {"resourceSubscriptions": [URI]}}
    return modern_request(name, "subscriptions/listen", wanted, request_id)


@contextmanager
def listening(url, name):
    """Holds a listen open from its acknowledgment to the end of the block."""
    parts = urlsplit(url)
    headers = POSTING | modern_headers("subscriptions/listen", {})
    with closing(HTTPConnection(parts.netloc, timeout=30)) as connection:
        connection.request("POST", parts.path, orjson.dumps(listen(1, name)), headers)
        with connection.getresponse() as response:
            next(line for line in response if b"acknowledged" in line)
            yield


class Session:
    """A 2025-06-18 client that has finished its handshake."""

    def __init__(self, url, name="legacy"):
        self.url, self._ids = url, itertools.count(2)
        self.id = post(url, initialize(name, revision="2025-06-18")).headers["Mcp-Session-Id"]
        self.headers = {"Mcp-Session-Id": self.id, "MCP-Protocol-Version": "2025-06-18"}
        post(url, {"jsonrpc": "2.0", "method": "notifications/initialized"}, **self.headers)

    def ask(self, method, headers=None, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return post(self.url, request, **(headers or self.headers))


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


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def type_into(box, text):
    """In place of what the box holds, key by key."""
    box.click()
    box.page.keyboard.press("ControlOrMeta+a")
    box.page.keyboard.press("Delete")
    box.page.keyboard.type(text)


def choose(menu, text):
    """Opens a menu, and goes down it to the first entry that holds `text`."""
    expect(menu).to_contain_text(text)
    labels = menu.locator("option").all_text_contents()
    downs = ["ArrowDown"] * next(n for n, label in enumerate(labels) if text in label)
    menu.click()
    for key in ("Home", *downs, "Enter"):
        menu.page.keyboard.press(key)
    expect(menu.locator("option:checked")).to_contain_text(text)


@contextmanager
def viewing(page, path):
    """Opens the page of `mcp-sub-server view PATH`."""
    command = [*COMMAND, "view", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as process:
        try:
            page.goto(process.stdout.readline().removeprefix("viewer at ").strip())
            yield
        finally:
            process.terminate()


@contextmanager
def watching(url, *arguments):
    """A real client, in a process of its own."""
    command = [*COMMAND, "watch", url, *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment()) as process:
        try:
            yield
        finally:
            process.kill()


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download")
    return download.value.path().read_bytes()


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
