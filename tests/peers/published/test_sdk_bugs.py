"""The Python and TypeScript bugs of `bugs.py`, with small callers in place of our adapters.

When an SDK is mended its test fails: then measure again, and rewrite docs/results/scoreboard.md.
"""

import asyncio
import json
import os
import sys
from contextlib import ExitStack, contextmanager, suppress
from http.server import ThreadingHTTPServer
from pathlib import Path
from subprocess import PIPE
from threading import Thread
from types import SimpleNamespace

import pytest

from tests.peers.published.bugs import HARMLESS, LASTING, Row, Seen, rows_for, scripts_for, until
from tests.support import outside

HERE = Path(__file__).parent
COMMANDS = {
    "python-sdk-1": lambda: [outside.python_sdk_1(), HERE / "caller.py"],
    "python-sdk-2": lambda: [sys.executable, HERE / "caller.py"],
    **{
        sdk: lambda sdk=sdk: [outside.node_tool(), HERE / "caller.mjs", sdk]
        for sdk in ("typescript-sdk-1", "typescript-sdk-2")
    },
}
ROWS = [
    *(row for row in rows_for(COMMANDS) if row.workload == "tools"),
    # The same script as for another SDK's bug.
    Row("python-sdk-2", "works", "servers/probe-gets-500"),
    Row("typescript-sdk-2", "works", "tools/output-schema-is-2020-12"),
]
WAIT_SECONDS, MAX_SECONDS = 5, 60


@contextmanager
def serving(script, seen):
    """In this process, which is cheaper than one for each script. Gives the URL."""
    names = {"__name__": "repro"}
    exec(script, names)
    names["sys"] = SimpleNamespace(stderr=SimpleNamespace(write=seen.take_log))
    with ThreadingHTTPServer(("127.0.0.1", 0), names["Handler"]) as server:
        Thread(target=server.serve_forever, args=[0.1]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


async def observe(command, seen_by_row, scripts):
    """One process of an SDK meets all of its scripts at once."""

    async def read_results():
        async for line in caller.stdout:
            url, result = json.loads(line)
            by_url[url].results.append(result)

    async def show(row, seen):
        await until(lambda: row.shows_in(seen))
        await asyncio.sleep(WAIT_SECONDS * (row.sign in LASTING))

    with ExitStack() as stack:
        by_url = {
            stack.enter_context(serving(scripts[row.case, row.workload], seen)): seen
            for row, seen in seen_by_row.items()
        }
        # Or each Python client would load every root certificate, though none uses TLS.
        env = os.environ | {"SSL_CERT_FILE": "", "SSL_CERT_DIR": str(HERE)}
        caller = await asyncio.create_subprocess_exec(
            *command, *by_url, stdout=PIPE, limit=2**23, env=env
        )
        reading = asyncio.create_task(read_results())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_SECONDS):
                    await asyncio.gather(*(show(*each) for each in seen_by_row.items()))
        finally:
            with suppress(ProcessLookupError):
                caller.kill()
            await caller.wait()
            await reading


@pytest.fixture(scope="module")
def seen():
    commands = {sdk: command() for sdk, command in COMMANDS.items()}
    found = {sdk: {row: Seen() for row in ROWS if row.client == sdk} for sdk in commands}

    async def observe_all():
        scripts = await scripts_for(ROWS)
        await asyncio.gather(*(observe(commands[sdk], found[sdk], scripts) for sdk in commands))

    asyncio.run(observe_all())
    return found


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_it_shows_with_the_case_s_script_and_not_with_a_harmless_one(seen, row):
    by_row = seen[row.client]
    assert row.shows_in(by_row[row]), f"{by_row[row]!s:.2000}"
    assert row.sign == "works" or not row.shows_in(by_row[Row(row.client, "works", HARMLESS)])
