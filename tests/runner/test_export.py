"""Exported scripts: their bytes, what real clients make of them, and their place in the report."""

import ast
import asyncio
import base64
import html
import itertools
import json
import os
import re
import subprocess
import sys
import zlib
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
from click.testing import CliRunner
from yarl import URL

from mcp_sub_server.app import open_runner
from mcp_sub_server.cli import export as cli
from mcp_sub_server.client import Client
from mcp_sub_server.faults.generator import PlacedFault, mutation
from mcp_sub_server.faults.kinds import (
    Append,
    Before,
    Encode,
    Escape,
    Header,
    LineEnds,
    OneChunk,
    Pad,
    Reorder,
    Split,
    Substitute,
)
from mcp_sub_server.faults.rewrite import Pause
from mcp_sub_server.runner.export import CannotExport
from mcp_sub_server.runner.export.script import export, places_for
from mcp_sub_server.runner.replay import Replay, to_replay
from mcp_sub_server.runner.reports.page import to_page
from mcp_sub_server.runner.reports.results import Report, Suite
from mcp_sub_server.workloads.catalogue import find
from tests.grading.trials import PLAIN, PYTHON
from tests.runner.exported import assert_same_bytes, loaded
from tests.runner.reports.made_up import result
from tests.support.server import COMMAND
from tests.workloads.choice import chosen_cases

LEGACY, MODERN = "2025-11-25", "2026-07-28"
GROUPS = ("sse", "http", "jsonrpc", "stdio", "tools")
# The cases of those groups that are more than one faulty answer, and the reason that is given.
REFUSED = {
    "http/error-503-for-a-while": "lasts for a time",
    "jsonrpc/response-after-timeout": "depend on earlier ones",
    "tools/input-never-ends": "depend on earlier ones",
    "tools/list-changes": "has to change tools",
}
# These cut or reverse bytes by position, so they are the same only for ids of one digit.
BY_POSITION = ("http/json-in-chunks", "http/unknown-coding", "sse/cut-mid-event")
JOINED = ("sse/crlf+sse/comments", "http/gzip+jsonrpc/whitespace", "stdio/crlf+stdio/banner")
CASES = [case.id for case in chosen_cases() if case.group in GROUPS and case.id not in REFUSED]


def named(place):
    return place.workload.task.name, place.revision.name, place.transport


async def compare(runner, case, place, ids=None):
    script = await export(runner, case, *named(place))
    ids = itertools.cycle((7, 8, 9)) if case.id in BY_POSITION else ids
    await assert_same_bytes(runner, case, place, script, ids)


@pytest.fixture(scope="module")
def failures():
    """With FAULTS_EVERYWHERE=1, a case runs in each workload and era. The waits overlap."""

    async def of_case(runner, jobs, case):
        places = places_for(case)
        if not os.environ.get("FAULTS_EVERYWHERE"):
            # Most take the quickest conversation, and one in ten another.
            quick = places
            with suppress(CannotExport):
                quick = places_for(case, transport="stdio")
            shortest = max(quick, key=lambda place: place.revision.modern)
            drawn, rest = divmod(zlib.crc32(case.id.encode()), 10)
            places = [shortest if rest else places[drawn % len(places)]]
        async with jobs, AsyncExitStack() as stack:
            for place in places:
                if case.serves.get("resumable"):  # its event ids count the server's requests
                    script = await export(runner, case, *named(place))
                    fresh = await stack.enter_async_context(open_runner())
                    await assert_same_bytes(fresh, case, place, script)
                else:
                    await compare(runner, case, place)

    async def of_all():
        async with open_runner() as runner:
            jobs, names = asyncio.Semaphore(8), (*CASES, *JOINED)
            each = (of_case(runner, jobs, find(name)) for name in names)
            return dict(
                zip(names, await asyncio.gather(*each, return_exceptions=True), strict=True)
            )

    return asyncio.run(of_all())


@pytest.fixture
async def runner():
    async with open_runner() as opened:
        yield opened


