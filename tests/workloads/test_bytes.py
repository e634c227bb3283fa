"""Each case sends what it says, over a real socket or pipe, and is of the class that it says."""

import asyncio
from contextlib import ExitStack

import pytest

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.drivers.stdio_relay import Relay
from mcp_sub_server.faults.points import ANSWER
from mcp_sub_server.faults.triggers import once
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.workloads.base import Setup
from mcp_sub_server.workloads.catalogue import WORKLOADS, workloads_of
from mcp_sub_server.workloads.subscribe.workload import Pace
from tests.support.official import assert_official
from tests.support.outside import official_schemas
from tests.workloads import choice
from tests.workloads.calls import Calls
from tests.workloads.claims import CLAIMS
from tests.workloads.script import Script
from tests.workloads.wires import NOT_JSON, events

UNFAULTED = Case(
    "unfaulted",
    "legal",
    "Nothing is changed.",
    "rpc.schema",
    once(ANSWER),
)
# The script publishes each version itself.
FOR_EVER = 3600
JOBS = 24
# To break one of these is to send a frame that a parser or the official schema refuses.
OF_FORM = ("rpc.schema", "json.syntax", "stdio.lines")


async def converse(trials, examine):
    """What `examine` makes of the finished script of each (case, revision, transport, workload)."""
    jobs = asyncio.Semaphore(JOBS)

    async def one(case, revision, transport, workload):
        async with jobs:

            class Waiting(WORKLOADS[workload]):
                pace = Pace(1, FOR_EVER, FOR_EVER)

            served = Waiting(case, Setup(quiet_seconds=FOR_EVER))
            run = await server.runs.create(RunSettings(revisions=(revision,), case=case.id), served)
            with ExitStack() as stack:
                if transport == "stdio":
                    target = stack.enter_context(relay.executable(run))
                else:
                    target = server.url_of(run, "sse" if transport == "http+sse" else "mcp")
                script = await (Script if workload == "subscribe" else Calls)(
                    run, revision, transport, case
                ).play(target)
            script.workload = workload
            records = await run.store.records()
            await server.runs.delete(run)
            await run.tasks.stop()
        assert not [it for it in records if it.fields.get("event") == "error"], case.id
        script.records = records
        script.reached_fault = any(it.kind == "fault" for it in records)
        waits = [it.fields for it in records if it.fields.get("event") == "fault/wait"]
        script.announced_waits = [it["seconds"] for it in waits]
        return examine(case, script)

    async with (
        Server(ServerSettings(port=0, log_level="silent")) as server,
        Relay(server.serve_stdio) as relay,
    ):
        return await asyncio.gather(*(one(*trial) for trial in trials))


class Steps:
    """A finished script, as a claim sees it. A step that was not reached is missing, not None."""

    def __init__(self, script):
        self._script = script

    def __getattr__(self, name):
        value = getattr(self._script, name)
        if value is None:
            raise LookupError(f"the script never got to {name}")
        return value


def holds_without_the_fault(case_id, script):
    """Only what is missing makes it false. Any other error is a mistake in the claim."""
    try:
        return bool(CLAIMS[case_id](Steps(script)))
    except (AssertionError, LookupError):
        return False


def flaws(script):
    """Why h11, `json` or the official schema refuses something that came."""
    found = []
    for part in script.parts:
        if part.ending == "malformed":
            found.append(f"not HTTP: {part}")
        is_http_error = (part.status or 0) >= 400
        if script.revision != "2025-11-25" and (b"message", b"") in events(part.body):
            found.append(f"an event is empty, which only priming may be: {part}")
        for message in part.messages:
            if is_http_error and "jsonrpc" not in message:
                continue  # any server on the way may have made this error
            # The older texts allow an HTTP error to have no id, though their schemas do not.
            is_loose = part is script.probe or (is_http_error and "id" not in message)
            revision = "2025-11-25" if is_loose else script.revision
            try:
                assert message != NOT_JSON, f"not JSON: {part}"
                answered = script.asked.get(message["id"]) if "result" in message else None
                assert_official(message, revision, answered)
            except (AssertionError, LookupError, TypeError) as error:
                found.append(repr(error)[:300])
        if part.media_type == "lines" and part.ending and part.body.rpartition(b"\n")[2]:
            found.append(f"a line has no end: {part}")
    return found


def faults_in(case, script):
    found = flaws(script)
    place = f"{case.id} {script.revision} {script.transport} {script.workload}"
    # A claim is written for the first workload of its case.
    is_claimed = script.workload == claimed_in(case)
    case = case.at(BY_NAME[script.revision], script.transport, script.workload)
    try:
        claim = not is_claimed or CLAIMS[case.id](Steps(script))
    except Exception as error:
        return [f"{place}: its claim raises {error!r}"]
    complaints = {
        "the fault was not reached": not script.reached_fault,
        "its claim does not hold": not claim,
        f"it is legal, but: {found}": case.kind == "legal" and found,
        "it is legal and ends nothing, but the final text never came": (
            case.kind == "legal" and not case.expected.ends and not reaches_the_end(script)
        ),
        f"it is said to break {case.rule}, but every frame is valid": (
            case.kind == "illegal" and case.rule in OF_FORM and not found
        ),
    }
    return [f"{place}: {text}" for text, is_so in complaints.items() if is_so]


def claimed_in(case):
    return "subscribe" if "subscribe" in workloads_of(case) else "tools"


def reaches_the_end(script):
    last = script.final or script.reread or script.first_read
    return last and b"status: reviewed" in last.body


def test_each_case_has_a_claim_and_each_claim_a_case():
    assert sorted(CLAIMS) == sorted(case.id for case in choice.INJECTED)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("workload", ["subscribe", "tools"])
async def test_each_case_sends_what_it_claims(workload):
    official_schemas()
    trials = choice.trials("bytes", [workload], lambda case: claimed_in(case) == workload)
    # A fault that lasts only so long must be met twice in that time, so these go before the crowd.
    brief = [it for it in trials if any(trigger.seconds for trigger in it[0].triggers)]
    rest = [it for it in trials if it not in brief]
    found = await converse(brief, faults_in) + await converse(rest, faults_in)
    complaints = [line for lines in found for line in lines]
    assert not complaints, "\n".join(complaints)


async def test_no_claim_holds_of_unfaulted_traffic():
    official_schemas()
    trials = [(UNFAULTED, *place) for place in choice.places(UNFAULTED)]
    claimed = {it.id: choice.places(it, workloads=[claimed_in(it)]) for it in choice.INJECTED}
    for script in await converse(trials, lambda _, script: script):
        place = script.revision, script.transport, script.workload
        assert reaches_the_end(script) and not flaws(script), place
        applicable = [case_id for case_id, places in claimed.items() if place in places]
        assert [it for it in applicable if holds_without_the_fault(it, script)] == [], place
