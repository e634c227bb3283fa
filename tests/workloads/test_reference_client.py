"""Our own client gets through every case, by the fuzzer's own runner and judge."""

import pytest

from mcp_sub_server.client import connector
from mcp_sub_server.rules.clients import events
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.workloads.catalogue import CASES, judge_of
from tests.grading.trials import was_stalled
from tests.rules.agreement import disagreement
from tests.workloads import choice
from tests.workloads.in_process import traces

JOBS = 24
# A verdict, the viewer and `check` share one engine, so a sample shows that they agree.
COMPARED_ONE_IN = 5
# Records of one trace. Only a flood has more, and those repeat.
MAX_COMPARED = 500
# It sends no ping, opens no URL and holds one listen. As a follower it asks for no progress.
OUT_OF_REACH = (
    *("jsonrpc/ping-refused", "tools/elicitation-by-url", "tools/input-url"),
    *("subscription/other-listen-ends", "subscription/other-listen-cancelled"),
)
# It reports a list that never ends, and uses or refuses these illegal messages.
TOLERATED = (
    *("resource/cursor-repeats", "tools/cursor-repeats"),
    *("tools/schema-with-required-flag", "lifecycle/input-required-for-nothing"),
    "tools/schema-with-boolean-property",
)


def is_from_a_real_server(case):
    return bool(case.servers) or case.group == "servers"


def is_out_of_reach(case_id, workload):
    wants_progress = "progress" in CASES[case_id].needs and workload == "subscribe"
    return case_id in OUT_OF_REACH or wants_progress


def complaints_about(trial, records):
    case_id, *_, workload = trial
    judge = judge_of(records)
    verdict = judge.verdict()
    was_reached = any(record.kind == "fault" for record in records)
    has_finished = records[-1].fields["code"] == 0 and was_reached
    must_pass = is_from_a_real_server(CASES[case_id])
    complaints = {
        "the grade is too low": (
            verdict.grade in ("fail", "fragile")
            or (verdict.grade == "tolerated" and case_id not in TOLERATED)
            or (verdict.grade != "pass" and must_pass)
        ),
        "the server failed": bool(events(records, "error")),
        "OUT_OF_REACH is wrong about it": was_reached == is_out_of_reach(case_id, workload),
        # Where it finishes, no other client may pass by giving up.
        "to give up would pass": has_finished and judge.grade_if_gave_up(judge.case) == "pass",
    }
    found = [complaint for complaint, is_so in complaints.items() if is_so] + judge.findings
    return [f"{' '.join(trial)}: {each} ({verdict.grade}: {verdict.reason})" for each in found]


async def sweep(trials):
    """The complaints. The client's timeouts run on while a crowd stalls the event loop."""
    found = await traces(trials, JOBS)
    complaints = {trial: complaints_about(trial, records) for trial, records in found.items()}
    stalled = [
        (CASES[trial[0]], *trial[1:])
        for trial, records in found.items()
        if complaints[trial] and was_stalled(records)
    ]
    for trial, records in (await traces(stalled, jobs=2)).items():
        complaints[trial] = complaints_about(trial, records)
    for trial in sorted(found)[::COMPARED_ONE_IN]:
        if named := disagreement(found[trial][:MAX_COMPARED]):
            complaints[trial].append(f"{' '.join(trial)}: {named}")
    return [line for lines in complaints.values() for line in lines]


@pytest.mark.timeout(900)
async def test_it_reaches_each_case_and_is_neither_failed_nor_fragile(monkeypatch):
    # What real servers answer decides which era it speaks, so those cases run in both.
    trials = choice.trials("client", in_each_era=is_from_a_real_server)
    by_post = [trial for trial in trials if trial[0].needs.startswith("POST to the URL first")]
    complaints = await sweep([trial for trial in trials if trial not in by_post])
    # It finds out the transport by a POST only if the URL does not end in /sse, as ours does.
    monkeypatch.setattr(connector, "_suggests_sse", lambda url: False)
    complaints += await sweep(by_post)
    assert not complaints, "\n".join(complaints)


async def test_a_client_is_not_held_to_what_a_case_kept_from_it():
    ids = ("http/redirect", "lifecycle/greeting-refused")
    found = await traces([(CASES[it], "2025-06-18", "streamable-http") for it in ids], JOBS)
    assert all(any(record.kind == "fault" for record in each) for each in found.values())
    assert not any(map(findings, found.values()))


def test_a_case_that_it_cannot_reach_says_what_it_needs():
    assert all(CASES[case_id].needs for case_id in OUT_OF_REACH)