@pytest.mark.timeout(600)
def test_each_script_sends_the_bytes_of_our_server(failures):
    lines = [f"{name}: {error!r}" for name, error in failures.items() if error]
    assert not lines, "\n".join(lines)


@pytest.mark.parametrize(
    "name",
    [
        "jsonrpc/id-retyped",
        "jsonrpc/progress-token-retyped",
        "http/trailers",
        "stdio/length-header",
    ],
)
async def test_ids_can_be_strings(runner, name):
    ids = (f"id-{number}" for number in itertools.count())
    await compare(runner, find(name), places_for(find(name))[0], ids)


@pytest.mark.parametrize("name", ["subscription/update-foreign-id", "stdio/exits-while-idle"])
async def test_an_update_on_stdio(runner, name):
    for place in places_for(find(name), transport="stdio"):
        await compare(runner, find(name), place)


@pytest.mark.parametrize(
    ("name", "workload"),
    [
        ("servers/restart-gives-404-with-other-id", "tools"),
        ("servers/restart-gives-400-with-error", "subscribe"),
        ("lifecycle/session-gone-at-request", "call"),
        ("servers/probe-gets-only-legacy-versions", "call"),
    ],
)
async def test_only_a_request_in_a_live_session_is_served(runner, name, workload):
    await compare(runner, find(name), places_for(find(name), workload)[0])


async def test_a_client_that_a_probe_misleads_gets_no_tools_without_initialize(runner):
    script = loaded(await export(runner, find("servers/probe-gets-only-legacy-versions")))
    assert "400 Bad Request" in repr(
        script["answer"]({"id": 1, "method": "tools/list"}, "POST", {})
    )


async def test_the_comparison_notices_one_wrong_byte(runner):
    case = find("sse/bom-opens-response")
    script = (await export(runner, case)).replace(r"\xef\xbb\xbf", r"\xef\xbb\xbe")
    with pytest.raises(AssertionError):
        await assert_same_bytes(runner, case, places_for(case)[0], script)


async def test_a_simple_script_is_short_and_opens_with_what_it_shows(runner):
    case = find("sse/bom-opens-response")
    script = await export(runner, case, "tools")
    assert script.count("\n") < 120
    opening = script.partition("\nimport ")[0]
    for text in (case.description, "one optional BOM", "returns this result unchanged"):
        assert text in opening
    assert re.search(r"""FAULT = \[\n.*\n +\("chunk", b'\\xef\\xbb\\xbfdata: """, script)
    assert await export(runner, case, "tools") == script


async def test_what_repeats_is_multiplied(runner):
    assert len(await export(runner, find("stdio/very-long-line"))) < 6000


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *REFUSED.items(),
        ("servers/sse-restart-gives-404", "has to expire sessions"),
        ("subscription/response-after-resuming", "resumes streams"),
    ],
)
async def test_a_case_that_needs_more_says_why(runner, name, reason):
    with pytest.raises(CannotExport, match=reason):
        await export(runner, find(name))


async def test_a_fault_is_not_sent_to_a_client_that_it_would_wrong(runner, capsys):
    script = loaded(await export(runner, find("jsonrpc/progress-before-response")))
    sent = repr(script["answer"]({"id": 1, "method": "tools/call"}, "POST", {}))
    assert "progress" not in sent
    assert "-32601" in sent
    assert "needs a progress token" in capsys.readouterr().err


# Real scripts, and a client that shares no code with them

# The case, where it runs, and the defect that it shows.
SHOWN = [
    ("sse/bom-opens-response", "subscribe", MODERN, "streamable-http", "keeps-bom"),
    ("http/gzip+jsonrpc/whitespace", "call", MODERN, "streamable-http", "offers-gzip-only"),
    ("sse/post-gets-200", "call", "2024-11-05", "http+sse", "needs-202"),
    ("jsonrpc/not-an-object", "subscribe", LEGACY, "stdio", "assumes-object"),
]


