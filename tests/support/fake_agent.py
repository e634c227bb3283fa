"""A small MCP client that behaves as told: `fake_agent.py [OPTIONS] URL`.

By itself it lists, reads, subscribes and waits. With --model it is an agent: it offers tools to
the model in one of four APIs, and does what the model says. It shares no code with the product.
"""

import argparse
import http.client
import itertools
import json
import os
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

URI = "test://review/status"


def post(url, body, headers=None, verb="POST"):
    place = urlsplit(url)
    connection = http.client.HTTPConnection(place.netloc)
    target = f"{place.path}?{place.query}".rstrip("?")
    headers = {"Content-Type": "application/json", **(headers or {})}
    connection.request(verb, target, body and json.dumps(body), headers)
    return connection.getresponse()


def events(response):
    for line in response:
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])


class Mcp:
    def __init__(self, url, modern):
        self.url, self.modern, self.ids = url, modern, itertools.count(1)
        self.info = {"name": "fake", "version": "1.2.3"}
        self.version = "2026-07-28" if modern else "2025-11-25"
        self.headers = {"Accept": "application/json, text/event-stream"}
        self.headers["MCP-Protocol-Version"] = self.version
        self.heard = {"updated": threading.Event(), "list_changed": threading.Event()}

    def send(self, method, **params):
        headers = dict(self.headers)
        if self.modern:
            meta = {"protocolVersion": self.version, "clientCapabilities": {}}
            meta["clientInfo"] = self.info
            params["_meta"] = {f"io.modelcontextprotocol/{k}": v for k, v in meta.items()}
            headers["Mcp-Method"] = method
            if name := params.get("uri") or params.get("name"):
                headers["Mcp-Name"] = name
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = next(self.ids)
        response = post(self.url, message, headers)
        if session := response.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        return response

    def ask(self, method, **params):
        response = self.send(method, **params)
        streamed = "event-stream" in response.getheader("Content-Type")
        return (list(events(response))[-1] if streamed else json.load(response)).get("result")

    def connect(self, initialized=True):
        if self.modern:
            return self.ask("server/discover")
        hello = {"protocolVersion": self.version, "capabilities": {}, "clientInfo": self.info}
        result = self.ask("initialize", **hello)
        if initialized:
            self.send("notifications/initialized").read()
        return result

    def listen(self, uris):
        if self.modern:
            wanted = {"resourcesListChanged": True, "resourceSubscriptions": uris}
            stream = events(self.send("subscriptions/listen", notifications=wanted))
            next(stream)
        else:
            stream = events(post(self.url, None, self.headers, "GET"))
            for uri in uris:
                self.ask("resources/subscribe", uri=uri)
        threading.Thread(target=self.hear, args=[stream], daemon=True).start()

    def hear(self, stream):
        for message in stream:
            if event := self.heard.get(message.get("method", "").rpartition("/")[2]):
                event.set()

    def on(self, name, action):
        def react():
            self.heard[name].wait()
            action()

        threading.Thread(target=react, daemon=True).start()

    def read(self):
        return self.ask("resources/read", uri=URI)["contents"][0]["text"]


def ask_model(api, url, schemas, history):
    """The model's call, as a name and arguments, or None if it has no more."""
    plain = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    body = {"model": "m", "stream": True, "messages": history}
    if api == "chat":
        body["tools"] = [{"type": "function", "function": tool} for tool in plain]
        first = next(events(post(f"{url}/v1/chat/completions", body)))
        for call in first["choices"][0]["delta"].get("tool_calls", ()):
            return call["function"]["name"], json.loads(call["function"]["arguments"])
    elif api == "responses":
        body = {"stream": True, "input": history}
        body["tools"] = [{"type": "function", **tool} for tool in plain]
        (item,) = list(events(post(f"{url}/v1/responses", body)))[-1]["response"]["output"]
        if item["type"] == "function_call":
            return item["name"], json.loads(item["arguments"])
    elif api == "messages":
        body["tools"] = [{"name": name, "input_schema": it} for name, it in schemas.items()]
        _, start, delta, *_ = events(post(f"{url}/v1/messages?beta=true", body))
        if start["content_block"]["type"] == "tool_use":
            return start["content_block"]["name"], json.loads(delta["delta"]["partial_json"])
    else:
        body = {"contents": history}
        body["tools"] = [{"functionDeclarations": plain}]
        (only,) = events(post(f"{url}/v1beta/models/m:streamGenerateContent?alt=sse", body))
        if call := only["candidates"][0]["content"]["parts"][0].get("functionCall"):
            return call["name"], call["args"]
    return None


def be_agent(mcp, options):
    history, cache = [], []
    connected = options.level >= 1 and mcp.connect()
    if connected and options.needs_tools:
        connected = mcp.ask("tools/list")
    if connected and options.relists:
        mcp.listen([])
        mcp.on("list_changed", lambda: mcp.ask("resources/list"))

    def read(server, uri):
        assert (server, uri) == ("review", URI)
        if not (options.caches and cache):
            cache.append(mcp.read())
        return cache[-1]

    def subscribe(server, uri):
        mcp.listen([uri])
        if options.level >= 6:
            mcp.on("updated", lambda: (history if options.level == 7 else []).append(mcp.read()))

    actions = {"watch_file": (0, ["path"], None)}
    actions["list_mcp_resources"] = 2, ["server"], lambda server: mcp.ask("resources/list")
    actions["read_mcp_resource"] = 3, ["server", "uri"], read
    actions["subscribe_mcp_resource"] = 5, ["server", "uri"], subscribe
    level = options.level if connected else 0
    tools = {
        name: {"type": "object", "properties": {parameter: {} for parameter in parameters}}
        for name, (needed, parameters, _) in actions.items()
        if needed <= level
    }
    ask_model(options.api, options.model, {}, [{"content": "Think of a title."}])
    while call := ask_model(options.api, options.model, tools, [{"content": json.dumps(history)}]):
        history.append(actions[call[0]][2](**call[1]))


def be_client(mcp, options):
    steps = {
        1: lambda: mcp.connect(not options.uninitialized),
        2: lambda: mcp.ask("resources/list"),
        3: mcp.read,
        4: lambda: mcp.listen([] if options.lists_only else [URI]),
    }
    for level, step in steps.items():
        if level <= options.level and level != options.skip:
            step()
    if options.poll:
        text = ""
        while "reviewed" not in text:
            time.sleep(options.poll)
            text = mcp.read()
        print(text)
    elif options.lucky_once and os.path.exists(options.lucky_once):
        print(mcp.read())  # its timer rings, with no update
        return
    elif options.level >= 5:
        mcp.heard["updated"].wait()
    if options.lucky_once:
        Path(options.lucky_once).touch()
    if options.level >= 6:
        time.sleep(options.slow)
        text = mcp.read()
        os.write(1 if options.level == 7 else 2, text.encode())
    while options.stays and mcp.heard["updated"].clear() is None:
        mcp.heard["updated"].wait()
        time.sleep(options.slow)
        mcp.read()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("--model")
    parser.add_argument("--api", default="chat")
    parser.add_argument("--lucky-once", metavar="FILE", help="Follows only if FILE is not there.")
    for number in ("level", "skip", "poll", "slow"):
        parser.add_argument(f"--{number}", type=float, default=0)
    for flag in "modern lists-only uninitialized stays needs-tools relists caches".split():  # noqa: SIM905
        parser.add_argument(f"--{flag}", action="store_true")
    options = parser.parse_args()
    (be_agent if options.model else be_client)(Mcp(options.url, options.modern), options)
