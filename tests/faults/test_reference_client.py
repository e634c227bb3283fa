"""Our own client gets through every case, by the fuzzer's own runner and judge."""

import pytest

from mcp_sub_server.faults.catalogue import CASES
from mcp_sub_server.verdicts.findings import findings
from mcp_sub_server.verdicts.fuzz.judge import judge
from tests.faults import choice
from tests.faults.in_process import traces

JOBS = 24
# It sends no ping, and asks for no progress.
OUT_OF_REACH = ("jsonrpc/ping-refused", "jsonrpc/progress-before-response")


@pytest.mark.timeout(900)
async def test_the_reference_client_reaches_each_case_and_is_neither_failed_nor_fragile():
    complaints = []
    for trial, records in (await traces(choice.trials("client"), JOBS)).items():
        verdict = judge(records)
        wanted = ("inconclusive",) if trial[0] in OUT_OF_REACH else ("pass", "tolerated")
        if verdict.grade not in wanted:
            complaints.append(f"{' '.join(trial)}: {verdict.grade}: {verdict.reason}")
        complaints += [f"{' '.join(trial)}: {finding}" for finding in findings(records)]
    assert not complaints, "\n".join(complaints)


async def test_a_client_is_not_held_to_what_a_case_kept_from_it():
    ids = ("http/redirect", "lifecycle/greeting-refused")
    found = await traces([(CASES[it], "2025-06-18", "streamable-http") for it in ids], JOBS)
    recorded = [
        {it.fields["rule"] for it in each if it.kind == "finding"} for each in found.values()
    ]
    assert recorded == [{"c.id"}, {"c.version-agreed"}]
    assert not any(map(findings, found.values()))


def test_a_case_that_it_cannot_reach_says_what_it_needs():
    assert all(CASES[case_id].needs for case_id in OUT_OF_REACH)