@asynccontextmanager
async def served(script, path, transport="streamable-http"):
    """Gives the URL, or on stdio the path. The script has the standard library alone."""
    path.write_text(f"#!{sys.executable} -IS\n{script}")
    path.chmod(0o755)
    if transport == "stdio":
        if os.name != "posix":
            pytest.skip("on stdio the script is started by its first line")
        yield path
        return
    server = await asyncio.create_subprocess_exec(*PYTHON, path, "0", stdout=subprocess.PIPE)
    try:
        yield (await server.stdout.readline()).decode().strip()
    finally:
        server.kill()
        await server.wait()


async def assert_shows(defect, script, folder, workload, transport):
    """Only without the defect does the client print the text that comes with the fault."""

    async def succeeds(name, *switches):
        async with served(script, folder / name, transport) as target:
            command = *PLAIN, "--workload", workload, *switches, target
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=60)
        return done.returncode == 0 and b"status: running" in done.stdout

    both = succeeds("one.py"), succeeds("other.py", "--defect", defect)
    assert await asyncio.gather(*both) == [True, False]


@pytest.mark.parametrize(("name", "workload", "revision", "transport", "defect"), SHOWN)
async def test_a_defect_shows_and_a_correct_client_passes(
    runner, tmp_path, name, workload, revision, transport, defect
):
    script = await export(runner, find(name), workload, revision, transport)
    await assert_shows(defect, script, tmp_path, workload, transport)


