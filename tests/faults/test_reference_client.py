"""Our own client gets through every case, by the fuzzer's own runner and judge."""

import pytest

from mcp_sub_server.analysis.findings import findings
from mcp_sub_server.analysis.verdicts.judge import judge
from mcp_sub_server.faults.catalogue import CASES
from tests.analysis.agreement import disagreement
from tests.faults import choice
from tests.faults.in_process import traces

JOBS = 24
MAX_UNDECIDED = 3
# Records of one trace. Only a flood has more, and those repeat.
MAX_COMPARED = 500
# It sends no ping, and asks for no progress.
OUT_OF_REACH = ("jsonrpc/ping-refused", "jsonrpc/progress-before-response")


@pytest.mark.timeout(900)
async def test_it_reaches_each_case_and_is_neither_failed_nor_fragile():
    found = await traces(choice.trials("client"), JOBS)
    complaints, undecided = [], []
    for trial, records in found.items():
        verdict = judge(records)
        line = f"{' '.join(trial)}: {verdict.grade}: {verdict.reason}"
        was_reached = any(it.kind == "fault" for it in records)
        server_failed = any(it.fields.get("event") == "error" for it in records)
        if (
            verdict.grade in ("fail", "fragile")
            or server_failed
            or was_reached == (trial[0] in OUT_OF_REACH)
        ):
            complaints.append(line)
        elif was_reached and verdict.grade == "inconclusive":
            undecided.append(line)
        complaints += [f"{' '.join(trial)}: {finding}" for finding in findings(records)]
        if named := disagreement(records[:MAX_COMPARED]):
            complaints.append(f"{' '.join(trial)}: {named}")
    assert not complaints, "\n".join(complaints)
    # On a busy machine, the story can move on while the client is still backing off.
    assert len(undecided) <= MAX_UNDECIDED, "\n".join(undecided)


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
