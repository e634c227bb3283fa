"""Runs adapters and agents against the scripts of `bugs.py`. scripts/confirm-bugs starts this.

An agent is started by its profile and talks to the stand-in model. An adapter gets lines of JSON.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from mcp_sub_server.adapters.catalogue import ADAPTERS
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.driver import Target
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.server.scenarios.review import TOOL, URI
from mcp_sub_server.workloads.tools.workload import Tools
from tests.peers.published.bugs import BUGS, LASTING, Seen, rows_for, scripts_for, until

WAIT_SECONDS, MAX_SECONDS, JOBS = 15, 180, 4


@asynccontextmanager
async def serving(script, seen):
    """Runs the script in a Python that has only its standard library, and gives the URL."""

    async def read_log():
        async for line in server.stderr:
            seen.take_log(line.decode())

    server = await asyncio.create_subprocess_exec(
        sys.executable, "-IS", "-", "0", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    log = asyncio.create_task(read_log())
    try:
        server.stdin.write(script.encode())
        server.stdin.close()
        yield (await server.stdout.readline()).decode().strip()
    finally:
        server.kill()
        await server.wait()
        await log


async def run_agent(program, url, seen, watch):
    def on_line(line):
        if line.stream == "model" and "tools" in (shown := json.loads(line.data)):
            seen.asked_model = True
        elif line.stream == "model":
            seen.results.append(shown)

    target = Target(url, "streamable-http", Tools.task)
    await AgentDriver.named(program).run(target, on_line, lambda _: watch())


async def run_adapter(launcher, workload, url, seen, watch):
    adapter = await asyncio.create_subprocess_exec(
        launcher, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=2**23
    )
    events = []

    async def next_line():
        if "event" in (line := json.loads(await adapter.stdout.readline())):
            events.append(line)
        return line

    async def ask(op, **members):
        adapter.stdin.write(json.dumps({"id": 1, "client": "c", "op": op, **members}).encode())
        adapter.stdin.write(b"\n")
        while (reply := await next_line()).get("id") != 1:
            pass
        # A library that tells its user to connect again has not kept the session.
        kind = next(name for name in ("session_gone", "error", "result") if name in reply)
        return {"text" if kind == "result" else kind: json.dumps(reply)}

    async def call():
        await ask("request", method="tools/list", params={})
        params = {"name": TOOL.name, "arguments": {}}
        for _ in range(3):
            seen.results.append(await ask("request", method="tools/call", params=params))

    async def follow():
        await ask("subscribe", uris=[URI])
        for _ in range(2):
            seen.results.append(await ask("request", method="resources/read", params={"uri": URI}))
            while not events:
                await next_line()
            if (event := events.pop(0))["event"] != "notification":
                seen.results.append({"error": json.dumps(event)})
                return
        seen.results.append(await ask("request", method="resources/read", params={"uri": URI}))

    async def work():
        if "text" in (connected := await ask("connect", transport="streamable-http", url=url)):
            await (follow() if workload == "subscribe" else call())
        else:
            seen.results.append(connected)

    try:
        await first_of(work(), watch())
    finally:
        with suppress(ProcessLookupError):
            adapter.kill()
        await adapter.wait()


async def observe(folder, row, script, jobs):
    async def watch():
        with suppress(TimeoutError):
            async with asyncio.timeout(MAX_SECONDS):
                await until(lambda: row.sign in LASTING and row.shows_in(seen))
                await asyncio.sleep(WAIT_SECONDS)

    async with jobs, serving(script, seen := Seen()) as url:
        if row.client in ADAPTERS:
            await run_adapter(folder / row.client / "run", row.workload, url, seen, watch)
        else:
            await run_agent(row.client, url, seen, watch)
    return seen


async def main(folder, programs):
    known = sorted({row.client for row in BUGS})
    if unknown := [name for name in programs if name not in known]:
        sys.exit(f"no bug of {unknown[0]} is confirmed here: name one of {', '.join(known)}")
    if not (rows := rows_for(programs or [name for name in known if (folder / name).exists()])):
        sys.exit(f"{folder} has none of {', '.join(known)}")
    scripts, jobs = await scripts_for(rows), asyncio.Semaphore(JOBS)
    runs = {
        row: asyncio.create_task(observe(folder, row, scripts[row.case, row.workload], jobs))
        for row in rows
    }
    controls, are_all_confirmed = {}, True
    for row, run in runs.items():
        seen = await run
        control_row, control = controls.setdefault((row.client, row.workload), (row, seen))
        if not row.shows_in(seen):
            doubt = f"{seen!s:.900}"
        elif not control_row.shows_in(control) or (row != control_row and row.shows_in(control)):
            doubt = f"it does no better at {control_row.case}"
        else:
            doubt = ""
        print(f"NOT CONFIRMED: {row}: {doubt}" if doubt else f"confirmed: {row}", flush=True)
        are_all_confirmed &= not doubt
    return are_all_confirmed


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(Path(sys.argv[1]), sys.argv[2:])) else 1)
