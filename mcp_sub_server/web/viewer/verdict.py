"""The fault case that a trace names, and the verdict on it, as `fuzz` would give it."""

from collections.abc import Sequence

from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.grading.control import judge_control
from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.judge import judge
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.records import Record


def case_and_verdict(records: Sequence[Record]) -> Json:
    evidence = Evidence(records)
    if evidence.has_terms:
        terms = evidence.terms
        return {
            "case": terms.case,
            "terms": {"class": terms.kind, "rule": terms.rule, "workload": terms.workload},
            "verdict": _of_the_control_run(records)
            if terms.case == CONTROL.id
            else _of_a_case(evidence, records),
        }
    # An injected fault has no `trial` event, and so no verdict. But a gap may have swallowed one.
    case = evidence.faults[-1].fields["case"] if evidence.faults else None
    has_gap = case and records[0].kind == "gap"
    return {"case": case, "verdict": _of_a_case(evidence, records) if has_gap else None}


def _of_a_case(evidence: Evidence, records: Sequence[Record]) -> Json:
    verdict = judge(records)
    # Most faults fire once, so a later client must not take the verdict for its own.
    met_it = {it.wire for it in evidence.faults}
    names = (it.fields.get("client") for it in evidence.records if it.wire in met_it)
    return {
        "grade": verdict.grade,
        "label": verdict.grade,
        "outcome": None if verdict.outcome == "unknown" else verdict.outcome,
        "reason": verdict.reason,
        "expected": None if verdict.grade == "pass" else verdict.expected,
        "rule": verdict.rule,
        "records": verdict.records,
        "wire_only": not evidence.watched,
        "client": next(filter(None, names), None),
    }


def _of_the_control_run(records: Sequence[Record]) -> Json:
    """It has no fault, and asks more than a case does: that the client can be tested at all."""
    problem = judge_control(records).problem
    return {
        "grade": "fail" if problem else "pass",
        "label": "the control run failed" if problem else "the control run passed",
        "reason": problem or "the client follows plain traffic, so it can be tested",
        "records": [],
        "of_control_run": True,
    }
