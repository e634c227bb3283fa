"""Each published bug of an agent CLI or a bridge, against the small server. Not part of CI.

scripts/confirm-bugs runs this. An agent is started by its profile and talks to the stand-in model.
No case, server or verdict of the product has a part. A bridge is sent plain lines of JSON.
"""

import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL, PIPE

from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.driver import Target
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.workloads.tools.workload import Tools
from tests.peers.published.small_server import MAX_PAGES, TOOL, dump, serving

HANG_SECONDS, MAX_SECONDS = 15, 180
BRIDGES = {
    "mcp-remote": "mcp-remote {} --transport http-only",
    "supergateway": "supergateway --streamableHttp {}",
}


@dataclass
class Seen:
    # The methods that the server got.
    heard: list
    # What the model, or the client behind the bridge, got for each call: "text" or "error" -> it.
    results: list = field(default_factory=list)
    # Whether the agent asked its model, with or without the server's tools.
    asked_model: bool = False
    stderr: bytes = b""
    # It still ran when the wait for a hang was over.
    outlasted: bool = False

    @property
    def first(self):
        return self.results[0] if self.results else {}


# What a client does -> how that shows.
SIGNS = {
    "gives the result": lambda it: "status: running" in it.first.get("text", ""),
    "gives an error": lambda it: "tools/call" in it.heard and "error" in it.first,
    "never calls": lambda it: it.asked_model and it.heard and "tools/call" not in it.heard,
    "hangs": lambda it: it.outlasted and "tools/call" in it.heard and not it.results,
    "hangs at the start": lambda it: it.outlasted and "tools/list" not in it.heard,
    "keeps the session": lambda it: (
        it.heard.count("tools/call") > 1 and it.heard.count("initialize") == 1
    ),
    "posts a response": lambda it: "response" in it.heard and "initialize" not in it.heard,
    # The client behind a bridge answers nothing here, so any response is the bridge's own.
    "answers by itself": lambda it: "response" in it.heard,
    "omits the header": lambda it: "no header" in it.heard,
    "lists without end": lambda it: it.heard.count("tools/list") >= MAX_PAGES,
    "panics": lambda it: b"panic: " in it.stderr,
}
_STRICT_SSE = "unknown-field no-colon two-names bad-retry"
# The program -> what it does -> the small server's faults at which it does so.
BUGS = {
    "claude": {"never calls": "brackets", "hangs": "json-stranger"},
    "codex": {
        "gives an error": _STRICT_SSE,
        "never calls": "capitals",
        "hangs": "json-stranger 202",
    },
    "copilot": {
        "gives an error": "unknown-field no-colon",
        "gives the result": "header-in-items",
        "never calls": "capitals",
        "omits the header": "nested-header",
        "hangs": "json-stranger json-empty 202 403",
        "posts a response": "request",
    },
    "crush": {
        "gives an error": "bom bare-cr no-colon id-alone second-get-405",
        "gives the result": "unfinished",
        "never calls": "capitals second-page",
        "hangs": "json-stranger",
        "hangs at the start": "get-withheld",
        "panics": "null-tool",
    },
    "gemini": {
        "gives an error": "2020-12",
        "never calls": "second-page",
        "hangs": "empty-stream json-stranger 202",
        "keeps the session": "404",
    },
    "goose": {
        "gives an error": _STRICT_SSE,
        "gives the result": "header-in-items",
        "never calls": "capitals nested-header",
        "hangs": "json-stranger json-empty 202 403",
        "posts a response": "request",
        "lists without end": "same-cursor",
    },
    "opencode": {
        "gives an error": "2020-12",
        "never calls": "capitals",
        "hangs": "empty-stream json-stranger 202",
    },
    "mcp-remote": {"hangs": "json-notification 202"},
    "supergateway": {
        "hangs": "empty-stream json-notification 202",
        "keeps the session": "404",
        "answers by itself": "form",
    },
}


async def wait_for_a_hang(seen, sign):
    """Only a client that is said to hang is stopped early, once it has come to its fault."""
    last = {"hangs": "tools/call", "hangs at the start": "GET"}.get(sign)
    with suppress(TimeoutError):
        async with asyncio.timeout(MAX_SECONDS):
            while last not in seen.heard:
                await asyncio.sleep(0.1)
    await asyncio.sleep(HANG_SECONDS)
    seen.outlasted = True


async def run_agent(program, url, seen, sign):
    def on_line(line):
        if line.stream == "stderr":
            seen.stderr += line.data
        elif line.stream == "model" and "tools" in (shown := json.loads(line.data)):
            seen.asked_model = True
        elif line.stream == "model":
            seen.results.append(shown)

    target = Target(url, "streamable-http", Tools.task)
    await AgentDriver.named(program).run(target, on_line, lambda _: wait_for_a_hang(seen, sign))


async def run_bridge(program, url, seen, sign):
    command = BRIDGES[program].format(url).split()
    bridge = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)

    async def ask(method, **params):
        request_id = len(seen.heard) + 100
        bridge.stdin.write(f"{dump(id=request_id, method=method, params=params)}\n".encode())
        while (answer := json.loads(await bridge.stdout.readline())).get("id") != request_id:
            pass
        return {"error" if "error" in answer else "text": json.dumps(answer)}

    async def call_twice():
        info = {"name": "lines", "version": "1"}
        forms = {"elicitation": {"form": {}}}
        await ask("initialize", protocolVersion="2025-11-25", capabilities=forms, clientInfo=info)
        bridge.stdin.write(f"{dump(method='notifications/initialized')}\n".encode())
        await ask("tools/list")
        for _ in range(2):
            seen.results.append(await ask("tools/call", name=TOOL["name"], arguments={}))

    try:
        await first_of(call_twice(), wait_for_a_hang(seen, sign))
    finally:
        with suppress(ProcessLookupError):
            bridge.kill()
        await bridge.wait()


async def confirm(program, sign, fault, jobs):
    async with jobs:
        with serving() as server:
            seen = Seen(server.heard[fault])
            run = run_bridge if program in BRIDGES else run_agent
            await run(program, server.url(fault), seen, sign)
    if SIGNS[sign](seen):
        print(f"confirmed: {program} {sign} at {fault}", flush=True)
        return True
    print(f"NOT CONFIRMED: {program} {sign} at {fault}: {str(seen)[:600]}", flush=True)
    return False


async def main(programs):
    jobs = asyncio.Semaphore(6)
    # With no fault, each must work: or its "bugs" might be the small server's.
    rows = [(program, "gives the result", "none") for program in programs] + [
        (program, sign, fault)
        for program in programs
        for sign, faults in BUGS[program].items()
        for fault in faults.split()
    ]
    return all(await asyncio.gather(*(confirm(*row, jobs) for row in rows)))


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(sys.argv[1:])) else 1)
