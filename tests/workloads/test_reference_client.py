"""Our own client gets through every case, by the fuzzer's own runner and judge."""

import pytest

from mcp_sub_server.client import connector
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.workloads.catalogue import CASES, judge_of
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


@pytest.mark.timeout(900)
async def test_it_reaches_each_case_and_is_neither_failed_nor_fragile(monkeypatch):
    # What real servers answer decides which era it speaks, so those cases run in both.
    trials = choice.trials("client", in_each_era=is_from_a_real_server)
    by_post = [trial for trial in trials if trial[0].needs.startswith("POST to the URL first")]
    found = await traces([trial for trial in trials if trial not in by_post], JOBS)
    # It finds out the transport by a POST only if the URL does not end in /sse, as ours does.
    monkeypatch.setattr(connector, "_suggests_sse", lambda url: False)
    found |= await traces(by_post, JOBS)
    complaints = []
    for trial, records in found.items():
        its_judge = judge_of(records)
        verdict = its_judge.verdict()
        line = f"{' '.join(trial)}: {verdict.grade}: {verdict.reason}"
        was_reached = any(it.kind == "fault" for it in records)
        server_failed = any(it.fields.get("event") == "error" for it in records)
        if (
            verdict.grade in ("fail", "fragile")
            or server_failed
            or was_reached == is_out_of_reach(trial[0], trial[-1])
        ):
            complaints.append(line)
        # Where it finishes, no other client may pass by giving up. It rarely falls short itself.
        has_finished = records[-1].fields["code"] == 0 and was_reached
        if has_finished and its_judge.grade_if_gave_up(its_judge.case) == "pass":
            complaints.append(f"to give up would pass: {line}")
        if verdict.grade != "pass" and is_from_a_real_server(CASES[trial[0]]):
            complaints.append(line)
        if verdict.grade == "tolerated" and trial[0] not in TOLERATED:
            complaints.append(line)
        complaints += [f"{' '.join(trial)}: {finding}" for finding in findings(records)]
    for trial in sorted(found)[::COMPARED_ONE_IN]:
        if named := disagreement(found[trial][:MAX_COMPARED]):
            complaints.append(f"{' '.join(trial)}: {named}")
    assert not complaints, "\n".join(complaints)


async def test_a_client_is_not_held_to_what_a_case_kept_from_it():
    ids = ("http/redirect", "lifecycle/greeting-refused")
    found = await traces([(CASES[it], "2025-06-18", "streamable-http") for it in ids], JOBS)
    assert all(any(record.kind == "fault" for record in each) for each in found.values())
    assert not any(map(findings, found.values()))


def test_a_case_that_it_cannot_reach_says_what_it_needs():
    assert all(CASES[case_id].needs for case_id in OUT_OF_REACH)
