"""The ready-made adapters, with the real libraries, against our server.

The Python and Node ones run on the packages of scripts/install-peers, and the Go ones as
scripts/build-adapters left them. Rust and Java are tested only where that script has built them.
"""

import asyncio
import json
import shlex
import subprocess
import sys
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from mcp_sub_server.adapters.catalogue import ADAPTERS
from mcp_sub_server.cli.adapters import command
from tests.support.outside import PEERS, ROOT, missing, node_tool, python_sdk_1
from tests.support.server import COMMAND, environment
from tests.support.wire import REVIEW

BUILT = ROOT / ".cache" / "adapters"
OPTIONAL = [name for name in ("rust-sdk", "java-sdk") if (BUILT / name / "run").exists()]
NAMES = [name for name in ADAPTERS if name not in ("rust-sdk", "java-sdk")] + OPTIONAL
LEGACY, MODERN = "2025-11-25", "2026-07-28"
# What each library has no way to do.
LACKS = defaultdict(
    set,
    {
        "python-sdk-1": {MODERN},
        "typescript-sdk-1": {MODERN},
        "ai-sdk": {"progress", "sampling", "roots", "subscribe"},
        "java-sdk": {"oauth"},
    },
)
# These libraries are set up for one era at a time.
ARGUMENTS = {("java-sdk", MODERN): ["--modern"], ("mcp-go", LEGACY): ["--continuous-listening"]}


def program(name, folder):
    shared = ADAPTERS[name].toolchain.shared
    if shared not in ("python", "node"):
        sources = [(path, BUILT / name / path.name) for path in ADAPTERS[name].files()]
        if not (BUILT / name / "run").exists() or any(
            not copy.exists() or copy.read_bytes() != path.read_bytes() for path, copy in sources
        ):
            missing(f"needs a build of its present source: run scripts/build-adapters {name}")
        return [str(BUILT / name / "run")]
    assert CliRunner().invoke(command, [name, str(folder)]).exit_code == 0
    if shared == "node":
        (folder / "node_modules").symlink_to(PEERS / "node_modules")
        return [node_tool(), str(folder / "adapter.mjs")]
    python = python_sdk_1() if name == "python-sdk-1" else sys.executable
    return [python, str(folder / "adapter.py")]


class Conversation:
    """The bench's side of the adapter protocol, for the client "a"."""

    def __init__(self, process):
        self._process = process
        self._lines = []
        self._last_id = 0

    def send(self, op, **members):
        self._last_id += 1
        line = {"id": self._last_id, "client": "a", "op": op, **members}
        self._process.stdin.write(json.dumps(line).encode() + b"\n")
        return self._last_id

    async def line(self, **members):
        while True:
            for line in self._lines:
                if members.items() <= ({"event": None} | line).items():
                    return line
            async with asyncio.timeout(30):
                self._lines.append(json.loads(await self._process.stdout.readline()))

    async def ask(self, op, **members):
        return await self.line(id=self.send(op, **members), event=None)

    async def result(self, op, **members):
        reply = await self.ask(op, **members)
        assert "result" in reply, reply
        return reply["result"]

    async def text_of(self, tool, **more):
        result = await self.result("request", **call(tool, **more))
        return result["content"][0]["text"]


def call(tool, **arguments):
    return {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}


@asynccontextmanager
async def started(program):
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *program, stdin=pipe, stdout=pipe, env=environment(), limit=2**20
    )
    try:
        process.stdin.write(b"no JSON\n[]\n")
        yield Conversation(process)
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), 30) == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def check_requests(adapter):
    for method, key in (
        ("tools/list", "tools"),
        ("prompts/list", "prompts"),
        ("resources/list", "resources"),
    ):
        assert len((await adapter.result("request", method=method, params={}))[key]) > 2  # pages
    prompt = {"name": "test_prompt_with_arguments", "arguments": {"arg1": "é\u2028", "arg2": "b"}}
    result = await adapter.result("request", method="prompts/get", params=prompt)
    assert "é\u2028" in result["messages"][0]["content"]["text"]
    ref = {"type": "ref/prompt", "name": prompt["name"]}
    params = {"ref": ref, "argument": {"name": "arg1", "value": ""}}
    result = await adapter.result("request", method="completion/complete", params=params)
    assert result["completion"]["values"]
    assert (await adapter.result("request", **call("test_error_handling")))["isError"] is True
    refusal = await adapter.ask("request", method="prompts/get", params={"name": "no_such_prompt"})
    assert refusal["code"] == -32602
    assert (await adapter.ask("request", method="no/such", params={}))["unsupported"] is True


