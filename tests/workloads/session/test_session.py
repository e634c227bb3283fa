"""The session workload passes correct libraries, however odd, and catches each seeded defect."""

import asyncio
import json
from itertools import count

import pytest
from click.testing import CliRunner

from mcp_sub_server.adapters.reference import Connected, UnsupportedCommand
from mcp_sub_server.app import open_runner
from mcp_sub_server.cli.main import commands
from mcp_sub_server.client import ServerError
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace import records as trace
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS, judge_of, workload_for
from tests.support.adapters import InProcess, fuzz, verdicts
from tests.workloads.session import defects
from tests.workloads.session.defects import (
    CATCHES,
    LEGACY,
    MODERN,
    around,
    around_request,
    each_value,
    in_messages,
    with_options,
    without,
)

SESSION = WORKLOADS["session"]
HTTP = "streamable-http"


def cases_at(revision, transport, groups=""):
    found = (case for case in SESSION.cases if SESSION.applies(case, BY_NAME[revision], transport))
    return [case for case in found if not groups or {case.group, case.id} & set(groups.split())]


async def traces(trials, deadline=5):
    """Each trial is a library, a case, a revision and a transport."""
    async with open_runner(deadline, jobs=16) as runner:
        runs = (
            runner.run(
                Subject("", InProcess(connected=library), transport, SESSION, revision), case
            )
            for library, case, revision, transport in trials
        )
        return await asyncio.gather(*runs)


async def not_passed(library, revision, transport, groups=""):
    cases = cases_at(revision, transport, groups)
    found = await traces([(library, case, revision, transport) for case in cases])
    graded = {
        case.id: judge_of(records).verdict() for case, records in zip(cases, found, strict=True)
    }
    assert graded
    return {name: each for name, each in graded.items() if each.grade != "pass"}


@pytest.mark.parametrize(
    ("revision", "transport", "groups"),
    [
        (MODERN, HTTP, ""),
        (LEGACY, HTTP, ""),
        (MODERN, "stdio", "cancel/on-stdio cancel/late-result conduct/close-ends-child"),
        ("2024-11-05", "http+sse", "input progress cancel/late-result conduct/close-ends-streams"),
    ],
)
async def test_our_own_client_passes(revision, transport, groups):
    found = await not_passed(Connected, revision, transport, groups)
    # It closes the stream of a call that it cancels. In the modern era, every client does.
    unreached = (
        ("cancel/late-result", "cancel/late-error")
        if (revision, transport) == (LEGACY, HTTP)
        else ()
    )
    reason = 'closed the stream of tools/call "a", so it got no late response'
    assert {name: (each.grade, each.reason) for name, each in found.items()} == dict.fromkeys(
        unreached, ("inconclusive", reason)
    )


def test_each_case_has_a_defect_that_it_catches():
    assert {catch.case for catch in CATCHES} == {case.id for case in SESSION.cases}


async def test_each_defect_is_caught_for_its_reason_and_from_the_saved_trace_too():
    trials = [(each.connected, CASES[each.case], each.revision, each.transport) for each in CATCHES]
    try:
        found = await traces(trials, deadline=2)
    finally:
        while defects.LEFT_OPEN:
            await defects.LEFT_OPEN.pop().aclose()
    missed = []
    for catch, records in zip(CATCHES, found, strict=True):
        verdict = judge_of(trace.load(trace.dump("run", records).decode())["run"]).verdict()
        if verdict.grade not in catch.grade.split("|") or catch.reason not in verdict.reason:
            missed.append(f"{catch.defect} in {catch.case}: {verdict.grade}: {verdict.reason}")
    assert not missed, "\n".join(missed)


# Odd, but correct


@around_request
async def lists_first_and_adds_members(library, command, request):
    if command["method"] == "tools/call":
        await library.client.list_tools()
    return {"isError": False, "elapsed": 1} | (await request(command) or {})


@around_request
async def gives_no_codes(library, command, request):
    try:
        return await request(command)
    except ServerError as error:
        raise RuntimeError(str(error)) from None


@around_request
async def caches_as_it_may(library, command, request):
    cache, key = defects.state(library, "cache", {}), json.dumps(command["params"])
    if key not in cache:
        cache[key] = await request(command)
    return cache[key]


