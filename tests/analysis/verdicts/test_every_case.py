"""Every case tells a correct client from a faulty one."""

import pytest

from mcp_sub_server.analysis.findings import findings
from mcp_sub_server.analysis.verdicts.judge import judge
from mcp_sub_server.faults.catalogue import CASES
from tests.analysis.verdicts import every_case
from tests.analysis.verdicts.caught_by import CAUGHT_BY, INCONCLUSIVE_AT_WORST, TIMED
from tests.analysis.verdicts.trials import LEGACY, Trial
from tests.faults.choice import chosen_cases
from tests.followers.plain_follower.assumptions import ASSUMPTIONS
from tests.followers.plain_follower.switches import DEFECTS

CORRECT = every_case.correct("subscribe") + every_case.correct("tools")
FAULTY = every_case.with_a_defect()
TRIALS = FAULTY + CORRECT
# These only leave less evidence. test_defects.py has them.
NOT_MISTAKES = ("leaves-read-pending", "prints-in-latin-1")


def described(trial, verdict):
    return f"{trial}: {verdict.grade}: {verdict.reason}"


def test_each_case_has_a_defect_and_each_defect_a_case():
    caught = {it.partition("@")[0] for ids in CAUGHT_BY.values() for it in ids.split()}
    assert caught == set(CASES)
    assert {*DEFECTS, *ASSUMPTIONS} == {*CAUGHT_BY, *NOT_MISTAKES}


def test_a_client_with_the_defect_does_not_pass(traces):
    complaints = []
    for trial in FAULTY:
        verdict = judge(traces[trial])
        may_lack_evidence = trial.case in INCONCLUSIVE_AT_WORST or trial.switches.endswith(TIMED)
        if verdict.grade == "pass" or (verdict.grade == "inconclusive" and not may_lack_evidence):
            complaints.append(described(trial, verdict))
    assert not complaints, "\n".join(complaints)


def test_a_correct_client_passes(traces):
    complaints = []
    for trial in CORRECT:
        if (verdict := judge(traces[trial])).grade != "pass":
            complaints.append(described(trial, verdict))
        complaints += [f"{trial}: {finding}" for finding in findings(traces[trial])]
    assert not complaints, "\n".join(complaints)


def test_a_plain_legacy_caller_gets_at_least_170_verdicts(traces):
    """It speaks 2025-11-25 over HTTP, opens no GET stream, and never resumes."""
    if len(chosen_cases()) < len(CASES):
        pytest.skip("FAULTS_CASES leaves cases out")
    runs = [traces[it] for it in CORRECT if it == Trial("", it.case, LEGACY, "tools")]
    without_get = [
        records
        for records in runs
        if not any(it.kind == "request" and it.fields["verb"] == "GET" for it in records)
    ]
    assert sum(judge(records).grade != "inconclusive" for records in without_get) >= 170
