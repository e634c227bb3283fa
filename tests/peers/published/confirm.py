"""The bugs of docs/results/scoreboard.md that CI does not show, against the small server.

scripts/confirm-bugs runs this. An agent is started by its profile and talks to the stand-in model.
No case, server or verdict of the product has a part. An adapter is sent lines of JSON.
"""

import asyncio
import json
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE

from mcp_sub_server.adapters.catalogue import ADAPTERS
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.driver import Target
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.workloads.tools.workload import Tools
from tests.peers.published.small_server import TOOL, serving

HANG_SECONDS, MAX_SECONDS = 15, 180


@dataclass
class Seen:
    # The methods that the server got.
    heard: list
    # What the model or the adapter got for each call: "text" or "error" -> it.
    results: list = field(default_factory=list)
    # Whether the agent asked its model, with or without the server's tools.
    asked_model: bool = False
    # It still ran when the wait for a hang was over.
    outlasted: bool = False

    @property
    def first(self):
        return self.results[0] if self.results else {}


# What a client does -> how that shows.
SIGNS = {
    "gives the result": lambda seen: "status: running" in seen.first.get("text", ""),
    "gives an error": lambda seen: "tools/call" in seen.heard and "error" in seen.first,
    "cannot connect": lambda seen: seen.heard == ["server/discover"] and "error" in seen.first,
    "never calls": lambda seen: seen.asked_model and seen.heard and "tools/call" not in seen.heard,
    "hangs at the start": lambda seen: seen.outlasted and "tools/list" not in seen.heard,
    "keeps the session": lambda seen: (
        seen.heard.count("tools/call") > 1
        and seen.heard.count("initialize") == 1
        and "session_gone" not in seen.first.get("error", "")
    ),
    "calls no more": lambda seen: len(seen.results) == 2 and seen.heard.count("tools/call") == 1,
}
# The program -> what it does -> the small server's faults at which it does so.
BUGS = {
    "go-sdk": {
        "keeps the session": "404-with-error",
        "hangs at the start": "get-withheld",
        "calls no more": "400",
        "gives an error": "bom",
    },
    "mcp-go": {"cannot connect": "probe-legacy", "gives an error": "bom"},
    "rust-sdk": {"cannot connect": "probe-legacy probe-500"},
    "crush": {"never calls": "prompts-fail"},
    "gemini": {"never calls": "prompts-fail", "keeps the session": "404"},
    "goose": {"never calls": "probe-other-id probe-legacy probe-500"},
}


async def wait_for_a_hang(seen, sign):
    """Only a client that is said to hang is stopped early, once it has come to its fault."""
    last = "GET" if sign == "hangs at the start" else None
    with suppress(TimeoutError):
        async with asyncio.timeout(MAX_SECONDS):
            while last not in seen.heard:
                await asyncio.sleep(0.1)
    await asyncio.sleep(HANG_SECONDS)
    seen.outlasted = True


async def run_agent(program, url, seen, sign):
    def on_line(line):
        if line.stream == "model" and "tools" in (shown := json.loads(line.data)):
            seen.asked_model = True
        elif line.stream == "model":
            seen.results.append(shown)

    target = Target(url, "streamable-http", Tools.task)
    await AgentDriver.named(program).run(target, on_line, lambda _: wait_for_a_hang(seen, sign))


async def run_adapter(launcher, url, seen, sign):
    adapter = await asyncio.create_subprocess_exec(
        launcher, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=2**23
    )

    async def ask(op, **members):
        adapter.stdin.write(json.dumps({"id": 1, "client": "c", "op": op, **members}).encode())
        adapter.stdin.write(b"\n")
        while (reply := json.loads(await adapter.stdout.readline())).get("id") != 1:
            pass
        return {"error" if "error" in reply else "text": json.dumps(reply)}

    async def call_twice():
        if "error" in (connected := await ask("connect", transport="streamable-http", url=url)):
            seen.results.append(connected)
            return
        await ask("request", method="tools/list", params={})
        params = {"name": TOOL["name"], "arguments": {}}
        for _ in range(2):
            seen.results.append(await ask("request", method="tools/call", params=params))

    try:
        await first_of(call_twice(), wait_for_a_hang(seen, sign))
    finally:
        with suppress(ProcessLookupError):
            adapter.kill()
        await adapter.wait()


async def confirm(folder, program, sign, fault, jobs):
    async with jobs:
        with serving() as server:
            seen = Seen(server.heard[fault])
            if program in ADAPTERS:
                await run_adapter(folder / program / "run", server.url(fault), seen, sign)
            else:
                await run_agent(program, server.url(fault), seen, sign)
    if SIGNS[sign](seen):
        print(f"confirmed: {program} {sign} at {fault}", flush=True)
        return True
    print(f"NOT CONFIRMED: {program} {sign} at {fault}: {str(seen)[:600]}", flush=True)
    return False


async def main(folder, programs):
    if unknown := [name for name in programs if name not in BUGS]:
        sys.exit(f"no bug of {unknown[0]} is confirmed here: name one of {', '.join(BUGS)}")
    programs = programs or [name for name in BUGS if (folder / name).exists()]
    jobs = asyncio.Semaphore(6)
    # With no fault, each must work: or its "bugs" might be the small server's.
    rows = [(program, "gives the result", "none") for program in programs] + [
        (program, sign, fault)
        for program in programs
        for sign, faults in BUGS[program].items()
        for fault in faults.split()
    ]
    return bool(rows) and all(await asyncio.gather(*(confirm(folder, *row, jobs) for row in rows)))


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(Path(sys.argv[1]), sys.argv[2:])) else 1)