async def test_a_reset_is_a_reset_and_a_request_may_be_chunked(runner, tmp_path):
    script = await export(runner, find("http/reset-before-head"))
    async with served(script, tmp_path / "repro.py") as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        for method in (b"ping", b"tools/call"):
            body = b'{"jsonrpc":"2.0","id":"a","method":"%b"}' % method
            writer.write(b"POST /mcp HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
            writer.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
            if method == b"ping":
                assert b'"id":"a","result":{}' in await reader.readuntil(b"\r\n0\r\n\r\n")
        with pytest.raises(ConnectionResetError):
            await reader.read()
        writer.close()


# Replay files, and the command

HOSTILE = "x\ninjected()\rinjected()\x0c\0\u2028'''\"\"\"\\'); injected() # coding: utf-7 {{ 7*7 }}"


def legal(*faults, description="a spelling", workload="tools"):
    point = "second_call" if workload == "session" else "read"
    placed = tuple(PlacedFault(point, fault, description, "json.syntax") for fault in faults)
    return Replay(placed, True, LEGACY, "streamable-http", workload)


def exported(*words):
    done = CliRunner().invoke(cli.command, list(map(str, words)))
    return done.exit_code, done.output


@pytest.mark.parametrize(
    "replay",
    [
        legal(Escape("id"), Pad(b":,", b" ", b"\t"), LineEnds((b"\r\n",))),
        legal(OneChunk(b"0%x;a=b\r\n%b\r\n0\r\n\r\n"), workload="subscribe"),
        legal(LineEnds((b"\r\n",)), workload="session"),
        Replay(mutation("update", [{"remove": "params uri"}]), False, MODERN, "stdio"),
    ],
)
async def test_a_replay_sends_the_bytes_of_our_server(runner, replay):
    case = replay.as_case("found")
    where = replay.workload, replay.revision, replay.transport
    await compare(runner, case, places_for(case, *where)[0])


@pytest.mark.parametrize("transport", ["streamable-http", "http+sse", "stdio"])
async def test_calls_in_flight_are_answered_in_the_trial_s_order(runner, tmp_path, transport):
    replay = legal(Reorder((3, 1, 2)), workload="session")._replace(transport=transport)
    script = await export(runner, replay.as_case("found"), "session")
    labels = ["first_call", "second_call", "third_call"]
    async with (
        served(script, tmp_path / "repro.py", transport) as target,
        Client([target] if transport == "stdio" else target) as client,
    ):
        calls = [client.call_tool("work", {"call": label}) for label in labels]
        texts = [(await call)["content"][0]["text"] for call in asyncio.as_completed(calls)]
    assert texts == [f"the answer to {labels[at]}" for at in (2, 0, 1)]


async def test_what_exploration_saves_shows_the_defect_through_its_script(tmp_path):
    where = "--workload", "tools", "--revision", MODERN, "--out", tmp_path / "found"
    client = *PLAIN, "--workload", "tools", "--defect", "needs-space"
    fuzz = [*COMMAND, "fuzz", "--explore", "4", "--seed", "1", *where, "--", *client]
    subprocess.run(fuzz, capture_output=True, timeout=100)
    [saved] = (tmp_path / "found").iterdir()
    code, script = await asyncio.to_thread(exported, saved)
    assert code == 0
    assert "no space" in script.partition("\nimport ")[0]
    await assert_shows("needs-space", script, tmp_path, "tools", "streamable-http")


def test_the_text_of_a_replay_file_stays_text(tmp_path):
    faults = Append("${text_path}", HOSTILE), Header("X-Note", "'); injected() #")
    path = tmp_path / "coding=utf-7.json"
    path.write_bytes(to_replay(legal(*faults, description=HOSTILE)))
    code, script = exported(path)
    assert code == 0
    assert re.fullmatch(r"[ -~\n]+", script)
    assert "coding" not in "".join(script.split("\n")[:2])
    names = {node.id for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Name)}
    assert "injected" not in names
    _, (_, event), _ = loaded(script)["FAULT"]
    message = json.loads(event.partition(b"data: ")[2].replace(b"<ID>", b"1"))
    assert message["result"]["content"][0]["text"].endswith(HOSTILE)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"{", "is not JSON"),
        (to_replay(legal(Before(Pause("injected()")))), "pauses is not a number"),
        (to_replay(legal(Substitute(b"(", b""))), "internal error in a case"),
        (to_replay(legal(Encode("gzip"), Split(rb"(?<=^.)"))), "splits a gzip body"),
        (to_replay(legal(Append("${text_path}", "<ID>"))), "which a script would fill in"),
    ],
)
def test_a_bad_replay_file_is_refused(tmp_path, content, reason):
    (tmp_path / "bad.json").write_bytes(content)
    code, output = exported(tmp_path / "bad.json")
    assert (code, reason in output) == (2, True), output


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("sse/none", "there is no case"),
        ("missing.json", "No such file"),
        ("sse/crlf --transport stdio", "does not apply to"),
        ("tools/pages --workload subscribe", "needs the workload"),
        ("sse/crlf+sse/bare-cr", "cannot be combined"),
    ],
)
def test_wrong_usage_names_its_cause(words, reason):
    code, output = exported(*words.split())
    assert (code, reason in output) == (2, True), output


# The HTML report


async def test_the_report_offers_each_problem_s_script_or_says_why_not():
    names = ("sse/bom-opens-response", "tools/many-tools", "tools/list-changes")
    results = [result("fail", name, point=name, reason="`lost` <b>") for name in names]
    suite = Suite("one", MODERN, "streamable-http", "tools", results)
    suite.library = {"library": "some-sdk", "version": "1.2.3"}
    await cli.add_scripts(report := Report([suite]), None)
    page = to_page(report)

    [download] = re.findall(r'download="repro.py" href="data:text/x-python;base64,([^"]+)"', page)
    script = base64.b64decode(download).decode()
    assert "FAULT" in loaded(script)
    short, long, _ = map(html.unescape, re.findall(r'(?s)class="markdown">(.*?)</pre>', page))
    for text in ("some-sdk 1.2.3", "### Steps", "It prints the text.", "`lost` <b>", "sse.fields"):
        assert text in short
    assert f"```python\n{script}```" in short
    assert "mcp-sub-server export tools/many-tools --workload tools" in long
    assert "This case has no script: the server has to change tools" in page
    assert len(page) < 50_000
