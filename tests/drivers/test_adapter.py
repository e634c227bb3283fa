"""`fuzz --adapter`: long-lived processes, runs that share them, and adapters that are faulty."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from mcp_sub_server import __version__
from mcp_sub_server.adapters.reference import Connected, ReferenceAdapter, UnsupportedCommand
from mcp_sub_server.app import open_runner
from mcp_sub_server.client import ServerError
from mcp_sub_server.drivers.adapter import AdapterDriver
from mcp_sub_server.drivers.process import Line, StartError
from mcp_sub_server.drivers.script import LibraryError
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.trace import records as trace
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS
from mcp_sub_server.workloads.session.transcript import Transcript
from tests.support.adapters import InProcess, fuzz, verdicts
from tests.support.server import COMMAND

REFERENCE = [sys.executable, "-m", "mcp_sub_server.adapters.reference"]
HARMLESS = ["sse/crlf", "sse/comments", "sse/crlf-split"]
REFUSED = "lifecycle/greeting-refused"


def grades(suite):
    return {case: verdict.grade for case, verdict in verdicts(suite).items()}


def test_with_no_workload_named_it_runs_each_on_each_transport():
    where = ["--revision=2025-11-25", *(f"--transport={name}" for name in ("http", "sse", "stdio"))]
    options = ["--adapter", "--json", "--cases=lifecycle/unknown-members", *where]
    done = subprocess.run([*COMMAND, "fuzz", *options, "--", *REFERENCE], capture_output=True)
    results = json.loads(done.stdout)["results"]
    assert [(result["workload"], result["transport"], result["verdict"]) for result in results] == [
        (workload, transport, "pass")
        for workload in ("subscribe", "tools")
        for transport in ("streamable-http", "http+sse", "stdio")
    ]
    suite = json.loads(done.stdout)["suites"][0]
    assert (suite["library"], suite["version"]) == ("mcp-sub-server", __version__)
    assert suite["runtime"].startswith("CPython 3.")
    assert "--workload subscribe" in results[0]["command"]
    assert "--adapter --" in results[0]["command"]
    assert done.returncode == 0


async def test_cases_share_a_process_but_no_origin_and_a_fail_is_confirmed_in_a_fresh_one():
    processes, origins = [], []

    class Counted(ReferenceAdapter):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            processes.append([])
            self.urls = processes[-1]

        async def do(self, command):
            if command["op"] == "connect":
                self.urls.append(command["url"])
                origins.append(command["url"].split("/")[2])
            return await super().do(command)

    class StripsText(Connected):
        async def request(self, command):
            result = await super().request(command)
            for block in result.get("content", ()):
                block["text"] = block["text"].strip() if "\r" in block["text"] else block["text"]
            return result

    driver = InProcess(connected=StripsText, adapter=Counted)
    suite = await fuzz([*HARMLESS, "tools/text-with-line-ends"], "tools", driver)
    assert list(grades(suite).values()) == ["pass", "pass", "pass", "fail"]
    assert [len(urls) for urls in processes] == [5, 1]
    assert len(set(origins)) == 6


async def test_after_a_hang_no_run_is_given_to_that_process():
    served = []

    class HangsWhenRefused(ReferenceAdapter):
        is_stuck = False

        async def do(self, command):
            if command["op"] == "connect":
                served.append(self.is_stuck)
            try:
                return await super().do(command)
            except ServerError:
                self.is_stuck = True
                await asyncio.Event().wait()

    driver = InProcess(adapter=HangsWhenRefused)
    async with open_runner(deadline=0.3, jobs=1) as runner:
        subject = await runner.control(Subject("", driver, "stdio", WORKLOADS["tools"]))
        hung, after = [await runner.run(subject, CASES[case]) for case in (REFUSED, "stdio/crlf")]
    judge = subject.workload.judge
    assert (judge.of(hung).verdict().outcome, judge.of(after).verdict().grade) == ("hung", "pass")
    assert served == [False] * 4  # the hang was seen again alone


async def test_a_hang_is_waited_out_twice_and_the_second_time_in_a_fresh_process():
    connects = []

    class HangsWhenRefused(ReferenceAdapter):
        async def do(self, command):
            if command["op"] == "connect":
                connects.append(self)
            try:
                return await super().do(command)
            except ServerError:
                await asyncio.Event().wait()

    suite = await fuzz([REFUSED], "tools", InProcess(adapter=HangsWhenRefused), deadline=0.3)
    assert grades(suite) == {REFUSED: "fragile"}
    control, shared, fresh = connects
    assert control is shared is not fresh


async def test_a_case_that_only_its_neighbour_holds_up_gets_its_own_verdict():
    class OneAtATime(ReferenceAdapter):
        """A refused connect never ends, and later calls of any client wait behind it."""

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.lock = asyncio.Lock()

        async def do(self, command):
            if command["op"] == "request":
                async with self.lock:
                    pass
            try:
                return await super().do(command)
            except ServerError:
                await self.lock.acquire()
                await asyncio.Event().wait()

    cases = [REFUSED, "lifecycle/slow-greeting"]
    suite = await fuzz(cases, "tools", InProcess(adapter=OneAtATime), deadline=1)
    assert list(grades(suite).values()) == ["fragile", "pass"]


FAILS_WHEN_REFUSED = """
import asyncio, functools, json, os, sys, time
from mcp_sub_server.adapters.reference import ReferenceAdapter, ServerError

class Failing(ReferenceAdapter):
    async def do(self, command):
        try:
            return await super().do(command)
        except ServerError:
            os._exit(70)

