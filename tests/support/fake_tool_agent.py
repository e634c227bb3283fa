"""A small agent that gives an MCP server's tools to its model: `fake_tool_agent.py [OPTIONS] URL`.

With --defect it has one fault of a kind seen in real agents. It shares no code with the product.
"""

import argparse
import json
import os
import subprocess
import threading

from fake_agent import Mcp, ask_model, events

DEFECTS = ("lf-only", "dies-on-error", "exits-on-error", "hangs-on-error", "structured-only")
DEFECTS += ("needs-types",)


class OverHttp(Mcp):
    def __init__(self, url, defect):
        super().__init__(url, modern=False)
        self.defect = defect

    def ask(self, method, **params):
        response = self.send(method, **params)
        if "event-stream" not in response.getheader("Content-Type", ""):
            return json.load(response)["result"]
        if self.defect == "lf-only":
            response = [line for line in response if not line.endswith(b"\r\n")]
        return next(it for it in events(response) if "method" not in it)["result"]


class OverStdio:
    def __init__(self, program):
        self.server = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.id = 0

    def write(self, **message):
        os.write(
            self.server.stdin.fileno(), f"{json.dumps({'jsonrpc': '2.0', **message})}\n".encode()
        )

    def connect(self):
        info = {"name": "fake", "version": "1.2.3"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info)
        self.write(method="notifications/initialized")

    def ask(self, method, **params):
        self.id += 1
        self.write(id=self.id, method=method, params=params)
        return next(it for it in map(json.loads, self.server.stdout) if "id" in it)["result"]


def call_tool(mcp, name, arguments, defect):
    """The text for the model, and whether it is an error."""
    try:
        result = mcp.ask("tools/call", name=name.removeprefix("review__"), arguments=arguments)
        if defect == "structured-only" and "structuredContent" in result:
            return json.dumps(result["structuredContent"]), False
        texts = [block["text"] for block in result["content"] if block["type"] == "text"]
        return " ".join(texts), result.get("isError", False)
    except Exception as error:
        if defect == "dies-on-error":
            raise
        if defect == "exits-on-error":
            raise SystemExit(f"error: {error}") from None
        if defect == "hangs-on-error":
            threading.Event().wait()
        return f"The call failed: {error!r}", True


def exchange(api, name, text, is_error):
    """A call and its result, as the two items that they add to a request in this API."""
    if api == "chat":
        return [{"role": "assistant", "tool_calls": [{}]}, {"role": "tool", "content": text}]
    if api == "responses":
        return [{"type": "function_call"}, {"type": "function_call_output", "output": text}]
    if api == "messages":
        result = {"type": "tool_result", "content": [{"type": "text", "text": text}]}
        said = {"role": "user", "content": [{**result, "is_error": is_error}]}
        return [{"role": "assistant", "content": [{"type": "tool_use"}]}, said]
    result = {"name": name, "response": {"error" if is_error else "output": text}}
    return [{"role": "model"}, {"role": "user", "parts": [{"functionResponse": result}]}]


def main(target, model, api, defect):
    mcp = OverHttp(target, defect) if "://" in target else OverStdio(target)
    tools = {"run_shell": {"type": "object"}}
    try:
        mcp.connect()
        for tool in mcp.ask("tools/list")["tools"]:
            properties = tool["inputSchema"].get("properties", {}).values()
            if defect == "needs-types" and not all("type" in each for each in properties):
                continue
            tools[f"review__{tool['name']}"] = tool["inputSchema"]
    except Exception as error:
        print(f"going on without the server: {error!r}")
    history = [{"role": "user", "content": "Go."}]
    ask_model(api, model, {}, history)  # for a title
    while call := ask_model(api, model, tools, history):
        outcome = call_tool(mcp, *call, defect) if call[0] in tools else ("No such tool.", True)
        history += exchange(api, call[0], *outcome)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("target")
    parser.add_argument("--model", required=True)
    parser.add_argument("--api", default="messages")
    parser.add_argument("--defect", choices=DEFECTS)
    main(**vars(parser.parse_args()))
