"""Every case tells a correct client from a faulty one."""

import asyncio

import pytest

from mcp_sub_server.analysis.findings import findings
from mcp_sub_server.analysis.verdicts.judge import judge
from mcp_sub_server.faults.catalogue import CASES
from tests.analysis.verdicts import every_case
from tests.analysis.verdicts.caught_by import CAUGHT_BY, INCONCLUSIVE_AT_WORST, TIMED
from tests.analysis.verdicts.trials import traces_of
from tests.followers.plain_follower.switches import DEFECTS

JOBS = 40
CORRECT = every_case.correct("subscribe") + every_case.correct("tools")
FAULTY = every_case.with_a_defect()


@pytest.fixture(scope="module")
def runs():
    return asyncio.run(traces_of(FAULTY + CORRECT, JOBS))


def described(trial, verdict):
    return f"{trial}: {verdict.grade}: {verdict.reason}"


def test_each_case_has_a_defect_and_each_defect_a_case():
    caught = {it.partition("@")[0] for ids in CAUGHT_BY.values() for it in ids.split()}
    assert caught == set(CASES)
    assert set(CAUGHT_BY) <= set(DEFECTS)


@pytest.mark.timeout(900)
def test_a_client_with_the_defect_does_not_pass(runs):
    complaints = []
    for trial in FAULTY:
        verdict = judge(runs[trial])
        may_lack_evidence = trial.case in INCONCLUSIVE_AT_WORST or trial.switches.endswith(TIMED)
        if verdict.grade == "pass" or (verdict.grade == "inconclusive" and not may_lack_evidence):
            complaints.append(described(trial, verdict))
    assert not complaints, "\n".join(complaints)


@pytest.mark.timeout(900)
def test_a_correct_client_passes(runs):
    complaints = []
    for trial in CORRECT:
        if (verdict := judge(runs[trial])).grade != "pass":
            complaints.append(described(trial, verdict))
        complaints += [f"{trial}: {finding}" for finding in findings(runs[trial])]
    assert not complaints, "\n".join(complaints)