adapter = Failing(lambda **line: print(json.dumps(line)))
asyncio.run(adapter.serve(functools.partial(asyncio.to_thread, sys.stdin.readline)))
"""


async def test_a_crash_is_laid_to_the_case_that_causes_it_and_to_no_other():
    driver = AdapterDriver([sys.executable, "-c", FAILS_WHEN_REFUSED])
    found = verdicts(await fuzz(["lifecycle/slow-greeting", REFUSED], "tools", driver))
    assert found["lifecycle/slow-greeting"].grade == "pass"
    assert (found[REFUSED].grade, found[REFUSED].outcome) == ("fragile", "crashed")
    assert "exit code 70" in found[REFUSED].reason


def scripted(hello, reply):
    """An adapter that prints the value of `reply` for each command `c`."""
    source = f"""
import json, sys
print({hello!r}, flush=True)
for c in map(json.loads, sys.stdin):
    print(json.dumps({reply}), flush=True)
"""
    return AdapterDriver([sys.executable, "-I", "-S", "-c", source])


HELLO = '{"adapter": 1, "library": "made-up", "version": "1", "runtime": "none"}'


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        ('{"id": str(c["id"]), "result": {}}', "which no waiting command has"),
        ('{"id": c["id"]}', 'a reply with none of "result", "error" and "unsupported"'),
        ('{"id": c["id"], "result": {}} if c["op"] != "connect" else "a log"', "reply to connect"),
    ],
)
async def test_a_faulty_adapter_is_told_what_is_wrong_and_gets_no_verdict(reply, told):
    suite = await fuzz(HARMLESS, "tools", scripted(HELLO, reply), deadline=0.1)
    assert suite.control_failure.startswith("the adapter")
    assert told in suite.control_failure
    assert set(grades(suite).values()) == {"inconclusive"}


@pytest.mark.parametrize(
    ("hello", "told"),
    [("ready", "wrote no hello .* last line: ready"), ('{"adapter": 2}', '"adapter": 2 in its')],
)
async def test_an_adapter_without_its_hello_is_told_so(hello, told):
    with pytest.raises(StartError, match=told):
        await fuzz(HARMLESS, "tools", scripted(hello, "0"), deadline=0.1)


async def test_what_is_unsupported_is_inconclusive_and_no_failed_control_run():
    class CannotSubscribe(Connected):
        async def subscribe(self, uris, lists):
            raise UnsupportedCommand

    suite = await fuzz(HARMLESS, "subscribe", InProcess(connected=CannotSubscribe))
    assert not suite.control_failure
    assert {(verdict.grade, verdict.reason) for verdict in verdicts(suite).values()} == {
        ("inconclusive", "the adapter does not support subscribe")
    }


async def test_an_adapter_may_say_what_it_lacks():
    reply = '{"id": c["id"], "unsupported": True, "lacks": "a list with no end"}'
    [verdict] = verdicts(await fuzz(HARMLESS[:1], "tools", scripted(HELLO, reply))).values()
    assert verdict.reason == "the adapter does not support a list with no end"


async def test_a_reply_that_is_cut_off_by_stopping_the_process_is_not_blamed_on_the_adapter():
    class CutOff(InProcess):
        async def start(self, on_line, watch):
            ending = await super().start(on_line, watch)
            on_line(Line("stdout", b'{"id": 2, "result": {"tools": ['))
            return ending

    class Hangs(Connected):
        async def request(self, command):
            await asyncio.Event().wait()

    suite = await fuzz(HARMLESS[:1], "tools", CutOff(connected=Hangs), deadline=0.1)
    assert suite.control_failure.startswith("the adapter did not reply to request")


async def test_a_script_runs_commands_at_once_and_cancels_and_a_saved_trace_shows_it():
    class HoldsPrompts(Connected):
        async def request(self, command):
            if command["method"] == "prompts/list":
                self.emit(event="progress", id=command["id"], params={"progress": 2**70})
                await asyncio.Event().wait()
            return await super().request(command)

    async def script(adapter):
        client = await adapter.connect()
        held = client.request("prompts/list", label="held")
        await client.request("tools/list", label="beside")
        await client.cancel(held)
        with pytest.raises(LibraryError, match="cancelled"):
            await held
        return 0

    class Scripted(WORKLOADS["tools"]):
        task = replace(WORKLOADS["tools"].task, script=script)

    async with open_runner() as runner:
        subject = Subject("", InProcess(connected=HoldsPrompts), "streamable-http", Scripted)
        records = await runner.run(subject, Scripted.control)
    transcript = Transcript()
    for record in trace.load(trace.dump("run", records).decode())["run"]:
        transcript.take(record)
    commands = list(transcript.commands_by_id.values())
    assert [each.op for each in commands] == ["connect", "request", "request", "cancel", "close"]
    held, beside = commands[1:3]
    assert (held.label, held.outcome, beside.outcome) == ("held", "error", "result")
    assert held.sent.n < beside.sent.n < beside.replied.n < held.replied.n
    assert beside.reply["result"]["tools"][0]["name"] == "get_review_status"
    assert [json.loads(each.data)["params"] for each in held.progress] == [{"progress": 2**70}]


async def test_a_case_with_arguments_runs_though_the_library_drops_a_schemas_examples():
    class DropsExamples(Connected):
        async def request(self, command):
            result = await super().request(command)
            for tool in result.get("tools", ()):
                tool["inputSchema"].pop("examples", None)
            return result

    suite = await fuzz(["tools/header-of-a-string"], "tools", InProcess(connected=DropsExamples))
    assert grades(suite) == {"tools/header-of-a-string": "pass"}