@around_request
async def refuses_a_call_while_it_replaces_its_session(library, command, request):
    is_last = command["params"]["arguments"]["call"] == "last"
    if is_last and next(defects.state(library, "tries", count())) == 0:
        raise RuntimeError("the new session is not ready")
    return await request(command)


@around_request
async def warns_that_its_session_is_gone(library, command, request):
    label = command["params"]["arguments"]["call"]
    if label in ("a", "b", "c"):
        library.is_dead = True
        library.emit(event="warning", text="the session has ended", session_gone=True)
    if getattr(library, "is_dead", False):
        raise RuntimeError("the connection is closed")
    return await request(command)


@in_messages
def samples_a_list_of_blocks(value):
    return (
        value | {"content": [value["content"]]}
        if isinstance(value, dict) and "model" in value
        else value
    )


@around("start")
def numbers_its_requests_in_strings(connection, start, *given):
    connection._ids = defects.state(connection, "strings", map(str, connection._ids))
    return start(*given)


@pytest.mark.parametrize(
    ("library", "revision", "groups"),
    [
        (lists_first_and_adds_members, MODERN, "fidelity progress concurrent/reverse-order"),
        (gives_no_codes, LEGACY, "concurrent/one-fails input/url-required"),
        (caches_as_it_may, MODERN, "cache/other-uri cache/no-polling"),
        (
            refuses_a_call_while_it_replaces_its_session,
            LEGACY,
            "concurrent/session-gone-before-three concurrent/session-ends-under-three",
        ),
        (warns_that_its_session_is_gone, LEGACY, "concurrent/session-gone-before-three"),
        (samples_a_list_of_blocks, LEGACY, "input/sampling input/three-kinds-at-once"),
        (
            numbers_its_requests_in_strings,
            LEGACY,
            "progress cancel/server-is-told input/withdrawn-under-the-calls-id",
        ),
    ],
)
async def test_an_odd_library_passes(library, revision, groups):
    assert await not_passed(library, revision, HTTP, groups) == {}


@around_request
async def has_only_plain_calls(library, command, request):
    if command["method"] not in ("tools/call", "tools/list") or "timeout" in command:
        raise UnsupportedCommand
    params = each_value(lambda value: without(value, "task", "_meta"), command["params"])
    return await library.client._connection.request(command["method"], params)


@pytest.mark.parametrize(
    ("library", "groups", "reason"),
    [
        (
            with_options("bare", on_sampling=None, roots=None),
            "input/sampling input/roots",
            "does not declare",
        ),
        (has_only_plain_calls, "feature/completion cancel/timeout", "does not support"),
        (gives_no_codes, "fidelity/error-code", "without a code"),
        (has_only_plain_calls, "progress", "no progress token"),
        (has_only_plain_calls, "task/required task/created", "does not declare tasks"),
    ],
)
async def test_a_feature_that_is_not_claimed_is_no_fail(library, groups, reason):
    found = await not_passed(library, LEGACY, HTTP, groups)
    assert len(found) == len(cases_at(LEGACY, HTTP, groups))
    assert {(each.grade, reason in each.reason) for each in found.values()} == {
        ("inconclusive", True)
    }


async def test_a_trace_that_is_cut_short_is_no_pass():
    (records,) = await traces([(Connected, CASES["cancel/server-is-told"], LEGACY, HTTP)])
    end = next(
        at for at, record in enumerate(records) if record.fields.get("event") == "script/end"
    )
    assert {judge_of(records[:at]).verdict().grade for at in range(1, end)} == {"inconclusive"}


async def test_a_library_that_cannot_make_one_call_gets_no_verdict():
    @around_request
    async def returns_nothing(library, command, request):
        await request(command)

    suite = await fuzz(["fidelity/is-error"], "session", InProcess(connected=returns_nothing))
    assert verdicts(suite)["fidelity/is-error"].reason.startswith("the control run failed")


def test_only_an_adapter_can_run_it():
    with pytest.raises(ProtocolError, match="need `fuzz --adapter`"):
        workload_for(RunSettings(case="cancel/timeout"))
    for words, said in (("", "needs --adapter"), ("--adapter --mutations 1", "does not apply")):
        result = CliRunner().invoke(commands, f"fuzz --workload session {words} -- true")
        assert (result.exit_code, said in result.output) == (2, True)
