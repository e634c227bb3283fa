"""Every case tells a correct client from a faulty one."""

import asyncio

import pytest

from mcp_sub_server.workloads.catalogue import judge_of
from tests.followers.plain_follower.assumptions import ASSUMPTIONS
from tests.followers.plain_follower.switches import DEFECTS
from tests.grading import every_case
from tests.grading.caught_by import CAUGHT_BY, INCONCLUSIVE_AT_WORST, TIMED
from tests.grading.trials import LEGACY, Trial, judge, traces_of, was_stalled
from tests.workloads.choice import INJECTED, chosen_cases

CORRECT = every_case.correct("subscribe") + every_case.correct("tools")
FAULTY = every_case.with_a_defect()
TRIALS = FAULTY + CORRECT
# These only leave less evidence. test_defects.py has them.
TESTED_ELSEWHERE = ("leaves-read-pending", "prints-in-latin-1", "accepts-json-only")
# These show in the control run. tests/cli/test_fuzz.py has them.
TESTED_ELSEWHERE += ("never-sends-initialized", "no-version-header")
# The plain client reports an error here, where ours tries again or in another way.
GIVES_UP = (
    *("sse/post-gets-500", "http/corrupt-gzip", "http/bad-chunk-size", "http/not-http"),
    *("http/error-502-page", "http/error-503-for-a-while", "http/result-with-500"),
    *("lifecycle/probe-ends-server", "lifecycle/probe-gets-legacy-versions"),
    *("lifecycle/input-required-for-nothing", "lifecycle/versions-a-string"),
    *("tools/schema-with-required-flag", "tools/schema-with-boolean-property"),
    *("tools/schema-with-dangling-ref", "http/listen-answered-as-json", "jsonrpc/ping-refused"),
    *("subscription/ack-grants-nothing", "subscription/refused", "subscription/listen-not-found"),
)

pytestmark = pytest.mark.timeout(900)


def lasting_complaints(complaint_about, trials, traces):
    """As `fuzz` does, it runs the suspects again: among many, a storm can be too slow to be one."""
    suspects = [it for it in trials if complaint_about(it, traces[it])]
    again = asyncio.run(traces_of(suspects, jobs=2))
    return "\n".join(f"{it}: {said}" for it in suspects if (said := complaint_about(it, again[it])))


def only_gave_up(trial, verdict):
    """On everything, or on one call, after which it has recovered."""
    is_error = verdict.grade == "tolerated" and verdict.outcome in ("gave up", "recovered")
    return trial.case in GIVES_UP and is_error


def test_each_case_has_a_defect_and_each_defect_a_case():
    caught = {it.partition("@")[0] for ids in CAUGHT_BY.values() for it in ids.split()}
    assert caught == {case.id for case in INJECTED}
    assert {*DEFECTS, *ASSUMPTIONS} == {*CAUGHT_BY, *TESTED_ELSEWHERE}


def test_a_client_with_the_defect_does_not_pass(traces):
    def complaint_about(trial, records):
        verdict = judge(records)
        may_lack_evidence = trial.case in INCONCLUSIVE_AT_WORST or trial.switches.endswith(TIMED)
        if only_gave_up(trial, verdict):
            return verdict
        if verdict.grade == "pass" or (verdict.grade == "inconclusive" and not may_lack_evidence):
            return verdict
        return None

    assert lasting_complaints(complaint_about, FAULTY, traces) == ""


def test_a_correct_client_passes(traces):
    def complaint_about(trial, records):
        graded = judge_of(records)
        verdict = graded.verdict()
        assert verdict.grade not in ("fail", "fragile") or was_stalled(records), (trial, verdict)
        is_expected = verdict.grade == "pass" or only_gave_up(trial, verdict)
        return graded.findings if is_expected else verdict

    assert lasting_complaints(complaint_about, CORRECT, traces) == ""


def test_a_plain_legacy_caller_gets_at_least_170_verdicts(traces):
    """It speaks 2025-11-25 over HTTP, opens no GET stream, and never resumes."""
    if len(chosen_cases()) < len(INJECTED):
        pytest.skip("FAULTS_CASES leaves cases out")
    runs = [traces[it] for it in CORRECT if it == Trial("", it.case, LEGACY, "tools")]
    without_get = [
        records
        for records in runs
        if not any(it.kind == "request" and it.fields["verb"] == "GET" for it in records)
    ]
    assert sum(judge(records).grade != "inconclusive" for records in without_get) >= 170