async def check_answers(adapter, lacks):
    assert "John Doe" in await adapter.text_of("test_elicitation_sep1034_defaults")
    if "sampling" not in lacks:
        assert "sampled" in await adapter.text_of("test_sampling", prompt="Hello")
    if "roots" not in lacks:
        assert "file:///project" in await adapter.text_of("test_input_required_result_list_roots")


async def check_calls_at_once(adapter, lacks):
    slow = call("test_slow_update", seconds=200)
    waiting = adapter.send("request", **slow, progress=True)
    quick = adapter.send("request", **call("test_tool_with_progress"), progress=True)
    assert "error" in await adapter.ask("request", **slow, timeout=0.2)
    if "progress" not in lacks:
        assert (await adapter.line(event="progress", id=waiting))["params"]["total"] == 1
        assert (await adapter.line(event="progress", id=quick))["params"]["total"] == 100
    assert "result" in await adapter.line(id=quick, event=None)
    await adapter.result("cancel", target=waiting)
    assert "error" in await adapter.line(id=waiting, event=None)


async def check_subscription(adapter, run):
    await adapter.result("connect", transport="streamable-http", url=run.url)
    await adapter.result("subscribe", uris=[REVIEW], lists=["resources"])
    updated = await adapter.line(method="notifications/resources/updated")
    assert updated["params"]["uri"] == REVIEW
    await adapter.result("close")


@pytest.mark.parametrize(
    ("name", "revision"),
    [(name, era) for name in NAMES for era in (LEGACY, MODERN) if era not in LACKS[name]],
)
async def test_each_operation_reaches_the_library(name, revision, new_run, tmp_path):
    run = new_run("conformance", revisions=[revision], page_size=2)
    lacks = LACKS[name]
    if (name, revision) == ("java-sdk", MODERN):
        lacks = lacks | {"sampling", "roots"}
    async with started(program(name, tmp_path) + ARGUMENTS.get((name, revision), [])) as adapter:
        hello = await adapter.line(adapter=1)
        assert hello["library"] == ADAPTERS[name].library
        assert hello["version"].removeprefix("v") == ADAPTERS[name].version
        await adapter.result("connect", transport="streamable-http", url=run.url)
        await check_requests(adapter)
        await check_answers(adapter, lacks)
        await check_calls_at_once(adapter, lacks)
        await adapter.result("close")
        if "subscribe" not in lacks:
            review = new_run("review", revisions=[revision], update_delay_seconds=0.2)
            await check_subscription(adapter, review)
        if "oauth" not in lacks:
            protected = new_run("review", revisions=[revision], oauth=True)
            await adapter.result("connect", transport="streamable-http", url=protected.url)
            listed = await adapter.result("request", method="resources/list", params={})
            assert listed["resources"]
            await adapter.result("close")
        assert (await adapter.ask("connect", transport="pigeon"))["unsupported"] is True


def test_each_adapter_passes_a_case_on_the_other_transports(tmp_path):
    """In one run of `fuzz`. The test above has Streamable HTTP."""
    names = [name for name in NAMES if name != "rust-sdk"]  # it has no HTTP+SSE
    fuzz = ["fuzz", "--adapter", "--json", "--workload=tools", "--revision=2024-11-05"]
    fuzz += ["--cases=sse/crlf", "--cases=stdio/crlf", "--transport=sse", "--transport=stdio"]
    fuzz += [f"--client={name}={shlex.join(program(name, tmp_path / name))}" for name in names]
    ran = subprocess.run([*COMMAND, *fuzz], env=environment(), stdout=subprocess.PIPE, timeout=110)
    results = json.loads(ran.stdout)["results"]
    assert {(each["client"], each["transport"], each["verdict"]) for each in results} == {
        (name, transport, "pass") for name in names for transport in ("http+sse", "stdio")
    }
